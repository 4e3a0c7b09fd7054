// Stacks the turns of a chat. Only those near the view are laid out; the height of any other is a guess.
#pragma once

#include "chat/turn_layout.h"

#include <functional>

namespace kvscope {

class TurnRows {
public:
    // A Filler calls the layout's `setTurn` and returns its result.
    using Filler = std::function<double(TurnLayout& layout, int turn)>;

    // The point that stays still while measured heights replace estimates: the top of `turn` is at `y` in the view.
    struct Anchor {
        int turn = 0;  // `size()` means the end of the last turn
        int y = 0;
    };

    struct Settled {
        int scroll = 0;
        bool measuredAny = false;
    };

    TurnRows(Filler fill, int gap) : fill_(std::move(fill)), gap_(gap) {}

    int size() const { return static_cast<int>(rows_.size()); }
    void reset(const QFont& font);
    void setWidth(int width);
    void append(const Turn& turn);
    void truncate(int size);

    // Returns the height of the unchanged part at the top of the row. The rows below move at the next `settle`.
    int refresh(int row, const Turn& turn);

    // Sets the height of a turn that another widget, such as the editor, replaces.
    void overrideHeight(int row, std::optional<int> height);

    bool isUnfolded(int row) const { return rows_[row].isUnfolded; }
    void setUnfolded(int row, bool isUnfolded) { rows_[row].isUnfolded = isUnfolded; }

    // Lays the turn out to find its true height, even if it is out of view.
    void measure(int row);

    // Measures the turns in view, and releases the layouts of turns that are far from the view.
    Settled settle(Anchor anchor, int viewHeight);

    // Anchors the first turn in view that has been measured, or else the first turn in view.
    Anchor anchorAt(int scroll, int viewHeight) const;

    int top(int row) const { return row < size() ? rows_[row].top : totalHeight_; }
    int height(int row) const { return rows_[row].height; }
    int totalHeight() const { return totalHeight_; }
    int turnAt(int y) const;

    // Both create the layout if necessary. `contents` does not arrange it, so only its text can be used.
    const TurnLayout& layout(int row) const;
    const TurnLayout& contents(int row) const;
    int laidOutCount() const;

private:
    struct Row {
        mutable std::unique_ptr<TurnLayout> layout;
        mutable int arrangedWidth = 0;
        std::optional<int> overriddenHeight;
        int top = 0;
        int height = 0;
        bool isMeasured = false;
        bool isUnfolded = false;
    };

    int guessHeight(const Turn& turn) const;
    void stack();

    Filler fill_;
    int gap_;
    QFont font_;
    QSizeF characterSize_{8, 20};  // an average, including the space between lines
    int width_ = 1;
    int totalHeight_ = 0;
    std::vector<Row> rows_;
};

}  // namespace kvscope
