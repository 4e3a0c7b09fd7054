#include "state/cache_rows.h"

#include <fmt/format.h>

#include <algorithm>

namespace kvscope {

CacheRows::CacheRows(std::span<const LayerRecord> layers, std::span<const std::string> devices,
                     const std::set<int>& openFolds, std::optional<int> pinnedLayer) {
    for (int layer = 0; layer < std::ssize(layers); ++layer) {
        const auto alike = std::ranges::find_if(folds, [&](const std::vector<int>& fold) {
            return layers[fold.front()] == layers[layer] &&
                   (devices.empty() || devices[fold.front()] == devices[layer]);
        });
        (alike != folds.end() ? *alike : folds.emplace_back()).push_back(layer);
    }
    for (int fold = 0; fold < std::ssize(folds); ++fold) {
        const int first = folds[fold].front();
        const bool isOpen = folds[fold].size() == 1 || openFolds.contains(first);
        rows.push_back({CacheRow::Role::Heading, fold, first});
        if (!isOpen) {
            rows.push_back({CacheRow::Role::Folded, fold, first});
        }
        for (const int layer : folds[fold]) {
            if (isOpen || layer == pinnedLayer) {
                rows.push_back({CacheRow::Role::Layer, fold, layer});
            }
        }
    }
}

std::optional<int> CacheRows::rowOf(int layer) const {
    std::optional<int> found;
    for (int index = 0; index < std::ssize(rows); ++index) {
        const CacheRow& row = rows[index];
        if ((row.role == CacheRow::Role::Layer && row.layer == layer) ||
            (row.role == CacheRow::Role::Folded && std::ranges::binary_search(folds[row.fold], layer))) {
            found = index;
        }
    }
    return found;
}

std::string layerListText(std::span<const int> layers, int mostRuns) {
    std::vector<std::string> runs;
    for (std::size_t first = 0, last = 0; first < layers.size(); first = ++last) {
        while (last + 1 < layers.size() && layers[last + 1] == layers[last] + 1) {
            ++last;
        }
        runs.push_back(last > first ? fmt::format("{}–{}", layers[first], layers[last])
                                    : std::to_string(layers[first]));
    }
    if (std::ssize(runs) > mostRuns) {
        runs.resize(mostRuns);
        runs.emplace_back("…");
    }
    return fmt::to_string(fmt::join(runs, ", "));
}

}  // namespace kvscope
