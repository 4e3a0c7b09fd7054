#include "chat/candidate_grid.h"

#include "chat/transcript_link.h"
#include "chat/transcript_view.h"
#include "common/wording.h"
#include "state/chat_state.h"
#include "state/selection.h"
#include "widgets/widgets.h"

#include <QLabel>
#include <QPushButton>
#include <QScrollArea>

namespace kvscope {
namespace {

constexpr int gridMargin = 16;
constexpr int candidateGap = 8;
constexpr int narrowestCardLines = 13;  // measured in line heights
constexpr int lowestCardLines = 9;
constexpr int keyedCandidates = 9;

}  // namespace

CandidateGrid::CandidateGrid(Selection& selection, ChatState& chat, const ChatOverlay& overlay)
    : selection_(selection), chat_(chat), overlay_(overlay), grid_(new QGridLayout) {
    QLabel* hint =
        makeWrappingLabel("Keep one to go on, and the others are discarded. Click one to inspect it.", "muted");
    hint->setFont(scaledFont(font(), 0.92));
    hint->setContentsMargins(gridMargin + 4, 0, gridMargin, 0);

    grid_->setContentsMargins(gridMargin, 0, gridMargin, 0);
    grid_->setSpacing(candidateGap);
    auto* cards = new QWidget;
    cards->setObjectName("candidateCards");
    cards->setLayout(grid_);
    QScrollArea* area = makeScrollArea(cards);
    area->setObjectName("candidateArea");
    makeColumn(this, {.margins = {0, 0, 0, 4}, .spacing = 6}, {hint, {area, 1}});
    connect(&selection, &Selection::pathChanged, this, &CandidateGrid::arrange);
    connect(&selection, &Selection::inspectedStepChanged, this, &CandidateGrid::markInspected);
    hide();
}

CandidateGrid::Card CandidateGrid::makeCard(int candidate) {
    const QString number = QString::number(candidate + 1);
    QPushButton* title = makeButton(qPrintable("inspect" + number), candidateName(candidate), "segment");
    title->setCheckable(true);
    title->setToolTip("Follow this answer in the inspector");
    QPushButton* keep = makeButton(qPrintable("keep" + number), "Keep");
    keep->setAccessibleName("Keep answer " + number);
    keep->setToolTip("Go on with this answer, and keep the others as branches");
    if (candidate < keyedCandidates) {
        for (const auto& [button, key] : {std::pair(title, "Alt+"), std::pair(keep, "Ctrl+")}) {
            button->setShortcut(QKeySequence(key + number));
            button->setToolTip(button->toolTip() + " (" + key + number + ')');
        }
    }
    connect(title, &QPushButton::clicked, this, [this, candidate] { selection_.inspectCandidate(candidate); });
    connect(keep, &QPushButton::clicked, this, [this, candidate] {
        chat_.keepCandidate(candidate);
        Q_EMIT kept();
    });

    auto* header = makeRow(nullptr, {.margins = {4, 0, 4, 0}}, {title, spareRoom, keep});
    auto* frame = new QFrame;
    frame->setObjectName("candidateCard");
    frame->setMinimumHeight(lowestCardLines * fontMetrics().height());
    frame->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Ignored);  // so that all cards are the same size
    TranscriptView* view =
        makeTranscript("candidate" + number, selection_, overlay_, selection_.conversation(), candidate);
    connect(view, &TranscriptView::backgroundClicked, title, &QPushButton::click);
    makeColumn(frame, {.margins = {1, 5, 1, 5}, .spacing = 2}, {header, {view, 1}});
    return {.frame = frame, .title = title};
}

// Uses as many columns as fit, but no more than it takes to fill the rows evenly.
void CandidateGrid::arrange() {
    const auto count = static_cast<int>(selection_.conversation().candidates().size());
    const int room =
        (width() - 2 * gridMargin + candidateGap) / (narrowestCardLines * fontMetrics().height() + candidateGap);
    const int rows = std::max(1, (count - 1) / std::max(1, room) + 1);
    const int columns = (count + rows - 1) / rows;
    for (const Card& card : cards_) {
        grid_->removeWidget(card.frame);
    }
    for (int candidate = 0; candidate < std::max<qsizetype>(count, std::ssize(cards_)); ++candidate) {
        if (candidate == std::ssize(cards_)) {
            cards_.push_back(makeCard(candidate));
        }
        if (candidate < count) {
            grid_->addWidget(cards_[candidate].frame, candidate / columns, candidate % columns);
        }
        cards_[candidate].frame->setVisible(candidate < count);
    }
    markInspected();
    setVisible(count > 0);
}

void CandidateGrid::markInspected() {
    const std::optional<int> inspected = selection_.inspectedCandidate();
    for (int candidate = 0; candidate < std::ssize(cards_); ++candidate) {
        cards_[candidate].title->setChecked(candidate == inspected);
        setLook(cards_[candidate].frame, candidate == inspected ? "on" : "off");
    }
}

void CandidateGrid::resizeEvent(QResizeEvent* /*event*/) {
    arrange();
}

}  // namespace kvscope
