#include "inspector/experts_panel.h"

#include "inspector/expert_maps.h"
#include "inspector/position_labels.h"
#include "state/inspection.h"
#include "state/selection.h"
#include "widgets/widgets.h"

#include <QLabel>
#include <QPushButton>

namespace kvscope {

ExpertsPanel::ExpertsPanel(const Selection& selection, Inspection& inspection)
    : selection_(selection), inspection_(inspection), subject_(makeLabel({}, "muted", "expertsSubject")),
      choices_(new ExpertChoiceMap), load_(new ExpertLoadMap) {
    QPushButton* showsToken = makeSegment("showTokenExperts", "Token");
    QPushButton* showsLoad = makeSegment("showExpertLoad", "Load");
    showsToken->setToolTip("The experts that each layer chose in the inspected step");
    showsLoad->setToolTip("How many of this chat’s tokens each expert has been given");
    subject_->setMinimumWidth(1);
    subject_->setToolTip(plainToolTip("Like every panel, this shows the step that chose the selected token. That step "
                                      "fed in the token before it."));
    QWidget* zoom = load_->makeZoomButtons("experts");
    auto* heading =
        makeRow(nullptr, {.margins = {12, 0, 6, 0}, .spacing = 2}, {{subject_, 1}, zoom, showsToken, showsLoad});
    makeColumn(this, {.margins = {0, 2, 0, 4}, .spacing = 3}, {heading, {choices_, 1}, {load_, 1}});

    const auto showView = [this, zoom](bool isLoad) {
        (isLoad ? static_cast<QWidget*>(choices_) : load_)->hide();
        (isLoad ? static_cast<QWidget*>(load_) : choices_)->show();
        zoom->setVisible(isLoad);
        refresh();
    };
    showsToken->setChecked(true);
    showView(false);
    connect(showsLoad, &QPushButton::toggled, this, showView);
    connect(&selection, &Selection::inspectedStepChanged, this, &ExpertsPanel::refresh);
    connect(&inspection, &Inspection::changed, this, &ExpertsPanel::refresh);
}

void ExpertsPanel::showEvent(QShowEvent* /*event*/) {
    refresh();
}

// An answer's records have its experts. Those of a prompt's token, or of a record that was trimmed, are computed again.
void ExpertsPanel::refresh() {
    if (!isVisible()) {
        return;
    }
    const SharedStepRecord record = selection_.selectedPromptToken() ? nullptr : selection_.inspectedStep().record;
    const bool isRecorded = record && !record->experts.routes.empty();
    inspection_.want(this, {.experts = !isRecorded});
    const ExpertRoutes& routes = isRecorded ? record->experts : inspection_.findings().experts;
    const int position = isRecorded ? record->position : inspection_.position();
    subject_->setText(routes.routes.empty() ? "" : "Routing " + describeInspectedPosition(selection_, position));

    if (load_->isHidden()) {
        // The previous token's rows stay until the new ones arrive, so that stepping through tokens does not flicker.
        if (!routes.routes.empty() || inspection_.state() != Inspection::State::Computing) {
            choices_->setRoutes(routes);
        }
        const QString reason = inspection_.reason().isEmpty() ? "This step used no experts." : inspection_.reason();
        choices_->setNotice(routes.routes.empty() ? reason : "");
    } else {
        load_->setLoad(selection_.shown().expertLoad(), routes);
        load_->setNotice(load_->rows().empty() ? "As the model reads and writes, each expert’s tokens are counted here."
                                               : "");
    }
}

}  // namespace kvscope
