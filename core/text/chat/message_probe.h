// Finds out what a template drops or garbles, by rendering a copy of the conversation with a tag in each part.
#pragma once

#include "protocol/message.h"

#include <span>
#include <vector>

namespace kvscope {

// Tags are needed because a rendering's marks do not say which message bytes came from, and texts may repeat.
class MessageProbe {
public:
    // A template may drop the reasoning in old answers, but not in one that is being continued.
    MessageProbe(std::span<const Message> messages, bool continuesLast);

    std::span<const Message> messages() const { return messages_; }

    // Lists the parts that are missing from `rendered`, each described like `message 3 (role "tool")`.
    std::vector<std::string> lossesIn(std::string_view rendered) const;

    // Returns a tag that appears in no message.
    std::string spareTag() const { return stem_ + "~"; }

private:
    std::string addTag(std::string part);

    std::string stem_;
    std::vector<Message> messages_;
    std::vector<std::string> parts_;  // indexed by the number in each part's tag
};

}  // namespace kvscope
