// Draws a LibraryList as cards, or a sentence while it is empty.
#pragma once

#include <QListView>

namespace kvscope {

class LibraryView : public QListView {
    Q_OBJECT

public:
    LibraryView();

    void setPlaceholder(const QString& text);

Q_SIGNALS:
    // Emitted on Enter or a double click. Qt's `activated` is not used, as some desktops emit it on a single click.
    void currentChosen();

protected:
    void paintEvent(QPaintEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    QString placeholder_;
};

}  // namespace kvscope
