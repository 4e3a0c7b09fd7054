#include "protocol/prompt_layout.h"

#include <algorithm>
#include <cassert>

namespace kvscope {

const PromptToken& PromptLayout::at(int position) const {
    assert(position >= 0 && position < size());
    const PromptLayout* holder = this;
    while (position < holder->sharedTokens) {
        holder = holder->base.get();
    }
    return holder->ownTokens[position - holder->sharedTokens];
}

std::vector<std::span<const PromptToken>> PromptLayout::runs() const {
    std::vector<std::span<const PromptToken>> found;
    int end = size();
    for (const PromptLayout* holder = this; end > 0; holder = holder->base.get()) {
        if (end > holder->sharedTokens) {
            found.push_back(std::span(holder->ownTokens).first(end - holder->sharedTokens));
            end = holder->sharedTokens;
        }
    }
    std::ranges::reverse(found);
    return found;
}

PromptLayout sharingWith(PromptLayout whole, const SharedPromptLayout& base) {
    assert(whole.sharedTokens == 0);
    if (!base) {
        return whole;
    }
    auto own = whole.ownTokens.cbegin();
    for (const std::span<const PromptToken> run : base->runs()) {
        const auto [theirs, ours] = std::mismatch(run.begin(), run.end(), own, whole.ownTokens.cend());
        own = ours;
        if (theirs != run.end()) {
            break;
        }
    }
    // A layout keeps its whole chain of bases alive, and is saved with it. To keep context shifts from making that
    // chain endless, a short prefix is not shared, and a longer one is shared with the earliest prompt that has it.
    constexpr int mostOwnPerShared = 16;
    const auto shared = static_cast<int>(own - whole.ownTokens.cbegin());
    if (shared == 0 || shared < (whole.size() - shared) / mostOwnPerShared) {
        return whole;
    }
    whole.sharedTokens = shared;
    whole.base = base;
    while (whole.base->sharedTokens >= shared) {
        whole.base = whole.base->base;
    }
    whole.ownTokens = std::vector(own, whole.ownTokens.cend());
    return whole;
}

}  // namespace kvscope
