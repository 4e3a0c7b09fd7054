#include "grammar/grammar.h"

#include "grammar/interruptible.h"
#include "grammar/matcher.h"

#include <algorithm>
#include <list>
#include <mutex>

namespace kvscope {
namespace {

using grammar::longestCompilation;
using grammar::Opening;

constexpr std::size_t keptGrammars = 16;
constexpr std::size_t largeGrammarBytes = 32'000;

xgrammar::GrammarCompiler compilerFor(const std::vector<std::string>& texts) {
    // KVScope handles the end tokens itself, so that XGrammar's matcher never terminates.
    const xgrammar::TokenizerInfo tokens(texts, xgrammar::VocabType::RAW, std::nullopt, std::vector<std::int32_t>());
    // Dynamic compilation computes a grammar position's mask when an answer first reaches it. Computing all masks in
    // advance can take minutes, and cannot be cancelled.
    return {tokens, /*max_threads=*/1, /*cache_enabled=*/false, /*max_memory_bytes=*/-1,
            /*enable_dynamic_compilation=*/true};
}

}  // namespace

struct GrammarCompiler::State {
    AnswerFormat format;
    int logits;
    std::vector<TokenId> endTokens;
    std::shared_ptr<const grammar::Vocabulary> vocabulary;
    std::optional<xgrammar::GrammarCompiler> compiler;
    std::once_flag compilerMade;
    std::mutex recentMutex;
    std::list<grammar::Compiled> recent;  // most recent first

    std::optional<grammar::Compiled> findRecent(const Constraint& constraint) {
        const std::lock_guard lock(recentMutex);
        const auto known = std::ranges::find_if(recent, [&](const grammar::Compiled& each) {
            return each.constraint.kind == constraint.kind && each.constraint.text == constraint.text;
        });
        if (known == recent.end()) {
            return std::nullopt;
        }
        recent.splice(recent.begin(), recent, known);
        known->constraint.source = constraint.source;
        return *known;
    }

    grammar::Compiled compile(const Constraint& constraint, const std::stop_token& stop) {
        const grammar::Translation translation = grammar::translate(constraint, stop);
        if (translation.check.error) {
            throw Error("{}", translation.check.error->message);
        }
        std::call_once(compilerMade, [this] {
            vocabulary = std::make_shared<grammar::Vocabulary>(format, logits, endTokens);
            compiler = compilerFor(vocabulary->texts);
        });
        std::vector<std::string> warnings;
        warnings.reserve(translation.check.warnings.size());
        for (const ConstraintProblem& warning : translation.check.warnings) {
            warnings.push_back(warning.message.substr(constraint.source.size()));
        }
        std::optional<xgrammar::CompiledGrammar> compiled;
        try {
            // Parsing stays on this thread: it is quick, and uses static tables that a detached thread could outlive.
            compiled = grammar::runInterruptibly(
                [ownCompiler = *compiler, parsed = xgrammar::Grammar::FromEBNF(translation.ebnf)]() mutable {
                    return ownCompiler.CompileGrammar(parsed);
                },
                longestCompilation, stop);
        } catch (const std::runtime_error& error) {
            throw Error("{}: XGrammar could not compile it ({:.200}). Simplify it.", constraint.source, error.what());
        }
        if (!compiled) {
            throw Error("{}: it is too complex: compiling it takes more than {} seconds. Simplify it.",
                        constraint.source, longestCompilation.count());
        }
        return {constraint, *compiled, std::move(warnings), translation.findViolation,
                translation.ebnf.size() > largeGrammarBytes};
    }
};

GrammarCompiler::GrammarCompiler(const AnswerFormat& format, int logits, std::span<const TokenId> endTokens)
    : state_(new State{format, logits, {endTokens.begin(), endTokens.end()}}) {}

GrammarCompiler::~GrammarCompiler() = default;

StartedMatcher GrammarCompiler::start(const Constraint& constraint, std::span<const TokenId> prompt,
                                      const std::stop_token& stop, bool dropsLeadingSpace) {
    std::optional<grammar::Compiled> compiled = state_->findRecent(constraint);
    if (!compiled) {
        compiled = state_->compile(constraint, stop);
        const std::lock_guard lock(state_->recentMutex);
        state_->recent.push_front(*compiled);
        if (state_->recent.size() > keptGrammars) {
            state_->recent.pop_back();
        }
    }
    throwIfCancelled(stop);

    StartedMatcher started{grammar::makeMatcher(*compiled, state_->vocabulary, prompt,
                                                dropsLeadingSpace ? Opening::DroppedSpace : Opening::Nothing, stop)};
    for (const std::string& warning : compiled->warnings) {
        started.warnings.push_back(constraint.source + warning);
    }
    return started;
}

ConstraintCheck checkConstraint(const Constraint& constraint, const std::stop_token& stop) {
    return grammar::translate(constraint, stop).check;
}

}  // namespace kvscope
