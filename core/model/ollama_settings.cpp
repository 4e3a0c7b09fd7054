#include "model/ollama_settings.h"

#include "error.h"
#include "files.h"
#include "support/json_section.h"
#include "utf8.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope {
namespace {

constexpr int largestOllamaCount = std::numeric_limits<int>::max();
constexpr double largestOllamaNumber = 1e30;

// Empty if the model has no such layer.
std::string ollamaLayerText(const hub::OllamaModel& model, const std::string& kind) {
    constexpr std::uint64_t limitBytes = 4 << 20;
    const auto layer = model.setup.layers.find(kind);
    if (layer == model.setup.layers.end()) {
        return "";
    }
    if (!isPresent(layer->second)) {
        throw Error("The {} layer of Ollama's {:.200} is missing. Pull the model again.", kind, model.name);
    }
    std::string text = readFile(regularFile(layer->second), limitBytes);
    requireUtf8(text, fmt::format("The {} layer of Ollama's {:.200}", kind, model.name));
    return text;
}

[[noreturn]] void refuseModelfileLine(const hub::OllamaModel& model, std::string_view line) {
    throw Error("Ollama runs {:.200} with {}, which KVScope cannot apply. Create a copy without it in Ollama, or link "
                "to {} from another folder and give the link, which runs the GGUF file alone.",
                model.name, line, toUtf8(model.blob));
}

// Each of these changes the answer unless it has the value that switches it off.
void refuseOtherOllamaParameters(const hub::OllamaModel& model, const JsonSection& parameters) {
    for (const auto& [key, off] : {std::pair{"mirostat", 0},
                                   {"typical_p", 1},
                                   {"tfs_z", 1},
                                   {"presence_penalty", 0},
                                   {"frequency_penalty", 0}}) {
        if (const double value = parameters.number(key, off, -largestOllamaNumber, largestOllamaNumber); value != off) {
            refuseModelfileLine(model, fmt::format("PARAMETER {} {:g}", key, value));
        }
    }
}

void applyOllamaSampler(const JsonSection& parameters, GenerationConfig& generation) {
    constexpr SamplerSettings ollamasDefaults{.temperature = 0.8F, .topK = 40, .topP = 0.9F};
    constexpr int ollamasPenaltyRange = 64;
    SamplerSettings& sampler = generation.sampler;
    const auto isGiven = [&](const char* key) { return parameters.find(key) != nullptr; };
    // A Modelfile's author counts on Ollama's defaults for what is left out.
    if (!generation.choosesSampling &&
        std::ranges::any_of(std::array{"temperature", "top_k", "top_p", "min_p"}, isGiven)) {
        generation.choosesSampling = true;
        sampler.temperature = ollamasDefaults.temperature;
        sampler.topK = ollamasDefaults.topK;
        sampler.topP = ollamasDefaults.topP;
    }
    // Ollama clamps a value that is outside a setting's range.
    const auto apply = [&](const char* key, float& setting, double most) {
        if (isGiven(key)) {
            const double value = parameters.number(key, 0, -largestOllamaNumber, largestOllamaNumber);
            setting = static_cast<float>(std::clamp(value, 0.0, most));
        }
    };
    apply("temperature", sampler.temperature, largestOllamaNumber);
    apply("top_p", sampler.topP, 1);
    apply("min_p", sampler.minP, 1);
    sampler.topK = std::max(0, parameters.whole("top_k", sampler.topK, -largestOllamaCount, largestOllamaCount));

    if (isGiven("repeat_penalty") || isGiven("repeat_last_n")) {
        // A range of 0 switches the penalty off, and -1 is the whole context.
        const int range = parameters.whole("repeat_last_n", ollamasPenaltyRange, -1, largestOllamaCount);
        generation.penaltyRangeTokens = std::max(0, range);
        sampler.repeatPenalty =
            range == 0 ? 1 : static_cast<float>(parameters.positive("repeat_penalty", sampler.repeatPenalty));
    }
}

void addOllamaStops(const JsonSection& parameters, std::vector<std::string>& stopStrings) {
    constexpr std::size_t mostStops = 1024;
    const Json* given = parameters.find("stop");
    if (given == nullptr) {
        return;
    }
    for (const Json& stop : *given) {  // a lone string is iterated as a list of one
        if (!stop.is_string() || given->size() > mostStops) {
            parameters.refuse("stop", fmt::format("a list of at most {} strings", mostStops));
        }
        if (const auto& text = stop.get_ref<const std::string&>(); !text.empty()) {
            stopStrings.push_back(text);
        }
    }
}

}  // namespace

void requirePlainOllamaWeights(const hub::OllamaModel& model) {
    for (const auto& layer : model.setup.layers) {
        const std::string& kind = layer.first;
        if (kind == "adapter") {
            throw Error("Ollama runs {:.200} with an ADAPTER in GGUF format, and KVScope reads adapters in PEFT's "
                        "format. Give -m {} and --lora with the folder that PEFT saved.",
                        model.name, toUtf8(model.blob));
        }
        if (kind == "model") {
            throw Error("Ollama keeps {:.200} in several files of weights, and KVScope finds the parts of a split "
                        "model only by their own names. Give the GGUF files that it was created from.",
                        model.name);
        }
        if (kind != "template" && kind != "system" && kind != "params" && kind != "messages") {
            refuseModelfileLine(model, fmt::format("a layer of the type \"{:.100}\"", kind));
        }
    }
}

void applyOllamaSettings(const hub::OllamaModel& model, GenerationConfig& generation, std::vector<std::string>& notes) {
    generation.systemPrompt = ollamaLayerText(model, "system");
    if (!model.setup.layers.contains("params")) {
        return;
    }
    const std::string source = fmt::format("The params layer of Ollama's {:.200}", model.name);
    const Json json = parseJson(ollamaLayerText(model, "params"), source);
    const JsonSection parameters(json, source);
    refuseOtherOllamaParameters(model, parameters);
    applyOllamaSampler(parameters, generation);
    addOllamaStops(parameters, generation.stopStrings);
    generation.maxTokens = std::max(0, parameters.whole("num_predict", 0, -largestOllamaCount, largestOllamaCount));
    // The other parameters, such as num_ctx and num_gpu, say how much of the machine to use.
    if (const Json* seed = parameters.find("seed"); seed != nullptr && seed->is_number_unsigned()) {
        notes.push_back(fmt::format("Ollama runs {:.200} with the seed {}, but KVScope draws other random numbers. Set "
                                    "a seed here to repeat an answer.",
                                    model.name, seed->dump()));
    }
}

void requireOllamaChat(const hub::OllamaModel& model, bool hasJinja) {
    if (const std::string messages = ollamaLayerText(model, "messages");
        !messages.empty() && !parseJson(messages, "The messages layer of Ollama's " + model.name).empty()) {
        refuseModelfileLine(model, "MESSAGE lines before every chat");
    }
    if (hasJinja) {
        return;
    }
    std::string goTemplate = ollamaLayerText(model, "template");
    std::erase_if(goTemplate, [](char character) { return character == ' ' || character == '\n'; });
    const bool isBaseModel = goTemplate.empty() || goTemplate == "{{.Prompt}}";
    if (!isBaseModel || !model.setup.renderer.empty()) {
        throw Error("The GGUF file of {:.200} has no Jinja chat template, and KVScope cannot follow the {} that Ollama "
                    "uses for it. Give a Jinja template with --chat-template FILE, or give raw text.",
                    model.name, model.setup.renderer.empty() ? "Go template" : "built-in RENDERER");
    }
}

std::optional<std::string> ollamaTemplateNote(const hub::OllamaModel& model) {
    if (!model.setup.layers.contains("template") && model.setup.renderer.empty()) {
        return std::nullopt;
    }
    return fmt::format("KVScope uses the Jinja chat template in the GGUF file, not Ollama's template for {:.200}.",
                       model.name);
}

}  // namespace kvscope
