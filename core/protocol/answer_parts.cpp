#include "protocol/answer_parts.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope {

std::string replyOf(std::string_view text, const std::optional<Thought>& thought, std::span<const ToolCall> calls) {
    constexpr std::string_view blanks = " \t\r\n";
    std::string reply;
    std::size_t begin = thought ? thought->reply : 0;
    for (std::size_t index = 0; index <= calls.size(); ++index) {
        const bool isLast = index == calls.size();
        std::string_view part = text.substr(0, isLast ? text.size() : calls[index].begin);
        if (thought || index > 0) {
            part.remove_prefix(std::min(part.find_first_not_of(blanks, begin), part.size()));
        }
        if (!isLast) {
            part = part.substr(0, part.find_last_not_of(blanks) + 1);
            begin = std::max<std::size_t>(begin, calls[index].end);
        }
        reply.append(reply.empty() || part.empty() ? "" : "\n\n").append(part);
    }
    return reply;
}

OrderedJson toolCallsJson(std::span<const ToolCall> calls) {
    OrderedJson list = OrderedJson::array();
    for (const ToolCall& call : calls) {
        list.push_back({{"id", call.id},
                        {"type", "function"},
                        {"function", {{"name", call.name}, {"arguments", call.arguments}}}});
    }
    return list;
}

}  // namespace kvscope
