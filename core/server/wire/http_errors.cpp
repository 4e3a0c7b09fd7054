#include "server/wire/http_errors.h"

#include "protocol/json_values.h"

namespace kvscope {
namespace {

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

HttpError httpErrorOf(const Failure& failure) {
    switch (failure.kind) {
    case ErrorKind::BadInput: return {400, "invalid_request", failure.message};
    case ErrorKind::PromptTooLong: return {400, "context_length_exceeded", failure.message};
    case ErrorKind::Busy: return {503, "busy", failure.message};
    case ErrorKind::NoModel:
    case ErrorKind::NeedsBaseModel:
    case ErrorKind::NeedsAccessToken:
        return {503, "no_model", "The server has no model loaded. Try again once it has one."};
    case ErrorKind::Unexpected: break;
    }
    return {500, "internal_error", failure.message};
}

std::optional<HttpError> httpErrorOf(const Answer& answer) {
    if (answer.finish == Finish::Fault) {
        const Fault fault = answer.fault.value_or(Fault());
        return HttpError{500, std::string(nameOf(fault.kind)), fault.message};
    }
    if (answer.finish == Finish::Error) {
        return HttpError{500, "answer_failed",  // the answer's own message may hold a path of the server's
                         "The answer could not go on: the model's file has changed, or a constraint took too long."};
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
