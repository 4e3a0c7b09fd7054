// The writing half of capture_file.h.
#include "capture/capture_file.h"

#include "files.h"
#include "platform/system.h"
#include "protocol/json_values.h"

#include <algorithm>

namespace kvscope {
namespace {

namespace fs = std::filesystem;

OrderedJson sequenceJson(const CapturedSequence& sequence) {
    const SamplerSettings& sampler = sequence.sampler;
    OrderedJson json{{"tokens", sequence.tokens},
                     {"pieces", sequence.pieces},
                     {"prompt_tokens", sequence.promptTokens},
                     {"shares_with", orNull(sequence.sharesWith)},
                     {"seed", sampler.seed},
                     {"temperature", asPrinted(sampler.temperature)},
                     {"top_k", sampler.topK},
                     {"top_p", asPrinted(sampler.topP)},
                     {"min_p", asPrinted(sampler.minP)},
                     {"repeat_penalty", asPrinted(sampler.repeatPenalty)}};
    const LogitAdjustments& adjustments = sequence.adjustments;
    for (const auto& [key, penalty] : {std::pair("presence_penalty", adjustments.presencePenalty),
                                       {"frequency_penalty", adjustments.frequencyPenalty}}) {
        if (penalty) {
            json[key] = asPrinted(*penalty);
        }
    }
    for (const auto& [id, bias] : adjustments.bias) {
        json["logit_bias"].push_back({{"id", id}, {"bias", asPrinted(bias)}});
    }
    return json;
}

OrderedJson layerSummaryJson(const LayerSummary& layer) {
    OrderedJson json{{"kind", nameOf(cacheKindOf(layer))}};
    if (layer.source != noValue) {
        json["source"] = layer.source;
    }
    if (layer.stateBytes > 0) {
        json["state_bytes"] = layer.stateBytes;
    }
    if (layer.experts > 0) {
        json["experts"] = layer.experts;
    }
    if (layer.repeatOf != noValue) {
        json["repeat_of"] = layer.repeatOf;
    }
    return json;
}

OrderedJson headerJson(const Capture& capture) {
    const Environment& environment = capture.environment;
    const ModelSummary& model = capture.model;
    OrderedJson header{{"format", "kvcap"},
                       {"version", captureFormatVersion},
                       {"created", capture.created},
                       {"environment",
                        {{"version", environment.version},
                         {"build", environment.build},
                         {"system", environment.system},
                         {"processor", environment.processor},
                         {"simd", environment.simdTarget},
                         {"nvidia_driver", environment.nvidiaDriver}}},
                       {"model",
                        {{"name", model.name},
                         {"source", model.source},
                         {"fingerprint", model.fingerprint},
                         {"family", model.family},
                         {"vocabulary", model.vocabulary},
                         {"weight_bytes", model.weightBytes},
                         {"windows", jsonListOf(model.layers, &LayerSummary::windowTokens)},
                         {"layers", jsonListOf(model.layers, layerSummaryJson)}}},
                       {"device", {{"id", model.deviceId}, {"name", model.deviceName}, {"detail", model.deviceDetail}}},
                       {"settings",
                        {{"ctx", model.contextTokens},
                         {"chunk", capture.chunkTokens},
                         {"cache", nameOf(capture.cache)},
                         {"on_full", nameOf(capture.onFull)}}},
                       {"lab", orNull(capture.lab)},
                       {"fault", toJson(capture.fault)},
                       {"sequences", jsonListOf(capture.sequences, sequenceJson)},
                       {"steps", capture.steps.size()}};
    for (const auto& [key, text] : {std::pair("weight_types", model.weightTypes),
                                    {"adapter_name", model.adapterName},
                                    {"adapter_source", model.adapterSource}}) {
        if (!text.empty()) {
            header["model"][key] = text;
        }
    }
    if (!model.layerDevices.empty()) {
        header["device"]["layers"] = model.layerDevices;
    }
    return header;
}

// Most layers are alike, so each state is written once, with the layers that are in it.
OrderedJson layersJson(const std::vector<LayerRecord>& layers) {
    std::vector<const LayerRecord*> distinct;
    OrderedJson states = OrderedJson::array();
    for (std::size_t index = 0; index < layers.size(); ++index) {
        const LayerRecord& layer = layers[index];
        const auto same = [&layer](const LayerRecord* other) { return *other == layer; };
        const std::size_t state = std::find_if(distinct.begin(), distinct.end(), same) - distinct.begin();
        if (state == distinct.size()) {
            std::vector<int> held;
            for (const PositionRange& range : layer.held) {
                held.insert(held.end(), {range.begin, range.end});
            }
            distinct.push_back(&layer);
            states.push_back({{"first", layer.first},
                              {"last", layer.last},
                              {"slots", layer.slots},
                              {"bytes", layer.bytes},
                              {"held", held}});
        }
        states[state]["layers"].push_back(index);
    }
    return states;
}

OrderedJson recordJson(const StepRecord& record) {
    OrderedJson json{
        {"cached_tokens", record.cachedTokens}, {"seconds", record.seconds}, {"cache", layersJson(record.layers)}};
    if (!record.checkpoints.empty()) {
        json["checkpoints"] = record.checkpoints;
    }
    if (!record.experts.routes.empty()) {
        json["experts"] = routesJson(record.experts.routes);
    }
    if (!record.experts.earlierCounts.empty()) {
        json["experts"]["earlier_counts"] = record.experts.earlierCounts;
    }
    if (const auto& token = record.generated) {
        json["generated"] = {{"step", token->step},
                             {"chosen", tokenJson(token->chosen)},
                             {"entropy", asPrinted(token->entropy)},
                             {"top", jsonListOf(token->top, tokenJson)},
                             {"text", token->text}};
        if (token->blockedProbability) {
            json["generated"]["blocked_prob"] = asPrinted(*token->blockedProbability);
        }
    }
    return json;
}

OrderedJson stepJson(const CapturedStep& step) {
    OrderedJson feeds = OrderedJson::array();
    for (const CapturedFeed& feed : step.feeds) {
        feeds.push_back({{"sequence", feed.sequence},
                         {"position", feed.position},
                         {"count", feed.count},
                         {"record", feed.record ? recordJson(*feed.record) : OrderedJson()}});
        if (feed.midPrompt && step.draws) {
            feeds.back()["mid_prompt"] = true;
        }
    }
    return {{"draws", step.draws}, {"feeds", std::move(feeds)}};
}

}  // namespace

void writeCapture(const Capture& capture, const fs::path& path) {
    AtomicFile file(path, FileAccess::OwnerOnly);
    file.write(toLine(headerJson(capture)));
    for (const CapturedStep& step : capture.steps) {
        file.write(toLine(stepJson(step)));
    }
    file.commit();
}

fs::path defaultCaptureFolder() {
    return stateFolder() / "captures";
}

}  // namespace kvscope
