#include "chat/chat_overlay.h"

#include "common/wording.h"
#include "state/highlights.h"
#include "state/inspection.h"
#include "state/selection.h"
#include "widgets/theme.h"

#include <algorithm>
#include <cmath>

namespace kvscope {
namespace {

constexpr std::array highlightSources{Highlights::Source::Attention, Highlights::Source::Hover};

const ScoredToken* chosenOf(const AnswerToken& token) {
    const bool isScored =
        token.record && token.record->generated && !std::isnan(token.record->generated->chosen.probability);
    return isScored ? &token.record->generated->chosen : nullptr;
}

QString probabilityTip(const ScoredToken& token) {
    return QString("“%1” had a probability of %2%")
        .arg(visibleToken(token.label), QString::number(100.0 * token.probability, 'g', 3));
}

// Tokens that share a multi-byte character overlap. The first of them gets that character's mark.
void addByteMark(MarkLayer& layer, int begin, int end, const QColor& color) {
    begin = layer.marks.empty() ? begin : std::max(begin, layer.marks.back().end);
    if (begin >= end || color.alpha() == 0) {
        return;
    }
    if (layer.shape == MarkLayer::Shape::Frame && !layer.marks.empty() && layer.marks.back().end == begin &&
        layer.marks.back().color == color) {
        layer.marks.back().end = end;
    } else {
        layer.marks.push_back({.begin = begin, .end = end, .color = color});
    }
}

std::optional<MarginMark> windowMarkOf(const AnswerContext& context, const StepRecord& step) {
    const auto narrowest = std::ranges::max_element(
        step.layers, {}, [](const LayerRecord& layer) { return layer.windowTokens > 0 ? layer.first : 0; });
    if (narrowest == step.layers.end() || narrowest->windowTokens == 0) {
        return std::nullopt;
    }
    const std::vector<TurnSpan> spans = context.spansOf({0, narrowest->first});
    if (spans.empty()) {
        return std::nullopt;
    }
    const auto fullLayers = std::ranges::count_if(
        step.layers, [](const LayerRecord& layer) { return layer.attends && layer.windowTokens == 0; });
    const QString others = fullLayers == 0   ? QString("No layer attends to it any more.")
                           : fullLayers == 1 ? QString("The one full layer still sees it.")
                                             : QString("The %1 full layers still see it.").arg(fullLayers);
    return MarginMark{.kind = MarginMark::Kind::LeftWindow,
                      .firstTurn = spans.front().turn,
                      .lastTurn = spans.back().turn,
                      .endByte = spans.back().end,
                      .explanation =
                          QString("Left the window: at this step the sliding layers see only the last %1. %2")
                              .arg(countText(narrowest->windowTokens, "token"), others)};
}

std::vector<MarginMark> droppedMarksOf(const AnswerContext& context, const std::vector<Turn>& turns) {
    std::vector<MarginMark> marks;
    if (const int count = context.prompt().droppedMessages; count > 0) {
        marks.push_back({.kind = MarginMark::Kind::Dropped,
                         .lastTurn = count - 1,
                         .endByte = static_cast<int>(turns[count - 1].text.size()),
                         .explanation = QString("Dropped: the context was full, so the model did not see the first %1.")
                                            .arg(countText(count, "message"))});
    }
    const std::vector<AnswerToken>& tokens = turns[context.turn()].tokens;
    if (const auto count = std::min<std::ptrdiff_t>(context.prompt().droppedAnswerTokens, std::ssize(tokens));
        count > 0) {
        marks.push_back({.kind = MarginMark::Kind::Dropped,
                         .firstTurn = context.turn(),
                         .lastTurn = context.turn(),
                         .endByte = tokens[count - 1].end,
                         .explanation = QString("Dropped: the answer outgrew the context, which lost its first %1.")
                                            .arg(countText(count, "token"))});
    }
    return marks;
}

}  // namespace

QColor tintOf(float probability) {
    const auto step = std::ranges::count_if(tintSteps, [probability](float least) { return probability < least; });
    QColor color = theme().checkpoint;
    color.setAlphaF(0.15F * static_cast<float>(step));
    return color;
}

// Most attention weights are tiny. The square root keeps a hundredth of the largest weight visible.
QColor highlightOf(Highlights::Source source, float share) {
    QColor color = source == Highlights::Source::Hover ? theme().prompt : theme().accent;
    color.setAlphaF((source == Highlights::Source::Hover ? 0.3F : 0.6F) * std::sqrt(std::clamp(share, 0.0F, 1.0F)));
    return color;
}

ChatOverlay::ChatOverlay(const Selection& selection, const Inspection& inspection, const Highlights& highlights,
                         QObject* parent)
    : QObject(parent), selection_(selection), inspection_(inspection), highlights_(highlights) {
    connect(&highlights, &Highlights::changed, this, &ChatOverlay::forgetPlaces);
    connect(&inspection, &Inspection::changed, this, [this] {
        if (tints_) {
            forgetPlaces();
        }
    });
    connect(&selection, &Selection::inspectedStepChanged, this, [this] {
        if (hasPlacedValues()) {
            forgetPlaces();
        }
        findMarginMarks();
    });
}

void ChatOverlay::setTints(bool tints) {
    tints_ = tints;
    forgetPlaces();
}

void ChatOverlay::forgetPlaces() {
    placed_.reset();
    Q_EMIT layersChanged();
}

bool ChatOverlay::hasPlacedValues() const {
    const auto hasWeights = [this](auto source) { return !highlights_.of(source).weights.empty(); };
    return std::ranges::any_of(highlightSources, hasWeights) ||
           (tints_ && !inspection_.findings().promptPredictions.empty());
}

const Prediction* ChatOverlay::predictionOf(int position) const {
    const std::vector<Prediction>& predictions = inspection_.findings().promptPredictions;
    if (position < 1 || position > std::ssize(predictions) || !predictions[position - 1].actual) {
        return nullptr;
    }
    const std::optional<AnswerContext> context = selection_.inspectedContext();
    return context && context->turn() == inspection_.turn() ? &predictions[position - 1] : nullptr;
}

const ChatOverlay::Placed& ChatOverlay::placed() const {
    if (placed_) {
        return *placed_;
    }
    Placed& found = placed_.emplace();
    const std::optional<AnswerContext> context = selection_.inspectedContext();
    if (!context) {
        return found;
    }
    for (std::size_t index = 0; index < highlightSources.size(); ++index) {
        const Highlights::Weights& given = highlights_.of(highlightSources[index]);
        const int end = given.first + static_cast<int>(given.weights.size());
        context->forEachSpan({given.first, end}, [&](int position, TurnSpan span) {
            const float weight = given.weights[position - given.first];
            found.weights[index].push_back({.span = span, .position = position, .value = weight});
            found.largestWeights[index] = std::max(found.largestWeights[index], weight);
        });
    }
    if (tints_ && predictionOf(1) != nullptr) {
        const std::vector<Prediction>& predictions = inspection_.findings().promptPredictions;
        context->forEachSpan({1, static_cast<int>(predictions.size()) + 1}, [&](int position, TurnSpan span) {
            if (const std::optional<ScoredToken>& token = predictions[position - 1].actual) {
                found.promptProbabilities.push_back({.span = span, .position = position, .value = token->probability});
            }
        });
    }
    return found;
}

float ChatOverlay::largestWeight(Highlights::Source source) const {
    return placed().largestWeights[static_cast<std::size_t>(source)];
}

std::span<const ChatOverlay::PlacedValue> ChatOverlay::valuesIn(std::span<const PlacedValue> values, TurnSpan span) {
    const auto first = std::ranges::partition_point(values, [span](const PlacedValue& one) {
        return std::pair(one.span.turn, one.span.end) <= std::pair(span.turn, span.begin);
    });
    const auto end = std::partition_point(first, values.end(), [span](const PlacedValue& one) {
        return one.span.turn == span.turn && one.span.begin < span.end;
    });
    return {first, end};
}

// A generated token is tinted by the probability that it had when it was sampled.
MarkLayer ChatOverlay::tintIn(TurnSpan visible) const {
    const std::vector<AnswerToken>& tokens = selection_.shown().turns()[visible.turn].tokens;
    const int given = tokens.empty() ? visible.end : std::min(visible.end, tokens.front().begin);
    MarkLayer layer;
    for (const PlacedValue& token : valuesIn(placed().promptProbabilities, {visible.turn, visible.begin, given})) {
        addByteMark(layer, token.span.begin, std::min(token.span.end, given), tintOf(token.value));
    }
    for (auto token = std::ranges::upper_bound(tokens, visible.begin, {}, &AnswerToken::end);
         token != tokens.end() && token->begin < visible.end; ++token) {
        if (const ScoredToken* chosen = chosenOf(*token)) {
            addByteMark(layer, token->begin, token->end, tintOf(chosen->probability));
        }
    }
    return layer;
}

MarkLayer ChatOverlay::highlightsIn(TurnSpan visible, Highlights::Source source) const {
    MarkLayer layer{.shape = source == Highlights::Source::Hover ? MarkLayer::Shape::Frame : MarkLayer::Shape::Fill};
    for (const PlacedValue& token : valuesIn(placed().weights[static_cast<std::size_t>(source)], visible)) {
        addByteMark(layer, token.span.begin, token.span.end, highlightOf(source, token.value / largestWeight(source)));
    }
    return layer;
}

std::vector<MarkLayer> ChatOverlay::layersIn(TurnSpan visible) const {
    std::vector<MarkLayer> layers;
    for (const Highlights::Source source : highlightSources) {
        if (largestWeight(source) > 0) {
            layers.push_back(highlightsIn(visible, source));
        }
    }
    if (tints_) {
        layers.insert(layers.begin(), tintIn(visible));
        if (largestWeight(Highlights::Source::Attention) > 0) {  // two fills on top of each other are unreadable
            layers.front().shape = MarkLayer::Shape::Underline;
        }
    }
    return layers;
}

QString ChatOverlay::tipAt(int turn, int byte) const {
    if (!tints_) {
        return {};
    }
    const Turn& shown = selection_.shown().turns()[turn];
    if (const auto token = shown.tokenAt(byte)) {
        const ScoredToken* chosen = chosenOf(shown.tokens[*token]);
        return chosen != nullptr ? probabilityTip(*chosen) : QString();
    }
    const std::span<const PlacedValue> scored = valuesIn(placed().promptProbabilities, {turn, byte, byte + 1});
    const Prediction* prediction = scored.empty() ? nullptr : predictionOf(scored.front().position);
    return prediction != nullptr ? probabilityTip(*prediction->actual) + ", and rank " + countText(prediction->rank)
                                 : QString();
}

void ChatOverlay::findMarginMarks() {
    std::vector<MarginMark> marks;
    if (const std::optional<AnswerContext> context = selection_.inspectedContext()) {
        marks = droppedMarksOf(*context, selection_.shown().turns());
        const SharedStepRecord step = selection_.inspectedStep().record;
        if (const std::optional<MarginMark> mark = step ? windowMarkOf(*context, *step) : std::nullopt) {
            marks.insert(marks.begin(), *mark);
        }
    }
    if (marks != marginMarks_) {
        marginMarks_ = std::move(marks);
        Q_EMIT marginMarksChanged();
    }
}

}  // namespace kvscope
