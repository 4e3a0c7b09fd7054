// Reads and writes a conversation as JSON. docs/conversations.md describes the format.
#pragma once

#include "chat/conversation.h"
#include "error.h"
#include "support/json.h"

#include <chrono>
#include <set>

namespace kvscope {

inline constexpr const char* conversationFormat = "kvscope-conversation";
inline constexpr int conversationVersion = 2;  // a file that needs none of its keys is written as version 1
inline constexpr std::size_t mostSavedMessages = 20'000;
inline constexpr std::size_t mostSavedPrompts = 4'000;
inline constexpr std::size_t mostSavedToolCalls = 100'000;  // for each answer
inline constexpr std::size_t mostSavedNotices = 8;          // for each answer

inline const char* nameInFile(Constraint::Kind kind) {
    return kind == Constraint::Kind::JsonSchema ? "json_schema" : "regex";
}

using Timestamp = std::chrono::sys_time<std::chrono::milliseconds>;

// In UTC, as in "2026-03-01T09:30:00.000Z".
std::string formatTimestamp(Timestamp time);

struct ConversationHeading {
    std::string title;  // empty unless the user has named the conversation
    Timestamp created;
    Timestamp updated;  // when a message last changed
};

struct ConversationContent {
    std::string systemPrompt;
    AnswerOptions answer;  // only the sampling options, token limit and constraint are saved
    BranchTree tree;
    std::vector<Turn> turns;         // sorted by id
    std::string draft;               // text that was typed but not sent
    std::set<std::string> captures;  // the names of the capture files that its faults left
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

// `Text` reads only the messages' text, and ignores damage to an answer's other fields.
enum class ReadDepth { Text, Tokens };

// Throws an Error that names `source` and what is wrong in it.
SavedConversation readConversation(std::string bytes, const std::string& source, ReadDepth depth);

// Keeps each message as a line of JSON, so that saving again encodes only the messages that have changed.
class ConversationEncoder {
public:
    enum class Change { None, ShownBranch, Settings, Messages };  // a later value takes precedence

    // `content` need hold only the turns and the captures that are new or may have changed.
    Change update(const ConversationContent& content);

    // The result can always be read back. Past the reader's limits, the oldest answers are saved without their tokens.
    std::string encode(const ConversationHeading& heading) const;

    // The messages of every branch in the order of writing, followed by the draft.
    std::vector<std::string_view> texts() const;
    bool isEmpty() const { return messages_.empty() && draft_.empty(); }

private:
    struct EncodedMessage {
        std::shared_ptr<const OrderedJson> json;  // the whole message, even if the file has no room for all of it
        std::size_t tokenCount = 0;
        std::vector<SharedPromptLayout> prompts;
        std::string line;  // the message as it is written, with or without the next two parts
        bool withTokens = false;
        bool withPrompts = false;
    };

    struct EncodedPrompt {
        int id = 0;
        std::string json;
    };

    int addPrompt(const SharedPromptLayout& prompt);
    bool admitPrompts(const EncodedMessage& message, std::size_t& valuesLeft);
    void fitWithinLimits();

    std::string settings_;
    bool hasPenalties_ = false;  // those that version 1 lacks
    std::string shown_;
    std::string draft_;
    std::set<std::string> captures_;
    std::map<int, EncodedMessage> messages_;
    std::map<SharedPromptLayout, EncodedPrompt> prompts_;
    std::map<int, SharedPromptLayout> admittedPrompts_;  // the prompts for which the file has room, by id
};

}  // namespace kvscope
