// Who uses each page of the cache, at one moment.
#pragma once

#include <cstdint>
#include <vector>

namespace kvscope {

enum class PageUse : std::uint8_t {
    Free,
    Cached,  // by no sequence: it waits in the prefix cache, and can be evicted
    Own,     // by one sequence
    Shared,  // by several
};

struct PageMap {
    // The layers with one window share their pages.
    struct Group {
        int windowTokens = 0;        // 0 where every position is kept
        std::vector<PageUse> pages;  // all that have been in use

        bool operator==(const Group&) const = default;
    };

    // One that is under way. A paused or waiting one holds no page.
    struct Holder {
        int sequence = 0;
        std::vector<std::vector<int>> pages;  // [groups, positions / 16]: an index into Group::pages, or -1

        bool operator==(const Holder&) const = default;
    };

    std::vector<Group> groups;
    std::vector<Holder> holders;

    bool operator==(const PageMap&) const = default;
};

}  // namespace kvscope
