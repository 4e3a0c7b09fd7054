// Keeps the served requests in bounded memory. The server's thread adds to it and keeps it within its limits, so
// nothing piles up while the window is busy, and the window pays only for the rows that it lists and the answer that it
// shows.
#pragma once

#include "chat/record_budget.h"
#include "server/served_request.h"
#include "state/served_prompt.h"

#include <functional>
#include <mutex>

namespace kvscope {

struct ServedLimits {
    std::size_t requests = 1000;
    std::int64_t textBytes = 64 << 20;             // of prompts and answers
    std::int64_t recordBytes = recordBudgetBytes;  // of layouts, step records and captures
};

struct ServedRow {
    ServedRequest request;  // its number counts on when the server is started again
    std::string question;
    int answers = 0;  // of all its prompts
    int prompts = 0;
};

// A request's answers count from 0, prompt by prompt.
struct AnswerRef {
    std::uint64_t request = 0;
    int answer = 0;

    bool operator==(const AnswerRef&) const = default;
};

// All that is known of one answer so far.
struct WatchedAnswer {
    ServedRow row;
    std::shared_ptr<const ModelSummary> model;  // null if none was loaded
    std::optional<ServedPrompt> prompt;         // empty if the request was refused before it had one
    int sequence = 0;
    bool hasRecords = true;  // if not, the events have no layout, step record or capture
    std::vector<Event::Content> events;
};

struct ServedFault {
    std::uint64_t request = 0;
    SharedCapture capture;
};

// What has happened since the previous call of `takeNews`.
struct ServedNews {
    std::vector<std::uint64_t> numbers;  // of all requests that are kept, in rising order
    std::vector<ServedRow> changed;      // in the same order
    std::vector<Event::Content> events;  // of the watched answer
    std::vector<ServedFault> faults;
    std::optional<Fault> deviceLoss;
    std::optional<bool> needsReload;  // by the newest answer of the model that `setModel` gave last
};

// Any thread may call these functions.
class ServedLog {
public:
    // `onNews` is called on the thread of `add`, and then not again before `takeNews`.
    ServedLog(ServedLimits limits, std::function<void()> onNews) : limits_(limits), onNews_(std::move(onNews)) {}

    // Call this before each server starts, since a server numbers its requests from 1.
    void noteNewServer();
    void setModel(const std::optional<ModelSummary>& model);  // for the requests that arrive from now on
    void add(RequestUpdate update);
    void clearEnded();
    ServedNews takeNews();

    // The watched request stays in the log, and its answer's later events are news. Returns nothing if it has gone.
    std::optional<WatchedAnswer> watch(AnswerRef answer);
    void stopWatching();

    // The first answer that the engine's request gave, if it was a served one that is still kept.
    std::optional<AnswerRef> find(RequestId request) const;

    std::int64_t heldBytes() const;

private:
    struct Entry {
        ServedRow row;
        std::shared_ptr<const ModelSummary> model;
        std::vector<ServedPrompt> prompts;
        std::vector<RequestId> ids;  // by prompt; 0 before its first event
        std::vector<RequestUpdate::CommandEvent> events;
        SharedStepRecord latestStep;
        std::int64_t textBytes = 0;
        std::int64_t recordBytes = 0;
        bool hasRecords = true;
        bool hasChanged = true;
    };

    struct Watch {
        std::uint64_t request = 0;
        int command = 0;
        int sequence = 0;
        bool hasRecords = true;

        bool covers(const RequestUpdate::CommandEvent& event) const;
    };

    void open(Entry& entry, std::vector<Generate> commands);
    void noteTrouble(const Entry& entry, const Answer& answer);
    void keep(Entry& entry, RequestUpdate::CommandEvent event);
    void cutPrompts(Entry& entry, std::int64_t mostBytesEach);
    void countText(Entry& entry);
    void dropRecords(Entry& entry);
    void stayWithinLimits();
    std::map<std::uint64_t, Entry>::iterator erase(std::map<std::uint64_t, Entry>::iterator entry);

    const ServedLimits limits_;
    const std::function<void()> onNews_;

    mutable std::mutex mutex_;
    std::map<std::uint64_t, Entry> entries_;
    std::shared_ptr<const ModelSummary> model_;
    std::uint64_t earlierServersRequests_ = 0;
    std::uint64_t newestNumber_ = 0;
    std::int64_t textBytes_ = 0;
    std::int64_t recordBytes_ = 0;
    Watch watch_;
    ServedNews news_;
    bool hasAnnounced_ = false;
};

}  // namespace kvscope
