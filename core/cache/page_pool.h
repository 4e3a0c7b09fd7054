// Which of a cache group's pages are in use, and by how many sequences.
#pragma once

#include "step.h"

#include <vector>

namespace kvscope {

class PagePool {
public:
    // Returns the most recently freed page, or a new page if none is free.
    PageReference allocate();

    void retain(PageReference page);

    // When the last holder releases a page, its generation advances, so any remaining reference to it is stale.
    void release(PageReference page);

    bool isShared(PageReference page) const { return holdersOf(page.page) > 1; }
    int holdersOf(int page) const { return pages_[page].holders; }

    // Pages 0 to size() - 1 have been handed out at some time, and need memory.
    int size() const { return static_cast<int>(pages_.size()); }
    int usedCount() const { return static_cast<int>(pages_.size() - free_.size()); }
    std::uint32_t generationOf(int page) const { return pages_[page].generation; }

    // Forgets the free pages from `count` on, for which no memory could be allocated.
    void shrinkTo(int count);

private:
    struct Page {
        std::uint32_t generation = 1;
        int holders = 0;
    };

    std::vector<Page> pages_;
    std::vector<int> free_;
};

}  // namespace kvscope
