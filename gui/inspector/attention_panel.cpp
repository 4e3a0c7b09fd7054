#include "inspector/attention_panel.h"

#include "common/wording.h"
#include "inspector/position_labels.h"
#include "state/highlights.h"
#include "state/inspection.h"
#include "state/model_state.h"
#include "state/selection.h"
#include "widgets/widgets.h"

#include <QComboBox>
#include <QLabel>

#include <algorithm>
#include <numeric>
#include <span>

namespace kvscope {
namespace {

constexpr std::size_t mostLeaders = 8;

QComboBox* makeAttentionChoice(const char* name, const QString& title, const QString& mean, const QString& meaning) {
    auto* choice = new QComboBox;
    choice->setObjectName(name);
    choice->setAccessibleName(title);
    choice->setToolTip(plainToolTip(meaning));
    choice->setSizeAdjustPolicy(QComboBox::AdjustToContents);
    choice->setMaxVisibleItems(20);
    choice->addItem(mean);
    return choice;
}

// Lists `count` heads after the box's first entry, which is the mean.
void listHeads(QComboBox& choice, int count) {
    const QSignalBlocker quiet(choice);
    choice.setCurrentIndex(choice.currentIndex() > count ? 0 : choice.currentIndex());
    while (choice.count() > count + 1) {
        choice.removeItem(choice.count() - 1);
    }
    while (choice.count() < count + 1) {
        choice.addItem(QString("Head %1").arg(choice.count() - 1), choice.count() - 1);
    }
}

std::optional<int> numberChosenIn(const QComboBox& choice) {
    return choice.currentIndex() > 0 ? std::optional(choice.currentData().toInt()) : std::nullopt;
}

// "No attention in 18 recurrent layers", or nothing if every layer attends.
QString describeUnlisted(std::span<const LayerSummary> layers) {
    const auto countOf = [&](CacheKind kind) { return std::ranges::count(layers, kind, cacheKindOf<LayerSummary>); };
    QStringList parts;
    if (const auto count = countOf(CacheKind::Recurrent); count > 0) {
        parts << countText(count, "recurrent layer");
    }
    if (const auto count = countOf(CacheKind::None); count > 0) {
        parts << countText(count, "layer") + " with no cache";
    }
    return parts.isEmpty() ? "" : "There is no attention in " + parts.join(" and ") + '.';
}

HeatRow meanOfLayers(const std::map<int, LayerAttention>& layers) {
    HeatRow mean{.name = "mean", .first = layers.begin()->second.first};
    for (const auto& [number, layer] : layers) {
        mean.first = std::min(mean.first, layer.first);
    }
    const float share = 1 / static_cast<float>(layers.size());
    for (const auto& [number, layer] : layers) {
        const auto offset = static_cast<std::size_t>(layer.first - mean.first);
        mean.weights.resize(std::max(mean.weights.size(), offset + layer.mean.size()));
        for (std::size_t index = 0; index < layer.mean.size(); ++index) {
            mean.weights[offset + index] += share * layer.mean[index];
        }
        if (layer.meanSink) {
            mean.sink = mean.sink.value_or(0) + share * *layer.meanSink;
        }
    }
    return mean;
}

}  // namespace

AttentionPanel::AttentionPanel(const ModelState& model, const Selection& selection, Inspection& inspection,
                               Highlights& highlights)
    : model_(model), selection_(selection), inspection_(inspection), highlights_(highlights),
      layers_(makeAttentionChoice("attentionLayer", "Layer", "All layers",
                                  "With all layers, each has a row with the mean of its heads.")),
      heads_(makeAttentionChoice("attentionHead", "Head", "Mean of heads",
                                 "A layer’s heads attend side by side, each in its own way. The chat shows the one "
                                 "chosen here.")),
      map_(new AttentionMap), mostAttended_(makeLabel({}, "muted", "mostAttended")),
      unlisted_(makeWrappingLabel({}, "muted", "withoutAttention")) {
    unlisted_->setFont(scaledFont(font(), 0.88));
    unlisted_->setContentsMargins(12, 0, 12, 0);
    mostAttended_->setFont(scaledFont(font(), 0.88));
    mostAttended_->setContentsMargins(12, 0, 12, 0);
    mostAttended_->setMinimumWidth(1);
    mostAttended_->setToolTip(plainToolTip("The first token of a context often takes much of the weight, whatever it "
                                           "is: a head rests there when nothing else concerns it."));
    map_->setLabels([&selection](int position) { return inspectedLabelAt(selection, position); });
    setFocusProxy(layers_);

    auto* choices = makeRow(nullptr, {.margins = {12, 0, 6, 0}, .spacing = 6},
                            {layers_, heads_, spareRoom, map_->makeZoomButtons("attention")});
    makeColumn(this, {.margins = {0, 2, 0, 4}, .spacing = 3}, {choices, {map_, 1}, mostAttended_, unlisted_});

    connect(layers_, &QComboBox::currentIndexChanged, this, &AttentionPanel::askForAttention);
    connect(heads_, &QComboBox::currentIndexChanged, this, &AttentionPanel::refresh);
    connect(map_, &AttentionMap::pointed, this, &AttentionPanel::followPointer);
    connect(map_, &AttentionMap::rowClicked, this, &AttentionPanel::chooseRow);
    connect(&model, &ModelState::changed, this, &AttentionPanel::listLayers);
    connect(&inspection, &Inspection::changed, this, &AttentionPanel::refresh);
    listLayers();
}

std::optional<int> AttentionPanel::chosenLayer() const {
    return numberChosenIn(*layers_);
}

std::optional<int> AttentionPanel::chosenHead() const {
    return chosenLayer() ? numberChosenIn(*heads_) : std::nullopt;
}

void AttentionPanel::listLayers() {
    const std::optional<ModelSummary>& model = model_.summary();
    const auto layers = model ? std::span(model->layers) : std::span<const LayerSummary>();
    QSignalBlocker quiet(layers_);
    const int chosen = chosenLayer().value_or(noValue);
    while (layers_->count() > 1) {
        layers_->removeItem(1);
    }
    for (int index = 0; index < std::ssize(layers); ++index) {
        if (const LayerSummary& layer = layers[index]; layer.attends) {
            const QString source = layer.source != noValue ? QString(", reads %1").arg(layer.source) : "";
            layers_->addItem(QString("Layer %1").arg(index) + source, index);
        }
    }
    layers_->setCurrentIndex(std::max(0, layers_->findData(chosen)));
    quiet.unblock();
    layers_->setEnabled(layers_->count() > 1);
    showText(unlisted_, describeUnlisted(layers));
    askForAttention();
}

void AttentionPanel::askForAttention() {
    const std::optional<int> layer = chosenLayer();
    heads_->setEnabled(layer.has_value());
    if (!layer) {
        heads_->setCurrentIndex(0);
    }
    inspection_.want(this, layer ? InspectionWants{.attention = {*layer}} : InspectionWants{.attentionMeans = true});
    refresh();
}

// The mean is the first row. There are no rows until the weights have been computed.
std::vector<HeatRow> AttentionPanel::foundRows() const {
    const std::map<int, LayerAttention>& layers = inspection_.findings().attention;
    std::vector<HeatRow> rows;
    if (const std::optional<int> chosen = chosenLayer()) {
        if (const auto found = layers.find(*chosen); found != layers.end() && !found->second.heads.empty()) {
            const LayerAttention& layer = found->second;
            rows.push_back({"mean", layer.first, layer.mean, layer.meanSink});
            for (std::size_t head = 0; head < layer.heads.size(); ++head) {
                rows.push_back({QString("H%1").arg(head), layer.first, layer.heads[head],
                                layer.sinks.empty() ? std::nullopt : std::optional(layer.sinks[head])});
            }
        }
    } else if (!layers.empty() && std::ssize(layers) == layers_->count() - 1) {
        rows.push_back(meanOfLayers(layers));
        for (const auto& [number, layer] : layers) {
            rows.push_back({QString("L%1").arg(number), layer.first, layer.mean, layer.meanSink});
        }
    }
    return rows;
}

void AttentionPanel::refresh() {
    if (!isVisible()) {
        return;
    }
    std::vector<HeatRow> rows = foundRows();
    leaders_.clear();
    if (rows.empty()) {
        if (inspection_.state() == Inspection::State::Unavailable || layers_->count() == 1) {
            map_->setWeights({}, std::nullopt);
        }
        const bool hasNoAttention = model_.summary() && !model_.isRemote() && layers_->count() == 1;
        map_->setNotice(hasNoAttention                   ? "No layer of this model attends."
                        : inspection_.reason().isEmpty() ? "Computing…"
                                                         : inspection_.reason());
        highlights_.clear(Highlights::Source::Attention);
    } else {
        if (chosenLayer()) {
            listHeads(*heads_, static_cast<int>(rows.size()) - 1);
        }
        const int marked = chosenHead().value_or(-1) + 1;
        const HeatRow& row = rows[marked];
        std::vector<int> order(row.weights.size());
        std::iota(order.begin(), order.end(), 0);
        const std::span best = std::span(order).first(std::min(order.size(), mostLeaders));
        std::ranges::partial_sort(order, order.begin() + std::ssize(best), std::greater(),
                                  [&row](int index) { return row.weights[index]; });
        sinkText_ = row.sink ? "Sink " + weightText(*row.sink) : "";
        for (const int index : best) {
            leaders_ << QString("“%1” %2").arg(inspectedLabelAt(selection_, row.first + index),
                                               weightText(row.weights[index]));
        }
        highlights_.set(Highlights::Source::Attention, {.first = row.first, .weights = row.weights});
        map_->setNotice({});
        map_->setWeights(std::move(rows), marked);
    }
    listMostAttended();
    if (map_->pointedCell()) {
        followPointer();
    }
}

// Lists as many of the most attended tokens as fit.
void AttentionPanel::listMostAttended() {
    const int room = width() - 2 * mostAttended_->contentsMargins().left();
    QString text;
    for (const QString& leader : leaders_) {
        const QString longer = text.isEmpty() ? dotted({sinkText_, "Most attended: " + leader}) : text + " · " + leader;
        if (!text.isEmpty() && mostAttended_->fontMetrics().horizontalAdvance(longer) > room) {
            break;
        }
        text = longer;
    }
    mostAttended_->setText(text);
}

void AttentionPanel::followPointer() {
    const std::optional<AttentionMap::Cell>& cell = map_->pointedCell();
    if (!cell || !map_->notice().isEmpty()) {
        map_->setReadout({});
        highlights_.clear(Highlights::Source::Hover);
        return;
    }
    const std::optional<float> weight = map_->weightAt(*cell);
    map_->setReadout(dotted({map_->rows()[cell->row].name, describeInspectedPosition(selection_, cell->position),
                             weight ? "weight " + weightText(*weight) : "left the window"}));
    highlights_.setPosition(Highlights::Source::Hover, cell->position);
}

void AttentionPanel::chooseRow(int row) {
    if (map_->notice().isEmpty()) {
        (chosenLayer() ? heads_ : layers_)->setCurrentIndex(row);
    }
}

void AttentionPanel::showEvent(QShowEvent* /*event*/) {
    refresh();
}

void AttentionPanel::hideEvent(QHideEvent* /*event*/) {
    map_->setWeights({}, std::nullopt);
    highlights_.clear(Highlights::Source::Attention);
}

void AttentionPanel::resizeEvent(QResizeEvent* /*event*/) {
    listMostAttended();
}

}  // namespace kvscope
