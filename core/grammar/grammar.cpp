#include "grammar/grammar.h"

#include "grammar/call_translation.h"
#include "grammar/combined_matchers.h"
#include "grammar/interruptible.h"
#include "grammar/matcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <thread>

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

std::string keyOfTools(const OfferedTools& offered) {
    std::string key = fmt::format("calls {} {}", fmt::ptr(offered.format.rules), offered.allowsSeveral);
    for (const Tool& tool : offered.tools) {
        key += fmt::format(" {:?}{}", tool.name, tool.schema);
    }
    return key;
}

}  // namespace

// A value that the first thread to ask for it makes, while the others wait. If that thread fails, the next one tries.
template <typename Value>
class MadeOnce {
public:
    template <typename Make>
    const Value& get(const std::stop_token& stop, const Make& make) {
        std::unique_lock lock(mutex_, std::defer_lock);
        while (!lock.try_lock()) {
            throwIfCancelled(stop);
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
        if (!value_) {
            value_.emplace(make());
        }
        return *value_;
    }

private:
    std::mutex mutex_;
    std::optional<Value> value_;
};

struct CachedGrammar {
    std::string key;
    MadeOnce<grammar::Translation> translation;  // only of tool calls, which are compiled later
    MadeOnce<grammar::Compiled> compiled;
};

struct GrammarCompiler::State {
    AnswerFormat format;
    int logits;
    std::vector<TokenId> endTokens;
    std::shared_ptr<const grammar::Vocabulary> vocabulary;
    std::optional<xgrammar::GrammarCompiler> compiler;
    std::once_flag compilerMade;
    std::mutex recentMutex;
    std::list<std::shared_ptr<CachedGrammar>> recent;  // most recent first

    std::shared_ptr<CachedGrammar> cached(std::string key) {
        const std::lock_guard lock(recentMutex);
        if (const auto known = std::ranges::find(recent, key, &CachedGrammar::key); known != recent.end()) {
            recent.splice(recent.begin(), recent, known);
        } else {
            recent.emplace_front(std::make_shared<CachedGrammar>())->key = std::move(key);
            recent.resize(std::min(recent.size(), keptGrammars));
        }
        return recent.front();
    }

    grammar::Compiled compile(const grammar::Translation& translation, const std::string& source,
                              const std::stop_token& stop) {
        std::call_once(compilerMade, [this] {
            vocabulary = std::make_shared<grammar::Vocabulary>(format, logits, endTokens);
            compiler = compilerFor(vocabulary->texts);
        });
        std::optional<xgrammar::CompiledGrammar> compiled;
        try {
            // Parsing stays on this thread: it is quick, and uses static tables that a detached thread could outlive.
            compiled = grammar::runInterruptibly(
                [ownCompiler = *compiler, parsed = xgrammar::Grammar::FromEBNF(translation.ebnf)]() mutable {
                    return ownCompiler.CompileGrammar(parsed);
                },
                longestCompilation, stop);
        } catch (const std::runtime_error& error) {
            throw Error("{}: XGrammar could not compile it ({:.200}). Simplify it.", source, error.what());
        }
        if (!compiled) {
            throw Error("{}: it is too complex: compiling it takes more than {} seconds. Simplify it.", source,
                        longestCompilation.count());
        }
        return {.source = source,
                .grammar = *compiled,
                .findViolation = translation.findViolation,
                .isLarge = translation.ebnf.size() > largeGrammarBytes};
    }

    grammar::Compiled compile(const Constraint& constraint, const std::stop_token& stop) {
        const grammar::Translation translation = grammar::translate(constraint, stop);
        if (translation.check.error) {
            throw Error("{}", translation.check.error->message);
        }
        grammar::Compiled compiled = compile(translation, constraint.source, stop);
        compiled.isJson = constraint.kind == Constraint::Kind::JsonSchema;
        for (const ConstraintProblem& warning : translation.check.warnings) {
            compiled.warnings.push_back(warning.message.substr(constraint.source.size()));
        }
        return compiled;
    }
};

struct CallGrammar::Parts {
    const grammar::Compiled& compiled() const {
        return entry->compiled.get(stop, [this] {
            grammar::Compiled made = state->compile(*translation, "The grammar of the tools", stop);
            made.isJson = format.rules->syntax == ArgumentSyntax::PlainJson;
            made.markers = format.tokens;
            return made;
        });
    }

    std::shared_ptr<GrammarCompiler::State> state;
    std::shared_ptr<CachedGrammar> entry;
    const grammar::Translation* translation = nullptr;  // of the entry
    CallFormat format;
    std::stop_token stop;
};

GrammarCompiler::GrammarCompiler(const AnswerFormat& format, int logits, std::span<const TokenId> endTokens)
    : state_(new State{format, logits, {endTokens.begin(), endTokens.end()}}) {}

StartedMatcher GrammarCompiler::start(const Constraint& constraint, std::span<const TokenId> prompt,
                                      const std::stop_token& stop, bool dropsLeadingSpace) {
    const auto entry = state_->cached(fmt::format("{} {}", static_cast<int>(constraint.kind), constraint.text));
    grammar::Compiled compiled = entry->compiled.get(stop, [&] { return state_->compile(constraint, stop); });
    compiled.source = constraint.source;
    throwIfCancelled(stop);

    StartedMatcher started{grammar::makeMatcher(compiled, state_->vocabulary, {state_->vocabulary->thinking, prompt},
                                                dropsLeadingSpace ? Opening::DroppedSpace : Opening::Nothing, stop)};
    for (const std::string& warning : compiled.warnings) {
        started.warnings.push_back(constraint.source + warning);
    }
    return started;
}

CallGrammar GrammarCompiler::prepareCalls(const OfferedTools& offered, const std::stop_token& stop) {
    const auto entry = state_->cached(keyOfTools(offered));
    const auto& translation = entry->translation.get(stop, [&] { return grammar::translateCalls(offered, stop); });
    CallGrammar calls;
    calls.parts_ = std::make_shared<CallGrammar::Parts>(CallGrammar::Parts{
        .state = state_, .entry = entry, .translation = &translation, .format = offered.format, .stop = stop});
    return calls;
}

std::optional<std::string> CallGrammar::warning() const {
    const std::vector<ConstraintProblem>& warnings = parts_->translation->check.warnings;
    return warnings.empty() ? std::nullopt : std::optional(warnings.front().message);
}

std::unique_ptr<TokenMatcher> CallGrammar::require(std::span<const TokenId> prompt, bool dropsLeadingSpace,
                                                   std::unique_ptr<TokenMatcher> otherwise) const {
    const grammar::Compiled& compiled = parts_->compiled();
    const GrammarCompiler::State& state = *parts_->state;
    auto calls =
        grammar::makeMatcher(compiled, state.vocabulary,
                             {state.vocabulary->thinking, prompt, state.format.tokensOf(parts_->format.rules->header)},
                             dropsLeadingSpace ? Opening::DroppedSpace : Opening::Nothing, parts_->stop);
    return otherwise ? grammar::eitherMatcher(std::move(calls), std::move(otherwise)) : std::move(calls);
}

std::unique_ptr<TokenMatcher> CallGrammar::takeOver(std::string written) const {
    return grammar::deferredMatcher([parts = parts_, written = std::move(written)] {
        const grammar::Compiled& compiled = parts->compiled();
        return grammar::makeMatcherInsideCall(compiled, parts->state->vocabulary, written, parts->stop);
    });
}

ConstraintCheck checkConstraint(const Constraint& constraint, const std::stop_token& stop) {
    return grammar::translate(constraint, stop).check;
}

}  // namespace kvscope
