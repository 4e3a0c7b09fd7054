#include "inspector/cache_panel.h"

#include "cache_layout.h"
#include "common/script_wording.h"
#include "inspector/cache_map.h"
#include "inspector/cache_terms.h"
#include "inspector/page_view.h"
#include "inspector/position_labels.h"
#include "state/highlights.h"
#include "state/inspection.h"
#include "state/script_view.h"
#include "state/selection.h"
#include "widgets/widgets.h"

#include <QLabel>
#include <QPainter>
#include <QPushButton>
#include <QStackedLayout>

#include <algorithm>

namespace kvscope {
namespace {

// Gives each kind a swatch and a label.
template <typename Kinds, typename Paint>
QLayout* makeLegend(const Kinds& kinds, QSize swatchSize, Paint paint, const QFont& font, const char* nameSuffix) {
    QBoxLayout* legend = makeRow(nullptr, {.margins = {12, 0, 4, 0}, .spacing = 4});
    for (const auto kind : kinds) {
        auto* swatch =
            new Swatch(swatchSize, [=](QPainter& painter, const QRect& area) { paint(painter, area, kind); });
        QLabel* name = makeLabel(termFor(kind).name, "muted");
        name->setObjectName(name->text() + nameSuffix);
        name->setFont(font);
        auto* entry = new QWidget;
        entry->setToolTip(plainToolTip(termFor(kind).meaning));
        makeRow(entry, {.margins = {0, 0, 8, 0}, .spacing = 4}, {swatch, name});
        legend->addWidget(entry);
    }
    legend->addStretch(1);
    return legend;
}

QWidget* withLegend(QWidget* view, QLayout* legend) {
    auto* both = new QWidget;
    makeColumn(both, {.margins = {0, 0, 0, 6}, .spacing = 5}, {{view, 1}, legend});
    return both;
}

QString totalsOf(const std::vector<LayerRecord>& layers, const StepRecord* step) {
    if (layers.empty()) {
        return {};
    }
    std::uint64_t bytes = step != nullptr ? checkpointBytesOf(*step) : 0;
    for (const LayerRecord& layer : layers) {
        bytes += layer.bytes;
    }
    return bytesText(bytes) + " in all";
}

// What a layer without keys and values keeps of a position.
QString describeWithoutSlots(const StepRecord& record, const LayerRecord& layer, int position) {
    if (layer.stateBytes == 0) {
        return "nothing is kept";
    }
    const auto later = std::ranges::upper_bound(record.checkpoints, position);
    return later == record.checkpoints.begin() ? "an edit here recomputes from the start"
                                               : "an edit here recomputes from " + countText(*std::prev(later));
}

// Returns text such as "page 7, slot 11". A recording has no page numbers.
QString describeSlot(const StepRecord& record, const LayerRecord& layer, int position) {
    const auto holds = [position](const PositionRange& held) { return held.begin <= position && position < held.end; };
    if (position < layer.first && std::ranges::none_of(layer.held, holds)) {
        return termFor(SpanKind::LeftWindow).name;
    }
    const QString slot = QString("slot %1").arg(position % pageTokens);
    if (const PageMap* map = record.pages.get()) {
        // In cache mode Full, the sliding layers are in the group that keeps everything.
        const auto groupWith = [map](int windowTokens) {
            return std::ranges::find_if(map->groups, [windowTokens](const PageMap::Group& group) {
                return !group.isRecurrent && group.windowTokens == windowTokens;
            });
        };
        const auto group = groupWith(groupWith(layer.windowTokens) != map->groups.end() ? layer.windowTokens : 0);
        const auto holder = std::ranges::find_if(map->holders, [&record](const PageMap::Holder& each) {
            return each.request == record.request && each.sequence == record.sequence;
        });
        if (group != map->groups.end() && holder != map->holders.end()) {
            const std::vector<int>& table = holder->pages[group - map->groups.begin()];
            if (const int index = position / pageTokens; index < std::ssize(table) && table[index] >= 0) {
                return "page " + countText(table[index]) + ", " + slot;
            }
        }
    }
    return slot + " of its page";
}

}  // namespace

CachePanel::CachePanel(Selection& selection, Inspection& inspection, Highlights& highlights)
    : selection_(selection), inspection_(inspection), highlights_(highlights),
      summary_(makeLabel({}, "muted", "cacheSummary")), map_(new CacheMap), pages_(new PageView),
      viewChoice_(new QWidget(this)), showsLayers_(makeSegment("showLayers", "Layers")),
      showsPages_(makeSegment("showPages", "Pages")) {
    summary_->setParent(this);
    showsLayers_->setToolTip("What each layer holds for one answer");
    showsPages_->setToolTip("Each answer’s pages, and those that are shared, cached or free");
    showsLayers_->setChecked(true);
    auto* choices = makeRow(viewChoice_, {.margins = {}, .spacing = 2});
    QWidget* zoom = map_->makeZoomButtons("cache");
    choices->addWidget(zoom);
    choices->addSpacing(6);
    choices->addWidget(showsLayers_);
    choices->addWidget(showsPages_);

    const QFont small = scaledFont(font(), 0.88);
    auto* views = new QStackedLayout(this);
    views->addWidget(withLegend(map_, makeColumn(nullptr, {.margins = {}, .spacing = 2},
                                                 {makeLegend(spanKinds, {14, 10}, paintSpan, small, "Span"),
                                                  makeLegend(stateKinds, {14, 12}, paintSpan, small, "Span")})));
    views->addWidget(withLegend(pages_, makeLegend(pageUses, {12, 12}, paintPage, small, "Pages")));
    connect(showsPages_, &QPushButton::toggled, this, [this, views, zoom](bool showsPages) {
        zoom->setVisible(!showsPages);
        turnedToPages_ = false;
        views->setCurrentIndex(showsPages ? 1 : 0);
    });
    connect(pages_, &PageView::sequenceClicked, &selection, &Selection::inspectCandidate);
    connect(&selection, &Selection::pathChanged, this, &CachePanel::followCandidates);
    connect(&selection, &Selection::inspectedStepChanged, this, &CachePanel::refresh);
    connect(map_, &CacheMap::pointed, this, &CachePanel::followPointer);
    connect(&inspection, &Inspection::changed, this, [this] {
        if (map_->pointedCell()) {
            followPointer();
        }
    });
    map_->setLabels([&selection](int position) { return inspectedLabelAt(selection, position); });
    refresh();
}

void CachePanel::showLayers() {
    showsLayers_->setChecked(true);
}

void CachePanel::setStandIn(QWidget* view) {
    standIn_ = view;
    layout()->addWidget(view);
    refresh();
}

void CachePanel::followCandidates() {
    const bool hasCandidates = !selection_.conversation().candidates().empty();
    if (hasCandidates && !showsPages_->isChecked()) {
        showsPages_->setChecked(true);
        turnedToPages_ = true;
    } else if (!hasCandidates && turnedToPages_) {
        showsLayers_->setChecked(true);
    }
}

void CachePanel::refresh() {
    if (standIn_ != nullptr) {
        const bool standsIn = !selection_.showsFile();
        static_cast<QStackedLayout*>(layout())->setCurrentIndex(standsIn ? 2 : showsPages_->isChecked() ? 1 : 0);
        viewChoice_->setEnabled(!standsIn);
        if (standsIn) {
            summary_->clear();
            return;
        }
    }
    showsPages_->setEnabled(!selection_.shownScript());
    if (selection_.shownScript()) {
        showScript();
        return;
    }
    summary_->setToolTip("The memory of all layers’ keys, values and states, with their checkpoints");
    const InspectedStep step = selection_.inspectedStep();
    const bool wasLetGo = step.record && step.record->layers.empty();
    const QString letGo =
        "The cache at this step is no longer known. It is not saved with a chat, and the oldest steps "
        "of a long one give way to the newest.";
    map_->setPlaceholder(
        wasLetGo ? letGo
                 : "Once a model is open, each of its layers has a row here that fills as it reads and writes.");
    map_->setStep(step.record, step.contextTokens, step.layers);
    map_->setDevices(step.layerDevices);
    map_->markFault(step.fault);
    refreshLegend();
    const auto sequences = selection_.inspectedCandidate() ? std::ssize(selection_.conversation().candidates()) : 0;
    pages_->setStep(step.record, static_cast<int>(sequences),
                    selection_.shownCapture()                     ? "A capture does not record pages."
                    : selection_.showsRecording() && !step.record ? "No step of this request is known."
                    : wasLetGo                                    ? letGo
                               : "As the model reads and writes, the pages of its cache appear here.");
    for (const PageUse use : pageUses) {
        const QString name = termFor(use).name;
        findChild<QLabel*>(name + "Pages")
            ->setText(pages_->isEmpty() ? name : countText(pages_->countOf(use)) + ' ' + name);
    }
    if (!step.record && (step.fault || selection_.showsRecording())) {
        summary_->setText(step.fault ? "no step was recorded before the fault" : "this step was not recorded");
    } else {
        summary_->setText(wasLetGo ? "not kept for this step" : totalsOf(map_->layers(), step.record.get()));
    }
    if (map_->pointedCell()) {
        followPointer();
    }
}

void CachePanel::showScript() {
    const ScriptSteps& steps = selection_.shownScript()->steps;
    const std::optional<ScriptStep> step = selection_.inspectedScriptStep();
    const RecordedCache* cache = step ? steps.cacheOf(step->call) : nullptr;
    const QString moment =
        step ? (steps.call(step->call).result ? "after call " : "before call ") + countText(step->call) : "";
    const QString name = cache != nullptr ? recordedName(cache->className) : "";
    showLayers();
    summary_->setText(cache != nullptr ? name + ' ' + moment : "");
    summary_->setToolTip(plainToolTip("The script’s own " + (cache != nullptr ? summary_->text() : "cache")));
    map_->setPlaceholder(cache != nullptr ? QString("The script’s %1 has no layers %2.").arg(name, moment)
                         : step           ? QString("Call %1 had no cache.").arg(countText(step->call))
                                          : "The script’s cache appears here with its first call.");
    const InspectedStep inspected = selection_.inspectedStep();
    map_->setScriptStep(inspected.record);
    map_->setDevices({});
    map_->markFault(inspected.fault);
    refreshLegend();
    if (map_->pointedCell()) {
        followPointer();
    }
}

void CachePanel::refreshLegend() {
    const auto showIfUsed = [this](SpanKind kind) {
        const auto shows = [kind](const LayerRecord& layer) { return canShow(layer, kind); };
        const bool isOursAlone = kind == SpanKind::Checkpoint && selection_.shownScript();
        findChild<QLabel*>(termFor(kind).name + QString("Span"))
            ->parentWidget()
            ->setVisible(!isOursAlone && std::ranges::any_of(map_->layers(), shows));
    };
    std::ranges::for_each(spanKinds, showIfUsed);
    std::ranges::for_each(stateKinds, showIfUsed);
}

void CachePanel::followPointer() {
    const std::optional<CacheMap::Cell> cell = map_->pointedCell();
    const SharedStepRecord& record = map_->record();
    const std::vector<CacheRow>& rows = map_->rows().rows;
    const CacheRow* row = cell && cell->row < std::ssize(rows) ? &rows[cell->row] : nullptr;
    if (row == nullptr || !record || row->role == CacheRow::Role::Heading) {
        const auto count = row != nullptr ? std::ssize(map_->rows().folds[row->fold]) : 0;
        map_->setReadout(
            count > 1 ? nameOfLayers(map_->layers()[row->layer], count) + " · click or Enter opens or folds them" : "");
        inspection_.want(this, {});
        highlights_.clear(Highlights::Source::Hover);
        return;
    }
    // A closed fold is read through its first layer, whose positions and pages are those of the others too.
    const int index = row->layer;
    const int position = cell->position;
    const LayerRecord& layer = record->layers[index];
    if (selection_.shownScript()) {
        const QString label = inspectedLabelAt(selection_, position);
        highlights_.setPosition(Highlights::Source::Hover, position);
        map_->setReadout(dotted({QString("L%1").arg(index), "slot " + countText(position),
                                 position > layer.last ? "not written"
                                 : label.isEmpty()     ? ""
                                                       : "“" + label + "”"}));
        return;
    }
    const bool isInView = layer.attends && position >= layer.first;
    const bool isBorrowed = layer.source != noValue;
    const QString place =
        dotted({isBorrowed ? QString("L%1 reads L%2").arg(index).arg(layer.source) : QString("L%1").arg(index),
                describeInspectedPosition(selection_, position),
                layer.attends ? describeSlot(*record, record->layers[isBorrowed ? layer.source : index], position)
                              : describeWithoutSlots(*record, layer, position)});
    inspection_.want(this, isInView ? InspectionWants{.norms = {index}} : InspectionWants{});
    highlights_.setPosition(Highlights::Source::Hover, position);
    map_->setReadout(dotted({place, isInView ? describeNorms(index, position) : ""}));
}

QString CachePanel::describeNorms(int layer, int position) const {
    const std::map<int, LayerNorms>& norms = inspection_.findings().norms;
    if (const auto found = norms.find(layer); found != norms.end()) {
        const LayerNorms& lengths = found->second;
        if (const int index = position - lengths.first; index >= 0 && index < std::ssize(lengths.keys)) {
            return QString("‖key‖ %1 · ‖value‖ %2")
                .arg(lengths.keys[index], 0, 'g', 4)
                .arg(lengths.values[index], 0, 'g', 4);
        }
    }
    return inspection_.state() == Inspection::State::Computing ? "computing norms…" : "";
}

}  // namespace kvscope
