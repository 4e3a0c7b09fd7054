#include "chat/conversation_store.h"

#include "files.h"
#include "log.h"
#include "text/tokenizer/characters.h"

#include <algorithm>
#include <utility>

namespace kvscope {
namespace {

constexpr const char* lastOpenedFile = ".last";
constexpr std::chrono::milliseconds scanSlice(30);  // short, because a save may be waiting

ConversationEntry entryOf(const std::string& name, const ConversationHeading& heading,
                          std::span<const std::string_view> texts) {
    ConversationEntry entry{.name = name, .title = titleOf(heading, texts.front()), .updated = heading.updated};
    for (const std::string_view text : texts) {
        entry.text.append(text).push_back('\n');
    }
    return entry;
}

ConversationEntry unreadableEntry(const std::string& name, const std::filesystem::path& file, const Error& error) {
    const bool isNewer = dynamic_cast<const NewerConversation*>(&error) != nullptr;
    return {.name = name,
            .title = name,
            .updated = std::chrono::file_clock::to_sys(std::chrono::floor<Timestamp::duration>(stampOf(file).first)),
            .state = isNewer ? ConversationEntry::State::Newer : ConversationEntry::State::Damaged,
            .problem = error.what(),
            .hasText = false};
}

}  // namespace

std::filesystem::path ConversationStore::pathOf(const std::string& name) const {
    return folder_ / pathFromUtf8(name);
}

std::map<int, ConversationStore::Session>::iterator ConversationStore::sessionOf(const std::string& name) {
    return std::ranges::find_if(sessions_, [&](const auto& session) { return session.second.file->name() == name; });
}

bool ConversationStore::isUnsaved(const std::string& name) {
    const auto session = sessionOf(name);
    return session != sessions_.end() && session->second.file->isUnsaved();
}

void ConversationStore::beginScan() {
    std::map<std::string, FileStamp> found;
    std::error_code error;
    for (const std::filesystem::path& path : pathsIn(folder_, &error)) {
        if (const std::string name = toUtf8(path.filename()); name.ends_with(".json") && !name.starts_with('.')) {
            found[name] = stampOf(pathOf(name));
        }
    }
    if (error && isPresent(folder_)) {
        throw Error("Cannot list the conversations in {}: {}.", toUtf8(folder_), error.message());
    }
    for (auto next = listed_.begin(); next != listed_.end();) {
        if (const std::string name = (next++)->first; !found.contains(name) && !isUnsaved(name)) {
            unlist(name);
        }
    }
    unscanned_.clear();
    for (const auto& [name, stamp] : found) {
        if (const auto known = listed_.find(name); known == listed_.end() || known->second.first != stamp) {
            unscanned_.push_back(name);
        }
    }
    std::ranges::sort(unscanned_, {}, [&](const std::string& name) { return found.at(name).first; });
}

void ConversationStore::scanSome() {
    const auto deadline = std::chrono::steady_clock::now() + scanSlice;
    while (!unscanned_.empty() && std::chrono::steady_clock::now() < deadline) {
        const std::string name = std::move(unscanned_.back());
        unscanned_.pop_back();
        if (!isUnsaved(name) && isPresent(pathOf(name))) {
            listFromDisk(name);
        }
    }
}

void ConversationStore::listFromDisk(const std::string& name) {
    const FileStamp stamp = stampOf(pathOf(name));  // taken first, in case the file changes during the read
    const std::filesystem::path file = pathOf(name);
    try {
        const SavedConversation saved = readConversation(readConversationBytes(file), toUtf8(file), ReadDepth::Text);
        std::vector<std::string_view> texts;
        texts.reserve(saved.content.turns.size() + 1);
        for (const Turn& turn : saved.content.turns) {
            texts.emplace_back(turn.text);
        }
        texts.emplace_back(saved.content.draft);
        list(entryOf(name, saved.heading, texts));
    } catch (const Error& error) {
        list(unreadableEntry(name, file, error));
    }
    listed_[name].first = stamp;
}

void ConversationStore::list(ConversationEntry entry) {
    listed_[entry.name] = {stampOf(pathOf(entry.name)), entry.title};
    std::erase(news_.removed, entry.name);
    news_.entries.push_back(std::move(entry));
}

void ConversationStore::unlist(const std::string& name) {
    if (listed_.erase(name) > 0) {
        news_.removed.push_back(name);
    }
}

ConversationStore::Opened ConversationStore::open(int session, const std::string& name) {
    const auto earlier = sessionOf(name);
    auto fresh = earlier == sessions_.end() ? std::make_unique<ConversationFile>(folder_, name) : nullptr;
    ConversationFile& file = fresh ? *fresh : *earlier->second.file;
    Opened opened;
    try {
        opened.isInUse = !file.lock();
    } catch (const Error&) {
        opened.isInUse = false;  // a folder that cannot be written can still be read, and a save will say so
    }
    try {
        opened.content = file.read().content;
    } catch (const Error& error) {
        refuseToOpen(name, error);
    }
    list(entryOf(name, file.heading(), file.encoder().texts()));
    sessions_[session].file = fresh ? std::move(fresh) : std::move(sessions_.extract(earlier).mapped().file);
    return opened;
}

void ConversationStore::refuseToOpen(const std::string& name, const Error& error) {
    ConversationEntry entry = unreadableEntry(name, pathOf(name), error);
    try {
        read(0, name);
        entry.problem += " Its text is whole, and can be exported from the list of conversations.";
        entry.hasText = true;
    } catch (const Error&) {
        entry.hasText = false;
    }
    const std::string problem = entry.problem;
    isPresent(pathOf(name)) ? list(std::move(entry)) : unlist(name);
    throw Error("{}", problem);
}

// No conversation is lost if this fails, so a failure is only logged.
void ConversationStore::rememberAsLast(int session) {
    const auto found = sessions_.find(session);
    const std::string name = found != sessions_.end() ? found->second.file->name() : remembered_;
    if (name == remembered_ || !isPresent(pathOf(name))) {
        return;
    }
    remembered_ = name;
    try {
        writeAtomically(folder_ / lastOpenedFile, name, FileAccess::OwnerOnly);
    } catch (const Error& error) {
        logError(error.what());
    }
}

std::string ConversationStore::lastOpened() const {
    if (!isPresent(folder_ / lastOpenedFile)) {
        return {};
    }
    const std::string name =
        toUtf8(pathFromUtf8(repairUtf8(readConversationBytes(folder_ / lastOpenedFile))).filename());
    return name.ends_with(".json") && isPresent(pathOf(name)) ? name : std::string();
}

void ConversationStore::save(int session, const ConversationContent& changes) {
    std::unique_ptr<ConversationFile>& file = sessions_[session].file;
    if (!file) {
        file = std::make_unique<ConversationFile>(folder_);
    }
    file->update(changes);
    saveAll();
    rememberAsLast(session);
}

void ConversationStore::close(int session) {
    if (const auto found = sessions_.find(session); found != sessions_.end()) {
        found->second.isClosed = true;
    }
}

void ConversationStore::saveAll() {
    saveFailure_.clear();
    for (const auto& [number, session] : sessions_) {
        if (session.file->isUnsaved()) {
            save(*session.file);
        }
    }
}

// The conversation is listed even if the save fails, so that the user can get back to it.
void ConversationStore::save(ConversationFile& file) {
    const std::string name = file.name();
    try {
        file.save();
    } catch (const std::exception& error) {
        saveFailure_ = error.what();
    }
    if (file.name() != name) {
        news_.copied = file.heading().title;
        isPresent(pathOf(name)) ? listFromDisk(name) : unlist(name);
    }
    file.encoder().isEmpty() ? unlist(name) : list(entryOf(file.name(), file.heading(), file.encoder().texts()));
}

SavedConversation ConversationStore::read(int session, const std::string& name) {
    const ConversationFile* file = isUnsaved(name) ? sessionOf(name)->second.file.get() : nullptr;
    if (const auto own = sessions_.find(session); own != sessions_.end()) {
        file = own->second.file.get();
    }
    return readConversation(file != nullptr ? file->encoder().encode(file->heading())
                                            : readConversationBytes(pathOf(name)),
                            toUtf8(pathOf(name)), ReadDepth::Text);
}

ConversationFile& ConversationStore::lockedFile(const std::string& name) {
    auto session = sessionOf(name);
    if (session == sessions_.end()) {
        session = sessions_.emplace(--lastOwnSession_, Session{std::make_unique<ConversationFile>(folder_, name), true})
                      .first;
    }
    if (!session->second.file->lock()) {
        throw Error("This conversation is open in another KVScope window. Leave it there first.");
    }
    return *session->second.file;
}

void ConversationStore::rename(const std::string& name, const std::string& title) {
    ConversationFile& file = lockedFile(name);
    if (file.encoder().isEmpty()) {
        file.read();
    }
    file.rename(title);
    saveAll();
}

void ConversationStore::remove(const std::string& name) {
    const auto known = listed_.find(name);
    deleted_.push_back({.name = name,
                        .title = known != listed_.end() ? known->second.second : name,
                        .bytes = lockedFile(name).remove()});
    unlist(name);
    saveAll();  // clears the save failure if it concerned the deleted conversation
    SavedConversation saved;
    try {
        saved = readConversation(deleted_.back().bytes, {}, ReadDepth::Text);
    } catch (const Error&) {
        return;  // a damaged file cannot tell which captures are its own
    }
    deleted_.back().captures.take(saved, captureFolder_);
}

std::string ConversationStore::undoDelete() {
    if (deleted_.empty()) {
        return {};
    }
    ConversationFile file(folder_, deleted_.back().name);
    file.restore(deleted_.back().bytes);
    const DeletedCaptures captures = std::move(deleted_.back().captures);
    deleted_.pop_back();
    listFromDisk(file.name());
    captures.putBack();
    return file.name();
}

StoreNews ConversationStore::takeNews() {
    std::erase_if(sessions_,
                  [](const auto& known) { return known.second.isClosed && !known.second.file->isUnsaved(); });
    for (const auto& [number, session] : sessions_) {
        if (listed_.contains(session.file->name())) {
            news_.names[number] = session.file->name();
        }
    }
    news_.saveFailure = saveFailure_;
    news_.lastDeleted = deleted_.empty() ? std::string() : deleted_.back().title;
    return std::exchange(news_, {});
}

}  // namespace kvscope
