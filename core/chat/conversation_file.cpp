#include "chat/conversation_file.h"

#include "error.h"
#include "files.h"
#include "support/json.h"
#include "text/tokenizer/characters.h"
#include "utf8.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <random>

namespace kvscope {
namespace {

// Removes the partial files left by a process that was killed while it saved.
void removePartialCopies(const std::filesystem::path& file) {
    const std::string prefix = toUtf8(file.filename()) + '.';
    for (const std::filesystem::path& path : pathsIn(file.parent_path())) {
        if (const std::string name = toUtf8(path.filename()); name.starts_with(prefix) && name.ends_with(".partial")) {
            std::error_code ignored;
            std::filesystem::remove(path, ignored);
        }
    }
}

std::size_t hashOfFile(std::string_view bytes) {
    return std::hash<std::string_view>()(bytes);
}

Timestamp timestampNow() {
    return std::chrono::floor<Timestamp::duration>(std::chrono::system_clock::now());
}

}  // namespace

std::string readConversationBytes(const std::filesystem::path& file) {
    return readFile(regularFile(file), maxJsonFileBytes);
}

FileStamp stampOf(const std::filesystem::path& file) {
    std::error_code ignored;
    return {std::filesystem::last_write_time(file, ignored), std::filesystem::file_size(file, ignored)};
}

std::string onOneLine(std::string_view text) {
    text = text.substr(0, startOfTrailingWhiteSpace(text));
    std::string line;
    for (std::size_t offset = skipWhiteSpace(text, 0); offset < text.size();) {
        const std::size_t end = nextCharacter(text, offset);
        line += text.substr(offset, end - offset);
        offset = skipWhiteSpace(text, end);
        line += offset > end ? " " : "";
    }
    return line;
}

std::string titleOf(const ConversationHeading& heading, std::string_view firstQuestion) {
    constexpr int mostCharacters = 80;
    if (!heading.title.empty()) {
        return heading.title;
    }
    const std::string start = onOneLine(repairUtf8(firstQuestion.substr(0, 4096)));
    std::size_t end = 0;
    for (int count = 0; count < mostCharacters && end < start.size(); ++count) {
        end = nextCharacter(start, end);
    }
    return start.empty() ? "Untitled" : end == start.size() ? start : onOneLine(start.substr(0, end)) + "…";
}

ConversationFile::ConversationFile(std::filesystem::path folder, std::string name)
    : folder_(std::move(folder)), name_(std::move(name)) {
    if (name_.empty()) {
        heading_.created = heading_.updated = timestampNow();
        takeNewName();
    }
}

ConversationFile::~ConversationFile() {
    unlock();
}

std::filesystem::path ConversationFile::path() const {
    return folder_ / pathFromUtf8(name_);
}

std::filesystem::path ConversationFile::lockPath() const {
    return folder_ / pathFromUtf8('.' + name_ + ".lock");
}

bool ConversationFile::lock() {
    if (lock_ && !isPresent(lockPath())) {
        lock_.reset();  // the lock file was deleted with its folder, so it excludes nobody
    }
    if (!lock_) {
        makePrivateFolder(folder_);
        // The first attempt can also fail because the previous holder is just releasing the lock.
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
    name_ = fmt::format("{:%Y%m%d-%H%M%S}-{:08x}.json", fmt::gmtime(std::time(nullptr)), std::random_device()());
    seenHash_.reset();
}

bool ConversationFile::isOurs() {
    return lock() && (!isPresent(path()) || (seenHash_ && stampOf(path()) == writtenStamp_) ||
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
    // A conversation from a served request would otherwise be listed under the start of its system prompt.
    if (encoder_.isEmpty() && heading_.title.empty()) {
        const auto question = std::ranges::find(changes.turns, "user", &Turn::givenRole);
        if (question != changes.turns.end() && question != changes.turns.begin()) {
            heading_.title = titleOf(heading_, question->text);
        }
    }
    const Change change = encoder_.update(changes);
    if (change == Change::Messages) {
        heading_.updated = timestampNow();
    }
    unsaved_ = encoder_.isEmpty() && !seenHash_ ? Change::None : std::max(unsaved_, change);
}

void ConversationFile::rename(const std::string& title) {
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
            unsaved_ = Change::None;  // merely showing another branch is not worth saving a copy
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
    writeAtomically(path(), bytes, FileAccess::OwnerOnly);
    writtenStamp_ = stampOf(path());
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
