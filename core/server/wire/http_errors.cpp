#include "server/wire/http_errors.h"

#include "protocol/json_values.h"

#include <array>

namespace kvscope {
namespace {

// A clause or a sentence that holds one of these is left out.
constexpr auto operatorAdvice =
    std::to_array<std::string_view>({"--chat-template", "--template-var", "--messages", "--ctx", "--on-full", "--cache",
                                     "--parallel", "--device", "--split", "--chunk", "the right file", "no real file"});

// Returns the length of the template's origin with which `text` starts, or 0. An origin is a path, which may be
// followed by the key that holds the template: "/models/a b/tokenizer_config.json (chat_template)".
std::size_t templateOriginBytes(std::string_view text) {
    const std::string_view word = text.substr(0, text.find(' '));
    const bool hasFolder = word.find_first_of("/\\") != std::string_view::npos;
    const std::string_view searched = hasFolder ? text.substr(0, text.find(". ")) : word;
    std::size_t end = 0;
    for (const std::string_view extension : {".jinja", ".json", ".gguf"}) {
        const std::size_t found = searched.find(extension);
        const std::size_t after = found == std::string_view::npos ? 0 : searched.find_first_of(" :,", found);
        if (after != 0 && (end == 0 || after < end)) {
            end = std::min(after, searched.size());
        }
    }
    if (end == 0 && hasFolder && (word.starts_with('/') || word.substr(1).starts_with(':'))) {
        end = std::min(word.find_first_of(":,", 2), word.size());
    }
    if (const std::size_t close = text.find(')', end); end > 0 && text.substr(end).starts_with(" (")) {
        end = close == std::string_view::npos ? end : close + 1;
    }
    return end;
}

void dropAdvice(std::string& message, std::string_view advice) {
    const std::size_t found = message.find(advice);
    if (found == std::string::npos) {
        return;
    }
    const std::size_t end = std::min(message.find(". ", found), message.size() - 1);
    const std::size_t sentence = message.rfind(". ", found);
    const std::size_t clause = message.rfind(", ", found);
    const std::size_t begin =
        sentence == std::string::npos || (clause != std::string::npos && clause > sentence) ? clause : sentence;
    if (begin == std::string::npos) {
        return;
    }
    message.replace(begin, end + 1 - begin, ".");

    // The remedy that is now the last of several takes over the "or".
    const std::size_t earlier = message.rfind(", ", begin);
    if (earlier != std::string::npos && earlier > sentence && message.compare(earlier, 5, ", or ") != 0) {
        message.insert(earlier + 2, "or ");
    }
}

const char* errorTypeOf(Dialect dialect, int status) {
    const bool isAnthropic = dialect == Dialect::Anthropic;
    switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return isAnthropic ? "request_too_large" : "invalid_request_error";
    case 429: return "rate_limit_error";
    case 503: return isAnthropic ? "overloaded_error" : "server_error";
    default: return status < 500 ? "invalid_request_error" : isAnthropic ? "api_error" : "server_error";
    }
}

}  // namespace

std::string wordedForClient(std::string message) {
    // A template's error may be followed by the one that it gave for another form of the messages.
    constexpr std::string_view secondError = " With system messages joined";
    message.resize(std::min(message.find(secondError), message.size()));
    if (const std::size_t bytes = templateOriginBytes(message); bytes > 0) {
        message.replace(0, bytes, "The model's chat template");
    }
    for (const std::string_view advice : operatorAdvice) {
        dropAdvice(message, advice);
    }
    return message;
}

HttpError httpErrorOf(const Failure& failure) {
    switch (failure.kind) {
    case ErrorKind::BadInput: return {400, "invalid_request", wordedForClient(failure.message)};
    case ErrorKind::PromptTooLong: return {400, "context_length_exceeded", wordedForClient(failure.message)};
    case ErrorKind::Busy: return {503, "busy", wordedForClient(failure.message)};
    case ErrorKind::NoModel:
    case ErrorKind::NeedsBaseModel:
    case ErrorKind::NeedsAccessToken:
        return {503, "no_model", "The server has no model loaded. Try again once it has one."};
    case ErrorKind::Unexpected: break;
    }
    return {500, "internal_error", wordedForClient(failure.message)};
}

std::optional<HttpError> httpErrorOf(const Answer& answer) {
    if (answer.finish == Finish::Fault) {
        const Fault fault = answer.fault.value_or(Fault());
        return HttpError{500, std::string(nameOf(fault.kind)), fault.message};
    }
    if (answer.finish == Finish::Error) {
        return HttpError{500, "model_unavailable", "The model could not be read or reached while it was answering."};
    }
    if (answer.finish == Finish::Cancelled) {
        return HttpError{503, "cancelled", "The server stopped the answer before it was finished. Try again."};
    }
    return std::nullopt;
}

OrderedJson errorJson(Dialect dialect, const HttpError& error) {
    OrderedJson details{{"type", errorTypeOf(dialect, error.status)}, {"message", error.message}, {"code", error.code}};
    if (dialect == Dialect::OpenAi) {
        details["param"] = nullptr;
        return {{"error", std::move(details)}};
    }
    if (error.code == "context_length_exceeded") {  // Anthropic's errors have no codes, so clients look for these words
        details["message"] = "prompt is too long: " + error.message;
    }
    return {{"type", "error"}, {"error", std::move(details)}};
}

std::string errorBody(Dialect dialect, const HttpError& error) {
    return toLine(errorJson(dialect, error));
}

}  // namespace kvscope
