// What the chat writes above and below an answer.
#pragma once

#include "chat/conversation.h"
#include "common/wording.h"

namespace kvscope {

// Returns the line above an answer. It is empty for a candidate, whose card already has a title.
inline QString headingOf(const Turn& turn) {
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
    if (turn.finish == Finish::ContextFull) {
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
    if (turn.sequence > 0) {
        return "Waiting for the shared prompt…";
    }
    return turn.constraint ? "Compiling the constraint, and reading the prompt…" : "Reading the prompt…";
}

inline QString footerOf(const Turn& turn) {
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
    if (const SharedStepRecord& step = turn.firstStep) {
        const QString prompt = isBrief ? "" : " of " + countText(step->promptTokens, "prompt token");
        facts << countText(std::min(step->cachedTokens, step->promptTokens)) + prompt + " reused";
    }
    if (turn.seed && !isBrief) {
        facts << QString("seed %1").arg(*turn.seed);
    }
    return dotted(facts) + (turn.cacheMiss ? '\n' + QString::fromStdString(explain(*turn.cacheMiss)) : "");
}

}  // namespace kvscope
