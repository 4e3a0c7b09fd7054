#include "state/answer_settings.h"

namespace kvscope {

AnswerSettings::AnswerSettings(const ModelState& model) : model_(model) {
    connect(&model, &ModelState::engineOptionsChanged, this, &AnswerSettings::changed);
}

void AnswerSettings::setChatSettings(ChatSettings settings) {
    settings_ = std::move(settings);
    Q_EMIT changed();
}

void AnswerSettings::setConstraint(std::optional<Constraint> constraint) {
    constraint_ = std::move(constraint);
    Q_EMIT changed();
}

void AnswerSettings::replace(ChatSettings settings, std::optional<Constraint> constraint) {
    settings_ = std::move(settings);
    constraint_ = std::move(constraint);
    Q_EMIT replaced();
    Q_EMIT changed();
}

void AnswerSettings::setAnswerCount(int count) {
    answerCount_ = count;
    Q_EMIT changed();
}

bool AnswerSettings::samplesGreedily() const {
    const SamplingOptions& chosen = settings_.answer.sampling;
    const SamplingOptions defaults = model_.summary() ? model_.summary()->samplingDefaults : SamplingOptions{};
    return (chosen.temperature ? chosen.temperature : defaults.temperature) == 0.0F ||
           (chosen.topK ? chosen.topK : defaults.topK) == 1;
}

QString AnswerSettings::problem() const {
    if (constraint_ && constraint_->text.empty()) {
        return "The constraint is empty. Write one, or choose None in its editor.";
    }
    return settings_.problem.isEmpty() ? QString() : "Settings: " + settings_.problem;
}

}  // namespace kvscope
