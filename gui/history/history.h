// Saves the open conversation as it goes, and opens, renames, deletes and exports the saved ones.
// The files are read and written on a thread of its own, in the order of the commands.
#pragma once

#include "history/conversation_list.h"
#include "protocol/options.h"

#include <QThreadPool>
#include <QTimer>

#include <functional>
#include <memory>
#include <set>

namespace kvscope {

class AnswerSettings;
class ChatState;
class ConversationStore;
class FaultList;
class Selection;
enum class ExportFormat;
struct ConversationContent;
struct StoreNews;

class History : public QObject {
    Q_OBJECT

public:
    // Uses the standard data folder, where nothing is written until there is a conversation.
    History(ChatState& chat, AnswerSettings& settings, Selection& selection, const FaultList& faults);

    // Saves what is left.
    ~History() override;

    ConversationList& list() { return list_; }

    // The open conversation's file. Empty until it has one.
    const QString& openName() const { return openName_; }

    // An answer under way stops, and keeps its text.
    void open(const QString& name);

    // Opens the last conversation, unless the user has begun another or opened a recording while it was being read.
    void reopenLast();

    // What is deleted can be brought back until the program ends.
    void remove(const QString& name);
    void undoDelete();
    const QString& lastDeleted() const { return lastDeleted_; }  // its title; empty if there is none

    void exportTo(const QString& name, ExportFormat format, const QString& file);

    // Empty when all has been saved. Until then, saving is tried again every few seconds.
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
    void left();                          // the conversation that was open has been left
    void noted(const QString& message);   // about the open conversation and another window
    void failed(const QString& message);  // a command has failed

private:
    using Ending = std::function<void()>;

    // `work` runs on the files' thread. The function that it returns, if any, then runs on the window's thread.
    void run(std::function<Ending(ConversationStore&)> work);
    void apply(StoreNews news);
    void scan(bool isNew);
    void read(std::function<std::string(ConversationStore&)> findName, bool yields);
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
    int newestSession_ = 1;  // an opening that a later one has overtaken is dropped
    QString openName_;
    int firstUnsavedId_ = 0;
    std::set<int> changedIds_;
    std::set<std::string> newCaptures_;
    AnswerOptions usableOptions_;    // the last valid options, since a mistyped setting is not saved
    bool isEmptyChatSetUp_ = false;  // settings were typed for a chat with no message, and so with no file
    std::unique_ptr<ConversationContent> keptSettings_;  // that chat's settings, kept for the next new chat
    QString lastDeleted_;
    QString saveFailure_;
    int jobs_ = 0;
    int saves_ = 0;  // under way
    bool isScanning_ = false;
    QTimer saveTimer_;
    QTimer retryTimer_;
    QThreadPool thread_;
};

}  // namespace kvscope
