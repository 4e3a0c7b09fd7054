// Connects transcript views to the selection, the overlay and the chat's commands.
#pragma once

#include "chat/turn_command.h"

#include <QObject>

#include <functional>
#include <optional>

namespace kvscope {

class ChatOverlay;
class ChatState;
class ConversationModel;
class Selection;
class Steering;
class TranscriptView;

// Makes a view of the conversation, the recording or one candidate. It offers the commands that `allows` accepts.
TranscriptView* makeTranscript(const QString& name, Selection& selection, const ChatOverlay& overlay,
                               const ConversationModel& conversation, std::optional<int> candidate = std::nullopt,
                               std::function<bool(int, TurnCommand)> allows = {});

// Creates the view of the whole conversation, and carries out its commands and edits. The view owns this object.
class CommandLink : public QObject {
public:
    CommandLink(Selection& selection, ChatState& chat, Steering& steering, const ChatOverlay& overlay);

    TranscriptView& view() const { return view_; }

    // Reopens the editor after a refusal, if `draft` is the last edit and the original message has been restored.
    bool reopen(const QString& draft);

private:
    struct Edit {
        int turn = 0;
        int turnId = 0;
        QString text;
    };

    TranscriptView& view_;
    std::optional<Edit> last_;
};

}  // namespace kvscope
