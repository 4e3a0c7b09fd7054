// Serves the loaded model over HTTP, as one more client of the Backend.
#pragma once

#include "server/served_request.h"
#include "server/server_options.h"
#include "service/backend.h"

namespace kvscope {

// The server runs on a thread of its own. Any thread may call its functions.
class Server {
public:
    using Observer = std::function<void(RequestUpdate)>;  // called on the server's thread

    // Starts to listen. Throws an Error if the options are unsafe or the port is taken.
    Server(std::unique_ptr<Backend> backend, ServerOptions options, Observer observer);

    // Cancels the requests under way and closes their connections, without waiting for the engine. Each of them gets
    // its last update first.
    ~Server();

    // "http://127.0.0.1:8765"
    const std::string& address() const;

    // The owner loads the models, and says which one is loaded. Without one, requests get the status 503.
    void setModel(std::optional<ModelSummary> model);

private:
    class Running;
    std::unique_ptr<Running> running_;
};

}  // namespace kvscope
