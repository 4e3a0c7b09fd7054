// Follows an answer through its thinking block and then through XGrammar's form of its constraint.
#pragma once

#include "grammar/grammar.h"
#include "grammar/thinking.h"
#include "grammar/translation.h"

#include <xgrammar/compiler.h>

#include <chrono>

namespace kvscope::grammar {

// For XGrammar to compile a grammar, and again for it to work out one mask.
inline constexpr std::chrono::seconds longestCompilation(30);

// One of XGrammar's tokens that spells one of the model's, with stand-ins for its escapes.
struct Twin {
    int index = 0;
    TokenId token = 0;
};

// What matchers know of a model's tokens. They share it, and may outlive their compiler.
struct Vocabulary {
    Vocabulary(const AnswerFormat& format, int logitCount, std::span<const TokenId> ends);

    int logits;

    // XGrammar's tokens: what each logit's token adds to an answer's text, and then the twins. It never allows one
    // that adds nothing.
    std::vector<std::string> texts;

    std::vector<Twin> twins;
    std::vector<Twin> twinsAfterBackslash;
    std::vector<TokenId> withStandIns;  // they hold such a byte themselves
    std::vector<TokenId> partsOfCodes;  // they may lie inside a \uXXXX
    std::vector<TokenId> withMarkerStandIns;
    int firstMarkerStandIn = 0;  // the index in `texts` of the first of markerStandIns
    std::vector<TokenId> endTokens;
    Thinking thinking;
};

struct Compiled {
    std::string source;  // names it in messages
    xgrammar::CompiledGrammar grammar;
    std::vector<std::string> warnings;  // each without the source, with which it starts
    AnswerCheck findViolation;
    bool isLarge = false;  // a mask may take so long that it is worth a thread, which can be left to it
    bool isJson = false;   // its counted strings have stand-ins for escapes
    std::vector<std::optional<TokenId>> markers;  // only of tool calls: the token for each of markerStandIns
};

std::unique_ptr<TokenMatcher> makeMatcher(const Compiled& compiled, std::shared_ptr<const Vocabulary> vocabulary,
                                          Preamble preamble, Opening opening, std::stop_token stop);

// See CallGrammar::takeOver.
std::unique_ptr<TokenMatcher> makeMatcherInsideCall(const Compiled& compiled,
                                                    const std::shared_ptr<const Vocabulary>& vocabulary,
                                                    const std::string& written, std::stop_token stop);

}  // namespace kvscope::grammar
