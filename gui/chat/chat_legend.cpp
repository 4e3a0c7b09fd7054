#include "chat/chat_legend.h"

#include "chat/chat_overlay.h"
#include "common/wording.h"
#include "state/inspection.h"
#include "widgets/widgets.h"

#include <QLabel>
#include <QPainter>
#include <QPushButton>

namespace kvscope {
namespace {

QWidget* legendRowOf(std::initializer_list<LayoutPart> parts) {
    auto* row = new QWidget;
    makeRow(row, {.margins = {4, 0, 0, 0}, .spacing = 8}, parts);
    return row;
}

QLabel* legendWords(const char* name, const QFont& font) {
    QLabel* words = makeWrappingLabel({}, "muted", name);
    words->setFont(font);
    words->setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Preferred);
    return words;
}

void paintTintScale(QPainter& painter, const QRectF& area) {
    const double width = area.width() / tintSteps.size();
    for (std::size_t step = 0; step < tintSteps.size(); ++step) {
        const QRectF cell(width * static_cast<double>(step), 0, width, area.height());
        const bool isLast = step + 1 == tintSteps.size();
        painter.fillRect(cell, tintOf(tintSteps[step]));
        painter.setPen(theme().text);
        painter.drawText(cell, Qt::AlignCenter,
                         QString(isLast ? "<%1%" : "≥%1%").arg(qRound(100 * tintSteps[isLast ? step - 1 : step])));
    }
    painter.setPen(theme().border);
    painter.drawRect(area.adjusted(0, 0, -1, -1));
}

void paintAttentionScale(QPainter& painter, const QRectF& area) {
    constexpr int steps = 6;
    for (int step = 0; step < steps; ++step) {
        const float root = static_cast<float>(step + 1) / steps;
        painter.fillRect(QRectF(area.width() * step / steps, 0, area.width() / steps, area.height()),
                         highlightOf(Highlights::Source::Attention, root * root));
    }
}

}  // namespace

ChatLegend::ChatLegend(Inspection& inspection, const ChatOverlay& overlay)
    : inspection_(inspection), overlay_(overlay) {
    setObjectName("chatLegend");
    setFont(scaledFont(font(), 0.9));
    auto* column = makeColumn(this, {.margins = {0, 2, 0, 0}, .spacing = 3});
    for (const auto& [kind, name] :
         {std::pair(MarginMark::Kind::Dropped, "droppedNote"), std::pair(MarginMark::Kind::LeftWindow, "windowNote")}) {
        auto* bar = new Swatch(
            {3, 18}, [shown = kind](QPainter& painter, const QRectF& area) { paintMarginBar(painter, area, shown); });
        QLabel* words = legendWords(name, font());
        marginNotes_.push_back({.kind = kind, .row = legendRowOf({bar, words}), .words = words});
        column->addWidget(marginNotes_.back().row);
    }
    attentionWords_ = legendWords("attentionNote", font());
    attentionWords_->setToolTip("How much the inspected step drew on each token. The template’s tokens, which often "
                                "get the most, are not in the chat’s text.");
    attention_ = legendRowOf({new Swatch({48, 12}, paintAttentionScale), attentionWords_});
    column->addWidget(attention_);
    column->addWidget(makeTintRow());

    connect(&overlay, &ChatOverlay::layersChanged, this, &ChatLegend::refresh);
    connect(&overlay, &ChatOverlay::marginMarksChanged, this, &ChatLegend::refresh);
    refresh();
}

QWidget* ChatLegend::makeTintRow() {
    const QSize cell(fontMetrics().horizontalAdvance("≥90%") + 10, fontMetrics().height() + 4);
    auto* scale = new Swatch({cell.width() * static_cast<int>(tintSteps.size()), cell.height()}, paintTintScale);
    scale->setFont(font());
    scale->setAccessibleName("Tint: the less likely a token was, the stronger");
    scale->setToolTip("The probability that the model gave each token, before any sampler. The stronger the tint, the "
                      "less it expected the token.");
    scoring_ = legendWords("scoringNote", font());
    scoring_->setWordWrap(false);
    scoring_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
    scorePrompt_ = makeButton("tintPrompt", "Score the prompt", "segment");
    scorePrompt_->setCheckable(true);
    scorePrompt_->setFont(font());
    scorePrompt_->setToolTip(
        "Tint the questions too. The model reads the inspected answer’s whole prompt again for it.");
    connect(scorePrompt_, &QPushButton::toggled, this, [this](bool isWanted) {
        inspection_.want(scorePrompt_, {.promptPredictions = isWanted});
        refresh();
    });
    tint_ = legendRowOf({scale, {scoring_, 1}, scorePrompt_});
    return tint_;
}

void ChatLegend::setTintOnly(bool isTintOnly) {
    isTintOnly_ = isTintOnly;
    refresh();
}

void ChatLegend::refresh() {
    for (const MarginNote& note : marginNotes_) {
        QStringList sentences;
        for (const MarginMark& mark : overlay_.marginMarks()) {
            if (mark.kind == note.kind) {
                sentences << mark.explanation;
            }
        }
        note.words->setText(sentences.join('\n'));
        note.row->setVisible(!sentences.isEmpty() && !isTintOnly_);
    }
    const float largest = isTintOnly_ ? 0 : overlay_.largestWeight(Highlights::Source::Attention);
    attentionWords_->setText(QString("Attention, up to %1% on one token").arg(100.0 * largest, 0, 'g', 3));
    attention_->setVisible(largest > 0);

    const bool awaitsScores = scorePrompt_->isChecked() && overlay_.predictionOf(1) == nullptr;
    scoring_->setText(awaitsScores ? inspection_.reason() : "Probability");
    scoring_->setToolTip(awaitsScores ? plainToolTip(scoring_->text()) : QString());
    tint_->setVisible(overlay_.tints());
}

}  // namespace kvscope
