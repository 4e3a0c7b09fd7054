// The captures that a conversation's faults left by themselves. They hold its text, and so are deleted with it.
#pragma once

#include "history/conversation_format.h"

namespace kvscope {

// Deleted captures, held in memory so that the deletion can be undone.
class DeletedCaptures {
public:
    // Deletes those in `folder` that belong to the conversation. After an Error, it still holds the ones that are gone.
    void take(const SavedConversation& conversation, const std::filesystem::path& folder);

    // Throws an Error.
    void putBack() const;

private:
    std::map<std::filesystem::path, std::string> files_;
};

}  // namespace kvscope
