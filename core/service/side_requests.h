// Inspections, diagnostics and the other requests that are not answers. Each runs on a thread of its own, and takes
// turns with the scheduler for its steps.
#pragma once

#include "inspect/inspector.h"
#include "protocol/command.h"
#include "service/request_link.h"

namespace kvscope {

struct ServedModel {
    ServedModel(Model model, const EngineOptions& options, const RequestLink& link)
        : engine(std::move(model), options, link.onProgress(), link.stop.get_token()) {}

    Engine engine;

    // The latest inspector keeps its pages, so that a nearby token is quick to inspect. Reset it before running any
    // other step. The engine's turn lock guards it.
    std::unique_ptr<Inspector> idleInspector;
};

// Throws an Error if no model is loaded.
ServedModel& requireModel(ServedModel* served);

// Posts the command's results, but not RequestEnded. `served` is null if no model is loaded. Throws an Error or
// Cancelled.
void serveSideRequest(const Command& command, ServedModel* served, const RequestLink& link);

}  // namespace kvscope
