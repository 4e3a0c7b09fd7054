#include "explain/spec_variants.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <set>

namespace kvscope {
namespace {

constexpr double floatRounding = 1e-4;  // frequencies that were computed in fp32 are at least this close to ours
constexpr double bf16Rounding = 1.0 / 256;
constexpr double smallestFp16 = 6e-8;
constexpr std::array usualRopeBases{1e4, 1e5, 5e5, 1e6};

constexpr const char* deliberateChange = " If the change is deliberate, save the model and give that folder with -m.";

const AttentionSpec* attentionIn(const ModelSpec& spec, std::size_t layer) {
    return layer < spec.layers.size() ? std::get_if<AttentionSpec>(&spec.layers[layer].mixer) : nullptr;
}

ModelSpec withEachAttention(ModelSpec spec, const std::function<void(AttentionSpec&, std::size_t)>& change) {
    for (std::size_t layer = 0; layer < spec.layers.size(); ++layer) {
        if (auto* attention = std::get_if<AttentionSpec>(&spec.layers[layer].mixer)) {
            change(*attention, layer);
            // A layer reads the pages of its source, and so has the same window.
            if (attention->sourceLayer != noValue) {
                attention->windowTokens = spec.layers[attention->sourceLayer].memory().windowTokens;
            }
        }
    }
    return spec;
}

template <typename Number>
bool areNear(std::span<const float> ours, const std::vector<Number>& theirs, double share, double least = 0) {
    return std::ranges::equal(
        ours, theirs, [=](double our, double their) { return std::abs(our - their) <= share * std::abs(our) + least; });
}

bool rotateAlike(const AttentionSpec& left, const AttentionSpec& right) {
    const auto areAlike = [&](RopeRange range) {
        return areNear(inverseFrequencies(left.rope, left.headDim, range),
                       inverseFrequencies(right.rope, right.headDim, range), floatRounding);
    };
    return areAlike(RopeRange::Original) && areAlike(RopeRange::Long) &&
           std::abs(left.rope.attentionFactor - right.rope.attentionFactor) < floatRounding &&
           left.interleavedRope == right.interleavedRope;
}

// A model with two tables has "local" or "sliding" in the name of the one for its sliding layers.
const std::vector<double>* recordedTableFor(const AttentionSpec& attention, const RecordedModel& recorded) {
    const std::size_t pairs = inverseFrequencies(attention.rope, attention.headDim).size();
    const RecordedRope* best = nullptr;
    for (const RecordedRope& rope : recorded.ropes) {
        const bool slides =
            rope.name.find("local") != std::string::npos || rope.name.find("sliding") != std::string::npos;
        if (pairs > 0 && rope.frequencies.size() == pairs) {
            best = &rope;
            if (slides == (attention.windowTokens > 0)) {
                break;
            }
        }
    }
    return best != nullptr ? &best->frequencies : nullptr;
}

void adoptFrequencies(AttentionSpec& attention, const std::vector<double>& theirs) {
    const std::vector<float> ours = inverseFrequencies(attention.rope, attention.headDim);
    attention.rope.divisors.resize(std::max(ours.size(), attention.rope.divisors.size()), 1);
    for (std::size_t pair = 0; pair < ours.size(); ++pair) {
        attention.rope.divisors[pair] *= ours[pair] != 0 ? ours[pair] / theirs[pair] : 1;
    }
}

std::string wordsForWindow(int windowTokens) {
    return windowTokens > 0 ? fmt::format("a window of {} tokens", windowTokens) : "no window";
}

std::string wordsForRope(const RopeSpec& rope) {
    constexpr std::array scalings{"", "no", "linear", "Llama 3's", "YaRN", "LongRoPE"};
    if (rope.kind == RopeSpec::Kind::None) {
        return "no RoPE";
    }
    return fmt::format("a base of {} with {} scaling{}", rope.theta, scalings.at(static_cast<std::size_t>(rope.kind)),
                       rope.factor != 1 ? fmt::format(" by {}", rope.factor) : "");
}

class VariantList {
public:
    explicit VariantList(const ModelSpec& files) : files_(files) {}

    // Each of these leaves out a spec that is the same as the files'. `subject` is who has the mistake.
    void addWindow(ModelSpec spec, std::string_view subject, std::string_view hint) {
        const auto edge = firstWindowEdgeBetween(files_, spec);
        if (!edge) {
            return;
        }
        const int right = files_.layers[edge->layer].memory().windowTokens;
        const int wrong = spec.layers[edge->layer].memory().windowTokens;
        variants_.push_back({Cause::WrongWindow, std::move(spec),
                             fmt::format("{} gives layer {} {}, where the model's files give it {}.", subject,
                                         edge->layer, wordsForWindow(wrong), wordsForWindow(right)),
                             fmt::format("Layer {} must have {}. {}", edge->layer, wordsForWindow(right), hint)});
    }

    void addRope(ModelSpec spec, std::string_view subject, std::string_view hint, std::string_view what = {}) {
        for (std::size_t layer = 0; layer < spec.layers.size(); ++layer) {
            const AttentionSpec* right = attentionIn(files_, layer);
            if (const AttentionSpec* wrong = attentionIn(spec, layer); right && !rotateAlike(*right, *wrong)) {
                const std::string mistake =
                    fmt::format("{} gives layer {} {}, where the model's files give it {}.", subject, layer,
                                what.empty() ? wordsForRope(wrong->rope) : what, wordsForRope(right->rope));
                const std::string remedy =
                    fmt::format("Layer {} must have {}. {}", layer, wordsForRope(right->rope), hint);
                variants_.push_back({Cause::WrongRope, std::move(spec), mistake, remedy});
                return;
            }
        }
    }

    std::vector<SpecVariant> take() { return std::move(variants_); }

private:
    const ModelSpec& files_;
    std::vector<SpecVariant> variants_;
};

void addVariantsOfConfig(VariantList& list, const ModelSpec& files, const ModelSpec& config) {
    const auto copyWindow = [&config](AttentionSpec& attention, std::size_t layer) {
        if (const AttentionSpec* theirs = attentionIn(config, layer)) {
            attention.windowTokens = theirs->windowTokens;
        }
    };
    const auto copyRope = [&config](AttentionSpec& attention, std::size_t layer) {
        if (const AttentionSpec* theirs = attentionIn(config, layer); theirs && theirs->headDim == attention.headDim) {
            attention.rope = theirs->rope;
        }
    };
    const std::string windowHint =
        std::string("Leave `sliding_window` and `layer_types` as config.json has them.") + deliberateChange;
    const std::string ropeHint =
        std::string("Leave `rope_theta`, `rope_scaling` and `rope_parameters` as config.json has them.") +
        deliberateChange;
    constexpr const char* subject = "The script's config";
    list.addWindow(withEachAttention(files, copyWindow), subject, windowHint);
    list.addRope(withEachAttention(files, copyRope), subject, ropeHint);
    if (firstWindowEdgeBetween(files, withEachAttention(files, copyWindow))) {  // a layer's type decides both
        list.addWindow(withEachAttention(withEachAttention(files, copyRope), copyWindow), subject, windowHint);
    }
}

}  // namespace

std::vector<SpecVariant> recordedVariantsOf(const ModelSpec& files, const RecordedModel& recorded,
                                            const ScriptModel& script, const RecordedCall& call) {
    VariantList list(files);
    if (script.spec) {
        addVariantsOfConfig(list, files, *script.spec);
    }
    list.addRope(withEachAttention(files,
                                   [&recorded](AttentionSpec& attention, std::size_t /*layer*/) {
                                       if (const auto* table = recordedTableFor(attention, recorded)) {
                                           adoptFrequencies(attention, *table);
                                       }
                                   }),
                 "The `inv_freq` table in memory", "Do not change `inv_freq` after the model has been loaded.",
                 "other frequencies");
    if (const auto& cache = call.result ? call.result->cache : call.cache) {
        const auto copyWindow = [&cache](AttentionSpec& attention, std::size_t layer) {
            if (layer < cache->layers.size() && cache->layers[layer].windowTokens > 0) {
                attention.windowTokens = cache->layers[layer].windowTokens;
            }
        };
        list.addWindow(
            withEachAttention(files, copyWindow), fmt::format("The script's {}", cache->className),
            "Make the cache from the model's own config, with a `max_cache_len` that covers the whole text.");
    }
    return list.take();
}

std::vector<SpecVariant> guessedVariantsOf(const ModelSpec& files, int depth) {
    constexpr const char* subject = "The script";
    constexpr const char* windowHint = "Check the attention mask, the cache's class, and any patch to attention.";
    constexpr const char* ropeHint = "Check any patch to the rotary embedding, and the version of Transformers.";
    VariantList list(files);
    const auto with = [&files](const std::function<void(AttentionSpec&)>& change) {
        return withEachAttention(files,
                                 [&change](AttentionSpec& attention, std::size_t /*layer*/) { change(attention); });
    };

    // A window first shows at its edge, or in low precision a little later.
    std::set<int> windows{depth, depth - 1, static_cast<int>(std::bit_floor(static_cast<unsigned>(depth)))};
    for (const LayerSpec& layer : files.layers) {
        if (const int own = layer.memory().windowTokens; own > 0) {
            windows.insert({own - 1, own, own + 1});
        }
    }
    const bool isMixed = std::ranges::any_of(files.layers, [](const LayerSpec& layer) {
        return layer.memory().attends() && layer.memory().windowTokens == 0;
    });
    list.addWindow(with([](AttentionSpec& attention) { attention.windowTokens = 0; }), subject, windowHint);
    for (const int window : windows) {
        if (window < 1 || window > depth + 1) {
            continue;
        }
        list.addWindow(with([window](AttentionSpec& own) { own.windowTokens = own.windowTokens > 0 ? window : 0; }),
                       subject, windowHint);
        if (isMixed) {
            list.addWindow(with([window](AttentionSpec& own) { own.windowTokens = window; }), subject, windowHint);
        }
    }

    const auto addRope = [&](const std::function<void(AttentionSpec&)>& change, std::string_view what = {}) {
        const auto ifRotated = [&change](AttentionSpec& attention) {
            if (attention.rope.kind != RopeSpec::Kind::None) {
                change(attention);
            }
        };
        list.addRope(with(ifRotated), subject, ropeHint, what);
    };
    addRope([](AttentionSpec& own) { own.rope = {.theta = own.rope.theta, .unrotatedDim = own.rope.unrotatedDim}; });
    addRope([](AttentionSpec& own) { own.rope = {.kind = RopeSpec::Kind::None}; });
    addRope([](AttentionSpec& own) { own.interleavedRope = !own.interleavedRope; },
            "RoPE with other pairs of elements");
    for (const double base : usualRopeBases) {
        addRope([base](AttentionSpec& own) { own.rope.theta = base; });
    }
    return list.take();
}

std::optional<ModelSpec> withRoundedRope(const ModelSpec& files, const RecordedModel& recorded) {
    bool isRounded = false;
    ModelSpec spec = withEachAttention(files, [&](AttentionSpec& attention, std::size_t /*layer*/) {
        const std::vector<double>* theirs = recordedTableFor(attention, recorded);
        const std::vector<float> ours = inverseFrequencies(attention.rope, attention.headDim);
        if (theirs != nullptr && !areNear(ours, *theirs, floatRounding) &&
            areNear(ours, *theirs, bf16Rounding, smallestFp16)) {
            adoptFrequencies(attention, *theirs);
            isRounded = true;
        }
    });
    return isRounded ? std::optional(std::move(spec)) : std::nullopt;
}

ModelSpec withWindowOfAtMost(ModelSpec spec, int windowTokens) {
    return withEachAttention(std::move(spec), [windowTokens](AttentionSpec& attention, std::size_t /*layer*/) {
        attention.windowTokens =
            attention.windowTokens > 0 ? std::min(attention.windowTokens, windowTokens) : windowTokens;
    });
}

std::optional<WindowEdge> firstWindowEdgeBetween(const ModelSpec& left, const ModelSpec& right) {
    std::optional<WindowEdge> first;
    for (std::size_t layer = 0; layer < std::min(left.layers.size(), right.layers.size()); ++layer) {
        const int one = left.layers[layer].memory().windowTokens;
        const int other = right.layers[layer].memory().windowTokens;
        const int edge = one > 0 && other > 0 ? std::min(one, other) : std::max(one, other);
        if (one != other && (!first || edge < first->position)) {
            first = {edge, static_cast<int>(layer)};
        }
    }
    return first;
}

}  // namespace kvscope
