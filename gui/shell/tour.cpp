#include "shell/tour.h"

#include "capture/capture_file.h"
#include "shell/docks.h"
#include "shell/focus_ring.h"
#include "state/fault_list.h"
#include "state/selection.h"
#include "widgets/widgets.h"

#include <QFile>
#include <QLabel>
#include <QMainWindow>
#include <QPushButton>

#include <array>

namespace kvscope {
namespace {

struct TourStep {
    const char* title;
    const char* panel;         // the panel to point at, or null for the chat
    std::optional<int> token;  // the answer token to select, or empty for the fault
    const char* text;
};

// resources/tour/record.py makes the recording that these describe.
constexpr std::array tourSteps = {
    TourStep{"A recording", nullptr, 3,
             "This answer is not live. It was recorded from the starter model, after two changes: 12 of its layers "
             "were given a sliding window, and one word’s weights were damaged. Click any token to inspect it."},
    TourStep{
        "The cache", "KV cache", 40,
        "Each row is the memory of layers that are alike. The top 12 see only the last 32 positions, and give back "
        "what leaves that window. The others keep everything. Click a row to see each layer."},
    TourStep{"The logits", "Logits", 7,
             "These are the tokens that the model weighed here, with their probabilities. The ticked one was chosen. "
             "Alt+← and Alt+→ step through the answer, and every panel follows."},
    TourStep{"The timeline", "Timeline", 20,
             "Each step’s time, entropy and cache size, along the answer. Drag across the plots to go back to any "
             "token. While a model writes, you can pause it here and take one token at a time."},
    TourStep{"The fault", "Faults", std::nullopt,
             "Then the model wrote the damaged word, and read NaNs for it. KVScope names the operation and position, "
             "and stops only that answer. Load a model to see its attention and layers too."},
};

SharedCapture readTourCapture() {
    QFile file(":/tour/tour.kvcap");
    Capture capture = parseCapture(file.open(QIODevice::ReadOnly) ? file.readAll().toStdString() : "", "the tour");
    capture.file = "tour.kvcap";
    return std::make_shared<const Capture>(std::move(capture));
}

}  // namespace

Tour::Tour(QMainWindow& window, Selection& selection, FaultList& faults, Docks& docks)
    : QToolBar("Tour"), window_(window), selection_(selection), faults_(faults), docks_(docks),
      title_(makeLabel({}, "heading", "tourTitle")), text_(makeWrappingLabel({}, "", "tourText")),
      back_(makeButton("tourBack", "Back")), next_(makeButton("tourNext", {}, "primary")) {
    setObjectName("tour");
    setMovable(false);
    title_->setMinimumWidth(9 * fontMetrics().height());
    text_->setFixedHeight(2 * fontMetrics().lineSpacing() + 4);
    next_->setMinimumWidth(80);
    QPushButton* end = makeButton("tourEnd", "End the tour", "tool");

    auto* strip = new QWidget;
    strip->setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Preferred);
    makeRow(strip, {.margins = {6, 0, 0, 0}, .spacing = 8}, {title_, {text_, 1}, back_, next_, end});
    addWidget(strip);
    window.addToolBarBreak();
    window.addToolBar(this);
    hide();

    connect(back_, &QPushButton::clicked, this, [this] { goTo(step_ - 1); });
    connect(next_, &QPushButton::clicked, this,
            [this] { step_ + 1 < std::ssize(tourSteps) ? goTo(step_ + 1) : selection_.closeRecording(); });
    connect(end, &QPushButton::clicked, &selection, &Selection::closeRecording);
    connect(&selection, &Selection::recordingChanged, this, [this] {
        if (selection_.shownCapture() != capture_) {
            delete ring_;
            hide();
        }
    });
}

void Tour::start() {
    if (!capture_) {
        capture_ = readTourCapture();
    }
    selection_.showRecording(capture_);
    show();
    goTo(0);
}

void Tour::goTo(int step) {
    step_ = step;
    const TourStep& shown = tourSteps.at(step);
    if (shown.token) {
        selection_.selectToken(TokenRef{.turn = 1, .token = *shown.token});
    } else {
        faults_.addCapture(capture_);
    }
    title_->setText(QString("Tour, %1 of %2\n%3").arg(step + 1).arg(tourSteps.size()).arg(shown.title));
    text_->setText(shown.text);
    text_->setToolTip(shown.text);
    back_->setEnabled(step > 0);
    next_->setText(step + 1 < std::ssize(tourSteps) ? "Next" : "Done");
    next_->setAccessibleDescription(shown.text);
    next_->setFocus();

    delete ring_;
    if (shown.panel != nullptr) {
        docks_.bringForward(shown.panel);
    }
    ring_ = new Ring(shown.panel != nullptr ? docks_.dockOf(shown.panel) : window_.centralWidget(), 3);
}

}  // namespace kvscope
