#include "history/conversations_panel.h"

#include "chat/conversation_export.h"
#include "common/wording.h"
#include "history/history.h"
#include "widgets/widgets.h"

#include <QKeyEvent>
#include <QLabel>
#include <QLineEdit>
#include <QListView>
#include <QMenu>
#include <QMessageBox>
#include <QPainter>
#include <QPushButton>
#include <QRegularExpression>
#include <QStyledItemDelegate>
#include <QToolButton>

namespace kvscope {
namespace {

class ConversationDelegate : public QStyledItemDelegate {
public:
    using QStyledItemDelegate::QStyledItemDelegate;

    QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex& /*index*/) const override {
        return {1, 2 * option.fontMetrics.height() + 16};
    }

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        const Theme& colors = theme();
        const bool isOpen = index.data(ConversationList::IsOpenRole).toBool();
        const bool isReadable = index.data(ConversationList::IsReadableRole).toBool();
        const bool isMarked = option.state.testAnyFlags(QStyle::State_Selected | QStyle::State_MouseOver);
        const QRect card = option.rect.adjusted(0, 1, 0, -1);
        painter->save();
        painter->setRenderHint(QPainter::Antialiasing);
        painter->setPen(option.state.testFlag(QStyle::State_HasFocus) ? QPen(colors.accent) : QPen(Qt::NoPen));
        painter->setBrush(isOpen     ? blend(colors.accent, colors.window, 0.14F)
                          : isMarked ? colors.raised
                                     : colors.window);
        painter->drawRoundedRect(QRectF(card).adjusted(0.5, 0.5, -0.5, -0.5), 6, 6);

        QRect line(card.left() + 9, card.top() + 6, card.width() - 18, option.fontMetrics.height());
        painter->setFont(isOpen ? boldFont(option.font) : option.font);
        paintElided(*painter, line, index.data().toString().left(400), colors.text,
                    isReadable ? Qt::ElideRight : Qt::ElideMiddle);
        line.translate(0, line.height() + 2);
        if (!isReadable) {
            glyphIcon(Glyph::Warning).paint(painter, QRect(line.left(), line.center().y() - 6, 13, 13));
            line.setLeft(line.left() + 18);
        }
        painter->setFont(scaledFont(option.font, 0.9));
        paintElided(*painter, line, index.data(ConversationList::DetailRole).toString(),
                    isReadable ? colors.muted : colors.danger);
        painter->restore();
    }

    // Saving during an answer updates the row, which must not overwrite a title that is being typed.
    void setEditorData(QWidget* editor, const QModelIndex& index) const override {
        if (!static_cast<QLineEdit*>(editor)->isModified()) {
            QStyledItemDelegate::setEditorData(editor, index);
        }
    }

    QWidget* createEditor(QWidget* parent, const QStyleOptionViewItem& /*option*/,
                          const QModelIndex& /*index*/) const override {
        auto* editor = new QLineEdit(parent);
        editor->setObjectName("conversationTitle");
        editor->setAccessibleName("Title");
        editor->setMaxLength(200);
        return editor;
    }

    void updateEditorGeometry(QWidget* editor, const QStyleOptionViewItem& option,
                              const QModelIndex& /*index*/) const override {
        editor->setGeometry(option.rect.left() + 2, option.rect.top() + 3, option.rect.width() - 4,
                            option.fontMetrics.height() + 8);
    }
};

QString fileNameFor(QString title) {
    static const QRegularExpression unsafe(R"([^\w ,'-]+)", QRegularExpression::UseUnicodePropertiesOption);
    const QString name = title.replace(unsafe, " ").left(60).simplified();
    return name.isEmpty() ? "conversation" : name;
}

}  // namespace

ConversationsPanel::ConversationsPanel(History& history)
    : history_(history), search_(makeLineEdit("conversationSearch", "Search conversations", "Search")),
      view_(new QListView), placeholder_(makeWrappingLabel({}, "muted", "noConversations")), menu_(new QMenu(this)),
      deleted_(new Banner("conversationDeleted", Banner::Kind::News)), undo_(new QAction("Undo delete", this)) {
    search_->setToolTip("Finds text in titles, and in the messages of every branch");
    search_->setClearButtonEnabled(true);
    search_->installEventFilter(this);
    connect(search_, &QLineEdit::textChanged, this, [this](const QString& words) {
        history_.list().search(words);
        followOpen();
        refresh();
    });
    QToolButton* start = makeIconButton("newConversation", Glyph::Plus, "New conversation");
    connect(start, &QToolButton::clicked, this, &ConversationsPanel::newChatRequested);
    QToolButton* more = makeIconButton("conversationMenu", Glyph::More, "Rename, export or delete");
    more->setPopupMode(QToolButton::InstantPopup);
    more->setMenu(menu_);
    placeholder_->setAlignment(Qt::AlignHCenter | Qt::AlignTop);
    placeholder_->setContentsMargins(6, 24, 6, 0);
    makeList();
    makeMenu();

    auto* tools = makeRow(nullptr, {.spacing = 4}, {{search_, 1}, start, more});
    makeColumn(this, {.margins = {8, 4, 6, 8}, .spacing = 6}, {tools, {view_, 1}, {placeholder_, 1}, deleted_});
    setMinimumWidth(190);
    setFocusPolicy(Qt::ClickFocus);

    QPushButton* undo = deleted_->addButton("undoDelete", "Undo");
    undo->setProperty("look", "segment");
    connect(undo, &QPushButton::clicked, undo_, &QAction::trigger);
    connect(&history, &History::lastDeletedChanged, this, [this, undo] {
        const QString& title = history_.lastDeleted();
        deleted_->setMessage(title.isEmpty() ? "" : "Deleted");
        undo->setToolTip(plainToolTip("Bring back “" + title.left(200) + "” (Ctrl+Z)"));
        undo_->setEnabled(!title.isEmpty());
    });
    connect(&history, &History::openNameChanged, this, &ConversationsPanel::followOpen);
    connect(&history, &History::scanEnded, this, &ConversationsPanel::refresh);
    connect(&shown_, &QAbstractItemModel::rowsInserted, this, &ConversationsPanel::refresh);
    connect(&shown_, &QAbstractItemModel::rowsRemoved, this, &ConversationsPanel::refresh);
    refresh();
}

QSize ConversationsPanel::sizeHint() const {
    return {210, 300};
}

void ConversationsPanel::makeList() {
    shown_.setSourceModel(&history_.list());
    shown_.setSortRole(ConversationList::UpdatedRole);
    shown_.setFilterRole(ConversationList::MatchesRole);
    shown_.setFilterFixedString("true");
    shown_.sort(0, Qt::DescendingOrder);
    view_->setObjectName("conversationList");
    view_->setAccessibleName("Conversations");
    view_->setModel(&shown_);
    view_->setItemDelegate(new ConversationDelegate(view_));
    view_->setUniformItemSizes(true);
    view_->setEditTriggers(QAbstractItemView::NoEditTriggers);
    view_->setVerticalScrollMode(QAbstractItemView::ScrollPerPixel);
    view_->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    view_->viewport()->setAttribute(Qt::WA_Hover);
    view_->setContextMenuPolicy(Qt::CustomContextMenu);
    view_->installEventFilter(this);
    connect(view_, &QListView::clicked, this, &ConversationsPanel::open);
    connect(view_, &QWidget::customContextMenuRequested, this,
            [this](QPoint point) { menu_->popup(view_->viewport()->mapToGlobal(point)); });
}

void ConversationsPanel::makeMenu() {
    const auto add = [this](const char* name, const QString& text, const QKeySequence& key, int neededRole,
                            const auto& command) {
        QAction* action = menu_->addAction(text, key, this, command);
        action->setObjectName(name);
        action->setShortcutContext(Qt::WidgetShortcut);
        action->setAutoRepeat(false);  // otherwise holding Delete would delete one conversation after another
        view_->addAction(action);
        const auto enable = [this, action, neededRole] {
            const QModelIndex row = view_->currentIndex();
            action->setEnabled(row.data(neededRole).toBool());
        };
        connect(view_->selectionModel(), &QItemSelectionModel::currentChanged, action, enable);
        connect(menu_, &QMenu::aboutToShow, action, enable);
        action->setEnabled(false);
    };
    add("renameConversation", "Rename", Qt::Key_F2, ConversationList::IsReadableRole,
        [this] { view_->edit(view_->currentIndex()); });
    add("exportMarkdown", "Export as Markdown…", {}, ConversationList::HasTextRole,
        [this] { askWhereToExport(ExportFormat::Markdown); });
    add("exportMessages", "Export as a messages file…", {}, ConversationList::HasTextRole,
        [this] { askWhereToExport(ExportFormat::Messages); });
    menu_->addSeparator();
    add("deleteConversation", "Delete", Qt::Key_Delete, ConversationList::NameRole,
        [this] { history_.remove(view_->currentIndex().data(ConversationList::NameRole).toString()); });

    // A text field that has the focus handles this shortcut itself.
    undo_->setObjectName("undoDeleteConversation");
    undo_->setShortcut(QKeySequence::Undo);
    undo_->setEnabled(false);
    connect(undo_, &QAction::triggered, &history_, &History::undoDelete);
    menu_->addAction(undo_);
    addAction(undo_);
}

void ConversationsPanel::open(const QModelIndex& index) {
    if (index.isValid()) {
        history_.open(index.data(ConversationList::NameRole).toString());
    }
}

void ConversationsPanel::askWhereToExport(ExportFormat format) {
    const QModelIndex row = view_->currentIndex();
    const bool isMarkdown = format == ExportFormat::Markdown;
    askWhereToSave(this, "Export the shown branch",
                   isMarkdown ? "Markdown (*.md)" : "Messages for kvscope-cli (*.json)",
                   fileNameFor(row.data().toString()) + (isMarkdown ? ".md" : ".json"),
                   [this, format, name = row.data(ConversationList::NameRole).toString()](const QString& file) {
                       history_.exportTo(name, format, file);
                   });
}

void ConversationsPanel::startSearch() {
    search_->setFocus();
    search_->selectAll();
}

bool ConversationsPanel::eventFilter(QObject* watched, QEvent* event) {
    const int key = event->type() == QEvent::KeyPress ? static_cast<QKeyEvent*>(event)->key() : 0;
    const bool isEnter = key == Qt::Key_Return || key == Qt::Key_Enter;
    if (watched == search_ && (isEnter || key == Qt::Key_Down) && shown_.rowCount() > 0) {
        view_->setCurrentIndex(shown_.index(0, 0));
        view_->setFocus();
    } else if (watched != view_ || !isEnter || view_->indexWidget(view_->currentIndex()) != nullptr) {
        return false;
    }
    if (isEnter) {
        open(view_->currentIndex());
    }
    return true;
}

// The Edit menu's Undo arrives as a key press, and not as a shortcut.
void ConversationsPanel::keyPressEvent(QKeyEvent* event) {
    event->matches(QKeySequence::Undo) ? undo_->trigger() : QWidget::keyPressEvent(event);
}

void ConversationsPanel::followOpen() {
    view_->setCurrentIndex(shown_.mapFromSource(history_.list().indexOf(history_.openName())));
}

void ConversationsPanel::refresh() {
    const bool isEmpty = shown_.rowCount() == 0;
    if (isEmpty && view_->hasFocus()) {
        setFocus();  // otherwise the focus would move to a text field, which would take Ctrl+Z
    }
    (isEmpty ? static_cast<QWidget*>(view_) : placeholder_)->hide();
    (isEmpty ? static_cast<QWidget*>(placeholder_) : view_)->show();
    if (history_.isScanning() && history_.list().rowCount() == 0) {
        placeholder_->clear();
    } else {
        placeholder_->setText(search_->text().trimmed().isEmpty() ? "Your conversations are saved here as you chat."
                                                                  : "No title or message has this text.");
    }
}

QList<QWidget*> makeHistoryBanners(History& history) {
    auto* unsaved = new Banner("saveFailure", Banner::Kind::LastingWarning);
    auto* failure = new Banner("historyFailure", Banner::Kind::Failure);
    auto* note = new Banner("historyNote", Banner::Kind::News);
    QObject::connect(unsaved->addButton("saveAgain", "Try again"), &QPushButton::clicked, &history, &History::save);
    QObject::connect(&history, &History::saveFailureChanged, unsaved, [unsaved, &history] {
        const QString& cause = history.saveFailure();
        unsaved->setMessage(
            cause.isEmpty() ? "" : "A conversation is not saved, and KVScope keeps trying. " + breakable(cause));
    });
    QObject::connect(&history, &History::failed, failure, &Banner::setMessage);
    QObject::connect(&history, &History::left, failure, [failure, note] {
        failure->setMessage({});
        note->setMessage({});
    });
    QObject::connect(&history, &History::noted, note, &Banner::setMessage);
    return {unsaved, failure, note};
}

bool mayCloseAfterSaving(History& history, QWidget* window) {
    constexpr const char* accepted = "closesUnsaved";
    if (history.saveAndWait() || window->property(accepted).toBool()) {
        return true;
    }
    auto* question = new QMessageBox(QMessageBox::Warning, "A conversation is not saved",
                                     history.saveFailure() + "\n\nTo keep its text, export it from the list of "
                                                             "conversations before you quit.",
                                     QMessageBox::Cancel, window);
    question->setTextFormat(Qt::PlainText);
    question->setAttribute(Qt::WA_DeleteOnClose);
    QPushButton* quit = question->addButton("Quit without saving", QMessageBox::DestructiveRole);
    quit->setObjectName("quitUnsaved");
    const auto closeAnyway = [window] {
        window->setProperty(accepted, true);
        window->close();
    };
    QObject::connect(quit, &QPushButton::clicked, window, closeAnyway, Qt::QueuedConnection);
    question->open();
    return false;
}

}  // namespace kvscope
