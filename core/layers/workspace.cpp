#include "layers/workspace.h"

#include <algorithm>

namespace kvscope {
namespace {

// Each `workingWidth` lists the buffers that its kind's `run` takes, and notes its other sizes on the way.
class WidthCounter {
public:
    explicit WidthCounter(const ModelSpec& model) : model_(model), hidden_(model.hidden) {}

    BlockWidths count() {
        const int layerInputs = model_.layerInputWidth * allLayersOf(model_).end;
        widths_.columns =
            std::max({hidden_, layerInputs, model_.loop.gateRank, model_.loop.passes > 1 ? 2 * hidden_ : 0});
        widths_.working = std::max(sumOf({layerInputs}), sumOf({model_.layerInputWidth, hidden_}));
        widths_.carried = layerInputs;
        if (model_.blockLayers > 0) {
            const int storedLayers = model_.loop.storedLayerOf(allLayersOf(model_).end - 1) + 1;
            const int blocks = (storedLayers + model_.blockLayers - 1) / model_.blockLayers;
            widths_.carried = (blocks + model_.loop.length() / model_.blockLayers) * hidden_;
        }
        const auto widen = [this](const auto& block) {
            widths_.working = std::max(widths_.working, workingWidth(block));
        };
        for (const LayerSpec& layer : model_.layers) {
            std::visit(widen, layer.mixer);
            std::visit(widen, layer.feedForward);
        }
        return widths_;
    }

private:
    static int sumOf(std::initializer_list<int> widths) {
        int sum = 0;
        for (const int width : widths) {
            sum += paddedWidth(width);
        }
        return sum;
    }

    // A buffer that is a matrix's input.
    int input(int width) {
        widths_.columns = std::max(widths_.columns, width);
        return width;
    }

    int attended(int heads, int headDim) {
        widths_.heads = std::max(widths_.heads, heads);
        widths_.headDim = std::max(widths_.headDim, headDim);
        return input(heads * headDim);
    }

    int blendedInputWidth() const { return sumOf({hidden_, hidden_, 2 * hidden_, model_.loop.gateRank}); }

    int workingWidth(const AttentionSpec& spec) {
        const int qkv = (spec.heads + 2 * spec.kvHeads) * spec.headDim;
        const int gates = spec.outputGate == OutputGate::WithQueries ? qkv + spec.heads * spec.headDim : spec.heads;
        return sumOf({qkv, gates, attended(spec.heads, spec.headDim), hidden_});
    }

    int workingWidth(const DeltaNetSpec& spec) {
        const int values = input(spec.valueHeads * spec.valueDim);
        return sumOf({spec.channels()}) +
               std::max(sumOf({spec.channels()}), sumOf({values, values + 2 * spec.valueHeads, hidden_}));
    }

    int workingWidth(const ShortConvolutionSpec& spec) {
        return sumOf({3 * spec.channels, input(spec.channels), hidden_});
    }

    int workingWidth(const Mamba2Spec& spec) {
        const int values = input(spec.heads * spec.headDim);
        return sumOf({values + spec.channels() + spec.heads, spec.channels(), values, hidden_});
    }

    int workingWidth(const BlendedAttentionSpec& spec) {
        const int queries = attended(spec.heads, spec.headDim);
        const int keys = spec.kvHeads * spec.headDim;
        return sumOf({queries + 2 * keys, queries + spec.heads * (1 + spec.distanceRank), queries,
                      keys + spec.kvHeads * spec.taps, hidden_, hidden_}) +
               blendedInputWidth();
    }

    int workingWidth(const DenseSpec& spec) { return sumOf({input(spec.width), hidden_}); }

    int workingWidth(const ExpertsSpec& spec) {
        widths_.experts = std::max(widths_.experts, spec.routing.experts);
        widths_.expertWidth = std::max(widths_.expertWidth, input(spec.width));
        widths_.expertColumns = std::max(widths_.expertColumns, spec.latentWidth > 0 ? spec.latentWidth : hidden_);
        return sumOf({hidden_, hidden_, spec.routing.experts + 1, input(spec.latentWidth), spec.latentWidth}) +
               workingWidth(spec.shared);
    }

    int workingWidth(const BlendedExpertsSpec& spec) {
        return sumOf({hidden_}) + blendedInputWidth() + workingWidth(spec.experts);
    }

    static int workingWidth(const NoBlock& /*spec*/) { return 0; }

    const ModelSpec& model_;
    int hidden_;
    BlockWidths widths_;
};

}  // namespace

BlockWidths blockWidthsOf(const ModelSpec& spec) {
    return WidthCounter(spec).count();
}

}  // namespace kvscope
