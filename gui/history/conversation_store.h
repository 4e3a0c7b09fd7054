// The folder of conversations. Its calls block, and come from one thread at a time; they throw an Error on failure.
#pragma once

#include "history/conversation_captures.h"
#include "history/conversation_entry.h"
#include "history/conversation_file.h"

namespace kvscope {

// How things stand after some calls.
struct StoreNews {
    std::vector<ConversationEntry> entries;  // new or changed
    QStringList removed;
    std::map<int, QString> names;  // of the open conversations that have one, by session
    QString copied;                // the title under which changes were saved, as the file was not ours to write
    QString saveFailure;           // empty when all is saved
    QString lastDeleted;           // the title that `undoDelete` would bring back
};

// A session is one spell for which a conversation is open. The caller numbers them, from 1 up.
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
        bool isInUse = false;  // by another copy of the program
    };
    Opened open(int session, const QString& name);

    // The name of the one that was last opened or begun, if it is still there.
    QString lastOpened() const;
    void rememberAsLast(int session);

    // A session that was not opened begins a new conversation. Others that are still unsaved are tried too, and a
    // failure is in the news.
    void save(int session, const ConversationContent& changes);

    // Its conversation stays in memory until it has been saved.
    void close(int session);

    // Its text, as this session has it if there is one: another window may have saved something else under the name.
    SavedConversation read(int session, const QString& name);
    void rename(const QString& name, const QString& title);

    // The captures that its faults left go with it.
    void remove(const QString& name);

    // Returns the name of the one that is back, or nothing if none was deleted.
    QString undoDelete();

    StoreNews takeNews();

private:
    struct Session {
        std::unique_ptr<ConversationFile> file;
        bool isClosed = false;
    };

    struct Deleted {
        QString name;
        QString title;
        std::string bytes;
        DeletedCaptures captures;
    };

    struct Stamp {
        std::filesystem::file_time_type written;
        std::uintmax_t bytes = 0;

        bool operator==(const Stamp&) const = default;
    };

    std::filesystem::path pathOf(const QString& name) const;
    Stamp stampOf(const QString& name) const;
    std::map<int, Session>::iterator sessionOf(const QString& name);
    bool isUnsaved(const QString& name);
    ConversationFile& lockedFile(const QString& name);
    void saveAll();
    void save(ConversationFile& file);
    [[noreturn]] void refuseToOpen(const QString& name, const Error& error);
    void listFromDisk(const QString& name);
    void list(ConversationEntry entry);
    void unlist(const QString& name);

    std::filesystem::path folder_;
    std::filesystem::path captureFolder_;
    std::map<int, Session> sessions_;  // below 0: those that a single command needed
    int lastOwnSession_ = 0;
    std::map<QString, std::pair<Stamp, QString>> listed_;  // with their titles
    std::vector<QString> unscanned_;                       // the newest last
    std::vector<Deleted> deleted_;
    QString remembered_;
    StoreNews news_;
    QString saveFailure_;
};

}  // namespace kvscope
