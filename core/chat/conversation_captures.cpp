#include "chat/conversation_captures.h"

#include "capture/capture_file.h"
#include "capture/fault_captures.h"
#include "files.h"
#include "text/tokenizer/characters.h"

#include <algorithm>
#include <numeric>

namespace kvscope {
namespace {

// Whether a sequence in the capture has the seed of an answer and contains that answer's question.
bool recordsAnswerOf(const Capture& capture, const ConversationContent& content) {
    for (const CapturedSequence& sequence : capture.sequences) {
        const std::string text = std::accumulate(sequence.pieces.begin(), sequence.pieces.end(), std::string());
        for (const Turn& answer : content.turns) {
            if (answer.seed != sequence.sampler.seed) {
                continue;
            }
            std::string_view question =
                std::ranges::find(content.turns, content.tree.parentOf(answer.id), &Turn::id)->text;
            question = question.substr(0, startOfTrailingWhiteSpace(question));
            if (text.find(question.substr(skipWhiteSpace(question, 0))) != std::string::npos) {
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
    const auto timeAsInName = [](Timestamp time) {
        std::string text = formatTimestamp(time);
        std::erase_if(text, [](char character) { return character == '-' || character == ':'; });
        return text.substr(0, text.find('.')) + 'Z';
    };
    constexpr std::chrono::minutes slack(1);  // a conversation is stamped when it is saved, a little after the fault
    if (file.time < timeAsInName(conversation.heading.created - slack) ||
        file.time > timeAsInName(conversation.heading.updated + slack)) {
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
        writeAtomically(path, bytes, FileAccess::OwnerOnly);
    }
}

}  // namespace kvscope
