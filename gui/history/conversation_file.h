// One conversation's file, and the rules by which several copies of the program share it. Its calls block.
#pragma once

#include "history/conversation_format.h"
#include "platform/file_lock.h"

namespace kvscope {

// A file is written only by the holder of its lock, and only while it is as that holder last saw it.
class ConversationFile {
public:
    // `name` is the file's, in `folder`. Without one it is a new conversation.
    explicit ConversationFile(std::filesystem::path folder, QString name = {});
    ~ConversationFile();

    const QString& name() const { return name_; }
    const ConversationHeading& heading() const { return heading_; }
    const ConversationEncoder& encoder() const { return encoder_; }
    bool isUnsaved() const { return unsaved_ != Change::None; }

    // False while another copy of the program has it open. Once taken, it is held as long as this object lives.
    bool lock();

    // What is unsaved, or else the file, which later changes then build on.
    SavedConversation read();
    void update(const ConversationContent& changes);
    void rename(const QString& title);

    // Where the file is not this object's to write, it takes a new name and is saved as a copy. A conversation with no
    // messages and no draft has no file. After an Error it stays unsaved.
    void save();

    // These need the lock. `remove` returns what `restore` puts back: under a new name, if the old one is taken.
    std::string remove();
    void restore(const std::string& bytes);

private:
    using Change = ConversationEncoder::Change;

    using Stamp = std::pair<std::filesystem::file_time_type, std::uintmax_t>;  // when it was written, and its size

    Stamp stamp() const;
    std::filesystem::path path() const;
    std::filesystem::path lockPath() const;
    bool isOurs();
    void takeNewName();
    void unlock();
    void write(const std::string& bytes);

    std::filesystem::path folder_;
    QString name_;
    ConversationHeading heading_;
    ConversationEncoder encoder_;
    Change unsaved_ = Change::None;
    std::optional<std::size_t> seenHash_;  // of the file as last read or written
    std::optional<Stamp> writtenStamp_;  // while it holds, the file need not be read to know that it is as we wrote it
    std::optional<FileLock> lock_;
};

// A pipe in the file's place is refused rather than waited for.
std::string readConversationBytes(const std::filesystem::path& file);

// Its own title, or else the start of its first question, or of its draft.
QString titleOf(const ConversationHeading& heading, std::string_view firstQuestion);

}  // namespace kvscope
