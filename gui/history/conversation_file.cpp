#include "history/conversation_file.h"

#include "files.h"
#include "support/json.h"
#include "support/regular_file.h"

#include <QRandomGenerator>

namespace kvscope {
namespace {

// What a process that was killed while saving left beside the file.
void removePartialCopies(const std::filesystem::path& file) {
    const std::string prefix = toUtf8(file.filename()) + '.';
    std::error_code error;
    for (std::filesystem::directory_iterator entry(file.parent_path(), error), end; entry != end;
         entry.increment(error)) {
        if (const std::string name = toUtf8(entry->path().filename());
            name.starts_with(prefix) && name.ends_with(".partial")) {
            std::filesystem::remove(entry->path(), error);
        }
    }
}

std::size_t hashOfFile(std::string_view bytes) {
    return std::hash<std::string_view>()(bytes);
}

}  // namespace

std::string readConversationBytes(const std::filesystem::path& file) {
    requireRegularFile(file);
    return readFile(file, maxJsonFileBytes);
}

QString titleOf(const ConversationHeading& heading, std::string_view firstQuestion) {
    constexpr qsizetype longest = 80;
    if (!heading.title.isEmpty()) {
        return heading.title;
    }
    const QString start = QString::fromStdString(std::string(firstQuestion.substr(0, 4096))).simplified();
    if (start.size() <= longest) {
        return start.isEmpty() ? "Untitled" : start;
    }
    return start.left(start[longest].isLowSurrogate() ? longest - 1 : longest).trimmed() + "…";
}

ConversationFile::ConversationFile(std::filesystem::path folder, QString name)
    : folder_(std::move(folder)), name_(std::move(name)) {
    if (name_.isEmpty()) {
        heading_.created = heading_.updated = QDateTime::currentDateTimeUtc();
        takeNewName();
    }
}

ConversationFile::~ConversationFile() {
    unlock();
}

std::filesystem::path ConversationFile::path() const {
    return folder_ / pathFromUtf8(name_.toStdString());
}

ConversationFile::Stamp ConversationFile::stamp() const {
    std::error_code ignored;
    return {std::filesystem::last_write_time(path(), ignored), std::filesystem::file_size(path(), ignored)};
}

std::filesystem::path ConversationFile::lockPath() const {
    return folder_ / pathFromUtf8('.' + name_.toStdString() + ".lock");
}

bool ConversationFile::lock() {
    if (lock_ && !isPresent(lockPath())) {
        lock_.reset();  // it went with the folder, and excludes nobody
    }
    if (!lock_) {
        makePrivateFolder(folder_);
        // A first try fails too if the last holder is just letting go.
        if (FileLock lock(lockPath()); lock.tryLock() || lock.tryLock()) {
            lock_ = std::move(lock);
            removePartialCopies(path());
        }
    }
    return lock_.has_value();
}

void ConversationFile::unlock() {
    if (lock_) {
        std::error_code ignored;
        std::filesystem::remove(lockPath(), ignored);
        lock_.reset();
    }
}

void ConversationFile::takeNewName() {
    unlock();
    name_ = QDateTime::currentDateTimeUtc().toString("yyyyMMdd-HHmmss") +
            QString("-%1.json").arg(QRandomGenerator::global()->generate(), 8, 16, QChar('0'));
    seenHash_.reset();
}

bool ConversationFile::isOurs() {
    return lock() && (!isPresent(path()) || (seenHash_ && stamp() == writtenStamp_) ||
                      hashOfFile(readConversationBytes(path())) == seenHash_);
}

SavedConversation ConversationFile::read() {
    std::string bytes = isUnsaved() ? encoder_.encode(heading_) : readConversationBytes(path());
    const std::size_t hash = hashOfFile(bytes);
    SavedConversation saved = readConversation(std::move(bytes), toUtf8(path()), ReadDepth::Tokens);
    if (!isUnsaved()) {
        seenHash_ = hash;
    }
    heading_ = saved.heading;
    encoder_ = {};
    encoder_.update(saved.content);
    return saved;
}

void ConversationFile::update(const ConversationContent& changes) {
    const Change change = encoder_.update(changes);
    if (change == Change::Messages) {
        heading_.updated = QDateTime::currentDateTimeUtc();
    }
    unsaved_ = encoder_.isEmpty() && !seenHash_ ? Change::None : std::max(unsaved_, change);
}

void ConversationFile::rename(const QString& title) {
    heading_.title = title;
    unsaved_ = std::max(unsaved_, Change::Settings);
}

void ConversationFile::save() {
    if (!isUnsaved()) {
        return;
    }
    if (encoder_.isEmpty()) {
        remove();
        return;
    }
    if (!isOurs()) {
        if (unsaved_ == Change::ShownBranch) {
            unsaved_ = Change::None;  // a look at another branch is not worth a copy
            return;
        }
        takeNewName();
        heading_.title = titleOf(heading_, encoder_.texts().front()) + " (copy)";
        lock();
    }
    write(encoder_.encode(heading_));
    unsaved_ = Change::None;
}

void ConversationFile::write(const std::string& bytes) {
    AtomicFile file(path(), FileAccess::OwnerOnly);
    file.write(bytes);
    file.commit();
    writtenStamp_ = stamp();
    seenHash_ = hashOfFile(bytes);
}

std::string ConversationFile::remove() {
    std::string bytes = isUnsaved() ? encoder_.encode(heading_) : readConversationBytes(path());
    if (std::error_code error; (!isUnsaved() || isOurs()) && !std::filesystem::remove(path(), error) && error) {
        throw Error("Cannot delete {}: {}.", toUtf8(path()), error.message());
    }
    unsaved_ = Change::None;
    seenHash_.reset();
    return bytes;
}

void ConversationFile::restore(const std::string& bytes) {
    if (!isOurs()) {
        takeNewName();
        lock();
    }
    write(bytes);
}

}  // namespace kvscope
