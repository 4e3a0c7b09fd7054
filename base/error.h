// The exceptions that cross module boundaries.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <stop_token>
#include <utility>

namespace kvscope {

// What a caller can do about an error. Callers decide by the kind, and never by reading the message.
enum class ErrorKind {
    BadInput,          // the user has to correct a file, an option or a request
    PromptTooLong,     // the prompt leaves no room for an answer in the context
    NoModel,           // the request needs a model, and none is loaded
    NeedsBaseModel,    // an adapter was opened alone, and its base model cannot be found
    NeedsAccessToken,  // the hub may show the model to someone with the right access token
    Busy,              // other requests needed the engine, so this one can be tried again later
    Unexpected,        // a defect in KVScope, or the system ran out of a resource
};

// An error as a plain value, which can be passed to another thread.
struct Failure {
    ErrorKind kind = ErrorKind::BadInput;
    std::string message;
};

// The message names the file or value at fault and, where there is one, the remedy.
class Error : public std::runtime_error {
public:
    template <typename... Arguments>
    explicit Error(fmt::format_string<Arguments...> format, Arguments&&... arguments)
        : Error(ErrorKind::BadInput, format, std::forward<Arguments>(arguments)...) {}

    template <typename... Arguments>
    Error(ErrorKind kind, fmt::format_string<Arguments...> format, Arguments&&... arguments)
        : std::runtime_error(fmt::format(format, std::forward<Arguments>(arguments)...)), kind_(kind) {}

    ErrorKind kind() const { return kind_; }

private:
    ErrorKind kind_;
};

// An exception that is not an Error is logged, and has the kind Unexpected.
Failure failureOf(const std::exception& exception);

// Unwinds a download or a load that the user has stopped. It does not count as a failure.
class Cancelled : public std::exception {
public:
    const char* what() const noexcept override { return "cancelled"; }
};

inline void throwIfCancelled(const std::stop_token& stop) {
    if (stop.stop_requested()) {
        throw Cancelled();
    }
}

}  // namespace kvscope
