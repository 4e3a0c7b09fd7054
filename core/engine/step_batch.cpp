#include "engine/step_batch.h"

#include <algorithm>
#include <chrono>

namespace kvscope {

int StepBatch::add(Generation& generation, int mostTokens) {
    const Feed feed = generation.nextFeed(mostTokens);
    if (!feed.tokens.empty()) {
        members.push_back(&generation);
        feeds.push_back(feed);
        positions.push_back(static_cast<int>(feed.sequence->tokens().size()));
        samples = samples || feed.tokens.size() == generation.pending().size();
    }
    return static_cast<int>(feed.tokens.size());
}

StepProbe StepBatch::makeProbe(std::size_t vocabulary) const {
    StepProbe probe;
    if (members.front()->scorer() != nullptr) {
        // The rows come in the order of the feeds. They start over if the step is tried again with more memory.
        probe.onLogits = [this, vocabulary, feed = std::size_t{0}, row = 0](std::span<const float> rows) mutable {
            for (; !rows.empty(); rows = rows.subspan(vocabulary)) {
                members[feed]->scorer()->add(positions[feed] + row, rows.first(vocabulary));
                if (++row == std::ssize(feeds[feed].tokens)) {
                    row = 0;
                    feed = (feed + 1) % feeds.size();
                }
            }
        };
    }
    std::vector<Generation*> constrained = members;
    std::erase_if(constrained, [](const Generation* generation) { return generation->mask() == nullptr; });
    if (!constrained.empty() && samples) {
        std::ranges::for_each(constrained, &AnswerMask::begin, &Generation::mask);
        probe.beforeSampling = [constrained] {
            const auto deadline = std::chrono::steady_clock::now() + grammarPatience;
            for (Generation* generation : constrained) {
                generation->applyMask(deadline);
            }
        };
    }
    return probe;
}

}  // namespace kvscope
