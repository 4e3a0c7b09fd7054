#include "settings/option_text.h"

#include "error.h"
#include "files.h"

#include <array>
#include <charconv>

namespace kvscope {
namespace {

// In the order of CacheMode and OnFull.
constexpr std::array cacheNames = {"hybrid", "full", "off"};
constexpr std::array onFullNames = {"stop", "shift"};

template <typename Number>
std::optional<Number> parseNumber(const QString& text, std::string_view name) {
    const std::string typed = text.trimmed().toStdString();
    if (typed.empty()) {
        return std::nullopt;
    }
    const std::string digits = text.trimmed().replace(',', '.').toStdString();  // many keyboards' decimal key
    const char* end = digits.data() + digits.size();
    Number number{};
    if (const auto result = std::from_chars(digits.data(), end, number);
        result.ec != std::errc() || result.ptr != end) {
        throw Error("{} cannot be \"{}\". Give a {}, or nothing for the default.", name, typed,
                    std::is_floating_point_v<Number> ? "number" : "whole number from 0 up");
    }
    return number;
}

template <typename Choice, std::size_t Count>
Choice parseChoice(const QString& text, std::string_view name, const std::array<const char*, Count>& names) {
    const QStringList choices(names.begin(), names.end());
    const qsizetype index = text.isEmpty() ? 0 : choices.indexOf(text);
    if (index < 0) {
        throw Error("{} cannot be \"{}\". Choose one of {}.", name, text.toStdString(),
                    choices.join(", ").toStdString());
    }
    return static_cast<Choice>(index);
}

QString textUnlessDefault(int number, int usual = 0) {
    return number == usual ? QString() : QString::number(number);
}

template <typename Number>
QString textUnlessUnset(std::optional<Number> number) {
    return number ? QString::fromStdString(fmt::format("{}", *number)) : QString();
}

}  // namespace

EngineOptions parseOptions(const EngineText& text) {
    EngineOptions options;
    if (const QString device = text.device.trimmed(); !device.isEmpty()) {
        options.device = device.toStdString();
    }
    options.split = text.split.trimmed().toStdString();
    options.adapter = text.adapter.trimmed().toStdString();
    options.threads = parseNumber<int>(text.threads, "Threads").value_or(0);
    options.contextTokens = parseNumber<int>(text.contextTokens, "Context").value_or(0);
    options.chunkTokens = parseNumber<int>(text.chunkTokens, "Prompt chunk").value_or(0);
    options.parallel = parseNumber<int>(text.parallel, "Parallel").value_or(options.parallel);
    options.cacheTokens = parseNumber<int>(text.cacheTokens, "Cache tokens").value_or(0);
    options.cache = parseChoice<CacheMode>(text.cache, "The cache mode", cacheNames);
    options.onFull = parseChoice<OnFull>(text.onFull, "The action on a full context", onFullNames);
    options.chatTemplate.file = pathFromUtf8(text.templateFile.toStdString());
    options.cublasFolder = pathFromUtf8(text.cublasFolder.trimmed().toStdString());
    for (const QString& line : text.templateVariables) {
        const QString key = line.section('=', 0, 0).trimmed();
        if (line.contains('=') && !key.isEmpty()) {
            options.chatTemplate.variables[key.toStdString()] = line.section('=', 1).toStdString();
        } else if (!line.trimmed().isEmpty()) {
            throw Error("The template variable \"{}\" is not of the form KEY=VALUE.", line.toStdString());
        }
    }
    validate(options);
    return options;
}

AnswerOptions parseOptions(const AnswerText& text) {
    AnswerOptions options;
    options.sampling.temperature = parseNumber<float>(text.temperature, "Temperature");
    options.sampling.topK = parseNumber<int>(text.topK, "Top-k");
    options.sampling.topP = parseNumber<float>(text.topP, "Top-p");
    options.sampling.minP = parseNumber<float>(text.minP, "Min-p");
    options.sampling.repeatPenalty = parseNumber<float>(text.repeatPenalty, "Repeat penalty");
    options.sampling.seed = parseNumber<std::uint64_t>(text.seed, "Seed");
    options.maxTokens = parseNumber<int>(text.maxTokens, "Max tokens");
    validate(options);
    return options;
}

EngineText textOf(const EngineOptions& options) {
    EngineText text{.device = QString::fromStdString(options.device),
                    .split = QString::fromStdString(options.split),
                    .adapter = QString::fromStdString(options.adapter),
                    .threads = textUnlessDefault(options.threads),
                    .contextTokens = textUnlessDefault(options.contextTokens),
                    .chunkTokens = textUnlessDefault(options.chunkTokens),
                    .parallel = textUnlessDefault(options.parallel, EngineOptions().parallel),
                    .cacheTokens = textUnlessDefault(options.cacheTokens),
                    .cache = cacheNames[static_cast<std::size_t>(options.cache)],
                    .onFull = onFullNames[static_cast<std::size_t>(options.onFull)],
                    .templateFile = QString::fromStdString(toUtf8(options.chatTemplate.file)),
                    .cublasFolder = QString::fromStdString(toUtf8(options.cublasFolder))};
    for (const auto& [key, value] : options.chatTemplate.variables) {
        text.templateVariables << QString::fromStdString(key) + '=' + QString::fromStdString(value);
    }
    return text;
}

AnswerText textOf(const AnswerOptions& options) {
    const SamplingOptions& sampling = options.sampling;
    return {.temperature = textUnlessUnset(sampling.temperature),
            .topK = textUnlessUnset(sampling.topK),
            .topP = textUnlessUnset(sampling.topP),
            .minP = textUnlessUnset(sampling.minP),
            .repeatPenalty = textUnlessUnset(sampling.repeatPenalty),
            .seed = textUnlessUnset(sampling.seed),
            .maxTokens = textUnlessUnset(options.maxTokens)};
}

QStringList argumentsOf(const EngineOptions& options) {
    const EngineText text = textOf(options);
    QStringList arguments;
    const auto add = [&arguments](const char* name, const QString& value) {
        if (!value.isEmpty()) {
            arguments << name + ('=' + value);
        }
    };
    add("--device", text.device);
    add("--split", text.split);
    add("--cublas", text.cublasFolder);
    add("--lora", text.adapter);
    add("--threads", text.threads);
    add("--ctx", text.contextTokens);
    add("--chunk", text.chunkTokens);
    add("--parallel", text.parallel);
    add("--cache-tokens", text.cacheTokens);
    add("--cache", text.cache);
    add("--on-full", text.onFull);
    add("--chat-template", text.templateFile);
    for (const QString& variable : text.templateVariables) {
        add("--template-var", variable);
    }
    return arguments;
}

}  // namespace kvscope
