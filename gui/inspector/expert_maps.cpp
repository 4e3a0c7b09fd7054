#include "inspector/expert_maps.h"

#include "common/wording.h"
#include "widgets/theme.h"

#include <QPainter>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace kvscope {
namespace {

// A weight need not be a share of 1, since some routers scale theirs.
QString routeWeightText(float weight, int decimals) {
    return QString::number(weight, 'f', decimals);
}

float largestWeightIn(const std::vector<HeatRow>& rows) {
    float largest = 0;
    for (const HeatRow& row : rows) {
        largest = std::max(largest, std::ranges::max(row.weights));
    }
    return largest > 0 ? largest : 1;
}

double evenShareOf(const HeatRow& row) {
    return std::accumulate(row.weights.begin(), row.weights.end(), 0.0) / static_cast<double>(row.weights.size());
}

// The mark leaves the cell's shade visible where there is room for both.
void paintChosenMark(QPainter& painter, const QRectF& cell) {
    const double inset =
        std::min(cell.width(), cell.height()) >= 8 ? std::floor(std::min(cell.width(), cell.height()) / 4) : 0;
    painter.fillRect(cell.adjusted(inset, inset, std::max(0.0, 2 - cell.width()) - inset, -inset), theme().generated);
}

}  // namespace

ExpertChoiceMap::ExpertChoiceMap() {
    setAccessibleName("The token’s experts by layer");
    connect(this, &PositionView::pointed, this,
            [this] { setReadout(pointedCell() ? describeCell(*pointedCell()) : ""); });
}

void ExpertChoiceMap::setRoutes(const ExpertRoutes& routes) {
    routes_ = routes;
    layers_.clear();
    std::vector<HeatRow> made;
    for (int layer = 0; layer < routes.layerCount(); ++layer) {
        if (!routes.of(layer).empty()) {
            layers_.push_back(layer);
            HeatRow& row = made.emplace_back(HeatRow{.name = QString("L%1").arg(layer)});
            std::ranges::transform(routes.of(layer), std::back_inserter(row.weights), &RoutedExpert::weight);
        }
    }
    setWeights(std::move(made), std::nullopt);
    setReadout(pointedCell() ? describeCell(*pointedCell()) : "");
}

int ExpertChoiceMap::prepare(PositionRange /*axis*/) {
    heaviest_ = largestWeightIn(rows());
    return 0;
}

int ExpertChoiceMap::lowestRow() const {
    return QFontMetrics(texts().font()).height() + 2;
}

// Only the faint end of the scale is used, on which the text can be read in either theme.
float ExpertChoiceMap::intensityOf(float weight) const {
    return 0.3F * weight / heaviest_;
}

void ExpertChoiceMap::paintOverRow(QPainter& painter, int row) const {
    const double numberWidth = texts().widthOf(QString::number(routes_.experts - 1));
    const bool hasRoomForWeights = pitch() >= numberWidth + texts().widthOf("×.88") + 4;
    const bool isNarrow = pitch() < numberWidth + texts().widthOf("×0.88") + 8;
    if (pitch() < numberWidth + 2) {
        return;
    }
    for (int rank = positionsInView().begin; rank < positionsInView().end; ++rank) {
        const RoutedExpert& route = routes_.of(layers_[row])[rank];
        const QRectF cell = areaOf({rank, rank + 1}, rowTop(row), rowHeight()).adjusted(3, 0, -2, 0);
        if (cell.width() + 7 < pitch()) {  // the edge of the track cuts it
            continue;
        }
        painter.setPen(theme().text);
        const QRectF number(cell.left(), cell.top(), numberWidth, cell.height());
        texts().draw(painter, number, Qt::AlignRight, QString::number(route.id));
        if (hasRoomForWeights) {
            painter.setPen(blend(theme().text, theme().raised, 0.75F));
            const QString weight = routeWeightText(route.weight, isNarrow && route.weight >= 0.995F ? 1 : 2);
            texts().draw(painter, number.translated(number.width() + (isNarrow ? 0 : 3), 0), Qt::AlignLeft,
                         "×" + weight.mid(isNarrow && weight.startsWith('0') ? 1 : 0));
        }
    }
}

void ExpertChoiceMap::paintLegend(QPainter& painter) const {
    if (int x = margin; readout().isEmpty()) {
        writeInLegend(painter, x,
                      QString("Each layer chose %1 of %2. A cell shows expert × weight")
                          .arg(countText(routes_.chosen), countText(routes_.experts, "expert")));
    }
}

QString ExpertChoiceMap::axisLabelOf(int position) const {
    return QString("#%1").arg(position + 1);
}

QString ExpertChoiceMap::describeCell(Cell cell) const {
    const RoutedExpert& route = routes_.of(layers_[cell.row])[cell.position];
    return dotted({rows()[cell.row].name, QString("choice %1").arg(cell.position + 1),
                   QString("expert %1").arg(route.id), "weight " + routeWeightText(route.weight, 4)});
}

QString ExpertChoiceMap::describe(QPoint point) const {
    if (const std::optional<Cell> cell = cellAt(point)) {
        return describeCell(*cell);
    }
    return rows().empty() ? ""
                          : "A router sends each token to a few of a layer’s experts, and adds up their results with "
                            "these weights. A shared expert, which every token passes through, is not listed.";
}

ExpertLoadMap::ExpertLoadMap() {
    setAccessibleName("Load by layer and expert");
    connect(this, &PositionView::pointed, this,
            [this] { setReadout(pointedCell() ? describeCell(*pointedCell()) : ""); });
}

void ExpertLoadMap::setLoad(const ExpertLoad& load, const ExpertRoutes& marked) {
    const bool isSameShape = marked.experts == load.expertCount() && marked.layerCount() == load.layerCount();
    marked_ = isSameShape ? marked : ExpertRoutes();
    tokens_ = load.tokens();
    layers_.clear();
    std::vector<HeatRow> made;
    for (int layer = 0; layer < load.layerCount(); ++layer) {
        if (const std::span<const int> counts = load.of(layer); std::ranges::any_of(counts, std::identity())) {
            layers_.push_back(layer);
            made.push_back(
                {.name = QString("L%1").arg(layer), .weights = std::vector<float>(counts.begin(), counts.end())});
        }
    }
    setWeights(std::move(made), std::nullopt);
    setReadout(pointedCell() ? describeCell(*pointedCell()) : "");
}

// A few experts often take many times the even share, which would leave a linear scale blank for the rest. The scale is
// bent so that the even share has about the same shade whatever the busiest expert takes.
int ExpertLoadMap::prepare(PositionRange /*axis*/) {
    constexpr double evenIntensity = 0.35;
    busiest_ = largestWeightIn(rows());
    if (!rows().empty()) {
        const double evenShare = std::min(evenShareOf(rows().front()) / busiest_, 0.5);
        exponent_ = static_cast<float>(std::log(evenIntensity) / std::log(evenShare));
    }
    return 0;
}

float ExpertLoadMap::intensityOf(float weight) const {
    return std::pow(weight / busiest_, exponent_);
}

void ExpertLoadMap::paintOverRow(QPainter& painter, int row) const {
    for (const RoutedExpert& route : marked_.of(layers_[row])) {
        if (const QRectF cell = areaOf({route.id, route.id + 1}, rowTop(row), rowHeight()); !cell.isEmpty()) {
            paintChosenMark(painter, cell);
        }
    }
}

void ExpertLoadMap::paintLegend(QPainter& painter) const {
    if (!readout().isEmpty()) {
        return;
    }
    int x = margin;
    writeInLegend(painter, x, "Tokens for each expert: 0");
    paintScale(painter, x);
    writeInLegend(painter, x, countText(qRound64(busiest_)) + " of " + countText(tokens_));
    if (!marked_.routes.empty()) {
        painter.fillRect(swatchInLegend(x), theme().generated);
        writeInLegend(painter, x, "this token’s");
    }
}

QString ExpertLoadMap::describeCell(Cell cell) const {
    const std::vector<float>& counts = rows()[cell.row].weights;
    const double evenShare = evenShareOf(rows()[cell.row]);
    const auto routes = marked_.of(layers_[cell.row]);
    const auto chosen = std::ranges::find(routes, cell.position, &RoutedExpert::id);
    return dotted({rows()[cell.row].name, QString("expert %1").arg(cell.position),
                   countText(qRound64(counts[cell.position])) + " of " + countText(tokens_, "token"),
                   QString::number(counts[cell.position] / evenShare, 'f', 1) + " × an even share",
                   chosen != routes.end() ? "weight " + routeWeightText(chosen->weight, 2) + " for this token" : ""});
}

QString ExpertLoadMap::describe(QPoint point) const {
    if (const std::optional<Cell> cell = cellAt(point)) {
        return describeCell(*cell);
    }
    return rows().empty() ? ""
                          : "How many tokens each expert has been given in this chat, in prompts and answers and in "
                            "every branch. A token that came from the cache was not computed, and does not count "
                            "again.\nAn even share is about a third along the scale. Ctrl and the wheel zoom in.";
}

}  // namespace kvscope
