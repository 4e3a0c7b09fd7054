#include "remote/remote_comparison.h"

#include "diagnose/distribution_distance.h"
#include "protocol/json_values.h"
#include "remote/remote_request.h"
#include "step.h"
#include "text/tokenizer/characters.h"
#include "utf8.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

namespace kvscope {
namespace {

constexpr int comparedAlternatives = 5;     // the most that OpenAI's completions give
constexpr float leastComparedLogprob = -3;  // rounding moves unlikely tokens further, and they matter less
constexpr std::size_t mostProbeTokens = 4;

// A server's greedy answer.
struct ToldAnswer {
    Answer answer;
    std::vector<PositionLogprobs> positions;
};

std::string quotedPieces(const SpelledPrompt& prompt, std::size_t from) {
    std::string text;
    for (std::size_t index = from; index < std::min(from + 6, prompt.pieces.size()); ++index) {
        text += replaceInvalidUtf8(prompt.pieces[index], byteTokenName);
    }
    return text.empty() ? "nothing" : OrderedJson(text).dump();
}

class RemoteComparer {
public:
    RemoteComparer(const RunRequest& local, const RunRequest& remote, const RemoteComparisonPlan& plan)
        : local_(local), remote_(remote), plan_(plan), result_{.tolerance = plan.tolerance} {}

    RemoteComparison run() {
        const SpelledPrompt ours = spellWith(local_, {plan_.prompt});
        ToldAnswer told = ask(plan_.prompt, plan_.answerTokens);
        const std::optional<std::vector<TokenId>> theirs = theirIds(told.answer.promptTokens);
        result_.promptTokens = static_cast<int>(ours.ids.size());
        const bool isReadable = theirs && comparePrompts(ours, *theirs);
        if (!theirs) {
            compareCounts(told.answer.promptTokens);
        }
        // The answer is scored after the server's own prompt, so that another template does not hide the weights.
        const std::vector<TokenId>& prompt = isReadable ? *theirs : ours.ids;
        if (result_.promptDiffers && !isReadable) {
            return result_;
        }
        // A server's parser swallows the markers of reasoning and of tool calls. A plain completion has no parser.
        if (isConversation(plan_.prompt) && (told.answer.thought || !told.answer.toolCalls.empty())) {
            told = ask(prompt, plan_.answerTokens);
        }
        if (told.positions.empty()) {
            throw Error("The server gave no logprobs, so there is nothing to compare. Check that it allows them, or "
                        "try a prompt with a longer answer.");
        }
        result_.tokens = idsOf(told.positions);
        result_.errors = errorsOf(prompt, result_.tokens, told.positions);
        judgeAnswer(prompt, told.positions);
        return result_;
    }

private:
    static SpelledPrompt spellWith(const RunRequest& engine, SpellPrompt command) {
        SpelledPrompt spelled;
        engine(std::move(command), [&spelled](Event& event) {
            if (auto* given = std::get_if<SpelledPrompt>(&event.content)) {
                spelled = std::move(*given);
            }
        });
        return spelled;
    }

    ToldAnswer ask(const Prompt& prompt, int tokens) const {
        ToldAnswer told;
        bool hasGap = false;
        const AnswerOptions options{
            .sampling = {.temperature = 0}, .maxTokens = tokens, .logprobs = comparedAlternatives};
        const auto onEvent = [&](Event& event) {
            if (auto* delta = std::get_if<AnswerDelta>(&event.content)) {
                hasGap = hasGap || !delta->logprobs || std::isnan(delta->logprobs->token.logprob);
                if (!hasGap) {
                    told.positions.push_back(std::move(*delta->logprobs));
                }
            } else if (auto* answer = std::get_if<Answer>(&event.content)) {
                told.answer = std::move(*answer);
            }
        };
        try {
            remote_(Generate{.prompt = prompt, .options = options, .isInspected = false, .givesDeltas = true}, onEvent);
        } catch (const Error&) {
            if (!isConversation(prompt) || !prompt.variables.contains("tools")) {
                throw;
            }
            // llama.cpp streams no logprobs beside tools, so its tokens for the prompt are sent instead.
            return ask(spellWith(remote_, {prompt}).ids, tokens);
        }
        if (told.answer.error) {
            throw Error("{}", *told.answer.error);
        }
        if (told.answer.finish == Finish::Cancelled) {
            throw Cancelled();
        }
        return told;
    }

    // The count is of the prompt that was really answered, so ids that disagree with it are not used.
    std::optional<std::vector<TokenId>> theirIds(int count) const {
        try {
            std::vector<TokenId> ids = spellWith(remote_, {plan_.prompt}).ids;
            if (!ids.empty() && (count == noValue || count == std::ssize(ids))) {
                return ids;
            }
            return std::nullopt;
        } catch (const Error&) {
            return std::nullopt;  // the server has no route for this
        }
    }

    void diverge(int position, const char* cause, const std::string& sentences) {
        if (!result_.firstDivergence) {
            result_.firstDivergence = position;
            result_.cause = cause;
        }
        say(sentences);
    }

    void say(const std::string& sentences) { result_.summary += (result_.summary.empty() ? "" : " ") + sentences; }

    // Returns whether our tokenizer has all of their ids.
    bool comparePrompts(const SpelledPrompt& ours, const std::vector<TokenId>& ids) {
        result_.promptCheck = RemoteComparison::PromptCheck::Tokens;
        result_.remotePromptTokens = static_cast<int>(ids.size());
        result_.promptDiffers = ids != ours.ids;
        if (!result_.promptDiffers) {
            say(fmt::format("The prompt has the same {} tokens on both sides.", ids.size()));
            return true;
        }
        const auto position = static_cast<int>(std::ranges::mismatch(ids, ours.ids).in1 - ids.begin());
        SpelledPrompt theirs;
        try {
            theirs = spellWith(local_, {ids});
        } catch (const Error&) {
            diverge(position, "different_tokenizer",
                    "The server's prompt has ids that this model lacks, so it runs another model.");
            return false;
        }
        const auto isWithoutFirst = [](const std::vector<TokenId>& longer, const std::vector<TokenId>& shorter) {
            return longer.size() == shorter.size() + 1 &&
                   std::equal(shorter.begin(), shorter.end(), longer.begin() + 1);
        };
        const char* cause = "different_template";
        const char* advice = "It uses another chat template, or gives it other variables.";
        if (isWithoutFirst(ids, ours.ids)) {
            const bool isDouble = ids.size() > 1 && ids[0] == ids[1];
            cause = isDouble ? "double_bos" : "extra_bos";
            advice = isDouble ? "It has the BOS twice: its tokenizer adds one to a prompt that has one."
                              : "It puts a BOS before the prompt, which this model does not use.";
        } else if (isWithoutFirst(ours.ids, ids)) {
            cause = "missing_bos";
            advice = "It leaves out the prompt's first token, the BOS.";
        } else if (!isConversation(plan_.prompt) || theirs.text == spellWith(local_, {ours.ids}).text) {
            cause = "different_tokenizer";
            advice = "It splits the text into other tokens: check its tokenizer, and that it runs this model.";
        }
        diverge(position, cause,
                fmt::format("The prompts first differ at position {}, where the server has {} and KVScope has {}. {}",
                            position, quotedPieces(theirs, position), quotedPieces(ours, position), advice));
        return true;
    }

    void compareCounts(int count) {
        if (count == noValue) {
            say("The server tells nothing of its prompt.");
            return;
        }
        result_.promptCheck = RemoteComparison::PromptCheck::Count;
        result_.remotePromptTokens = count;
        result_.promptDiffers = count != result_.promptTokens;
        if (!result_.promptDiffers) {
            say(fmt::format("The prompt has {} tokens on both sides, but the server does not tell which.", count));
            return;
        }
        const bool isOneMore = count == result_.promptTokens + 1;
        const bool isTemplate = !isOneMore && isConversation(plan_.prompt);
        diverge(0,
                isOneMore    ? "double_bos"
                : isTemplate ? "different_template"
                             : "different_tokenizer",
                fmt::format("The server's prompt has {} tokens and KVScope's has {}, but the server does not tell "
                            "which. The likeliest cause is {}.",
                            count, result_.promptTokens,
                            isOneMore    ? "a second BOS"
                            : isTemplate ? "another chat template"
                                         : "another tokenizer"));
    }

    std::optional<TokenId> ownIdOf(const TokenLogprob& token) const {
        try {
            if (token.id != noValue) {
                // llama.cpp reports the tokens of one character as a single token, with the id of the last.
                const std::string piece = spellWith(local_, {std::vector{token.id}}).pieces.front();
                const bool isMerged =
                    token.bytes.size() > piece.size() && !piece.empty() && token.bytes.ends_with(piece);
                return isMerged ? std::nullopt : std::optional(token.id);
            }
            if (token.bytes.find("\uFFFD") != std::string::npos) {
                return std::nullopt;  // it stands for some part of a character
            }
            // Some tokenizers put a space before a text, which the line break then takes.
            for (const std::string& text : {token.bytes, '\n' + token.bytes}) {
                const SpelledPrompt spelled = spellWith(local_, {text, false});
                if (!spelled.ids.empty() && spelled.pieces.back() == token.bytes) {
                    return spelled.ids.back();
                }
            }
            return std::nullopt;
        } catch (const Error&) {
            return std::nullopt;  // an id that we lack, or part of a character
        }
    }

    // Stops at the first token that is not certainly one of ours, since every later one depends on it.
    std::vector<TokenId> idsOf(const std::vector<PositionLogprobs>& positions) const {
        std::vector<TokenId> ids;
        for (const PositionLogprobs& position : positions) {
            const std::optional<TokenId> id = ownIdOf(position.token);
            if (!id) {
                break;
            }
            ids.push_back(*id);
        }
        return ids;
    }

    // The largest difference in logprob, over the chosen token and the server's likely alternatives.
    double logprobError(const PositionLogprobs& theirs, const PositionLogprobs& ours) const {
        double worst = std::abs(theirs.token.logprob - ours.token.logprob);
        for (const TokenLogprob& token : theirs.alternatives) {
            const std::optional<TokenId> id = token.logprob >= leastComparedLogprob ? ownIdOf(token) : std::nullopt;
            if (!id || ours.alternatives.empty()) {
                continue;
            }
            // Our logprob of a token that is not among our alternatives is at most that of the last one.
            const auto own = std::ranges::find(ours.alternatives, *id, &TokenLogprob::id);
            worst = std::max<double>(worst, own != ours.alternatives.end()
                                                ? std::abs(token.logprob - own->logprob)
                                                : token.logprob - ours.alternatives.back().logprob);
        }
        return worst;
    }

    // Our engine reads the server's tokens as a prompt, so a near tie that it would break otherwise changes nothing.
    std::vector<double> errorsOf(std::vector<TokenId> ids, const std::vector<TokenId>& answer,
                                 const std::vector<PositionLogprobs>& theirs) {
        const std::size_t first = ids.size();
        ids.insert(ids.end(), answer.begin(), answer.end());
        std::vector<PositionLogprobs> ours;
        const AnswerOptions options{.maxTokens = 1, .logprobs = mostTopCandidates, .scoresPrompt = true};
        local_(Generate{.prompt = ids, .options = options, .isInspected = false}, [&](Event& event) {
            if (auto* scored = std::get_if<PromptLogprobs>(&event.content)) {
                ours = std::move(scored->positions);
            } else if (const auto* ended = std::get_if<Answer>(&event.content); ended && ended->fault) {
                result_.fault = ended->fault;
            } else if (ended != nullptr && ended->error) {
                throw Error("{}", *ended->error);
            } else if (ended != nullptr && ended->finish == Finish::Cancelled) {
                throw Cancelled();
            }
        });
        std::vector<double> errors;
        for (std::size_t index = first; index < ours.size(); ++index) {
            errors.push_back(logprobError(theirs[index - first], ours[index]));
        }
        return errors;
    }

    // A prompt of one token attends only to itself, so neither RoPE nor a window changes what follows it.
    std::optional<double> errorWithoutPositions(const std::vector<TokenId>& prompt) {
        std::set<TokenId> probes;
        for (auto id = prompt.rbegin(); id != prompt.rend() && probes.size() < mostProbeTokens; ++id) {
            probes.insert(*id);
        }
        std::optional<double> worst;
        try {
            for (const TokenId probe : probes) {
                const ToldAnswer told = ask(std::vector{probe}, 1);
                for (const double error : errorsOf({probe}, idsOf(told.positions), told.positions)) {
                    worst = std::max(worst.value_or(0), error);
                }
            }
        } catch (const Error&) {
            return std::nullopt;  // the server takes no ids
        }
        return worst;
    }

    void judgeAnswer(const std::vector<TokenId>& prompt, const std::vector<PositionLogprobs>& told) {
        const std::vector<double>& errors = result_.errors;
        if (result_.fault) {
            say("KVScope's own run met a fault, so the comparison is not complete.");
            return;
        }
        if (errors.empty()) {
            throw Error("The server's answer does not start with a token of this model. Check that it runs the same "
                        "model, or try a prompt that is answered in ASCII.");
        }
        const double worst = *std::ranges::max_element(errors);
        const auto first = std::ranges::find_if(errors, [this](double error) { return error > plan_.tolerance; });
        if (first == errors.end()) {
            say(fmt::format(
                "{} the server's answer agree up to its token {}: the largest difference is {:.3g} nats, and the "
                "tolerance {}.",
                result_.promptDiffers ? "After that prompt, the logprobs of" : "The logprobs of", errors.size(), worst,
                plan_.tolerance));
            if (errors.size() < told.size()) {
                say(fmt::format("The other {} could not be matched to this model's tokens.",
                                told.size() - errors.size()));
            }
            return;
        }
        const auto index = static_cast<std::size_t>(first - errors.begin());
        const std::optional<double> alone = errorWithoutPositions(prompt);
        const char* cause = "unknown";
        const char* advice = "Check the server's weights and their quantisation, its RoPE settings and its cache type.";
        if (alone > plan_.tolerance) {
            cause = "different_weights";
            advice = "They differ after a single token too, so the server has other weights, or coarser ones.";
        } else if (alone && *alone < worst / 10 && result_.promptCheck == RemoteComparison::PromptCheck::Tokens) {
            cause = "wrong_rope";
            advice = "They agree after a single token, where positions play no part. Check the server's RoPE settings, "
                     "and then its sliding window and cache type.";
        }
        diverge(static_cast<int>(prompt.size() + index), cause,
                fmt::format("The logprobs first differ at position {}, which is token {} of the answer ({}), by {:.3g} "
                            "nats. The largest difference is {:.3g}, and the tolerance {}. {}",
                            prompt.size() + index, index + 1, quotedPieces({.pieces = {told[index].token.bytes}}, 0),
                            *first, worst, plan_.tolerance, advice));
    }

    const RunRequest& local_;
    const RunRequest& remote_;
    const RemoteComparisonPlan& plan_;
    RemoteComparison result_;
};

}  // namespace

RemoteComparison compareWithRemote(const RunRequest& local, const RunRequest& remote,
                                   const RemoteComparisonPlan& plan) {
    validateTolerance(plan.tolerance);
    if (plan.answerTokens < 1) {
        throw Error("-n is {}, but at least one token is needed to compare.", plan.answerTokens);
    }
    return RemoteComparer(local, remote, plan).run();
}

std::string remoteComparisonLine(const RemoteComparison& comparison) {
    const std::array<OrderedJson, 3> checks{nullptr, "count", "tokens"};
    const bool differs = comparison.firstDivergence.has_value();
    return toLine({{"first_divergence", orNull(comparison.firstDivergence)},
                   {"at", differs ? OrderedJson(comparison.promptDiffers ? "prompt" : "answer") : OrderedJson()},
                   {"cause", differs ? OrderedJson(comparison.cause) : OrderedJson()},
                   {"tolerance", comparison.tolerance},
                   {"message", comparison.summary},
                   {"fault", toJson(comparison.fault)},
                   {"prompt_check", checks.at(static_cast<std::size_t>(comparison.promptCheck))},
                   {"prompt_tokens", comparison.promptTokens},
                   {"remote_prompt_tokens", orNull(comparison.remotePromptTokens)},
                   {"tokens", comparison.tokens},
                   {"errors", comparison.errors}});
}

}  // namespace kvscope
