// Formats the tokens at the positions of the inspected step for the inspector.
#pragma once

#include "common/wording.h"
#include "state/selection.h"

namespace kvscope {

// Returns an empty text if the token is not known.
inline QString inspectedLabelAt(const Selection& selection, int position) {
    constexpr qsizetype longest = 24;
    std::string label;
    if (const auto context = selection.inspectedContext(); context && position < context->size()) {
        label = context->labelAt(position);
    }
    return visibleToken(shortened(label, longest).toStdString());
}

// "position 12 “␣Paris”"
inline QString describeInspectedPosition(const Selection& selection, int position) {
    const QString label = inspectedLabelAt(selection, position);
    return "position " + countText(position) + (label.isEmpty() ? "" : " “" + label + "”");
}

}  // namespace kvscope
