#include "history/history.h"

#include "capture/capture_file.h"
#include "chat/conversation_export.h"
#include "chat/conversation_store.h"
#include "files.h"
#include "protocol/option_table.h"
#include "state/chat_state.h"
#include "state/fault_list.h"

#include <QGuiApplication>
#include <QStandardPaths>

namespace kvscope {
namespace {

// A token should be saved within a second: up to 200 ms for its frame, this delay, and 400 ms for the disk.
constexpr int saveDelayMilliseconds = 400;
constexpr int saveRetryMilliseconds = 3000;

std::filesystem::path conversationsFolder() {
    const QString data = QStandardPaths::writableLocation(QStandardPaths::GenericDataLocation);
    return pathFromUtf8(data.toStdString()) / "kvscope" / "conversations";
}

bool hasAnySetting(const AnswerSettings& settings) {
    const OptionValues values{.answer = settings.chatSettings().answer};
    return !settings.chatSettings().systemPrompt.empty() || settings.constraint() ||
           std::ranges::any_of(optionTable(), [&](const Option& option) {
               return option.group == OptionGroup::Sampling && !option.label.empty() && !textOf(option, values).empty();
           });
}

}  // namespace

History::History(ChatState& chat, AnswerSettings& settings, Selection& selection, const FaultList& faults)
    : chat_(chat), settings_(settings), selection_(selection),
      store_(std::make_unique<ConversationStore>(conversationsFolder(), defaultCaptureFolder())) {
    thread_.setMaxThreadCount(1);
    saveTimer_.setSingleShot(true);
    retryTimer_.setSingleShot(true);
    // On a slow disk, saves must not pile up.
    connect(&saveTimer_, &QTimer::timeout, this,
            [this] { saves_ > 0 ? saveTimer_.start(saveDelayMilliseconds / 10) : save(); });
    connect(&retryTimer_, &QTimer::timeout, this, &History::save);

    const ConversationModel& conversation = chat.conversation();
    connect(&conversation, &ConversationModel::dataChanged, this,
            [this](const QModelIndex& first, const QModelIndex& last) {
                for (int row = std::max(first.row(), 0); row <= last.row(); ++row) {
                    changedIds_.insert(chat_.conversation().turns()[row].id);
                }
                scheduleSave();
            });
    connect(&conversation, &ConversationModel::rowsInserted, this, &History::scheduleSave);
    connect(&conversation, &ConversationModel::rowsRemoved, this, &History::scheduleSave);
    connect(&conversation, &ConversationModel::modelReset, this, [this] {
        firstUnsavedId_ = 0;
        changedIds_.clear();
        if (chat_.conversation().rowCount() > 0) {
            isEmptyChatSetUp_ = false;
        } else if (const auto kept = std::exchange(keptSettings_, nullptr)) {
            showSettings(std::move(*kept));
        }
    });
    connect(&settings, &AnswerSettings::changed, this, [this] {
        if (settings_.chatSettings().problem.isEmpty()) {
            usableOptions_ = settings_.chatSettings().answer;
        }
        isEmptyChatSetUp_ = chat_.conversation().rowCount() == 0 && hasAnySetting(settings_);
        scheduleSave();
    });
    // Besides its messages, a conversation has text in its draft and in the captures of its faults.
    connect(&chat.draft(), &Draft::typed, this, &History::saveSoon);
    connect(&faults, &FaultList::answerCaptured, this, [this](const QString& fileName) {
        newCaptures_.insert(fileName.toStdString());
        saveSoon();
    });
    connect(&chat, &ChatState::conversationEnding, this, &History::endSession);
    connect(&list_, &ConversationList::renameRequested, this, [this](const QString& name, const QString& title) {
        run([name, title](ConversationStore& store) -> Ending {
            store.rename(name.toStdString(), title.toStdString());
            return {};
        });
    });
    // Another window may have changed the folder meanwhile.
    connect(qGuiApp, &QGuiApplication::applicationStateChanged, this, [this](Qt::ApplicationState state) {
        if (state == Qt::ApplicationActive && !isScanning_) {
            scan(true);
        }
    });
    scan(true);
}

History::~History() {
    save();
    thread_.waitForDone();
}

void History::run(std::function<Ending(ConversationStore&)> work) {
    ++jobs_;
    thread_.start([this, work = std::move(work)] {
        Ending ending;
        try {
            ending = work(*store_);
        } catch (const std::exception& error) {
            ending = [this, message = QString(error.what())] { Q_EMIT failed(message); };
        }
        QMetaObject::invokeMethod(this, [this, ending = std::move(ending), news = store_->takeNews()]() mutable {
            --jobs_;
            apply(std::move(news));
            if (ending) {
                ending();
            }
        });
    });
}

void History::apply(StoreNews news) {
    for (ConversationEntry& entry : news.entries) {
        list_.put(std::move(entry));
    }
    for (const std::string& name : news.removed) {
        list_.remove(QString::fromStdString(name));
    }
    setOpenName(QString::fromStdString(news.names[session_]));
    if (!news.copied.empty()) {
        Q_EMIT noted(QString("The conversation was open or had changed elsewhere, so that one stays as it is. Yours is "
                             "saved as “%1”.")
                         .arg(QString::fromStdString(news.copied)));
    }
    if (const QString now = QString::fromStdString(news.lastDeleted); std::exchange(lastDeleted_, now) != now) {
        Q_EMIT lastDeletedChanged();
    }
    if (const QString now = QString::fromStdString(news.saveFailure); std::exchange(saveFailure_, now) != now) {
        Q_EMIT saveFailureChanged();
    }
    if (!saveFailure_.isEmpty() && !retryTimer_.isActive()) {
        retryTimer_.start(saveRetryMilliseconds);
    }
}

void History::setOpenName(const QString& name) {
    if (std::exchange(openName_, name) != name) {
        list_.markOpen(name);
        Q_EMIT openNameChanged();
    }
}

void History::scan(bool isNew) {
    isScanning_ = true;
    run([this, isNew](ConversationStore& store) -> Ending {
        QString failure;
        try {
            if (isNew) {
                store.beginScan();
            }
            store.scanSome();
        } catch (const std::exception& error) {
            failure = error.what();
        }
        return [this, failure, hasMore = store.isScanning()] {
            if (!failure.isEmpty()) {
                Q_EMIT failed(failure);
            }
            if (hasMore) {
                scan(false);
            } else {
                isScanning_ = false;
                Q_EMIT scanEnded();
            }
        };
    });
}

bool History::isBlankChat() const {
    return chat_.conversation().rowCount() == 0 && chat_.draft().unsentText().isEmpty();
}

void History::scheduleSave() {
    if (!isBlankChat() || firstUnsavedId_ > 1) {
        saveSoon();
    }
}

void History::saveSoon() {
    if (!saveTimer_.isActive()) {
        saveTimer_.start(saveDelayMilliseconds);
    }
}

// Only the turns that have changed are copied. Their step records are shared rather than copied.
ConversationContent History::takeChanges() {
    const Conversation& conversation = chat_.conversation();
    ConversationContent changes{.systemPrompt = settings_.chatSettings().systemPrompt,
                                .answer = usableOptions_,
                                .tree = conversation.tree(),
                                .draft = chat_.draft().unsentText().toStdString(),
                                .captures = std::exchange(newCaptures_, {})};
    changes.answer.constraint = settings_.constraint();
    const std::set<int> changed = std::exchange(changedIds_, {});
    for (const int id : changes.tree.ids()) {
        if (id >= firstUnsavedId_ || changed.contains(id)) {
            const Turn& turn = changes.turns.emplace_back(conversation.turnWithId(id));
            if (turn.role == Turn::Role::Assistant && !turn.finish) {
                changedIds_.insert(id);  // no signal is emitted if the answer ends in a hidden branch
            }
        }
    }
    firstUnsavedId_ = changes.tree.nextId();
    return changes;
}

void History::save() {
    saveTimer_.stop();
    retryTimer_.stop();
    ++saves_;
    run([this, session = session_, changes = takeChanges()](ConversationStore& store) -> Ending {
        store.save(session, changes);
        return [this] { --saves_; };
    });
}

bool History::saveAndWait() {
    save();
    thread_.waitForDone();
    QCoreApplication::sendPostedEvents(this, QEvent::MetaCall);
    return saveFailure_.isEmpty();
}

void History::closeSession(int session) {
    run([session](ConversationStore& store) -> Ending {
        store.close(session);
        return {};
    });
}

void History::endSession() {
    isEmptyChatSetUp_ = isEmptyChatSetUp_ && chat_.conversation().rowCount() == 0;
    save();
    closeSession(session_);
    session_ = ++newestSession_;
    setOpenName({});
    Q_EMIT left();
}

void History::open(const QString& name) {
    if (name == openName_) {
        ++newestSession_;
        selection_.closeRecording();
    } else {
        read([name](ConversationStore&) { return name.toStdString(); }, false);
    }
}

void History::reopenLast() {
    read([](ConversationStore& store) { return store.lastOpened(); }, true);
}

void History::undoDelete() {
    read([](ConversationStore& store) { return store.undoDelete(); }, true);
}

void History::read(std::function<std::string(ConversationStore&)> findName, bool yields) {
    run([this, findName = std::move(findName), yields, current = openName_,
         session = ++newestSession_](ConversationStore& store) -> Ending {
        const QString name = QString::fromStdString(findName(store));
        if (name.isEmpty() || name == current) {
            return {};
        }
        return [this, name, yields, session, opened = store.open(session, name.toStdString())]() mutable {
            const bool isInTheWay = !isBlankChat() || selection_.showsRecording();
            if (session != newestSession_ || (yields && isInTheWay)) {
                closeSession(session);
                return;
            }
            adopt(session, std::move(opened.content));
            setOpenName(name);
            if (opened.isInUse) {
                Q_EMIT noted("This conversation is open in another KVScope window. What you change here will be saved "
                             "as a copy.");
            }
        };
    });
}

void History::begin(std::vector<Turn> turns) {
    ConversationContent content{.answer = usableOptions_, .turns = std::move(turns)};
    int parent = BranchTree::root;
    for (Turn& turn : content.turns) {
        turn.id = content.tree.nextId();
        content.tree.add(turn.id, std::exchange(parent, turn.id));
    }
    replaceChat(std::move(content));
    scheduleSave();
}

void History::replaceChat(ConversationContent content) {
    // The kept settings are set aside, or a conversation with only a draft would look new and receive them.
    auto kept = std::exchange(keptSettings_, nullptr);
    if (isEmptyChatSetUp_ && isBlankChat()) {
        kept = std::make_unique<ConversationContent>(takeChanges());
    }
    chat_.replaceConversation(std::exchange(content.tree, {}), std::exchange(content.turns, {}),
                              QString::fromStdString(content.draft));
    keptSettings_ = std::move(kept);
    showSettings(std::move(content));
}

void History::adopt(int session, ConversationContent content) {
    replaceChat(std::move(content));
    session_ = session;
    firstUnsavedId_ = chat_.conversation().tree().nextId();
    saveTimer_.stop();
    run([session](ConversationStore& store) -> Ending {
        store.rememberAsLast(session);
        return {};
    });
}

void History::showSettings(ConversationContent content) {
    std::optional<Constraint> constraint = std::exchange(content.answer.constraint, {});
    settings_.replace({.systemPrompt = std::move(content.systemPrompt), .answer = std::move(content.answer)},
                      std::move(constraint));
}

void History::remove(const QString& name) {
    // The job is made first, since `name` may be `openName_` itself.
    auto removal = [this, name](ConversationStore& store) -> Ending {
        store.remove(name.toStdString());
        return [this] { Q_EMIT lastDeletedChanged(); };  // even if the title equals the last one deleted
    };
    if (name == openName_) {
        chat_.newChat();
    }
    ++newestSession_;  // this drops the conversation if it is being opened
    run(std::move(removal));
}

void History::exportTo(const QString& name, ExportFormat format, const QString& file) {
    save();
    run([name, format, session = name == openName_ ? session_ : 0,
         path = pathFromUtf8(file.toStdString())](ConversationStore& store) -> Ending {
        const std::string bytes = exportConversation(store.read(session, name.toStdString()), format);
        AtomicFile output(path, FileAccess::OwnerOnly);
        output.write(bytes);
        output.commit();
        return {};
    });
}

}  // namespace kvscope
