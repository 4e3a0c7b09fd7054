#include "explain/index_verdict.h"

#include "explain/failures.h"
#include "explain/slip_wording.h"

#include <fmt/core.h>

namespace kvscope {
namespace {

// Within one call, a bad index stops the model before any slip can take effect. Any other failure may follow from one.
bool comesBefore(const Diagnosis& failure, const Slip& slip) {
    const int call = failure.place ? failure.place->call : -1;
    const bool isBadIndex = failure.cause == Cause::TokenOutOfRange ||
                            (failure.cause == Cause::CacheOverflow && slip.kind != Slip::Kind::FedAgain);
    return call < slip.place.call || (call == slip.place.call && isBadIndex);
}

void noteUnreadCalls(const ScriptRun& run, std::vector<std::string>& notes) {
    std::optional<int> first;
    int count = 0;
    for (int number = 0; number < std::ssize(run.calls); ++number) {
        const RecordedCall& call = *run.calls[number];
        if (!call.opaque.empty() || call.rows.front().ids.empty() ||
            (call.cache && call.cache->length > 0 && !call.origin)) {
            first = first.value_or(number);
            ++count;
        }
    }
    if (first) {
        const RecordedCall& call = *run.calls[*first];
        const char* usual = call.rows.front().ids.empty() ? "it was given embeddings in place of ids"
                                                          : "its cache was filled out of the recorder's sight";
        notes.push_back(fmt::format("Call {} and the texts that continue it cannot be replayed, because {}.{}", *first,
                                    call.opaque.empty() ? usual : call.opaque,
                                    count > 1 ? fmt::format(" There are {} such calls.", count) : ""));
    }
}

// A turn that was padded has such holes rightly, so they get no diagnosis.
void noteHiddenEos(const ScriptRun& run, std::vector<std::string>& notes) {
    for (int number = 0; number < std::ssize(run.calls); ++number) {
        const RecordedCall& call = *run.calls[number];
        for (const RecordedRow& row : call.rows) {
            const auto hole = std::ranges::find_if(row.hidden, [&](const PositionRange& range) {
                return call.firstSlot == 0 && range.begin > 0 && range.end < std::ssize(row.ids) &&
                       std::ranges::count(run.tokens.eos, row.ids[range.begin]) > 0;
            });
            if (hole != row.hidden.end()) {
                notes.push_back(fmt::format(
                    "The mask of call {} hides an EOS token inside a prompt, in column {}. If the mask is "
                    "`input_ids != pad_token_id` and the pad token is EOS, the model misses the end of each turn. "
                    "Use the tokenizer's own `attention_mask`.",
                    number, hole->begin));
                return;
            }
        }
    }
}

}  // namespace

IndexVerdict::IndexVerdict(const ScriptRun& run, const std::stop_token& stop)
    : models(scriptModelsOf(run)), texts(run, models, stop) {
    diagnosis = findFailure(run, models, texts);
    if (const std::optional<Slip>& first = texts.firstSlip();
        first && !(diagnosis && comesBefore(*diagnosis, *first))) {
        if (diagnosis) {
            notes.push_back(laterMistakeNote(*diagnosis));
        }
        slip = first;
        diagnosis = diagnosisOf(*first, run, texts);
    }
    noteUnreadCalls(run, notes);
    noteHiddenEos(run, notes);
    if (!diagnosis && !run.errors.empty()) {
        notes.push_back("The script raised an exception that shows no misuse of the model. It was " +
                        describe(run.errors.back()));
    }
    if (!run.hasEnded) {
        notes.emplace_back("The recording has no end: the script is still running, or was killed.");
    }
}

std::string laterMistakeNote(const Diagnosis& diagnosis) {
    return fmt::format("There is also {}{}. {}", nameOf(diagnosis.cause),
                       diagnosis.place ? " at " + describe(*diagnosis.place) : "", diagnosis.message);
}

}  // namespace kvscope
