// The KV cache positions of the inspected step that a panel wants the chat to highlight in its text.
#pragma once

#include <QObject>

#include <array>
#include <vector>

namespace kvscope {

class Highlights : public QObject {
    Q_OBJECT

public:
    enum class Source { Attention, Hover };  // a hover is drawn over attention

    // `weights[i]` is the weight of position `first + i`.
    struct Weights {
        int first = 0;
        std::vector<float> weights;

        bool operator==(const Weights&) const = default;
    };

    // Weights are at least 0, on any scale: the chat draws them relative to the largest weight that falls on its text.
    void set(Source source, Weights weights) {
        if (weights != of(source)) {
            weights_[static_cast<std::size_t>(source)] = std::move(weights);
            Q_EMIT changed();
        }
    }

    void setPosition(Source source, int position) { set(source, {.first = position, .weights = {1}}); }
    void clear(Source source) { set(source, {}); }

    const Weights& of(Source source) const { return weights_[static_cast<std::size_t>(source)]; }

Q_SIGNALS:
    void changed();

private:
    std::array<Weights, 2> weights_;
};

}  // namespace kvscope
