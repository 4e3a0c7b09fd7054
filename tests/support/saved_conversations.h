// The released conversation fixture, and shorthand for reading and writing conversations as text.
#pragma once

#include "chat/conversation_format.h"
#include "files.h"
#include "support/test_support.h"

namespace kvscope::test {

inline std::string bytesOf(const std::filesystem::path& file) {
    return readFile(file, 1 << 28);
}

inline std::string firstVersion() {
    return bytesOf(fixturePath("conversations/version-1.json"));
}

inline std::string replaced(std::string text, const std::string& old, const std::string& by) {
    return text.replace(text.find(old), old.size(), by);
}

inline SavedConversation parsed(std::string bytes) {
    return readConversation(std::move(bytes), "chat.json", ReadDepth::Tokens);
}

inline std::string encoded(const SavedConversation& saved) {
    ConversationEncoder encoder;
    encoder.update(saved.content);
    return encoder.encode(saved.heading);
}

inline std::vector<TokenId> idsOf(const Turn& answer) {
    std::vector<TokenId> ids;
    ids.reserve(answer.tokens.size());
    for (const AnswerToken& token : answer.tokens) {
        ids.push_back(token.record->generated->chosen.id);
    }
    return ids;
}

}  // namespace kvscope::test
