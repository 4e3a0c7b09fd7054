// Runs a text under one set-up to score it, or under two to measure how far their predictions are apart.
#pragma once

#include "progress.h"
#include "protocol/command.h"

#include <functional>
#include <stop_token>
#include <string>

namespace kvscope {

struct SetUpListener {
    ProgressCallback onProgress;
    std::function<void(const std::string&)> onNotice;
};

// Both need every callback of the listener. They throw an Error or Cancelled, and refuse bad input before any weights
// are put on a device. A fault is in the result.
TextScore scoreText(const ScoreText& command, const SetUpListener& listener, const std::stop_token& stop);
SetUpDiff diffSetUps(const DiffSetUps& command, const SetUpListener& listener, const std::stop_token& stop);

}  // namespace kvscope
