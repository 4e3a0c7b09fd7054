// A conversation as JSON, both ways. docs/conversations.md describes the format.
#pragma once

#include "chat/conversation.h"
#include "error.h"

#include <QDateTime>

#include <set>

namespace kvscope {

inline constexpr const char* conversationFormat = "kvscope-conversation";
inline constexpr int conversationVersion = 1;
inline constexpr std::size_t mostSavedMessages = 20'000;
inline constexpr std::size_t mostSavedPrompts = 4'000;
inline constexpr std::size_t mostSavedNotices = 8;  // of one answer

inline const char* nameInFile(Constraint::Kind kind) {
    return kind == Constraint::Kind::JsonSchema ? "json_schema" : "regex";
}

struct ConversationHeading {
    QString title;  // empty unless it has been named
    QDateTime created;
    QDateTime updated;  // when a message last changed
};

struct ConversationContent {
    std::string systemPrompt;
    AnswerOptions answer;  // its sampling, token limit and constraint
    BranchTree tree;
    std::vector<Turn> turns;         // by rising id
    std::string draft;               // typed, and not sent
    std::set<std::string> captures;  // the names of the files that its faults left in the folder of captures
};

struct SavedConversation {
    ConversationHeading heading;
    ConversationContent content;
};

// The file is of a later version of the format.
class NewerConversation : public Error {
public:
    using Error::Error;
};

// Text overlooks damage to whatever an answer has besides its text.
enum class ReadDepth { Text, Tokens };

// Throws an Error that names `source` and what is wrong in it.
SavedConversation readConversation(std::string bytes, const std::string& source, ReadDepth depth);

// Holds a conversation as pieces of JSON, so that saving it again encodes only the messages that have changed.
class ConversationEncoder {
public:
    enum class Change { None, ShownBranch, Settings, Messages };  // each outweighs those before it

    // `content` need hold only the turns and the captures that are new or may have changed.
    Change update(const ConversationContent& content);

    // Whatever it gives can be read again: past the reader's limits, the oldest answers go without their tokens.
    std::string encode(const ConversationHeading& heading) const;

    // Of every branch, in the order of writing, and then the draft.
    std::vector<std::string_view> texts() const;
    bool isEmpty() const { return messages_.empty() && draft_.empty(); }

private:
    struct EncodedMessage {
        std::string text;
        std::string fields;  // an object without its closing brace
        std::string tokens;
        std::size_t tokenCount = 0;
        std::vector<SharedPromptLayout> prompts;

        bool operator==(const EncodedMessage&) const = default;
    };

    struct EncodedPrompt {
        int id = 0;
        std::string json;
    };

    void addPrompt(const SharedPromptLayout& prompt);
    bool admitPrompts(const EncodedMessage& message, std::map<int, std::string_view>& admitted,
                      std::size_t& valuesLeft) const;

    std::string settings_;
    std::string shown_;
    std::string draft_;
    std::set<std::string> captures_;
    std::map<int, EncodedMessage> messages_;
    std::map<SharedPromptLayout, EncodedPrompt> prompts_;
};

}  // namespace kvscope
