// The reading half of capture_file.h.
#include "capture/capture_file.h"

#include "error.h"
#include "files.h"
#include "model/spec.h"
#include "plain_text.h"
#include "support/json_section.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

namespace kvscope {
namespace {

constexpr std::uint64_t maxCaptureBytes = 512 << 20;
constexpr std::size_t maxCaptureLineBytes = 32 << 20;
constexpr std::size_t maxExpandedEntries = 1 << 25;  // layer records and their ranges: a short line can stand for many
constexpr int maxCount = 1 << 24;

// With these two, the size of all layers' checkpoints cannot overflow.
constexpr double largestStateBytes = 1e10;
constexpr std::size_t mostRecordedCheckpoints = 1 << 16;

constexpr int lowestInt = std::numeric_limits<int>::min();
constexpr int highestInt = std::numeric_limits<int>::max();
constexpr double highestFloat = std::numeric_limits<float>::max();
constexpr double highestPrintedFloat = 3.4028235e38;
constexpr int missing = -2;
constexpr const char* damagedCaptureRemedy = " The capture is damaged: get a whole copy, or record it again.";

float floatOf(const JsonSection& section, const char* key, double least = -highestFloat, double most = highestFloat) {
    return static_cast<float>(section.number(key, NAN, least, most));
}

std::uint64_t bytesOf(const JsonSection& section, const char* key) {
    return static_cast<std::uint64_t>(section.number(key, NAN, 0, 1e15));
}

bool isListOfStrings(const Json* list, std::size_t size) {
    return list != nullptr && list->is_array() && list->size() == size &&
           std::all_of(list->begin(), list->end(), [](const Json& element) { return element.is_string(); });
}

template <typename Choice>
Choice choiceOf(const JsonSection& section, const char* key, std::initializer_list<Choice> choices) {
    for (const Choice choice : choices) {
        if (section.text(key) == nameOf(choice)) {
            return choice;
        }
    }
    section.refuse(key, "one of the values that the command line takes");
}

Fault readFault(const JsonSection& json, const Capture& capture) {
    const auto kind = faultKindNamed(json.text("kind"));
    if (!kind) {
        json.refuse("kind", "a kind of fault");
    }
    return {.kind = *kind,
            .operation = json.optionalText("operation"),
            .device = json.text("device"),
            .sequence = json.whole("sequence", missing, 0, static_cast<int>(capture.sequences.size()) - 1),
            .layer = json.optionalWhole("layer", 0, static_cast<int>(capture.model.layers.size()) - 1),
            .position = json.optionalWhole("position", 0, 2 * maxCount),
            .index = json.optionalWhole("index", lowestInt, highestInt),
            .limit = json.optionalWhole("limit", lowestInt, highestInt),
            .message = json.text("message"),
            .remedy = json.text("remedy"),
            .tokenText = json.optionalText("token_text"),
            .kernel = json.optionalText("kernel"),
            .block = json.optionalWhole("block", 0, highestInt),
            .thread = json.optionalWhole("thread", 0, highestInt),
            .hits = json.optionalWhole("hits", 0, highestInt)};
}

CapturedSequence readSequence(const JsonSection& json, const Capture& capture) {
    CapturedSequence sequence{.tokens = json.wholes("tokens", lowestInt, highestInt)};
    if (sequence.tokens.empty() || std::ssize(sequence.tokens) > capture.model.contextTokens) {
        json.refuse("tokens", fmt::format("1 to {} ids, as the context holds", capture.model.contextTokens));
    }
    const Json* pieces = json.find("pieces");
    if (!isListOfStrings(pieces, sequence.tokens.size())) {
        json.refuse("pieces", "a string for each token");
    }
    sequence.pieces = pieces->get<std::vector<std::string>>();
    sequence.promptTokens = json.whole("prompt_tokens", missing, 1, static_cast<int>(sequence.tokens.size()));
    sequence.sharesWith = json.optionalWhole("shares_with", 0, static_cast<int>(capture.sequences.size()) - 1);
    const Json* seed = json.find("seed");
    if (seed == nullptr || !seed->is_number_unsigned()) {
        json.refuse("seed", "a whole number from 0 up");
    }
    sequence.sampler = {.repeatPenalty = floatOf(json, "repeat_penalty", 1e-45),
                        .temperature = floatOf(json, "temperature", 0),
                        .topK = json.whole("top_k", missing, 0, highestInt),
                        .topP = floatOf(json, "top_p", 0, 1),
                        .minP = floatOf(json, "min_p", 0, 1),
                        .seed = seed->get<std::uint64_t>()};
    sequence.adjustments = {.presencePenalty = json.optionalFloat("presence_penalty", -2, 2),
                            .frequencyPenalty = json.optionalFloat("frequency_penalty", -2, 2)};
    for (const JsonSection& entry : json.sections("logit_bias", capture.model.vocabulary)) {
        const TokenId id = entry.whole("id", missing, 0, capture.model.vocabulary - 1);
        sequence.adjustments.bias[id] = floatOf(entry, "bias", -100, 100);
    }
    return sequence;
}

// `layers` ends with the layer to read, which has its window already.
void readLayerSummary(const JsonSection& json, std::span<LayerSummary> layers) {
    const auto kind = enumNamed<CacheKind>(cacheKindNames, json.text("kind"));
    if (!kind) {
        json.refuse("kind", "full, sliding, recurrent, shared or none");
    }
    const int previous = static_cast<int>(layers.size()) - 2;
    LayerSummary& layer = layers.back();
    layer.attends = attends(*kind);
    layer.source = json.optionalWhole("source", 0, previous).value_or(noValue);
    layer.stateBytes = static_cast<std::uint64_t>(json.number("state_bytes", 0, 0, largestStateBytes));
    layer.experts = json.whole("experts", 0, 0, maxExperts);
    layer.repeatOf = json.optionalWhole("repeat_of", 0, previous).value_or(noValue);
    if (cacheKindOf(layer) != *kind || (!layer.attends && (layer.windowTokens > 0 || layer.source != noValue))) {
        json.refuse("kind", "a kind that agrees with the layer's window, source and state");
    }
    if (layer.source != noValue && (!layers[layer.source].attends || layers[layer.source].source != noValue)) {
        json.refuse("source", "an earlier layer that has pages of its own");
    }
}

// Version 1 has only the windows, since all of its layers have pages of their own.
std::vector<LayerSummary> readLayerSummaries(const JsonSection& model, int version) {
    const std::vector<int> windows = model.wholes("windows", 0, maxCount);
    if (windows.empty() || windows.size() > maxLayers) {
        model.refuse("windows", fmt::format("a window for each of 1 to {} layers", maxLayers));
    }
    const auto described = version > 1 ? model.sections("layers", windows.size()) : std::vector<JsonSection>();
    if (version > 1 && described.size() != windows.size()) {
        model.refuse("layers", fmt::format("a description of each of the {} layers", windows.size()));
    }
    std::vector<LayerSummary> layers(windows.size());
    for (std::size_t index = 0; index < layers.size(); ++index) {
        layers[index].windowTokens = windows[index];
        if (version > 1) {
            readLayerSummary(described[index], std::span(layers).first(index + 1));
        }
    }
    return layers;
}

std::vector<int> readCheckpoints(const JsonSection& record, int position) {
    std::vector<int> lengths = record.wholes("checkpoints", 1, position + 1);
    if (lengths.size() > mostRecordedCheckpoints ||
        std::ranges::adjacent_find(lengths, std::greater_equal()) != lengths.end()) {
        record.refuse("checkpoints", fmt::format("at most {} rising lengths", mostRecordedCheckpoints));
    }
    return lengths;
}

ExpertRoutes readExpertRoutes(const JsonSection& json, std::span<const LayerSummary> layers, int fedTokens) {
    const std::vector<int> ids = json.wholes("ids", noValue, maxExperts - 1);
    ExpertRoutes result{.experts = std::ranges::max(layers, {}, &LayerSummary::experts).experts,
                        .chosen = static_cast<int>(ids.size() / layers.size()),
                        .earlierCounts = json.wholes("earlier_counts", 0, fedTokens - 1)};
    if (result.chosen < 1 || result.chosen > std::min(maxRoutesPerToken, result.experts) ||
        ids.size() % layers.size() != 0) {
        json.refuse("ids", "equally many ids for each layer, and no more than a token can be routed to");
    }
    const Json* weights = json.find("weights");
    const auto isWeight = [](const Json& item) {
        return item.is_number() && std::abs(item.get<double>()) <= highestFloat;
    };
    if (weights == nullptr || !weights->is_array() || weights->size() != ids.size() ||
        !std::all_of(weights->begin(), weights->end(), isWeight)) {
        json.refuse("weights", "a number for each id");
    }
    if (result.earlierCounts.size() != (fedTokens > 1 ? layers.size() * result.experts : 0)) {
        json.refuse("earlier_counts", "a count for each expert of each layer, in a feed of several tokens");
    }
    result.routes.reserve(ids.size());
    for (std::size_t index = 0; index < ids.size(); ++index) {
        const int experts = layers[index / result.chosen].experts;
        if (ids[index] >= experts || (ids[index] == noValue && experts > 0)) {
            json.refuse("ids", "experts that their layer has, or -1 in a layer without any");
        }
        result.routes.push_back({ids[index], (*weights)[index].get<float>()});
    }
    return result;
}

Capture readCaptureHeader(const JsonSection& header, int version) {
    const JsonSection environment = header.requiredSection("environment");
    const JsonSection model = header.requiredSection("model");
    const JsonSection device = header.requiredSection("device");
    const JsonSection settings = header.requiredSection("settings");
    Capture capture{.created = header.text("created"),
                    .environment = {environment.text("version"), environment.text("build"), environment.text("system"),
                                    environment.text("processor"), environment.text("simd"),
                                    environment.text("nvidia_driver")},
                    .model = {.name = model.text("name"),
                              .family = model.text("family"),
                              .weightBytes = bytesOf(model, "weight_bytes"),
                              .contextTokens = settings.whole("ctx", missing, 2, maxCount),
                              .layers = readLayerSummaries(model, version),
                              .deviceId = device.text("id"),
                              .deviceName = device.text("name"),
                              .deviceDetail = device.text("detail"),
                              .source = model.text("source"),
                              .fingerprint = model.text("fingerprint"),
                              .vocabulary = model.whole("vocabulary", missing, 1, maxCount),
                              .weightTypes = model.text("weight_types"),
                              .adapterName = model.text("adapter_name"),
                              .adapterSource = model.text("adapter_source")},
                    .cache = choiceOf(settings, "cache", {CacheMode::Hybrid, CacheMode::Full, CacheMode::Off}),
                    .onFull = choiceOf(settings, "on_full", {OnFull::Stop, OnFull::Shift}),
                    .chunkTokens = settings.whole("chunk", missing, 1, maxCount)};
    if (const Json* layers = device.find("layers"); layers != nullptr && !layers->empty()) {
        if (!isListOfStrings(layers, capture.model.layers.size())) {
            device.refuse("layers", "a device for each layer");
        }
        layers->get_to(capture.model.layerDevices);
    }
    for (const JsonSection& sequence : header.sections("sequences", maxParallel)) {
        capture.sequences.push_back(readSequence(sequence, capture));
    }
    if (capture.sequences.empty()) {
        header.refuse("sequences", "at least one sequence");
    }
    if (const auto fault = header.section("fault")) {
        capture.fault = readFault(*fault, capture);
    }
    capture.lab = header.optionalText("lab");
    return capture;
}

class StepReader {
public:
    explicit StepReader(const Capture& capture) : capture_(capture) {}

    CapturedStep read(const JsonSection& json) {
        CapturedStep step{.draws = json.flag("draws", false)};
        int tokensLeft = capture_.chunkTokens;
        for (const JsonSection& feedJson : json.sections("feeds", capture_.sequences.size())) {
            // Feeds must be in rising order of sequence, so that no sequence appears twice.
            CapturedFeed feed{.sequence = feedJson.whole("sequence", missing,
                                                         step.feeds.empty() ? 0 : step.feeds.back().sequence + 1,
                                                         static_cast<int>(capture_.sequences.size()) - 1)};
            const auto length = static_cast<int>(capture_.sequences[feed.sequence].tokens.size());
            feed.position = feedJson.whole("position", missing, 0, length - 1);
            feed.count = feedJson.whole("count", missing, 1, std::min(tokensLeft, length - feed.position));
            tokensLeft -= feed.count;
            feed.midPrompt = feedJson.flag("mid_prompt", false);
            if (const auto record = feedJson.section("record")) {
                feed.record =
                    std::make_shared<const StepRecord>(readRecord(*record, feed, step.draws && !feed.midPrompt));
            }
            step.feeds.push_back(std::move(feed));
        }
        if (step.feeds.empty()) {
            json.refuse("feeds", "at least one feed");
        }
        return step;
    }

private:
    StepRecord readRecord(const JsonSection& json, const CapturedFeed& feed, bool draws) {
        StepRecord record{.position = feed.position + feed.count - 1,
                          .fedTokens = feed.count,
                          .promptTokens = capture_.sequences[feed.sequence].promptTokens,
                          .cachedTokens = json.whole("cached_tokens", missing, 0, feed.position),
                          .seconds = json.number("seconds", NAN, 0, 1e9)};
        record.sequence = feed.sequence;
        record.layers = readLayers(json, record.position);
        record.checkpoints = readCheckpoints(json, record.position);
        if (const auto experts = json.section("experts")) {
            record.experts = readExpertRoutes(*experts, capture_.model.layers, feed.count);
        }
        if (draws) {
            const JsonSection token = json.requiredSection("generated");
            record.generated = {.step = token.whole("step", missing, 0, highestInt),
                                .chosen = readToken(token.requiredSection("chosen")),
                                .entropy = floatOf(token, "entropy"),
                                .text = token.text("text"),
                                .blockedProbability = token.optionalFloat("blocked_prob", 0, 1.001)};
            for (const JsonSection& candidate : token.sections("top", topCandidateCount)) {
                record.generated->top.push_back(readToken(candidate));
            }
        }
        return record;
    }

    ScoredToken readToken(const JsonSection& json) const {
        ScoredToken token{json.whole("id", missing, 0, capture_.model.vocabulary - 1), json.text("text"),
                          floatOf(json, "logit"), floatOf(json, "prob", 0, 1.001), json.flag("blocked", false)};
        if (json.find("sampled_prob") != nullptr) {
            const auto cut = enumNamed<CutBy>(cutNames, json.text("cut_by"));
            if (!cut) {
                json.refuse("cut_by", "the name of a sampler");
            }
            token.verdict = {floatOf(json, "sampled_prob", 0, 1),
                             static_cast<float>(json.number("penalty", 0, -highestPrintedFloat, highestPrintedFloat)),
                             *cut};
        }
        return token;
    }

    std::vector<LayerRecord> readLayers(const JsonSection& record, int position) {
        const std::vector<LayerSummary>& summaries = capture_.model.layers;
        std::vector<LayerRecord> layers(summaries.size());
        std::vector<bool> given(summaries.size());
        for (const JsonSection& json : record.sections("cache", summaries.size())) {
            LayerRecord layer{.first = json.whole("first", missing, 0, position),
                              .slots = json.whole("slots", missing, 0, 2 * maxCount),
                              .bytes = bytesOf(json, "bytes")};
            layer.last = json.whole("last", missing, layer.first, position);
            const std::vector<int> held = json.wholes("held", 0, position + 1);
            if (held.size() % 2 != 0 || !std::is_sorted(held.begin(), held.end())) {
                json.refuse("held", "rising pairs of positions");
            }
            for (std::size_t index = 0; index < held.size(); index += 2) {
                layer.held.push_back({held[index], held[index + 1]});
            }
            for (const int index : json.wholes("layers", 0, static_cast<int>(summaries.size()) - 1)) {
                expandedEntries_ += 1 + layer.held.size();
                if (given[index] || expandedEntries_ > maxExpandedEntries) {
                    json.refuse("layers",
                                fmt::format("each layer once, and at most {} entries in all", maxExpandedEntries));
                }
                given[index] = true;
                layers[index] = layer;
                layers[index].windowTokens = summaries[index].windowTokens;
                layers[index].stateBytes = summaries[index].stateBytes;
                layers[index].source = summaries[index].source;
                layers[index].attends = summaries[index].attends;
            }
        }
        if (std::find(given.begin(), given.end(), false) != given.end()) {
            record.refuse("cache", "a state for every layer");
        }
        return layers;
    }

    const Capture& capture_;
    std::size_t expandedEntries_ = 0;
};

// Takes the next line that is not blank off `text`. Empty at the end.
std::string_view takeLine(std::string_view& text, int& lineNumber) {
    while (!text.empty()) {
        const std::string_view line = text.substr(0, text.find('\n'));
        text.remove_prefix(std::min(text.size(), line.size() + 1));
        ++lineNumber;
        if (line.find_first_not_of(" \t\r") != std::string_view::npos) {
            return line;
        }
    }
    return {};
}

}  // namespace

Capture parseCapture(std::string_view text, const std::string& source) {
    int lineNumber = 0;
    const std::string_view firstLine = takeLine(text, lineNumber);
    if (firstLine.find("\"kvcap\"") == std::string_view::npos) {
        throw Error("{} is not a KVScope capture. Choose a .kvcap file.", source);
    }
    const auto where = [&] { return fmt::format("{}, line {}", source, lineNumber); };
    const auto parseLine = [&](std::string_view line) {
        try {
            if (line.size() > maxCaptureLineBytes) {
                throw Error("{} is longer than {} bytes.", where(), std::size_t{maxCaptureLineBytes});
            }
            return parseJson(line, where());
        } catch (const Error& error) {
            throw Error("{}{}", error.what(), damagedCaptureRemedy);
        }
    };
    const Json headerJson = parseLine(firstLine);
    const JsonSection header(headerJson, where(), damagedCaptureRemedy);
    const int version = header.whole("version", missing, 1, highestInt);
    if (version > captureFormatVersion) {
        throw Error("{} has format version {}, and this KVScope reads up to {}. Open it with a newer KVScope.", source,
                    version, int{captureFormatVersion});
    }
    Capture capture = readCaptureHeader(header, version);
    StepReader reader(capture);
    for (std::string_view line; !(line = takeLine(text, lineNumber)).empty();) {
        const Json step = parseLine(line);
        capture.steps.push_back(reader.read({step, where(), damagedCaptureRemedy}));
    }
    if (const int expected = header.whole("steps", missing, 0, highestInt); expected != std::ssize(capture.steps)) {
        throw Error("{} should have {} steps, but has {}.{}", source, expected, capture.steps.size(),
                    damagedCaptureRemedy);
    }
    return capture;
}

Capture readCapture(const std::filesystem::path& path) {
    Capture capture = parseCapture(readTextFile(path, maxCaptureBytes), toUtf8(path));
    capture.file = path;
    return capture;
}

}  // namespace kvscope
