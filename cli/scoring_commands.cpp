// `score` and `diff`: how likely a text is, and what another set-up changes about each of its predictions.
#include "answer_notes.h"
#include "client.h"
#include "commands.h"
#include "error.h"
#include "platform/input_stream.h"
#include "platform/interrupt.h"
#include "protocol/json_values.h"
#include "protocol/scoring.h"
#include "text_encoding.h"
#include "units.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace kvscope {
namespace {

constexpr std::uint64_t maxScoredTextBytes = 16 << 20;  // several million tokens, which is more than any context
constexpr std::size_t worstPositionCount = 5;

// The text is kept as it is, apart from its encoding, because every character changes the tokens.
TextOrIds textOrIdsOf(const Arguments& arguments) {
    if (arguments.tokens) {
        return *arguments.tokens;
    }
    if (!arguments.textFile) {
        throw Error("The text is missing. Give --text FILE or --tokens 1,2,3.");
    }
    InputStream input(*arguments.textFile);
    std::string bytes;
    while (!input.hasEnded()) {
        input.read(bytes, std::chrono::seconds(1));
        if (bytes.size() > maxScoredTextBytes) {
            throw Error("{} is larger than the {} that a text may have. Give a part that fits the model's context.",
                        input.name(), formatBytes(maxScoredTextBytes));
        }
    }
    std::string text = decodeText(std::move(bytes), input.name());
    if (text.empty()) {
        throw Error("{} is empty. Give a text.", input.name());
    }
    if (text.find('\r') != std::string::npos) {
        printNote("The text has carriage returns, as in Windows line endings. The model reads them too, so the result "
                  "differs from that of the same text with LF line endings.");
    }
    return text;
}

SetUp secondSetUpOf(const Arguments& arguments) {
    if (!arguments.versus) {
        throw Error("The word versus is missing. Put it after the first run's options, and then what the second run "
                    "changes, as in `kvscope-cli diff -m MODEL --text FILE versus --chunk 1`.");
    }
    const VersusArguments& versus = *arguments.versus;
    OptionValues values{arguments.engine};
    if (versus.options.contains("device") || versus.options.contains("split")) {
        // Both say where the layers go, so either one replaces both.
        values.engine.device = EngineOptions().device;
        values.engine.split.clear();
    }
    if (versus.dropsAdapter) {
        if (values.engine.adapter.empty()) {
            throw Error("--no-lora takes away the first run's --lora, but it has none. If its -m names an adapter, "
                        "give the base model with -m after versus.");
        }
        values.engine.adapter.clear();
    }
    try {
        for (const auto& [flag, text] : versus.options) {
            optionWithFlag(flag).read(values, text, "--" + flag);
        }
        validate(values.engine);
    } catch (const Error& error) {
        throw Error("Second run: {}", error.what());
    }
    return {versus.model.value_or(arguments.model), values.engine};
}

// Returns the indices of the few highest costs above 0, the highest first, and the earliest among equals.
std::vector<std::size_t> costliestOf(const std::vector<double>& costs) {
    std::vector<std::size_t> order(costs.size());
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [&costs](std::size_t index) { return costs[index] <= 0; });
    std::ranges::stable_sort(order, std::greater(), [&costs](std::size_t index) { return costs[index]; });
    order.resize(std::min(order.size(), worstPositionCount));
    return order;
}

std::vector<double> klsOf(const SetUpDiff& diff) {
    std::vector<double> kls(diff.positions.size());
    std::ranges::transform(diff.positions, kls.begin(), &PositionDiff::kl);
    return kls;
}

// JSON's escapes keep a table's row on one line.
std::string shownToken(const LabelledTokens& tokens, TokenId id, const std::string& label) {
    return tokens.labels.empty() || label.empty() ? fmt::format("<id {}>", id) : OrderedJson(label).dump();
}

std::string shownTokenAt(const LabelledTokens& tokens, std::size_t position) {
    return shownToken(tokens, tokens.ids[position], tokens.labels.empty() ? "" : tokens.labels[position]);
}

std::string setUpText(const SetUpRun& run) {
    const ModelSummary& model = run.model;
    return fmt::format("{}{} on {}: weights {} ({}), cache {}", model.name,
                       model.adapterName.empty() ? "" : " with " + model.adapterName, model.deviceId,
                       formatBytes(model.weightBytes), model.weightTypes, formatBytes(run.cacheBytes));
}

OrderedJson setUpJson(const SetUpRun& run) {
    const ModelSummary& model = run.model;
    return {{"model", model.name},
            {"adapter", model.adapterName.empty() ? OrderedJson() : OrderedJson(model.adapterName)},
            {"device", model.deviceId},
            {"weight_bytes", model.weightBytes},
            {"cache_bytes", run.cacheBytes},
            {"fault", toJson(run.fault)}};
}

std::string textScoreLine(const TextScore& score) {
    const auto figure = [&score](OrderedJson value) { return score.run.fault ? OrderedJson() : std::move(value); };
    OrderedJson line{{"perplexity", figure(score.perplexity)},
                     {"mean_logprob", figure(score.meanLogprob)},
                     {"logprobs", jsonListOf(score.logprobs, asPrinted)},
                     {"tokens", score.tokens.ids}};
    line.update(setUpJson(score.run));
    return toLine(line);
}

std::string textScoreSummary(const TextScore& score) {
    std::string text = fmt::format("{}\nPerplexity {:.4f} over {} of {} tokens, with a mean logprob of {:.4f} nats.\n",
                                   setUpText(score.run), score.perplexity, score.logprobs.size(),
                                   score.tokens.ids.size(), score.meanLogprob);
    std::vector<double> surprises(score.logprobs.size());
    std::ranges::transform(score.logprobs, surprises.begin(), std::negate());
    text += "\nLeast likely tokens\nposition   logprob  token\n";
    for (const std::size_t index : costliestOf(surprises)) {
        text +=
            fmt::format("{:8} {:9.3f}  {}\n", index + 1, score.logprobs[index], shownTokenAt(score.tokens, index + 1));
    }
    return text;
}

std::string setUpDiffLine(const SetUpDiff& diff) {
    const std::optional<Fault>& fault = diff.first.fault ? diff.first.fault : diff.second.fault;
    const auto figure = [&fault](OrderedJson value) { return fault ? OrderedJson() : std::move(value); };
    const auto worstJson = [&diff](std::size_t index) {
        const PositionDiff& position = diff.positions[index];
        return OrderedJson{{"position", index},
                           {"kl", position.kl},
                           {"first_top", jsonListOf(position.firstTop, tokenJson)},
                           {"second_top", jsonListOf(position.secondTop, tokenJson)}};
    };
    const std::vector<double> kls = klsOf(diff);
    return toLine({{"mean_kl", figure(diff.meanKl)},
                   {"top1_agreement", figure(diff.topAgreement)},
                   {"first_disagreement", orNull(diff.firstDisagreement)},
                   {"kl", kls},
                   {"top1_agrees", jsonListOf(diff.positions, &PositionDiff::topTokensAgree)},
                   {"tokens", diff.tokens.ids},
                   {"worst", jsonListOf(costliestOf(kls), worstJson)},
                   {"first", setUpJson(diff.first)},
                   {"second", setUpJson(diff.second)},
                   {"fault", toJson(fault)}});
}

std::string setUpDiffSummary(const SetUpDiff& diff) {
    std::string text = fmt::format("First:  {}\nSecond: {}\n", setUpText(diff.first), setUpText(diff.second));
    text += fmt::format("Mean KL {:.4g} nats. The top tokens agree at {} of {} positions ({:.1f}%){}.\n", diff.meanKl,
                        std::ranges::count_if(diff.positions, &PositionDiff::topTokensAgree), diff.positions.size(),
                        100 * diff.topAgreement,
                        diff.firstDisagreement ? fmt::format(", and first differ at {}", *diff.firstDisagreement) : "");
    const std::vector<std::size_t> worst = costliestOf(klsOf(diff));
    if (worst.empty()) {
        return text + "The two runs give the same probabilities at every position.\n";
    }
    const auto prediction = [&diff](const ScoredToken& top) {
        return fmt::format("{:5.1f}% {}", 100 * top.probability, shownToken(diff.tokens, top.id, top.label));
    };
    text += fmt::format("\nWorst positions\nposition         KL  {:18} {:25} second predicts\n", "after the token",
                        "first predicts");
    for (const std::size_t index : worst) {
        const PositionDiff& position = diff.positions[index];
        text += fmt::format("{:8} {:10.4g}  {:18} {:25} {}\n", index, position.kl, shownTokenAt(diff.tokens, index),
                            prediction(position.firstTop.front()), prediction(position.secondTop.front()));
    }
    return text;
}

void noteFaultOf(const SetUpRun& run, const std::string& heading) {
    if (run.fault) {
        printNote(heading + describeInFull(*run.fault));
        noteCapture(run.capture);
    }
}

}  // namespace

ExitCode runScore(const Arguments& arguments) {
    ScoreText command{textOrIdsOf(arguments), {arguments.model, arguments.engine}};
    const InterruptScope interrupt;
    const auto score = Client().resultOf<SharedTextScore>(std::move(command), interrupt.token());
    noteFaultOf(score->run, "");
    if (arguments.json || !score->run.fault) {
        printResult(arguments.json ? textScoreLine(*score) : textScoreSummary(*score));
    }
    return score->run.fault ? ExitCode::Fault : ExitCode::Done;
}

ExitCode runDiff(const Arguments& arguments) {
    SetUp second = secondSetUpOf(arguments);  // before the text, which may keep a user typing
    DiffSetUps command{textOrIdsOf(arguments), {arguments.model, arguments.engine}, std::move(second)};
    const InterruptScope interrupt;
    const auto diff = Client().resultOf<SharedSetUpDiff>(std::move(command), interrupt.token());
    noteFaultOf(diff->first, "First run: ");
    noteFaultOf(diff->second, "Second run: ");
    const bool hasFault = diff->first.fault || diff->second.fault;
    if (arguments.json || !hasFault) {
        printResult(arguments.json ? setUpDiffLine(*diff) : setUpDiffSummary(*diff));
    }
    return hasFault ? ExitCode::Fault : ExitCode::Done;
}

}  // namespace kvscope
