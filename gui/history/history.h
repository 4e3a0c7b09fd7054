// Saves the open conversation as it changes, and opens, renames, deletes and exports the saved ones. Files are read and
// written on a separate thread, in the order of the commands.
#pragma once

#include "history/conversation_list.h"
#include "protocol/options.h"

#include <QThreadPool>
#include <QTimer>

#include <functional>
#include <memory>
#include <set>
#include <vector>

namespace kvscope {

class AnswerSettings;
class ChatState;
class ConversationStore;
class FaultList;
class Selection;
enum class ExportFormat;
struct ConversationContent;
struct StoreNews;
struct Turn;

class History : public QObject {
    Q_OBJECT

public:
    // Uses the standard data folder, where nothing is written until there is a conversation.
    History(ChatState& chat, AnswerSettings& settings, Selection& selection, const FaultList& faults);

    // Saves any unsaved changes.
    ~History() override;

    ConversationList& list() { return list_; }

    // The name of the open conversation's file, or empty if it has none yet.
    const QString& openName() const { return openName_; }

    // Opens a saved conversation. A running answer stops, and keeps its text.
    void open(const QString& name);

    // Starts a new conversation with these turns. It has the present sampling, but no system prompt or constraint.
    void begin(std::vector<Turn> turns);

    // Opens the last conversation, unless the user has begun another or opened a recording while it was being read.
    void reopenLast();

    // A deleted conversation can be restored until the program exits.
    void remove(const QString& name);
    void undoDelete();
    const QString& lastDeleted() const { return lastDeleted_; }  // a title, or empty if nothing was deleted

    void exportTo(const QString& name, ExportFormat format, const QString& file);

    // Why the last save failed, or empty if it succeeded. A failed save is retried every few seconds.
    const QString& saveFailure() const { return saveFailure_; }
    void save();

    // Blocks until the save has ended, and returns whether it succeeded.
    bool saveAndWait();

    // Whether something is still to be read or written.
    bool isBusy() const { return jobs_ > 0 || saveTimer_.isActive(); }
    bool isScanning() const { return isScanning_; }

Q_SIGNALS:
    void openNameChanged();
    void lastDeletedChanged();
    void saveFailureChanged();
    void scanEnded();
    void left();                         // the user has left the conversation that was open
    void noted(const QString& message);  // news of what another window did with the open conversation
    void failed(const QString& message);

private:
    using Ending = std::function<void()>;

    // `work` runs on the file thread. The function that it returns, if any, then runs on the GUI thread.
    void run(std::function<Ending(ConversationStore&)> work);
    void apply(StoreNews news);
    void scan(bool isNew);
    void read(std::function<std::string(ConversationStore&)> findName, bool yields);
    void replaceChat(ConversationContent content);
    void adopt(int session, ConversationContent content);
    void showSettings(ConversationContent content);
    void closeSession(int session);
    void endSession();
    bool isBlankChat() const;
    void scheduleSave();
    void saveSoon();
    ConversationContent takeChanges();
    void setOpenName(const QString& name);

    ChatState& chat_;
    AnswerSettings& settings_;
    Selection& selection_;
    ConversationList list_;
    std::unique_ptr<ConversationStore> store_;
    int session_ = 1;
    int newestSession_ = 1;  // the result of an `open` is dropped if a later one has overtaken it
    QString openName_;
    int firstUnsavedId_ = 0;
    std::set<int> changedIds_;
    std::set<std::string> newCaptures_;
    AnswerOptions usableOptions_;    // the last valid options, since a mistyped setting is not saved
    bool isEmptyChatSetUp_ = false;  // settings were typed for a chat that has no messages, and so no file
    std::unique_ptr<ConversationContent> keptSettings_;  // the empty chat's settings, for the next new chat
    QString lastDeleted_;
    QString saveFailure_;
    int jobs_ = 0;
    int saves_ = 0;  // the number of saves in progress
    bool isScanning_ = false;
    QTimer saveTimer_;
    QTimer retryTimer_;
    QThreadPool thread_;
};

}  // namespace kvscope
