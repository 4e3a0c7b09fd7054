// `generate --batch`: many prompts side by side, and their results in the order of the input.
#include "capture/capture_file.h"
#include "commands.h"
#include "console.h"
#include "engine/scheduler.h"
#include "engine_io.h"
#include "error.h"
#include "files.h"
#include "platform/interrupt.h"
#include "platform/terminal.h"
#include "protocol/json_lines.h"
#include "text/batch_line.h"

#include <deque>
#include <set>

namespace kvscope {
namespace {

using namespace std::chrono_literals;

// No more lines start while this much per sequence waits behind a slow one.
constexpr std::size_t mostWaitingBytes = 256 << 10;

constexpr int mostFailuresNoted = 10;
constexpr std::size_t mostWarningsRemembered = 1000;

class Batch {
public:
    Batch(const Arguments& arguments, LineReader& lines, Engine& engine, const std::stop_token& interrupt)
        : arguments_(arguments), lines_(lines), engine_(engine), scheduler_(engine, arguments.engine.parallel),
          onInterrupt_(interrupt, [this] { stop_.request_stop(); }) {
        for (std::string& warning : compileConstraint(engine, arguments.answer, interrupt)) {
            warned_.insert(std::move(warning));
        }
        if (arguments.traceFile) {
            trace_.emplace(*arguments.traceFile, FileAccess::OwnerOnly);
        }
    }

    ExitCode run() {
        while (!scheduler_.isIdle() || wantsLines()) {
            if (const auto line = nextLine()) {
                start(*line);
            } else {
                for (Answer& answer : scheduler_.step()) {
                    finish(std::move(answer));
                }
            }
            printReady();
            showProgress();
        }
        bar_.clear();
        if (capture_) {
            writeCapture(*capture_, *arguments_.captureFile);
        }
        if (fileError_) {
            throw Error("{}", *fileError_);
        }
        if (failures_ > 0) {
            printNote(fmt::format("{} of {} lines failed. Their results say why.", failures_, printed_));
        }
        if (stop_.stop_requested()) {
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
    };

    Slot& slotOf(int number) { return slots_[number - printed_]; }

    bool wantsLines() const { return !lines_.hasEnded() && !stop_.stop_requested(); }

    std::optional<TextLine> nextLine() {
        if (!wantsLines() || !scheduler_.hasRoom() || waitingBytes_ > mostWaitingBytes * arguments_.engine.parallel) {
            return std::nullopt;
        }
        try {
            return lines_.next(scheduler_.isIdle() ? 100ms : 0ms);
        } catch (const Error& error) {
            stopFor(error);
            return std::nullopt;
        }
    }

    void start(const TextLine& text) {
        const int number = printed_ + static_cast<int>(slots_.size());
        slots_.push_back({.lineName = text.name, .endByte = text.endByte});
        try {
            BatchLine line = parseBatchLine(text);
            slots_.back().ids = std::move(line.ids);
            RequestBody body =
                readRequestBody(std::move(line.request), text.name, {arguments_.systemPrompt, arguments_.raw});
            for (const std::string& ignored : body.notes) {
                warn(number, ignored);
            }
            scheduler_.add(requestFor(std::move(body), number));
        } catch (const Error& error) {
            finish({.error = error.what(), .sequence = number});
        } catch (const Cancelled&) {
            finish({.finish = Finish::Cancelled, .sequence = number});
        }
    }

    // The command line gives the defaults.
    Request requestFor(RequestBody body, int number) {
        Request request{.prompt = std::move(body.prompt),
                        .options = overridden(arguments_.answer, body.options),
                        .listener = {.onStep = [this](const SharedStepRecord& record) { onStep(*record); },
                                     .onNotice = [this, number](const std::string& text) { warn(number, text); }},
                        .stop = stop_.get_token(),
                        .number = number};
        const TemplateVariables& variables = arguments_.engine.chatTemplate.variables;
        request.prompt.variables.insert(variables.begin(), variables.end());
        if (std::holds_alternative<std::vector<Message>>(request.prompt) && !std::exchange(sawMessages_, true)) {
            bar_.clear();
            noteMissingTemplate(engine_);
        }
        return request;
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
        stop_.request_stop();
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
        slot.result = withBatchIds(answerLine(answer), slot.ids);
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
        for (const std::string& text : finishNotesOf(answer, engine_)) {
            if (failed) {
                note(slotOf(answer.sequence).lineName + ": " + text);
            } else {
                warn(answer.sequence, text);
            }
        }
    }

    // That of the input's first fault, or else of its last answer.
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
        bar_.clear();
        printNote(text);
    }

    void printReady() {
        for (; !slots_.empty() && !slots_.front().result.empty(); slots_.pop_front(), ++printed_) {
            const Slot& slot = slots_.front();
            if (isTerminal(stdout)) {
                bar_.clear();
            }
            printResult(slot.result);
            waitingBytes_ -= slot.result.size();
            printedUpToByte_ = slot.endByte;
        }
    }

    void showProgress() {
        if (!scheduler_.isIdle()) {  // else it waits for input, which someone may be typing
            const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started_;
            bar_.show(printedUpToByte_, lines_.input().sizeBytes(),
                      fmt::format("lines done: {}, at {:.1f} tokens/s", printed_,
                                  static_cast<double>(writtenTokens_) / elapsed.count()));
        }
    }

    const Arguments& arguments_;
    LineReader& lines_;
    Engine& engine_;
    Scheduler scheduler_;
    std::stop_source stop_;
    std::stop_callback<std::function<void()>> onInterrupt_;
    std::optional<OutputFile> trace_;
    std::optional<std::string> fileError_;

    std::deque<Slot> slots_;  // of the results from number `printed_` on
    int printed_ = 0;
    int failures_ = 0;
    std::size_t waitingBytes_ = 0;
    SharedCapture capture_;
    int captureNumber_ = 0;

    std::set<std::string> warned_;
    bool sawMessages_ = false;
    ProgressBar bar_;
    std::uint64_t printedUpToByte_ = 0;
    std::int64_t writtenTokens_ = 0;
    std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

}  // namespace

ExitCode runBatch(const Arguments& arguments) {
    LineReader lines(*arguments.batchFile);
    const InterruptScope interrupt;
    const auto engine = startEngine(openModelOf(arguments, ModelParts::ChatTemplate, interrupt.token()),
                                    arguments.engine, interrupt.token());
    return Batch(arguments, lines, *engine, interrupt.token()).run();
}

}  // namespace kvscope
