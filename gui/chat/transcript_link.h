// Ties views of the turns to the selection, the overlay and the chat's commands.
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

// A view of the conversation, the recording or one candidate. It offers the commands that `allows` accepts, if any.
TranscriptView* makeTranscript(const QString& name, Selection& selection, const ChatOverlay& overlay,
                               const ConversationModel& conversation, std::optional<int> candidate = std::nullopt,
                               std::function<bool(int, TurnCommand)> allows = {});

// Makes the view of the whole conversation, which owns this link, and carries out the view's commands and edits.
class CommandLink : public QObject {
public:
    CommandLink(Selection& selection, ChatState& chat, Steering& steering, const ChatOverlay& overlay);

    TranscriptView& view() const { return view_; }

    // Opens the editor again if `draft` is the last edit, which was refused, and its message is back.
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
