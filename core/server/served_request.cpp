#include "server/served_request.h"

#include <fmt/core.h>

#include <array>

namespace kvscope {

std::string_view nameOf(ServedRequest::State state) {
    constexpr auto names = std::to_array<std::string_view>(
        {"queued", "prefilling", "decoding", "done", "disconnected", "refused", "failed"});
    return names.at(static_cast<std::size_t>(state));
}

std::string logLineOf(const ServedRequest& request) {
    std::string line = fmt::format("#{} {} {}", request.number, request.route, nameOf(request.state));
    if (!request.errorCode.empty()) {
        line += fmt::format(" ({} {})", request.status, request.errorCode);
    }
    if (request.queueSeconds) {
        line += fmt::format(": {} prompt tokens ({} cached), {} generated; queue {:.0f} ms", request.promptTokens,
                            request.cachedTokens, request.outputTokens, *request.queueSeconds * 1000);
    }
    if (request.firstTokenSeconds) {
        line += fmt::format(", first token {:.0f} ms", *request.firstTokenSeconds * 1000);
    }
    if (request.tokensPerSecond) {
        line += fmt::format(", {:.1f} tokens/s", *request.tokensPerSecond);
    }
    return line + (request.cacheMiss ? ". " + explain(*request.cacheMiss) : ".");
}

}  // namespace kvscope
