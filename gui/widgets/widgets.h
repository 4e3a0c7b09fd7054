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

// A checkable button. Of the segments that have the same parent, only one is down at a time.
QPushButton* makeSegment(const char* name, const QString& text);

// A table with no grid, row numbers or selection.
QTableView* makePlainTable();

// Fills `share` of a rounded track. A track that is too short for that is not drawn.
void paintShareBar(QPainter& painter, QRectF track, double share, const QColor& color);

// Writes the sentence that stands in for an empty view.
void paintPlaceholder(QPainter& painter, const QRect& area, int sideMargin, const QString& text);
void paintElided(QPainter& painter, const QRect& line, const QString& text, const QColor& color,
                 Qt::TextElideMode mode = Qt::ElideRight);

// If `event` asks for a tooltip, this shows what `describe` says of the point, and returns true.
bool answerToolTip(QEvent* event, QWidget* widget, const std::function<QString(QPoint)>& describe);

// Sets the label's text, and hides the label if there is none.
void showText(QLabel* label, const QString& text);

// Wraps a label whose text changes with every token. It keeps the width of the longest text so far, so that the window
// is not laid out again each time, and it gives way where there is no room.
QWidget* withSteadyWidth(QLabel* label);

// Changes the look of a widget that may be on the screen already.
void setLook(QWidget* widget, const char* look);

// Returns exactly what was typed. toPlainText would turn no-break spaces into plain ones.
QString typedText(const QPlainTextEdit& box);

// Replaces the text in one step, which Ctrl+Z takes back.
void replaceUndoably(QPlainTextEdit* box, const QString& text);

// These return at once. `chosen` gets the path, unless the dialog is cancelled.
void askForFolder(QWidget* parent, const QString& title, const std::function<void(const QString&)>& chosen);
void askForFile(QWidget* parent, const QString& title, const QString& filters,
                const std::function<void(const QString&)>& chosen);
void askWhereToSave(QWidget* parent, const QString& title, const QString& filters, const QString& suggestedName,
                    const std::function<void(const QString&)>& chosen);
void askForGgufFile(QWidget* parent, const std::function<void(const QString&)>& chosen);

// A legend's sample, which is painted by the code that paints the real thing.
class Swatch : public QWidget {
public:
    using Paint = std::function<void(QPainter&, const QRect&)>;

    Swatch(QSize size, Paint paint) : paint_(std::move(paint)) { setFixedSize(size); }

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    Paint paint_;
};

// A sliding switch, and its text beside it, cut short where there is no room.
class Switch : public QAbstractButton {
public:
    explicit Switch(const char* name);

    QSize sizeHint() const override;
    QSize minimumSizeHint() const override;

protected:
    void paintEvent(QPaintEvent* event) override;
};

// What a job is doing, how far it is, and a button to cancel it.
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

// A message in a tinted box, hidden while there is none.
class Banner : public QFrame {
public:
    enum class Kind {
        LastingNote,
        LastingWarning,
        News,     // can be dismissed
        Failure,  // can be dismissed
    };

    Banner(const char* name, Kind kind);

    // Puts a button beside the message.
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

// `owner` is null for a layout that goes into another.
QBoxLayout* makeRow(QWidget* owner, const LayoutGaps& gaps, std::initializer_list<LayoutPart> parts = {});
QBoxLayout* makeColumn(QWidget* owner, const LayoutGaps& gaps, std::initializer_list<LayoutPart> parts = {});

// An area with no frame that scrolls `content` up and down, and never takes the focus.
QScrollArea* makeScrollArea(QWidget* content);

}  // namespace kvscope
