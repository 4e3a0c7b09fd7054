#include "state/script_view.h"

#include "common/wording.h"

#include <algorithm>

namespace kvscope {
namespace {

constexpr int mostScriptTokens = 16'384;
constexpr int mostScriptTexts = 64;

std::vector<CallRow> textsAround(const ScriptSteps& steps, CallRow focus) {
    const std::vector<CallRow>& all = steps.texts();
    auto first = std::ranges::lower_bound(all, focus);
    auto end = std::ranges::upper_bound(all, focus);
    std::vector<CallRow> chosen{focus};
    int room = mostScriptTokens - steps.slotCountOf(focus.call);
    const auto take = [&](CallRow text) {
        const bool fits = std::ssize(chosen) < mostScriptTexts && steps.slotCountOf(text.call) <= room;
        if (fits) {
            room -= steps.slotCountOf(text.call);
            chosen.push_back(text);
        }
        return fits;
    };
    for (bool grows = true; grows;) {
        const bool tookEarlier = first != all.begin() && take(*std::prev(first));
        const bool tookLater = end != all.end() && take(*end);
        first -= tookEarlier ? 1 : 0;
        end += tookLater ? 1 : 0;
        grows = tookEarlier || tookLater;
    }
    std::ranges::sort(chosen);
    return chosen;
}

// The prompt is what the text's first call read. A call that stands alone only scores its text, so all that it
// predicted counts as the answer, which puts it on the timeline.
int promptSlotsOf(const ScriptSteps& steps, CallRow text) {
    const CallRow start = steps.startOf(text);
    ScriptStep last = steps.lastStepOf(start.call, start.row);
    if (start == text && steps.nextOf(last) == noValue) {
        for (ScriptStep step{start.call, start.row, 0}; step < last; ++step.column) {
            last = steps.logitsAt(step) != nullptr ? step : last;
        }
    }
    return steps.slotOf(last) + 1;
}

Turn answerOfText(const ScriptSteps& steps, CallRow text) {
    constexpr int longestName = 60;
    const int firstCall = steps.startOf(text).call;
    const QString calls = firstCall == text.call
                              ? "call " + countText(firstCall)
                              : QString("calls %1 to %2").arg(countText(firstCall), countText(text.call));
    const QString model = shortened(steps.run().models[steps.call(text.call).model].className, longestName);
    return {.role = Turn::Role::Assistant,
            .modelName = dotted({"Row " + countText(text.row), calls, model.simplified()}).toStdString(),
            .finish = Finish::Stop,
            .isRecorded = true};
}

// There are many of these records, so they hold only what the timeline, the tint and the export need.
SharedStepRecord briefRecordOf(const ScriptSteps& steps, ScriptStep step, int slot, TokenId next) {
    StepRecord record{.position = slot - 1, .generated = steps.predictionAt(step, next, 1)};
    const RecordedCall& call = steps.call(step.call);
    record.fedTokens = call.columns;
    record.seconds = call.result && step.column + 1 == call.columns ? call.result->seconds : 0;
    return std::make_shared<const StepRecord>(std::move(record));
}

void addText(ScriptView& view, std::vector<Turn>& turns, CallRow end, int focusSlot) {
    const ScriptSteps& steps = view.steps;
    std::vector<RowSlot> slots = slotsOf(steps.run(), end.call, end.row);
    ScriptView::Text& text = view.texts.emplace_back(ScriptView::Text{.end = end});
    for (const RowSlot& slot : slots) {
        text.feeds.push_back({.call = slot.call, .row = slot.row, .column = slot.column});
    }
    if (const TokenId chosen = steps.nextOf(steps.lastStepOf(end.call, end.row)); chosen != noValue) {
        slots.push_back({.id = chosen});
    }
    const auto length = static_cast<int>(slots.size());
    text.shown.end = std::min(length, std::max(mostScriptTokens, focusSlot + mostScriptTokens / 2) + 1);
    text.shown.begin = std::max(0, text.shown.end - mostScriptTokens - 1);

    const int promptSlots = std::clamp(promptSlotsOf(steps, end), text.shown.begin, text.shown.end);
    Turn prompt{.role = Turn::Role::User};
    Turn answer = answerOfText(steps, end);
    if (text.shown.end - text.shown.begin < length) {
        answer.notices.push_back(
            QString("Of %1, those in slots %2 to %3 are shown.")
                .arg(countText(length, "token"), countText(text.shown.begin), countText(text.shown.end - 1))
                .toStdString());
    }
    PromptLayout layout;
    for (int slot = 0; slot < text.shown.end; ++slot) {
        const TokenId id = slots[slot].id;
        const bool isSpelled = slot >= text.shown.begin && !slots[slot].isHidden;
        std::string& spelled = slot < promptSlots ? prompt.text : answer.text;
        const auto begin = static_cast<int>(spelled.size());
        spelled += isSpelled ? steps.pieceOf(id) : "";
        const auto after = static_cast<int>(spelled.size());
        if (slot < promptSlots) {
            layout.ownTokens.push_back(
                {.id = id,
                 .label = steps.labelOf(id),
                 .message = isSpelled ? static_cast<int>(turns.size()) : PromptToken::fromTemplate,
                 .begin = begin,
                 .end = after,
                 .isSpecial = slots[slot].isHidden});
        } else {
            const ScriptStep step = view.stepBefore(static_cast<int>(turns.size()), slot);
            answer.tokens.push_back({.begin = begin, .end = after, .record = briefRecordOf(steps, step, slot, id)});
        }
    }
    answer.prompts = {std::make_shared<const PromptLayout>(std::move(layout))};
    turns.push_back(std::move(prompt));
    turns.push_back(std::move(answer));
}

}  // namespace

std::optional<int> ScriptView::turnOf(ScriptStep step) const {
    const auto text = std::ranges::find(texts, steps.textOf(step), &Text::end);
    if (text == texts.end()) {
        return std::nullopt;
    }
    const int slot = std::min(steps.slotOf(step), static_cast<int>(text->feeds.size()) - 1);
    return slot >= text->shown.begin && slot < text->shown.end
               ? std::optional(2 * static_cast<int>(text - texts.begin()) + 1)
               : std::nullopt;
}

std::optional<int> ScriptView::positionOf(ScriptStep step) const {
    const std::optional<int> turn = turnOf(step);
    const int slot = steps.slotOf(step);
    if (!turn || slot >= std::ssize(texts[*turn / 2].feeds)) {
        return std::nullopt;
    }
    const ScriptStep feed = texts[*turn / 2].feeds[slot];
    const bool isFedAgain = feed.call != noValue && !steps.call(feed.call).origin;
    return feed == step || isFedAgain ? std::optional(slot) : std::nullopt;
}

ScriptStep ScriptView::stepBefore(int turn, int position) const {
    const std::vector<ScriptStep>& feeds = texts[turn / 2].feeds;
    const auto recorded = std::ranges::find_if(feeds.begin() + std::max(0, position - 1), feeds.end(),
                                               [](const ScriptStep& feed) { return feed.call != noValue; });
    return steps.firstFeedOf(*recorded);  // the last slot is always the end's own
}

Recording recordingOf(ScriptSteps steps, std::optional<ScriptStep> focus) {
    const auto view = std::make_shared<ScriptView>(ScriptView{.steps = std::move(steps)});
    // The model has no layers, so that no panel takes the loaded model's for the script's.
    Recording recording{.model = std::make_shared<const ModelSummary>(), .script = view};
    focus = focus ? focus : view->steps.newestStep();
    if (!focus) {
        recording.turns.push_back({.role = Turn::Role::Assistant,
                                   .notices = {view->steps.run().hasEnded ? "The script never called a model."
                                                                          : "The script has not called a model yet."},
                                   .finish = Finish::Stop,
                                   .isRecorded = true});
        return recording;
    }
    const std::vector<CallRow> shown = textsAround(view->steps, view->steps.textOf(*focus));
    for (const CallRow text : shown) {
        addText(*view, recording.turns, text, view->steps.slotOf(*focus));
    }
    if (!std::ranges::includes(shown, view->steps.texts())) {
        recording.turns[*view->turnOf(*focus)].notices.push_back(
            QString("Of the script’s %1, only those near this one are shown. The Script panel leads to the others.")
                .arg(countText(std::ssize(view->steps.texts()), "text"))
                .toStdString());
    }
    return recording;
}

}  // namespace kvscope
