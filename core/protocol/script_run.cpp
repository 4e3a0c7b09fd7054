#include "protocol/script_run.h"

namespace kvscope {

const RecordedLogits* recordedLogitsAt(const RecordedCall& call, int row, int column) {
    if (!call.result) {
        return nullptr;
    }
    const std::vector<RecordedLogits>& all = call.result->logits;
    const auto placeOf = [](const RecordedLogits& logits) { return std::pair(logits.row, logits.column); };
    const auto logits = std::ranges::lower_bound(all, std::pair(row, column), {}, placeOf);
    return logits != all.end() && placeOf(*logits) == std::pair(row, column) ? &*logits : nullptr;
}

std::optional<int> overflowingLayerOf(const RecordedCall& call) {
    for (int layer = 0; call.cache && layer < std::ssize(call.cache->layers); ++layer) {
        const RecordedLayer& held = call.cache->layers[layer];
        if (held.capacity != noValue && held.windowTokens == 0 && call.firstSlot + call.columns > held.capacity) {
            return layer;
        }
    }
    return std::nullopt;
}

std::vector<RowSlot> slotsOf(const ScriptRun& run, int call, int row) {
    const RecordedCall& last = *run.calls[call];
    std::vector<RowSlot> slots(static_cast<std::size_t>(last.firstSlot) + last.columns);
    for (const PositionRange& range : last.rows[row].hidden) {
        for (int slot = range.begin; slot < range.end && slot < std::ssize(slots); ++slot) {
            slots[slot].isHidden = true;
        }
    }
    // A later call's tokens take the place of an earlier one's, so each call fills only the slots before the next.
    for (int end = static_cast<int>(slots.size()); end > 0;) {
        const RecordedCall& writer = *run.calls[call];
        const RecordedRow& fed = writer.rows[row];
        for (int column = 0; column < std::min(writer.columns, end - writer.firstSlot); ++column) {
            RowSlot& slot = slots[writer.firstSlot + column];
            slot = {.id = fed.ids.empty() ? noValue : fed.ids[column],
                    .position = fed.positions[column],
                    .isHidden = slot.isHidden,
                    .call = call,
                    .row = row,
                    .column = column};
        }
        if (!writer.origin) {
            break;
        }
        end = std::min(end, writer.firstSlot);
        call = writer.origin->call;
        row = writer.origin->rows[row];
    }
    return slots;
}

}  // namespace kvscope
