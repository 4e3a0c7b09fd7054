#include "text/tokenizer/pattern.h"

#include "error.h"
#include "text/tokenizer/regex_dialect.h"
#include "utf8.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <limits>

namespace kvscope {
namespace {

std::string describePcreError(int code) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(code, message.data(), message.size());
    return reinterpret_cast<const char*>(message.data());
}

// The scratch memory for matching in one text.
class Search {
public:
    Search(const pcre2_code* code, std::string_view text) : code_(code), text_(text) {
        if (!data_) {
            throw std::bad_alloc();
        }
    }

    // PCRE2's status: negative if there is no match.
    int findFrom(std::size_t offset) {
        const int status = match(offset);
        if ((status == PCRE2_ERROR_JIT_STACKLIMIT || status == PCRE2_ERROR_MATCHLIMIT) && !context_) {
            raiseLimits();
            return match(offset);
        }
        return status;
    }

    ByteRange found() const {
        const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data_.get());
        return {offsets[0], offsets[1]};
    }

private:
    int match(std::size_t offset) {
        return pcre2_match(code_, reinterpret_cast<PCRE2_SPTR>(text_.data()), text_.size(), offset, PCRE2_NO_UTF_CHECK,
                           data_.get(), context_.get());
    }

    // A well-behaved pattern needs steps and stack in proportion to the text's length. Only a runaway needs more.
    void raiseLimits() {
        const std::size_t steps = 10'000'000 + 64 * text_.size();
        const std::size_t stackBytes = std::min<std::size_t>((1 << 20) + 128 * text_.size(), 1 << 30);
        context_.reset(pcre2_match_context_create(nullptr));
        if (!context_) {
            throw std::bad_alloc();
        }
        pcre2_set_match_limit(context_.get(), std::min<std::size_t>(steps, std::numeric_limits<std::uint32_t>::max()));
        stack_.reset(pcre2_jit_stack_create(1 << 16, stackBytes, nullptr));
        pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
    }

    template <typename Object>
    using Owned = std::unique_ptr<Object, void (*)(Object*)>;

    const pcre2_code* code_;
    std::string_view text_;
    Owned<pcre2_match_data> data_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
    Owned<pcre2_match_context> context_{nullptr, pcre2_match_context_free};
    Owned<pcre2_jit_stack> stack_{nullptr, pcre2_jit_stack_free};
};

}  // namespace

Pattern Pattern::literal(std::string_view text) {
    if (text.empty()) {
        return regex("");
    }
    Pattern pattern;
    pattern.source_ = text;
    return pattern;
}

Pattern Pattern::regex(std::string_view expression) {
    const std::string translated = translateToPcre(expression);
    int error = 0;
    PCRE2_SIZE errorOffset = 0;
    pcre2_code* code =
        pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &errorOffset, nullptr);
    if (code == nullptr) {
        throw Error("the regular expression \"{:.200}\" ({})", expression, describePcreError(error));
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // where the system forbids it, PCRE2 interprets the pattern
    Pattern pattern;
    pattern.source_ = expression;
    pattern.code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
    return pattern;
}

std::vector<ByteRange> Pattern::findAll(std::string_view text) const {
    if (text.empty()) {
        return {};
    }
    if (code_) {
        return findAllByRegex(text);
    }
    std::vector<ByteRange> matches;
    for (auto at = text.find(source_); at != std::string_view::npos; at = text.find(source_, at + source_.size())) {
        matches.push_back({at, at + source_.size()});
    }
    return matches;
}

std::vector<ByteRange> Pattern::findAllByRegex(std::string_view text) const {
    std::vector<ByteRange> matches;
    Search search(code_.get(), text);
    for (std::size_t offset = 0; offset <= text.size();) {
        const int status = search.findFrom(offset);
        if (status == PCRE2_ERROR_NOMATCH) {
            break;
        }
        if (status < 0) {
            throw Error("The tokenizer's regular expression \"{:.200}\" gave up on this text ({}). Break up the text's "
                        "longest run of similar characters.",
                        source_, describePcreError(status));
        }
        const ByteRange match = search.found();
        // An empty match straight after another match does not count.
        if (!matches.empty() && match.end == matches.back().end) {
            offset = nextCharacter(text, offset);
        } else {
            matches.push_back(match);
            offset = match.end;
        }
    }
    return matches;
}

void Pattern::requireWithinLimit(std::size_t sizeBytes, std::size_t limitBytes) const {
    if (sizeBytes > limitBytes) {
        throw Error("The tokenizer's rule that replaces \"{:.200}\" makes the text far longer than any real rule does. "
                    "Download tokenizer.json again.",
                    source_);
    }
}

std::string Pattern::replaceAll(std::string_view text, std::string_view replacement, std::size_t limitBytes) const {
    std::string output;
    std::size_t offset = 0;
    for (const ByteRange& match : findAll(text)) {
        output += text.substr(offset, match.begin - offset);
        output += replacement;
        offset = match.end;
        requireWithinLimit(output.size(), limitBytes);
    }
    output += text.substr(offset);
    return output;
}

TracedText Pattern::replaceAll(TracedView input, std::string_view replacement, std::size_t limitBytes) const {
    TracedText output;
    std::size_t offset = 0;
    for (const ByteRange& match : findAll(input.text)) {
        ByteOrigin origin = input.origins[match.end > 0 ? match.end - 1 : 0];
        origin.inMessage = origin.inMessage || input.slice(match.begin, match.end).touchesMessage();
        output.append(input.slice(offset, match.begin));
        output.append(replacement, origin);
        offset = match.end;
        requireWithinLimit(output.view().text.size(), limitBytes);
    }
    output.append(input.slice(offset, input.text.size()));
    return output;
}

}  // namespace kvscope
