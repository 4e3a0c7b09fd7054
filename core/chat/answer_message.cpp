#include "chat/answer_message.h"

#include "protocol/answer_parts.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <iterator>
#include <vector>

namespace kvscope {

Message messageOfAnswer(std::string_view text, const std::optional<Thought>& thought, std::span<const ToolCall> calls) {
    std::vector<ToolCall> complete;
    std::ranges::copy_if(calls, std::back_inserter(complete), [](const ToolCall& call) { return call.isComplete; });
    if (complete.empty()) {
        return {.role = "assistant", .content = std::string(text), .thought = thought};
    }
    return {.role = "assistant",
            .content = std::string(text.substr(0, thought ? thought->reply : 0)) + replyOf(text, thought, complete),
            .otherFields = OrderedJson{{"tool_calls", toolCallsJson(complete)}}.dump(),
            .thought = thought};
}

}  // namespace kvscope
