// The list of faults with the chosen one's report, and the dialogs for captures and for an earlier crash.
#pragma once

#include "protocol/answer.h"

#include <QStackedWidget>

class QCheckBox;
class QListView;
class QPlainTextEdit;

namespace kvscope {

class Workbench;
struct CrashReport;
struct ListedFault;

class FaultsPanel : public QStackedWidget {
public:
    explicit FaultsPanel(Workbench& workbench);

    QSize sizeHint() const override;

private:
    QWidget* makeEmptyState();
    QWidget* makeReportPage();
    const ListedFault& chosen() const;
    void showFault(int row);
    void showReport();

    Workbench& workbench_;
    int row_ = -1;
    QListView* list_;
    QPlainTextEdit* report_;
    QCheckBox* includesPrivate_;
    QWidget* openButton_ = nullptr;
};

void chooseCaptureToOpen(Workbench& workbench, QWidget* parent);

// Does nothing for a null capture.
void chooseWhereToSave(Workbench& workbench, const SharedCapture& capture, QWidget* parent);

// The window stays usable behind it.
void showCrashReport(const CrashReport& crash, QWidget* parent);

}  // namespace kvscope
