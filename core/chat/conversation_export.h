// The shown branch of a conversation, in forms that other programs read.
#pragma once

#include "chat/conversation_format.h"

namespace kvscope {

enum class ExportFormat {
    Markdown,
    Messages,  // what `kvscope-cli generate --messages` reads
};

std::string exportConversation(SavedConversation saved, ExportFormat format);

}  // namespace kvscope
