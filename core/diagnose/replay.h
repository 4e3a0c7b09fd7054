// Runs a capture again, with its tokens forced, and says what differs.
#pragma once

#include "engine/engine.h"
#include "protocol/diagnoses.h"

namespace kvscope {

// Throws an Error or Cancelled.
ReplayResult replay(Engine& engine, const Capture& capture, const std::stop_token& stop = {});

}  // namespace kvscope
