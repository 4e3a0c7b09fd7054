// Small widgets and layouts that several panels share. Text given to them is never read as HTML.
#pragma once

#include "widgets/theme.h"

#include <QAbstractButton>
#include <QBoxLayout>
#include <QFrame>

#include <functional>

class QLabel;
class QLineEdit;
class QPlainTextEdit;
class QProgressBar;
class QPushButton;
class QScrollArea;
class QTableView;
class QToolButton;

namespace kvscope {

struct Progress;

// `look` picks a rule of the style sheet, such as "muted", "heading" or "primary".
QLabel* makeLabel(const QString& text = {}, const char* look = "", const char* name = "");
QLabel* makeWrappingLabel(const QString& text = {}, const char* look = "", const char* name = "");
QPushButton* makeButton(const char* name, const QString& text, const char* look = "");
QToolButton* makeIconButton(const char* name, Glyph glyph, const QString& purpose);
QLineEdit* makeLineEdit(const char* name, const QString& purpose, const QString& placeholder);

// Makes a checkable button. Only one of the segments with the same parent is checked at a time.
QPushButton* makeSegment(const char* name, const QString& text);

// A table with no grid, row numbers or selection.
QTableView* makePlainTable();
void makePlain(QTableView& table);

// Fills `share` of a rounded track. A track that is too short for that is not drawn.
void paintShareBar(QPainter& painter, QRectF track, double share, const QColor& color);

// Paints the placeholder text of an empty view.
void paintPlaceholder(QPainter& painter, const QRect& area, int sideMargin, const QString& text);
void paintElided(QPainter& painter, const QRect& line, const QString& text, const QColor& color,
                 Qt::TextElideMode mode = Qt::ElideRight);

// If `event` asks for a tooltip, this shows the text that `describe` gives for its point, and returns true.
bool answerToolTip(QEvent* event, QWidget* widget, const std::function<QString(QPoint)>& describe);

// Sets the label's text, and hides the label if there is none.
void showText(QLabel* label, const QString& text);

// Wraps a label whose text changes with every token. The wrapper keeps the width of the longest text so far, so that
// the window is not laid out again each time. It still shrinks when there is not enough room.
QWidget* withSteadyWidth(QLabel* label);

// Changes the look of a widget that may be on the screen already.
void setLook(QWidget* widget, const char* look);

// Returns exactly what was typed. toPlainText would turn no-break spaces into plain ones.
QString typedText(const QPlainTextEdit& box);

// Replaces the text in one step that Ctrl+Z can undo.
void replaceUndoably(QPlainTextEdit* box, const QString& text);

// These open a dialog and return at once. `chosen` is called with the path, unless the dialog is cancelled.
void askForFolder(QWidget* parent, const QString& title, const std::function<void(const QString&)>& chosen);
void askForFile(QWidget* parent, const QString& title, const QString& filters,
                const std::function<void(const QString&)>& chosen);
void askWhereToSave(QWidget* parent, const QString& title, const QString& filters, const QString& suggestedName,
                    const std::function<void(const QString&)>& chosen);
void askForGgufFile(QWidget* parent, const std::function<void(const QString&)>& chosen);

// A swatch in a legend. It is painted by the same code as the item that it explains.
class Swatch : public QWidget {
public:
    using Paint = std::function<void(QPainter&, const QRect&)>;

    Swatch(QSize size, Paint paint) : paint_(std::move(paint)) { setFixedSize(size); }

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    Paint paint_;
};

// A sliding switch with its text beside it. The text is elided if it does not fit.
class Switch : public QAbstractButton {
public:
    explicit Switch(const char* name);

    QSize sizeHint() const override;
    QSize minimumSizeHint() const override;

protected:
    void paintEvent(QPaintEvent* event) override;
};

// Shows a job's activity and progress, with a button to cancel it.
class ProgressStrip : public QFrame {
public:
    explicit ProgressStrip(const char* cancelName);

    QPushButton* cancelButton() const { return cancel_; }
    void setProgress(const Progress& progress);

private:
    QLabel* activity_;
    QLabel* amount_;
    QProgressBar* bar_;
    QPushButton* cancel_;
};

// A message in a tinted box. The banner is hidden while its message is empty.
class Banner : public QFrame {
public:
    enum class Kind {
        LastingNote,
        LastingWarning,
        News,     // can be dismissed
        Failure,  // can be dismissed
    };

    Banner(const char* name, Kind kind);

    QPushButton* addButton(const char* name, const QString& text);

    void setMessage(const QString& message);
    QString message() const;

private:
    QLabel* label_;
};

// A widget or a layout, and its share of the spare room.
struct LayoutPart {
    LayoutPart(QWidget* part, int share = 0, Qt::Alignment place = {})
        : widget(part), stretch(share), alignment(place) {}
    LayoutPart(QLayout* part, int share = 0) : layout(part), stretch(share) {}

    QWidget* widget = nullptr;
    QLayout* layout = nullptr;
    int stretch = 0;
    Qt::Alignment alignment;
};

// Empty space that takes one share of the spare room.
inline const LayoutPart spareRoom{static_cast<QWidget*>(nullptr), 1};

// A negative value leaves the choice to Qt's style.
struct LayoutGaps {
    QMargins margins{-1, -1, -1, -1};
    int spacing = -1;
};

// `owner` is null for a layout that will be nested in another.
QBoxLayout* makeRow(QWidget* owner, const LayoutGaps& gaps, std::initializer_list<LayoutPart> parts = {});
QBoxLayout* makeColumn(QWidget* owner, const LayoutGaps& gaps, std::initializer_list<LayoutPart> parts = {});

// An area with no frame that scrolls `content` up and down, and never takes the focus.
QScrollArea* makeScrollArea(QWidget* content);

}  // namespace kvscope
