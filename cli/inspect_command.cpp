// `inspect`: attention, the logit lens and the experts for one token of a prompt.
#include "answer_notes.h"
#include "commands.h"
#include "console.h"
#include "error.h"
#include "platform/interrupt.h"
#include "protocol/json_values.h"

#include <fmt/format.h>

#include <map>
#include <numeric>

namespace kvscope {
namespace {

constexpr std::size_t listedPositions = 4;

struct AttentionRow {
    int layer = 0;
    std::optional<int> head;  // empty for the mean over the heads
    int first = 0;
    std::span<const float> weights;
    std::optional<float> sink;
};

InspectionWants inspectionWantsOf(const Arguments& arguments, const ModelOpened& model) {
    const auto requireBelow = [&model](const char* noun, std::optional<int> value, std::ptrdiff_t count) {
        if (value && (*value < 0 || *value >= count)) {
            throw Error("--{0} is {1}, but {2} has {0}s 0 to {3}.", noun, *value, model.name, count - 1);
        }
    };
    requireBelow("layer", arguments.layer, model.layers);
    requireBelow("head", arguments.head, model.heads);
    InspectionWants wants{.attentionMeans = !arguments.layer, .lens = true, .experts = true};
    for (int layer = 0; layer < model.layers; ++layer) {
        if (arguments.layer ? layer == *arguments.layer : arguments.head.has_value()) {
            wants.attention.insert(layer);
        }
    }
    return wants;
}

std::vector<AttentionRow> attentionRowsOf(const Findings& findings, std::optional<int> onlyHead) {
    std::vector<AttentionRow> rows;
    for (const auto& [layer, attention] : findings.attention) {
        for (int head = 0; head < std::ssize(attention.heads); ++head) {
            if (head == onlyHead.value_or(head)) {
                rows.push_back({layer, head, attention.first, attention.heads[head],
                                attention.sinks.empty() ? std::nullopt : std::optional(attention.sinks[head])});
            }
        }
        if (!onlyHead) {
            rows.push_back({layer, std::nullopt, attention.first, attention.mean, attention.meanSink});
        }
    }
    return rows;
}

// Quotes the token with JSON's escapes, so that a table row stays on one line.
template <typename Token>
std::string quotedToken(const Token& token) {
    return token.label.empty() ? fmt::format("<id {}>", token.id) : OrderedJson(token.label).dump();
}

std::string lensTable(std::span<const LensLayer> lens) {
    const std::optional<ScoredToken>& next = lens.front().prediction.actual;
    std::string table =
        fmt::format("Logit lens\nlayer   residual  entropy    prob  {}\n",
                    next ? fmt::format("{:20}  rank of {}", "likeliest", quotedToken(*next)) : "likeliest");
    for (std::size_t layer = 0; layer < lens.size(); ++layer) {
        const Prediction& prediction = lens[layer].prediction;
        const std::string likeliest = quotedToken(prediction.top.front());
        table += fmt::format("{:5} {:10.1f} {:8.2f} {:6.1f}%  {}\n", layer, lens[layer].residualNorm,
                             prediction.entropy, 100 * prediction.top.front().probability,
                             next ? fmt::format("{:20}  {}", likeliest, prediction.rank) : likeliest);
    }
    return table;
}

std::string attentionTable(std::span<const AttentionRow> rows, std::span<const PromptToken> tokens) {
    std::string table = "Attention\nlayer  head  heaviest positions\n";
    for (const AttentionRow& row : rows) {
        std::vector<int> order(row.weights.size());
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, std::greater(), [&row](int index) { return row.weights[index]; });
        order.resize(std::min(order.size(), listedPositions));
        table += fmt::format("{:5} {:>5}", row.layer, row.head ? std::to_string(*row.head) : "mean");
        if (row.sink) {
            table += fmt::format("  {:3.0f}% (sink)", 100 * *row.sink);
        }
        for (const int index : order) {
            table += fmt::format("  {:3.0f}% {:20}", 100 * row.weights[index],
                                 fmt::format("{} {}", row.first + index, quotedToken(tokens[row.first + index])));
        }
        table.erase(table.find_last_not_of(' ') + 1) += '\n';
    }
    return table;
}

// Names the layers that were asked for and have no attention, with a line for each kind.
std::string noteOnLayersWithoutAttention(std::span<const LayerSummary> layers, std::optional<int> onlyLayer) {
    std::map<CacheKind, std::vector<int>> byKind;
    for (int layer = 0; layer < std::ssize(layers); ++layer) {
        if (!layers[layer].attends && layer == onlyLayer.value_or(layer)) {
            byKind[cacheKindOf(layers[layer])].push_back(layer);
        }
    }
    std::string note;
    for (const auto& [kind, numbers] : byKind) {
        note += fmt::format("There is no attention in the {} layer{} {}.\n",
                            kind == CacheKind::Recurrent ? "recurrent" : "feed-forward", numbers.size() > 1 ? "s" : "",
                            fmt::join(numbers, ", "));
    }
    return note;
}

std::string expertsTable(const ExpertRoutes& experts) {
    std::string table = experts.routes.empty() ? "" : "\nExperts\nlayer  expert and weight\n";
    for (int layer = 0; layer < experts.layerCount(); ++layer) {
        std::string row;
        for (const RoutedExpert& route : experts.of(layer)) {
            row += fmt::format("  {:4} {:.2f}", route.id, route.weight);
        }
        table += row.empty() ? "" : fmt::format("{:5}{}\n", layer, row);
    }
    return table;
}

OrderedJson expertsJson(const ExpertRoutes& experts) {
    OrderedJson layers = OrderedJson::array();
    for (int layer = 0; layer < experts.layerCount(); ++layer) {
        if (!experts.of(layer).empty()) {
            layers.push_back({{"layer", layer}});
            layers.back().update(routesJson(experts.of(layer)));
        }
    }
    return layers;
}

OrderedJson lensJson(std::span<const LensLayer> lens) {
    OrderedJson layers = OrderedJson::array();
    for (const auto& [prediction, residualNorm] : lens) {
        OrderedJson next;
        if (prediction.actual) {
            next = tokenJson(*prediction.actual);
            next["rank"] = prediction.rank;
        }
        layers.push_back({{"layer", layers.size()},
                          {"residual_norm", asPrinted(residualNorm)},
                          {"entropy", asPrinted(prediction.entropy)},
                          {"top", jsonListOf(prediction.top, tokenJson)},
                          {"next", std::move(next)}});
    }
    return layers;
}

OrderedJson attentionRowJson(const AttentionRow& row) {
    return {{"layer", row.layer},
            {"head", orNull(row.head)},
            {"first", row.first},
            {"weights", jsonListOf(row.weights, asPrinted)},
            {"sink", row.sink ? OrderedJson(asPrinted(*row.sink)) : OrderedJson()}};
}

std::string inspectionLine(int position, std::span<const PromptToken> prompt, const Findings& findings,
                           std::span<const AttentionRow> rows, std::span<const LayerSummary> layers) {
    const auto kindName = [](const LayerSummary& layer) { return nameOf(cacheKindOf(layer)); };
    const auto promptTokenJson = [](const PromptToken& token) {
        return OrderedJson{{"id", token.id}, {"text", token.label}};
    };
    return toLine({{"position", position},
                   {"tokens", jsonListOf(prompt, promptTokenJson)},
                   {"lens", lensJson(findings.lens)},
                   {"attention", jsonListOf(rows, attentionRowJson)},
                   {"experts", expertsJson(findings.experts)},
                   {"layer_kinds", jsonListOf(layers, kindName)},
                   {"fault", toJson(findings.fault)}});
}

}  // namespace

ExitCode runInspect(const Arguments& arguments) {
    if (!arguments.prompt && !arguments.messagesFile && !arguments.tokens) {
        throw Error("The prompt is missing. Give one of --prompt, --messages and --tokens.");
    }
    const Prompt prompt = requestOf(arguments).prompt;
    const bool isChat = std::holds_alternative<std::vector<Message>>(prompt);
    const InterruptScope interrupt;
    Client client;
    InspectionRequest request;
    client.load(
        arguments, {arguments.model, arguments.engine, isChat ? ModelParts::ChatTemplate : ModelParts::Tokenizer},
        interrupt.token(), [&](const ModelOpened& model) { request.wants = inspectionWantsOf(arguments, model); });
    if (isChat) {
        noteMissingTemplate(client.model());
    }
    const std::vector<PromptToken> tokens =
        client.resultOf<PromptLaidOut>(EncodePrompt{prompt}, interrupt.token()).layout.ownTokens;
    std::ranges::transform(tokens, std::back_inserter(request.tokens), &PromptToken::id);
    request.promptTokens = static_cast<int>(request.tokens.size());
    request.position = arguments.position.value_or(request.promptTokens - 1);
    if (request.position < 0 || request.position >= request.promptTokens) {
        throw Error("--position is {}, but the prompt has positions 0 to {}.", request.position,
                    request.promptTokens - 1);
    }

    const Findings findings = *client.resultOf<SharedFindings>(request, interrupt.token());
    const std::vector<AttentionRow> rows = attentionRowsOf(findings, arguments.head);
    if (arguments.json) {
        printResult(inspectionLine(request.position, tokens, findings, rows, client.model().layers));
    } else if (!findings.fault) {
        printResult(fmt::format(
            "The step that feeds in {} at position {}\n\n{}\n{}{}{}", quotedToken(tokens[request.position]),
            request.position, lensTable(findings.lens), rows.empty() ? "" : attentionTable(rows, tokens),
            noteOnLayersWithoutAttention(client.model().layers, arguments.layer), expertsTable(findings.experts)));
    }
    return findings.fault ? reportFault(*findings.fault) : ExitCode::Done;
}

}  // namespace kvscope
