#include "explain/script_texts.h"

#include "error.h"
#include "explain/script_intent.h"

#include <utility>

namespace kvscope {
namespace {

constexpr int farthestPosition = 1 << 30;  // so that a position's distance from its slot fits an int

bool isNear(int position) {
    return position > -farthestPosition && position < farthestPosition;
}

// The highest slot up to `slot` that the row's mask shows, or -1.
int lastShownSlot(const RecordedRow& row, int slot) {
    const auto range = std::ranges::upper_bound(row.hidden, slot, {}, &PositionRange::end);
    return range != row.hidden.end() && range->begin <= slot ? range->begin - 1 : slot;
}

bool hidesSlot(const RecordedRow& row, int slot) {
    return lastShownSlot(row, slot) != slot;
}

int hiddenSlotsBefore(const RecordedRow& row, int end) {
    int count = 0;
    for (const PositionRange& range : row.hidden) {
        count += std::max(0, std::min(range.end, end) - range.begin);
    }
    return count;
}

bool followsPosition(int position, std::optional<int> last) {
    return last && std::int64_t{position} == std::int64_t{*last} + 1;
}

}  // namespace

// What a row's first column follows.
struct ScriptTexts::Start {
    RowText text;
    int previous = noValue;
    bool isFresh = false;  // it begins a text
};

ScriptTexts::ScriptTexts(const ScriptRun& run, std::span<const ScriptModel> models, const std::stop_token& stop)
    : run_(run), models_(models) {
    for (int call = 0; call < std::ssize(run.calls); ++call) {
        readCall(call, stop);
    }
}

int ScriptTexts::indexOf(int call, int row, int column) const {
    return firstTokens_[call] + row * run_.calls[call]->columns + column;
}

std::vector<const FedToken*> ScriptTexts::textUpTo(const FedToken& last) const {
    std::vector<const FedToken*> text;
    for (const FedToken* token = &last; token != nullptr;
         token = token->previous == noValue ? nullptr : &tokens_[token->previous]) {
        if (!token->isPadding) {
            text.push_back(token);
        }
    }
    std::ranges::reverse(text);
    return text;
}

void ScriptTexts::noteSlip(const Slip& slip) {
    if (!firstSlip_ || slip.place < firstSlip_->place) {
        firstSlip_ = slip;
    }
}

void ScriptTexts::readCall(int call, const std::stop_token& stop) {
    const RecordedCall& recorded = *run_.calls[call];
    firstTokens_.push_back(static_cast<int>(tokens_.size()));
    const bool isReadable = recorded.opaque.empty() && !recorded.rows.front().ids.empty();
    const bool hasPast = recorded.origin && recorded.firstSlot > 0;
    const std::optional<int> continued = callContinuedWithoutCache(run_, call);
    const std::vector<int> padding = isReadable && recorded.firstSlot == 0
                                         ? unmaskedLeftPaddingOf(recorded, run_.tokens)
                                         : std::vector<int>(recorded.rows.size());
    for (int row = 0; row < std::ssize(recorded.rows); ++row) {
        throwIfCancelled(stop);
        const RunPlace place{.call = call, .row = row};
        if (!isReadable) {
            readRow(place, {.text = {.meant = unknownText, .seen = unknownText, .length = recorded.firstSlot}}, 0);
        } else {
            readRow(place, hasPast ? startFromCache(place) : startAfresh(place, continued), padding[row]);
        }
    }
}

ScriptTexts::Start ScriptTexts::startAfresh(const RunPlace& place, std::optional<int> continued) {
    const RecordedCall& call = *run_.calls[place.call];
    const int held = call.cache ? call.cache->length : 0;
    const bool claimsSlots = claimsMissingSlots(call);
    Start start{.text = {.length = call.firstSlot}};
    if (continued) {
        start.text = at(*continued, place.row, run_.calls[*continued]->columns - 1).text;
    } else if (call.firstSlot > 0 || (call.cache && claimsSlots)) {
        start.text.meant = unknownText;
        start.text.length = std::clamp(call.cachePosition.value_or(call.firstSlot), 0, farthestPosition);
    } else {
        start.isFresh = true;
    }
    start.text.seen = call.firstSlot > 0 ? unknownText : emptyText;

    const RunPlace here{place.call, place.row, 0, start.text.length};
    const bool countsOn = continued && call.rows[place.row].positions.front() > 0;
    if (call.cache && (claimsSlots || countsOn)) {
        noteSlip({Slip::Kind::EmptyCache, here, held});
    } else if (continued) {
        noteSlip({Slip::Kind::DroppedCache, here, *continued});
    } else if (!call.origin && continuesRightPadding(run_, place.call, place.row)) {
        noteSlip({Slip::Kind::RightPadding, {place.call, place.row, call.columns - 1, call.columns - 1}});
    }
    return start;
}

ScriptTexts::Start ScriptTexts::startFromCache(const RunPlace& place) {
    const RecordedCall& call = *run_.calls[place.call];
    const RecordedCall& origin = *run_.calls[call.origin->call];
    const int originRow = call.origin->rows[place.row];
    const int last = indexOf(call.origin->call, originRow, origin.columns - 1);
    const int originEnd = origin.firstSlot + origin.columns;
    Start start{tokens_[last].text, last};
    const RunPlace here{place.call, place.row, 0, start.text.length};
    if (call.firstSlot > originEnd) {
        if (claimsMissingSlots(call)) {
            noteSlip({Slip::Kind::EmptyCache, here, call.cache ? call.cache->length : 0});
        } else {
            start.text.meant = unknownText;  // the slots between were filled out of the recorder's sight
        }
        start.text.seen = unknownText;
        return start;
    }
    if (call.firstSlot < originEnd) {
        cutBack(start, place);
    } else if (repeatsCache(call, place.row, last)) {
        noteSlip({Slip::Kind::FedAgain, here, call.firstSlot});
        start.text = {.seen = start.text.seen};
    } else if (continuesRightPadding(run_, place.call, place.row)) {
        noteSlip({Slip::Kind::RightPadding, here});
        start.text.meant = unknownText;
    }
    checkAssumedText(start, place);
    checkMask(start, place);
    return start;
}

// The call starts before the end of what its cache was given. Scripts do that to go back to an earlier token. But if
// the new token follows the very last one, then the script has cut off the oldest keys, or writes over the newest.
void ScriptTexts::cutBack(Start& start, const RunPlace& place) {
    const RecordedCall& call = *run_.calls[place.call];
    const RecordedRow& row = call.rows[place.row];
    const FedToken& last = tokens_[start.previous];
    int kept = start.previous;
    while (kept != noValue && tokens_[kept].slot >= call.firstSlot) {
        kept = tokens_[kept].previous;
    }
    // A token that the kept text predicts starts the answer again, and one after a forced token is the next candidate.
    const TokenId id = row.ids.front();
    const bool lastWasForced = last.place.column == 0 && last.previous != noValue && !predicts(last.previous, last.id);
    const bool goesOn = followsPosition(row.positions.front(), last.text.lastPosition) ||
                        (call.via == RecordedCall::Via::Forward && call.columns == 1 && id != last.id &&
                         predicts(start.previous, id) && !predicts(kept, id) && !lastWasForced);
    if (goesOn && call.cache && call.cache->length <= last.slot) {
        noteSlip(
            {Slip::Kind::TrimmedCache, {place.call, place.row, 0, last.text.length}, call.firstSlot, last.slot + 1});
        return;
    }
    const RowText keptText = kept != noValue
                                 ? tokens_[kept].text
                                 : RowText{.meant = unknownText, .seen = unknownText, .length = call.firstSlot};
    if (goesOn) {
        start.text.seen = keptText.seen;
    } else {
        start = {keptText, kept};
    }
}

// Whether `token` ends its call, and has `id` as the likeliest token after it.
bool ScriptTexts::predicts(int token, TokenId id) const {
    if (token == noValue) {
        return false;
    }
    const RunPlace& place = tokens_[token].place;
    const RecordedCall& call = *run_.calls[place.call];
    return place.column == call.columns - 1 && wasPredicted(call, place.row, id);
}

// Our engine hides a token from all later ones or from none. The only change of mask that it can repeat is that the
// left padding is no longer hidden at all.
void ScriptTexts::checkMask(Start& start, const RunPlace& place) {
    const RecordedCall& call = *run_.calls[place.call];
    const RecordedRow& row = call.rows[place.row];
    const int hiddenNow = hiddenSlotsBefore(row, call.firstSlot);
    if (start.text.seesPadding) {
        start.text.seen = hiddenNow == 0 ? start.text.seen : unknownText;
        return;
    }
    const int reach = models_[call.model].reachTokens;
    const int firstReached = reach > 0 ? call.firstSlot - reach + 1 : 0;
    const int lastHidden = start.previous == noValue ? noValue : tokens_[start.previous].lastHidden;
    int stillHidden = hiddenSlotsBefore(row, firstReached);
    for (int index = lastHidden; index != noValue;) {
        const FedToken& hidden = tokens_[index];
        const FedToken& firstOfRun = tokens_[index - hidden.hiddenRun + 1];
        const int lowest = std::max(firstOfRun.slot, firstReached);
        if (const int highest = std::min(hidden.slot, call.firstSlot - 1); lowest <= highest) {
            if (const int shown = lastShownSlot(row, highest); shown >= lowest) {
                // Only the first slip is reproduced, and each text with padding takes memory for all of it.
                start.text.seen = hiddenNow == 0 && !firstSlip_ ? start.text.seen : unknownText;
                noteSlip({Slip::Kind::MaskForgotten, {place.call, place.row, 0, start.text.length}, shown});
                showPadding(start, lastHidden);
                return;
            }
            stillHidden += highest - lowest + 1;
        }
        index = firstOfRun.previous == noValue ? noValue : tokens_[firstOfRun.previous].lastHidden;
    }
    if (hiddenNow != stillHidden) {
        start.text.seen = unknownText;
    }
}

// The padding goes after the text that never saw it. Attention does not mind the order, since each key keeps its own
// position.
void ScriptTexts::showPadding(Start& start, int lastHidden) {
    start.text.seesPadding = true;
    if (tokens_[lastHidden].text.length > 0) {
        start.text.seen = unknownText;  // this is no left padding
    }
    for (int index = lastHidden; index != noValue && start.text.seen != unknownText; index = tokens_[index].previous) {
        const auto [call, row, column, textPosition] = tokens_[index].place;
        const int position = run_.calls[call]->rows[row].positions[column];
        start.text.seen =
            isNear(position) ? tree_.extend(start.text.seen, tokens_[index].id, position, true) : unknownText;
    }
}

// Given a cache, `generate` skips that many tokens of its prompt without looking at what the cache holds.
void ScriptTexts::checkAssumedText(Start& start, const RunPlace& place) {
    const std::vector<TokenId>& assumed = run_.calls[place.call]->rows[place.row].assumed;
    const auto assumedAt = [&](int slot) { return slot < std::ssize(assumed) ? assumed[slot] : noValue; };
    const FedToken* firstOther = nullptr;
    for (int index = assumed.empty() ? noValue : start.previous; index != noValue; index = tokens_[index].previous) {
        const FedToken& held = tokens_[index];
        if (held.id != assumedAt(held.slot) && held.id != noValue && !held.isPadding) {
            firstOther = &held;
        }
    }
    if (firstOther == nullptr) {
        return;
    }
    noteSlip({Slip::Kind::StaleCache,
              {place.call, place.row, 0, firstOther->place.position},
              firstOther->id,
              assumedAt(firstOther->slot)});
    start.text.meant = emptyText;
    // If the whole prompt is shorter than the cache, the call feeds its last tokens all the same.
    const RecordedCall& call = *run_.calls[place.call];
    const auto skipped = std::ssize(assumed) - (std::ssize(assumed) < call.firstSlot ? call.columns : 0);
    for (int slot = 0; slot < skipped; ++slot) {
        if (!hidesSlot(call.rows[place.row], slot)) {
            start.text.meant = tree_.extend(start.text.meant, assumed[slot], tree_.lengthOf(start.text.meant));
        }
    }
}

bool ScriptTexts::repeatsCache(const RecordedCall& call, int row, int last) const {
    const std::vector<TokenId>& ids = call.rows[row].ids;
    if (call.firstSlot < 2 || call.columns <= call.firstSlot || std::ranges::count(ids, ids.front()) == call.columns) {
        return false;
    }
    for (int slot = call.firstSlot - 1; slot >= 0; --slot, last = tokens_[last].previous) {
        if (last == noValue || tokens_[last].id != ids[slot]) {
            return false;
        }
    }
    return true;
}

void ScriptTexts::readRow(RunPlace place, Start start, int leftPadding) {
    const RecordedCall& call = *run_.calls[place.call];
    const RecordedRow& row = call.rows[place.row];
    RowText text = start.text;
    if (leftPadding > 0) {
        noteSlip({Slip::Kind::UnmaskedPadding, {place.call, place.row, leftPadding, 0}, leftPadding});
    }
    int previous = start.previous;
    int lastHidden = previous == noValue ? noValue : tokens_[previous].lastHidden;
    int hiddenRun = 0;
    for (; place.column < call.columns; ++place.column) {
        const int slot = call.firstSlot + place.column;
        const TokenId id = row.ids.empty() ? noValue : row.ids[place.column];
        const int position = row.positions[place.column];
        const bool isHidden = hidesSlot(row, slot);
        const bool isPadding = isHidden || place.column < leftPadding;
        place.position = text.length;
        hiddenRun = isHidden ? hiddenRun + 1 : 0;
        if (isHidden) {
            lastHidden = static_cast<int>(tokens_.size());
        } else {
            text.seen = isNear(position) ? tree_.extend(text.seen, id, position) : unknownText;
        }
        if (isPadding) {
            ++text.paddingTokens;
        } else {
            addToText(text, place, start.isFresh);
        }
        tokens_.push_back({place, id, isPadding, text, previous, lastHidden, slot, hiddenRun});
        previous = static_cast<int>(tokens_.size()) - 1;
    }
    const FedToken& last = tokens_.back();
    if (call.via == RecordedCall::Via::Generate && call.opaque.empty() && call.columns > 1 && last.isPadding &&
        text.length > 0) {
        noteSlip({Slip::Kind::RightPadding, last.place});
    }
}

// Adds a token that is not padding to the text that was meant.
void ScriptTexts::addToText(RowText& text, const RunPlace& place, bool isFresh) {
    const RecordedCall& call = *run_.calls[place.call];
    const RecordedRow& row = call.rows[place.row];
    const ScriptModel& model = models_[call.model];
    const int position = row.positions[place.column];
    const std::optional<int> last = std::exchange(text.lastPosition, position);
    ++text.length;
    if (!call.opaque.empty() || row.ids.empty()) {
        text.lastPosition.reset();
        return;
    }
    const TokenId id = row.ids[place.column];

    if (model.usesPositions && last && !followsPosition(position, last)) {
        noteSlip({Slip::Kind::WrongPosition, place, position, std::min(*last, farthestPosition) + 1});
    } else if (model.learnedPositions > 0 && isFresh && !last && position != 0) {
        noteSlip({Slip::Kind::WrongPosition, place, position, 0});
    }

    if (place.position == 1 && text.meant >= 0 && tree_[text.meant].id == id && place.column + 1 < call.columns &&
        std::ranges::count(run_.tokens.bos, id) > 0 && row.ids.back() != id) {
        noteSlip({Slip::Kind::DoubleBos, place});
        return;
    }
    text.meant = tree_.extend(text.meant, id, tree_.lengthOf(text.meant));
}

}  // namespace kvscope
