// The list of faults with the chosen one's report, and the dialogs for captures and for an earlier crash.
#pragma once

#include "protocol/answer.h"

#include <QStackedWidget>

class QCheckBox;
class QListView;
class QPlainTextEdit;

namespace kvscope {

class CaptureFiles;
class FaultList;
class Selection;
struct CrashReport;

class FaultsPanel : public QStackedWidget {
public:
    FaultsPanel(FaultList& faults, Selection& selection, CaptureFiles& captureFiles);

    QSize sizeHint() const override;

private:
    QWidget* makeEmptyState();
    QWidget* makeReportPage();
    void showFault(int row);
    void showReport();

    FaultList& faults_;
    Selection& selection_;
    CaptureFiles& captureFiles_;
    int row_ = -1;
    QListView* list_;
    QPlainTextEdit* report_;
    QCheckBox* includesPrivate_;
    QWidget* openButton_ = nullptr;
};

void chooseCaptureToOpen(CaptureFiles& files, QWidget* parent);
void chooseWhereToSave(CaptureFiles& files, const SharedCapture& capture, QWidget* parent);

// The dialog is not modal, so the window stays usable behind it.
void showCrashReport(const CrashReport& crash, QWidget* parent);

}  // namespace kvscope
