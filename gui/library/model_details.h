// The library's right-hand pane: all that is known of one model, and the buttons that download or load it.
#pragma once

#include "library/library_list.h"

#include <QFrame>

class QBoxLayout;
class QLabel;
class QProgressBar;
class QPushButton;

namespace kvscope {

class Library;
class ModelState;

class ModelDetails : public QFrame {
    Q_OBJECT

public:
    ModelDetails(const ModelState& modelState, Library& library);

    // While an adapter waits for a base, the model is downloaded or loaded as that base, and adapters cannot be chosen.
    void setItem(const CatalogueEntry& item, const QString& waitingAdapter);

    // Loads the model, or else downloads it, if its button allows that.
    void activate();

Q_SIGNALS:
    void loadRequested(const QString& source);
    void adapterRequested(const QString& source);  // an adapter to apply to the loaded model
    void tokenRequested();

private:
    struct VerdictLabels {
        QLabel* label = nullptr;
        QLabel* explanation = nullptr;
    };

    QWidget* makeFacts();
    static VerdictLabels addVerdict(QBoxLayout& column, const QString& name);
    static void showVerdict(const VerdictLabels& labels, const Verdict& verdict);
    void showButtons();

    const ModelState& modelState_;
    Library& library_;
    CatalogueEntry item_;
    QString waitingAdapter_;
    QLabel* name_;
    QLabel* description_;
    QLabel* facts_;
    QLabel* place_;
    VerdictLabels support_;
    VerdictLabels fit_;
    VerdictLabels access_;
    QLabel* progressText_;
    QProgressBar* progress_;
    QPushButton* token_;
    QPushButton* apply_;
    QPushButton* cancel_;
    QPushButton* download_;
    QPushButton* load_;
};

}  // namespace kvscope
