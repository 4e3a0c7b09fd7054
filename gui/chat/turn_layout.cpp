#include "chat/turn_layout.h"

#include "chat/turn_captions.h"
#include "chat/turn_passages.h"
#include "widgets/theme.h"

#include <QFontMetricsF>

#include <numeric>

namespace kvscope {
namespace {

constexpr double blockGap = 9;
constexpr double listItemGap = 4;
constexpr double listIndent = 26;
constexpr double quoteIndent = 14;
constexpr double panelPadding = 11;
constexpr double cellPadding = 7;
constexpr double branchLabelPadding = 4;
constexpr double unlimitedWidth = 1e6;

QFont fontOf(const Passage& passage, const QFont& base) {
    if (passage.kind == Passage::Kind::Heading) {
        QFont font = scaledFont(base, std::max(1.0, 1.45 - 0.13 * passage.headingLevel));
        font.setBold(true);
        return font;
    }
    if (passage.kind == Passage::Kind::Notice || passage.kind == Passage::Kind::Fault ||
        passage.kind == Passage::Kind::Fold) {
        return scaledFont(base, 0.92);
    }
    return passage.kind == Passage::Kind::Code ? codeFont(base) : base;
}

QTextCharFormat formatOf(const TextStyle& style, const QFont& font) {
    QTextCharFormat format;
    if (style.code) {
        format.setFont(codeFont(font));
        QColor tint = theme().muted;
        tint.setAlpha(40);  // marks are painted beneath it
        format.setBackground(tint);
    }
    if (style.bold) {
        format.setFontWeight(QFont::Bold);
    }
    if (style.address) {
        format.setForeground(theme().muted);
    }
    format.setFontItalic(style.italic);
    format.setFontStrikeOut(style.struck);
    return format;
}

QColor panelColor(Passage::Kind kind) {
    if (kind == Passage::Kind::Code) {
        return blend(theme().raised, theme().surface, 0.7F);
    }
    return blend(kind == Passage::Kind::Fault ? theme().danger : theme().warning, theme().surface, 0.15F);
}

// Narrow columns keep their width, and the wide ones share what is left.
void shrinkToFit(std::vector<double>& widths, double available) {
    std::vector<double> sorted = widths;
    std::sort(sorted.begin(), sorted.end());
    double limit = available;
    for (std::size_t index = 0; index < sorted.size(); ++index) {
        limit = available / static_cast<double>(sorted.size() - index);
        if (sorted[index] > limit) {
            break;
        }
        available -= sorted[index];
    }
    for (double& width : widths) {
        width = std::min(width, limit);
    }
}

}  // namespace

void TurnLayout::Box::wrap(double width) {
    width = std::max(width, 1.0);
    if (width == wrapWidth) {
        return;
    }
    wrapWidth = width;
    textSize = {0, 0};
    layout->beginLayout();
    for (QTextLine line = layout->createLine(); line.isValid(); line = layout->createLine()) {
        line.setLineWidth(width);
        const double step = std::round(line.height() * lineSpacing);
        line.setPosition({0, textSize.height() + std::floor((step - line.height()) / 2)});
        textSize = {std::max(textSize.width(), line.naturalTextWidth()), textSize.height() + step};
    }
    layout->endLayout();
}

TurnLayout::Box TurnLayout::makeBox(Passage passage) const {
    const QFont font = fontOf(passage, font_);
    auto layout = std::make_unique<QTextLayout>(passage.text, font);
    QTextOption option(passage.alignment | Qt::AlignAbsolute);
    option.setWrapMode(QTextOption::WrapAtWordBoundaryOrAnywhere);
    option.setTabStopDistance(4 * QFontMetricsF(font).horizontalAdvance(' '));
    layout->setTextOption(option);
    layout->setCacheEnabled(true);  // or it is shaped again for each painting

    QList<QTextLayout::FormatRange> formats;
    for (const StyledRun& run : passage.runs) {
        if (run.style != TextStyle{}) {
            formats.append({.start = run.start, .length = run.length, .format = formatOf(run.style, font)});
        }
    }
    layout->setFormats(formats);
    Box box{.passage = std::move(passage), .layout = std::move(layout)};
    for (const int source : box.passage.sources) {
        if (source != Passage::noSource) {
            box.firstByte = std::min(box.firstByte, source);
            box.endByte = std::max(box.endByte, source + 1);
        }
    }
    return box;
}

double TurnLayout::setTurn(const Turn& turn, const TurnLook& look) {
    const bool keepsHeading = isAnswer_ && turn.role == Turn::Role::Assistant && heading_ == headingOf(turn);
    isAnswer_ = turn.role == Turn::Role::Assistant;
    look_ = look;
    heading_ = headingOf(turn);
    footer_ = isAnswer_ ? footerOf(turn) : turn.isPlain ? "Plain text, with no template" : "";

    std::vector<Passage> passages = passagesOf(turn, look.isUnfolded);
    // A block's passages are placed together, so one that changes can move the rest of its block.
    double unchangedHeight = 0;
    const std::size_t comparable = keepsHeading ? std::min(boxes_.size(), passages.size()) : 0;
    for (std::size_t next = 1; next < comparable && boxes_[next - 1].passage == passages[next - 1]; ++next) {
        if (boxes_[next].passage.opensBlock && passages[next].opensBlock) {
            unchangedHeight = boxes_[next - 1].area.bottom();
        }
    }
    boxes_.resize(passages.size());
    for (std::size_t index = 0; index < passages.size(); ++index) {
        if (!boxes_[index].layout || boxes_[index].passage != passages[index]) {
            boxes_[index] = makeBox(std::move(passages[index]));
        }
    }
    return unchangedHeight;
}

double TurnLayout::lineHeight() const {
    return std::round(QFontMetricsF(font_).height() * lineSpacing);
}

void TurnLayout::arrange(double width) {
    width_ = width;
    panels_.clear();
    captions_.clear();
    buttons_.clear();
    const double bottom =
        isAnswer_ ? arrangeBlocks(heading_.isEmpty() ? 0 : lineHeight() + listItemGap) : arrangeBubble();
    height_ = arrangeFooter(bottom + listItemGap);
}

QFont TurnLayout::captionFont() const {
    return scaledFont(font_, 0.84);
}

// An answer's buttons are at the left and a question's at the right. The text's first line is level with them.
double TurnLayout::arrangeFooter(double top) {
    const QFontMetricsF metrics(captionFont());
    const bool hasBranches = std::ranges::count(look_.commands, TurnCommand::NextBranch) > 0;
    const QString place = QString("%1 / %2").arg(look_.place.index + 1).arg(look_.place.count);
    const double placeWidth = hasBranches ? std::ceil(metrics.horizontalAdvance(place)) + branchLabelPadding : 0;
    const double rowWidth = static_cast<double>(look_.commands.size()) * buttonSize + placeWidth;

    double left = isAnswer_ ? -4 : width_ - rowWidth;
    for (const TurnCommand command : look_.commands) {
        if (command == TurnCommand::NextBranch) {
            captions_.push_back({.area = {left, top, placeWidth, buttonSize}, .text = place, .flags = Qt::AlignCenter});
            left += placeWidth;
        }
        buttons_.push_back({.command = command, .area = {left, top, buttonSize, buttonSize}});
        left += buttonSize;
    }
    const double taken = rowWidth > 0 ? rowWidth + cellPadding : 0;
    const double padding = std::round((buttonSize - metrics.height()) / 2);
    QRectF area(isAnswer_ ? taken : 0, top + padding, width_ - taken, 0);
    const int flags = int{Qt::TextWordWrap} | static_cast<int>(isAnswer_ ? Qt::AlignLeft : Qt::AlignRight);
    area.setHeight(std::ceil(std::max(metrics.height(), metrics.boundingRect(area, flags, footer_).height())));
    captions_.push_back({.area = area, .text = footer_, .flags = flags});
    return std::max(area.bottom() + padding, top + buttonSize);
}

double TurnLayout::arrangeBubble() {
    const double margin = panelPadding + 3;
    const double bottom = arrangeLines(boxes_, {0, blockGap, 0.85 * width_ - 2 * margin, 0}) + blockGap;
    double widest = 0;
    for (const Box& box : boxes_) {
        widest = std::max(widest, std::ceil(box.textSize.width()));
    }
    for (Box& box : boxes_) {
        box.area.moveLeft(width_ - margin - widest);
    }
    const double bubbleWidth = widest + 2 * margin;
    panels_.push_back({.area = {width_ - bubbleWidth, 0, bubbleWidth, bottom}, .fill = theme().raised, .radius = 12});
    return bottom;
}

double TurnLayout::arrangeBlocks(double top) {
    const auto opensBlock = [](const Box& box) { return box.passage.opensBlock; };
    for (auto first = boxes_.begin(); first != boxes_.end();) {
        const auto end = std::find_if(first + 1, boxes_.end(), opensBlock);
        const Passage& passage = first->passage;
        if (first != boxes_.begin()) {
            const bool withinList = passage.listDepth > 0 && (first - 1)->passage.listDepth > 0;
            top += withinList ? listItemGap : blockGap;
        }
        const double left = std::min(passage.listDepth * listIndent + passage.quoteDepth * quoteIndent, width_ / 2);
        const double bottom = arrangeBlock({first, end}, {left, top, width_ - left, 0});
        if (passage.quoteDepth > 0) {
            panels_.push_back({.area = {0, top, 3, bottom - top}, .fill = theme().border, .radius = 1});
        }
        top = bottom;
        first = end;
    }
    return top;
}

double TurnLayout::arrangeBlock(std::span<Box> block, const QRectF& space) {
    const Passage::Kind kind = block.front().passage.kind;
    if (kind == Passage::Kind::Cell) {
        return arrangeTable(block, space);
    }
    if (kind == Passage::Kind::Code) {
        return arrangeCode(block, space);
    }
    if (kind == Passage::Kind::Fold) {
        const double bottom = arrangeLines(block, space.adjusted(buttonSize - 4, 2, 0, 0)) + 2;
        const double width = std::ceil(block.front().textSize.width()) + buttonSize + cellPadding;
        buttons_.push_back({.command = TurnCommand::Fold, .area = {-4, space.top(), width, bottom - space.top()}});
        return bottom;
    }
    if (kind == Passage::Kind::Notice || kind == Passage::Kind::Fault) {
        const double bottom = arrangeLines(block, space.adjusted(panelPadding, blockGap, -panelPadding, 0)) + blockGap;
        panels_.push_back(
            {.area = QRectF(space.topLeft(), QPointF(space.right(), bottom)), .fill = panelColor(kind), .radius = 8});
        return bottom;
    }
    if (kind == Passage::Kind::Rule) {
        const double middle = space.top() + std::floor(lineHeight() / 2);
        panels_.push_back({.area = {space.left(), middle, space.width(), 1}, .fill = theme().border});
    }
    return arrangeLines(block, space);
}

double TurnLayout::arrangeCode(std::span<Box> lines, const QRectF& space) {
    const QRectF header(space.left(), space.top(), space.width(), buttonSize + 4);
    const double bottom =
        arrangeLines(lines, space.adjusted(panelPadding, header.height() + cellPadding, -panelPadding, 0)) + blockGap;
    panels_.push_back({.area = QRectF(space.topLeft(), QPointF(space.right(), bottom)),
                       .fill = panelColor(Passage::Kind::Code),
                       .radius = 8});
    panels_.push_back({.area = {header.left(), header.bottom(), header.width(), 1}, .fill = theme().border});
    const QString& language = lines.front().passage.language;
    captions_.push_back({.area = header.adjusted(panelPadding, 0, -buttonSize - panelPadding, 0),
                         .text = language.isEmpty() ? "text" : language,
                         .flags = Qt::AlignVCenter});
    buttons_.push_back({.command = TurnCommand::CopyCode,
                        .area = {header.right() - buttonSize - 4, header.top() + 2, buttonSize, buttonSize},
                        .passage = static_cast<int>(lines.data() - boxes_.data())});
    return bottom;
}

double TurnLayout::arrangeLines(std::span<Box> lines, const QRectF& space) {
    double top = space.top();
    for (Box& box : lines) {
        box.wrap(space.width());
        box.area = {space.left(), top, space.width(), box.textSize.height()};
        top = box.area.bottom();
    }
    return top;
}

double TurnLayout::arrangeTable(std::span<Box> cells, const QRectF& space) {
    std::vector<double> widths;
    for (Box& cell : cells) {
        if (!cell.unwrappedWidth) {
            cell.wrap(unlimitedWidth);
            cell.unwrappedWidth = std::ceil(cell.textSize.width()) + 1;
        }
        const auto column = static_cast<std::size_t>(cell.passage.column);
        widths.resize(std::max(widths.size(), column + 1));
        widths[column] = std::max(widths[column], *cell.unwrappedWidth + 4 * cellPadding);
    }
    shrinkToFit(widths, space.width());
    const double tableWidth = std::accumulate(widths.begin(), widths.end(), 0.0);

    double top = space.top();
    for (auto cell = cells.begin(); cell != cells.end();) {
        double left = space.left();
        double bottom = top;
        do {
            const double width = widths[cell->passage.column];
            const QRectF inside(left + cellPadding, top + listItemGap, width - 2 * cellPadding, 0);
            bottom = std::max(bottom, arrangeLines({cell, 1}, inside) + listItemGap);
            left += width;
            ++cell;
        } while (cell != cells.end() && cell->passage.column > 0);

        if (top == space.top()) {
            panels_.push_back(
                {.area = {space.left(), top, tableWidth, bottom - top}, .fill = panelColor(Passage::Kind::Code)});
        }
        panels_.push_back({.area = {space.left(), bottom, tableWidth, 1}, .fill = theme().border});
        top = bottom + 1;
    }
    return top;
}

}  // namespace kvscope
