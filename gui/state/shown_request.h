// Shows one answer of a served request in place of the conversation, and follows it while it is written.
#pragma once

#include "state/selection.h"
#include "state/served_list.h"

namespace kvscope {

class ShownRequest : public QObject {
    Q_OBJECT

public:
    ShownRequest(ServedList& list, Selection& selection);

    // Does nothing if the request has left the list.
    void show(AnswerRef answer);
    void close();

    // The functions below require that a request is shown.
    const std::optional<AnswerRef>& answer() const { return answer_; }
    const ServedRow& row() const { return watched_.row; }
    const std::optional<CacheMiss>& miss() const { return miss_; }

    // The request from whose prompt the miss parts. It is empty if that was the chat's, or has left the list.
    std::optional<AnswerRef> earlierAnswer() const;

    // Selects the token at which the miss began. That needs the request's records.
    bool canSelectMissedToken() const;
    void selectMissedToken();

    // Says why the request cannot be continued as a chat, or is empty if it can.
    QString continuationProblem() const;
    std::vector<Turn> turnsToContinue() const;

Q_SIGNALS:
    void changed();  // another request or none is shown, or the one that is shown has news

private:
    void begin(PromptLayout* layout);
    void apply(std::span<const Event::Content> events);
    void follow(const std::vector<Event::Content>& events);
    void finish(Answer answer);
    void endWithRequest();
    std::optional<AnswerContext> context() const;

    ServedList& list_;
    Selection& selection_;
    std::optional<AnswerRef> answer_;
    WatchedAnswer watched_;
    Conversation* turns_ = nullptr;
    std::string givenStart_;  // the part of the answer's text that the client sent
    std::optional<CacheMiss> miss_;
    bool isBeginning_ = false;
};

}  // namespace kvscope
