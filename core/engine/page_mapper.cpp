#include "engine/page_mapper.h"

#include <algorithm>

namespace kvscope {
namespace {

// A state that is in the middle of a block moves to a free slot at every step. The map shows such states in the first
// of the slots that are theirs or free, so that it stays equal and the records of a block can share it. `states` points
// to the holders' entries for them.
void showInFixedSlots(std::span<int* const> states, std::vector<PageUse>& slots) {
    for (const int* state : states) {
        slots[*state] = PageUse::Free;
    }
    for (int* state : states) {
        *state = static_cast<int>(std::ranges::find(slots, PageUse::Free) - slots.begin());
        slots[*state] = PageUse::Own;
    }
}

}  // namespace

std::shared_ptr<const PageMap> PageMapper::map(const SequenceStore& sequences,
                                               std::span<const std::unique_ptr<Generation>> generations) {
    PageMap map = sequences.mapPages();
    map.holders.reserve(generations.size());
    std::vector<int*> movingStates;
    for (const auto& generation : generations) {
        PageMap::Holder& holder = map.holders.emplace_back();
        holder.sequence = generation->answer().sequence;
        holder.request = generation->request().id;
        holder.pages.resize(map.groups.size());
        for (int group = 0; generation->sequence() != nullptr && group < std::ssize(map.groups); ++group) {
            const PageTables& tables = generation->sequence()->tables();
            for (int block = 0; block < pagesFor(tables.length()); ++block) {
                holder.pages[group].push_back(tables.pageAt(group, block).page);
            }
            if (map.groups[group].isRecurrent && tables.length() % pageTokens != 0) {
                movingStates.push_back(&holder.pages[group].back());
            }
        }
    }
    showInFixedSlots(movingStates, map.groups.back().pages);
    if (!latest_ || *latest_ != map) {
        latest_ = std::make_shared<const PageMap>(std::move(map));
    }
    return latest_;
}

}  // namespace kvscope
