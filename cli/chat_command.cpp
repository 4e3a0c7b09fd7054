#include "answer_notes.h"
#include "chat/answer_message.h"
#include "commands.h"
#include "console.h"
#include "error.h"
#include "platform/interrupt.h"
#include "platform/terminal.h"

#include <nlohmann/json.hpp>

#include <iostream>

namespace kvscope {
namespace {

constexpr const char* help = "/retry answers again, /new starts over, /quit or Ctrl-D leaves. Ctrl-C stops an answer.\n"
                             "End a line with \\ to go on in the next.";

constexpr std::string_view resultCommand = "/result ";

// Returns nothing at the end of the input.
std::optional<std::string> readMessage() {
    std::string message;
    for (std::string line;; message.back() = '\n') {
        if (isTerminal(stdin)) {
            writeText(stderr, message.empty() ? "\n> " : "  ");
        }
        if (!std::getline(std::cin, line)) {
            return message.empty() ? std::nullopt : std::optional(message);
        }
        message += line.substr(0, line.size() - (line.ends_with('\r') ? 1 : 0));
        if (!message.ends_with('\\')) {
            return message;
        }
    }
}

// Prints an answer that may call tools. A call gets a line of its own, with its arguments as JSON.
class PiecePrinter {
public:
    void print(const AnswerPiece& piece) {
        using Kind = AnswerPiece::Kind;
        const std::optional<AnswerPiece::Kind> before = std::exchange(kind_, piece.kind);
        std::string text = before == Kind::Reasoning && piece.kind != Kind::Reasoning ? "</think>\n" : "";
        if (piece.kind == Kind::Reasoning && before != Kind::Reasoning) {
            text += "<think>";
        } else if (piece.kind == Kind::CallStart) {
            text += before && before != Kind::Reasoning ? "\n[call] " : "[call] ";
        } else if (piece.kind == Kind::Reply && before == Kind::Arguments && !piece.text.starts_with('\n')) {
            text += '\n';
        }
        printResult(text + piece.text + (piece.kind == Kind::CallStart ? " " : ""));
    }

private:
    std::optional<AnswerPiece::Kind> kind_;
};

class TerminalChat {
public:
    explicit TerminalChat(const Arguments& arguments) : arguments_(arguments) {
        load();
        const InterruptScope interrupt;
        constraintWarnings_ = compileConstraint(client_, arguments.answer, interrupt.token());
        startOver();
    }

    ExitCode run() {
        auto input = arguments_.prompt ? arguments_.prompt : readMessage();
        for (; input && input != "/quit" && input != "/exit"; input = readMessage()) {
            if (input == "/help") {
                printNote(help);
            } else if (input == "/new") {
                startOver();
            } else if (input == "/reload") {
                reload();
            } else if (input == "/retry") {
                retry();
            } else if (input->starts_with(resultCommand) && results_.size() < openCalls_.size()) {
                addResult(input->substr(resultCommand.size()));
            } else if (!input->empty()) {
                std::vector<Message> messages = messages_;
                messages.push_back({"user", *input});
                answer(std::move(messages));
            }
        }
        return exitCode_;
    }

private:
    void startOver() {
        messages_.clear();
        openCalls_.clear();
        if (arguments_.systemPrompt) {
            messages_.push_back({"system", *arguments_.systemPrompt});
        }
    }

    void load() {
        const InterruptScope interrupt;
        LoadModel command{arguments_.model, arguments_.engine};
        command.options.interactive = true;
        client_.load(arguments_, command, interrupt.token());
        const ModelSummary& model = client_.model();
        const std::string context = fmt::format(", with a context of {} tokens", model.contextTokens);
        printNote(fmt::format("{} on {} ({}){}.", model.name, model.deviceName, model.deviceDetail,
                              model.contextTokens > 0 ? context : ""));
        noteMissingTemplate(model);
    }

    void reload() {
        try {
            load();
        } catch (const Error& error) {
            printNote(error.what() + std::string(" The conversation is kept, and /reload tries again."));
        }
    }

    void retry() {
        if (messages_.size() < 2) {
            printNote("There is no answer to retry yet.");
            return;
        }
        answer({messages_.begin(), messages_.end() - 1});
    }

    // The model goes on once each of its calls has a result.
    void addResult(const std::string& text) {
        const ToolCall& call = openCalls_[results_.size()];
        results_.push_back({"tool", text, OrderedJson{{"tool_call_id", call.id}, {"name", call.name}}.dump()});
        if (results_.size() < openCalls_.size()) {
            askForResult();
            return;
        }
        std::vector<Message> messages = messages_;
        std::ranges::move(std::exchange(results_, {}), std::back_inserter(messages));
        answer(std::move(messages));
    }

    void askForResult() const {
        printNote(fmt::format("[{}TEXT gives the result of {}.]", resultCommand, openCalls_[results_.size()].name));
    }

    // The conversation becomes `messages` and their answer, unless they are refused.
    void answer(std::vector<Message> messages) {
        std::size_t printedBytes = 0;
        int decodedTokens = 0;
        double decodeSeconds = 0;
        bool isWriting = false;
        const bool hasTools = arguments_.engine.chatTemplate.variables.contains("tools");
        PiecePrinter printer;
        const auto onDelta = [&](const AnswerDelta& delta) {
            if (hasTools) {
                std::ranges::for_each(delta.pieces, [&](const AnswerPiece& piece) { printer.print(piece); });
            }
        };
        const auto onStep = [&](const StepRecord& record) {
            if (record.generated) {
                isWriting = true;
                printResult(hasTools ? "" : record.generated->text);
                printedBytes += record.generated->text.size();
                decodedTokens = record.generated->step;
                decodeSeconds += decodedTokens > 0 ? record.seconds : 0;
            }
        };
        const auto onNotice = [&](const std::string& text) {
            if (std::ranges::count(constraintWarnings_, text) == 0) {
                printNote((isWriting ? "\n[" : "[") + text + "]");
            }
        };
        const InterruptScope interrupt;
        Answer result;
        try {
            result = client_.generate(messages, arguments_.answer, interrupt.token(), onStep, onNotice, onDelta);
        } catch (const Error& error) {
            if (isWriting) {
                throw;  // standard output has failed, so the chat cannot continue
            }
            printNote(error.what());
            exitCode_ = std::max(exitCode_, ExitCode::BadInput);
            return;
        } catch (const Cancelled&) {
            return;  // while the constraint was being compiled
        }
        printResult((hasTools ? "" : result.text.substr(printedBytes)) + '\n');
        std::ranges::for_each(finishNotesOf(result, client_.model()), printNote);
        if (result.fault) {
            exitCode_ = ExitCode::Fault;
        } else if (result.error) {
            printNote(*result.error + (arguments_.remote.url.empty()
                                           ? " /reload does that, and keeps the conversation."
                                           : " The conversation is kept, and /retry answers again."));
            exitCode_ = std::max(exitCode_, ExitCode::BadInput);
        }
        if (result.fault && result.fault->kind == FaultKind::TokenOutOfRange) {
            printNote("That message is left out of the conversation, or every later one would meet the same fault.");
            return;
        }
        const std::string speed = decodedTokens > 0 ? fmt::format(" at {:.1f}/s", decodedTokens / decodeSeconds) : "";
        const std::string reuse =
            fmt::format("; {} of {} prompt tokens reused", result.cachedTokens, result.promptTokens);
        const bool knowsReuse = result.cachedTokens >= 0 && result.promptTokens >= 0;
        printNote(fmt::format("[{} tokens{}{}]", result.tokens.size(), speed, knowsReuse ? reuse : ""));
        if (result.cacheMiss) {
            printNote("[" + explain(*result.cacheMiss) + "]");
        }
        messages_ = std::move(messages);
        messages_.push_back(messageOfAnswer(result.text, result.thought, result.toolCalls));
        awaitResults(std::move(result.toolCalls));
    }

    void awaitResults(std::vector<ToolCall> calls) {
        openCalls_ = std::move(calls);
        std::erase_if(openCalls_, [](const ToolCall& call) { return !call.isComplete; });
        results_.clear();
        if (!openCalls_.empty()) {
            askForResult();
        }
    }

    const Arguments& arguments_;
    Client client_{arguments_.remote};
    std::vector<std::string> constraintWarnings_;
    std::vector<Message> messages_;
    std::vector<ToolCall> openCalls_;  // those of the last answer
    std::vector<Message> results_;     // of the first of them
    ExitCode exitCode_ = ExitCode::Done;
};

}  // namespace

ExitCode runChat(const Arguments& arguments) {
    TerminalChat chat(arguments);
    if (isTerminal(stdin)) {
        printNote(help);
    }
    return chat.run();
}

}  // namespace kvscope
