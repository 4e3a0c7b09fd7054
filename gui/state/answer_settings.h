// The settings for the next answers: the system prompt, the sampling, the constraint and the number of answers.
#pragma once

#include "state/model_state.h"

#include <algorithm>

namespace kvscope {

struct ChatSettings {
    std::string systemPrompt;
    AnswerOptions answer;
    QString problem;  // why the settings cannot be used as they were typed
};

class AnswerSettings : public QObject {
    Q_OBJECT

public:
    explicit AnswerSettings(const ModelState& model);

    const ChatSettings& chatSettings() const { return settings_; }
    void setChatSettings(ChatSettings settings);
    const std::optional<Constraint>& constraint() const { return constraint_; }
    void setConstraint(std::optional<Constraint> constraint);

    // Replaces the settings with those of another conversation.
    void replace(ChatSettings settings, std::optional<Constraint> constraint);

    int answerCount() const { return std::min(answerCount_, mostAnswers()); }
    int mostAnswers() const { return model_.engineOptionsFor({}).parallel; }
    void setAnswerCount(int count);

    bool samplesGreedily() const;

    // Explains why no answer can be generated with these settings, or is empty if they are usable.
    QString problem() const;

Q_SIGNALS:
    void changed();
    void replaced();  // the editors must show the new settings; `changed` follows

private:
    const ModelState& model_;
    ChatSettings settings_;
    std::optional<Constraint> constraint_;
    int answerCount_ = 1;
};

}  // namespace kvscope
