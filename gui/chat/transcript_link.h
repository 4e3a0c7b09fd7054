// Ties views of the turns to the workbench: its selection, its overlay and its commands.
#pragma once

#include <QObject>

#include <optional>

namespace kvscope {

class ChatOverlay;
class ConversationModel;
class TranscriptView;
class Workbench;

// A view of the workbench's conversation or recording, or of one candidate, that shares the workbench's selection.
// That of the whole conversation offers the commands that change it.
TranscriptView* makeTranscript(const QString& name, Workbench& workbench, const ChatOverlay& overlay,
                               const ConversationModel& conversation, std::optional<int> candidate = std::nullopt);

// Hands a view's edits to the workbench, and takes back one that is refused.
class EditLink : public QObject {
public:
    EditLink(Workbench& workbench, TranscriptView& view);

    // Opens the editor again if `draft` is the last edit, and its message is back.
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
