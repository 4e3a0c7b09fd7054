// `generate --batch`: many prompts side by side, and their results in the order of the input.
#include "answer_notes.h"
#include "capture/capture_file.h"
#include "commands.h"
#include "console.h"
#include "error.h"
#include "files.h"
#include "platform/interrupt.h"
#include "platform/terminal.h"
#include "protocol/json_lines.h"
#include "text/batch_line.h"

#include <deque>
#include <map>
#include <set>

namespace kvscope {
namespace {

using namespace std::chrono_literals;

// No more lines start while this many bytes of results per sequence are waiting behind a slow line.
constexpr std::size_t mostWaitingBytes = 256 << 10;

constexpr int mostFailuresNoted = 10;
constexpr std::size_t mostWarningsRemembered = 1000;

class Batch {
public:
    Batch(const Arguments& arguments, LineReader& lines, Client& client, const std::stop_token& interrupt)
        : arguments_(arguments), lines_(lines), client_(client), interrupt_(interrupt) {
        for (std::string& warning : compileConstraint(client, arguments.answer, interrupt)) {
            warned_.insert(std::move(warning));
        }
        if (arguments.traceFile) {
            trace_.emplace(*arguments.traceFile, FileAccess::OwnerOnly);
        }
    }

    ExitCode run() {
        client_.serve([this](Event& event) { handle(event); },
                      [this] {
                          advance(100ms);
                          return !running_.empty() || wantsLines();
                      },
                      20ms);
        if (capture_) {
            writeCapture(*capture_, *arguments_.captureFile);
        }
        if (fileError_) {
            throw Error("{}", *fileError_);
        }
        if (failures_ > 0) {
            printNote(fmt::format("{} of {} lines failed. Their results say why.", failures_, printed_));
        }
        if (interrupt_.stop_requested()) {
            return ExitCode::Interrupted;
        }
        if (printed_ == 0) {
            throw Error("{} holds no prompts. Give it a line for each, such as {{\"prompt\": \"Hello\"}}.",
                        lines_.input().name());
        }
        return failures_ > 0 ? ExitCode::Fault : ExitCode::Done;
    }

private:
    // A line from when it is read until its result is printed.
    struct Slot {
        std::string lineName;
        std::string ids;
        std::uint64_t endByte = 0;
        std::string result;  // empty while it runs
        GatheredLogprobs logprobs{AnswerOptions()};
    };

    Slot& slotOf(int number) { return slots_[number - printed_]; }

    bool isStopping() const { return fileError_ || interrupt_.stop_requested(); }
    bool wantsLines() const { return !lines_.hasEnded() && !isStopping(); }

    // Prints the results that are ready, and starts as many lines as there is room for. If no line is running, it waits
    // up to `patience` for input.
    void advance(std::chrono::milliseconds patience) {
        printReady();
        std::vector<Command> commands;
        std::vector<int> numbers;
        while (wantsLines() && std::cmp_less(running_.size() + commands.size(), arguments_.engine.parallel) &&
               waitingBytes_ <= mostWaitingBytes * arguments_.engine.parallel) {
            const std::optional<TextLine> line = nextLine(running_.empty() && commands.empty() ? patience : 0ms);
            if (!line) {
                break;
            }
            if (std::optional<Generate> command = commandFor(*line)) {
                numbers.push_back(command->firstSequence);
                commands.emplace_back(std::move(*command));
            }
            printReady();
        }
        RequestId request = commands.empty() ? 0 : client_.backend().submitAll(std::move(commands));
        for (const int number : numbers) {
            running_[request++].sequence = number;
        }
        cancelIfStopping();
        showProgress();
    }

    std::optional<TextLine> nextLine(std::chrono::milliseconds patience) {
        try {
            return lines_.next(patience);
        } catch (const Error& error) {
            stopFor(error);
            return std::nullopt;
        }
    }

    // The command line gives the defaults. A line that cannot be read gets its result at once, and no command.
    std::optional<Generate> commandFor(const TextLine& text) {
        const int number = printed_ + static_cast<int>(slots_.size());
        slots_.push_back({.lineName = text.name, .endByte = text.endByte});
        RequestBody body;
        try {
            BatchLine line = parseBatchLine(text);
            slots_.back().ids = std::move(line.ids);
            body = readRequestBody(std::move(line.request), text.name, {arguments_.systemPrompt, arguments_.raw});
        } catch (const Error& error) {
            finish({.error = error.what(), .sequence = number});
            return std::nullopt;
        }
        for (const std::string& ignored : body.notes) {
            warn(number, ignored);
        }
        const TemplateVariables& variables = arguments_.engine.chatTemplate.variables;
        body.prompt.variables.insert(variables.begin(), variables.end());
        if (std::holds_alternative<std::vector<Message>>(body.prompt) && !std::exchange(sawMessages_, true)) {
            client_.bar().clear();
            noteMissingTemplate(client_.model());
        }
        const AnswerOptions options = overridden(arguments_.answer, body.options);
        slots_.back().logprobs = GatheredLogprobs(options);
        return Generate{.prompt = std::move(body.prompt),
                        .options = options,
                        .firstSequence = number,
                        .origin = arguments_.engine.parallel > 1 ? Origin::Batch : Origin::Chat,
                        .givesDeltas = options.logprobs.has_value()};
    }

    void handle(Event& event) {
        if (const auto* record = std::get_if<SharedStepRecord>(&event.content)) {
            onStep(**record);
        } else if (const auto* notice = std::get_if<Notice>(&event.content)) {
            warn(running_.at(event.request).sequence, notice->text);
        } else if (auto* delta = std::get_if<AnswerDelta>(&event.content)) {
            slotOf(delta->sequence).logprobs.take(*delta);
        } else if (auto* answer = std::get_if<Answer>(&event.content)) {
            running_.at(event.request) = std::move(*answer);
        } else if (const auto* ended = std::get_if<RequestEnded>(&event.content)) {
            Answer result = std::move(running_.extract(event.request).mapped());
            if (ended->failure) {
                result.error = ended->failure->message;
            }
            finish(std::move(result));
            advance(0ms);  // so that the next line joins the very next step
        }
    }

    void onStep(const StepRecord& record) {
        if (!record.generated) {
            return;
        }
        ++writtenTokens_;
        try {
            if (trace_) {
                trace_->write(batchTraceLine(record));
            }
        } catch (const Error& error) {
            stopFor(error);
        }
    }

    // A failed read or write stops the answers as Ctrl-C does, so that the output so far still comes out.
    void stopFor(const Error& error) {
        fileError_ = error.what();
        cancelIfStopping();
    }

    void cancelIfStopping() {
        if (isStopping()) {
            for (const auto& [request, answer] : running_) {
                client_.backend().control(request, Control::Cancel);
            }
        }
    }

    void finish(Answer answer) {
        Slot& slot = slotOf(answer.sequence);
        if (fileError_ && answer.finish == Finish::Cancelled) {
            answer.error = fileError_;
        }
        if (answer.error) {
            answer.finish = Finish::Error;
            answer.error =
                answer.error->starts_with(slot.lineName) ? *answer.error : slot.lineName + ": " + *answer.error;
        }
        noteEnd(answer);
        keepCapture(answer);
        slot.result = withBatchIds(answerLine(answer, std::exchange(slot.logprobs.positions, {})), slot.ids);
        waitingBytes_ += slot.result.size();
    }

    void noteEnd(const Answer& answer) {
        const bool failed = answer.fault || answer.error;
        if (fileError_ || (failed && ++failures_ > mostFailuresNoted)) {
            return;
        }
        if (answer.error) {
            note(*answer.error);
        }
        for (const std::string& text : finishNotesOf(answer, client_.model())) {
            if (failed) {
                note(slotOf(answer.sequence).lineName + ": " + text);
            } else {
                warn(answer.sequence, text);
            }
        }
    }

    // Keeps the capture of the input's first fault, or else that of its last answer.
    void keepCapture(const Answer& answer) {
        if (!arguments_.captureFile || !answer.capture) {
            return;
        }
        const bool holdsFault = capture_ && capture_->fault;
        if (answer.fault ? !holdsFault || answer.sequence < captureNumber_
                         : !holdsFault && answer.sequence >= captureNumber_) {
            capture_ = answer.capture;
            captureNumber_ = answer.sequence;
        }
    }

    void warn(int number, const std::string& text) {
        if (!warned_.contains(text)) {
            note(slotOf(number).lineName + ": " + text);
            if (warned_.size() < mostWarningsRemembered) {
                warned_.insert(text);
            }
        }
    }

    void note(const std::string& text) {
        client_.bar().clear();
        printNote(text);
    }

    void printReady() {
        for (; !slots_.empty() && !slots_.front().result.empty(); slots_.pop_front(), ++printed_) {
            const Slot& slot = slots_.front();
            if (isTerminal(stdout)) {
                client_.bar().clear();
            }
            printResult(slot.result);
            waitingBytes_ -= slot.result.size();
            printedUpToByte_ = slot.endByte;
        }
    }

    void showProgress() {
        if (!running_.empty()) {  // otherwise the batch is waiting for input, which someone may be typing
            const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started_;
            client_.bar().show(printedUpToByte_, lines_.input().sizeBytes(),
                               fmt::format("lines done: {}, at {:.1f} tokens/s", printed_,
                                           static_cast<double>(writtenTokens_) / elapsed.count()));
        }
    }

    const Arguments& arguments_;
    LineReader& lines_;
    Client& client_;
    std::stop_token interrupt_;
    std::optional<OutputFile> trace_;
    std::optional<std::string> fileError_;

    std::deque<Slot> slots_;               // the lines from number `printed_` on
    std::map<RequestId, Answer> running_;  // until its Answer comes, each entry holds only its line's number
    int printed_ = 0;
    int failures_ = 0;
    std::size_t waitingBytes_ = 0;
    SharedCapture capture_;
    int captureNumber_ = 0;

    std::set<std::string> warned_;
    bool sawMessages_ = false;
    std::uint64_t printedUpToByte_ = 0;
    std::int64_t writtenTokens_ = 0;
    std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

}  // namespace

ExitCode runBatch(const Arguments& arguments) {
    LineReader lines(*arguments.batchFile);
    const InterruptScope interrupt;
    Client client(arguments.remote);
    client.load(arguments, ModelParts::ChatTemplate, interrupt.token());
    return Batch(arguments, lines, client, interrupt.token()).run();
}

}  // namespace kvscope
