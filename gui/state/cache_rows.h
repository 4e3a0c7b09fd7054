// Folds layers that hold the same into one row of the cache map, wherever they are in the model. It uses no widgets.
#pragma once

#include "protocol/step_record.h"

#include <set>
#include <span>

namespace kvscope {

struct CacheRow {
    enum class Role {
        Heading,  // names a fold
        Folded,   // stands for every layer of a closed fold
        Layer,
    };

    Role role = Role::Layer;
    int fold = 0;
    int layer = 0;  // the first of the fold, unless the row is one layer's

    bool operator==(const CacheRow&) const = default;
};

// A fold is known by its first layer, which stays the same from step to step.
struct CacheRows {
    CacheRows() = default;

    // `devices` has a name for each layer, or none. `pinnedLayer` has a row of its own even if its fold is closed.
    CacheRows(std::span<const LayerRecord> layers, std::span<const std::string> devices, const std::set<int>& openFolds,
              std::optional<int> pinnedLayer);

    // Returns the layer's own row, or else the row that it is folded into.
    std::optional<int> rowOf(int layer) const;

    std::vector<std::vector<int>> folds;  // the layers of each, in rising order
    std::vector<CacheRow> rows;
};

// "0–2, 4–6, 8", or "0–2, 4–6, …" if there are more runs than `mostRuns`.
std::string layerListText(std::span<const int> layers, int mostRuns);

}  // namespace kvscope
