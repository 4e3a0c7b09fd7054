#include "inspector/script_logits.h"

#include "common/script_wording.h"
#include "inspector/logits_model.h"
#include "state/script_view.h"
#include "state/selection.h"

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

// "Tokens left by each processor: TopKLogitsWarper 50, TopPLogitsWarper 3"
QString processorsText(const RecordedCall& call, ScriptStep step) {
    constexpr int mostListed = 8;
    if (call.processors.empty() || step.column + 1 < call.columns) {
        return {};
    }
    QStringList parts;
    for (const RecordedProcessor& processor : call.processors) {
        if (parts.size() == mostListed) {
            parts << "…";
            break;
        }
        const bool hasRow = step.row < std::ssize(processor.allowed);
        parts << breakable(recordedName(processor.name)) + QChar::Nbsp +
                     (hasRow ? countText(processor.allowed[step.row]) : "?");
    }
    return "Tokens left by each processor: " + parts.join(", ");
}

QString comparisonText(const ComparedLogits& compared, const RecordedLogits& theirs) {
    QString text = QString("Distance from ours: %1, %2 the tolerance of %3.")
                       .arg(distanceText(compared.distance), isTooFar(compared) ? "above" : "within",
                            distanceText(compared.tolerance));
    if (!compared.top.empty() && compared.top.front().id != theirs.ids.front()) {
        const ScoredToken& likeliest = compared.top.front();
        text += QString(" Our likeliest is “%1”, at %2.")
                    .arg(visibleToken(likeliest.label), probabilityText(likeliest.probability));
    }
    return text;
}

std::map<TokenId, float> ourProbabilitiesOf(const ComparedLogits& compared, const RecordedLogits& theirs) {
    std::map<TokenId, float> ours;
    for (const ScoredToken& token : compared.top) {
        ours[token.id] = token.probability;
    }
    for (std::size_t rank = 0; rank < std::min(theirs.ids.size(), compared.logprobs.size()); ++rank) {
        ours[theirs.ids[rank]] = std::exp(compared.logprobs[rank]);
    }
    return ours;
}

QString absenceOfLogits(const ScriptSteps& steps, ScriptStep step) {
    if (!steps.call(step.call).result) {
        return QString("Call %1 has no logits, since it did not return.").arg(countText(step.call));
    }
    if (const RecordedLogits* logits = steps.logitsAt(step)) {
        return logits->ids.empty() ? "The script’s logits are NaN or infinite here." : "";
    }
    return "The recording has no logits here. The mask hides this token, or the script did not compute them.";
}

}  // namespace

ScriptLogits scriptLogitsOf(const Selection& selection) {
    constexpr int listedTokens = 10;
    const ScriptSteps& steps = selection.shownScript()->steps;
    const std::optional<ScriptStep> step = selection.inspectedScriptStep();
    if (!step) {
        return {.absence = "The script’s likeliest tokens appear here with its first call."};
    }
    const RecordedCall& call = steps.call(step->call);
    ScriptLogits shown{.absence = absenceOfLogits(steps, *step), .processors = processorsText(call, *step)};
    if (!shown.absence.isEmpty()) {
        return shown;
    }
    // Several beams may go on from one step, so the selected token counts before the one that the step knows.
    const int nextSlot = steps.slotOf(*step) + 1;
    const bool isNextSelected = selection.hasSelection() && selection.inspectedPosition() == nextSlot;
    const TokenId next = isNextSelected ? selection.inspectedContext()->idAt(nextSlot) : steps.nextOf(*step);
    shown.token = steps.predictionAt(*step, next, listedTokens);

    const RecordedLogits& theirs = *steps.logitsAt(*step);
    if (const auto found = std::ranges::find(theirs.ids, next); found != theirs.ids.end()) {
        shown.rank = static_cast<int>(found - theirs.ids.begin()) + 1;
    }
    if (const ComparedLogits* compared = steps.comparedAt(*step)) {
        shown.ours = ourProbabilitiesOf(*compared, theirs);
        shown.comparison = comparisonText(*compared, theirs);
        shown.isTooFar = isTooFar(*compared);
    }
    const std::vector<TokenId>& ids = call.rows[step->row].ids;
    shown.summary = dotted({ids.empty() ? "" : "after “" + visibleToken(steps.labelOf(ids[step->column])) + "”",
                            QString("entropy %1 nats").arg(theirs.entropy, 0, 'f', 2)});
    return shown;
}

}  // namespace kvscope
