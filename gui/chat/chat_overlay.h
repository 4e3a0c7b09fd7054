// Computes what the chat draws over its text: the probability tint, panels' highlights, and marks for lost context.
#pragma once

#include "chat/conversation.h"
#include "chat/text_marks.h"
#include "state/highlights.h"

#include <array>

namespace kvscope {

class Inspection;
class Selection;
struct Prediction;

// The lowest probability of each tint level, from no tint to the strongest.
inline constexpr std::array<float, 5> tintSteps{0.9F, 0.5F, 0.2F, 0.05F, 0};

// These colours are translucent, to suit any background. `share` is a fraction of the largest weight.
QColor tintOf(float probability);
QColor highlightOf(Highlights::Source source, float share);

// Turns are the rows of the conversation or recording that is shown.
class ChatOverlay : public QObject {
    Q_OBJECT

public:
    ChatOverlay(const Selection& selection, const Inspection& inspection, const Highlights& highlights,
                QObject* parent);

    bool tints() const { return tints_; }
    void setTints(bool tints);

    // Returns the mark layers for a byte range of a turn, bottom layer first.
    std::vector<MarkLayer> layersIn(TurnSpan visible) const;

    // Returns a tooltip with the probability of the token at this byte, if the text is tinted.
    QString tipAt(int turn, int byte) const;

    // The marks describe the context at the inspected step.
    const std::vector<MarginMark>& marginMarks() const { return marginMarks_; }

    // The prediction for the prompt's token at this position of the inspected context. Null until it has been scored.
    const Prediction* predictionOf(int position) const;

    // The largest weight that falls on the chat's text, or 0 if none does.
    float largestWeight(Highlights::Source source) const;

Q_SIGNALS:
    void layersChanged();
    void marginMarksChanged();

private:
    struct PlacedValue {
        TurnSpan span;
        int position = 0;
        float value = 0;
    };

    // Each list is sorted in text order.
    struct Placed {
        std::array<std::vector<PlacedValue>, 2> weights;  // indexed by Highlights::Source
        std::array<float, 2> largestWeights{};
        std::vector<PlacedValue> promptProbabilities;
    };

    static std::span<const PlacedValue> valuesIn(std::span<const PlacedValue> values, TurnSpan span);
    const Placed& placed() const;
    bool hasPlacedValues() const;
    void forgetPlaces();
    void findMarginMarks();
    MarkLayer tintIn(TurnSpan visible) const;
    MarkLayer highlightsIn(TurnSpan visible, Highlights::Source source) const;

    const Selection& selection_;
    const Inspection& inspection_;
    const Highlights& highlights_;
    bool tints_ = false;
    mutable std::optional<Placed> placed_;  // computed by the first paint that needs it
    std::vector<MarginMark> marginMarks_;
};

}  // namespace kvscope
