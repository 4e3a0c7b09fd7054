// Formats the figures of a script's recording.
#pragma once

#include "common/wording.h"

#include <cmath>

namespace kvscope {

// "0.00012", "4.2"
inline QString distanceText(double distance) {
    return std::isfinite(distance) ? QString::number(distance, 'g', distance < 10 ? 2 : 3) : "infinite";
}

// A name from the file, on one line.
inline QString recordedName(const std::string& name) {
    constexpr int longest = 60;
    return shortened(name, longest).simplified();
}

}  // namespace kvscope
