// The model library's window: its pages at the left, a page's models in the middle, and one model at the right.
#pragma once

#include "library/library_list.h"

#include <QDialog>

#include <map>

class QButtonGroup;
class QLineEdit;
class QPushButton;
class QStackedWidget;

namespace kvscope {

class Banner;
class LibraryView;
class ModelDetails;
class ModelState;

enum class LibraryPage { Disk, Catalogue, Hub, Downloads, Folders, Token };

class LibraryDialog : public QDialog {
public:
    LibraryDialog(ModelState& modelState, Library& library, QWidget* parent);

    // Shows the library on the page where it was left.
    void bringUp() { showPage(page_); }
    void showPage(LibraryPage page);

    // Asks the user for a base model. Until the library is closed, a model loaded from it gets this adapter.
    void askForBase(const QString& adapter, const QString& reason);

    void done(int result) override;

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    QWidget* makeSidebar();
    QWidget* makeBrowser();
    void connectBrowser();

    void turnTo(LibraryPage page);
    std::vector<CatalogueEntry> itemsOfPage() const;
    QString placeholder() const;
    void refresh();
    void refreshHeader();
    void showCurrent();
    void lookUp();
    void enterHubName();
    void load(const QString& source);

    ModelState& modelState_;
    Library& library_;
    const std::vector<CatalogueEntry> catalogue_ = modelCatalogue();
    LibraryList* list_;
    LibraryPage page_ = LibraryPage::Disk;        // the last page shown that lists models
    std::map<LibraryPage, LibraryEntry> chosen_;  // each page's current model
    QString adapter_;                             // the adapter for which a base is being chosen
    QString lookedUpName_;

    QButtonGroup* tabs_;
    QStackedWidget* pages_;
    Banner* baseQuestion_;
    Banner* problem_;
    QPushButton* problemToken_;
    QLineEdit* filter_;
    QLineEdit* hubName_;
    QPushButton* lookUp_;
    QPushButton* openFolder_;
    QPushButton* openFile_;
    LibraryView* view_;
    ModelDetails* details_;
};

}  // namespace kvscope
