// Lays out and paints one turn of the chat, and finds the text under a point. Coordinates are relative to the turn.
#pragma once

#include "chat/conversation.h"
#include "chat/markdown.h"
#include "chat/text_marks.h"
#include "chat/turn_command.h"

#include <QTextLayout>

#include <compare>
#include <limits>
#include <memory>
#include <optional>
#include <span>

namespace kvscope {

struct TextPosition {
    int passage = 0;
    int offset = 0;

    // Returns a position that comes after all the text of any turn.
    static constexpr TextPosition last() { return {.passage = std::numeric_limits<int>::max()}; }

    auto operator<=>(const TextPosition&) const = default;
};

// A background for the text between two positions.
struct TextMark {
    TextPosition begin;
    TextPosition end;
    QColor color;
};

struct TurnLook {
    std::vector<TurnCommand> commands;  // the buttons under the turn
    BranchPlace place;
    bool isUnfolded = false;
};

struct TurnButton {
    TurnCommand command = TurnCommand::Copy;
    QRectF area;
    int passage = 0;  // for a code block's button, the block's first passage
};

class TurnLayout {
public:
    static constexpr double buttonSize = 24;

    explicit TurnLayout(const QFont& font) : font_(font) {}

    // Only the passages that changed, or that must wrap differently, are shaped again. `setTurn` returns the height of
    // the unchanged part at the top of the turn.
    double setTurn(const Turn& turn, const TurnLook& look);
    void arrange(double width);

    double height() const { return height_; }

    // The buttons are ordered from top to bottom. The view paints them, since it knows which are enabled.
    const std::vector<TurnButton>& buttons() const { return buttons_; }

    // Paints the background panels, which lie under the buttons and the marks.
    void paintGround(QPainter& painter, const QRectF& visible) const;
    void paintMarks(QPainter& painter, const QRectF& visible, const MarkLayer& layer) const;
    void paintText(QPainter& painter, const QRectF& visible, std::span<const TextMark> marks) const;

    // Paints a short warning at the end of an answer's heading, or before a question's buttons.
    void paintRemark(QPainter& painter, const QString& remark) const;

    // Returns a range [first, second) of the turn's bytes that includes every byte drawn in `visible`.
    std::pair<int, int> bytesIn(const QRectF& visible) const;

    TextPosition nearestPosition(QPointF point) const;

    // `text` and `codeFrom` work without a call to `arrange`.
    QString text(TextPosition begin, TextPosition end) const;
    QString codeFrom(int passage) const;

    // The byte of the turn's text that is drawn at `point`.
    std::optional<int> sourceByteAt(QPointF point) const;

    // Returns the displayed range for these source bytes. It is empty if they are all markup.
    std::optional<TextMark> markOfBytes(int begin, int end) const;

    // The first character that is drawn for this byte or a later one.
    std::optional<TextPosition> positionOfByte(int byte) const;

    // Returns the rectangle of the character after `position`.
    QRectF characterRect(TextPosition position) const;

private:
    static constexpr double lineSpacing = 1.3;

    struct Box {
        Passage passage;
        std::unique_ptr<QTextLayout> layout;
        int firstByte = std::numeric_limits<int>::max();  // with `endByte`, the passage's range of source bytes
        int endByte = 0;
        double wrapWidth = 0;
        std::optional<double> unwrappedWidth;
        QSizeF textSize;
        QRectF area;

        void wrap(double width);
        std::vector<QTextLine> linesIn(const QRectF& visible) const;
    };

    struct Panel {
        QRectF area;
        QColor fill;
        double radius = 0;
    };

    struct Caption {
        QRectF area;
        QString text;
        int flags = 0;
    };

    Box makeBox(Passage passage) const;
    double arrangeBubble();
    double arrangeBlocks(double top);

    // Each of these takes the block's left, top and width from `space`, and returns the y of its bottom edge.
    double arrangeBlock(std::span<Box> block, const QRectF& space);
    double arrangeCode(std::span<Box> lines, const QRectF& space);
    double arrangeTable(std::span<Box> cells, const QRectF& space);
    static double arrangeLines(std::span<Box> lines, const QRectF& space);

    void paintCaptions(QPainter& painter, const QRectF& visible) const;
    double lineHeight() const;
    QFont captionFont() const;
    double arrangeFooter(double top);

    QFont font_;
    bool isAnswer_ = false;
    TurnLook look_;
    QString heading_;
    QString footer_;
    std::vector<Box> boxes_;
    std::vector<Panel> panels_;
    std::vector<Caption> captions_;
    std::vector<TurnButton> buttons_;
    double width_ = 0;
    double height_ = 0;
};

}  // namespace kvscope
