#include "remote/remote_queries.h"

#include "plain_text.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

constexpr int largestRemoteCount = 1 << 24;
constexpr std::size_t mostModelsNamed = 12;
constexpr std::size_t mostRemoteMetrics = 500;
constexpr std::size_t longestSeriesName = 1000;

ServerKind serverKindOf(const Json& owner) {
    return owner == "vllm"       ? ServerKind::Vllm
           : owner == "sglang"   ? ServerKind::Sglang
           : owner == "llamacpp" ? ServerKind::LlamaCpp
           : owner == "kvscope"  ? ServerKind::Kvscope
                                 : ServerKind::Other;
}

RemoteEngine remoteEngineOf(const Json& card) {
    const int contextTokens =
        std::max({0, remoteCount(member(card, "max_model_len")), remoteCount(member(member(card, "meta"), "n_ctx")),
                  remoteCount(member(card, "context_length"))});
    return {serverKindOf(member(card, "owned_by")), card["id"].get<std::string>(), contextTokens};
}

std::string withoutModelLabels(std::string_view series) {
    const std::size_t brace = std::min(series.find('{'), series.size());
    std::vector<std::string> labels = splitAt(',', trimmed(series.substr(brace), "{}"));
    std::erase_if(labels, [](const std::string& label) {
        return label.empty() || label.starts_with("model_name=") || label == "engine=\"0\"";
    });
    const std::string_view name = series.substr(0, brace);
    return labels.empty() ? std::string(name) : fmt::format("{}{{{}}}", name, fmt::join(labels, ","));
}

}  // namespace

int remoteCount(const Json& json) {
    return json.is_number_unsigned() && json.get<std::uint64_t>() <= largestRemoteCount ? json.get<int>() : noValue;
}

RemoteEngine findRemoteModel(const RemoteConnection& connection, const std::string& name, const std::stop_token& stop) {
    Json reply;
    try {
        reply = connection.get("/v1/models", stop);
    } catch (const RemoteRefusal& refusal) {
        if (!refusal.lacksRoute()) {
            throw;
        }
        return {.model = name};
    }
    const Json& cards = member(reply, "data");
    const auto hasId = [](const Json& card) { return member(card, "id").is_string(); };
    if (!cards.is_array() || !std::all_of(cards.begin(), cards.end(), hasId)) {
        connection.refuseReply("/v1/models", "is no list of models");
    }
    if (cards.empty()) {
        throw Error("{} has no model. Load one there, and try again.", connection.address());
    }
    std::vector<std::string> choices;
    for (const Json& card : cards) {
        const Json& aliases = member(card, "aliases");
        const bool isNamed = card["id"] == name || card["id"] == name + ":latest" ||  // Ollama's default tag
                             std::find(aliases.begin(), aliases.end(), name) != aliases.end();
        if (name.empty() ? cards.size() == 1 : isNamed) {
            return remoteEngineOf(card);
        }
        if (choices.size() <= mostModelsNamed) {
            choices.push_back(choices.size() < mostModelsNamed ? connection.quoted(card["id"].get<std::string>())
                                                               : "…");
        }
    }
    throw Error("{} has {}. Name one of these: {}.", connection.address(),
                name.empty() ? fmt::format("{} models", cards.size()) : fmt::format("no model \"{:.200}\"", name),
                fmt::join(choices, ", "));
}

SpelledPrompt spellRemotely(const RemoteConnection& connection, const RemoteEngine& engine, const Prompt& prompt,
                            bool addsBos, const std::stop_token& stop) {
    if (const auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) {
        return {.ids = *ids};
    }
    if (engine.kind == ServerKind::Other) {
        throw Error("This remote engine cannot tell a prompt's tokens, since OpenAI's API has no route for that.");
    }
    OrderedJson body = remotePromptBody(engine, prompt);
    const bool isChat = isConversation(prompt);
    if (engine.kind == ServerKind::LlamaCpp || engine.kind == ServerKind::Kvscope) {
        const Json rendered = isChat ? connection.post("/apply-template", body, stop) : Json(body);
        if (!member(rendered, "prompt").is_string()) {
            connection.refuseReply("/apply-template", "holds no prompt");
        }
        // llama.cpp takes the BOS out of a rendered template, and has its tokenizer add one.
        body = {{"content", rendered["prompt"].get<std::string>()},
                {"add_special", isChat ? engine.kind == ServerKind::LlamaCpp : addsBos}};
    } else if (!isChat) {
        body["add_special_tokens"] = addsBos;
    }
    const Json reply = connection.post("/tokenize", body, stop);
    const Json& tokens = member(reply, "tokens");
    SpelledPrompt spelled;
    std::transform(tokens.begin(), tokens.end(), std::back_inserter(spelled.ids), remoteCount);
    if (!tokens.is_array() || std::ranges::count(spelled.ids, noValue) > 0) {
        connection.refuseReply("/tokenize", "is no list of token ids");
    }
    return spelled;
}

EngineMetrics readRemoteMetrics(const RemoteConnection& connection, const std::stop_token& stop) {
    std::string text;
    try {
        text = connection.getText("/metrics", stop);
    } catch (const RemoteRefusal& refusal) {
        if (!refusal.lacksRoute()) {
            throw;
        }
    }
    EngineMetrics metrics;
    for (std::size_t start = 0, end = 0; start < text.size() && metrics.values.size() < mostRemoteMetrics;
         start = end + 1) {
        end = std::min(text.find('\n', start), text.size());
        // A line reads `name{label="value"} 0.5`, and may end with a timestamp.
        const std::string_view line = trimmed(std::string_view(text).substr(start, end - start));
        const std::size_t brace = line.rfind('}');
        const std::size_t space = line.find(' ', brace == std::string_view::npos ? 0 : brace);
        if (line.starts_with('#') || space > longestSeriesName) {
            continue;
        }
        const std::string_view rest = trimmed(line.substr(space));
        const std::optional<double> value = numberIn<double>(rest.substr(0, rest.find(' ')));
        const std::string_view name = line.substr(0, line.find_first_of("{ "));
        if (value && std::isfinite(*value) && !name.ends_with("_bucket") && !name.ends_with("_created")) {
            metrics.values[connection.quoted(withoutModelLabels(line.substr(0, space)))] = *value;
        }
    }
    if (metrics.values.empty()) {
        throw Error("{} has no /metrics. llama.cpp needs --metrics for them, and SGLang --enable-metrics.",
                    connection.address());
    }
    return metrics;
}

}  // namespace kvscope
