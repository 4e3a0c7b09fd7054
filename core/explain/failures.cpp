#include "explain/failures.h"

#include <fmt/format.h>

namespace kvscope {
namespace {

bool mentions(const RecordedError& error, std::initializer_list<std::string_view> phrases) {
    return std::ranges::any_of(
        phrases, [&](std::string_view phrase) { return error.message.find(phrase) != std::string::npos; });
}

class FailureFinder {
public:
    FailureFinder(const ScriptRun& run, std::span<const ScriptModel> models, const ScriptTexts& texts)
        : run_(run), models_(models), texts_(texts) {}

    // A call that returned has had no bad index, whatever the recording says of its tables.
    std::optional<Diagnosis> inCall(int call) const {
        if (run_.calls[call]->result) {
            const auto notFinite = findNotFinite(call);
            return notFinite ? notFinite : findBadMask(call);
        }
        const auto badIndex = findBadIndex(call);
        return badIndex ? badIndex : findOverflow(call);
    }

    std::optional<Diagnosis> inError(const RecordedError& error) const {
        using Stage = RecordedError::Stage;
        const int call = error.calls - 1;
        std::optional<RunPlace> place;
        if (call >= 0) {  // a call that fails has finished none of its tokens
            place = error.stage == Stage::Forward ? texts_.at(call, 0, 0).place : lastPlaceOf(call, 0);
        }
        const std::string raised = fmt::format("It raised {}", describe(error));
        if (error.spentCacheTokens > 0) {
            return Diagnosis{Cause::StalePage, place,
                             fmt::format("`generate` skips as many tokens of its prompt as the cache holds, and the "
                                         "cache's {} leave none to feed. {}",
                                         error.spentCacheTokens, raised),
                             "`generate` adds to the cache that it is given. Give each prompt a new cache, or a "
                             "`copy.deepcopy(cache)` of a shared beginning that is shorter than the prompt."};
        }
        if (mentions(error, {"Cache only has"})) {
            return Diagnosis{Cause::CacheNotFilled, place,
                             "The script reads a layer of a cache that was never filled. " + raised,
                             "An empty cache is not `None`. Ask `past_key_values.get_seq_length()`, which is 0 before "
                             "the first call, in place of `past_key_values[0][0].shape`. If the model's own remote "
                             "code does this, load it without `trust_remote_code`."};
        }
        if (error.exception == "OutOfMemoryError" || mentions(error, {"out of memory", "can't allocate memory"})) {
            return Diagnosis{Cause::OutOfMemory, place, "The device ran out of memory. " + raised,
                             "Use a smaller batch or a shorter text, run under `torch.no_grad()`, or load the model "
                             "with `dtype=torch.bfloat16`."};
        }
        if (call >= 0 && error.stage != Stage::Forward && misindexesLogits(error, *run_.calls[call])) {
            return wrongAxis(error, call);
        }
        if (mentions(error, {"CUDA error"})) {
            return Diagnosis{Cause::DeviceLost, place,
                             "The GPU failed, though the ids and the cache's slots were within their bounds. " + raised,
                             "Record the script again with CUDA_LAUNCH_BLOCKING=1, or on the CPU, so that the error "
                             "comes from the line that causes it."};
        }
        if (error.stage == Stage::Script) {
            return std::nullopt;
        }
        if (call >= 0 && error.stage == Stage::Forward) {
            if (auto mask = findMaskOfWrongLength(*run_.calls[call], *place)) {
                mask->message += " " + raised;
                return mask;
            }
        }
        const char* where = error.stage == Stage::Forward     ? "The call"
                            : error.stage == Stage::Processor ? "A logits processor"
                                                              : "`generate`";
        return Diagnosis{Cause::Unknown, place, fmt::format("{} failed. {}", where, raised),
                         "The indices do not explain it, so start from the script's traceback."};
    }

private:
    RunPlace lastPlaceOf(int call, int row) const { return texts_.at(call, row, run_.calls[call]->columns - 1).place; }

    // Padding counts too, since it is looked up before it is hidden.
    std::optional<Diagnosis> findBadIndex(int call) const {
        const RecordedCall& recorded = *run_.calls[call];
        const int tableRows = run_.models[recorded.model].embeddingRows;
        const int positions = models_[recorded.model].learnedPositions;
        for (int row = 0; row < std::ssize(recorded.rows); ++row) {
            for (int column = 0; column < std::ssize(recorded.rows[row].ids); ++column) {
                const FedToken& token = texts_.at(call, row, column);
                const int position = recorded.rows[row].positions[column];
                if (tableRows > 0 && (token.id < 0 || token.id >= tableRows)) {
                    return badToken(token, tableRows, static_cast<int>(recorded.rows.size()));
                }
                if (positions > 0 && (position < 0 || position >= positions)) {
                    return Diagnosis{
                        Cause::PositionMismatch, token.place,
                        fmt::format("Position {} lies outside the model's table of {} learned positions.", position,
                                    positions),
                        position < 0
                            ? "Give the padding a valid position, as `position_ids.clamp(min=0)` does."
                            : fmt::format("Keep the prompt and the new tokens within {} together.", positions)};
                }
            }
        }
        return std::nullopt;
    }

    Diagnosis badToken(const FedToken& token, int tableRows, int rows) const {
        Diagnosis diagnosis{
            Cause::TokenOutOfRange, token.place,
            fmt::format("Token id {} lies outside the embedding table, which has {} rows.", token.id, tableRows)};
        if (token.id < 0) {
            diagnosis.remedy = "Keep ids such as -100 in `labels`, and pad `input_ids` with the tokenizer's pad token.";
        } else if (std::ranges::count(run_.tokens.pad, token.id) > 0) {
            diagnosis.remedy = "The pad token was added to the tokenizer alone. Set `tokenizer.pad_token = "
                               "tokenizer.eos_token`, or call `model.resize_token_embeddings(len(tokenizer))`.";
        } else {
            diagnosis.remedy = "Use the model's own tokenizer, and keep this token out of the text. If you added it "
                               "on purpose, call `model.resize_token_embeddings(len(tokenizer))`.";
        }
        if (rows > 1) {
            diagnosis.message += fmt::format(" It fails the whole batch of {} rows.", rows);
            diagnosis.remedy += fmt::format(" To spare the other rows, refuse a request unless all of its ids are "
                                            "from 0 to {}, before it joins the batch.",
                                            tableRows - 1);
        }
        return diagnosis;
    }

    std::optional<Diagnosis> findOverflow(int call) const {
        const RecordedCall& recorded = *run_.calls[call];
        const std::optional<int> layer = overflowingLayerOf(recorded);
        if (!layer) {
            return std::nullopt;
        }
        const int capacity = recorded.cache->layers[*layer].capacity;
        const int column = std::max(0, capacity - recorded.firstSlot);
        RunPlace place = texts_.at(call, 0, column).place;
        for (int row = 1; row < std::ssize(recorded.rows); ++row) {  // all rows overflow, and the longest is named
            const RunPlace& other = texts_.at(call, row, column).place;
            place = other.position > place.position ? other : place;
        }
        return Diagnosis{.cause = Cause::CacheOverflow,
                         .place = place,
                         .message = fmt::format("The call writes slot {} of a {} that has {} slots.",
                                                recorded.firstSlot + column, recorded.cache->className, capacity),
                         .remedy = remedyForOverflow(recorded, capacity),
                         .layer = layer};
    }

    // The prompt ends with the latest call that fed several tokens.
    std::string remedyForOverflow(const RecordedCall& call, int capacity) const {
        const RecordedCall* prefill = &call;
        while (prefill->columns == 1 && prefill->origin && prefill->firstSlot > 0) {
            prefill = run_.calls[prefill->origin->call].get();
        }
        const int prompt = prefill->firstSlot + prefill->columns;
        const std::string remedy =
            prompt == capacity
                ? fmt::format(
                      "`max_cache_len` is {0}, the prompt's length; it must be at least {0} plus the new tokens.",
                      prompt)
                : fmt::format(
                      "`max_cache_len` is {}; it must be at least {}, the prompt's length, plus the new tokens.",
                      capacity, prompt);
        return prefill->firstSlot == 0
                   ? remedy
                   : fmt::format("The cache held {} tokens before this prompt. If they are another text's, call "
                                 "`cache.reset()` first. Otherwise {}",
                                 prefill->firstSlot, remedy);
    }

    std::optional<Diagnosis> findNotFinite(int call) const {
        const RecordedCall& recorded = *run_.calls[call];
        for (const RecordedLogits& logits : recorded.result->logits) {
            if (const FedToken& token = texts_.at(call, logits.row, logits.column);
                logits.ids.empty() && !token.isPadding) {
                return Diagnosis{Cause::NonFinite, token.place, "The logits after this token are NaN or infinite.",
                                 recorded.precision == Precision::Fp16
                                     ? "The activations probably pass 65,504, where float16 ends. Load the model with "
                                       "`dtype=torch.bfloat16` or `torch.float32`."
                                     : "Check the weights for NaN, and the mask for a row that hides every token."};
            }
        }
        return std::nullopt;
    }

    std::optional<Diagnosis> findBadMask(int call) const {
        const RecordedCall& recorded = *run_.calls[call];
        const int vocabulary = recorded.result->vocabulary;
        const std::vector<RecordedProcessor>& processors = recorded.processors;
        for (const RecordedProcessor& processor : processors) {
            if (!processor.shape.empty() && processor.shape.back() != vocabulary) {
                return Diagnosis{Cause::MaskMismatch, lastPlaceOf(call, 0),
                                 fmt::format("The logits processor {} returns scores of the shape [{}], but there are "
                                             "{} logits for each row.",
                                             processor.name, fmt::join(processor.shape, ", "), vocabulary),
                                 "Keep the shape of `scores`, and set those of forbidden tokens to minus infinity."};
            }
        }
        if (processors.empty() || processors.back().allowed.size() != recorded.rows.size()) {
            return std::nullopt;
        }
        for (int row = 0; row < std::ssize(recorded.rows); ++row) {
            const auto allowsNone = [row](const RecordedProcessor& processor) {
                return row < std::ssize(processor.allowed) && processor.allowed[row] == 0;
            };
            if (allowsNone(processors.back())) {
                return Diagnosis{Cause::GrammarDeadEnd, lastPlaceOf(call, row),
                                 fmt::format("The logits processor {} leaves this row no token.",
                                             std::ranges::find_if(processors, allowsNone)->name),
                                 "Allow at least one token in every row, such as EOS once the text is complete. Index "
                                 "the tokens as `scores[:, ids]`, so that each row gets its own."};
            }
        }
        return std::nullopt;
    }

    // In a processor, any bad index or shape is the mask's. In the script's own code, the sizes must be the logits'.
    static bool misindexesLogits(const RecordedError& error, const RecordedCall& call) {
        if (error.stage == RecordedError::Stage::Processor) {
            return mentions(error, {"out of bounds", "must match the size", "shape of the mask", "device-side assert"});
        }
        const std::string rowAxis = fmt::format("out of bounds for dimension 0 with size {}", call.rows.size());
        const int vocabulary = call.result ? call.result->vocabulary : 0;
        return error.message.ends_with(rowAxis) ||
               (mentions(error, {"must match the size", "shape of the mask"}) &&
                mentions(error, {fmt::format("({})", vocabulary), fmt::format("{}]", vocabulary)}));
    }

    Diagnosis wrongAxis(const RecordedError& error, int call) const {
        const RecordedCall& recorded = *run_.calls[call];
        const std::string who =
            error.processor.empty() ? "The script" : fmt::format("The logits processor {}", error.processor);
        const bool usesRowAxis = mentions(error, {fmt::format("dimension 0 with size {}", recorded.rows.size())});
        const int vocabulary = recorded.result ? recorded.result->vocabulary : 0;
        return {Cause::MaskMismatch, lastPlaceOf(call, 0),
                fmt::format("{} {} the scores, whose shape is [{}, {}]. It raised {}", who,
                            usesRowAxis ? "takes token ids for rows of" : "has a mask or ids that do not fit",
                            recorded.rows.size(), vocabulary, describe(error)),
                fmt::format("Tokens are the last axis: write `scores[:, ids]` or `mask[:, ids]`, and not `mask[ids]`. "
                            "Size a mask by `scores.shape[-1]`, which is {}, and not by the tokenizer.",
                            vocabulary)};
    }

    const ScriptRun& run_;
    std::span<const ScriptModel> models_;
    const ScriptTexts& texts_;
};

}  // namespace

std::optional<Diagnosis> findFailure(const ScriptRun& run, std::span<const ScriptModel> models,
                                     const ScriptTexts& texts) {
    const FailureFinder finder(run, models, texts);
    std::optional<Diagnosis> raised;
    int calls = static_cast<int>(run.calls.size());
    for (const RecordedError& error : run.errors) {
        if (raised = finder.inError(error); raised) {
            calls = error.calls;
            break;
        }
    }
    for (int call = 0; call < calls; ++call) {
        if (auto failure = finder.inCall(call)) {
            return failure;
        }
    }
    return raised;
}

std::optional<Diagnosis> findMaskOfWrongLength(const RecordedCall& call, const RunPlace& place) {
    const int slots = call.firstSlot + call.columns;
    const int length = call.maskLength.value_or(slots);
    if (length == slots ||
        (call.cache && std::ranges::count(call.cache->layers, length, &RecordedLayer::capacity) > 0 &&
         length > slots)) {
        return std::nullopt;
    }
    return Diagnosis{Cause::MaskMismatch, place,
                     fmt::format("`attention_mask` has a length of {}, but the cache and `input_ids` have {} tokens "
                                 "together.",
                                 length, slots),
                     "Pass the whole `attention_mask` to every call, and append a column of ones for each new token."};
}

std::string describe(const RecordedError& error) {
    const std::string_view firstLine = std::string_view(error.message).substr(0, error.message.find('\n'));
    return fmt::format("{}{}{}: {:.400}", error.exception, error.line.empty() ? "" : " at ", error.line, firstLine);
}

}  // namespace kvscope
