// What an inspection can ask about one token's step, and what it returns.
#pragma once

#include "protocol/fault.h"
#include "protocol/step_record.h"

#include <map>
#include <set>

namespace kvscope {

// A layer that does not attend has neither attention nor norms, and is left out of those findings.
struct InspectionWants {
    std::set<int> attention;         // the layers whose every head is wanted
    bool attentionMeans = false;     // the mean over the heads, for every layer
    std::set<int> norms;             // the layers whose keys' and values' norms are wanted
    bool lens = false;               // what each layer would predict
    bool prediction = false;         // what the whole model predicts
    bool promptPredictions = false;  // a prediction for each prompt token after the first, computed afresh
    bool cacheCheck = false;
    bool experts = false;  // those that the token is routed to

    bool operator==(const InspectionWants&) const = default;
};

struct InspectionRequest {
    std::vector<TokenId> tokens;  // tokens after `position` are not fed in; the first of them is the one to predict
    int promptTokens = 0;
    int position = 0;  // the position of the token to inspect
    InspectionWants wants;
};

// The token's attention weights in one layer. Index 0 is position `first`, and the last index is the token's own.
struct LayerAttention {
    int first = 0;
    std::vector<float> mean;                // over the heads
    std::vector<std::vector<float>> heads;  // each sums to 1 with its sink; empty if only the mean was wanted

    // The share of the softmax that goes to the sink, and so to no position. These are empty without sinks.
    std::optional<float> meanSink;
    std::vector<float> sinks;  // by head
};

// The Euclidean norms of each position's cached keys and values, over all KV heads. Indexed like LayerAttention.
struct LayerNorms {
    int first = 0;
    std::vector<float> keys;
    std::vector<float> values;
};

// The model's own softmax for the next token.
struct Prediction {
    std::vector<ScoredToken> top;       // the most likely first
    float entropy = 0;                  // nats
    std::optional<ScoredToken> actual;  // the token that does come next, if the text goes on
    int rank = 0;                       // the rank of `actual`; 1 is the most likely
};

// A layer's output, sent through the final norm and the head as if it were the last layer's.
struct LensLayer {
    Prediction prediction;
    float residualNorm = 0;
};

// Each difference is ‖through the cache − recomputed‖ / ‖recomputed‖.
struct LayerDifference {
    double output = 0;            // of the token's residual stream after this layer
    double slot = 0;              // of the keys and values at `position`, the attended position where it is largest
    int position = noValue;       // it stays unset in a layer that does not attend
    std::optional<double> state;  // of the recurrent state after the cached tokens, in the part where it is largest
};

struct CacheCheck {
    std::vector<LayerDifference> layers;
    int position = 0;
    int cachedTokens = 0;  // this many positions came from the cache; the rest had been released and were not checked
    bool isExact = false;  // on the CPU any difference is an error; a GPU rounds differently from batch to batch
    std::optional<int> firstBadLayer;
};

// A field that the request did not ask for is empty.
struct Findings {
    std::map<int, LayerAttention> attention;  // by layer
    std::map<int, LayerNorms> norms;
    std::vector<LensLayer> lens;
    std::optional<Prediction> prediction;
    std::vector<Prediction> promptPredictions;  // element p is made at position p, and is about the token at p + 1
    std::optional<CacheCheck> cacheCheck;
    ExpertRoutes experts;
    std::optional<Fault> fault;  // if this is set, every other field is empty
};

// The first layer whose difference is more than rounding explains.
std::optional<int> firstBadLayerOf(const CacheCheck& check);

// Sums up the check for the user in a few sentences.
std::string verdictOf(const CacheCheck& check);

}  // namespace kvscope
