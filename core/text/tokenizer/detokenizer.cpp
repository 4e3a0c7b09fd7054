#include "text/tokenizer/detokenizer.h"

#include "text/tokenizer/characters.h"
#include "utf8.h"

#include <fmt/format.h>

namespace kvscope {
namespace {

void strip(std::string& token, const Detokenizer::Strip& step) {
    std::string_view kept = token;
    for (std::size_t count = 0; count < step.leading && kept.starts_with(step.character); ++count) {
        kept.remove_prefix(step.character.size());
    }
    for (std::size_t count = 0; count < step.trailing && kept.ends_with(step.character); ++count) {
        kept.remove_suffix(step.character.size());
    }
    token = std::string(kept);
}

// Runs a step over the tokens of a whole text, each of which stays valid UTF-8.
struct TextStepRunner {
    std::vector<std::string>& tokens;
    std::size_t spareBytes;  // how much the text may grow

    void operator()(const Detokenizer::Replace& step) {
        for (std::string& token : tokens) {
            const std::size_t limitBytes = token.size() + spareBytes;
            token = step.pattern.replaceAll(token, step.content, limitBytes);
            spareBytes = limitBytes - std::min(token.size(), limitBytes);
        }
    }

    void operator()(const Detokenizer::Strip& step) {
        for (std::string& token : tokens) {
            strip(token, step);
        }
    }

    void operator()(const Detokenizer::Metaspace& step) {
        for (std::string& token : tokens) {
            const bool drop = step.dropInFirstToken && &token == tokens.data();
            token = step.symbol.replaceAll(token, drop ? "" : " ", token.size());
        }
    }

    void operator()(const Detokenizer::Fuse& step) { tokens = {fmt::format("{}", fmt::join(tokens, step.separator))}; }

    // One invalid byte makes its whole run of byte tokens invalid.
    void operator()(Detokenizer::ByteFallback) {
        std::vector<std::string> output;
        std::string run;
        const auto endRun = [&] {
            if (findInvalidUtf8(run)) {
                output.insert(output.end(), run.size(), std::string(replacementCharacter));
            } else if (!run.empty()) {
                output.push_back(run);
            }
            run.clear();
        };
        for (std::string& token : tokens) {
            if (const auto byte = byteOfTokenName(token)) {
                run += *byte;
            } else {
                endRun();
                output.push_back(std::move(token));
            }
        }
        endRun();
        tokens = std::move(output);
    }

    void operator()(Detokenizer::ByteLevel) {
        std::string bytes;
        for (const std::string& token : tokens) {
            bytes += bytesOfByteLevelToken(token).value_or(token);
        }
        tokens = {repairUtf8(bytes)};
    }
};

// Runs a step over one token that has others on both sides.
struct TokenStepRunner {
    std::string token;
    std::size_t limitBytes;
    bool fused = false;  // the ends of the text are no longer the ends of the token

    // Part of a character matches no pattern.
    void replace(const Pattern& pattern, std::string_view content) {
        if (!findInvalidUtf8(token)) {
            token = pattern.replaceAll(token, content, limitBytes);
        }
    }

    void operator()(const Detokenizer::Replace& step) { replace(step.pattern, step.content); }
    void operator()(const Detokenizer::Metaspace& step) { replace(step.symbol, " "); }

    void operator()(const Detokenizer::Strip& step) {
        if (!fused) {
            strip(token, step);
        }
    }

    void operator()(const Detokenizer::Fuse& step) {
        token.insert(0, step.separator);
        fused = true;
    }

    void operator()(Detokenizer::ByteFallback) {
        if (const auto byte = byteOfTokenName(token)) {
            token = *byte;
        }
    }

    void operator()(Detokenizer::ByteLevel) {
        if (!findInvalidUtf8(token)) {
            token = bytesOfByteLevelToken(token).value_or(token);
        }
        fused = true;
    }
};

std::size_t totalBytes(const std::vector<std::string>& tokens) {
    std::size_t bytes = 0;
    for (const std::string& token : tokens) {
        bytes += token.size();
    }
    return bytes;
}

}  // namespace

std::string Detokenizer::decode(std::vector<std::string> tokens) const {
    TextStepRunner runner{tokens, growthLimitBytes(totalBytes(tokens))};
    for (const Step& step : steps) {
        std::visit(runner, step);
    }
    return fmt::format("{}", fmt::join(tokens, ""));
}

std::string Detokenizer::bytesOf(std::string_view token) const {
    // This runs for a whole vocabulary, so a token gets far less room to grow than a text.
    TokenStepRunner runner{std::string(token), 4 * token.size() + 64};
    for (const Step& step : steps) {
        std::visit(runner, step);
    }
    return std::move(runner.token);
}

}  // namespace kvscope
