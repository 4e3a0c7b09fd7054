// `plan`: says what a model would take in memory, and which context fits this machine.
#include "client.h"
#include "commands.h"
#include "platform/interrupt.h"
#include "protocol/json_values.h"
#include "protocol/memory_plan.h"
#include "units.h"

#include <fmt/format.h>

namespace kvscope {
namespace {

struct FitWording {
    const char* key;
    const char* verdict;
};

FitWording wordingOfFit(Fit fit) {
    switch (fit) {
    case Fit::Gpu: return {"gpu", "It fits the GPU."};
    case Fit::ExpertsInRam: return {"experts_in_ram", "It fits the GPU, with experts in RAM."};
    case Fit::PartlyGpu: return {"partly_gpu", "It fits partly on the GPU, with some layers on the CPU."};
    case Fit::Ram: return {"ram", "It fits in RAM."};
    default: return {"no", "It does not fit."};
    }
}

std::string planLine(const MemoryPlan& plan) {
    OrderedJson kinds;
    for (std::size_t kind = 0; kind < plan.layerKinds.size(); ++kind) {
        kinds[std::string(cacheKindNames[kind])] = {{"layers", plan.layerKinds[kind].layers},
                                                    {"bytes", plan.layerKinds[kind].cacheBytes}};
    }
    return toLine({{"model", plan.name},
                   {"family", plan.family},
                   {"context_tokens", plan.contextTokens},
                   {"max_context_tokens", plan.maxContextTokens},
                   {"chunk_tokens", plan.chunkTokens},
                   {"weight_bytes", plan.weightBytes},
                   {"weight_types", plan.weightTypes},
                   {"weights_from", plan.isFromConfig ? "config" : "headers"},
                   {"cache_bytes", plan.cacheBytes},
                   {"layer_kinds", kinds},
                   {"checkpoint_bytes", plan.checkpointBytes},
                   {"peak_cache_bytes", plan.peakCacheBytes},
                   {"working_bytes", plan.workingBytes},
                   {"total_bytes", plan.totalBytes()},
                   {"gpu_bytes", plan.room.gpuBytes},
                   {"ram_bytes", plan.room.ramBytes},
                   {"fit", wordingOfFit(plan.fit).key},
                   {"gpu_context_tokens", plan.gpuContextTokens},
                   {"fitting_context_tokens", plan.fittingContextTokens},
                   {"notes", plan.notes}});
}

std::string largestContextText(int tokens, const MemoryPlan& plan) {
    return tokens == 0
               ? "none"
               : fmt::format("{} tokens{}", tokens, tokens == plan.maxContextTokens ? ", the model's limit" : "");
}

std::string planText(const MemoryPlan& plan) {
    std::string text = fmt::format("{} ({}) at a context of {} tokens\n\n", plan.name, plan.family, plan.contextTokens);
    const auto addRow = [&text](std::string_view label, std::uint64_t bytes, const std::string& remark = {}) {
        text += fmt::format("{:<16}{:>10}{}{}\n", label, formatBytes(bytes), remark.empty() ? "" : "   ", remark);
    };
    addRow("Weights", plan.weightBytes,
           fmt::format("{}, by {}", fmt::join(plan.weightTypes, ", "),
                       plan.isFromConfig ? "the config" : "the files' headers"));
    addRow("Cache", plan.cacheBytes, "for one full sequence");
    for (std::size_t kind = 0; kind < plan.layerKinds.size(); ++kind) {
        if (const auto [layers, bytes] = plan.layerKinds[kind]; layers > 0) {
            addRow(fmt::format("  {}", cacheKindNames[kind]), bytes,
                   fmt::format("{} layer{}", layers, layers == 1 ? "" : "s"));
        }
    }
    addRow("Cache at peak", plan.peakCacheBytes, fmt::format("in prefill, with chunks of {} tokens", plan.chunkTokens));
    addRow("Working memory", plan.workingBytes);
    addRow("Total at peak", plan.totalBytes());
    if (plan.checkpointBytes > 0) {
        addRow("A checkpoint", plan.checkpointBytes, "at most, and not in the total");
    }
    const bool hasGpu = plan.room.gpuBytes > 0;
    text += fmt::format("\n{} {}{} of RAM can be used.\n", wordingOfFit(plan.fit).verdict,
                        hasGpu ? formatBytes(plan.room.gpuBytes) + " of GPU memory and " : "",
                        formatBytes(plan.room.ramBytes));
    if (hasGpu) {
        text += fmt::format("Largest context wholly on the GPU: {}\n", largestContextText(plan.gpuContextTokens, plan));
    }
    text += fmt::format("Largest context that fits: {}\n", largestContextText(plan.fittingContextTokens, plan));
    for (const std::string& note : plan.notes) {
        text += fmt::format("Note: {}\n", note);
    }
    return text;
}

}  // namespace

ExitCode runPlan(const Arguments& arguments) {
    const InterruptScope interrupt;
    const auto plan =
        Client().resultOf<SharedMemoryPlan>(PlanMemory{arguments.model, arguments.engine}, interrupt.token());
    printResult(arguments.json ? planLine(*plan) : planText(*plan));
    return ExitCode::Done;
}

}  // namespace kvscope
