// One conversation's file, and the rules by which several copies of the program share it. Its calls block.
#pragma once

#include "chat/conversation_format.h"
#include "platform/file_lock.h"

namespace kvscope {

// When a file was last written, and its size. The stamp changes whenever the file does.
using FileStamp = std::pair<std::filesystem::file_time_type, std::uintmax_t>;
FileStamp stampOf(const std::filesystem::path& file);

// A file is written only by the holder of its lock, and only while it is as that holder last saw it.
class ConversationFile {
public:
    // `name` names a file in `folder`. An empty name starts a new conversation.
    explicit ConversationFile(std::filesystem::path folder, std::string name = {});
    ~ConversationFile();

    const std::string& name() const { return name_; }
    const ConversationHeading& heading() const { return heading_; }
    const ConversationEncoder& encoder() const { return encoder_; }
    bool isUnsaved() const { return unsaved_ != Change::None; }

    // Returns false while another process has the file open. The lock is held until this object is destroyed.
    bool lock();

    // Returns the unsaved conversation if there is one, and otherwise reads the file. Later updates build on it.
    SavedConversation read();
    void update(const ConversationContent& changes);
    void rename(const std::string& title);

    // Saves a copy under a new name if another process holds or has changed the file. A conversation with no messages
    // and no draft has no file. After an Error, the changes remain unsaved.
    void save();

    // These need the lock. `remove` returns the bytes for `restore`, which takes a new name if the old one is in use.
    std::string remove();
    void restore(const std::string& bytes);

private:
    using Change = ConversationEncoder::Change;

    std::filesystem::path path() const;
    std::filesystem::path lockPath() const;
    bool isOurs();
    void takeNewName();
    void unlock();
    void write(const std::string& bytes);

    std::filesystem::path folder_;
    std::string name_;
    ConversationHeading heading_;
    ConversationEncoder encoder_;
    Change unsaved_ = Change::None;
    std::optional<std::size_t> seenHash_;    // the hash of the file as it was last read or written
    std::optional<FileStamp> writtenStamp_;  // while the stamp matches, the file is known to be as we wrote it
    std::optional<FileLock> lock_;
};

// A pipe in the file's place is refused rather than waited for.
std::string readConversationBytes(const std::filesystem::path& file);

// Replaces each run of white space with one space, and trims both ends. `text` must be valid UTF-8.
std::string onOneLine(std::string_view text);

// The conversation's own title, or else the start of its first question or its draft.
std::string titleOf(const ConversationHeading& heading, std::string_view firstQuestion);

}  // namespace kvscope
