// A recording of some steps: enough to look at them without the model, and to run them again with it.
#pragma once

#include "protocol/answer.h"
#include "protocol/step_record.h"
#include "step.h"

namespace kvscope {

// The program and the machine that made a capture.
struct Environment {
    std::string version;
    std::string build;  // changes with the compiler and with any source that decides the CPU's numbers
    std::string system;
    std::string processor;
    std::string simdTarget;
    std::string nvidiaDriver;  // empty if there is none
};

struct CapturedSequence {
    std::vector<TokenId> tokens;      // by position: the prompt, then the sampled tokens
    std::vector<std::string> pieces;  // each token's share of the text; valid UTF-8, and empty within a character
    int promptTokens = 0;
    std::optional<int> sharesWith;  // the sequence whose prefix pages this one shared at its start
    SamplerSettings sampler;
    LogitAdjustments adjustments;
};

// The tokens that one sequence fed into a step. Positions before a sequence's first feed were already in its KV cache.
struct CapturedFeed {
    int sequence = 0;
    int position = 0;  // of the first token fed in
    int count = 0;
    SharedStepRecord record;  // null if the feed hit a fault
    bool midPrompt = false;   // a prefill chunk that is not the last, so no token is sampled for this sequence
};

struct CapturedStep {
    bool draws = false;
    std::vector<CapturedFeed> feeds;
};

struct Capture {
    std::string created;  // "2026-01-31T09:30:00Z"
    Environment environment;
    ModelSummary model;  // without its sampling defaults
    CacheMode cache = CacheMode::Hybrid;
    OnFull onFull = OnFull::Stop;
    int chunkTokens = 0;
    std::vector<CapturedSequence> sequences;
    std::vector<CapturedStep> steps;
    std::optional<Fault> fault;
    std::optional<std::string> lab;  // the fault lab's scenario, if the capture comes from one
    std::filesystem::path file;      // where the capture was read from or automatically saved, if anywhere; not stored
};

}  // namespace kvscope
