#include "layers/layer_step.h"

#include <algorithm>

namespace kvscope {

CombineArguments LayerStep::copying(Columns input, Columns output, int groupColumns, int groups) const {
    return {.step = step, .input = input, .groups = groups, .groupColumns = groupColumns, .output = output};
}

CombineArguments LayerStep::normalising(Columns input, Columns output, const Norm& norm, int groupColumns,
                                        int groups) const {
    CombineArguments arguments = copying(input, output, groupColumns, groups);
    arguments.norm = norm.scale != nullptr || norm.epsilon > 0 ? GroupNorm::Rms : GroupNorm::None;
    arguments.normConstant = norm.epsilon;
    arguments.weights = norm.scale;
    return arguments;
}

ConvolveArguments LayerStep::convolving(const Convolution& convolution, int statePart, int channels, int taps,
                                        Columns input, Columns output) const {
    return {.step = step,
            .state = cache.state(layer, statePart),
            .channels = channels,
            .taps = taps,
            .weights = convolution.weights,
            .bias = convolution.bias,
            .input = input,
            .ownWeightScale = convolution.ownWeightScale,
            .output = output};
}

void LayerStep::project(Columns input, const Norm& norm, std::initializer_list<Linear> linears, Columns output) const {
    ProjectArguments arguments{.input = input.data, .rows = step.tokenCount, .norm = norm, .output = output.data};
    std::ranges::copy(linears, arguments.linears);
    device.project(arguments);
}

void LayerStep::addProjection(Operation operation, Columns input, const Linear& linear, const Norm& postNorm,
                              WorkingRows rows) const {
    device.addProjection(
        {step, operation, layer, input.data, linear, postNorm, rows.take(model.hidden).data, work.hidden.data});
}

void LayerStep::addResult(Operation operation, Columns result, const Norm& postNorm) const {
    CombineArguments sum = normalising(result, work.hidden, postNorm, model.hidden);
    sum.addend = work.hidden;
    sum.checkedLayer = layer;
    sum.operation = operation;
    device.combine(sum);
}

}  // namespace kvscope
