// The captures that were saved for a conversation's faults. They contain its text, so they are deleted with it.
#pragma once

#include "chat/conversation_format.h"

#include <filesystem>

namespace kvscope {

// Deleted captures, held in memory so that the deletion can be undone.
class DeletedCaptures {
public:
    // Deletes the conversation's captures from `folder`. After an Error, those already deleted can still be put back.
    void take(const SavedConversation& conversation, const std::filesystem::path& folder);

    // Throws an Error.
    void putBack() const;

private:
    std::map<std::filesystem::path, std::string> files_;
};

}  // namespace kvscope
