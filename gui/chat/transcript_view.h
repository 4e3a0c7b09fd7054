// The scrolling list of turns. Only those near the view are laid out, and a change shapes only the text that changed.
#pragma once

#include "chat/turn_rows.h"
#include "state/conversation_model.h"

#include <QAbstractScrollArea>

namespace kvscope {

class MessageEditor;

// The callbacks through which a view asks about its turns while it paints them. Each may be empty.
struct TranscriptSources {
    // If this is set, the view offers the commands that change a conversation.
    std::function<bool(int turn, TurnCommand command)> allows;
    std::function<std::vector<MarkLayer>(TurnSpan visible)> layersIn;
    std::function<QString(int turn, int byte)> tipAt;
};

class TranscriptView : public QAbstractScrollArea {
    Q_OBJECT

public:
    static constexpr int widestColumn = 780;

    // Shows one candidate, or else all turns except the candidates. Turn indices count from the first turn shown.
    explicit TranscriptView(const ConversationModel& conversation, std::optional<int> candidate = std::nullopt);

    void setSources(TranscriptSources sources);
    void sourcesChanged();
    void setMarginMarks(std::vector<MarginMark> marks);
    const std::vector<MarginMark>& marginMarks() const { return marginMarks_; }

    // `firstRow` is the conversation row of the first turn in `turns`.
    int firstRow() const;
    std::span<const Turn> turns() const;
    int turnCount() const { return static_cast<int>(turns().size()); }
    int laidOutTurns() const { return rows_.laidOutCount(); }

    // Highlights the token and scrolls it into view, unfolding the thought that contains it if necessary.
    void showText(std::optional<TurnSpan> token);
    TurnSpan spanOf(TokenRef token) const;

    // Marks the text at which a fault occurred, and keeps it in view.
    void showFault(std::optional<TurnSpan> span);

    // Between these two, the turns may be replaced by longer ones without moving what the user has scrolled to.
    void rememberPlace();
    void returnToPlace();
    QString faultText() const;

    // Rectangles are in viewport coordinates, and empty if nothing is drawn. A token's covers its first character.
    QRect tokenRect(TokenRef token) const;
    QRect textRect(TurnSpan span) const;
    QRect turnRect(int turn) const;
    QRect buttonRect(int turn, TurnCommand command) const;
    int turnAt(int viewportY) const;

    // `selectedText` returns the selection as it is displayed, and `selectedSource` returns its Markdown source.
    QString selectedText() const;
    QString selectedSource() const;

    QString textOf(int turn) const;

    // The turn that the keys act on: the one last clicked or moved to, or else the last.
    int currentTurn() const { return std::min(chosenTurn_.value_or(turnCount()), turnCount() - 1); }
    void chooseTurn(int turn);

    // Returns those buttons of a turn that are enabled now.
    std::vector<TurnButton> usableButtons(int turn) const;
    void perform(int turn, const TurnButton& button);

    // Puts an editor with this text in the turn's place.
    void edit(int turn, const QString& text);

Q_SIGNALS:
    void tokenClicked(kvscope::TokenRef token);
    void textClicked(int turn, int byte);  // a click on text that the model did not generate, such as a question
    void backgroundClicked();
    void tokenStepRequested(int offset);
    void commandRequested(int turn, kvscope::TurnCommand command);  // for commands that the view cannot run itself
    void edited(int turn, const QString& text);
    void unsentEditChanged(const QString& text);  // empty while the editor is closed or unchanged
    void editOrphaned(const QString& text);       // the turn being edited has left the view

protected:
    bool event(QEvent* event) override;
    bool viewportEvent(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void scrollContentsBy(int dx, int dy) override;
    void resizeEvent(QResizeEvent* event) override;
    void changeEvent(QEvent* event) override;
    void leaveEvent(QEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void mouseReleaseEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;
    void contextMenuEvent(QContextMenuEvent* event) override;

private:
    struct Position {
        int turn = 0;
        TextPosition text;

        auto operator<=>(const Position&) const = default;
    };

    struct ButtonRef {
        int turn = 0;
        TurnCommand command = TurnCommand::Copy;
        int passage = 0;

        bool operator==(const ButtonRef&) const = default;
    };

    // The target is looked up at the mouse press, because streaming may move the text before the release.
    struct Press {
        QPoint point;
        std::optional<TurnSpan> character;
        std::optional<TokenRef> token;
        bool dragged = false;
    };

    TurnLook lookOf(int turn) const;
    void refreshFrom(int firstTurn);
    void removeFrom(int firstTurn);
    void settle(std::optional<TurnRows::Anchor> anchor = std::nullopt);
    void holdInPlace(int turn, int y);
    int columnWidth() const;
    QPointF originOf(int turn) const;
    std::optional<TextMark> markOf(TurnSpan span) const;
    void setUnfolded(int turn, bool isUnfolded);
    void reveal(TurnSpan span, int margin);
    void bringIntoView(int turn);

    std::optional<TextMark> selectionIn(int turn) const;
    std::vector<TextMark> marksIn(int turn) const;
    bool isDropped(int turn) const;
    void paintTurn(QPainter& painter, int turn, const QRectF& visible) const;
    void paintButtons(QPainter& painter, int turn, const QRectF& visible) const;
    void paintMargin(QPainter& painter, int turn, const QRectF& visible) const;

    // These handle mouse and keyboard input, and are defined in transcript_input.cpp.
    Position positionAt(QPoint point) const;
    std::optional<TurnSpan> characterAt(QPoint point) const;
    std::optional<TokenRef> tokenAt(QPoint point) const;
    std::optional<ButtonRef> buttonAt(QPoint point) const;
    QString tipAt(QPoint point) const;
    void forgetPointer();
    void performOnCurrent(TurnCommand command);

    bool allows(int turn, TurnCommand command) const;
    void copy(const ButtonRef& button, const QString& text);
    void makeEditor();
    void fitEditor();
    void closeEditor();
    void announceEdit();

    const ConversationModel& conversation_;
    std::optional<int> candidate_;
    TranscriptSources sources_;
    std::vector<MarginMark> marginMarks_;
    TurnRows rows_;
    bool following_ = true;
    std::optional<TurnRows::Anchor> rememberedPlace_;
    bool isSettling_ = false;
    std::optional<TurnSpan> shownToken_;
    std::optional<TurnSpan> shownFault_;
    std::optional<TokenRef> hoveredToken_;
    std::optional<ButtonRef> hoveredButton_;
    std::optional<ButtonRef> copiedButton_;
    std::optional<int> chosenTurn_;
    bool showsChoice_ = false;  // true once the keyboard has moved the current turn
    std::optional<Press> press_;
    Position anchor_;  // the text selection runs from `anchor_` to `cursor_`
    Position cursor_;
    MessageEditor* editor_ = nullptr;
    std::optional<int> editedTurn_;
    QString textBeforeEdit_;
};

}  // namespace kvscope
