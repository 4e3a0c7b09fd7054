#include "protocol/option_table.h"

#include "files.h"
#include "utf8.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

namespace kvscope {
namespace {

std::string withoutBlanks(const std::string& text) {
    constexpr const char* blanks = " \t\r\n";
    const std::size_t first = text.find_first_not_of(blanks);
    return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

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
        const std::string key = withoutBlanks(text.substr(0, equals));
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

// Ties an option to a member of one of the four structs of options. The member's type decides how text is converted.
template <typename Owner, typename Value>
Option::Field optionField(Value Owner::* member) {
    const auto valueIn = [member](auto& values) -> auto& {
        auto owners = std::tie(values.engine, values.engine.chatTemplate, values.answer, values.answer.sampling);
        using Values = std::remove_reference_t<decltype(values)>;
        return std::get<std::conditional_t<std::is_const_v<Values>, const Owner&, Owner&>>(owners).*member;
    };
    return {[valueIn](const Option& option, OptionValues& values, const std::string& text, std::string_view name) {
                readOptionValue(option, valueIn(values), text, name);
            },
            [valueIn, usual = Owner().*member](const Option& option, const OptionValues& values) {
                return writeOptionValue(option, valueIn(values), usual);
            },
            std::is_same_v<Value, TemplateVariables> || std::is_same_v<Value, std::vector<std::string>>};
}

// The help and the settings panel list the options in this order.
const std::vector<Option> optionRows{
    {.flag = "device",
     .settingsKey = "model/device",
     .label = "Device",
     .valueName = "auto|cpu|cuda|cuda:N",
     .help = "Where the model runs. auto puts as many layers on the GPUs as fit, and the rest on the CPU.",
     .choices = {{"auto", "auto"}, {"cpu", "cpu"}},
     .field = optionField(&EngineOptions::device)},
    {.flag = "split",
     .settingsKey = "model/split",
     .label = "Split",
     .valueName = "DEVICE=N,...",
     .help = "The number of layers on each device, in order, such as cuda:0=12,cpu=2. The device must be auto.",
     .byDefault = "automatic",
     .field = optionField(&EngineOptions::split)},
    {.flag = "cublas",
     .settingsKey = "gpu/cublas",
     .label = "cuBLAS folder",
     .valueName = "DIR",
     .help = "Where to look first for cuBLAS 12 or 13, which is optional and serves only prefill with BF16 weights.",
     .byDefault = "automatic",
     .field = optionField(&EngineOptions::cublasFolder)},
    {.flag = "lora",
     .settingsKey = "model/lora",
     .label = "Adapter",
     .valueName = "DIR",
     .help = "The folder or hub id of a PEFT LoRA adapter for this model.",
     .byDefault = "none",
     .field = optionField(&EngineOptions::adapter)},
    {.flag = "threads",
     .settingsKey = "model/threads",
     .label = "Threads",
     .valueName = "N",
     .help = "The number of CPU threads.",
     .byDefault = "one per core",
     .field = optionField(&EngineOptions::threads)},
    {.flag = "ctx",
     .settingsKey = "model/ctx",
     .label = "Context",
     .valueName = "N",
     .help = "The context length in tokens. The model's own limit is used up to 8192.",
     .byDefault = "the model's",
     .field = optionField(&EngineOptions::contextTokens)},
    {.flag = "chunk",
     .settingsKey = "model/chunk",
     .label = "Prompt chunk",
     .valueName = "N",
     .help = "The number of prompt tokens in one prefill step. 1 takes the decode path.",
     .byDefault = "automatic",
     .field = optionField(&EngineOptions::chunkTokens)},
    {.flag = "parallel",
     .settingsKey = "model/parallel",
     .label = "Parallel",
     .valueName = "N",
     .help = "The most answers, or lines of a batch, that are generated in parallel.",
     .byDefault = std::to_string(EngineOptions().parallel),
     .group = OptionGroup::Batching,
     .field = optionField(&EngineOptions::parallel)},
    {.flag = "cache-tokens",
     .settingsKey = "model/cache-tokens",
     .label = "Cache tokens",
     .valueName = "N",
     .help = "The most tokens that the cache holds, for all sequences and cached prefixes together.",
     .byDefault = "all that fit",
     .field = optionField(&EngineOptions::cacheTokens)},
    {.flag = "cache",
     .settingsKey = "model/cache",
     .label = "Cache",
     .valueName = "hybrid|full|off",
     .help = "hybrid: sliding layers keep only their window. full: every layer keeps everything. off: every step "
             "recomputes the whole sequence.",
     .byDefault = "hybrid",
     .choices = {{"hybrid", "Hybrid"}, {"full", "Full"}, {"off", "Off"}},
     .field = optionField(&EngineOptions::cache)},
    {.flag = "on-full",
     .settingsKey = "model/on-full",
     .label = "When full",
     .valueName = "stop|shift",
     .help = "Whether a full context stops the answer or drops the oldest turns. The system prompt is never dropped.",
     .byDefault = "stop",
     .choices = {{"stop", "Stop"}, {"shift", "Drop old turns"}},
     .field = optionField(&EngineOptions::onFull)},
    {.flag = "chat-template",
     .settingsKey = "model/chat-template",
     .label = "Chat template",
     .valueName = "FILE",
     .help = "A Jinja file to use as the chat template.",
     .byDefault = "the model's",
     .group = OptionGroup::Template,
     .field = optionField(&TemplateOptions::file)},
    {.flag = "template-var",
     .settingsKey = "model/template-vars",
     .label = "Template variables",
     .valueName = "KEY=VALUE",
     .help = "A variable for the chat template, as JSON or text.",
     .group = OptionGroup::Template,
     .field = optionField(&TemplateOptions::variables)},
    {.flag = "temp",
     .label = "Temperature",
     .valueName = "X",
     .help = "A higher temperature gives more varied text. 0 always takes the likeliest token.",
     .byDefault = "the model's",
     .group = OptionGroup::Sampling,
     .field = optionField(&SamplingOptions::temperature)},
    {.flag = "top-k",
     .label = "Top-k",
     .valueName = "N",
     .help = "Samples among this many of the likeliest tokens. 0 keeps them all.",
     .byDefault = "the model's",
     .group = OptionGroup::Sampling,
     .field = optionField(&SamplingOptions::topK)},
    {.flag = "top-p",
     .label = "Top-p",
     .valueName = "X",
     .help = "Samples among the likeliest tokens that add up to this probability. 1 keeps them all.",
     .byDefault = "the model's",
     .group = OptionGroup::Sampling,
     .field = optionField(&SamplingOptions::topP)},
    {.flag = "min-p",
     .label = "Min-p",
     .valueName = "X",
     .help = "Drops tokens below this share of the top token's probability. 0 keeps them all.",
     .byDefault = "the model's",
     .group = OptionGroup::Sampling,
     .field = optionField(&SamplingOptions::minP)},
    {.flag = "repeat-penalty",
     .label = "Repeat penalty",
     .valueName = "X",
     .help = "Above 1, tokens that are already in the context become less likely.",
     .byDefault = "the model's",
     .group = OptionGroup::Sampling,
     .field = optionField(&SamplingOptions::repeatPenalty)},
    {.flag = "seed",
     .label = "Seed",
     .valueName = "N",
     .help = "The same seed and settings give the same answer.",
     .byDefault = "random",
     .group = OptionGroup::Sampling,
     .field = optionField(&SamplingOptions::seed)},
    {.flag = "max-tokens",
     .shortFlag = "n",
     .label = "Max tokens",
     .valueName = "N",
     .help = "The most tokens in an answer.",
     .byDefault = "the room left",
     .group = OptionGroup::Sampling,
     .field = optionField(&AnswerOptions::maxTokens)},
    {.flag = "stop",
     .valueName = "TEXT",
     .help = "Ends the answer before this text.",
     .group = OptionGroup::Sampling,
     .field = optionField(&AnswerOptions::stopStrings)},
    {.flag = "ignore-eos",
     .help = "Keeps generating past the end of the turn.",
     .group = OptionGroup::Sampling,
     .field = optionField(&AnswerOptions::ignoreEos)}};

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
        std::string value = withoutBlanks(typed);
        if (option.valueName == "X") {
            std::ranges::replace(value, ',', '.');  // many keyboards have a comma as their decimal key
        }
        if (!value.empty()) {
            option.field.read(option, values, option.field.isRepeatable ? typed : value, option.label);
        }
    }
    validate(values.engine);
    validate(values.answer);
    return values;
}

std::string textOf(const Option& option, const OptionValues& values) {
    return fmt::format("{}", fmt::join(option.field.write(option, values), "\n"));
}

void addText(OptionText& text, const Option& option, const std::string& lines) {
    std::istringstream stream(lines);
    for (std::string line; std::getline(stream, line, option.field.isRepeatable ? '\n' : '\0');) {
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
