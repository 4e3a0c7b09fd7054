// Requests the attention, logit lens and other findings that the visible panels need for the selected token.
#pragma once

#include "state/answer_stream.h"

namespace kvscope {

// The inspected step is the one that sampled or predicted the selected token. With no token selected, the inspection
// follows the newest token, once its answer has ended or is paused.
class Inspection : public QObject {
    Q_OBJECT

public:
    enum class State {
        Unavailable,  // `reason` says why
        Computing,    // something that is wanted is still missing
        Ready,
    };

    Inspection(Requests& requests, const ModelState& model, const Selection& selection, const AnswerStream& stream);

    // Sets the findings that `panel` needs. They are requested only while its "visible" property is true, so a panel
    // need not track its own visibility. Layers that the model lacks are ignored.
    void want(QObject* panel, InspectionWants wants);

    // Checks the KV cache once, at the inspected step. The check runs only while a visible panel wants some finding.
    void checkCache();
    bool isCheckingCache() const { return checksCache_ && state_ == State::Computing; }
    const QString& checkFailure() const { return checkFailure_; }  // empty unless the check could not be made

    State state() const { return state_; }

    // A sentence for a panel's empty state: why it is Unavailable, or that it is Computing. Empty when Ready.
    const QString& reason() const { return reason_; }

    // The findings so far for the inspected step. They are cleared when the step changes, except for the prompt's
    // predictions, which are kept as long as the prompt is the same.
    const Findings& findings() const { return findings_; }

    // These three describe the inspected step. They are valid unless the state is Unavailable.
    int turn() const { return turn_; }                  // the answer's row in the conversation
    int position() const { return subject_.position; }  // of the query token, just before the selected one
    const std::vector<TokenId>& tokens() const { return subject_.tokens; }  // by position, as the model saw them

Q_SIGNALS:
    void changed();

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    InspectionWants wanted() const;
    QString obstacle() const;
    void refresh();
    void follow(InspectionRequest subject);
    void forget();
    void ask(const InspectionWants& wants);
    void take(const Findings& found);
    void fail(const Failure& failure);
    void retryWhenFree();
    void announce(State state, const QString& reason);

    const ModelState& model_;
    const Selection& selection_;
    const AnswerStream& stream_;
    std::map<QObject*, InspectionWants> wants_;
    State state_ = State::Unavailable;
    QString reason_;
    int turn_ = 0;
    InspectionRequest subject_;  // `subject_.wants` lists what `findings_` already has
    Findings findings_;
    bool hasNews_ = false;
    bool checksCache_ = false;
    QString failure_;
    QString checkFailure_;
    RequestSlot request_;
    InspectionWants asked_;  // what the last request asked for
    QTimer refreshSoon_;
};

}  // namespace kvscope
