#include "history/conversation_captures.h"

#include "capture/capture_file.h"
#include "capture/fault_captures.h"
#include "files.h"

#include <algorithm>
#include <numeric>

namespace kvscope {
namespace {

// One of the capture's sequences has the seed of an answer, and the text of that answer's question.
bool recordsAnswerOf(const Capture& capture, const ConversationContent& content) {
    for (const CapturedSequence& sequence : capture.sequences) {
        const QString text =
            QString::fromStdString(std::accumulate(sequence.pieces.begin(), sequence.pieces.end(), std::string()));
        for (const Turn& answer : content.turns) {
            if (answer.seed != sequence.sampler.seed) {
                continue;
            }
            const auto question = std::ranges::find(content.turns, content.tree.parentOf(answer.id), &Turn::id);
            if (text.contains(QString::fromStdString(question->text).trimmed())) {
                return true;
            }
        }
    }
    return false;
}

// A capture without a number comes from a KVScope that did not name captures in its conversations.
bool isCaptureOf(const FaultCaptureFile& file, const SavedConversation& conversation) {
    if (file.number > 0) {
        return conversation.content.captures.contains(toUtf8(file.path.filename()));
    }
    const auto timeAsInName = [](const QDateTime& time) {
        return time.toUTC().toString("yyyyMMdd'T'HHmmss'Z'").toStdString();
    };
    constexpr int slackSeconds = 60;  // a conversation's times are those of its saves, which come a little later
    if (file.time < timeAsInName(conversation.heading.created.addSecs(-slackSeconds)) ||
        file.time > timeAsInName(conversation.heading.updated.addSecs(slackSeconds))) {
        return false;
    }
    try {
        return recordsAnswerOf(readCapture(file.path), conversation.content);
    } catch (const Error&) {
        return false;
    }
}

}  // namespace

void DeletedCaptures::take(const SavedConversation& conversation, const std::filesystem::path& folder) {
    for (const FaultCaptureFile& file : listFaultCaptures(folder)) {
        if (!isCaptureOf(file, conversation)) {
            continue;
        }
        std::string bytes = readFile(file.path, file.bytes);
        if (std::error_code error; !std::filesystem::remove(file.path, error) && error) {
            throw Error("Cannot delete {}, which holds text of the deleted conversation: {}.", toUtf8(file.path),
                        error.message());
        }
        files_[file.path] = std::move(bytes);
    }
}

void DeletedCaptures::putBack() const {
    for (const auto& [path, bytes] : files_) {
        makePrivateFolder(path.parent_path());
        AtomicFile file(path, FileAccess::OwnerOnly);
        file.write(bytes);
        file.commit();
    }
}

}  // namespace kvscope
