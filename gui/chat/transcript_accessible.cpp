#include "chat/transcript_accessible.h"

#include "chat/transcript_view.h"
#include "chat/turn_captions.h"

#include <QAccessibleWidget>
#include <QPointer>

namespace kvscope {
namespace {

// Represents a row, whichever turn is in it. It is invalid while the row does not exist.
class AccessibleTurn : public QAccessibleInterface, public QAccessibleActionInterface {
public:
    AccessibleTurn(TranscriptView* view, int turn) : view_(view), turn_(turn) {}

    bool isValid() const override { return view_ && turn_ < view_->turnCount(); }
    QObject* object() const override { return nullptr; }
    QWindow* window() const override { return view_ ? parent()->window() : nullptr; }
    QAccessibleInterface* parent() const override { return QAccessible::queryAccessibleInterface(view_); }
    QAccessibleInterface* child(int /*index*/) const override { return nullptr; }
    QAccessibleInterface* childAt(int /*x*/, int /*y*/) const override { return nullptr; }
    int childCount() const override { return 0; }
    int indexOfChild(const QAccessibleInterface* /*child*/) const override { return -1; }
    QAccessible::Role role() const override { return QAccessible::ListItem; }
    void setText(QAccessible::Text /*kind*/, const QString& /*text*/) override {}

    QString text(QAccessible::Text kind) const override {
        if (!isValid()) {
            return {};
        }
        const Turn& turn = view_->turns()[turn_];
        const bool isAnswer = turn.role == Turn::Role::Assistant;
        switch (kind) {
        case QAccessible::Name:
            return (isAnswer ? "Model: " : turn.isGiven() ? "Client: " : "You: ") + view_->textOf(turn_);
        case QAccessible::Value: return view_->textOf(turn_);
        case QAccessible::Description: {
            QStringList facts = isAnswer ? QStringList{headingOf(turn), footerOf(turn)} : QStringList{footerOf(turn)};
            for (const MarginMark& mark : view_->marginMarks()) {
                facts << (mark.firstTurn <= turn_ && turn_ <= mark.lastTurn ? mark.explanation : QString());
            }
            return dotted(facts);
        }
        default: return {};
        }
    }

    QRect rect() const override {
        return isValid() ? view_->turnRect(turn_).translated(view_->viewport()->mapToGlobal(QPoint())) : QRect();
    }

    QAccessible::State state() const override {
        QAccessible::State state;
        state.invalid = !isValid();
        if (isValid()) {
            const Turn& turn = view_->turns()[turn_];
            state.focusable = true;
            state.focused = view_->hasFocus() && view_->currentTurn() == turn_;
            state.offscreen = !view_->viewport()->rect().intersects(view_->turnRect(turn_));
            state.busy = turn.role == Turn::Role::Assistant && !turn.finish;
        }
        return state;
    }

    void* interface_cast(QAccessible::InterfaceType type) override {
        return type == QAccessible::ActionInterface ? static_cast<QAccessibleActionInterface*>(this) : nullptr;
    }

    QStringList actionNames() const override {
        QStringList names{setFocusAction()};
        for (const TurnButton& button : buttons()) {
            names << titleOf(button.command);
        }
        names.removeDuplicates();
        return names;
    }

    void doAction(const QString& name) override {
        if (const auto button = buttonNamed(name)) {
            view_->perform(turn_, *button);
        } else if (name == setFocusAction() && isValid()) {
            view_->setFocus();
            view_->chooseTurn(turn_);
        }
    }

    QStringList keyBindingsForAction(const QString& name) const override {
        const auto button = buttonNamed(name);
        return button ? QStringList{keyOf(button->command).toString()} : QStringList();
    }

private:
    std::vector<TurnButton> buttons() const {
        return isValid() ? view_->usableButtons(turn_) : std::vector<TurnButton>();
    }

    std::optional<TurnButton> buttonNamed(const QString& name) const {
        for (const TurnButton& button : buttons()) {
            if (titleOf(button.command) == name) {
                return button;
            }
        }
        return std::nullopt;
    }

    QPointer<TranscriptView> view_;
    int turn_;
};

// The children are the turns, followed by the widgets: the viewport, which holds the editor, and the scroll bar.
class AccessibleTranscript : public QAccessibleWidget {
public:
    explicit AccessibleTranscript(TranscriptView* view) : QAccessibleWidget(view, QAccessible::List) {}
    Q_DISABLE_COPY_MOVE(AccessibleTranscript)

    ~AccessibleTranscript() override {
        for (const auto& [turn, id] : turnIds_) {
            QAccessible::deleteAccessibleInterface(id);
        }
    }

    int childCount() const override { return turnCount() + QAccessibleWidget::childCount(); }

    QAccessibleInterface* child(int index) const override {
        if (index < 0 || index >= turnCount()) {
            return QAccessibleWidget::child(index - turnCount());
        }
        if (!turnIds_.contains(index)) {
            turnIds_[index] = QAccessible::registerAccessibleInterface(new AccessibleTurn(view(), index));
        }
        return QAccessible::accessibleInterface(turnIds_[index]);
    }

    int indexOfChild(const QAccessibleInterface* wanted) const override {
        for (const auto& [turn, id] : turnIds_) {
            if (QAccessible::accessibleInterface(id) == wanted) {
                return turn < turnCount() ? turn : -1;
            }
        }
        const int amongWidgets = QAccessibleWidget::indexOfChild(wanted);
        return amongWidgets < 0 ? -1 : turnCount() + amongWidgets;
    }

    QAccessibleInterface* childAt(int x, int y) const override {
        const QPoint point = view()->viewport()->mapFromGlobal(QPoint(x, y));
        if (turnCount() > 0 && view()->viewport()->rect().contains(point)) {
            return child(view()->turnAt(point.y()));
        }
        return nullptr;
    }

    QAccessibleInterface* focusChild() const override {
        return turnCount() > 0 && view()->hasFocus() ? child(view()->currentTurn()) : QAccessibleWidget::focusChild();
    }

private:
    // Null once the view is being destroyed.
    TranscriptView* view() const { return qobject_cast<TranscriptView*>(object()); }
    int turnCount() const { return view() != nullptr ? view()->turnCount() : 0; }

    mutable std::map<int, QAccessible::Id> turnIds_;
};

QAccessibleInterface* makeAccessibleTranscript(const QString& /*className*/, QObject* object) {
    auto* view = qobject_cast<TranscriptView*>(object);
    return view != nullptr ? new AccessibleTranscript(view) : nullptr;
}

}  // namespace

void makeTranscriptsAccessible() {
    QAccessible::installFactory(makeAccessibleTranscript);
}

void announceTurn(TranscriptView& view, int turn, QAccessible::Event event) {
    if (QAccessible::isActive()) {
        QAccessibleEvent news(&view, event);
        news.setChild(turn);
        QAccessible::updateAccessibility(&news);
    }
}

}  // namespace kvscope
