#include "explain/text_player.h"

#include "error.h"

namespace kvscope {
namespace {

class TextPlayer {
public:
    TextPlayer(Engine& engine, const TextTree& tree, std::span<const int> nodes, const PlaySettings& settings)
        : engine_(engine), tree_(tree), slotLimit_(settings.slotLimit), blindAttention_(settings.blindResult),
          isWanted_(tree.size()) {
        std::vector<bool> isOnTheWay(tree.size());
        for (const int wanted : nodes) {
            isWanted_[wanted] = true;
            for (int node = wanted; node != emptyText && !isOnTheWay[node]; node = tree[node].parent) {
                isOnTheWay[node] = true;
                children_.emplace(tree[node].parent, node);
            }
        }
    }

    // Goes depth first, so that each text needs only a rewind of the one before it.
    std::optional<Fault> play(Sequence& sequence, const NodeLogitsCallback& onLogits, const std::stop_token& stop) {
        std::vector<int> waiting;
        const auto addChildrenOf = [&](int node) {
            const auto [first, end] = children_.equal_range(node);
            std::transform(first, end, std::back_inserter(waiting), [](const auto& edge) { return edge.second; });
            return first != end;
        };
        addChildrenOf(emptyText);
        while (!waiting.empty()) {
            path_.resize(tree_[waiting.back()].depth);
            sequence.rewind(static_cast<int>(path_.size()));
            do {
                path_.push_back(waiting.back());
                waiting.pop_back();
            } while (addChildrenOf(path_.back()));
            while (sequence.tokens().size() < path_.size()) {
                if (auto fault = feedChunk(sequence, engine_.giveWay(stop), onLogits)) {
                    return fault;
                }
            }
        }
        return std::nullopt;
    }

private:
    std::optional<Fault> feedChunk(Sequence& sequence, std::size_t mostTokens, const NodeLogitsCallback& onLogits) {
        std::span<const int> chunk = std::span(path_).subspan(sequence.tokens().size());
        chunk = chunk.first(std::min(mostTokens, chunk.size()));
        // A step gives the logits of all of its tokens or of none, so those that are not wanted go ahead alone.
        const auto firstWanted = std::ranges::find_if(chunk, [this](int node) -> bool { return isWanted_[node]; });
        const bool wantsLogits = firstWanted == chunk.begin();
        chunk = wantsLogits ? chunk : chunk.first(firstWanted - chunk.begin());

        std::vector<TokenId> ids;
        std::ranges::transform(chunk, std::back_inserter(ids), [this](int node) { return tree_[node].id; });
        StepProbe probe{
            .editDescriptor = [&](Device& /*device*/, std::span<StepSequence> sequences, std::span<StepToken> tokens) {
                for (std::size_t index = 0; index < tokens.size(); ++index) {
                    tokens[index].shift = tree_[chunk[index]].position - tokens[index].position;
                }
                sequences.front().slotLimit = std::min(sequences.front().slotLimit, slotLimit_);
            }};
        blindAttention_.addTo(probe, tree_, path_, chunk);
        std::size_t row = 0;
        if (wantsLogits) {
            probe.onLogits = [&, vocabulary = engine_.model().spec.vocabulary](std::span<const float> rows) {
                for (; !rows.empty(); rows = rows.subspan(vocabulary)) {
                    // The rows start over if the step is tried again with more memory.
                    if (const int node = chunk[row++ % chunk.size()]; isWanted_[node]) {
                        isWanted_[node] = false;
                        onLogits(node, rows.first(vocabulary));
                    }
                }
            };
        }
        const Feed feed{&sequence, ids};
        return faultOf(engine_.step({&feed, 1}, Sampling::Skip, probe).front());
    }

    Engine& engine_;
    const TextTree& tree_;
    int slotLimit_;
    BlindAttention blindAttention_;
    std::vector<bool> isWanted_;
    std::multimap<int, int> children_;  // those on the way to a wanted node
    std::vector<int> path_;             // the text that is being played
};

}  // namespace

std::optional<Fault> playTexts(Engine& engine, const TextTree& tree, std::span<const int> nodes,
                               const PlaySettings& settings, const NodeLogitsCallback& onLogits,
                               const std::stop_token& stop) {
    const std::lock_guard turn(engine.turns());
    std::shared_ptr<Sequence> sequence;
    try {
        sequence = engine.makeGuestSequence();
    } catch (const DeviceFailure& failure) {
        throw Error("{} cannot hold another sequence. {}", failure.device, failure.what());
    }
    sequence->expectLength(settings.lengthTokens);
    return TextPlayer(engine, tree, nodes, settings).play(*sequence, onLogits, stop);
}

}  // namespace kvscope
