// Owns the window's state objects. Each depends only on those declared above it, and a panel gets only those it needs.
#pragma once

#include "state/capture_files.h"
#include "state/chat_state.h"
#include "state/highlights.h"
#include "state/inspection.h"
#include "state/server_switch.h"
#include "state/shown_request.h"
#include "state/shown_script.h"
#include "state/steering.h"
#include "state/tools.h"

namespace kvscope {

struct WindowState {
    WindowState(std::unique_ptr<Backend> backend, EngineOptions options, bool isRemote = false)
        : requests(std::move(backend)), model(requests, std::move(options), isRemote) {}

    Requests requests;
    ModelState model;
    AnswerSettings settings{model};
    ConversationModel conversation;
    Selection selection{conversation, model};
    AnswerStream stream{requests, model, settings, conversation, selection};
    ChatState chat{conversation, selection, stream};
    Steering steering{model, settings, selection, stream};
    Inspection inspection{requests, model, selection, stream};
    Highlights highlights;
    FaultList faults{selection, stream};
    CaptureFiles captureFiles{faults};
    ShownScript script{requests, model, selection};
    Tools tools{requests, faults};
    ServedList served{model, faults};
    ShownRequest shownRequest{served, selection};
    ServerSwitch server{requests, model, served.log()};
};

}  // namespace kvscope
