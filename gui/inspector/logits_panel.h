// The logits panel: the model's next-token distribution at the inspected step, and what the samplers did to it.
#pragma once

#include "chat/conversation.h"

#include <QWidget>

class QLabel;
class QTableView;

namespace kvscope {

class Inspection;
class LogitsModel;
class Selection;
class Steering;

class LogitsPanel : public QWidget {
public:
    LogitsPanel(const Selection& selection, Inspection& inspection, Steering& steering);

    // The dock's title bar takes ownership of this label.
    QLabel* summary() const { return summary_; }

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    void fitTable();
    void setUpTable();
    void refresh();
    void showPrediction();
    void showScriptStep();
    void showPlaceholder(const QString& text);
    void summarise(int position, const GeneratedToken& token, const QString& choice);
    void showToken(const GeneratedToken* token, std::optional<int> rank = {});
    void showTable(bool hasRows);
    void pointAt(int row);
    void activate(int row);
    QString problemWith(int row) const;

    const Selection& selection_;
    Inspection& inspection_;
    Steering& steering_;
    std::optional<TokenRef> token_;  // the answer's token whose step is shown
    bool awaitsPrediction_ = false;  // no record has the prediction, so the model is computing it
    int pointedRow_ = -1;
    bool showsPenalties_ = false;
    LogitsModel* model_;
    QLabel* summary_;
    QLabel* placeholder_;
    QLabel* blocking_;
    QLabel* distance_;
    QTableView* table_;
};

}  // namespace kvscope
