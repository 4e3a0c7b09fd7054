// The fault lab: makes a known mistake on a real model, and checks that it is caught and leaves no harm.
#pragma once

#include "engine/engine.h"
#include "protocol/diagnoses.h"

namespace kvscope {

// The engine's own conversation is left as it was. Throws an Error or Cancelled.
LabResult runLab(Engine& engine, std::string_view scenarioName, const std::stop_token& stop = {});

}  // namespace kvscope
