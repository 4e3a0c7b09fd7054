#include "inspector/step_csv.h"

#include "chat/record_budget.h"
#include "files.h"

#include <QString>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

constexpr std::string_view csvHeading =
    "\xEF\xBB\xBF"  // without a byte-order mark, Excel takes the file for the system's code page
    "message,step,position,token,text,prob,logit,entropy,seconds,fed_tokens,cache_bytes,top_token,top_text,top_"
    "prob\r\n";

template <typename Number>
std::string csvNumber(Number value) {
    return std::isfinite(value) ? fmt::format("{}", value) : "";
}

std::string csvRow(const ExportedStep& step) {
    const StepRecord& record = *step.token.record;
    const GeneratedToken& generated = *record.generated;
    const ScoredToken& chosen = generated.chosen;
    const std::uint64_t bytes = cacheBytesAt(step.token);
    std::string likeliest = ",,";
    if (!generated.top.empty()) {
        const ScoredToken& top = generated.top.front();
        likeliest = fmt::format("{},{},{}", top.id, csvTextField(top.label), csvNumber(top.probability));
    }
    return fmt::format("{},{},{},{},{},{},{},{},{},{},{},{}\r\n", step.place.turn, step.place.token, record.position,
                       chosen.id, csvTextField(chosen.label), csvNumber(chosen.probability), csvNumber(chosen.logit),
                       csvNumber(generated.entropy), csvNumber(record.seconds), record.fedTokens,
                       bytes > 0 ? std::to_string(bytes) : "", likeliest);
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
    std::string piece(csvHeading);
    for (const ExportedStep& step : steps) {
        piece += csvRow(step);
        if (piece.size() >= pieceBytes) {
            output.write(piece);
            piece.clear();
        }
    }
    output.write(piece);
    output.commit();
}

}  // namespace kvscope
