#include "inspector/page_view.h"

#include "cache_layout.h"
#include "widgets/widgets.h"

#include <QMouseEvent>
#include <QPainter>
#include <QScrollBar>

#include <algorithm>
#include <bit>

namespace kvscope {
namespace {

constexpr int pageViewMargin = 12;
constexpr int columnGap = 8;
constexpr int cellGap = 4;
constexpr int narrowestMarkedCell = 6;
constexpr int mostNamedHolders = 8;

QString headingOf(const PageMap::Group& group) {
    if (group.isRecurrent) {
        return "Recurrent state · a page is one whole copy of it";
    }
    const QString layers = group.windowTokens > 0 ? "Layers with a window of " + countText(group.windowTokens)
                                                  : "Layers that keep everything";
    return layers + QString(" · %1 positions a page").arg(pageTokens);
}

QString holdingOf(const std::vector<int>* pages) {
    if (pages == nullptr || pages->empty()) {
        return pages == nullptr ? "ended" : "waiting";
    }
    return countText(std::ranges::count_if(*pages, [](int page) { return page >= 0; }), "page");
}

}  // namespace

Term termFor(PageUse use) {
    switch (use) {
    case PageUse::Shared: return {"shared", "Several answers read it. It was computed once, and is stored once."};
    case PageUse::Own: return {"private", "One answer alone uses it."};
    case PageUse::Cached:
        return {"cached", "No answer uses it. It waits for a prompt that begins the same, and can be evicted."};
    case PageUse::Free: break;
    }
    return {"free", "It holds nothing, and is ready for use."};
}

void paintPage(QPainter& painter, const QRect& area, PageUse use) {
    const Theme& colors = theme();
    const bool isMarked = area.width() >= narrowestMarkedCell;
    switch (use) {
    case PageUse::Shared:
        painter.fillRect(area, colors.reused);
        if (isMarked) {
            painter.fillRect(QRect(area.left() + area.width() / 2 - 2, area.top() + area.height() / 2 - 2, 4, 4),
                             Qt::white);
        }
        break;
    case PageUse::Own: painter.fillRect(area, colors.generated); break;
    case PageUse::Cached:
        painter.fillRect(area, colors.prompt);
        painter.fillRect(area, QBrush(colors.reused, Qt::BDiagPattern));
        break;
    case PageUse::Free:
        painter.fillRect(area, blend(colors.muted, colors.window, 0.45F));
        painter.fillRect(area.adjusted(1, 1, -1, -1), colors.window);
        break;
    }
}

PageView::PageView() {
    setAccessibleName("KV cache by sequence and page");
    setFrameShape(QFrame::NoFrame);
    setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    viewport()->setMouseTracking(true);
}

void PageView::setStep(const SharedStepRecord& record, int sequences, const QString& placeholder) {
    placeholder_ = placeholder;
    sequence_ = record ? record->sequence : 0;
    const RequestId request = record ? record->request : 0;
    if (const auto map = record ? record->pages : nullptr;
        map != map_ || sequences != sequences_ || request != request_) {
        request_ = request;
        sequences_ = sequences;
        map_ = map;
        counts_ = {};
        for (const PageMap::Group& group : map ? std::span(map->groups) : std::span<const PageMap::Group>()) {
            for (const PageUse use : group.pages) {
                ++counts_[static_cast<int>(use)];
            }
        }
        arrange();
    }
    viewport()->update();
}

void PageView::resizeEvent(QResizeEvent* /*event*/) {
    arrange();
}

void PageView::arrange() {
    font_ = scaledFont(font(), 0.92);
    const QFontMetrics metrics(font_);
    lineHeight_ = metrics.height() + 9;
    trackLeft_ = pageViewMargin + metrics.horizontalAdvance("Other request") + 2 * columnGap;
    trackWidth_ = std::max(lineHeight_,
                           width() - trackLeft_ - metrics.horizontalAdvance("888 pages") - columnGap - pageViewMargin);
    poolColumns_ = trackWidth_ / lineHeight_;

    lines_.clear();
    std::size_t longest = 1;
    for (int group = 0; map_ && group < std::ssize(map_->groups); ++group) {
        lines_.push_back({.kind = Line::Kind::Heading, .group = group});
        const auto first = std::ssize(lines_);
        const auto addRowsUpTo = [&](int end) {
            for (auto sequence = static_cast<int>(std::ssize(lines_) - first); sequence < end; ++sequence) {
                lines_.push_back({.kind = Line::Kind::Sequence, .group = group, .index = sequence});
            }
        };
        addRowsUpTo(sequences_);
        for (const PageMap::Holder& holder : map_->holders) {
            if (holder.request == request_) {
                addRowsUpTo(holder.sequence + 1);
                lines_[first + holder.sequence].pages = &holder.pages[group];
            }
            longest = std::max(longest, holder.pages[group].size());
        }
        for (const PageMap::Holder& holder : map_->holders) {
            if (holder.request != request_) {
                lines_.push_back({.kind = Line::Kind::Sequence,
                                  .group = group,
                                  .index = holder.sequence,
                                  .pages = &holder.pages[group],
                                  .isOfOtherRequest = true});
            }
        }
        lines_.emplace_back();
        for (int page = 0; page < std::ssize(map_->groups[group].pages); page += poolColumns_) {
            lines_.push_back({.kind = Line::Kind::Pool, .group = group, .index = page});
        }
        lines_.emplace_back();
    }
    // The scale changes in jumps, so that the rows rarely rescale during an answer.
    const auto places = std::cmp_less_equal(longest, poolColumns_) ? longest : std::bit_ceil(longest);
    sequencePitch_ = std::min<double>(lineHeight_, static_cast<double>(trackWidth_) / static_cast<double>(places));

    verticalScrollBar()->setSingleStep(lineHeight_);
    verticalScrollBar()->setPageStep(viewport()->height());
    verticalScrollBar()->setMaximum(
        std::max(0, (static_cast<int>(lines_.size()) - 1) * lineHeight_ - viewport()->height()));
}

const PageView::Line* PageView::lineAt(int y) const {
    const int index = (y + verticalScrollBar()->value()) / lineHeight_;
    return y >= 0 && index < std::ssize(lines_) ? &lines_[index] : nullptr;
}

int PageView::cellCount(const Line& line) const {
    if (line.kind == Line::Kind::Sequence) {
        return line.pages != nullptr ? static_cast<int>(line.pages->size()) : 0;
    }
    const auto poolPages = static_cast<int>(map_->groups[line.group].pages.size());
    return line.kind == Line::Kind::Pool ? std::min(poolColumns_, poolPages - line.index) : 0;
}

double PageView::pitchOf(const Line& line) const {
    return line.kind == Line::Kind::Sequence ? sequencePitch_ : lineHeight_;
}

int PageView::cellAt(const Line& line, int x) const {
    const auto cell = static_cast<int>((x - trackLeft_) / pitchOf(line));
    return x >= trackLeft_ && cell < cellCount(line) ? cell : -1;
}

int PageView::pageOf(const Line& line, int cell) const {
    if (cell < 0) {
        return -1;
    }
    return line.kind == Line::Kind::Sequence ? (*line.pages)[cell] : line.index + cell;
}

std::optional<PageView::PageRef> PageView::pageAt(QPoint point) const {
    const Line* line = lineAt(point.y());
    const int page = line != nullptr ? pageOf(*line, cellAt(*line, point.x())) : -1;
    return page < 0 ? std::nullopt : std::optional(PageRef{.group = line->group, .page = page});
}

QPoint PageView::pointOf(int sequence, int index) const {
    return {trackLeft_ + static_cast<int>((index + 0.5) * sequencePitch_),
            (1 + sequence) * lineHeight_ + lineHeight_ / 2 - verticalScrollBar()->value()};
}

QString PageView::sequenceName(int sequence, bool isOfOtherRequest) const {
    if (isOfOtherRequest) {
        return "Other request";
    }
    const bool isAlone = sequences_ == 0 && std::ranges::none_of(map_->holders, [this](const PageMap::Holder& holder) {
                             return holder.request == request_ && holder.sequence > 0;
                         });
    return isAlone ? "This answer" : candidateName(sequence);
}

void PageView::paintEvent(QPaintEvent* event) {
    QPainter painter(viewport());
    painter.fillRect(event->rect(), theme().window);
    if (!map_) {
        paintPlaceholder(painter, viewport()->rect(), 40, placeholder_);
        return;
    }
    const int scrolled = verticalScrollBar()->value();
    for (int index = scrolled / lineHeight_;
         index < std::ssize(lines_) && index * lineHeight_ - scrolled < viewport()->height(); ++index) {
        paintLine(painter, lines_[index], index * lineHeight_ - scrolled);
    }
}

void PageView::paintLine(QPainter& painter, const Line& line, int top) const {
    const QRect row(pageViewMargin, top, width() - 2 * pageViewMargin, lineHeight_);
    const auto write = [&](Qt::Alignment alignment, const QColor& color, const QString& text, bool isBold = false) {
        painter.setFont(isBold ? boldFont(font_) : font_);
        painter.setPen(color);
        painter.drawText(row, static_cast<int>(alignment | Qt::AlignVCenter), text);
    };
    const PageMap::Group& group = map_->groups[line.group];
    if (line.kind == Line::Kind::Heading) {
        write(Qt::AlignLeft, theme().muted, headingOf(group));
    } else if (line.kind == Line::Kind::Sequence) {
        const bool isInspected = !line.isOfOtherRequest && line.index == sequence_ &&
                                 (sequences_ > 1 || sequence_ > 0 || map_->holders.size() > 1);
        if (isInspected) {
            painter.fillRect(row.adjusted(-pageViewMargin / 2, 0, pageViewMargin / 2, 0),
                             blend(theme().accent, theme().window, 0.14F));
        }
        write(Qt::AlignLeft, line.pages != nullptr ? theme().text : theme().muted,
              sequenceName(line.index, line.isOfOtherRequest), isInspected);
        write(Qt::AlignRight, theme().muted, holdingOf(line.pages));
    } else if (line.kind == Line::Kind::Pool && line.index == 0) {
        write(Qt::AlignLeft, theme().text, "All pages");
        write(Qt::AlignRight, theme().muted, countText(std::ssize(group.pages)));
    }
    paintCells(painter, line, top);
}

void PageView::paintCells(QPainter& painter, const Line& line, int top) const {
    const double pitch = pitchOf(line);
    const int gap = pitch >= 4 * cellGap ? cellGap : pitch >= cellGap ? 1 : 0;
    const auto stride = static_cast<int>(std::ceil(1 / pitch));
    for (int cell = 0; cell < cellCount(line); cell += stride) {
        const int left = qRound(cell * pitch);
        const QRect area(trackLeft_ + left, top + cellGap / 2, qRound((cell + stride) * pitch) - left - gap,
                         lineHeight_ - cellGap);
        const int page = pageOf(line, cell);
        if (page < 0) {
            painter.fillRect(QRect(area.left(), area.center().y(), area.width(), 1), theme().muted);
            continue;
        }
        paintPage(painter, area, map_->groups[line.group].pages[page]);
        if (hovered_ == PageRef{.group = line.group, .page = page}) {
            painter.setPen(theme().text);
            painter.drawRect(area.adjusted(-1, -1, 0, 0));
        }
    }
}

QString PageView::describe(QPoint point) const {
    const Line* line = lineAt(point.y());
    if (line == nullptr) {
        return {};
    }
    const bool isSequence = line->kind == Line::Kind::Sequence;
    const int cell = cellAt(*line, point.x());
    if (isSequence && cellCount(*line) == 0) {
        return line->pages == nullptr ? "It had ended by this step, and holds no page."
                                      : "It waits for the shared prompt, or for pages to come free.";
    }
    if (cell < 0) {
        return {};
    }
    const QString positions =
        isSequence ? QString("Positions %1 to %2\n")
                         .arg(countText(qint64{cell} * pageTokens), countText(qint64{cell + 1} * pageTokens - 1))
                   : "";
    const int page = pageOf(*line, cell);
    if (page < 0) {
        return positions + (map_->groups[line->group].isRecurrent
                                ? "No copy of the state is kept from here."
                                : "They have left the window, and their page was given back.");
    }
    QStringList users;
    for (const PageMap::Holder& holder : map_->holders) {
        if (std::ranges::count(holder.pages[line->group], page) > 0) {
            users << sequenceName(holder.sequence, holder.request != request_);
        }
    }
    const PageUse use = map_->groups[line->group].pages[page];
    const QString usedBy = users.size() > mostNamedHolders ? countText(users.size(), "answer") : users.join(", ");
    return positions + QString("Page %1: %2\n%3").arg(countText(page), termFor(use).name, termFor(use).meaning) +
           (users.isEmpty() ? "" : "\nUsed by: " + usedBy);
}

void PageView::mouseMoveEvent(QMouseEvent* event) {
    if (const auto page = pageAt(event->pos()); page != hovered_) {
        hovered_ = page;
        viewport()->update();
    }
}

void PageView::mousePressEvent(QMouseEvent* event) {
    if (const Line* line = lineAt(event->pos().y());
        line != nullptr && line->kind == Line::Kind::Sequence && !line->isOfOtherRequest) {
        Q_EMIT sequenceClicked(line->index);
    }
}

bool PageView::viewportEvent(QEvent* event) {
    if (event->type() == QEvent::Leave) {
        hovered_.reset();
        viewport()->update();
    }
    return answerToolTip(event, viewport(), [this](QPoint place) { return describe(place); }) ||
           QAbstractScrollArea::viewportEvent(event);
}

}  // namespace kvscope
