// The folder of conversations. Its calls block, and come from one thread at a time; they throw an Error on failure.
#pragma once

#include "chat/conversation_captures.h"
#include "chat/conversation_file.h"

namespace kvscope {

// What the list of conversations shows of one file.
struct ConversationEntry {
    enum class State { Readable, Damaged, Newer };

    std::string name;  // the file's name
    std::string title;
    Timestamp updated;
    std::string text;  // all of its messages, for searching
    State state = State::Readable;
    std::string problem;  // why it cannot be opened
    bool hasText = true;  // it can be exported, even if it cannot be opened
};

// What has changed in the store since `takeNews` was last called.
struct StoreNews {
    std::vector<ConversationEntry> entries;  // new or changed
    std::vector<std::string> removed;
    std::map<int, std::string> names;  // the file of each open conversation that has one, by session
    std::string copied;                // the title of a copy that was saved because the file was in use
    std::string saveFailure;           // empty when all is saved
    std::string lastDeleted;           // the title that `undoDelete` would bring back
};

// A session lasts from the opening of a conversation to its closing. The caller numbers sessions from 1 up.
class ConversationStore {
public:
    ConversationStore(std::filesystem::path folder, std::filesystem::path captureFolder)
        : folder_(std::move(folder)), captureFolder_(std::move(captureFolder)) {}

    // Finds what has changed in the folder. `scanSome` then reads it, the newest first and a little at a time.
    void beginScan();
    void scanSome();
    bool isScanning() const { return !unscanned_.empty(); }

    struct Opened {
        ConversationContent content;
        bool isInUse = false;  // another process has the file open
    };
    Opened open(int session, const std::string& name);

    // The file of the conversation that was last opened or begun, if it still exists.
    std::string lastOpened() const;
    void rememberAsLast(int session);

    // Saving a session that was never opened begins a new conversation. Other unsaved sessions are retried too. A
    // failure is reported in the news, not thrown.
    void save(int session, const ConversationContent& changes);

    // The session's conversation stays in memory until it has been saved.
    void close(int session);

    // Reads only the text. The session's own copy is preferred, because another window may have changed the file.
    SavedConversation read(int session, const std::string& name);
    void rename(const std::string& name, const std::string& title);

    // Deletes the conversation together with the captures of its faults.
    void remove(const std::string& name);

    // Returns the name of the restored file, or an empty string if nothing was deleted.
    std::string undoDelete();

    StoreNews takeNews();

private:
    struct Session {
        std::unique_ptr<ConversationFile> file;
        bool isClosed = false;
    };

    struct Deleted {
        std::string name;
        std::string title;
        std::string bytes;
        DeletedCaptures captures;
    };

    std::filesystem::path pathOf(const std::string& name) const;
    std::map<int, Session>::iterator sessionOf(const std::string& name);
    bool isUnsaved(const std::string& name);
    ConversationFile& lockedFile(const std::string& name);
    void saveAll();
    void save(ConversationFile& file);
    [[noreturn]] void refuseToOpen(const std::string& name, const Error& error);
    void listFromDisk(const std::string& name);
    void list(ConversationEntry entry);
    void unlist(const std::string& name);

    std::filesystem::path folder_;
    std::filesystem::path captureFolder_;
    std::map<int, Session> sessions_;  // sessions below 0 serve a single command
    int lastOwnSession_ = 0;
    std::map<std::string, std::pair<FileStamp, std::string>> listed_;  // each file's stamp and title
    std::vector<std::string> unscanned_;                               // the newest last
    std::vector<Deleted> deleted_;
    std::string remembered_;
    StoreNews news_;
    std::string saveFailure_;
};

}  // namespace kvscope
