#include "protocol/options.h"

#include "error.h"
#include "plain_text.h"
#include "step.h"
#include "utf8.h"

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

constexpr int mostThreads = 1024;

template <typename Number, typename Condition>
void require(const char* option, std::optional<Number> value, const Condition& condition, const char* expected) {
    if (value && !(std::isfinite(static_cast<double>(*value)) && condition(*value))) {
        throw Error("{} is {}, but must be {}.", option, *value, expected);
    }
}

constexpr auto notNegative = [](auto value) { return value >= 0; };
constexpr auto isShare = [](float value) { return value >= 0 && value <= 1; };

std::optional<int> countIn(std::string_view digits) {
    const auto count = numberIn<int>(digits);
    return count >= 0 ? count : std::nullopt;
}

std::optional<int> cudaOrdinalOf(std::string_view device) {
    constexpr std::string_view prefix = "cuda:";
    if (device == "cuda") {
        return 0;
    }
    return device.starts_with(prefix) ? countIn(device.substr(prefix.size())) : std::nullopt;
}

}  // namespace

std::optional<int> gpuOrdinalOf(std::string_view device) {
    if (device == "cpu") {
        return std::nullopt;
    }
    if (const auto ordinal = device == "auto" ? 0 : cudaOrdinalOf(device)) {
        return ordinal;
    }
    throw Error("--device is \"{}\", but must be auto, cpu, cuda or cuda:N.", device);
}

std::vector<LayerShare> parseSplit(std::string_view split) {
    std::vector<LayerShare> shares;
    for (const std::string_view part : split.empty() ? std::vector<std::string>() : splitAt(',', split)) {
        const std::size_t equals = std::min(part.find('='), part.size());
        const std::string_view device = trimmed(part.substr(0, equals), " ");
        const auto ordinal = cudaOrdinalOf(device);
        const auto layers = countIn(trimmed(part.substr(std::min(equals + 1, part.size())), " "));
        if (!layers || (!ordinal && device != "cpu")) {
            throw Error("--split has the part \"{}\", but each must be a device and its number of layers, as in "
                        "cuda:0=12,cuda:1=12,cpu=2.",
                        part.substr(0, 80));
        }
        LayerShare share{ordinal ? fmt::format("cuda:{}", *ordinal) : "cpu", *layers};
        if (std::ranges::count(shares, share.device, &LayerShare::device) > 0) {
            throw Error("--split names {} twice. Give each device one run of layers.", share.device);
        }
        shares.push_back(std::move(share));
    }
    return shares;
}

void validate(const EngineOptions& options) {
    gpuOrdinalOf(options.device);
    if (!parseSplit(options.split).empty() && options.device != "auto") {
        throw Error("--split and --device {} both say where the layers go. Leave one out.", options.device);
    }
    const auto within = [](int least, int most) { return [=](int value) { return value >= least && value <= most; }; };
    const auto isContext = [](int value) { return value == 0 || value >= 2; };
    require<int>("--threads", options.threads, within(0, mostThreads), "from 1 to 1024, or 0 for one per core");
    require<int>("--ctx", options.contextTokens, isContext, "2 or more, or 0 for the default");
    require<int>("--parallel", options.parallel, within(1, maxParallel), "from 1 to 256");
    require<int>("--cache-tokens", options.cacheTokens, notNegative, "1 or more, or 0 for as many as memory allows");
    require("--checkpoint-mib", options.checkpointMebibytes, notNegative, "a number from 0 (no checkpoints) up");
    require<int>("--chunk", options.chunkTokens, notNegative, "1 or more, or 0 for the default");
}

void validate(const AnswerOptions& options) {
    const SamplingOptions& sampling = options.sampling;
    require("--temp (the temperature)", sampling.temperature, notNegative, "a number from 0 (greedy) up");
    require("--top-k", sampling.topK, notNegative, "1 or more, or 0 to keep every token");
    require("--top-p", sampling.topP, isShare, "from 0 to 1");
    require("--min-p", sampling.minP, isShare, "from 0 to 1");
    require("--repeat-penalty", sampling.repeatPenalty, [](float value) { return value > 0; }, "above 0 (1 is none)");
    require("-n (the token limit)", options.maxTokens, notNegative, "0 or more");
    const auto isPenalty = [](float value) { return std::abs(value) <= 2; };
    require("--presence-penalty", options.adjustments.presencePenalty, isPenalty, "from -2 to 2");
    require("--frequency-penalty", options.adjustments.frequencyPenalty, isPenalty, "from -2 to 2");
    for (const auto& [id, bias] : options.adjustments.bias) {
        require<float>("A logit bias", bias, [](float value) { return std::abs(value) <= 100; }, "from -100 to 100");
    }
    const auto isTopCount = [](int value) { return value >= 0 && value <= mostTopCandidates; };
    require("The number of logprobs", options.logprobs, isTopCount, "from 0 to 20");
    for (const std::string& stop : options.stopStrings) {
        requireUtf8(stop, "--stop");
        if (stop.empty()) {
            throw Error("--stop is empty. Give the text at which to stop.");
        }
    }
}

std::string_view nameOf(CacheMode mode) {
    return mode == CacheMode::Hybrid ? "hybrid" : mode == CacheMode::Full ? "full" : "off";
}

std::string_view nameOf(OnFull onFull) {
    return onFull == OnFull::Stop ? "stop" : "shift";
}

}  // namespace kvscope
