// `serve`: answers HTTP requests until it is interrupted, and prints a line for each.
#include "answer_notes.h"
#include "commands.h"
#include "console.h"
#include "files.h"
#include "platform/interrupt.h"
#include "platform/system.h"
#include "server/server.h"

#include <mutex>
#include <utility>

namespace kvscope {
namespace {

// Holds the requests' lines for the main thread, so that a blocked standard error does not stop the server.
class RequestLines {
public:
    void add(const ServedRequest& request) {
        constexpr std::size_t mostWaiting = 4096;
        std::string line = logLineOf(request);
        if (!request.captureFile.empty()) {
            line += fmt::format(" The fault is recorded in {}.", toUtf8(request.captureFile));
        }
        const std::lock_guard lock(mutex_);
        if (lines_.size() < mostWaiting) {
            lines_.push_back(std::move(line));
        } else {
            ++dropped_;
        }
    }

    void print() {
        std::unique_lock lock(mutex_);
        const std::vector<std::string> lines = std::exchange(lines_, {});
        const std::size_t dropped = std::exchange(dropped_, 0);
        lock.unlock();
        std::ranges::for_each(lines, printNote);
        if (dropped > 0) {
            printNote(fmt::format("The lines of {} more requests were dropped, since they came too fast.", dropped));
        }
    }

private:
    std::mutex mutex_;
    std::vector<std::string> lines_;
    std::size_t dropped_ = 0;
};

ServerOptions serverOptionsOf(const Arguments& arguments) {
    ServerOptions options = arguments.server;
    if (options.apiKey.empty()) {
        options.apiKey = environmentVariable("KVSCOPE_API_KEY").value_or("");
    }
    options.answerDefaults = arguments.answer;
    options.promptDefaults.systemPrompt = arguments.systemPrompt;
    return options;
}

// The port is taken before the model loads, so that a mistake in the options costs no wait.
void serveUntilInterrupted(const Arguments& arguments, RequestLines& lines, const std::stop_token& interrupt) {
    Client client;
    Server server(client.backend().connect(), serverOptionsOf(arguments), [&lines](const RequestUpdate& update) {
        if (update.request.hasEnded()) {
            lines.add(update.request);
        }
    });
    client.load(arguments, ModelParts::ChatTemplate, interrupt);
    noteMissingTemplate(client.model());
    server.setModel(client.model());
    printResult(server.address() + '\n');
    const auto onDeviceChanged = [&server](const DeviceChanged& change) {
        printNote("Running on the CPU. " + change.model.deviceFallback);
        server.setModel(change.model);
    };
    const auto advance = [&] {
        lines.print();
        return !interrupt.stop_requested();
    };
    client.serve(Client::on<DeviceChanged>(onDeviceChanged), advance, std::chrono::milliseconds(200));
}

}  // namespace

// A request to terminate is how a service manager ends a server, so it counts as success.
ExitCode runServe(const Arguments& arguments) {
    const InterruptScope interrupt(Interrupts::AnyRequestToEnd);
    RequestLines lines;
    try {
        serveUntilInterrupted(arguments, lines, interrupt.token());
    } catch (const Cancelled&) {
        printNote("The server was stopped before its model had loaded.");
    }
    lines.print();
    return interrupt.wasCtrlC() ? ExitCode::Interrupted : ExitCode::Done;
}

}  // namespace kvscope
