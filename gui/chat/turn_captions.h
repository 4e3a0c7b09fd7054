// What the chat writes above and below an answer.
#pragma once

#include "chat/conversation.h"
#include "common/wording.h"
#include "text/chat/roles.h"

namespace kvscope {

// Returns the line above an answer. It is empty for a candidate, whose card already has a title.
inline QString headingOf(const Turn& turn) {
    if (turn.isGiven()) {
        return "Assistant, as the client sent it";
    }
    const QString constraint = turn.constraint ? constraintName(*turn.constraint) : "";
    return turn.isCandidate
               ? ""
               : dotted({QString::fromStdString(turn.modelName), turn.isPlain ? "Plain completion" : "", constraint});
}

// Explains why an answer ended early. The result is empty if the answer ended normally.
inline QString endingOf(const Turn& turn) {
    QStringList lines;
    if (turn.isInterrupted) {
        lines << "KVScope ended while this answer was being written.";
    }
    if (turn.incomplete) {
        lines << QString("Incomplete: it ended before it matched the %1.")
                     .arg(turn.constraint == Constraint::Kind::Regex ? "regular expression" : "schema");
    }
    if (turn.isServed && (turn.finish == Finish::ContextFull || turn.finish == Finish::Length)) {
        lines << (turn.finish == Finish::Length
                      ? "The answer reached the request’s token limit."
                      : QString("The context is full at %1.").arg(countText(turn.contextTokens, "token")));
    } else if (turn.finish == Finish::ContextFull) {
        lines << QString("The context is full at %1. Start a new chat, or in Settings raise the context or let it drop "
                         "the oldest turns.")
                     .arg(countText(turn.contextTokens, "token"));
    } else if (turn.finish == Finish::Length) {
        lines << "The answer reached the “Max tokens” limit in Settings.";
    }
    return lines.join('\n');
}

// Describes the prefill progress of an answer that has no tokens yet.
inline QString progressOf(const Turn& turn) {
    if (const SharedStepRecord& step = turn.latestStep) {
        return QString("Reading the prompt: %1 of %2…")
            .arg(countText(step->position + 1), countText(step->promptTokens, "token"));
    }
    if (turn.isServed && turn.prompts.empty()) {
        return "Waiting in the queue…";
    }
    if (turn.sequence > 0) {
        return "Waiting for the shared prompt…";
    }
    return turn.constraint ? "Compiling the constraint, and reading the prompt…" : "Reading the prompt…";
}

// Says whose message a question is, unless it is the user's, and names the conversation's variables.
inline QString questionFooterOf(const Turn& turn) {
    constexpr int longest = 40;
    constexpr int mostNames = 6;
    const std::string_view role = standardRole(turn.givenRole);
    QStringList names;
    for (auto variable = turn.variables.begin(); variable != turn.variables.end() && names.size() < mostNames;
         ++variable) {
        names << shortened(variable->first, longest);
    }
    const QString speaker = role == "system" ? "System prompt"
                            : role == "tool" ? "Tool result"
                            : role == "user" ? ""
                                             : shortened(turn.givenRole, longest);
    return dotted({speaker, turn.isPlain ? "Plain text, with no template" : "",
                   names.isEmpty() ? "" : "the template also gets " + names.join(", ")});
}

inline QString footerOf(const Turn& turn) {
    if (turn.role == Turn::Role::User) {
        return questionFooterOf(turn);
    }
    if (turn.isGiven() || (turn.isServed && turn.finish && turn.tokens.empty())) {
        return {};
    }
    if (!turn.finish && turn.tokens.empty()) {
        return progressOf(turn);
    }
    if (turn.isEdited && turn.tokens.empty()) {
        return "Edited by you";
    }
    const bool isBrief = turn.isCandidate;  // a card has little room
    QStringList facts{turn.finish == Finish::Cancelled ? "Stopped" : "", countText(std::ssize(turn.tokens), "token")};
    if (turn.writing.tokens > 0 && !isBrief) {
        facts << speedText(turn.writing.perSecond());
    }
    if (const SharedStepRecord& step = turn.firstStep; step && step->cachedTokens >= 0 && step->promptTokens >= 0) {
        const QString prompt = isBrief ? "" : " of " + countText(step->promptTokens, "prompt token");
        facts << countText(std::min(step->cachedTokens, step->promptTokens)) + prompt + " reused";
    }
    if (turn.seed && !isBrief) {
        facts << QString("seed %1").arg(*turn.seed);
    }
    return dotted(facts) + (turn.cacheMiss ? '\n' + QString::fromStdString(explain(*turn.cacheMiss)) : "");
}

}  // namespace kvscope
