// The only way in which the window, the command line and the server use the engine: commands go in, and events come
// out.
#pragma once

#include "protocol/command.h"
#include "protocol/event.h"
#include "protocol/remote_options.h"

namespace kvscope {

// Requests run side by side, and a new one never stops another, except that a load or an unload cancels those under
// way. Any thread may call these functions, and none of them waits for the engine. The destructor cancels this client's
// requests, and calls the listener no more. That of the engine's last client also waits for them.
class Backend {
public:
    // The listener is called on a backend thread when there are events to take. Step records, deltas and progress can
    // wait, so they call it only if no event was already waiting. Every other event always calls it. The thread waits
    // for the listener, so whatever the listener submits or cancels takes effect before the next step.
    using Listener = std::function<void(bool canWait)>;

    virtual ~Backend() = default;

    // Must be called before the first command.
    virtual void setListener(Listener listener) = 0;

    // The requests reach the scheduler together, so the steps that they share do not depend on timing. Returns the id
    // of the first, and the others follow it in order.
    virtual RequestId submitAll(std::vector<Command> commands) = 0;

    RequestId submit(Command command) { return submitAll({std::move(command)}); }

    // Does nothing if the request has ended.
    virtual void control(RequestId request, Control control) = 0;

    virtual std::vector<Event> takeEvents() = 0;

    // Returns another client of the same engine, with a listener and events of its own.
    virtual std::unique_ptr<Backend> connect() = 0;
};

// Runs models in this process.
std::unique_ptr<Backend> startLocalBackend();

// Sends the requests to another server. In its answers and step records, an id, a position or a count that the server
// does not tell is noValue, and a logit, a probability or an entropy is NaN. Throws an Error for malformed options.
std::unique_ptr<Backend> startRemoteBackend(const RemoteOptions& options);

}  // namespace kvscope
