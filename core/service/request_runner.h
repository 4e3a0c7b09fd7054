// What an engine must do to stand behind the Backend. The ids, the queues of events and the listeners are common to
// all.
#pragma once

#include "service/backend.h"
#include "service/request_link.h"

namespace kvscope {

struct SubmittedRequest {
    Command command;
    RequestLink link;
};

// Any thread may call these functions. They neither wait for the engine nor post an event themselves. Every request has
// been cancelled by the time that the destructor runs, and the destructor waits for them.
class RequestRunner {
public:
    virtual ~RequestRunner() = default;

    virtual void start(std::vector<SubmittedRequest> requests) = 0;

    // A cancellation has reached the request's link before this is called.
    virtual void control(RequestId request, Control control) = 0;
};

// Returns the runner's first client. The runner lives until its last client is gone.
std::unique_ptr<Backend> connectTo(std::unique_ptr<RequestRunner> runner);

}  // namespace kvscope
