// What can be asked about one token's step, and what comes back.
#pragma once

#include "protocol/fault.h"
#include "protocol/step_record.h"

#include <map>
#include <set>

namespace kvscope {

struct InspectionWants {
    std::set<int> attention;         // the layers whose every head is wanted
    bool attentionMeans = false;     // of every layer, the mean of its heads
    std::set<int> norms;             // the layers whose keys' and values' norms are wanted
    bool lens = false;               // what each layer would predict
    bool prediction = false;         // what the whole model predicts
    bool promptPredictions = false;  // the same for the prompt's tokens after the first, which are computed afresh
    bool cacheCheck = false;

    bool operator==(const InspectionWants&) const = default;
};

struct InspectionRequest {
    std::vector<TokenId> tokens;  // those after `position` are not fed in; the first of them is the one to be predicted
    int promptTokens = 0;
    int position = 0;  // of the token whose step is looked into
    InspectionWants wants;
};

// How much the token weighed each position in its view. Index 0 is position `first`, and the last is the token's own.
struct LayerAttention {
    int first = 0;
    std::vector<float> mean;                // over the heads
    std::vector<std::vector<float>> heads;  // each sums to 1; empty if only the mean was wanted
};

// Euclidean, over all of a slot's heads, as the cache holds them. Indexed as LayerAttention is.
struct LayerNorms {
    int first = 0;
    std::vector<float> keys;
    std::vector<float> values;
};

// The model's own softmax for the next token.
struct Prediction {
    std::vector<ScoredToken> top;       // likeliest first
    float entropy = 0;                  // nats
    std::optional<ScoredToken> actual;  // the token that does come next, if the text goes on
    int rank = 0;                       // of `actual`; 1 is the likeliest
};

// A layer's output, sent through the final norm and the head as if it were the last layer's.
struct LensLayer {
    Prediction prediction;
    float residualNorm = 0;
};

// Each is ‖through the cache − recomputed‖ / ‖recomputed‖.
struct LayerDifference {
    double output = 0;  // of the token's residual stream after this layer
    double slot = 0;    // of the keys and values at `position`, which is the worst in view
    int position = 0;
};

struct CacheCheck {
    std::vector<LayerDifference> layers;
    int position = 0;
    int cachedTokens = 0;  // so many positions came from the cache. It has let go of the rest, which were not checked
    bool isExact = false;  // on the CPU any difference is an error; a GPU rounds differently from batch to batch
    std::optional<int> firstBadLayer;
};

// What was not wanted is empty.
struct Findings {
    std::map<int, LayerAttention> attention;  // by layer
    std::map<int, LayerNorms> norms;
    std::vector<LensLayer> lens;
    std::optional<Prediction> prediction;
    std::vector<Prediction> promptPredictions;  // element p is made at position p, and is about the token at p + 1
    std::optional<CacheCheck> cacheCheck;
    std::optional<Fault> fault;  // then there is nothing else
};

// One or two plain sentences.
std::string verdictOf(const CacheCheck& check);

}  // namespace kvscope
