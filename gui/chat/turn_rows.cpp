#include "chat/turn_rows.h"

#include <QFontMetricsF>

#include <algorithm>
#include <cmath>

namespace kvscope {

void TurnRows::reset(const QFont& font) {
    font_ = font;
    const QFontMetricsF metrics(font);
    characterSize_ = {metrics.averageCharWidth(), 1.3 * metrics.height()};
    for (Row& row : rows_) {
        row.layout.reset();
        row.isMeasured = false;
    }
}

// The old heights serve as estimates until the rows are measured again.
void TurnRows::setWidth(int width) {
    if (std::exchange(width_, std::max(width, 1)) != width_) {
        for (Row& row : rows_) {
            row.isMeasured = false;
        }
    }
}

int TurnRows::guessHeight(const Turn& turn) const {
    constexpr double narrowest = 400;  // the view may not have been given its size yet
    constexpr double otherLines = 3;   // for the heading, the buttons and a last line that is not full
    const double wrapped =
        static_cast<double>(turn.text.size()) * characterSize_.width() / std::max<double>(width_, narrowest);
    const auto breaks = static_cast<double>(std::ranges::count(turn.text, '\n'));
    return static_cast<int>((std::max(wrapped, breaks) + otherLines) * characterSize_.height());
}

void TurnRows::append(const Turn& turn) {
    const int top = rows_.empty() ? gap_ : totalHeight_;
    rows_.push_back({.top = top, .height = guessHeight(turn)});
    totalHeight_ = top + rows_.back().height + gap_;
}

void TurnRows::truncate(int size) {
    if (size < this->size()) {
        totalHeight_ = top(size);
        rows_.erase(rows_.begin() + size, rows_.end());
    }
}

int TurnRows::refresh(int row, const Turn& turn) {
    Row& changed = rows_[row];
    if (!changed.layout) {
        changed.height = guessHeight(turn);
        changed.isMeasured = false;
        return 0;
    }
    const double unchanged = fill_(*changed.layout, row);
    changed.arrangedWidth = 0;
    measure(row);
    return static_cast<int>(unchanged);
}

void TurnRows::overrideHeight(int row, std::optional<int> height) {
    rows_[row].overriddenHeight = height;
    measure(row);
}

const TurnLayout& TurnRows::contents(int row) const {
    const Row& wanted = rows_[row];
    if (!wanted.layout) {
        wanted.layout = std::make_unique<TurnLayout>(font_);
        wanted.arrangedWidth = 0;
        fill_(*wanted.layout, row);
    }
    return *wanted.layout;
}

const TurnLayout& TurnRows::layout(int row) const {
    const TurnLayout& made = contents(row);
    if (std::exchange(rows_[row].arrangedWidth, width_) != width_) {
        rows_[row].layout->arrange(width_);
    }
    return made;
}

int TurnRows::laidOutCount() const {
    return static_cast<int>(std::ranges::count_if(rows_, [](const Row& row) { return row.layout != nullptr; }));
}

void TurnRows::measure(int row) {
    rows_[row].height = rows_[row].overriddenHeight.value_or(static_cast<int>(std::ceil(layout(row).height())));
    rows_[row].isMeasured = true;
}

void TurnRows::stack() {
    totalHeight_ = gap_;
    for (Row& row : rows_) {
        row.top = totalHeight_;
        totalHeight_ += row.height + gap_;
    }
}

int TurnRows::turnAt(int y) const {
    return std::max(0, static_cast<int>(std::ranges::upper_bound(rows_, y, {}, &Row::top) - rows_.begin()) - 1);
}

TurnRows::Anchor TurnRows::anchorAt(int scroll, int viewHeight) const {
    const int first = turnAt(scroll);
    for (int row = first; row < size() && top(row) < scroll + viewHeight; ++row) {
        if (rows_[row].isMeasured) {
            return {.turn = row, .y = top(row) - scroll};
        }
    }
    return {.turn = first, .y = top(first) - scroll};
}

TurnRows::Settled TurnRows::settle(Anchor anchor, int viewHeight) {
    Settled settled;
    int first = 0;
    int end = 0;
    for (bool isMoving = true; isMoving;) {
        stack();
        settled.scroll = std::clamp(top(anchor.turn) - anchor.y, 0, std::max(0, totalHeight_ - viewHeight));
        first = turnAt(settled.scroll);
        end = std::min(size(), turnAt(settled.scroll + viewHeight) + 1);
        isMoving = false;
        for (int row = first; row < end; ++row) {
            if (!rows_[row].isMeasured || !rows_[row].layout) {
                measure(row);
                isMoving = settled.measuredAny = true;
            }
        }
    }
    constexpr int keptBeyondView = 8;
    for (int row = 0; row < size(); ++row) {
        if (row < first - keptBeyondView || row >= end + keptBeyondView) {
            rows_[row].layout.reset();
        }
    }
    return settled;
}

}  // namespace kvscope
