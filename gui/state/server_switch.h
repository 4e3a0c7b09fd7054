// Turns the window's HTTP server on and off, and keeps it told of the loaded model.
#pragma once

#include "server/server.h"
#include "state/model_state.h"
#include "state/served_log.h"

namespace kvscope {

// The server is off at every start, and its key is that of KVSCOPE_API_KEY.
class ServerSwitch : public QObject {
    Q_OBJECT

public:
    ServerSwitch(Requests& requests, const ModelState& model, ServedLog& log);

    bool isOn() const { return server_ != nullptr; }
    void setOn(bool isOn);
    QString address() const;  // empty while the server is off

    // Only the address, the key and the allowed hosts and origins count. A running server starts again with them.
    // Invalid options change nothing. The result says why they are invalid, or why the server did not start.
    const ServerOptions& options() const { return options_; }
    QString setOptions(ServerOptions options);

    // For the program's start, while the server is off. The key stays, and the rest is checked when it is turned on.
    void presetOptions(ServerOptions options);

    // Why the server did not start. It names the controls of the options' dialog.
    const QString& problem() const { return problem_; }

    // Why there can be no server at present, or empty if there can be one.
    QString obstacle() const;

Q_SIGNALS:
    void changed();
    void optionsChosen();  // by `setOptions`
    void tried();          // the server was asked to start, and has either started or has a problem

private:
    void followModel();

    Requests& requests_;
    const ModelState& model_;
    ServedLog& log_;
    ServerOptions options_;
    QString problem_;
    std::unique_ptr<Server> server_;
};

// For `--serve`: turns the server on, and prints its address once no model is loading. Throws an Error if it fails.
void serveAtStart(ServerSwitch& server, const ModelState& model, std::optional<int> port);

}  // namespace kvscope
