#include "chat/record_budget.h"

#include "protocol/capture.h"

#include <algorithm>
#include <utility>

namespace kvscope {
namespace {

template <typename Element>
std::int64_t heapBytesOf(const std::vector<Element>& elements) {
    constexpr std::size_t allocatorBytes = 24;
    return elements.empty() ? 0 : static_cast<std::int64_t>(elements.capacity() * sizeof(Element) + allocatorBytes);
}

// The bytes that trimming the record frees. Its page map counts unless the previous record shares it.
std::int64_t detailBytesOf(const StepRecord& record, const StepRecord* previous) {
    std::int64_t bytes = heapBytesOf(record.layers) + (record.generated ? heapBytesOf(record.generated->top) : 0);
    bytes += heapBytesOf(record.checkpoints) + heapBytesOf(record.experts.routes) +
             heapBytesOf(record.experts.earlierCounts);
    for (const LayerRecord& layer : record.layers) {
        bytes += heapBytesOf(layer.held);
    }
    if (record.pages && (previous == nullptr || previous->pages != record.pages)) {
        for (const PageMap::Group& group : record.pages->groups) {
            bytes += heapBytesOf(group.pages);
        }
        for (const PageMap::Holder& holder : record.pages->holders) {
            for (const std::vector<int>& table : holder.pages) {
                bytes += heapBytesOf(table);
            }
        }
    }
    return bytes;
}

// A fault's capture counts as nothing, because the list of faults keeps it alive anyway.
std::int64_t captureBytesOf(const Turn& turn) {
    return !turn.capture || turn.capture->fault ? 0 : heldBytesOf(*turn.capture);
}

void trimRecord(SharedStepRecord& record) {
    if (record && !record->layers.empty()) {
        StepRecord rest = *record;
        rest.layers = std::vector<LayerRecord>();
        rest.pages.reset();
        rest.checkpoints = std::vector<int>();
        rest.experts = {};
        if (rest.generated) {
            rest.generated->top = std::vector<ScoredToken>();
        }
        record = std::make_shared<const StepRecord>(std::move(rest));
    }
}

void countNewTokens(Turn& turn) {
    RecordLedger& ledger = turn.ledger;
    if (ledger.countedTokens > std::ssize(turn.tokens)) {
        ledger = {};
    }
    for (; ledger.countedTokens < std::ssize(turn.tokens); ++ledger.countedTokens) {
        AnswerToken& token = turn.tokens[ledger.countedTokens];
        const StepRecord* previous =
            ledger.countedTokens > 0 ? turn.tokens[ledger.countedTokens - 1].record.get() : nullptr;
        token.cacheBytes = cacheBytesAt(token);
        token.detailBytes = token.record ? detailBytesOf(*token.record, previous) : 0;
        ledger.bytes += token.detailBytes;
    }
}

// Returns what is left of `excessBytes`.
std::int64_t trimOldestTokens(Turn& turn, std::int64_t excessBytes) {
    RecordLedger& ledger = turn.ledger;
    for (; excessBytes > 0 && ledger.trimmedTokens < ledger.countedTokens; ++ledger.trimmedTokens) {
        AnswerToken& token = turn.tokens[ledger.trimmedTokens];
        trimRecord(token.record);
        ledger.bytes -= token.detailBytes;
        excessBytes -= token.detailBytes;
    }
    if (turn.finish && ledger.trimmedTokens == ledger.countedTokens) {
        trimRecord(turn.firstStep);
        trimRecord(turn.latestStep);
    }
    return excessBytes;
}

}  // namespace

std::int64_t heldBytesOf(const StepRecord& record, const StepRecord* previous) {
    return static_cast<std::int64_t>(sizeof(StepRecord)) + detailBytesOf(record, previous);
}

std::int64_t heldBytesOf(const Capture& capture) {
    std::int64_t bytes = 1 + 3 * heapBytesOf(capture.steps);  // each step also owns at least one feed
    for (const CapturedSequence& sequence : capture.sequences) {
        bytes += heapBytesOf(sequence.tokens) + heapBytesOf(sequence.pieces);
    }
    // Only the capture keeps the records of the prefill chunks, which come first, and each counts every expert's
    // tokens.
    for (const CapturedStep& step : capture.steps) {
        const SharedStepRecord& record = step.feeds.empty() ? nullptr : step.feeds.front().record;
        if (!record || record->generated || record->experts.routes.empty()) {
            break;
        }
        bytes += heapBytesOf(record->experts.earlierCounts);
    }
    return bytes;
}

std::uint64_t cacheBytesAt(const AnswerToken& token) {
    std::uint64_t bytes = token.cacheBytes;
    if (bytes == 0 && token.record) {
        bytes = checkpointBytesOf(*token.record);
        for (const LayerRecord& layer : token.record->layers) {
            bytes += layer.bytes;
        }
    }
    return bytes;
}

std::vector<SharedCapture> keepRecordsWithinBudget(std::span<Turn> shown, int firstNewest,
                                                   std::map<int, Turn>& setAside) {
    struct Spender {
        Turn* turn;
        std::int64_t captureBytes;
    };
    std::vector<Spender> spenders;
    std::vector<SharedCapture> dropped;
    std::int64_t excessBytes = -recordBudgetBytes;
    const auto count = [&](Turn& turn, bool isNewest) {
        countNewTokens(turn);
        if (!isNewest && turn.ledger.trimmedTokens > 0 && captureBytesOf(turn) > 0) {
            dropped.push_back(std::exchange(turn.capture, nullptr));  // it would keep the trimmed records alive
        }
        const std::int64_t captureBytes = isNewest ? 0 : captureBytesOf(turn);
        if (turn.ledger.bytes + captureBytes > 0) {
            excessBytes += turn.ledger.bytes + captureBytes;
            spenders.push_back({&turn, captureBytes});
        }
    };
    for (auto& [id, turn] : setAside) {
        count(turn, false);
    }
    for (int row = 0; row < std::ssize(shown); ++row) {
        count(shown[row], row >= firstNewest);
    }
    std::ranges::sort(spenders, {}, [](const Spender& spender) { return spender.turn->id; });
    for (auto spender = spenders.begin(); spender != spenders.end() && excessBytes > 0; ++spender) {
        if (spender->captureBytes > 0) {
            dropped.push_back(std::exchange(spender->turn->capture, nullptr));
        }
        excessBytes = trimOldestTokens(*spender->turn, excessBytes - spender->captureBytes);
    }
    return dropped;
}

}  // namespace kvscope
