// Inkling's layers. The residual stream holds only the current block's sum, and a layer reads a blend of that and the
// finished blocks, which are carried beside it. Block b is the stream as it was on entering layer b * blockLayers.
#include "layers/layer_step.h"

namespace kvscope {
namespace {

// Where a layer stands among the blocks and in the loop.
class BlockPlace {
public:
    explicit BlockPlace(const LayerStep& at)
        : at_(at), hidden_(at.model.hidden), blockLayers_(at.model.blockLayers), loop_(at.model.loop),
          stored_(loop_.storedLayerOf(at.layer)), messageCount_(loop_.length() / blockLayers_) {}

    bool startsBlock() const { return stored_ % blockLayers_ == 0; }
    int blocksAfterAttention() const { return stored_ / blockLayers_ + 1; }
    int blocksBeforeAttention() const { return blocksAfterAttention() - (startsBlock() ? 1 : 0); }
    Columns block(int index) const { return at_.work.carried.from(index * hidden_); }

    // A later pass keeps what the pass before it added as messages, and starts again from the loop's input.
    void startPassIfDue() const {
        if (stored_ != loop_.first || loop_.passOf(at_.layer) == 0) {
            return;
        }
        const int first = loop_.first / blockLayers_;
        if (messageCount_ > 1) {
            at_.device.combine(at_.copying(block(first + 1), message(0), hidden_, messageCount_ - 1));
        }
        at_.device.combine(at_.copying(at_.work.hidden, message(messageCount_ - 1), hidden_));
        at_.device.combine(at_.copying(block(first), at_.work.hidden, hidden_));
    }

    void blend(const float* query, int blocks, Columns output) const {
        at_.device.blend({at_.step.tokenCount, hidden_, block(0), blocks, at_.work.hidden, query, output.data});
    }

    // Returns a projection's input, before its norm. It lies in `rows` or in the residual stream.
    Columns read(const BlendedInput& weights, int blocks, WorkingRows& rows) const {
        if (weights.query == nullptr) {
            return at_.work.hidden;
        }
        const Columns input = rows.take(hidden_);
        blend(weights.query, blocks, input);
        if (loop_.passOf(at_.layer) > 0) {
            gateMessage(weights, input, rows);
        }
        return input;
    }

private:
    Columns message(int index) const {
        return at_.work.carried.from(at_.work.carried.stride - (messageCount_ - index) * hidden_);
    }

    // input = (1 - tanh(forget)) * input + tanh(accept) * message
    void gateMessage(const BlendedInput& weights, Columns input, WorkingRows rows) const {
        const Columns news = rows.take(hidden_);
        const Columns both = rows.take(2 * hidden_);
        const Columns lowRank = rows.take(loop_.gateRank);
        const Norm plain = at_.unweightedNorm();
        at_.device.blend({at_.step.tokenCount, hidden_, message(0), messageCount_ - 1, message(messageCount_ - 1),
                          weights.messageQuery, news.data});
        at_.device.combine(at_.normalising(input, both, plain, hidden_));
        at_.device.combine(at_.normalising(news, both.from(hidden_), plain, hidden_));
        at_.project(both, {}, {weights.gateDown}, lowRank);
        at_.project(lowRank, {}, {weights.forgetGate, weights.messageGate}, both);
        const auto addGated = [&](Columns values, Columns gates, float sign) {
            CombineArguments sum = at_.copying(values, input, hidden_);
            sum.gate = gates;
            sum.activation = Activation::Tanh;
            sum.inputScale = sign;
            sum.addend = input;
            at_.device.combine(sum);
        };
        addGated(input, both, -1);
        addGated(news, both.from(hidden_), 1);
    }

    const LayerStep& at_;
    int hidden_;
    int blockLayers_;
    const LoopSpec& loop_;
    int stored_;
    int messageCount_;
};

// Shortens each head to at most `length`, after multiplying it by its own weights if it has any.
CombineArguments clipping(CombineArguments copy, float length, const float* weights = nullptr,
                          const PositionScale& positionScale = {}) {
    copy.norm = GroupNorm::Clip;
    copy.normConstant = length;
    copy.weights = weights;
    copy.weightsPerGroup = true;
    copy.positionScale = positionScale;
    return copy;
}

void projectAndConvolve(const ConvolvedProjection& weights, const BlendedAttentionSpec& spec, int statePart,
                        Columns output, WorkingRows rows, const LayerStep& at) {
    const BlockPlace place(at);
    const int width = spec.kvHeads * spec.headDim;
    const Columns projected = rows.take(width + weights.ownWeights.weight.rows);
    at.project(place.read(weights.input, place.blocksBeforeAttention(), rows), weights.input.norm,
               {weights.linear, weights.ownWeights}, projected);
    ConvolveArguments convolution = at.convolving(weights.convolution, statePart, width, spec.taps, projected, output);
    if (weights.ownWeights.weight.rows > 0) {
        convolution.ownWeights = projected.from(width);
        convolution.heads = spec.kvHeads;
    }
    at.device.convolve(convolution);
}

// Fills `qkv`, and `extras` with the gates, the sinks and the distance bias's queries.
void projectBlends(const BlendedAttentionWeights& block, Columns qkv, Columns extras, WorkingRows rows,
                   const LayerStep& at) {
    const BlendedAttentionSpec& spec = *block.spec;
    const int queryWidth = spec.heads * spec.headDim;
    const Columns keys = qkv.from(queryWidth);
    const Columns values = keys.from(spec.kvHeads * spec.headDim);
    projectAndConvolve(block.key, spec, 0, keys, rows, at);
    projectAndConvolve(block.value, spec, 1, values, rows, at);
    at.device.combine(clipping(at.copying(keys, keys, spec.headDim, spec.kvHeads), spec.queryKeyLength));
    at.device.combine(at.normalising(values, values, at.unweightedNorm(), spec.headDim, spec.kvHeads));

    const BlockPlace place(at);
    const Columns queries = rows.take(queryWidth);
    const Columns distances = extras.from(queryWidth + spec.heads);
    const Columns input = place.read(block.input, place.blocksBeforeAttention(), rows);
    at.project(input, block.input.norm, {block.query}, queries);
    at.project(input, block.input.norm, {block.gate, block.sinks, block.distanceQuery}, extras);
    at.device.combine(clipping(at.copying(queries, qkv, spec.headDim, spec.heads), spec.queryKeyLength,
                               block.queryWeights, spec.queryScale));
    at.device.combine(clipping(at.copying(distances, distances, spec.distanceRank, spec.heads), spec.distanceLength,
                               block.distanceWeights, spec.queryScale));
}

}  // namespace

void run(const BlendedAttentionWeights& block, const LayerStep& at) {
    const BlendedAttentionSpec& spec = *block.spec;
    const BlockPlace place(at);
    const LayerCache& cache = at.cache.layer(at.layer);
    const int queryWidth = spec.heads * spec.headDim;
    WorkingRows rows = at.work.working;
    const Columns qkv = rows.take(projectedHeads(cache, spec.heads) * spec.headDim);
    const Columns extras = rows.take(queryWidth + spec.heads * (1 + spec.distanceRank));
    place.startPassIfDue();
    projectBlends(block, qkv, extras, rows, at);

    const Columns mixed = rows.take(queryWidth);
    const AttendArguments attention{.step = at.step,
                                    .cache = cache,
                                    .qkv = qkv.data,
                                    .heads = spec.heads,
                                    .scale = 1 / std::sqrt(static_cast<float>(spec.headDim)),
                                    .output = mixed.data,
                                    .sinks = extras.from(queryWidth),
                                    .distanceBias = {extras.from(queryWidth + spec.heads), block.distanceKeys,
                                                     spec.distanceRank, spec.distanceExtent}};
    at.device.rotateAndStore({at.step, cache, qkv.data, spec.heads});
    at.device.attend(attention);
    if (at.probe.afterAttention) {
        at.probe.afterAttention(at.device, attention);
    }
    CombineArguments gating = at.copying(mixed, mixed, queryWidth);
    gating.gate = extras;
    at.device.combine(gating);

    const Columns projected = rows.take(spec.hidden);
    const Columns result = rows.take(spec.hidden);
    at.project(mixed, {}, {block.output}, projected);
    at.device.convolve(at.convolving(block.convolution, 2, spec.hidden, spec.taps, projected, result));
    if (place.startsBlock()) {
        at.device.combine(at.copying(at.work.hidden, place.block(place.blocksBeforeAttention()), spec.hidden));
        CombineArguments start = at.copying(result, at.work.hidden, spec.hidden);
        start.checkedLayer = at.layer;
        start.operation = Operation::AttentionOutput;
        at.device.combine(start);
    } else {
        at.addResult(Operation::AttentionOutput, result, {});
    }
}

void run(const BlendedExpertsWeights& block, const LayerStep& at) {
    const BlendedExpertsSpec& spec = *block.spec;
    const BlockPlace place(at);
    WorkingRows rows = at.work.working;
    const Columns result = rows.take(spec.hidden);
    const Columns input = place.read(block.input, place.blocksAfterAttention(), rows);
    const Columns sum = mixExperts(block.experts, input, rows, at);
    at.device.convolve(at.convolving(block.convolution, 3, spec.hidden, spec.taps, sum, result));
    at.addResult(Operation::FeedForward, result, {});
    if (at.probe.afterLayer || at.layer + 1 == at.step.layerCount) {
        place.blend(block.outputQuery, place.blocksAfterAttention(), at.work.output);
    }
}

}  // namespace kvscope
