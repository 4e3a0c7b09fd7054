// Takes Generate requests from their arrival to their end. Only the worker thread uses it.
#pragma once

#include "engine/generation.h"
#include "service/side_requests.h"

#include <list>

namespace kvscope {

class AnswerRequests {
public:
    // `served` must outlive this object.
    explicit AnswerRequests(ServedModel& served) : served_(served) {}

    // Throws an Error for a bad count.
    void add(Generate command, const RequestLink& link);

    // Does nothing if the request is unknown.
    void control(RequestId request, Control control);

    // Lets prepared requests join the scheduler, and runs one step. Returns false if there is nothing to do until the
    // next command or control arrives.
    bool advance();

    // Returns once every request has ended.
    void cancelAll();

private:
    using Generations = std::vector<std::unique_ptr<Generation>>;

    struct Entry {
        Generate command;
        RequestLink link;
        std::vector<std::optional<int>> allowedTokens;  // for each answer, as in Request
        int unendedAnswers = 0;
        bool hasStarted = false;
        bool hasEnded = false;
        Generations prepared;                // until they join the scheduler
        std::future<Generations> preparing;  // last, because its destructor waits for the thread
    };

    // Renders the template, tokenizes the prompt and compiles the grammar.
    Generations prepare(Entry& entry);
    void pollPreparation(Entry& entry, std::chrono::steady_clock::time_point patience);
    bool join(Entry& entry);
    static void withdraw(Entry& entry);
    void admit();

    ServedModel& served_;
    std::list<Entry> entries_;  // the oldest first, but the server's after all others
};

}  // namespace kvscope
