// Another engine's rows beside one run of ours, and the tolerance that suits them.
#pragma once

#include "diagnose/row_comparison.h"

namespace kvscope {

struct ComparedText {
    int padding = 0;                  // the leading tokens that our run left out
    std::vector<RowComparison> rows;  // from the end of the padding on
    std::optional<Fault> fault;       // in our run; `rows` then ends before it

    std::vector<double> distances() const;

    // The mean distance of a few positions from `position` on, which counts the padding. Infinite if there are none.
    double distanceNear(int position) const;

    // What most of their rows hold.
    RowComparison::Values values() const;
};

struct Allowance {
    Precision precision = Precision::Fp32;
    double tolerance = 0;
    std::string reason;      // in whole sentences
    bool isWidened = false;  // the distances themselves chose it
};

// The finest tolerance that suits the text. The values do not show everything: logits in fp32 may come from layers in
// bf16, and our quantised weights may or may not be theirs. Both show from the first token on, as a small and steady
// distance. A mistake in the cache or the positions leaves the first token alone, or else moves it far.
Allowance allowanceFor(const ComparedText& text, std::optional<Precision> given, const ModelSummary& ours);

}  // namespace kvscope
