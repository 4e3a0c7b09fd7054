#include "inspector/record_budget.h"

#include "protocol/capture.h"

#include <QThreadPool>

#include <algorithm>

namespace kvscope {
namespace {

template <typename Element>
std::int64_t heapBytesOf(const std::vector<Element>& elements) {
    constexpr std::size_t allocatorBytes = 24;
    return elements.empty() ? 0 : static_cast<std::int64_t>(elements.capacity() * sizeof(Element) + allocatorBytes);
}

// What trimming it frees. Its page map counts unless the record before it has the same one.
std::int64_t detailBytesOf(const StepRecord& record, const StepRecord* previous) {
    std::int64_t bytes = heapBytesOf(record.layers) + (record.generated ? heapBytesOf(record.generated->top) : 0);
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

// That of a fault stays, since the list of faults holds it anyway.
std::int64_t captureBytesOf(const Turn& turn) {
    if (!turn.capture || turn.capture->fault) {
        return 0;
    }
    std::int64_t bytes = 1 + 3 * heapBytesOf(turn.capture->steps);  // each has a feed or more
    for (const CapturedSequence& sequence : turn.capture->sequences) {
        bytes += heapBytesOf(sequence.tokens) + heapBytesOf(sequence.pieces);
    }
    return bytes;
}

// It may have the last hold on a whole context's records, which would take several frames to free.
void dropCapture(Turn& turn) {
    QThreadPool::globalInstance()->start([capture = std::exchange(turn.capture, nullptr)] {});
}

void trimRecord(SharedStepRecord& record) {
    if (record && !record->layers.empty()) {
        StepRecord rest = *record;
        rest.layers = std::vector<LayerRecord>();
        rest.pages.reset();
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

std::uint64_t cacheBytesAt(const AnswerToken& token) {
    std::uint64_t bytes = token.cacheBytes;
    if (bytes == 0 && token.record) {
        for (const LayerRecord& layer : token.record->layers) {
            bytes += layer.bytes;
        }
    }
    return bytes;
}

void keepRecordsWithinBudget(std::span<Turn> shown, int firstNewest, std::map<int, Turn>& setAside) {
    struct Spender {
        Turn* turn;
        std::int64_t captureBytes;
    };
    std::vector<Spender> spenders;
    std::int64_t excessBytes = -recordBudgetBytes;
    const auto count = [&](Turn& turn, bool isNewest) {
        countNewTokens(turn);
        if (!isNewest && turn.ledger.trimmedTokens > 0 && captureBytesOf(turn) > 0) {
            dropCapture(turn);  // or it would hold on to what has been trimmed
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
            dropCapture(*spender->turn);
        }
        excessBytes = trimOldestTokens(*spender->turn, excessBytes - spender->captureBytes);
    }
}

}  // namespace kvscope
