#include "protocol/command.h"

#include "error.h"

#include <algorithm>

namespace kvscope {

LoadModel loadForReplay(const Capture& capture, const std::string& model, EngineOptions chosen) {
    if (chosen.isAutomatic() && capture.model.deviceId == "cpu") {
        chosen.device = "cpu";
    }
    if (model.empty() && chosen.adapter.empty()) {
        chosen.adapter = capture.model.adapterSource;
    }
    if (chosen.chunkTokens == 0) {
        chosen.chunkTokens = capture.chunkTokens;
    }
    if (chosen.cache == CacheMode::Hybrid) {
        chosen.cache = capture.cache;
    }
    chosen.parallel = std::max(chosen.parallel, static_cast<int>(capture.sequences.size()));
    if (capture.chunkTokens > (chosen.contextTokens > 0 ? chosen.contextTokens : capture.model.contextTokens)) {
        // The recorded steps were larger than the context, because they had room for one token of every sequence.
        chosen.parallel = std::clamp(capture.chunkTokens, chosen.parallel, maxParallel);
    }
    return {.model = model.empty() ? capture.model.source : model,
            .options = std::move(chosen),
            .parts = ModelParts::Tokenizer,
            .preferredContextTokens = capture.model.contextTokens};
}

int contextTokensFor(const BenchmarkPlan& plan) {
    const auto require = [](const char* option, int value, int least, int most = 1 << 24) {
        if (value < least || value > most) {
            throw Error("{} is {}, but must be from {} to {}.", option, value, least, most);
        }
    };
    require("-p", plan.promptTokens, 0);
    require("-n", plan.decodeTokens, 0);
    require("--depth", plan.depthTokens, 0);
    require("--repeats", plan.repeats, 1);
    require("--sequences", plan.sequences, 1, maxParallel);
    const int decodingStart = plan.sequences > 1 ? plan.depthTokens + 1 : std::max(plan.depthTokens, 1);
    return std::max(plan.depthTokens + std::max(plan.promptTokens, 1), decodingStart + plan.decodeTokens) + 1;
}

}  // namespace kvscope
