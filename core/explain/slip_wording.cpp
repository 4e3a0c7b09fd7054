#include "explain/slip_wording.h"

#include <fmt/core.h>

namespace kvscope {
namespace {

constexpr const char* padOnTheLeft =
    "Set `tokenizer.padding_side = \"left\"` for generation, and pass its `attention_mask`.";
constexpr const char* positionsFromMask =
    "Give each row its own positions: `position_ids = (attention_mask.cumsum(-1) - 1).clamp(min=0)`, of which each "
    "call gets the last columns.";

Diagnosis wrongPosition(const Slip& slip, const RecordedCall& call, const FedToken& token) {
    Diagnosis diagnosis{Cause::PositionMismatch, slip.place};
    const char* source = call.givesPositions  ? "`position_ids`"
                         : call.cachePosition ? "`cache_position`"
                                              : "The model's default, which counts every slot,";
    diagnosis.message = fmt::format("{} gives this token position {}, where its row's next position is {}.", source,
                                    slip.found, slip.expected);
    if (const int padding = token.text.paddingTokens; padding > 0 && slip.found > slip.expected) {
        diagnosis.message += fmt::format(" The row has {} of padding, which must not be counted.",
                                         padding == 1 ? "one token" : fmt::format("{} tokens", padding));
        const std::vector<PositionRange>& hidden = call.rows[slip.place.row].hidden;
        const bool isOnTheRight = slip.place.position > 0 && !hidden.empty() && hidden.back().end == token.slot;
        diagnosis.remedy = isOnTheRight ? fmt::format("{} {}", padOnTheLeft, positionsFromMask) : positionsFromMask;
    } else {
        diagnosis.remedy = fmt::format(
            "Advance {} by one for each token that a row is fed, so that it is {} here.",
            call.givesPositions || !call.cachePosition ? "`position_ids`" : "`cache_position`", slip.expected);
    }
    return diagnosis;
}

Diagnosis emptyCache(const Slip& slip, const RecordedCall& call) {
    const std::string name = call.cache ? call.cache->className : "cache";
    return {Cause::CacheNotFilled, slip.place,
            fmt::format("The call counts on earlier tokens, but its {} {}.", name,
                        slip.found == 0 ? "is empty" : fmt::format("holds only {}", slip.found)),
            "Fill the cache first: pass the same `past_key_values`, with `use_cache=True`, to the call that reads the "
            "prompt and to each later one. Tell an empty cache by `get_seq_length() == 0`, and not by `None`."};
}

}  // namespace

Diagnosis diagnosisOf(const Slip& slip, const ScriptRun& run, const ScriptTexts& texts) {
    const RunPlace& place = slip.place;
    const RecordedCall& call = *run.calls[place.call];
    const FedToken& token = texts.at(place.call, place.row, place.column);
    const char* mask = call.maskLength ? "`attention_mask` does not hide" : "there is no `attention_mask` to hide";
    switch (slip.kind) {
    case Slip::Kind::UnmaskedPadding:
        return {Cause::PaddingAttended, place,
                fmt::format("The row begins with padding ({} of id {}), and {} it, so the text attends to it.",
                            slip.found, call.rows[place.row].ids.front(), mask),
                "Pass the tokenizer's `attention_mask`, with 0 at the padding, as in `model.generate(**inputs)` or "
                "`model(**inputs)`."};
    case Slip::Kind::MaskForgotten:
        return {Cause::PaddingAttended, place,
                fmt::format("An earlier call hid the padding in slot {}, but here {} it, so this token attends to it.",
                            slip.found, mask),
                fmt::format("Pass the whole `attention_mask` to every call, and append a column of ones for each new "
                            "token. Here it needs {} columns.",
                            call.firstSlot + call.columns)};
    case Slip::Kind::RightPadding:
        return {Cause::PaddingAttended, place,
                "The row is padded on the right, so its next token is predicted from the padding and not from the "
                "text.",
                padOnTheLeft};
    case Slip::Kind::DoubleBos:
        return {Cause::DoubleBos, place, fmt::format("The row begins with two BOS tokens (id {}).", token.id),
                "The text has a BOS already, as a chat template writes it. Tokenize it with "
                "`add_special_tokens=False`, or let `apply_chat_template` tokenize it."};
    case Slip::Kind::WrongPosition: return wrongPosition(slip, call, token);
    case Slip::Kind::FedAgain:
        return {Cause::PositionMismatch, place,
                fmt::format("The cache holds {} tokens, and `input_ids` begins with the same ones, so the model "
                            "reads them a second time, at later positions.",
                            slip.found),
                "With `past_key_values`, pass only the new tokens, as in `input_ids[:, -1:]`."};
    case Slip::Kind::EmptyCache: return emptyCache(slip, call);
    case Slip::Kind::DroppedCache:
        return {
            Cause::CacheDropped, place,
            fmt::format("This token continues the text of call {}, but comes {}, so the model sees none of that text.",
                        slip.found, call.cache ? "with an empty cache" : "without a cache"),
            "Pass `past_key_values=outputs.past_key_values` from the call before, with `use_cache=True`. Without "
            "a cache, pass the whole text each time."};
    case Slip::Kind::StaleCache:
        return {
            Cause::StalePage, place,
            fmt::format("`generate` takes the cache for the first {} tokens of its prompt, but the cache holds another "
                        "text: id {} at this position, where the prompt has {}.",
                        call.firstSlot, slip.found,
                        slip.expected == noValue ? "already ended" : fmt::format("id {}", slip.expected)),
            "`generate` adds to the cache that it is given. Give each prompt a new cache, or a "
            "`copy.deepcopy(cache)` of the shared beginning."};
    case Slip::Kind::TrimmedCache: break;
    }
    return {Cause::WrongWindow, place,
            fmt::format("The cache was cut from {} tokens to {} while the text went on, so every layer has lost "
                        "keys that it needs.",
                        slip.expected, slip.found),
            "Do not trim the cache's keys and values. The layers that have a sliding window drop their own."};
}

}  // namespace kvscope
