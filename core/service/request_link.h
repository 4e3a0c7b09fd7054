// The handle through which the code that serves a request posts events to the client and learns of cancellation.
#pragma once

#include "protocol/event.h"

#include <stop_token>

namespace kvscope {

struct RequestLink {
    ProgressCallback onProgress() const {
        return [this](const Progress& progress) { post(progress); };
    }

    std::function<void(const std::string&)> onNotice() const {
        return [this](const std::string& text) { post(Notice{text}); };
    }

    // Runs `work`. If it throws, this ends the request with the cause, and returns false.
    template <typename Work>
    bool attempt(const Work& work) const {
        try {
            work();
            return true;
        } catch (const Cancelled&) {
            post(RequestEnded{.wasCancelled = true});
        } catch (const std::exception& exception) {
            post(RequestEnded{failureOf(exception)});
        }
        return false;
    }

    RequestId id = 0;
    std::stop_source stop;
    std::function<void(Event::Content)> post;      // any thread may call it
    std::function<void(Event::Content)> announce;  // posts an event of no request to the same client
};

}  // namespace kvscope
