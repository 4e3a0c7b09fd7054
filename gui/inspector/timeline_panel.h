// The timeline: plots over the chat's tokens to scrub through, the pause and step buttons, and the export as CSV.
#pragma once

#include "common/background_job.h"
#include "inspector/timeline_series.h"

#include <QWidget>

class QLabel;
class QPushButton;
class QToolButton;

namespace kvscope {

class AnswerStream;
class Banner;
class ConversationModel;
class Menus;
class Selection;
class Steering;
class TimelinePlot;

class TimelinePanel : public QWidget {
    Q_OBJECT

public:
    TimelinePanel(Selection& selection, AnswerStream& stream, Steering& steering, const Menus& menus);

    // The dock's title bar takes ownership of these.
    QLabel* summary() const { return summary_; }
    QWidget* tools() const { return tools_; }

    void plotSurprise() { series_.holdSurprise(); }

Q_SIGNALS:
    void exportEnded();  // the panel shows the outcome

protected:
    void showEvent(QShowEvent* event) override;

private:
    void setUpTools();
    void addCommands(const Menus& menus);
    void followConversation(const ConversationModel& conversation);
    void refresh();
    void refreshTools();
    void choosePoint(int point);
    bool canPause() const;
    void togglePause();
    bool canExport() const;
    void chooseExportFile();
    void exportTo(const QString& file);

    Selection& selection_;
    AnswerStream& stream_;
    Steering& steering_;
    TimelineSeries series_;
    TimelinePlot* plot_;
    Banner* exported_;
    Banner* exportFailure_;
    QLabel* summary_;
    QWidget* tools_;
    QToolButton* previous_;
    QToolButton* next_;
    QPushButton* live_;
    QPushButton* pause_;
    QPushButton* step_;
    QPushButton* export_;
    BackgroundJob exportJob_;
};

}  // namespace kvscope
