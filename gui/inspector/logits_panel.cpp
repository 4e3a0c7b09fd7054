#include "inspector/logits_panel.h"

#include "common/wording.h"
#include "inspector/logits_model.h"
#include "inspector/script_logits.h"
#include "state/inspection.h"
#include "state/selection.h"
#include "state/steering.h"
#include "widgets/text_cache.h"
#include "widgets/widgets.h"

#include <QEvent>
#include <QHeaderView>
#include <QLabel>
#include <QMouseEvent>
#include <QPainter>
#include <QTableView>
#include <QToolTip>

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

class LogitsDelegate : public QAbstractItemDelegate {
public:
    // `offersBranch` returns whether a click or Enter would start a branch from this row.
    LogitsDelegate(std::function<bool(int)> offersBranch, QObject* parent)
        : QAbstractItemDelegate(parent), offersBranch_(std::move(offersBranch)) {}

    QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        return option.fontMetrics.size(Qt::TextSingleLine, index.data().toString());
    }

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        const bool isChosen = index.data(LogitsModel::ChosenRole).toBool();
        const bool isBlocked = index.data(LogitsModel::BlockedRole).toBool();
        const bool isCut = index.data(LogitsModel::CutRole).toBool();
        const bool isOffered = offersBranch_(index.row());
        const int column = index.column();
        const QRect area = option.rect.adjusted(4, 0, -4, 0);
        auto alignment = Qt::Alignment::fromInt(index.data(Qt::TextAlignmentRole).toInt());
        followFont(option.font);
        if (isChosen || isOffered) {
            painter->fillRect(option.rect, blend(isChosen ? theme().generated : theme().accent, theme().window, 0.18F));
        }
        if (const auto* view = qobject_cast<const QTableView*>(option.widget);
            view != nullptr && view->hasFocus() && view->currentIndex().row() == index.row() && column == 0) {
            painter->fillRect(QRect(option.rect.topLeft(), QSize(2, option.rect.height())), theme().accent);
        }
        if (column == LogitsModel::Rank && (isChosen || isBlocked)) {
            glyphIcon(isChosen ? Glyph::Check : Glyph::Blocked)
                .paint(painter, QRect(area.left(), area.center().y() - 6, 14, 14));
        }
        if (column == LogitsModel::Probability || column == LogitsModel::Ours) {
            const int barWidth = area.width() - qRound(numbers_.widthOf("<0.01%")) - 8;
            if (isOffered) {
                const QString offer = "Go on from here";
                painter->setPen(theme().text);
                numbers_.draw(*painter, area, Qt::AlignLeft, numbers_.widthOf(offer) <= barWidth ? offer : "Branch");
            } else if (const double share = index.data(LogitsModel::ShareRole).toDouble(); !std::isnan(share)) {
                paintShareBar(*painter, QRectF(area.left(), area.center().y() - 3, barWidth, 8), share,
                              column == LogitsModel::Ours ? theme().accent : barColor(isChosen, isBlocked));
            }
            alignment = Qt::AlignRight | Qt::AlignVCenter;
        }
        const bool isMinor =
            column == LogitsModel::Rank || column == LogitsModel::Id || (column == LogitsModel::Sampled && isCut);
        painter->setPen(isMinor || isBlocked ? theme().muted : theme().text);
        TextCache& texts = column == LogitsModel::Token ? tokens_ : numbers_;
        QString text = index.data().toString();
        if (texts.widthOf(text) > area.width()) {
            text = QFontMetrics(texts.font()).elidedText(text, Qt::ElideRight, area.width());
        }
        texts.draw(*painter, area, alignment, text);
    }

private:
    void followFont(const QFont& font) const {
        if (font != font_) {
            font_ = font;
            numbers_.setFont(font);
            tokens_.setFont(codeFont(scaledFont(font, 1.05)));
        }
    }

    static QColor barColor(bool isChosen, bool isBlocked) {
        return isChosen ? theme().generated : blend(isBlocked ? theme().danger : theme().muted, theme().raised, 0.75F);
    }

    std::function<bool(int)> offersBranch_;
    mutable std::optional<QFont> font_;
    mutable TextCache numbers_;
    mutable TextCache tokens_;
};

}  // namespace

LogitsPanel::LogitsPanel(const Selection& selection, Inspection& inspection, Steering& steering)
    : selection_(selection), inspection_(inspection), steering_(steering), model_(new LogitsModel(this)),
      summary_(makeLabel({}, "muted", "logitsSummary")), placeholder_(makeWrappingLabel({}, "muted")),
      blocking_(makeWrappingLabel({}, "", "blocking")), distance_(makeWrappingLabel({}, "", "logitsDistance")),
      table_(makePlainTable()) {
    summary_->setParent(this);
    summary_->setToolTip(plainToolTip("Entropy is how unsure the model was: 0 for one certain token, and about 2.3 "
                                      "nats for ten that are equally likely."));
    placeholder_->setAlignment(Qt::AlignCenter);
    placeholder_->setContentsMargins(32, 0, 32, 16);
    for (QLabel* line : {distance_, blocking_}) {
        line->setContentsMargins(4, 0, 4, 0);
        line->setFont(scaledFont(font(), 0.92));
    }
    setUpTable();

    makeColumn(this, {.margins = {8, 0, 8, 4}, .spacing = 0}, {{placeholder_, 1}, distance_, blocking_, {table_, 1}});
    connect(&selection, &Selection::inspectedStepChanged, this, &LogitsPanel::refresh);
    connect(&inspection, &Inspection::changed, this, [this] {
        if (awaitsPrediction_) {
            showPrediction();
        }
    });
    refresh();
}

void LogitsPanel::setUpTable() {
    table_->setObjectName("logitsTable");
    table_->setAccessibleName("Likeliest tokens");
    table_->setModel(model_);
    table_->setAccessibleDescription("Enter goes on from the current token in a new branch.");
    table_->setItemDelegate(new LogitsDelegate(
        [this](int row) { return row == pointedRow_ && row != model_->chosenRow() && problemWith(row).isEmpty(); },
        this));
    table_->setMouseTracking(true);
    table_->installEventFilter(this);
    connect(table_, &QTableView::clicked, this, [this](const QModelIndex& index) { activate(index.row()); });
    connect(table_->selectionModel(), &QItemSelectionModel::currentRowChanged, this,
            [this](const QModelIndex& index) { pointAt(index.row()); });
    table_->viewport()->installEventFilter(this);
    table_->horizontalHeader()->setSectionResizeMode(LogitsModel::Probability, QHeaderView::Stretch);
    table_->horizontalHeader()->setSectionResizeMode(LogitsModel::Ours, QHeaderView::Stretch);
}

bool LogitsPanel::eventFilter(QObject* watched, QEvent* event) {
    const QEvent::Type type = event->type();
    if (type == QEvent::Resize && watched != table_) {
        fitTable();
    } else if (type == QEvent::MouseMove && watched != table_) {
        pointAt(table_->rowAt(static_cast<QMouseEvent*>(event)->position().toPoint().y()));
    } else if (type == QEvent::Leave || type == QEvent::FocusOut) {
        pointAt(-1);
    } else if (type == QEvent::MouseButtonDblClick) {
        return true;  // the first click has already changed the rows
    } else if (type == QEvent::KeyPress && table_->currentIndex().isValid()) {
        if (const int key = static_cast<QKeyEvent*>(event)->key(); key == Qt::Key_Return || key == Qt::Key_Enter) {
            activate(table_->currentIndex().row());
            return true;
        }
    }
    return QWidget::eventFilter(watched, event);
}

// Rows shrink before the table scrolls, since the last row may be the sampled token. The id column is hidden if the
// bars need the room.
void LogitsPanel::fitTable() {
    QHeaderView* rows = table_->verticalHeader();
    const int line = fontMetrics().height();
    const int share = table_->viewport()->height() / std::max(1, model_->rowCount());
    if (const int height = std::clamp(share, line - 1, line + 3); height != rows->defaultSectionSize()) {
        rows->setDefaultSectionSize(height);
    }
    QHeaderView* columns = table_->horizontalHeader();
    const int digit = fontMetrics().horizontalAdvance('0');
    const int logitDigits = showsPenalties_ ? 14 : 7;
    const int spareDigits = table_->viewport()->width() / digit - logitDigits;
    columns->resizeSection(LogitsModel::Rank, (awaitsPrediction_ ? 7 : 4) * digit + 20);
    const bool isCrowded = spareDigits < 40 && !table_->isColumnHidden(LogitsModel::Ours);
    columns->resizeSection(LogitsModel::Token, (isCrowded ? 9 : spareDigits < 56 ? 12 : 16) * digit);
    columns->resizeSection(LogitsModel::Sampled, fontMetrics().horizontalAdvance("constraint") + 16);
    columns->resizeSection(LogitsModel::Logit, logitDigits * digit);
    columns->resizeSection(LogitsModel::Id, 8 * digit);
    columns->setSectionHidden(LogitsModel::Id, spareDigits < 68);
}

void LogitsPanel::pointAt(int row) {
    if (std::exchange(pointedRow_, row) != row) {
        const bool offers = row >= 0 && row != model_->chosenRow() && problemWith(row).isEmpty();
        table_->viewport()->setCursor(offers ? Qt::PointingHandCursor : Qt::ArrowCursor);
        table_->viewport()->update();
    }
}

// Explains why no branch can start from this row, or returns an empty string if one can.
QString LogitsPanel::problemWith(int row) const {
    if (selection_.shownScript()) {
        return "A recording cannot be changed.";
    }
    return token_ ? steering_.offerProblem(*token_, model_->tokenAt(row))
                  : "Only an answer can go on from another token.";
}

void LogitsPanel::activate(int row) {
    if (row == model_->chosenRow()) {
        return;
    }
    if (const QString problem = problemWith(row); !problem.isEmpty()) {
        const QRect cell = table_->visualRect(model_->index(row, LogitsModel::Token));
        QToolTip::showText(table_->viewport()->mapToGlobal(cell.center()), plainToolTip(problem), table_);
        return;
    }
    steering_.branchFrom(*token_, model_->tokenAt(row));
    pointAt(-1);
}

void LogitsPanel::showToken(const GeneratedToken* token, std::optional<int> rank) {
    model_->setToken(token, rank);
    showText(blocking_, token != nullptr ? blockingOf(*token) : QString());
    distance_->hide();
    table_->setColumnHidden(LogitsModel::Ours, true);
    // Once penalties are shown they stay shown, so that the column keeps its width from token to token.
    showsPenalties_ = token != nullptr && (showsPenalties_ || model_->hasPenalties());
    if (token != nullptr) {
        table_->setColumnHidden(LogitsModel::Sampled, !token->chosen.verdict);
        table_->setColumnHidden(LogitsModel::Logit, std::isnan(token->chosen.logit));
    }
    showTable(token != nullptr);
}

void LogitsPanel::showTable(bool hasRows) {
    fitTable();
    (hasRows ? static_cast<QWidget*>(placeholder_) : table_)->hide();
    (hasRows ? static_cast<QWidget*>(table_) : placeholder_)->show();
    table_->scrollToTop();
    if (hasRows && selection_.hasSelection()) {
        table_->scrollTo(model_->index(model_->chosenRow(), 0));
    }
}

void LogitsPanel::refresh() {
    if (selection_.shownScript()) {
        token_.reset();
        awaitsPrediction_ = showsPenalties_ = false;
        inspection_.want(this, {});
        showScriptStep();
        return;
    }
    const SharedStepRecord record = selection_.inspectedStep().record;
    const bool isPrompts = selection_.selectedPromptToken().has_value();
    const GeneratedToken* token = record && record->generated && !isPrompts ? &*record->generated : nullptr;
    token_ = token != nullptr ? selection_.tokenBeside(0) : std::nullopt;
    if (token_ && selection_.shown().turns()[token_->turn].tokens[token_->token].record != record) {
        token_.reset();
    }
    // Top logits are not recorded for prompt tokens, nor kept in saved conversations, so they must be computed.
    const bool isRemote = token != nullptr && std::isnan(token->chosen.logit);
    awaitsPrediction_ = isPrompts || (token != nullptr && token->top.empty() && !isRemote);
    inspection_.want(this, {.prediction = awaitsPrediction_});
    if (awaitsPrediction_) {
        showPrediction();
    } else if (isRemote && std::isnan(token->chosen.probability)) {
        showPlaceholder("The remote engine gave no logprobs for this token.");
    } else if (token != nullptr) {
        showToken(token);
        // The logits computed at the input position predict the token at the next position.
        summarise(record->position + 1, *token, token->isForced ? "you chose" : "chose");
    } else if (selection_.inspectsFault()) {
        showPlaceholder("No logits were recorded just before the fault.");
    } else if (selection_.shownCapture()) {
        showPlaceholder("The capture has no logits for this step.");
    } else if (selection_.showsRecording() && selection_.shown().turns().back().finish) {
        showPlaceholder("This request has no logits to show.");
    } else {
        showPlaceholder(record ? "No logits yet: they come with the prompt’s last chunk."
                               : "The likeliest next tokens appear here as the model writes.");
    }
}

void LogitsPanel::showScriptStep() {
    const ScriptLogits logits = scriptLogitsOf(selection_);
    if (logits.absence.isEmpty()) {
        model_->setScriptToken(logits.token, logits.rank, logits.ours);
        showText(distance_, logits.comparison);
        setLook(distance_, logits.isTooFar ? "problem" : "muted");
        table_->setColumnHidden(LogitsModel::Ours, logits.ours.empty());
        table_->setColumnHidden(LogitsModel::Sampled, true);
        table_->setColumnHidden(LogitsModel::Logit, false);
        showTable(true);
        summary_->setText(logits.summary);
    } else {
        showPlaceholder(logits.absence);
    }
    showText(blocking_, logits.processors);
}

void LogitsPanel::showPrediction() {
    const std::optional<Prediction>& prediction = inspection_.findings().prediction;
    if (!prediction || !prediction->actual) {
        showPlaceholder(inspection_.reason());
        return;
    }
    const GeneratedToken token{.chosen = *prediction->actual, .entropy = prediction->entropy, .top = prediction->top};
    showToken(&token, prediction->rank);
    summarise(inspection_.position() + 1, token, QString("rank %1 for").arg(countText(prediction->rank)));
}

void LogitsPanel::showPlaceholder(const QString& text) {
    showToken(nullptr);
    summary_->clear();
    placeholder_->setText(text);
}

void LogitsPanel::summarise(int position, const GeneratedToken& token, const QString& choice) {
    summary_->setText(dotted({choice + " “" + visibleToken(token.chosen.label) + "”",
                              std::isnan(token.entropy) ? "" : QString("entropy %1 nats").arg(token.entropy, 0, 'f', 2),
                              position > 0 ? "position " + countText(position) : ""}));
}

}  // namespace kvscope
