#include "explain/model_replay.h"

#include "diagnose/distribution_distance.h"
#include "engine/logprobs.h"
#include "error.h"
#include "explain/text_player.h"

#include <cmath>

namespace kvscope {
namespace {

// A tokenizer only gives the tokens their labels, so one that cannot be read does not stop the replay.
Model openForReplay(const ReplaySettings& settings) {
    const auto open = [&settings](ModelParts parts) {
        return openModel(settings.model, parts, {.adapter = settings.options.adapter}, settings.onProgress,
                         settings.stop);
    };
    try {
        return open(ModelParts::Tokenizer);
    } catch (const Error&) {
        return open(ModelParts::Weights);
    }
}

// `ours` has a logit for each token of the files' model, to which a script may have added a few.
void measure(const RecordedLogits& theirs, std::span<const float> ours, double logSum, ComparedLogits& compared) {
    std::vector<float> theirLogprobs;
    std::vector<float> ourLogprobs;
    for (std::size_t rank = 0; rank < theirs.ids.size(); ++rank) {
        const bool isOurs = theirs.ids[rank] < std::ssize(ours);
        compared.logprobs.push_back(isOurs ? static_cast<float>(ours[theirs.ids[rank]] - logSum) : -INFINITY);
        if (isOurs) {
            theirLogprobs.push_back(theirs.logits[rank] - theirs.logSumExp);
            ourLogprobs.push_back(compared.logprobs.back());
        }
    }
    compared.distance = ourLogprobs.empty() ? INFINITY : distanceBetween(theirLogprobs, ourLogprobs);
}

}  // namespace

ModelReplay::ModelReplay(ReplaySettings settings, const TextTree& tree, int longestTextTokens)
    : settings_(std::move(settings)), tree_(tree), files_(openForReplay(settings_)), isRunnable_(tree.size()) {
    const ModelSpec& spec = files_.spec;
    int& context = settings_.options.contextTokens;
    context = context > 0 ? context : std::max(longestTextTokens, pageTokens);
    context = spec.learnedPositions ? std::min(context, spec.maxContextTokens) : context;
    settings_.options.cache = CacheMode::Full;  // so that a text can be rewound past a window
    for (int index = 0; index < tree.size(); ++index) {
        const TextTree::Node& node = tree[index];
        const bool hasPosition =
            !spec.learnedPositions || (node.position >= 0 && node.position < spec.maxContextTokens);
        isRunnable_[index] = (node.parent == emptyText || isRunnable_[node.parent]) && node.depth < context &&
                             node.id >= 0 && node.id < spec.vocabulary && hasPosition;
    }
}

const ModelSummary& ModelReplay::use(const ModelSpec& spec) {
    engine_.reset();
    Model model = openModel(files_.source, ModelParts::Weights, {.adapter = files_.adapterSource}, {}, settings_.stop);
    model.spec = spec;
    model.weights = checkWeights(model.spec, *model.tensors);
    if (!spec.learnedPositions) {  // Transformers lets a text grow past what the model was trained for
        model.spec.maxContextTokens = std::max(spec.maxContextTokens, settings_.options.contextTokens);
    }
    engine_ = std::make_unique<Engine>(std::move(model), settings_.options, settings_.onProgress, settings_.stop);
    return engine_->summary();
}

std::vector<ComparedLogits> ModelReplay::compare(std::span<const LogitsCheck> checks, Reading reading,
                                                 BlindResult blindResult) {
    const double tolerance = settings_.tolerance.value_or(distanceToleranceOf(settings_.precision, engine_->summary()));
    const int longestShort = longestShortRopeSequence(engine_->model().spec);
    std::vector<ComparedLogits> compared(checks.size());
    for (const bool isLong : {false, true}) {
        std::multimap<int, std::size_t> checksAt;
        std::vector<int> nodes;
        for (std::size_t index = 0; index < checks.size(); ++index) {
            if ((checks[index].lengthTokens > longestShort) == isLong) {
                nodes.push_back(checks[index].token->text.*reading);
                checksAt.emplace(nodes.back(), index);
            }
        }
        const auto onLogits = [&](int node, std::span<const float> logits) {
            const double logSum = logSumExpOf(logits);
            const std::vector<ScoredToken> top = likeliestTokensOf(files_, logits, logSum, topCandidateCount);
            for (auto [entry, end] = checksAt.equal_range(node); entry != end; ++entry) {
                const LogitsCheck& check = checks[entry->second];
                compared[entry->second] = {.place = check.token->place, .tolerance = tolerance, .top = top};
                measure(*check.logits, logits, logSum, compared[entry->second]);
            }
        };
        const PlaySettings play{.lengthTokens = isLong ? INT32_MAX : 0, .blindResult = blindResult};
        if (const auto fault = playTexts(*engine_, tree_, nodes, play, onLogits, settings_.stop)) {
            throw Error("KVScope's own run met the fault {}. {}", nameOf(fault->kind), fault->message);
        }
    }
    return compared;
}

std::optional<std::size_t> ModelReplay::firstDivergenceOf(std::span<const ComparedLogits> compared) const {
    std::map<int, std::vector<std::size_t>> rows;
    for (std::size_t index = 0; index < compared.size(); ++index) {
        rows[compared[index].place.row].push_back(index);
    }
    std::optional<std::size_t> first;
    for (const auto& [row, indices] : rows) {
        std::vector<double> distances;
        std::ranges::transform(indices, std::back_inserter(distances),
                               [compared](std::size_t index) { return compared[index].distance; });
        if (const auto found = firstDivergenceIn(distances, compared.front().tolerance, engine_->summary())) {
            first = std::min(first.value_or(indices[*found]), indices[*found]);
        }
    }
    return first;
}

std::optional<Fault> ModelReplay::faultOf(const TextTree& tree, int text, int slotLimit) {
    const auto ignore = [](int /*node*/, std::span<const float> /*logits*/) {};
    return playTexts(*engine_, tree, {&text, 1}, {tree.lengthOf(text), slotLimit}, ignore, settings_.stop);
}

}  // namespace kvscope
