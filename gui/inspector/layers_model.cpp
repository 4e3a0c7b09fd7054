#include "inspector/layers_model.h"

#include "common/wording.h"

#include <algorithm>
#include <array>

namespace kvscope {
namespace {

QString layerDifferenceText(double difference) {
    return QString::number(difference, 'g', 2);
}

constexpr auto layersHeadings = std::to_array<ColumnHeading>({
    {"Layer", "The logit lens reads each layer’s output as if it were the last layer’s. A tick marks the layers "
              "that predict the selected token."},
    {"Likeliest", "The token that the model would write if it ended with this layer.", Qt::AlignLeft},
    {"Probability", "The probability of that token in this layer’s softmax.", Qt::AlignLeft},
    {"Rank", "The rank of the selected token among this layer’s predictions; 1 is the likeliest."},
    {"Residual", "The length of the residual stream after this layer: the vector to which each layer adds."},
    {"Differs", "By how much the cache differs from a recomputation, relatively: in this layer’s output, its "
                "worst slot or its recurrent state, whichever is most."},
});

}  // namespace

LayersModel::LayersModel(QObject* parent) : HeadedTable(layersHeadings, parent) {}

void LayersModel::setFindings(const Findings& findings) {
    check_ = findings.cacheCheck;
    replaceRows(lens_, findings.lens);
}

std::optional<int> LayersModel::formingLayer() const {
    int layer = rowCount();
    while (layer > 0 && lens_[layer - 1].prediction.rank == 1) {
        --layer;
    }
    return layer < rowCount() ? std::optional(layer) : std::nullopt;
}

int LayersModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(lens_.size());
}

const LayerDifference* LayersModel::differenceAt(int layer) const {
    return check_ && layer < std::ssize(check_->layers) ? &check_->layers[layer] : nullptr;
}

QString LayersModel::textOf(int layer, int column) const {
    const Prediction& prediction = lens_[layer].prediction;
    const float residual = lens_[layer].residualNorm;
    const LayerDifference* difference = differenceAt(layer);
    switch (column) {
    case Layer: return QString::number(layer);
    case Likeliest: return visibleToken(prediction.top.front().label);
    case Probability: return probabilityText(prediction.top.front().probability);
    case Rank: return prediction.actual ? countText(prediction.rank) : QString();
    case Residual: return residual < 1e6F ? countText(qRound(residual)) : QString::number(residual, 'g', 2);
    default:
        return difference != nullptr ? layerDifferenceText(std::max(
                                           {difference->output, difference->slot, difference->state.value_or(0)}))
                                     : "";
    }
}

QString LayersModel::toolTipOf(int layer, int column) const {
    if (const LayerDifference* difference = differenceAt(layer); difference != nullptr && column == Difference) {
        QString text = QString("Layer %1 against a recomputation\nIts output: %2")
                           .arg(QString::number(layer), layerDifferenceText(difference->output));
        if (difference->position != noValue) {
            text += "\nIts worst slot: " + layerDifferenceText(difference->slot) +
                    (difference->slot > 0 ? ", at position " + countText(difference->position) : QString());
        }
        return difference->state ? text + "\nIts recurrent state: " + layerDifferenceText(*difference->state) : text;
    }
    constexpr std::size_t listed = 5;
    const Prediction& prediction = lens_[layer].prediction;
    QStringList lines{QString("After layer %1: entropy %2 nats").arg(layer).arg(prediction.entropy, 0, 'f', 2)};
    const auto add = [&lines](qint64 rank, const ScoredToken& token) {
        lines << QString("%1. %2  %3")
                     .arg(countText(rank), visibleToken(token.label), probabilityText(token.probability));
    };
    for (std::size_t place = 0; place < std::min(listed, prediction.top.size()); ++place) {
        add(lines.size(), prediction.top[place]);
    }
    if (prediction.actual && prediction.rank >= lines.size()) {
        add(prediction.rank, *prediction.actual);
    }
    return lines.join('\n');
}

QVariant LayersModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) {
        return {};
    }
    const LensLayer& layer = lens_[index.row()];
    switch (role) {
    case Qt::DisplayRole: return textOf(index.row(), index.column());
    case Qt::TextAlignmentRole: return headerData(index.column(), Qt::Horizontal, role);
    case Qt::ToolTipRole: return plainToolTip(toolTipOf(index.row(), index.column()));
    case AgreesRole: return layer.prediction.rank == 1;
    case IsBadRole: return check_ && check_->firstBadLayer == index.row();
    case ShareRole:
        return index.column() == Probability ? QVariant(layer.prediction.top.front().probability) : QVariant();
    default: return {};
    }
}

}  // namespace kvscope
