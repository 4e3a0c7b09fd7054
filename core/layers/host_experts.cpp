#include "layers/host_experts.h"

namespace kvscope {
namespace {

template <typename Element>
const Element* fetch(Device& gpu, const Element* source, std::size_t count, std::vector<Element>& copy) {
    copy.resize(count);
    gpu.download(std::as_writable_bytes(std::span(copy)), source);
    return copy.data();
}

}  // namespace

HostExperts::HostExperts(Device& cpu, const WorkLimits& limits) : cpu_(cpu), faults_(limits.sequences) {
    cpu.prepare(limits);
}

void HostExperts::run(Device& gpu, ExpertsArguments arguments) {
    const std::size_t tokens = arguments.step.tokenCount;
    float* outputOnGpu = arguments.output;
    output_.resize(tokens * arguments.down.shape.rows);
    arguments.step = {.tokens = fetch(gpu, arguments.step.tokens, tokens, tokens_),
                      .faults = faults_.data(),
                      .tokenCount = arguments.step.tokenCount,
                      .sequenceCount = arguments.step.sequenceCount};
    arguments.routes = fetch(gpu, arguments.routes, tokens * arguments.chosen, routes_);
    arguments.input = fetch(gpu, arguments.input, tokens * arguments.gate.shape.columns, input_);
    arguments.output = output_.data();
    cpu_.runExperts(arguments);
    gpu.upload(outputOnGpu, std::as_bytes(std::span(output_)));
}

}  // namespace kvscope
