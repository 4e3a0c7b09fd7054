// The cache by page: a row for each sequence along the position axis, then every page of the pool.
// Painting visits only the lines in view, and at most one page for each pixel.
#pragma once

#include "common/wording.h"
#include "protocol/step_record.h"

#include <QAbstractScrollArea>

#include <array>

namespace kvscope {

// The page uses, in the order of the legend.
inline constexpr std::array pageUses = {PageUse::Shared, PageUse::Own, PageUse::Cached, PageUse::Free};

Term termFor(PageUse use);

// Each use has a shape as well as a colour.
void paintPage(QPainter& painter, const QRect& area, PageUse use);

class PageView : public QAbstractScrollArea {
    Q_OBJECT

public:
    PageView();

    // `placeholder` is shown if the record is null or has no pages. At least `sequences` rows are shown, ended or not.
    void setStep(const SharedStepRecord& record, int sequences, const QString& placeholder);

    bool isEmpty() const { return map_ == nullptr; }
    int countOf(PageUse use) const { return counts_[static_cast<int>(use)]; }

    // Returns the centre of a sequence's `index`th page in the first group, in viewport coordinates.
    QPoint pointOf(int sequence, int index) const;

    // Returns the tooltip for this point.
    QString describe(QPoint point) const;

Q_SIGNALS:
    void sequenceClicked(int sequence);

protected:
    void paintEvent(QPaintEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    bool viewportEvent(QEvent* event) override;

private:
    struct Line {
        enum class Kind { Gap, Heading, Sequence, Pool };

        Kind kind = Kind::Gap;
        int group = 0;
        int index = 0;                            // a sequence, or the first page of the pool on this line
        const std::vector<int>* pages = nullptr;  // the sequence's pages in `map_`; null once it has ended
        bool isOfOtherRequest = false;
    };

    struct PageRef {
        int group = 0;
        int page = 0;

        bool operator==(const PageRef&) const = default;
    };

    void arrange();
    const Line* lineAt(int y) const;
    int cellCount(const Line& line) const;
    double pitchOf(const Line& line) const;
    int cellAt(const Line& line, int x) const;     // -1 for none
    int pageOf(const Line& line, int cell) const;  // -1 for none
    std::optional<PageRef> pageAt(QPoint point) const;
    QString sequenceName(int sequence, bool isOfOtherRequest) const;
    void paintLine(QPainter& painter, const Line& line, int top) const;
    void paintCells(QPainter& painter, const Line& line, int top) const;

    std::shared_ptr<const PageMap> map_;
    RequestId request_ = 0;  // the inspected request, whose sequences come first
    int sequence_ = 0;       // the inspected sequence
    int sequences_ = 0;
    QString placeholder_;
    std::array<int, pageUses.size()> counts_{};
    std::optional<PageRef> hovered_;

    std::vector<Line> lines_;
    QFont font_;
    int lineHeight_ = 1;
    int trackLeft_ = 0;
    int trackWidth_ = 1;
    int poolColumns_ = 1;
    double sequencePitch_ = 1;  // pixels per page
};

}  // namespace kvscope
