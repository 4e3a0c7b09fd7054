#include "tools/tool_dialogs.h"

#include "common/wording.h"
#include "error.h"
#include "files.h"
#include "state/model_state.h"
#include "text/token_list.h"
#include "tools/error_plot.h"
#include "widgets/widgets.h"

#include <QComboBox>
#include <QDialog>
#include <QFormLayout>
#include <QLabel>
#include <QLineEdit>
#include <QPlainTextEdit>
#include <QPushButton>
#include <QScrollArea>

namespace kvscope {
namespace {

// A dialog with a field for token ids, a start button, and the progress or failure. Subclasses add fields and results.
class ToolDialog : public QDialog {
public:
    void start() {
        failure_->setMessage({});
        clearResult();
        try {
            run(parseTokenList(tokens_->toPlainText().toStdString(), "Token ids"));
        } catch (const Error& error) {
            failure_->setMessage(error.what());
        }
    }

    void done(int result) override {
        request.cancel();
        QDialog::done(result);
    }

protected:
    ToolDialog(RequestSlot& slot, const ModelState& modelState, bool needsModel, const QString& introduction,
               const QString& verb, QWidget* parent)
        : QDialog(parent), request(slot), model(modelState) {
        setAttribute(Qt::WA_DeleteOnClose);
        tokens_->setObjectName("toolTokens");
        tokens_->setAccessibleName("Token ids");
        tokens_->setTabChangesFocus(true);
        tokens_->setPlaceholderText(needsModel ? "The ids that the other engine was given. 1, 2, 3"
                                               : "Optional: your own ids, to check against the model. 1, 2, 3");
        tokens_->setFixedHeight(2 * fontMetrics().lineSpacing() + 20);
        form->addRow(makeLabel("Token ids"), tokens_);
        QPushButton* startButton = makeButton("startTool", verb, "primary");
        startButton->setDefault(true);
        auto* progress = new ProgressStrip("cancelTool");
        verdict->setTextInteractionFlags(Qt::TextSelectableByMouse);

        auto* inputs = makeRow(nullptr, {}, {{form, 1}, {startButton, 0, Qt::AlignBottom}});
        column = makeColumn(this, {.spacing = 10},
                            {makeWrappingLabel(introduction, "muted"), inputs, progress, failure_, verdict});

        const auto refresh = [this, needsModel, startButton, progress] {
            startButton->setEnabled(!request.isRunning() && (needsModel ? model.isReady() : !model.isLoading()));
            progress->setVisible(request.isRunning());
        };
        connect(&model, &ModelState::activityChanged, this, refresh);
        connect(&request, &RequestSlot::started, this, refresh);
        connect(&request, &RequestSlot::progressed, progress, &ProgressStrip::setProgress);
        connect(&request, &RequestSlot::ended, this, [this, refresh](const RequestEnded& ending) {
            failure_->setMessage(ending.failure ? messageOf(*ending.failure) : "");
            refresh();
        });
        connect(progress->cancelButton(), &QPushButton::clicked, &request, &RequestSlot::cancel);
        connect(startButton, &QPushButton::clicked, this, &ToolDialog::start);
        refresh();
        resize(780, 560);
    }

    // Throws an Error for a field that cannot be used.
    virtual void run(std::vector<TokenId> tokens) = 0;
    virtual void clearResult() = 0;

    RequestSlot& request;
    const ModelState& model;
    QBoxLayout* column = nullptr;
    QFormLayout* form = new QFormLayout;
    QLabel* verdict = makeWrappingLabel({}, "heading", "toolVerdict");

private:
    QPlainTextEdit* tokens_ = new QPlainTextEdit;
    Banner* failure_ = new Banner("toolFailure", Banner::Kind::Failure);
};

const char* lookOf(DoctorCheck::Status status) {
    switch (status) {
    case DoctorCheck::Status::Ok: return "ok";
    case DoctorCheck::Status::Warning: return "caution";
    case DoctorCheck::Status::Failed: return "failed";
    case DoctorCheck::Status::Skipped: break;
    }
    return "muted";
}

QString verdictOf(const DoctorReport& report) {
    const auto count = [&report](DoctorCheck::Status status) {
        return std::ranges::count(report.checks, status, &DoctorCheck::status);
    };
    const auto warnings = count(DoctorCheck::Status::Warning);
    return QString::fromStdString(report.model) +
           (report.passed() ? " passed" : " failed " + countText(count(DoctorCheck::Status::Failed), "check")) +
           (warnings > 0 ? ", with " + countText(warnings, "warning") : "") + '.';
}

class DoctorDialog : public ToolDialog {
public:
    DoctorDialog(RequestSlot& slot, const ModelState& modelState, const ModelChoice& choice, QWidget* parent)
        : ToolDialog(slot, modelState, false, "Looks for trouble in " + choice.source + " before it stops an answer.",
                     "Check again", parent),
          choice_(choice) {
        setWindowTitle("Doctor");
        checks_->setFrameShape(QFrame::NoFrame);
        checks_->setWidgetResizable(true);
        column->addWidget(checks_, 1);
        request.on<DoctorReport>(this, [this](const DoctorReport& report) { showReport(report); });
    }

private:
    void run(std::vector<TokenId> tokens) override {
        request.start(ExamineModel{choice_.source.toStdString(), model.engineOptionsFor(choice_),
                                   tokens.empty() ? std::nullopt : std::optional(std::move(tokens))},
                      "Reading the model’s files");
    }

    void clearResult() override {
        verdict->clear();
        delete checks_->takeWidget();
    }

    void showReport(const DoctorReport& report) {
        constexpr int longestMessage = 4000;
        auto* list = new QWidget;
        auto* grid = new QGridLayout(list);
        grid->setContentsMargins(0, 0, 4, 0);
        grid->setSpacing(12);
        int row = 0;
        for (const DoctorCheck& check : report.checks) {
            const QString name = QString::fromStdString(check.name);
            QLabel* status = makeLabel(QString::fromStdString(std::string(nameOf(check.status))), lookOf(check.status));
            status->setObjectName(name + "Status");
            QLabel* message = makeWrappingLabel(shortened(check.message, longestMessage));
            message->setObjectName(name + "Message");
            message->setTextInteractionFlags(Qt::TextSelectableByMouse);
            int place = 0;
            for (QLabel* label : {status, makeLabel(name, "heading"), message}) {
                label->setAlignment(Qt::AlignTop);
                grid->addWidget(label, row, place++);
            }
            ++row;
        }
        grid->setColumnStretch(2, 1);
        grid->setRowStretch(row, 1);
        checks_->setWidget(list);
        verdict->setText(verdictOf(report));
    }

    ModelChoice choice_;
    QScrollArea* checks_ = new QScrollArea;
};

class ComparisonDialog : public ToolDialog {
public:
    ComparisonDialog(RequestSlot& slot, const ModelState& modelState, QWidget* parent)
        : ToolDialog(slot, modelState, true,
                     "Finds the first position at which another engine’s logits part from those of the loaded model.",
                     "Compare", parent) {
        setWindowTitle("Compare logits");
        tolerance_->setFixedWidth(70);
        tolerance_->setToolTip("A number compares the raw logits, and allows that relative error. Without one, the "
                               "distributions are compared, with a tolerance that follows their precision.");
        precision_->setObjectName("precision");
        precision_->setAccessibleName("Their precision");
        precision_->addItem("From the file");
        for (const std::string_view name : precisionNames) {
            precision_->addItem(QString::fromStdString(std::string(name)));
        }
        connect(tolerance_, &QLineEdit::textChanged, this,
                [this](const QString& text) { precision_->setEnabled(text.trimmed().isEmpty()); });
        QPushButton* browse = makeButton("chooseLogits", "Choose…");
        connect(browse, &QPushButton::clicked, this, [this] {
            askForFile(this, "Their logits", "NumPy arrays (*.npy);;All files (*)",
                       [this](const QString& file) { file_->setText(file); });
        });

        form->addRow(makeLabel("Their logits"), makeRow(nullptr, {}, {{file_, 1}, browse}));
        form->addRow(makeLabel("Their precision"),
                     makeRow(nullptr, {}, {{precision_, 1}, makeLabel("Tolerance for raw logits"), tolerance_}));
        column->addWidget(plot_, 1);
        setTabOrder(form->itemAt(0, QFormLayout::FieldRole)->widget(), file_);
        setTabOrder(file_, browse);
        setTabOrder(browse, precision_);
        setTabOrder(precision_, tolerance_);
        request.on<Comparison>(this, [this](const Comparison& comparison) { showResult(comparison); });
    }

private:
    void run(std::vector<TokenId> tokens) override {
        if (tokens.empty() || file_->text().isEmpty()) {
            throw Error("Give the token ids, and the file with the other engine's logits for them.");
        }
        CompareLogits command{std::move(tokens), pathFromUtf8(file_->text().toStdString())};
        if (const QString typed = tolerance_->text().trimmed().replace(',', '.'); !typed.isEmpty()) {
            bool isNumber = false;
            command.tolerance = typed.toDouble(&isNumber);
            if (!isNumber || !qIsFinite(*command.tolerance) || *command.tolerance < 0) {
                throw Error(
                    "The tolerance cannot be \"{}\". Give a number from 0 up, or nothing to compare distributions.",
                    tolerance_->text().toStdString());
            }
        } else if (precision_->currentIndex() > 0) {
            command.precision = static_cast<Precision>(precision_->currentIndex() - 1);
        }
        request.start(std::move(command), "Computing KVScope’s logits");
    }

    void clearResult() override {
        verdict->clear();
        plot_->setComparison({}, 0);
    }

    void showResult(const Comparison& comparison) {
        verdict->setText(
            QString::fromStdString(comparison.summary + (comparison.fault ? '\n' + explain(*comparison.fault) : "")));
        plot_->setComparison(comparison,
                             std::ranges::max(model.summary()->layers, {}, &LayerSummary::windowTokens).windowTokens);
    }

    QLineEdit* file_ = makeLineEdit("logitsFile", "Their logits’ file", "A .npy file with a row for each token");
    QComboBox* precision_ = new QComboBox;
    QLineEdit* tolerance_ = makeLineEdit("tolerance", "Tolerance for raw logits", "None");
    ErrorPlot* plot_ = new ErrorPlot;
};

}  // namespace

void showDoctor(RequestSlot& request, const ModelState& model, const ModelChoice& choice, QWidget* parent) {
    delete parent->findChild<QDialog*>("doctorDialog");  // the old dialog may be about another model
    auto* dialog = new DoctorDialog(request, model, choice, parent);
    dialog->setObjectName("doctorDialog");
    dialog->show();
    dialog->start();
}

void showComparison(RequestSlot& request, const ModelState& model, QWidget* parent) {
    auto* dialog = parent->findChild<QDialog*>("comparisonDialog");
    if (dialog == nullptr) {
        dialog = new ComparisonDialog(request, model, parent);
        dialog->setObjectName("comparisonDialog");
    }
    dialog->show();
    dialog->activateWindow();
}

}  // namespace kvscope
