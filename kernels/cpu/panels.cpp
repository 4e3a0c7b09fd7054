#include "cpu/panels.h"

#include "cpu/quantised_product.h"
#include "cpu/rows.h"

#include <algorithm>

namespace kvscope {
namespace {

constexpr int promptPanelRows = 48;  // few enough to stay in a core's cache while every token passes by
constexpr int mostPanelRows = 1024;

}  // namespace

int stagedStride(int columns) {
    return (divideUp(columns, widestVector) | 1) * widestVector;
}

std::uint64_t panelBytes(int tokens) {
    return sizeof(float) * std::max(mostPanelRows, promptPanelRows * tokens);
}

PanelCut::PanelCut(int rows, int unitRows, int tokens, int leastCount, int countStep)
    : rows_(rows), unitRows_(unitRows), units_(divideUp(rows, unitRows)) {
    const int panelUnits = std::max(mostPanelRows / tokens, promptPanelRows) / unitRows;
    count_ = std::min(units_, std::max(divideUp(units_, panelUnits * countStep) * countStep, leastCount));
}

Panel PanelCut::panel(Panel whole, int index) const {
    const auto firstRowOf = [this](std::int64_t at) {
        return std::min(rows_, static_cast<int>(at * units_ / count_) * unitRows_);
    };
    whole.firstRow = firstRowOf(index);
    whole.rowCount = firstRowOf(index + 1) - whole.firstRow;
    return whole;
}

void multiplyByLinear(const Linear& linear, Panel panel) {
    panel.weight = &linear.weight;
    panel.bias = linear.rowScales == nullptr ? linear.bias : nullptr;
    if (isQuantised(linear.weight.type)) {
        multiplyQuantisedPanel(panel);
    } else {
        multiplyPanel(panel);
    }
    const std::size_t rows = panel.rowCount;
    for (int token = 0; linear.rowScales != nullptr && token < panel.tokens; ++token) {
        float* results = panel.output + token * panel.outputStride;
        multiplyRow({linear.rowScales + panel.firstRow, rows}, results);
        if (linear.bias != nullptr) {
            addRow({linear.bias + panel.firstRow, rows}, results);
        }
    }
}

}  // namespace kvscope
