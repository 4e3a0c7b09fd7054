#include "inspector/step_csv.h"

#include "chat/record_budget.h"
#include "files.h"

#include <QString>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace kvscope {
namespace {

constexpr std::string_view csvHeading =
    "\xEF\xBB\xBF"  // without a byte-order mark, Excel takes the file for the system's code page
    "message,step,position,token,text,prob,logit,entropy,seconds,fed_tokens,cache_bytes,top_token,top_text,top_"
    "prob";

template <typename Number>
std::string csvNumber(Number value) {
    return std::isfinite(value) ? fmt::format("{}", value) : "";
}

// An id or a position that a remote engine did not tell is left empty.
std::string csvIndex(int value) {
    return value != noValue ? std::to_string(value) : "";
}

// The fields `experts` and `expert_weights`, each as in "0:17,3 1:5,9": every layer's number, then its routes.
std::string csvExpertFields(const ExpertRoutes& experts) {
    std::string ids;
    std::string weights;
    for (int layer = 0; layer < experts.layerCount(); ++layer) {
        std::string separator = fmt::format("{}{}:", ids.empty() ? "" : " ", layer);
        for (const RoutedExpert& route : experts.of(layer)) {
            ids += separator + std::to_string(route.id);
            weights += std::exchange(separator, ",") + csvNumber(route.weight);
        }
    }
    return csvTextField(ids) + ',' + csvTextField(weights);
}

std::string csvRow(const ExportedStep& step) {
    const StepRecord& record = *step.token.record;
    const GeneratedToken& generated = *record.generated;
    const ScoredToken& chosen = generated.chosen;
    const std::uint64_t bytes = cacheBytesAt(step.token);
    std::string likeliest = ",,";
    if (!generated.top.empty()) {
        const ScoredToken& top = generated.top.front();
        likeliest = fmt::format("{},{},{}", csvIndex(top.id), csvTextField(top.label), csvNumber(top.probability));
    }
    return fmt::format("{},{},{},{},{},{},{},{},{},{},{},{}", step.place.turn, step.place.token,
                       csvIndex(record.position), csvIndex(chosen.id), csvTextField(chosen.label),
                       csvNumber(chosen.probability), csvNumber(chosen.logit), csvNumber(generated.entropy),
                       csvNumber(record.seconds), record.fedTokens, bytes > 0 ? std::to_string(bytes) : "", likeliest);
}

}  // namespace

std::vector<ExportedStep> stepsToExport(std::span<const Turn> turns) {
    std::vector<ExportedStep> steps;
    for (int row = 0; row < std::ssize(turns); ++row) {
        for (int index = 0; index < std::ssize(turns[row].tokens); ++index) {
            if (const AnswerToken& token = turns[row].tokens[index]; token.record && token.record->generated) {
                steps.push_back({{.turn = row, .token = index}, token});
            }
        }
    }
    return steps;
}

// In locales whose list separator is not a comma, a spreadsheet ignores our quotes, and also starts a cell after each
// semicolon, tab and line break. It may also trim a cell, and read full-width signs as their ASCII forms.
std::string csvTextField(const std::string& text) {
    const QString whole = QString::fromStdString(text);
    QString reversed;
    bool formulaFollows = false;
    bool controlFollows = false;
    for (auto unit = whole.rbegin(); unit != whole.rend(); ++unit) {
        if (formulaFollows && QStringView(u";\t\r\n").contains(*unit)) {
            reversed += '\'';
        }
        reversed += *unit == '"' ? QString("\"\"") : QString(*unit);
        const bool isSkipped = unit->isSpace() || *unit == '"' || (!unit->isPrint() && !unit->isSurrogate());
        formulaFollows = QStringView(u"=+-@＝＋－＠").contains(*unit) || (formulaFollows && isSkipped);
        controlFollows = *unit == '\t' || *unit == '\r' || (controlFollows && *unit == ' ');
    }
    std::ranges::reverse(reversed);
    return (formulaFollows || controlFollows ? "\"'" : "\"") + reversed.toStdString() + '"';
}

void writeStepsCsv(std::span<const ExportedStep> steps, const std::filesystem::path& file) {
    constexpr std::size_t pieceBytes = 1 << 16;
    AtomicFile output(file, FileAccess::OwnerOnly);  // the tokens reveal the answer's text
    const bool hasCheckpoints =
        std::ranges::any_of(steps, [](const ExportedStep& step) { return !step.token.record->checkpoints.empty(); });
    const bool hasExperts =
        std::ranges::any_of(steps, [](const ExportedStep& step) { return !step.token.record->experts.routes.empty(); });
    std::string piece = fmt::format("{}{}{}\r\n", csvHeading, hasCheckpoints ? ",checkpoints" : "",
                                    hasExperts ? ",experts,expert_weights" : "");
    for (const ExportedStep& step : steps) {
        const StepRecord& record = *step.token.record;
        piece += csvRow(step);
        piece += hasCheckpoints ? fmt::format(",{}", fmt::join(record.checkpoints, " ")) : "";
        piece += hasExperts ? ',' + csvExpertFields(record.experts) : "";
        piece += "\r\n";
        if (piece.size() >= pieceBytes) {
            output.write(piece);
            piece.clear();
        }
    }
    output.write(piece);
    output.commit();
}

}  // namespace kvscope
