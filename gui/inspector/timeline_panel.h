// The timeline: plots over the chat's tokens to scrub through, the pause and step buttons, and the export as CSV.
#pragma once

#include "background_job.h"
#include "inspector/timeline_series.h"

#include <QWidget>

class QLabel;
class QPushButton;
class QToolButton;

namespace kvscope {

class Banner;
class Menus;
class TimelinePlot;
class ConversationModel;
class Workbench;

class TimelinePanel : public QWidget {
    Q_OBJECT

public:
    TimelinePanel(Workbench& workbench, const Menus& menus);

    // For the dock's title bar, which takes them over.
    QLabel* summary() const { return summary_; }
    QWidget* tools() const { return tools_; }

Q_SIGNALS:
    void exportEnded();  // and the panel says how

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

    Workbench& workbench_;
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
