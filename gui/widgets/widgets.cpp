#include "widgets/widgets.h"

#include "common/wording.h"
#include "progress.h"

#include <QFileDialog>
#include <QHeaderView>
#include <QHelpEvent>
#include <QLabel>
#include <QLineEdit>
#include <QPainter>
#include <QPlainTextEdit>
#include <QProgressBar>
#include <QPushButton>
#include <QScrollArea>
#include <QStyle>
#include <QTableView>
#include <QToolButton>
#include <QToolTip>

namespace kvscope {
namespace {

constexpr QSize switchTrack(30, 16);
constexpr int switchTextLeft = switchTrack.width() + 14;

void ask(QFileDialog* dialog, QFileDialog::FileMode mode, const std::function<void(const QString&)>& chosen) {
    dialog->setAttribute(Qt::WA_DeleteOnClose);
    dialog->setFileMode(mode);
    QObject::connect(dialog, &QFileDialog::fileSelected, dialog, chosen);
    dialog->open();
}

// The holder has no layout, so a change of the label's size hint reaches it as an event and goes no further.
class SteadyHolder : public QWidget {
public:
    explicit SteadyHolder(QLabel* label) : label_(label), hint_(label->sizeHint()) {
        label->setParent(this);
        label->installEventFilter(this);
    }

    QSize sizeHint() const override { return hint_; }
    QSize minimumSizeHint() const override { return {1, hint_.height()}; }

protected:
    // Paints the text elided, because a QLabel would clip it in the middle of a letter.
    bool eventFilter(QObject* /*label*/, QEvent* event) override {
        if (event->type() != QEvent::Paint || label_->sizeHint().width() <= width()) {
            return false;
        }
        const QRect area = label_->contentsRect();
        QPainter(label_).drawText(area, Qt::AlignVCenter,
                                  label_->fontMetrics().elidedText(label_->text(), Qt::ElideRight, area.width()));
        return true;
    }

    bool event(QEvent* event) override {
        if (event->type() == QEvent::Resize) {
            label_->resize(size());
        } else if (event->type() == QEvent::LayoutRequest || event->type() == QEvent::Show) {
            if (const QSize hint = hint_.expandedTo(label_->sizeHint()); hint != hint_) {
                hint_ = hint;
                updateGeometry();
            }
        }
        return QWidget::event(event);
    }

private:
    QLabel* label_;
    QSize hint_;
};

QBoxLayout* filledWith(QBoxLayout* box, const LayoutGaps& gaps, std::initializer_list<LayoutPart> parts) {
    box->setContentsMargins(gaps.margins);
    box->setSpacing(gaps.spacing);
    for (const LayoutPart& part : parts) {
        if (part.widget != nullptr) {
            box->addWidget(part.widget, part.stretch, part.alignment);
        } else if (part.layout != nullptr) {
            box->addLayout(part.layout, part.stretch);
        } else {
            box->addStretch(part.stretch);
        }
    }
    return box;
}

}  // namespace

QTableView* makePlainTable() {
    auto* table = new QTableView;
    makePlain(*table);
    return table;
}

void makePlain(QTableView& table) {
    table.setShowGrid(false);
    table.setSelectionMode(QAbstractItemView::NoSelection);
    table.setTabKeyNavigation(false);
    table.setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    table.horizontalHeader()->setSectionsClickable(false);
    table.verticalHeader()->hide();
    table.verticalHeader()->setMinimumSectionSize(1);
}

void paintShareBar(QPainter& painter, QRectF track, double share, const QColor& color) {
    if (track.width() < track.height()) {
        return;
    }
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setPen(Qt::NoPen);
    painter.setBrush(theme().raised);
    painter.drawRoundedRect(track, 3, 3);
    track.setWidth(std::max(2.0, track.width() * share));
    painter.setBrush(color);
    painter.drawRoundedRect(track, 3, 3);
    painter.setRenderHint(QPainter::Antialiasing, false);
}

void paintPlaceholder(QPainter& painter, const QRect& area, int sideMargin, const QString& text) {
    painter.setPen(theme().muted);
    painter.drawText(area.adjusted(sideMargin, 0, -sideMargin, 0), Qt::AlignCenter | Qt::TextWordWrap, text);
}

void paintElided(QPainter& painter, const QRect& line, const QString& text, const QColor& color,
                 Qt::TextElideMode mode) {
    painter.setPen(color);
    painter.drawText(line, Qt::AlignVCenter | Qt::TextSingleLine,
                     painter.fontMetrics().elidedText(text, mode, line.width()));
}

bool answerToolTip(QEvent* event, QWidget* widget, const std::function<QString(QPoint)>& describe) {
    if (event->type() != QEvent::ToolTip) {
        return false;
    }
    const auto* help = static_cast<QHelpEvent*>(event);
    const QString text = describe(help->pos());
    QToolTip::showText(help->globalPos(), text.isEmpty() ? text : plainToolTip(text), widget);
    return true;
}

void showText(QLabel* label, const QString& text) {
    label->setText(text);
    label->setVisible(!text.isEmpty());
}

QWidget* withSteadyWidth(QLabel* label) {
    return new SteadyHolder(label);
}

QLabel* makeLabel(const QString& text, const char* look, const char* name) {
    auto* label = new QLabel;
    label->setObjectName(name);
    label->setTextFormat(Qt::PlainText);
    label->setText(text);
    label->setProperty("look", look);
    return label;
}

QLabel* makeWrappingLabel(const QString& text, const char* look, const char* name) {
    QLabel* label = makeLabel(text, look, name);
    label->setWordWrap(true);
    label->setMinimumWidth(1);  // otherwise one long path would widen the window
    return label;
}

QPushButton* makeButton(const char* name, const QString& text, const char* look) {
    auto* button = new QPushButton(text);
    button->setObjectName(name);
    button->setProperty("look", look);
    button->setFocusPolicy(Qt::TabFocus);  // a click leaves the cursor in the message box
    return button;
}

QToolButton* makeIconButton(const char* name, Glyph glyph, const QString& purpose) {
    auto* button = new QToolButton;
    button->setObjectName(name);
    button->setProperty("look", "small");
    button->setIcon(glyphIcon(glyph));
    button->setToolTip(purpose);
    button->setAccessibleName(purpose);
    return button;
}

QLineEdit* makeLineEdit(const char* name, const QString& purpose, const QString& placeholder) {
    auto* field = new QLineEdit;
    field->setObjectName(name);
    field->setAccessibleName(purpose);
    field->setPlaceholderText(placeholder);
    return field;
}

QPushButton* makeSegment(const char* name, const QString& text) {
    QPushButton* button = makeButton(name, text, "segment");
    button->setCheckable(true);
    button->setAutoExclusive(true);
    return button;
}

void setLook(QWidget* widget, const char* look) {
    if (widget->property("look") != look) {
        widget->setProperty("look", look);
        widget->style()->unpolish(widget);
        widget->style()->polish(widget);
        widget->update();
    }
}

QString typedText(const QPlainTextEdit& box) {
    return box.document()->toRawText().replace(QChar::ParagraphSeparator, '\n');
}

void replaceUndoably(QPlainTextEdit* box, const QString& text) {
    if (typedText(*box) != text) {
        QTextCursor cursor(box->document());
        cursor.beginEditBlock();
        cursor.select(QTextCursor::Document);
        cursor.insertText(text);
        cursor.endEditBlock();
    }
    box->moveCursor(QTextCursor::Start);
}

void askForFolder(QWidget* parent, const QString& title, const std::function<void(const QString&)>& chosen) {
    ask(new QFileDialog(parent, title), QFileDialog::Directory, chosen);
}

void askForFile(QWidget* parent, const QString& title, const QString& filters,
                const std::function<void(const QString&)>& chosen) {
    ask(new QFileDialog(parent, title, {}, filters), QFileDialog::ExistingFile, chosen);
}

void askWhereToSave(QWidget* parent, const QString& title, const QString& filters, const QString& suggestedName,
                    const std::function<void(const QString&)>& chosen) {
    auto* dialog = new QFileDialog(parent, title, {}, filters);
    dialog->setAcceptMode(QFileDialog::AcceptSave);
    dialog->setDefaultSuffix(suggestedName.section('.', -1));
    dialog->selectFile(suggestedName);
    ask(dialog, QFileDialog::AnyFile, chosen);
}

void askForGgufFile(QWidget* parent, const std::function<void(const QString&)>& chosen) {
    askForFile(parent, "Open a GGUF file", "GGUF files (*.gguf);;All files (*)", chosen);
}

void Swatch::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(this);
    paint_(painter, rect());
}

Switch::Switch(const char* name) {
    setObjectName(name);
    setCheckable(true);
    setFocusPolicy(Qt::TabFocus);
    setCursor(Qt::PointingHandCursor);
    setSizePolicy(QSizePolicy::Maximum, QSizePolicy::Preferred);
}

QSize Switch::sizeHint() const {
    return minimumSizeHint() + QSize(fontMetrics().horizontalAdvance(text()) + 2, 0);
}

QSize Switch::minimumSizeHint() const {
    return {switchTextLeft, std::max(switchTrack.height(), fontMetrics().height()) + 4};
}

void Switch::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(this);
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setOpacity(isEnabled() ? 1 : 0.5);
    const QRectF track(QPointF(6, (height() - switchTrack.height()) / 2.0), switchTrack);
    const double radius = track.height() / 2;
    painter.setPen(hasFocus() ? QPen(theme().text) : QPen(Qt::NoPen));
    painter.setBrush(isChecked() ? theme().accent : blend(theme().muted, theme().window, 0.6F));
    painter.drawRoundedRect(track, radius, radius);
    painter.setPen(Qt::NoPen);
    painter.setBrush(Qt::white);
    const QPointF knob(isChecked() ? track.right() - radius : track.left() + radius, track.center().y());
    painter.drawEllipse(knob, radius - 2, radius - 2);
    paintElided(painter, rect().adjusted(switchTextLeft, 0, 0, 0), QString(text()).replace("&&", "&"),
                isChecked() ? theme().text : theme().muted);
}

ProgressStrip::ProgressStrip(const char* cancelName)
    : activity_(makeWrappingLabel()), amount_(makeLabel({}, "muted")), bar_(new QProgressBar),
      cancel_(makeButton(cancelName, "Cancel")) {
    setProperty("look", "strip");
    bar_->setTextVisible(false);
    auto* grid = new QGridLayout(this);
    grid->setContentsMargins(12, 9, 10, 11);
    grid->setHorizontalSpacing(12);
    grid->addWidget(activity_, 0, 0);
    grid->addWidget(amount_, 0, 1);
    grid->addWidget(bar_, 1, 0, 1, 2);
    grid->addWidget(cancel_, 0, 2, 2, 1);
    grid->setColumnStretch(0, 1);
}

void ProgressStrip::setProgress(const Progress& progress) {
    constexpr int steps = 1000;
    const bool isKnown = progress.totalBytes > 0;
    activity_->setText(QString::fromStdString(progress.activity));
    amount_->setText(isKnown ? bytesText(progress.doneBytes) + " of " + bytesText(progress.totalBytes) : "");
    bar_->setRange(0, isKnown ? steps : 0);
    bar_->setValue(isKnown ? static_cast<int>(progress.doneBytes * steps / progress.totalBytes) : 0);
}

Banner::Banner(const char* name, Kind kind) : label_(makeWrappingLabel()) {
    setObjectName(name);
    setProperty("look", kind == Kind::Failure ? "danger" : kind == Kind::LastingWarning ? "warning" : "note");
    label_->setTextInteractionFlags(Qt::TextSelectableByMouse);

    auto* row = makeRow(this, {.margins = {12, 7, 8, 7}}, {{label_, 1}});
    if (kind == Kind::Failure || kind == Kind::News) {
        QToolButton* dismiss = makeIconButton("dismiss", Glyph::Close, "Dismiss");
        connect(dismiss, &QToolButton::clicked, this, [this] { setMessage({}); });
        row->addWidget(dismiss, 0, kind == Kind::Failure ? Qt::AlignTop : Qt::AlignVCenter);
    }
    hide();
}

QPushButton* Banner::addButton(const char* name, const QString& text) {
    QPushButton* button = makeButton(name, text);
    static_cast<QBoxLayout*>(layout())->insertWidget(1, button, 0, Qt::AlignVCenter);
    return button;
}

void Banner::setMessage(const QString& message) {
    // A template may raise a message of any length, which must not push the chat out of the window.
    constexpr qsizetype longest = 900;
    constexpr qsizetype mostLines = 8;
    const QString shown = message.left(longest).section('\n', 0, mostLines - 1);
    label_->setText(shown.size() < message.size() ? shown + "…" : shown);
    setVisible(!message.isEmpty());
}

QString Banner::message() const {
    return label_->text();
}

QBoxLayout* makeRow(QWidget* owner, const LayoutGaps& gaps, std::initializer_list<LayoutPart> parts) {
    return filledWith(new QHBoxLayout(owner), gaps, parts);
}

QBoxLayout* makeColumn(QWidget* owner, const LayoutGaps& gaps, std::initializer_list<LayoutPart> parts) {
    return filledWith(new QVBoxLayout(owner), gaps, parts);
}

QScrollArea* makeScrollArea(QWidget* content) {
    auto* area = new QScrollArea;
    area->setWidget(content);
    area->setWidgetResizable(true);
    area->setFrameShape(QFrame::NoFrame);
    area->setFocusPolicy(Qt::NoFocus);
    area->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    return area;
}

}  // namespace kvscope
