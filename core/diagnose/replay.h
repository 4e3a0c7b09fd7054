// Runs a capture again, with its tokens forced, and says what differs.
#pragma once

#include "engine/engine.h"
#include "protocol/diagnoses.h"

namespace kvscope {

// The recorded settings, where `chosen` has the defaults. A capture made on the CPU stays there under `auto`.
EngineOptions optionsForReplay(const Capture& capture, const Model& model, EngineOptions chosen);

// Throws an Error or Cancelled.
ReplayResult replay(Engine& engine, const Capture& capture, const std::stop_token& stop = {});

}  // namespace kvscope
