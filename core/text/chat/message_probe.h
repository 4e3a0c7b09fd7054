// Finds out what a template drops or garbles, by rendering a copy of the conversation with a tag in each part.
#pragma once

#include "protocol/message.h"

#include <span>

namespace kvscope {

// The marks of a rendering say that bytes came from some message, but two messages may well have the same text.
class MessageProbe {
public:
    // A template may drop the reasoning in old answers, but not in one that is being continued.
    MessageProbe(std::span<const Message> messages, bool continuesLast);

    std::span<const Message> messages() const { return messages_; }

    // The parts that `rendered` lacks, each in words such as `message 3 (role "tool")`.
    std::vector<std::string> lossesIn(std::string_view rendered) const;

    // A tag that no message holds.
    std::string spareTag() const { return stem_ + "~"; }

private:
    std::string addTag(std::string part);

    std::string stem_;
    std::vector<Message> messages_;
    std::vector<std::string> parts_;  // by the number in their tags
};

}  // namespace kvscope
