#include "chat/constraint_editor.h"

#include "common/wording.h"
#include "files.h"
#include "state/answer_settings.h"
#include "state/selection.h"
#include "utf8.h"
#include "widgets/widgets.h"

#include <QEvent>
#include <QLabel>
#include <QListWidget>
#include <QMenu>
#include <QPlainTextEdit>
#include <QPushButton>
#include <QTextBlock>
#include <QToolButton>

#include <array>

namespace kvscope {
namespace {

constexpr int pauseMilliseconds = 250;
constexpr std::uint64_t largestFileBytes = 1 << 20;
constexpr int mostProblems = 100;
constexpr int longestProblem = 600;

struct Example {
    Constraint::Kind kind;
    const char* name;
    const char* text;
};

constexpr std::array examples = {
    Example{Constraint::Kind::JsonSchema, "A person", R"({
  "type": "object",
  "properties": {
    "name": {"type": "string", "maxLength": 40},
    "age": {"type": "integer", "minimum": 0, "maximum": 120}
  },
  "required": ["name", "age"], "additionalProperties": false
})"},
    Example{Constraint::Kind::JsonSchema, "A label and its reason", R"({
  "type": "object",
  "properties": {
    "label": {"enum": ["positive", "neutral", "negative"]},
    "reason": {"type": "string", "maxLength": 120}
  },
  "required": ["label", "reason"], "additionalProperties": false
})"},
    Example{Constraint::Kind::JsonSchema, "A short list", R"({
  "type": "array",
  "items": {"type": "string", "maxLength": 30},
  "minItems": 1, "maxItems": 5
})"},
    Example{Constraint::Kind::Regex, "Yes or no", "(Yes|No)"},
    Example{Constraint::Kind::Regex, "A date", R"(\d{4}-\d{2}-\d{2})"},
    Example{Constraint::Kind::Regex, "One short sentence", R"([A-Z][a-z]*( [A-Za-z]+){2,11}\.)"},
};

// Converts a byte offset into the editor's position of that character, which counts UTF-16 units.
int positionOf(const std::string& text, std::size_t byte) {
    byte = std::min(byte, text.size());
    while (byte > 0 && byte < text.size() && continuesCharacter(text[byte])) {
        --byte;
    }
    return static_cast<int>(QString::fromUtf8(text.data(), static_cast<qsizetype>(byte)).size());
}

// Marks the quoted string or the character at `position`. At the end of a line, it marks the character before.
QTextEdit::ExtraSelection markAt(QTextDocument* document, int position, const QColor& color) {
    QTextEdit::ExtraSelection mark{.cursor = QTextCursor(document)};
    mark.cursor.setPosition(position);
    const QString line = mark.cursor.block().text();
    const int column = mark.cursor.positionInBlock();
    const qsizetype closing = line.mid(column, 1) == "\"" ? line.indexOf('"', column + 1) : -1;
    if (closing > 0) {
        mark.cursor.setPosition(position + static_cast<int>(closing) - column + 1, QTextCursor::KeepAnchor);
    } else {
        mark.cursor.movePosition(mark.cursor.atBlockEnd() ? QTextCursor::PreviousCharacter : QTextCursor::NextCharacter,
                                 QTextCursor::KeepAnchor);
    }
    QColor tint = color;
    tint.setAlpha(70);
    mark.format.setBackground(tint);
    mark.format.setUnderlineStyle(QTextCharFormat::WaveUnderline);
    mark.format.setUnderlineColor(color);
    return mark;
}

}  // namespace

ConstraintEditor::ConstraintEditor(AnswerSettings& settings, const Selection& selection)
    : settings_(settings), toggle_(makeButton("constraintToggle", {})),
      examples_(makeButton("constraintExamples", "Examples", "menu")),
      open_(makeButton("openConstraint", "Open…", "segment")), schema_(makeTextBox("schemaText", "A JSON Schema")),
      regex_(makeTextBox("regexText", "A regular expression that the whole answer must match")),
      status_(makeWrappingLabel({}, "", "constraintStatus")), problems_(new QListWidget) {
    setObjectName("constraintEditor");
    toggle_->setCheckable(true);
    toggle_->setToolTip("Make answers match a JSON Schema or a regular expression (Ctrl+J)");
    connect(toggle_, &QPushButton::toggled, this, &ConstraintEditor::setOpen);

    const int line = fontMetrics().lineSpacing() + 1;
    schema_->setMinimumHeight(3 * line);
    schema_->setMaximumHeight(8 * line + 18);
    regex_->setFixedHeight(2 * line + 18);
    status_->setContentsMargins(4, 0, 4, 0);
    problems_->setObjectName("constraintProblems");
    problems_->setAccessibleName("Problems with the constraint");
    problems_->setWordWrap(true);
    problems_->setResizeMode(QListView::Adjust);
    problems_->setVerticalScrollMode(QAbstractItemView::ScrollPerPixel);
    problems_->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    problems_->setIconSize({16, 16});
    // The height is fixed, so that the text does not jump under the cursor when a problem appears or disappears.
    problems_->setFixedHeight(2 * line + 4);
    status_->setFixedHeight(problems_->maximumHeight());
    const auto goTo = [this](const QListWidgetItem* item) {
        if (const QVariant position = item->data(Qt::UserRole); position.isValid()) {
            QTextCursor cursor = textBox()->textCursor();
            cursor.setPosition(std::min(position.toInt(), textBox()->document()->characterCount() - 1));
            textBox()->setTextCursor(cursor);
            textBox()->setFocus();
        }
    };
    connect(problems_, &QListWidget::itemClicked, this, goTo);
    connect(problems_, &QListWidget::itemActivated, this, goTo);

    makeColumn(this, {.margins = {8, 7, 8, 8}, .spacing = 6}, {makeHeader(), schema_, regex_, status_, problems_});

    pause_.setSingleShot(true);
    pause_.setInterval(pauseMilliseconds);
    connect(&pause_, &QTimer::timeout, this, &ConstraintEditor::check);
    for (const BackgroundJob* job : {&checking_, &reading_}) {
        connect(job, &BackgroundJob::failed, this,
                [this](const Failure& failure) { showStatus(messageOf(failure), "problem"); });
    }
    // The editor closes to make room for the candidates' cards, unless it has the focus, shows an error or is empty.
    connect(&selection, &Selection::pathChanged, this, [this, &selection] {
        const bool isNeeded = isAncestorOf(window()->focusWidget()) || toggle_->property("look") == "wrong" ||
                              (kind_ && textBox()->document()->isEmpty());
        if (!selection.conversation().candidates().empty() && !isNeeded) {
            toggle_->setChecked(false);
        }
    });
    connect(&settings, &AnswerSettings::replaced, this, &ConstraintEditor::showConstraint);
    setKind(std::nullopt);
    hide();
}

// Shows the constraint of a conversation that has just been opened.
void ConstraintEditor::showConstraint() {
    const std::optional<Constraint> constraint = settings_.constraint();
    const bool isRegex = constraint && constraint->kind == Constraint::Kind::Regex;
    if (constraint) {
        QPlainTextEdit* box = isRegex ? regex_ : schema_;
        const QSignalBlocker quiet(box);
        replaceUndoably(box, QString::fromStdString(constraint->text));
    }
    findChild<QPushButton*>(!constraint ? "noConstraint"
                            : isRegex   ? "regexConstraint"
                                        : "schemaConstraint")
        ->setChecked(true);
    setKind(constraint ? std::optional(constraint->kind) : std::nullopt);
}

QLayout* ConstraintEditor::makeHeader() {
    auto* header = makeRow(nullptr, {.spacing = 2});
    const auto addKind = [&](const char* name, std::optional<Constraint::Kind> kind) {
        QPushButton* button = makeSegment(name, kind ? constraintName(*kind) : "None");
        button->setChecked(!kind);
        connect(button, &QPushButton::clicked, this, [this, kind] {
            setKind(kind);
            if (kind) {
                textBox()->setFocus();
            }
        });
        header->addWidget(button);
    };
    addKind("noConstraint", std::nullopt);
    addKind("schemaConstraint", Constraint::Kind::JsonSchema);
    addKind("regexConstraint", Constraint::Kind::Regex);

    auto* menu = new QMenu(this);
    menu->setObjectName("constraintExamplesMenu");
    for (const Example& example : examples) {
        QAction* action = menu->addAction(example.name, this, [this, &example] { replaceText(example.text); });
        action->setObjectName(example.name);
        connect(menu, &QMenu::aboutToShow, action,
                [this, action, &example] { action->setVisible(example.kind == kind_); });
    }
    examples_->setMenu(menu);
    connect(open_, &QPushButton::clicked, this, [this] {
        askForFile(window(), "Open a constraint",
                   kind_ == Constraint::Kind::Regex ? "All files (*)" : "JSON files (*.json);;All files (*)",
                   [this](const QString& file) { openFile(file); });
    });
    QToolButton* close = makeIconButton("closeConstraint", Glyph::Close, "Hide the editor. The constraint stays on");
    connect(close, &QToolButton::clicked, toggle_, &QPushButton::toggle);
    header->addStretch(1);
    header->addWidget(examples_);
    header->addWidget(open_);
    header->addWidget(close);
    return header;
}

QPlainTextEdit* ConstraintEditor::makeTextBox(const char* name, const QString& placeholder) {
    auto* box = new QPlainTextEdit;
    box->setObjectName(name);
    box->setAccessibleName(placeholder);
    box->setPlaceholderText(placeholder);
    box->setFont(codeFont(font()));
    box->setTabChangesFocus(true);
    connect(box, &QPlainTextEdit::textChanged, this, &ConstraintEditor::apply);
    return box;
}

void ConstraintEditor::setOpen(bool isOpen) {
    setVisible(isOpen);
    if (!isOpen) {
        Q_EMIT closed();
    } else if (kind_) {
        textBox()->setFocus();
    } else {
        findChild<QPushButton*>("noConstraint")->setFocus();
    }
}

void ConstraintEditor::setKind(std::optional<Constraint::Kind> kind) {
    kind_ = kind;
    reading_.cancel();
    toggle_->setText(kind ? constraintName(*kind) : "No constraint");
    toggle_->setShortcut(QKeySequence("Ctrl+J"));  // setText clears the shortcut
    setLook(toggle_, kind ? "on" : "off");
    schema_->setVisible(kind == Constraint::Kind::JsonSchema);
    regex_->setVisible(kind == Constraint::Kind::Regex);
    examples_->setVisible(kind.has_value());
    open_->setVisible(kind.has_value());
    showStatus("Checking…", "muted");
    apply();
}

void ConstraintEditor::replaceText(const QString& text) {
    replaceUndoably(textBox(), text);
    textBox()->setFocus();
}

void ConstraintEditor::openFile(const QString& file) {
    reading_.start([path = pathFromUtf8(file.toStdString())](
                       const std::stop_token&) { return readTextFile(path, largestFileBytes); },
                   [this](const std::string& text) {
                       // The line break that ends a file is not part of the expression.
                       replaceText(QString::fromStdString(text.substr(0, text.find_last_not_of("\r\n") + 1)));
                   });
}

// The last check's result stays visible until the next check has ended, so that nothing flickers as the user types.
void ConstraintEditor::apply() {
    checking_.cancel();
    pause_.stop();
    if (!kind_) {
        settings_.setConstraint(std::nullopt);
        showStatus("Answers are free text. Under a constraint, the model can only write what matches it.", "muted");
        return;
    }
    settings_.setConstraint(
        Constraint{.kind = *kind_,
                   .text = typedText(*textBox()).toStdString(),
                   .source = kind_ == Constraint::Kind::Regex ? "The regular expression" : "The schema"});
    if (textBox()->document()->isEmpty()) {
        showStatus("Write one, start from an example, or open a file.", "muted");
        setLook(toggle_, "on");
    } else {
        pause_.start();
    }
}

void ConstraintEditor::check() {
    checking_.start([constraint = *settings_.constraint()](
                        const std::stop_token& stop) { return checkConstraint(constraint, stop); },
                    [this](const ConstraintCheck& result) { showCheck(result); });
    QTimer::singleShot(pauseMilliseconds, this, [this] {
        if (checking_.isRunning()) {
            showStatus("Checking…", "muted");
        }
    });
}

// The problems are drawn in the theme's colours, so a change of theme runs the check again.
void ConstraintEditor::changeEvent(QEvent* event) {
    QFrame::changeEvent(event);
    if (event->type() == QEvent::StyleChange && problems_->count() > 0) {
        pause_.start();
    }
}

void ConstraintEditor::showCheck(const ConstraintCheck& result) {
    showStatus("✓ All of it is enforced.", "good");
    setLook(toggle_, result.error ? "wrong" : "on");
    QList<QTextEdit::ExtraSelection> marks;
    const auto add = [&](const ConstraintProblem& problem, bool isError) {
        auto* item = new QListWidgetItem(glyphIcon(isError ? Glyph::Blocked : Glyph::Warning),
                                         shortened(problem.message, longestProblem), problems_);
        item->setForeground(isError ? theme().danger : theme().text);
        item->setToolTip(plainToolTip(item->text()));
        if (problem.offset) {
            const int position = positionOf(settings_.constraint()->text, *problem.offset);
            item->setData(Qt::UserRole, position);
            marks << markAt(textBox()->document(), position, isError ? theme().danger : theme().warning);
        }
    };
    if (result.error) {
        add(*result.error, true);
    }
    for (const ConstraintProblem& warning :
         std::span(result.warnings).first(std::min<std::size_t>(result.warnings.size(), mostProblems))) {
        add(warning, false);
    }
    textBox()->setExtraSelections(marks);
    status_->setVisible(problems_->count() == 0);
    problems_->setVisible(problems_->count() > 0);
}

void ConstraintEditor::showStatus(const QString& text, const char* look) {
    problems_->clear();
    problems_->hide();
    textBox()->setExtraSelections({});
    status_->setText(text);
    status_->setToolTip(plainToolTip(text));  // a long path may not fit
    setLook(status_, look);
    status_->show();
}

}  // namespace kvscope
