// The left end of the tool bar: the model's name and device, and the menu and dialogs that change them.
#pragma once

#include <QWidget>

class QLabel;
class QPushButton;

namespace kvscope {

class Library;
class LibraryDialog;
class Menus;
class ModelState;

class ModelChooser : public QWidget {
public:
    // `window` is the dialogs' parent. The chooser fills the Model menu, and its button also opens that menu.
    ModelChooser(ModelState& model, Library& library, QWidget* window, const Menus& menus);

    LibraryDialog& libraryDialog();
    void chooseFolder();
    void chooseFile();

private:
    void addCommands(const Menus& menus);
    void chooseAdapter();
    void refresh();

    ModelState& model_;
    Library& library_;
    QWidget* window_;
    QPushButton* button_;
    QLabel* device_;
    LibraryDialog* libraryDialog_ = nullptr;  // made when first needed
};

}  // namespace kvscope
