// `inspect`: attention and the logit lens for one token of a prompt.
#include "commands.h"
#include "console.h"
#include "engine_io.h"
#include "error.h"
#include "inspect/inspector.h"
#include "platform/interrupt.h"
#include "protocol/json_values.h"

#include <numeric>

namespace kvscope {
namespace {

constexpr std::size_t listedPositions = 4;

struct AttentionRow {
    int layer = 0;
    std::optional<int> head;  // empty for their mean
    int first = 0;
    std::span<const float> weights;
};

// Before the weights are loaded.
InspectionWants inspectionWantsOf(const Arguments& arguments, const Model& model) {
    const auto requireBelow = [&model](const char* noun, std::optional<int> value, std::ptrdiff_t count) {
        if (value && (*value < 0 || *value >= count)) {
            throw Error("--{0} is {1}, but {2} has {0}s 0 to {3}.", noun, *value, model.name, count - 1);
        }
    };
    requireBelow("layer", arguments.layer, std::ssize(model.spec.layers));
    requireBelow("head", arguments.head, model.spec.heads);
    InspectionWants wants{.attentionMeans = !arguments.layer, .lens = true};
    for (int layer = 0; layer < std::ssize(model.spec.layers); ++layer) {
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
                rows.push_back({layer, head, attention.first, attention.heads[head]});
            }
        }
        if (!onlyHead) {
            rows.push_back({layer, std::nullopt, attention.first, attention.mean});
        }
    }
    return rows;
}

std::string inspectedLabelOf(TokenId id, const Model& model) {
    return model.tokenizer ? model.tokenizer->labelOf(id) : "";
}

// In quotes and with JSON's escapes, so that a row stays one line.
std::string quotedToken(TokenId id, const Model& model) {
    return model.tokenizer ? OrderedJson(model.tokenizer->labelOf(id)).dump() : fmt::format("<id {}>", id);
}

std::string lensTable(std::span<const LensLayer> lens, const Model& model) {
    const std::optional<ScoredToken>& next = lens.front().prediction.actual;
    std::string table =
        fmt::format("Logit lens\nlayer   residual  entropy    prob  {}\n",
                    next ? fmt::format("{:20}  rank of {}", "likeliest", quotedToken(next->id, model)) : "likeliest");
    for (std::size_t layer = 0; layer < lens.size(); ++layer) {
        const Prediction& prediction = lens[layer].prediction;
        const std::string likeliest = quotedToken(prediction.top.front().id, model);
        table += fmt::format("{:5} {:10.1f} {:8.2f} {:6.1f}%  {}\n", layer, lens[layer].residualNorm,
                             prediction.entropy, 100 * prediction.top.front().probability,
                             next ? fmt::format("{:20}  {}", likeliest, prediction.rank) : likeliest);
    }
    return table;
}

std::string attentionTable(std::span<const AttentionRow> rows, std::span<const TokenId> tokens, const Model& model) {
    std::string table = "Attention\nlayer  head  heaviest positions\n";
    for (const AttentionRow& row : rows) {
        std::vector<int> order(row.weights.size());
        std::iota(order.begin(), order.end(), 0);
        std::ranges::stable_sort(order, std::greater(), [&row](int index) { return row.weights[index]; });
        order.resize(std::min(order.size(), listedPositions));
        table += fmt::format("{:5} {:>5}", row.layer, row.head ? std::to_string(*row.head) : "mean");
        for (const int index : order) {
            table +=
                fmt::format("  {:3.0f}% {:20}", 100 * row.weights[index],
                            fmt::format("{} {}", row.first + index, quotedToken(tokens[row.first + index], model)));
        }
        table.erase(table.find_last_not_of(' ') + 1) += '\n';
    }
    return table;
}

OrderedJson lensJson(std::span<const LensLayer> lens) {
    OrderedJson layers = OrderedJson::array();
    for (const auto& [prediction, residualNorm] : lens) {
        OrderedJson top = OrderedJson::array();
        for (const ScoredToken& token : prediction.top) {
            top.push_back(toJson(token));
        }
        OrderedJson next;
        if (prediction.actual) {
            next = toJson(*prediction.actual);
            next["rank"] = prediction.rank;
        }
        layers.push_back({{"layer", layers.size()},
                          {"residual_norm", asPrinted(residualNorm)},
                          {"entropy", asPrinted(prediction.entropy)},
                          {"top", std::move(top)},
                          {"next", std::move(next)}});
    }
    return layers;
}

std::string inspectionLine(const InspectionRequest& request, const Findings& findings,
                           std::span<const AttentionRow> rows, const Model& model) {
    OrderedJson tokens = OrderedJson::array();
    for (const TokenId id : request.tokens) {
        tokens.push_back({{"id", id}, {"text", inspectedLabelOf(id, model)}});
    }
    OrderedJson attention = OrderedJson::array();
    for (const AttentionRow& row : rows) {
        std::vector<double> weights(row.weights.size());
        std::ranges::transform(row.weights, weights.begin(), asPrinted);
        attention.push_back(
            {{"layer", row.layer}, {"head", orNull(row.head)}, {"first", row.first}, {"weights", weights}});
    }
    return toLine({{"position", request.position},
                   {"tokens", std::move(tokens)},
                   {"lens", lensJson(findings.lens)},
                   {"attention", std::move(attention)},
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
    Model opened = openModelOf(arguments, isChat ? ModelParts::ChatTemplate : ModelParts::Tokenizer, interrupt.token());
    InspectionRequest request{.wants = inspectionWantsOf(arguments, opened)};
    const auto engine = startEngine(std::move(opened), arguments.engine, interrupt.token());
    const Model& model = engine->model();
    if (isChat) {
        noteMissingTemplate(*engine);
    }
    if (arguments.tokens) {
        request.tokens = *arguments.tokens;
    } else {
        const ContextWindow context(model, prompt, engine->options().contextTokens, arguments.engine.onFull, printNote);
        request.tokens.assign(context.tokens().begin(), context.tokens().end());
    }
    request.promptTokens = static_cast<int>(request.tokens.size());
    request.position = arguments.position.value_or(request.promptTokens - 1);
    if (request.position < 0 || request.position >= request.promptTokens) {
        throw Error("--position is {}, but the prompt has positions 0 to {}.", request.position,
                    request.promptTokens - 1);
    }

    Findings findings = Inspector(*engine).inspect(request, interrupt.token());
    if (findings.fault && engine->recoverOnCpu(*findings.fault)) {
        noteFallback(*engine);
        findings = Inspector(*engine).inspect(request, interrupt.token());
    }
    const std::vector<AttentionRow> rows = attentionRowsOf(findings, arguments.head);
    if (arguments.json) {
        printResult(inspectionLine(request, findings, rows, model));
    } else if (!findings.fault) {
        printResult(fmt::format("The step that feeds in {} at position {}\n\n{}\n{}",
                                quotedToken(request.tokens[request.position], model), request.position,
                                lensTable(findings.lens, model), attentionTable(rows, request.tokens, model)));
    }
    return findings.fault ? reportFault(*findings.fault) : ExitCode::Done;
}

}  // namespace kvscope
