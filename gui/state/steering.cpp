#include "state/steering.h"

#include <algorithm>

namespace kvscope {
namespace {

bool wroteTokensOf(const ModelSummary& model, const Turn& turn) {
    const auto hasId = [](const AnswerToken& token) { return token.record && token.record->generated; };
    return !turn.prompts.empty() && turn.prompts.back()->model == model.fingerprint &&
           std::ranges::all_of(turn.tokens, hasId);
}

AnswerOpening openingOf(const Turn& turn) {
    AnswerOpening opening{turn.text.substr(0, turn.tokens.empty() ? turn.text.size() : turn.tokens.front().begin)};
    for (const AnswerToken& token : turn.tokens) {
        opening.tokens.push_back(token.record->generated->chosen.id);
    }
    return opening;
}

// Gives `answer` the text, tokens and prompts that `source` had before `token` was sampled.
void copyStart(const Turn& source, int token, Turn& answer) {
    answer.tokens.assign(source.tokens.begin(), source.tokens.begin() + token);
    answer.text = token < std::ssize(source.tokens) ? source.text.substr(0, source.tokens[token].begin) : source.text;
    answer.latestStep = token > 0 ? answer.tokens.back().record : nullptr;
    std::ranges::copy_if(source.prompts, std::back_inserter(answer.prompts),
                         [token](const SharedPromptLayout& prompt) { return prompt->firstAnswerToken <= token; });
}

}  // namespace

bool Steering::canContinue(int turn) const {
    if (model_.isRemote() || !stream_.canStart() || selection_.showsRecording() || turn < 0 ||
        turn >= conversation_.rowCount()) {
        return false;
    }
    const Turn& answer = conversation_.turns()[turn];
    if (answer.role != Turn::Role::Assistant || answer.isCandidate || answer.isGiven() || answer.spoilsPrompts() ||
        (answer.text.empty() && answer.tokens.empty())) {
        return false;
    }
    if (!wroteTokensOf(*model_.summary(), answer)) {
        return !answer.text.empty();
    }
    // An answer that would end again at once cannot be continued.
    switch (answer.finish.value_or(Finish::Cancelled)) {
    case Finish::Eos: return false;
    case Finish::Stop: return settings_.chatSettings().answer.stopStrings.empty();
    case Finish::ContextFull:
        return model_.summary()->contextTokens > answer.contextTokens ||
               model_.engineOptionsFor({}).onFull == OnFull::Shift;
    default: return true;
    }
}

void Steering::continueAnswer(int turn) {
    if (!canContinue(turn)) {
        return;
    }
    const Turn& source = conversation_.turns()[turn];
    Turn answer = stream_.newAnswer(turn - 1);
    if (!wroteTokensOf(*model_.summary(), source)) {
        answer.text = source.text;
    } else if (turn + 1 == conversation_.rowCount() && source.sequence == 0 &&
               source.contextTokens == answer.contextTokens && source.layerDevices == answer.layerDevices &&
               source.constraint == answer.constraint) {
        stream_.extendLastAnswer(openingOf(source));
        return;
    } else {
        copyStart(source, static_cast<int>(source.tokens.size()), answer);
    }
    AnswerOpening opening = openingOf(answer);
    stream_.answerFrom(turn, std::move(answer), std::move(opening), nullptr);
}

QString Steering::branchProblem(TokenRef token) const {
    if (selection_.showsRecording()) {
        return selection_.showsFile() ? "A recording cannot be changed."
                                      : "Continue this request as a chat to go on from another token.";
    }
    if (model_.isRemote()) {
        return "A remote engine cannot go on from another token.";
    }
    if (!model_.summary()) {
        return "Load the model to go on from another token.";
    }
    if (token.turn >= conversation_.rowCount() || token.token >= std::ssize(conversation_.turns()[token.turn].tokens)) {
        return "This token is no longer in the chat.";
    }
    if (!wroteTokensOf(*model_.summary(), conversation_.turns()[token.turn])) {
        return "Only the model that wrote this answer can go on from another token.";
    }
    return model_.isReady() ? "" : "The model is busy.";
}

QString Steering::offerProblem(TokenRef token, const ScoredToken& alternative) const {
    if (canPause() && stream_.isWriting() && !selection_.selectedToken() && !selection_.showsRecording()) {
        return "Pause, or select a token, to go on from one of these.";
    }
    return alternative.blocked && settings_.constraint() ? "The constraint blocks this token." : branchProblem(token);
}

void Steering::branchFrom(TokenRef token, const ScoredToken& alternative) {
    if (!branchProblem(token).isEmpty()) {
        return;
    }
    const Turn& source = conversation_.turns()[token.turn];
    StepRecord forced = *source.tokens[token.token].record;
    forced.generated->chosen = alternative;
    forced.generated->isForced = true;
    forced.sequence = 0;
    Turn answer = stream_.newAnswer(std::min(token.turn, conversation_.firstAnswerRow()) - 1);
    copyStart(source, token.token, answer);
    AnswerOpening opening = openingOf(answer);
    opening.tokens.push_back(alternative.id);
    stream_.abandon();
    stream_.answerFrom(token.turn, std::move(answer), std::move(opening),
                       std::make_shared<const StepRecord>(std::move(forced)));
}

void Steering::stepOneToken() {
    if (canStepOneToken()) {
        stream_.allowOneToken();
        selection_.selectToken(std::nullopt);  // so that the inspector shows the new token
        continueAnswer(conversation_.rowCount() - 1);
    }
}

}  // namespace kvscope
