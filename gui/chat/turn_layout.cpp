#include "chat/turn_layout.h"

#include "chat/turn_captions.h"
#include "chat/turn_passages.h"
#include "widgets/theme.h"

#include <QFontMetricsF>
#include <QPainter>

#include <algorithm>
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
        return boldFont(scaledFont(base, std::max(1.0, 1.45 - 0.13 * passage.headingLevel)));
    }
    if (passage.isOurOwn()) {
        return scaledFont(base, 0.92);
    }
    return passage.kind == Passage::Kind::Code ? codeFont(base) : base;
}

QTextCharFormat formatOf(const TextStyle& style, const QFont& font) {
    QTextCharFormat format;
    if (style.code) {
        format.setFont(codeFont(font));
        QColor tint = theme().muted;
        tint.setAlpha(40);  // translucent, because marks are painted beneath it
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

const ByteMark* markOverByte(const MarkLayer& layer, int byte) {
    const auto found = std::ranges::upper_bound(layer.marks, byte, {}, &ByteMark::end);
    return found != layer.marks.end() && found->begin <= byte ? &*found : nullptr;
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
    layout->setCacheEnabled(true);  // otherwise every paint shapes the text again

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
    footer_ = footerOf(turn);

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

// An answer's buttons are on the left and a question's on the right. The footer's first line is level with them.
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

TextPosition TurnLayout::nearestPosition(QPointF point) const {
    const auto distance = [point](const Box& box) {
        return std::pair(std::max({box.area.top() - point.y(), point.y() - box.area.bottom(), 0.0}),
                         std::max({box.area.left() - point.x(), point.x() - box.area.right(), 0.0}));
    };
    const auto box = std::min_element(boxes_.begin(), boxes_.end(), [&](const Box& one, const Box& other) {
        return distance(one) < distance(other);
    });
    if (box == boxes_.end()) {
        return {};
    }
    const int passage = static_cast<int>(box - boxes_.begin());
    const QPointF inside = point - box->area.topLeft();
    for (int index = 0; index < box->layout->lineCount(); ++index) {
        const QTextLine line = box->layout->lineAt(index);
        if (inside.y() < line.y() + line.height() * (1 + lineSpacing) / 2) {
            return {.passage = passage, .offset = inside.y() < 0 ? 0 : line.xToCursor(inside.x())};
        }
    }
    return {.passage = passage, .offset = static_cast<int>(box->passage.text.size())};
}

QRectF TurnLayout::characterRect(TextPosition position) const {
    const Box& box = boxes_[position.passage];
    const QTextLine line = box.layout->lineForTextPosition(position.offset);
    if (!line.isValid()) {
        return {};
    }
    const double spare = line.height() * (lineSpacing - 1) / 2;
    const QPointF start(line.cursorToX(position.offset), line.y() - spare);
    const QPointF end(line.cursorToX(box.layout->nextCursorPosition(position.offset)), line.rect().bottom() + spare);
    return QRectF(start, end).normalized().translated(box.area.topLeft());
}

std::optional<int> TurnLayout::sourceByteAt(QPointF point) const {
    if (boxes_.empty()) {
        return std::nullopt;
    }
    // The nearest position is a gap between two characters, and the point may be over either character.
    const TextPosition gap = nearestPosition(point);
    const Box& box = boxes_[gap.passage];
    for (const int offset : {gap.offset, box.layout->previousCursorPosition(gap.offset)}) {
        if (offset < box.passage.text.size() && box.passage.sources[offset] != Passage::noSource &&
            characterRect({.passage = gap.passage, .offset = offset}).contains(point)) {
            return box.passage.sources[offset];
        }
    }
    return std::nullopt;
}

std::optional<TextMark> TurnLayout::markOfBytes(int begin, int end) const {
    std::optional<TextMark> mark;
    for (int index = 0; index < std::ssize(boxes_); ++index) {
        if (boxes_[index].endByte <= begin || boxes_[index].firstByte >= end) {
            continue;
        }
        const std::vector<int>& sources = boxes_[index].passage.sources;
        for (int offset = 0; offset < std::ssize(sources); ++offset) {
            if (sources[offset] >= begin && sources[offset] < end) {
                if (!mark) {
                    mark = TextMark{.begin = {.passage = index, .offset = offset}};
                }
                mark->end = {.passage = index, .offset = offset + 1};
            }
        }
    }
    return mark;
}

std::optional<TextPosition> TurnLayout::positionOfByte(int byte) const {
    const auto box = std::ranges::find_if(boxes_, [byte](const Box& one) { return one.endByte > byte; });
    if (box == boxes_.end()) {
        return std::nullopt;
    }
    const std::vector<int>& sources = box->passage.sources;
    const auto character = std::ranges::find_if(sources, [byte](int source) { return source >= byte; });
    return TextPosition{.passage = static_cast<int>(box - boxes_.begin()),
                        .offset = static_cast<int>(character - sources.begin())};
}

QString TurnLayout::codeFrom(int passage) const {
    QStringList lines{boxes_[passage].passage.text};
    for (int next = passage + 1; next < std::ssize(boxes_) && !boxes_[next].passage.opensBlock; ++next) {
        lines << boxes_[next].passage.text;
    }
    return lines.join('\n');
}

QString TurnLayout::text(TextPosition begin, TextPosition end) const {
    QString result;
    for (int index = begin.passage; index <= end.passage && index < std::ssize(boxes_); ++index) {
        const Passage& passage = boxes_[index].passage;
        const int start = index == begin.passage ? begin.offset : 0;
        if (index > begin.passage) {
            const bool newParagraph = passage.opensBlock && passage.marker.isEmpty();
            result += passage.column > 0 ? "\t" : newParagraph ? "\n\n" : "\n";
        }
        if (start == 0 && !passage.marker.isEmpty() && end.passage > begin.passage) {
            result += passage.marker + ' ';
        }
        result += passage.text.mid(start, index == end.passage ? end.offset - start : -1);
    }
    return result;
}

std::vector<QTextLine> TurnLayout::Box::linesIn(const QRectF& visible) const {
    std::vector<QTextLine> lines;
    if (area.bottom() >= visible.top() && area.top() <= visible.bottom()) {
        for (int index = 0; index < layout->lineCount(); ++index) {
            const QTextLine line = layout->lineAt(index);
            const double top = area.top() + line.y();
            if (top + line.height() >= visible.top() - 1 && top <= visible.bottom() + 1) {
                lines.push_back(line);
            }
        }
    }
    return lines;
}

std::pair<int, int> TurnLayout::bytesIn(const QRectF& visible) const {
    int begin = std::numeric_limits<int>::max();
    int end = 0;
    for (const Box& box : boxes_) {
        for (const QTextLine& line : box.linesIn(visible)) {
            for (const int source : std::span(box.passage.sources).subspan(line.textStart(), line.textLength())) {
                begin = source == Passage::noSource ? begin : std::min(begin, source);
                end = std::max(end, source + 1);
            }
        }
    }
    return {std::min(begin, end), end};
}

void TurnLayout::paintGround(QPainter& painter, const QRectF& visible) const {
    painter.setPen(Qt::NoPen);
    for (const Panel& panel : panels_) {
        if (panel.area.intersects(visible)) {
            painter.setBrush(panel.fill);
            painter.drawRoundedRect(panel.area, panel.radius, panel.radius);
        }
    }
}

// QTextLayout's selections could draw the marks, but it would redraw the text once for each of them.
void TurnLayout::paintMarks(QPainter& painter, const QRectF& visible, const MarkLayer& layer) const {
    for (const Box& box : boxes_) {
        const std::vector<int>& sources = box.passage.sources;
        for (const QTextLine& line : box.linesIn(visible)) {
            const int end = line.textStart() + line.textLength();
            for (int first = line.textStart(), last = first; first < end; first = ++last) {
                const ByteMark* mark = markOverByte(layer, sources[first]);
                if (mark == nullptr) {
                    continue;
                }
                while (last + 1 < end && sources[last + 1] >= mark->begin && sources[last + 1] < mark->end) {
                    ++last;
                }
                const QRectF area(QPointF(line.cursorToX(first), line.y()),
                                  QPointF(line.cursorToX(last + 1), line.y() + line.height()));
                paintMark(painter, area.normalized().translated(box.area.topLeft()), layer.shape, mark->color);
            }
        }
    }
}

void TurnLayout::paintText(QPainter& painter, const QRectF& visible, std::span<const TextMark> marks) const {
    painter.setFont(font_);
    for (int index = 0; index < std::ssize(boxes_); ++index) {
        const Box& box = boxes_[index];
        if (box.area.bottom() < visible.top() || box.area.top() > visible.bottom()) {
            continue;
        }
        QList<QTextLayout::FormatRange> backgrounds;
        for (const TextMark& mark : marks) {
            if (mark.begin.passage <= index && index <= mark.end.passage) {
                const int start = index == mark.begin.passage ? mark.begin.offset : 0;
                const int end = index == mark.end.passage ? mark.end.offset : static_cast<int>(box.passage.text.size());
                backgrounds.append({.start = start, .length = end - start});
                backgrounds.back().format.setBackground(mark.color);
            }
        }
        painter.setPen(box.passage.inThought || box.passage.kind == Passage::Kind::Fold ? theme().muted : theme().text);
        box.layout->draw(&painter, box.area.topLeft(), backgrounds, visible);

        if (const QString& marker = box.passage.marker; !marker.isEmpty()) {
            constexpr double markerGap = 7;
            const QTextLine line = box.layout->lineAt(0);
            const double width = QFontMetricsF(font_).horizontalAdvance(marker) + markerGap;
            painter.setPen(theme().muted);
            painter.drawText(box.area.topLeft() + QPointF(-width, line.y() + line.ascent()), marker);
        }
    }
    paintCaptions(painter, visible);
}

void TurnLayout::paintCaptions(QPainter& painter, const QRectF& visible) const {
    QFont font = captionFont();
    painter.setPen(theme().muted);
    painter.setFont(font);
    for (const Caption& caption : captions_) {
        if (caption.area.adjusted(-2, -2, 2, 2).intersects(visible)) {
            painter.drawText(caption.area, caption.flags | Qt::TextDontClip, caption.text);
        }
    }
    if (isAnswer_ && visible.top() < lineHeight()) {
        font.setBold(true);
        painter.setFont(font);
        painter.drawText(QRectF(0, 0, width_, lineHeight()), Qt::AlignVCenter | Qt::TextSingleLine,
                         QFontMetricsF(font).elidedText(heading_, Qt::ElideRight, width_));
    }
}

void TurnLayout::paintRemark(QPainter& painter, const QString& remark) const {
    const QFontMetricsF metrics(captionFont());
    const double width = metrics.horizontalAdvance(remark) + 16;
    const double right = isAnswer_ || buttons_.empty() ? width_ : buttons_.front().area.left() - 6;
    const double middle = isAnswer_ ? lineHeight() / 2 : height_ - buttonSize / 2;
    const QRectF area(right - width, middle - metrics.height() / 2 - 2, width, metrics.height() + 4);
    painter.setPen(Qt::NoPen);
    painter.setBrush(blend(theme().warning, theme().surface, 0.18F));
    painter.drawRoundedRect(area, 6, 6);
    painter.setPen(theme().text);
    painter.setFont(captionFont());
    painter.drawText(area, Qt::AlignCenter, remark);
}

}  // namespace kvscope
