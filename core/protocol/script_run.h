// What the Python recorder saw of a script's Transformers models. docs/kvrec.md describes the file and each field.
#pragma once

#include "protocol/diagnoses.h"

namespace kvscope {

struct RecordedWeight {
    std::string name;   // as in the model's own named_parameters, without a wrapper's prefix
    std::string dtype;  // "bfloat16"
    std::vector<std::int64_t> shape;
    std::optional<std::array<std::uint64_t, 2>> digest;  // empty if the values were packed or not in memory
};

// A table of RoPE's frequencies, as it was in memory.
struct RecordedRope {
    std::string name;  // "model.rotary_emb.inv_freq"
    std::vector<double> frequencies;
};

// A model in one state. It is recorded again if its config, its adapters or its weights change.
struct RecordedModel {
    std::string className;
    std::string source;   // an absolute path or a hub id; empty if the script made the model from a config
    std::string adapter;  // the same for the one active LoRA adapter; empty if none is active
    bool hasUnsavedAdapter = false;
    bool isAdapterMerged = false;  // the adapter has been added into the weights
    Precision precision = Precision::Fp32;
    std::string quantisation;  // "bitsandbytes", or empty
    std::string device;
    std::string attention;  // "sdpa"
    int embeddingRows = 0;
    std::string config;  // the effective config, as JSON
    std::vector<RecordedRope> ropes;
    std::vector<RecordedWeight> weights;
};

// The special tokens that the script's tokenizers, configs and calls of `generate` named, each without repeats.
struct RecordedTokens {
    std::vector<TokenId> pad;
    std::vector<TokenId> bos;
    std::vector<TokenId> eos;
};

struct RecordedLayer {
    int length = 0;          // the tokens that it has been given, also those that a window has dropped
    int capacity = noValue;  // its slots, if their number is fixed
    int windowTokens = 0;    // 0 unless it drops old tokens by design

    bool operator==(const RecordedLayer&) const = default;
};

struct RecordedCache {
    std::string className;
    int length = 0;
    std::vector<RecordedLayer> layers;
};

// The earlier call that last wrote to a cache.
struct CacheOrigin {
    int call = 0;
    std::vector<int> rows;  // for each row of this call, the row of that one which it continues
};

struct RecordedRow {
    std::vector<TokenId> ids;           // one for each of the call's columns; empty if it was given embeddings
    std::vector<int> positions;         // as the model used them, whether the script gave them or not
    std::vector<PositionRange> hidden;  // the slots that the attention mask hides, in rising order
    std::vector<TokenId> assumed;  // the ids that `generate` skipped because it took the cache to hold them; or empty
};

// The likeliest tokens after one column of one row.
struct RecordedLogits {
    int row = 0;
    int column = 0;
    float logSumExp = 0;
    float entropy = 0;
    std::vector<TokenId> ids;  // the likeliest first; empty if the logits were not finite
    std::vector<float> logits;
};

struct RecordedResult {
    double seconds = 0;
    int vocabulary = 0;
    std::optional<RecordedCache> cache;  // after the call
    std::vector<RecordedLogits> logits;  // by row and then by column; not every column has any
};

struct RecordedProcessor {
    std::string name;
    std::vector<std::int64_t> shape;  // of the scores that it returned
    std::vector<int> allowed;         // for each row, the scores that are neither NaN nor minus infinity
};

// One forward call.
struct RecordedCall {
    enum class Via { Forward, Generate };

    int model = 0;  // index into ScriptRun::models
    Via via = Via::Forward;
    std::string line;  // "chat.py:12"
    Precision precision = Precision::Fp32;
    bool isTraining = false;
    int columns = 0;                     // at least 1
    std::vector<RecordedRow> rows;       // at least one
    int firstSlot = 0;                   // where the first column's keys go
    bool givesPositions = false;         // the caller passed position_ids
    std::optional<int> cachePosition;    // the first element of cache_position, if the caller passed one
    std::optional<int> maskLength;       // empty if the caller passed no attention mask
    std::optional<RecordedCache> cache;  // before the call; empty if the caller passed none
    std::optional<CacheOrigin> origin;   // empty if the cache is empty, or was filled out of the recorder's sight
    std::string opaque;                  // why the call cannot be replayed, as in "it was given images"; or empty

    std::optional<RecordedResult> result;       // empty if the call has not returned
    std::vector<RecordedProcessor> processors;  // in the order in which they ran on its logits
    std::vector<TokenId> chosen;                // for each row, if `generate` chose a token
};

struct RecordedError {
    enum class Stage { Forward, Processor, Generate, Script };

    Stage stage = Stage::Script;
    int calls = 0;          // how many calls had begun. Under Forward, it is the last of those that failed
    std::string processor;  // under Processor, its name
    std::string exception;  // "IndexError"
    std::string message;
    std::string line;
    int spentCacheTokens = 0;  // under Generate, the length of a cache that left none of the prompt to feed; or 0
};

// Its reader has checked every index in it, but not the token ids and the positions, which may be the mistake.
struct ScriptRun {
    std::filesystem::path file;
    std::string created;
    std::string script;
    std::string torchVersion;
    std::string transformersVersion;
    std::vector<RecordedModel> models;
    RecordedTokens tokens;
    std::vector<std::shared_ptr<const RecordedCall>> calls;  // shared, so that a growing run is cheap to copy
    std::vector<RecordedError> errors;
    bool hasEnded = false;  // false while the script runs, and if it was killed
};

// One slot of a row's cache, as a call saw it.
struct RowSlot {
    TokenId id = noValue;
    int position = noValue;
    bool isHidden = false;  // by that call's mask
    int call = noValue;     // these three say who fed the token in, and are noValue if that was not recorded
    int row = noValue;
    int column = noValue;
};

// Calls of other models, such as a draft model's, may lie between two calls of one loop.
inline constexpr int mostInterleavedCalls = 16;

// Null if the call has not returned, or has no logits there.
const RecordedLogits* recordedLogitsAt(const RecordedCall& call, int row, int column);

// The first layer whose fixed slots end before the call's last column.
std::optional<int> overflowingLayerOf(const RecordedCall& call);

// The slots from 0 to the call's last column.
std::vector<RowSlot> slotsOf(const ScriptRun& run, int call, int row);

}  // namespace kvscope
