#include "faults/faults_panel.h"

#include "capture/bug_report.h"
#include "common/wording.h"
#include "files.h"
#include "state/capture_files.h"
#include "state/fault_list.h"
#include "state/selection.h"
#include "widgets/widgets.h"

#include <QApplication>
#include <QCheckBox>
#include <QClipboard>
#include <QDialog>
#include <QLabel>
#include <QListView>
#include <QPlainTextEdit>
#include <QPushButton>

namespace kvscope {
namespace {

// Lists the facts that the fault has, such as "operation attention · layer 3".
QString factsOf(const Fault& fault) {
    constexpr int longest = 80;
    QStringList facts;
    const auto add = [&facts](const QString& name, const QString& value) {
        facts << QString(name + ' ' + value).replace(' ', QChar::Nbsp);  // a line breaks only between facts
    };
    const auto addNumber = [&add](const QString& name, std::optional<int> value) {
        if (value) {
            add(name, QString::number(*value));
        }
    };
    if (fault.operation) {
        add("operation", shortened(*fault.operation, longest));
    }
    addNumber("layer", fault.layer);
    addNumber("sequence", fault.sequence);
    addNumber("position", fault.position);
    addNumber("index", fault.index);
    addNumber("limit", fault.limit);
    if (fault.tokenText) {
        add("token", "“" + visibleToken(shortened(*fault.tokenText, longest).toStdString()) + "”");
    }
    add("device", shortened(fault.device, longest));
    if (fault.kernel) {
        add("kernel", shortened(*fault.kernel, longest));
    }
    addNumber("block", fault.block);
    addNumber("thread", fault.thread);
    addNumber("hits", fault.hits);
    return facts.join(" · ");
}

QPlainTextEdit* makeReadOnlyText(const char* name, const QString& purpose) {
    auto* text = new QPlainTextEdit;
    text->setObjectName(name);
    text->setAccessibleName(purpose);
    text->setReadOnly(true);
    return text;
}

QCheckBox* makePrivacyBox(const char* name, const QString& text) {
    auto* box = new QCheckBox(text);
    box->setObjectName(name);
    box->setFocusPolicy(Qt::TabFocus);
    return box;
}

QPushButton* makeCopyButton(const char* name, const QCheckBox* includesPrivate,
                            std::function<std::string(PrivateText)> report) {
    constexpr const char* label = "Copy as bug report";
    constexpr int thanksMilliseconds = 1500;
    QPushButton* button = makeButton(name, label, "primary");
    QObject::connect(button, &QPushButton::clicked, button, [button, includesPrivate, report = std::move(report)] {
        const PrivateText choice = includesPrivate->isChecked() ? PrivateText::Include : PrivateText::LeaveOut;
        QApplication::clipboard()->setText(QString::fromStdString(report(choice)));
        button->setMinimumWidth(button->width());
        button->setText("Copied");
        QTimer::singleShot(thanksMilliseconds, button, [button] { button->setText(label); });
    });
    return button;
}

constexpr const char* captureFilters = "KVScope captures (*.kvcap);;All files (*)";

}  // namespace

FaultsPanel::FaultsPanel(FaultList& faults, Selection& selection, CaptureFiles& captureFiles)
    : faults_(faults), selection_(selection), captureFiles_(captureFiles), list_(new QListView),
      report_(makeReadOnlyText("faultReport", "The fault’s report")),
      includesPrivate_(makePrivacyBox("includePrivate", "Include prompt text and paths")) {
    addWidget(makeEmptyState());
    addWidget(makeReportPage());
    connect(&faults, &FaultList::chosen, this, &FaultsPanel::showFault);
    connect(&faults, &FaultList::rowsInserted, this, [this] {
        if (row_ < 0) {
            showFault(0);
        }
    });
    connect(&faults, &FaultList::rowsRemoved, this,
            [this](const QModelIndex&, int removed) { row_ -= removed < row_ ? 1 : 0; });
    connect(&selection, &Selection::recordingChanged, this, [this] {
        if (row_ >= 0) {
            showReport();
        }
    });
}

QSize FaultsPanel::sizeHint() const {
    return {600, 15 * fontMetrics().height()};
}

QWidget* FaultsPanel::makeEmptyState() {
    QLabel* text = makeWrappingLabel("No faults so far.\nIf a step goes wrong, its report appears here and the chat "
                                     "goes on.\nTo see one now, open a model and choose a mistake under Fault lab.",
                                     "muted");
    text->setObjectName("noFaults");
    text->setAlignment(Qt::AlignCenter);
    QPushButton* open = makeButton("chooseCapture", "Open a capture…");
    connect(open, &QPushButton::clicked, this, [this] { chooseCaptureToOpen(captureFiles_, this); });

    auto* page = new QWidget;
    makeColumn(page, {.spacing = 12}, {spareRoom, text, {open, 0, Qt::AlignHCenter}, spareRoom});
    return page;
}

QWidget* FaultsPanel::makeReportPage() {
    list_->setObjectName("faultList");
    list_->setAccessibleName("Faults");
    list_->setModel(&faults_);
    list_->setFixedWidth(fontMetrics().horizontalAdvance("Lab: cache-overflow") + 48);
    list_->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    connect(list_, &QListView::clicked, this, [this](const QModelIndex& index) { faults_.choose(index.row()); });
    connect(list_->selectionModel(), &QItemSelectionModel::currentChanged, this, [this](const QModelIndex& index) {
        if (index.isValid() && index.row() != row_) {
            faults_.choose(index.row());
            list_->setFocus();  // so that the next arrow key still reaches the list
        }
    });

    QPushButton* copy = makeCopyButton("copyReport", includesPrivate_, [this](PrivateText choice) {
        return bugReportOf(*faults_.at(row_).capture, choice);
    });
    QPushButton* save = makeButton("saveCapture", "Save capture…");
    connect(save, &QPushButton::clicked, this,
            [this] { chooseWhereToSave(captureFiles_, faults_.at(row_).capture, this); });
    QPushButton* open = makeButton("openCapture", "Open capture");
    open->setToolTip("Show this fault’s recording, token by token, in place of the chat");
    connect(open, &QPushButton::clicked, this, [this] { selection_.showRecording(faults_.at(row_).capture); });
    openButton_ = open;
    includesPrivate_->setMinimumWidth(60);  // the dock must fit beside the others on a small screen

    auto* buttons = makeRow(nullptr, {.spacing = 8}, {copy, includesPrivate_, spareRoom, save, open});

    auto* page = new QWidget;
    makeColumn(page, {.margins = {8, 2, 10, 8}, .spacing = 8}, {makeRow(nullptr, {}, {list_, report_}), buttons});
    return page;
}

void FaultsPanel::showFault(int row) {
    if (row != row_) {
        includesPrivate_->setChecked(false);  // consent is given for one report
    }
    row_ = row;
    list_->setCurrentIndex(faults_.index(row));
    showReport();
    setCurrentIndex(1);
}

void FaultsPanel::showReport() {
    constexpr int longestExplanation = 4000;
    const ListedFault& listed = faults_.at(row_);
    const Capture& capture = *listed.capture;
    const Fault& fault = *capture.fault;
    const bool isRecordingShown = selection_.shownCapture() == listed.capture;
    openButton_->setEnabled(!isRecordingShown);

    report_->clear();
    QTextCursor cursor(report_->document());
    const auto addParagraph = [&cursor](const QString& text, QFont::Weight weight = QFont::Normal) {
        QTextCharFormat format;
        format.setFontWeight(weight);
        cursor.insertText(cursor.atStart() ? text : '\n' + text, format);
    };
    addParagraph(shortened(explain(fault), longestExplanation), QFont::Bold);
    addParagraph(factsOf(fault) + '\n');
    if (!listed.outcome.isEmpty()) {
        addParagraph(listed.outcome);
    }
    if (!isRecordingShown && fault.position < capture.sequences[fault.sequence].promptTokens) {
        addParagraph("The token is in the prompt: Open capture shows where.");
    }
    addParagraph(capture.file.empty() ? "The capture could not be saved by itself."
                                      : "Capture: " + QString::fromStdString(withoutHomePath(toUtf8(capture.file))));
    report_->moveCursor(QTextCursor::Start);
}

void chooseCaptureToOpen(CaptureFiles& files, QWidget* parent) {
    askForFile(parent->window(), "Open a capture", captureFilters, [&files](const QString& file) { files.open(file); });
}

void chooseWhereToSave(CaptureFiles& files, const SharedCapture& capture, QWidget* parent) {
    const std::string name(capture->fault ? nameOf(capture->fault->kind) : "answer");
    askWhereToSave(parent->window(), "Save the capture, which holds the prompt and the answer", captureFilters,
                   QString::fromStdString(name + ".kvcap"),
                   [&files, capture](const QString& file) { files.save(capture, file); });
}

void showCrashReport(const CrashReport& crash, QWidget* parent) {
    auto* dialog = new QDialog(parent);
    dialog->setObjectName("crashReport");
    dialog->setAttribute(Qt::WA_DeleteOnClose);
    dialog->setWindowTitle("KVScope ended unexpectedly");

    QPlainTextEdit* log = makeReadOnlyText("crashLog", "The end of the log");
    log->setFont(codeFont(dialog->font()));
    log->setPlainText(QString::fromStdString(crash.logTail));
    log->moveCursor(QTextCursor::End);
    QCheckBox* includesPrivate = makePrivacyBox("includeCrashPaths", "Include paths");
    QPushButton* close = makeButton("closeCrashReport", "Close");
    QObject::connect(close, &QPushButton::clicked, dialog, &QDialog::close);

    QPushButton* copy = makeCopyButton("copyCrashReport", includesPrivate,
                                       [crash](PrivateText choice) { return bugReportOf(crash, choice); });
    QLabel* heading = makeLabel("The last run of KVScope ended unexpectedly", "heading");
    const QString logFile = QString::fromStdString(withoutHomePath(toUtf8(crash.logFile)));
    QLabel* source = makeWrappingLabel("This is the end of its log, " + logFile, "muted");
    QLayout* buttons = makeRow(nullptr, {}, {copy, includesPrivate, spareRoom, close});
    makeColumn(dialog, {.spacing = 8}, {heading, source, {log, 1}, buttons});
    dialog->resize(760, 380);
    dialog->show();
}

}  // namespace kvscope
