#include "history/history.h"

#include "capture/capture_file.h"
#include "chat/conversation_export.h"
#include "chat/conversation_store.h"
#include "files.h"
#include "protocol/option_table.h"
#include "workbench.h"

#include <QGuiApplication>
#include <QStandardPaths>

namespace kvscope {
namespace {

// With the 200 ms that a token may wait for its frame, this leaves 400 ms of a second for the disk.
constexpr int saveDelayMilliseconds = 400;
constexpr int saveRetryMilliseconds = 3000;

std::filesystem::path conversationsFolder() {
    const QString data = QStandardPaths::writableLocation(QStandardPaths::GenericDataLocation);
    return pathFromUtf8(data.toStdString()) / "kvscope" / "conversations";
}

bool hasAnySetting(const Workbench& workbench) {
    const OptionValues values{.answer = workbench.chatSettings().answer};
    return !workbench.chatSettings().systemPrompt.empty() || workbench.constraint() ||
           std::ranges::any_of(optionTable(), [&](const Option& option) {
               return option.group == OptionGroup::Sampling && !option.label.empty() && !textOf(option, values).empty();
           });
}

}  // namespace

History::History(Workbench& workbench)
    : workbench_(workbench),
      store_(std::make_unique<ConversationStore>(conversationsFolder(), defaultCaptureFolder())) {
    thread_.setMaxThreadCount(1);
    saveTimer_.setSingleShot(true);
    retryTimer_.setSingleShot(true);
    // On a slow disk, saves must not pile up.
    connect(&saveTimer_, &QTimer::timeout, this,
            [this] { saves_ > 0 ? saveTimer_.start(saveDelayMilliseconds / 10) : save(); });
    connect(&retryTimer_, &QTimer::timeout, this, &History::save);

    const ConversationModel& conversation = workbench.conversation();
    connect(&conversation, &ConversationModel::dataChanged, this,
            [this](const QModelIndex& first, const QModelIndex& last) {
                for (int row = std::max(first.row(), 0); row <= last.row(); ++row) {
                    changedIds_.insert(workbench_.conversation().turns()[row].id);
                }
                scheduleSave();
            });
    connect(&conversation, &ConversationModel::rowsInserted, this, &History::scheduleSave);
    connect(&conversation, &ConversationModel::rowsRemoved, this, &History::scheduleSave);
    connect(&conversation, &ConversationModel::modelReset, this, [this] {
        firstUnsavedId_ = 0;
        changedIds_.clear();
        if (workbench_.conversation().rowCount() > 0) {
            isEmptyChatSetUp_ = false;
        } else if (const auto kept = std::exchange(keptSettings_, nullptr)) {
            showSettings(std::move(*kept));
        }
    });
    connect(&workbench, &Workbench::answerSettingsChanged, this, [this] {
        if (workbench_.chatSettings().problem.isEmpty()) {
            usableOptions_ = workbench_.chatSettings().answer;
        }
        isEmptyChatSetUp_ = workbench_.conversation().rowCount() == 0 && hasAnySetting(workbench_);
        scheduleSave();
    });
    followUnsavedText();
    connect(&workbench, &Workbench::conversationEnding, this, &History::endSession);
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

// Besides its messages, a conversation has text in its draft and in the captures of its faults.
void History::followUnsavedText() {
    connect(&workbench_.draft(), &Draft::typed, this, &History::saveSoon);
    connect(&workbench_, &Workbench::answerCaptured, this, [this](const QString& fileName) {
        newCaptures_.insert(fileName.toStdString());
        saveSoon();
    });
}

bool History::isBlankChat() const {
    return workbench_.conversation().rowCount() == 0 && workbench_.draft().unsentText().isEmpty();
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

// Only the turns that have changed are copied, and their records are shared.
ConversationContent History::takeChanges() {
    const Conversation& conversation = workbench_.conversation();
    ConversationContent changes{.systemPrompt = workbench_.chatSettings().systemPrompt,
                                .answer = usableOptions_,
                                .tree = conversation.tree(),
                                .draft = workbench_.draft().unsentText().toStdString(),
                                .captures = std::exchange(newCaptures_, {})};
    changes.answer.constraint = workbench_.constraint();
    const std::set<int> changed = std::exchange(changedIds_, {});
    for (const int id : changes.tree.ids()) {
        if (id >= firstUnsavedId_ || changed.contains(id)) {
            const Turn& turn = changes.turns.emplace_back(conversation.turnWithId(id));
            if (turn.role == Turn::Role::Assistant && !turn.finish) {
                changedIds_.insert(id);  // it may end in a branch that is no longer shown, of which no signal tells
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
    isEmptyChatSetUp_ = isEmptyChatSetUp_ && workbench_.conversation().rowCount() == 0;
    save();
    closeSession(session_);
    session_ = ++newestSession_;
    setOpenName({});
    Q_EMIT left();
}

void History::startNew() {
    workbench_.newChat();
}

void History::open(const QString& name) {
    if (name == openName_) {
        ++newestSession_;
        workbench_.closeRecording();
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
            const bool isInTheWay = !isBlankChat() || workbench_.shownCapture();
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

void History::adopt(int session, ConversationContent content) {
    // They are set aside meanwhile, or a conversation that is only a draft would be taken for the next new one.
    auto kept = std::exchange(keptSettings_, nullptr);
    if (isEmptyChatSetUp_ && isBlankChat()) {
        kept = std::make_unique<ConversationContent>(takeChanges());
    }
    workbench_.replaceConversation(std::exchange(content.tree, {}), std::exchange(content.turns, {}),
                                   QString::fromStdString(content.draft));
    keptSettings_ = std::move(kept);
    session_ = session;
    firstUnsavedId_ = workbench_.conversation().tree().nextId();
    showSettings(std::move(content));
    saveTimer_.stop();
    run([session](ConversationStore& store) -> Ending {
        store.rememberAsLast(session);
        return {};
    });
}

void History::showSettings(ConversationContent content) {
    std::optional<Constraint> constraint = std::exchange(content.answer.constraint, {});
    workbench_.replaceSettings({.systemPrompt = std::move(content.systemPrompt), .answer = std::move(content.answer)},
                               std::move(constraint));
}

void History::remove(const QString& name) {
    // Made first, since `name` may be `openName_` itself.
    auto removal = [this, name](ConversationStore& store) -> Ending {
        store.remove(name.toStdString());
        return [this] { Q_EMIT lastDeletedChanged(); };  // even if it has the title of the one before
    };
    if (name == openName_) {
        startNew();
    }
    ++newestSession_;  // it may be on its way in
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
