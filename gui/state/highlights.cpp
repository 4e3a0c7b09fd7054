#include "state/highlights.h"

#include <algorithm>

namespace kvscope {

void Highlights::set(Source source, Weights weights) {
    if (weights != of(source)) {
        weights_[static_cast<std::size_t>(source)] = std::move(weights);
        Q_EMIT changed();
    }
}

void Highlights::setRange(Source source, int begin, int end) {
    set(source, {.first = begin, .weights = std::vector<float>(std::max(0, end - begin), 1)});
}

}  // namespace kvscope
