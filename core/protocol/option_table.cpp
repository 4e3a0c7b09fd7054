#include "protocol/option_table.h"

#include "files.h"
#include "plain_text.h"
#include "utf8.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>
#include <tuple>

namespace kvscope {
namespace {

template <typename Value>
void readOptionValue(const Option& option, Value& value, const std::string& text, std::string_view name) {
    if constexpr (std::is_same_v<Value, bool>) {
        value = text != "false";
    } else if constexpr (std::is_arithmetic_v<Value>) {
        value = parseNumber<Value>(text, name);
    } else if constexpr (std::is_enum_v<Value>) {
        const auto choice = std::ranges::find(option.choices, text, &Option::Choice::word);
        if (choice == option.choices.end()) {
            throw Error("{} cannot be \"{}\". Choose one of {}.", name, text, option.valueName);
        }
        value = static_cast<Value>(choice - option.choices.begin());
    } else if constexpr (std::is_same_v<Value, std::filesystem::path>) {
        value = parsePath(text, name);
    } else if constexpr (std::is_same_v<Value, std::string>) {
        requireUtf8(text, name);
        value = text;
    } else if constexpr (std::is_same_v<Value, TemplateVariables>) {
        requireUtf8(text, name);
        const std::size_t equals = text.find('=');
        const std::string key(trimmed(text.substr(0, equals)));
        if (key.empty() || equals == std::string::npos) {
            throw Error("{} cannot be \"{}\". Give KEY=VALUE.", name, text);
        }
        value[key] = text.substr(equals + 1);
    } else if constexpr (std::is_same_v<Value, std::vector<std::string>>) {
        readOptionValue(option, value.emplace_back(), text, name);
    } else {
        readOptionValue(option, value.emplace(), text, name);
    }
}

template <typename Value>
std::vector<std::string> writeOptionValue(const Option& option, const Value& value, const Value& usual) {
    std::vector<std::string> texts;
    if constexpr (std::is_arithmetic_v<Value>) {
        texts.resize(value == usual ? 0 : 1, fmt::to_string(value));
    } else if constexpr (std::is_enum_v<Value>) {
        texts.emplace_back(option.choices.at(static_cast<std::size_t>(value)).word);
    } else if constexpr (std::is_same_v<Value, std::filesystem::path>) {
        texts.resize(value.empty() ? 0 : 1, toUtf8(value));
    } else if constexpr (std::is_same_v<Value, std::string>) {
        texts.resize(value.empty() ? 0 : 1, value);
    } else if constexpr (std::is_same_v<Value, TemplateVariables>) {
        for (const auto& [key, text] : value) {
            texts.push_back(fmt::format("{}={}", key, text));
        }
    } else if constexpr (std::is_same_v<Value, std::vector<std::string>>) {
        texts = value;
    } else if (value) {
        texts.push_back(fmt::to_string(*value));
    }
    return texts;
}

// Declares the option that sets `member`. The member's type decides how text is converted, and its struct decides the
// group. An option that a model is loaded with is saved as model/FLAG. `option` holds any other attributes.
template <typename Owner, typename Value>
Option optionRow(Value Owner::* member, const char* flag, const char* valueName, const char* label,
                 const std::string& byDefault, const char* help, Option option = {}) {
    std::tie(option.flag, option.valueName, option.label, option.byDefault, option.help) =
        std::tie(flag, valueName, label, byDefault, help);
    if constexpr (!std::is_same_v<Owner, EngineOptions>) {
        option.group = std::is_same_v<Owner, TemplateOptions> ? OptionGroup::Template : OptionGroup::Sampling;
    }
    if (option.group != OptionGroup::Sampling && option.settingsKey.empty()) {
        option.settingsKey = "model/" + option.flag;
    }
    const auto valueIn = [member](auto& values) -> auto& {
        auto owners = std::tie(values.engine, values.engine.chatTemplate, values.answer, values.answer.sampling,
                               values.answer.adjustments);
        using Values = std::remove_reference_t<decltype(values)>;
        return std::get<std::conditional_t<std::is_const_v<Values>, const Owner&, Owner&>>(owners).*member;
    };
    option.read = [valueIn, row = option](OptionValues& values, const std::string& text, std::string_view name) {
        readOptionValue(row, valueIn(values), text, name);
    };
    option.write = [valueIn, row = option, usual = Owner().*member](const OptionValues& values) {
        return writeOptionValue(row, valueIn(values), usual);
    };
    option.isRepeatable = std::is_same_v<Value, TemplateVariables> || std::is_same_v<Value, std::vector<std::string>>;
    return option;
}

// Each row gives the member, flag, value name, label, default and help. The help and the panel keep this order.
const std::vector<Option> optionRows{
    optionRow(&EngineOptions::device, "device", "auto|cpu|cuda|cuda:N", "Device", "",
              "Where the model runs. auto puts as many layers on the GPUs as fit, and the rest on the CPU.",
              {.choices = {{"auto", "auto"}, {"cpu", "cpu"}}}),
    optionRow(&EngineOptions::split, "split", "DEVICE=N,...", "Split", "automatic",
              "The number of layers on each device, in order, such as cuda:0=12,cpu=2. The device must be auto."),
    optionRow(&EngineOptions::cublasFolder, "cublas", "DIR", "cuBLAS folder", "automatic",
              "Where to look first for cuBLAS 12 or 13, which is optional and serves only prefill with BF16 weights.",
              {.settingsKey = "gpu/cublas"}),
    optionRow(&EngineOptions::adapter, "lora", "DIR", "Adapter", "none",
              "The folder or hub id of a PEFT LoRA adapter for this model."),
    optionRow(&EngineOptions::threads, "threads", "N", "Threads", "one per core", "The number of CPU threads."),
    optionRow(&EngineOptions::contextTokens, "ctx", "N", "Context", "the model's",
              "The context length in tokens. Without it, the model's limit is used, up to 8192."),
    optionRow(&EngineOptions::chunkTokens, "chunk", "N", "Prompt chunk", "automatic",
              "The number of prompt tokens in one prefill step. 1 takes the decode path."),
    optionRow(&EngineOptions::parallel, "parallel", "N", "Parallel", std::to_string(EngineOptions().parallel),
              "The most answers, or lines of a batch, that are generated in parallel.",
              {.group = OptionGroup::Batching}),
    optionRow(&EngineOptions::cacheTokens, "cache-tokens", "N", "Cache tokens", "all that fit",
              "The most tokens that the cache holds, for all sequences and cached prefixes together."),
    optionRow(&EngineOptions::checkpointMebibytes, "checkpoint-mib", "X", "Checkpoint MiB", "automatic",
              "The memory for checkpoints of recurrent layers' state, for all sequences and cached prefixes together. "
              "Without it, they get 256 MiB, or room for 16 if that is more, as far as memory is spare."),
    optionRow(&EngineOptions::cache, "cache", "hybrid|full|off", "Cache", "hybrid",
              "hybrid: sliding layers keep only their window. full: every layer keeps everything. off: every step "
              "recomputes the whole sequence.",
              {.choices = {{"hybrid", "Hybrid"}, {"full", "Full"}, {"off", "Off"}}}),
    optionRow(&EngineOptions::onFull, "on-full", "stop|shift", "When full", "stop",
              "Whether a full context stops the answer or drops the oldest turns. The system prompt is never dropped.",
              {.choices = {{"stop", "Stop"}, {"shift", "Drop old turns"}}}),
    optionRow(&TemplateOptions::file, "chat-template", "FILE", "Chat template", "the model's",
              "A Jinja file to use as the chat template."),
    optionRow(&TemplateOptions::variables, "template-var", "KEY=VALUE", "Template variables", "",
              "A variable for the chat template, as JSON or text.", {.settingsKey = "model/template-vars"}),
    optionRow(&SamplingOptions::temperature, "temp", "X", "Temperature", "the model's",
              "A higher temperature gives more varied text. 0 always takes the likeliest token."),
    optionRow(&SamplingOptions::topK, "top-k", "N", "Top-k", "the model's",
              "Samples among this many of the likeliest tokens. 0 keeps them all."),
    optionRow(&SamplingOptions::topP, "top-p", "X", "Top-p", "the model's",
              "Samples among the likeliest tokens that add up to this probability. 1 keeps them all."),
    optionRow(&SamplingOptions::minP, "min-p", "X", "Min-p", "the model's",
              "Drops tokens below this share of the top token's probability. 0 keeps them all."),
    optionRow(&SamplingOptions::repeatPenalty, "repeat-penalty", "X", "Repeat penalty", "the model's",
              "Above 1, tokens that are already in the context become less likely."),
    optionRow(&LogitAdjustments::presencePenalty, "presence-penalty", "X", "Presence penalty", "0",
              "Subtracted from the logit of each token that the answer already holds. From -2 to 2."),
    optionRow(&LogitAdjustments::frequencyPenalty, "frequency-penalty", "X", "Frequency penalty", "0",
              "Subtracted from a token's logit once for each time that the answer holds it. From -2 to 2."),
    optionRow(&SamplingOptions::seed, "seed", "N", "Seed", "random",
              "The same seed and settings give the same answer."),
    optionRow(
        &AnswerOptions::maxTokens, "max-tokens", "N", "Max tokens", "automatic",
        "The most tokens in an answer. Without it, the model's own limit holds, or else the room left in the context.",
        {.shortFlag = "n"}),
    optionRow(&AnswerOptions::stopStrings, "stop", "TEXT", "", "", "Ends the answer before this text."),
    optionRow(&AnswerOptions::ignoreEos, "ignore-eos", "", "", "", "Keeps generating past the end of the turn.")};

}  // namespace

std::span<const Option> optionTable() {
    return optionRows;
}

const Option& optionWithFlag(std::string_view flag) {
    return optionRows.at(std::ranges::find(optionRows, flag, &Option::flag) - optionRows.begin());
}

OptionValues parseOptions(const OptionText& text, OptionValues values) {
    for (const auto& [flag, typed] : text) {
        const Option& option = optionWithFlag(flag);
        std::string value(trimmed(typed));
        if (option.valueName == "X") {
            std::ranges::replace(value, ',', '.');  // many keyboards have a comma as their decimal key
        }
        if (!value.empty()) {
            option.read(values, option.isRepeatable ? typed : value, option.label);
        }
    }
    validate(values.engine);
    validate(values.answer);
    return values;
}

std::string textOf(const Option& option, const OptionValues& values) {
    return fmt::format("{}", fmt::join(option.write(values), "\n"));
}

void addOptionText(OptionText& text, const Option& option, const std::string& lines) {
    std::istringstream stream(lines);
    for (std::string line; std::getline(stream, line, option.isRepeatable ? '\n' : '\0');) {
        text.emplace(option.flag, line);
    }
}

std::filesystem::path parsePath(std::string_view text, std::string_view name) {
    if (text.empty()) {
        throw Error("{} is empty. Give a file name.", name);
    }
    return pathFromUtf8(text);
}

}  // namespace kvscope
