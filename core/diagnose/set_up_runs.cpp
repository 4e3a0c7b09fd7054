#include "diagnose/set_up_runs.h"

#include "diagnose/logit_stream.h"
#include "engine/logprobs.h"
#include "error.h"
#include "utf8.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

namespace kvscope {
namespace {

constexpr int diffTopTokens = 5;

// Opens and starts one set-up. In a diff, its errors and notices say which of the two they are about.
class SetUpLoader {
public:
    // A tokenizer that is not needed only gives labels, so one that cannot be read does not stop the run.
    SetUpLoader(const SetUp& setUp, std::string heading, bool needsTokenizer, const SetUpListener& listener,
                const std::stop_token& stop)
        : options_(setUp.options), heading_(std::move(heading)), listener_(listener), stop_(stop) {
        headed([&] {
            validate(options_);
            const ModelPlaces places =
                locateModelPlaces(setUp.model, options_.adapter, ModelFiles::All, listener.onProgress, stop);
            model_ = openUncheckedWeights(places, stop);
            model_.weights = checkWeights(model_.spec, *model_.tensors);
            try {
                addTextParts(model_, places, ModelParts::Tokenizer, {});
            } catch (const Error& error) {
                if (needsTokenizer) {
                    throw;
                }
                notify(fmt::format("The run goes on without the tokenizer. {}", error.what()));
            }
        });
        for (const std::string& note : model_.notes) {
            notify(note);
        }
    }

    // Valid until `start`.
    const Model& model() const { return model_; }

    // Settles the context. Throws an Error if the text does not fit it, or the options do not suit the model.
    void fitTo(std::size_t tokens) {
        headed([&] {
            const int limit = model_.spec.maxContextTokens;
            if (std::cmp_greater(tokens, limit)) {
                throw Error(ErrorKind::PromptTooLong,
                            "The text has {} tokens, but {} was trained for at most {}. Give a shorter text.", tokens,
                            model_.name, limit);
            }
            if (options_.contextTokens == 0) {
                options_.contextTokens = std::min(std::max(static_cast<int>(tokens), pageTokens), limit);
            } else if (std::cmp_greater(tokens, options_.contextTokens)) {
                throw Error(ErrorKind::PromptTooLong,
                            "The text has {} tokens, but --ctx is {}. Raise it, or leave it out.", tokens,
                            options_.contextTokens);
            }
            Engine::check(model_, options_);
        });
    }

    Engine& start() {
        headed([&] { engine_ = std::make_unique<Engine>(std::move(model_), options_, listener_.onProgress, stop_); });
        engine_->onDeviceChanged = [this] { notifyOfPlacement(); };
        notifyOfPlacement();
        return *engine_;
    }

private:
    void headed(const std::function<void()>& work) const {
        throwIfCancelled(stop_);
        try {
            work();
        } catch (const Error& error) {
            throw Error(error.kind(), "{}{}", heading_, error.what());
        }
    }

    void notify(const std::string& text) const { listener_.onNotice(heading_ + text); }

    void notifyOfPlacement() const {
        const ModelSummary& summary = engine_->summary();
        if (!summary.deviceFallback.empty()) {
            notify("Running on the CPU. " + summary.deviceFallback);
        }
        if (!summary.placement.empty()) {
            notify(summary.placement);
        }
    }

    EngineOptions options_;
    std::string heading_;
    const SetUpListener& listener_;
    std::stop_token stop_;
    Model model_;
    std::unique_ptr<Engine> engine_;
};

std::vector<TokenId> checkedIdsOf(const TextOrIds& input, const Model& model) {
    std::vector<TokenId> ids;
    if (const auto* text = std::get_if<std::string>(&input); text == nullptr) {
        ids = std::get<std::vector<TokenId>>(input);
    } else if (!model.tokenizer) {
        throw Error("{} has no tokenizer, so it can take token ids only.", model.name);
    } else if (!text->empty()) {
        requireUtf8(*text, "The text");
        ids = model.tokenizer->encodeCompletion(*text);
    }
    if (ids.empty()) {
        throw Error("The text has no tokens. Give a longer one.");
    }
    const auto bad = std::ranges::find_if(ids, [&](TokenId id) { return id < 0 || id >= model.spec.vocabulary; });
    if (bad != ids.end()) {
        const bool hasName = model.tokenizer && model.tokenizer->hasToken(*bad);
        throw Error("The token at position {} has id {}{}, but {} has ids from 0 to {}. Take that token out, or check "
                    "that it comes from this model.",
                    bad - ids.begin(), *bad, hasName ? fmt::format(" ({:?})", model.tokenizer->labelOf(*bad)) : "",
                    model.name, model.spec.vocabulary - 1);
    }
    return ids;
}

LabelledTokens withLabels(std::vector<TokenId> ids, const Model& model) {
    LabelledTokens tokens{std::move(ids)};
    if (model.tokenizer) {
        tokens.labels.reserve(tokens.ids.size());
        for (const TokenId id : tokens.ids) {
            tokens.labels.push_back(model.tokenizer->labelOf(id));
        }
    }
    return tokens;
}

// Control tokens and ids without a token are passed over, because fine-tuning renames the former, and a conversion to
// GGUF makes up names for the latter. An added token may decode differently after a conversion, as DeepSeek's "õ" does,
// and is the same token if both tokenizers encode one of its spellings to it.
bool isSameToken(const Tokenizer& first, const Tokenizer& second, TokenId id) {
    const auto isText = [id](const Tokenizer& tokenizer) { return tokenizer.hasToken(id) && !tokenizer.isControl(id); };
    const auto bothEncode = [&](const std::string& spelling) {
        return first.encode(spelling) == std::vector{id} && second.encode(spelling) == std::vector{id};
    };
    return !isText(first) || !isText(second) || first.bytesOf(id) == second.bytesOf(id) ||
           bothEncode(first.labelOf(id)) || bothEncode(second.labelOf(id));
}

void requireSameVocabulary(const Model& first, const Model& second) {
    const auto refuse = [&](const std::string& difference) {
        throw Error("{} and {} have different vocabularies: {}. Only models with the same tokens can be compared.",
                    first.name + (first.adapterName.empty() ? "" : " with " + first.adapterName),
                    second.name + (second.adapterName.empty() ? "" : " with " + second.adapterName), difference);
    };
    if (first.spec.vocabulary != second.spec.vocabulary) {
        refuse(fmt::format("the first has {} tokens and the second has {}", first.spec.vocabulary,
                           second.spec.vocabulary));
    }
    for (TokenId id = 0; first.tokenizer && second.tokenizer && id < first.spec.vocabulary; ++id) {
        if (!isSameToken(*first.tokenizer, *second.tokenizer, id)) {
            refuse(fmt::format("id {} is {:?} in the first and {:?} in the second", id, first.tokenizer->labelOf(id),
                               second.tokenizer->labelOf(id)));
        }
    }
}

// With weights w = exp(logit - highest) and their sums Z, the KL is Σ w₁ (log w₁ - log w₂) / Z₁ + log(Z₂ / Z₁). Both
// terms are exactly 0 for equal rows. Even the exponentials are doubles, since a float's rounding would be as large as
// the KL between two devices.
PositionDiff diffOfRows(const Model& model, std::span<const float> first, std::span<const float> second) {
    const double firstHighest = std::ranges::max(first);
    const double secondHighest = std::ranges::max(second);
    double firstSum = 0;
    double secondSum = 0;
    double weightedGaps = 0;
    for (std::size_t id = 0; id < first.size(); ++id) {
        const double firstLog = first[id] - firstHighest;
        const double secondLog = second[id] - secondHighest;
        const double weight = std::exp(firstLog);
        firstSum += weight;
        secondSum += std::exp(secondLog);
        weightedGaps += weight * (firstLog - secondLog);
    }
    return {std::max(0.0, weightedGaps / firstSum + std::log(secondSum / firstSum)),
            likeliestTokensOf(model, first, firstHighest + std::log(firstSum), diffTopTokens),
            likeliestTokensOf(model, second, secondHighest + std::log(secondSum), diffTopTokens)};
}

void addFigures(SetUpDiff& diff) {
    for (int position = 0; position < std::ssize(diff.positions); ++position) {
        diff.meanKl += diff.positions[position].kl;
        if (diff.positions[position].topTokensAgree()) {
            ++diff.topAgreement;
        } else if (!diff.firstDisagreement) {
            diff.firstDisagreement = position;
        }
    }
    diff.meanKl /= static_cast<double>(diff.positions.size());
    diff.topAgreement /= static_cast<double>(diff.positions.size());
}

Progress progressAt(std::size_t position, const LabelledTokens& tokens) {
    return {fmt::format("Token {} of {}", position + 1, tokens.ids.size())};
}

}  // namespace

TextScore scoreText(const ScoreText& command, const SetUpListener& listener, const std::stop_token& stop) {
    SetUpLoader loader(command.setUp, "", std::holds_alternative<std::string>(command.text), listener, stop);
    std::vector<TokenId> ids = checkedIdsOf(command.text, loader.model());
    if (ids.size() == 1) {
        throw Error("The text has only one token, and nothing predicts the first. Give at least two.");
    }
    loader.fitTo(ids.size());
    TextScore score{withLabels(std::move(ids), loader.model())};
    Engine& engine = loader.start();

    PromptScorer scorer(engine.model(), score.tokens.ids, 0);
    LogitStream stream(engine, score.tokens.ids, stop);
    int position = 0;
    for (std::span row = stream.next(); !row.empty(); row = stream.next()) {
        listener.onProgress(progressAt(position, score.tokens));
        scorer.add(position++, row);
    }
    score.run = stream.finish();
    if (score.run.fault) {
        return score;
    }
    const PromptLogprobs scored = scorer.take();
    for (const PositionLogprobs& logprobs : std::span(scored.positions).subspan(1)) {
        score.logprobs.push_back(logprobs.token.logprob);
        score.meanLogprob += logprobs.token.logprob;
    }
    score.meanLogprob /= static_cast<double>(score.logprobs.size());
    score.perplexity = std::exp(-score.meanLogprob);
    return score;
}

SetUpDiff diffSetUps(const DiffSetUps& command, const SetUpListener& listener, const std::stop_token& stop) {
    SetUpLoader first(command.first, "First run: ", std::holds_alternative<std::string>(command.text), listener, stop);
    std::vector<TokenId> ids = checkedIdsOf(command.text, first.model());
    first.fitTo(ids.size());
    SetUpLoader second(command.second, "Second run: ", false, listener, stop);
    requireSameVocabulary(first.model(), second.model());
    second.fitTo(ids.size());
    SetUpDiff diff{withLabels(std::move(ids), first.model())};
    Engine& firstEngine = first.start();
    Engine& secondEngine = second.start();

    LogitStream firstStream(firstEngine, diff.tokens.ids, stop);
    LogitStream secondStream(secondEngine, diff.tokens.ids, stop);
    for (std::span firstRow = firstStream.next(); !firstRow.empty(); firstRow = firstStream.next()) {
        const std::span secondRow = secondStream.next();
        if (secondRow.empty()) {
            break;
        }
        listener.onProgress(progressAt(diff.positions.size(), diff.tokens));
        diff.positions.push_back(diffOfRows(firstEngine.model(), firstRow, secondRow));
    }
    diff.first = firstStream.finish();
    diff.second = secondStream.finish();
    if (diff.first.fault || diff.second.fault) {
        diff.positions.clear();
    } else {
        addFigures(diff);
    }
    return diff;
}

}  // namespace kvscope
