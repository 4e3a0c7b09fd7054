#include "grammar/regex_syntax.h"

#include "utf8.h"

#include <algorithm>
#include <charconv>

namespace kvscope::grammar {
namespace {

using Kind = RegexNode::Kind;

constexpr std::size_t maxExpressionBytes = 16 << 10;
constexpr int maxDepth = 64;
constexpr int maxRepetitions = 10'000;

CharacterClass exactly(CharacterRange range) {
    const CharacterSet set{range};
    return {set, set};
}

CharacterClass negated(const CharacterClass& characters) {
    return {~characters.possible, ~characters.sure};
}

CharacterClass asciiClass(std::vector<CharacterRange> ranges) {
    const CharacterSet ascii(std::move(ranges));
    return {ascii, ascii | ~CharacterSet{{0, 0x7F}}};
}

CharacterClass spaces() {
    const CharacterSet shared{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
                              {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
    return {shared, shared | CharacterSet{{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}}};
}

CharacterClass lineBreaks() {
    return {CharacterSet{{'\n', '\n'}}, CharacterSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}};
}

bool isAsciiAlphanumeric(char32_t code) {
    return (code >= '0' && code <= '9') || (code >= 'A' && code <= 'Z') || (code >= 'a' && code <= 'z');
}

class RegexParser {
public:
    explicit RegexParser(std::string_view text) : text_(text) {}

    ParsedRegex parse(Anchoring anchoring) {
        ParsedRegex regex;
        const bool isAnchored = take("^") || anchoring == Anchoring::WholeText;
        const std::size_t lookaheads = offset_;
        while (isAnchored && (rest().starts_with("(?=") || rest().starts_with("(?!"))) {
            const std::size_t start = std::exchange(offset_, offset_ + 3);
            (text_[start + 2] == '=' ? regex.required : regex.forbidden).push_back(groupBody(start, 1));
        }
        const bool hasLookaheads = offset_ > lookaheads;
        offset_ = hasLookaheads ? offset_ : 0;
        regex.body = choice(0);
        if (!rest().empty()) {
            throw Refusal("this ) closes no group. Write \\) for the character.").at(offset_);
        }
        if (hasLookaheads) {
            if (regex.body.children.size() > 1) {
                throw Refusal("a lookahead on one side of a | cannot be enforced. Put the choices in a group.")
                    .at(lookaheads);
            }
            std::vector<RegexNode>& sequence = regex.body.children[0].children;
            sequence.insert(sequence.begin(), {Kind::Start});
        }
        return regex;
    }

private:
    std::string_view rest() const { return text_.substr(offset_); }

    bool take(std::string_view expected) {
        const bool isThere = rest().starts_with(expected);
        offset_ += isThere ? expected.size() : 0;
        return isThere;
    }

    char32_t takeCharacter() { return codePointAt(text_, std::exchange(offset_, nextCharacter(text_, offset_))); }

    [[noreturn]] void refuse(std::string_view what, std::size_t start) const {
        throw Refusal("the {} {} cannot be enforced. Write the expression without it.", what,
                      text_.substr(start, offset_ - start))
            .at(start);
    }

    RegexNode choice(int depth) {
        RegexNode node{Kind::Choice};
        do {
            RegexNode sequence{Kind::Sequence};
            while (!rest().empty() && rest()[0] != '|' && rest()[0] != ')') {
                sequence.children.push_back(repeated(atom(depth)));
            }
            node.children.push_back(std::move(sequence));
        } while (take("|"));
        return node;
    }

    RegexNode atom(int depth) {
        const std::size_t start = offset_;
        if (quantifier()) {
            throw Refusal("{} has nothing to repeat. Put a \\ before it for the character.",
                          text_.substr(start, offset_ - start))
                .at(start);
        }
        switch (const char32_t code = takeCharacter()) {
        case '^': return {Kind::Start};
        case '$': return {Kind::End};
        case '.': return {Kind::Characters, negated(lineBreaks())};
        case '[': return {Kind::Characters, bracketed(start)};
        case '(': return group(start, depth + 1);
        case '\\': {
            const Member member = escape(start);
            return {Kind::Characters, member.characters};
        }
        default: return {Kind::Characters, exactly({code, code})};
        }
    }

    RegexNode group(std::size_t start, int depth) {
        if (take("?=") || take("?!")) {
            throw Refusal("the lookahead {} can be enforced only straight after a ^ that starts the expression.",
                          text_.substr(start, 3))
                .at(start);
        }
        if (take("?<=") || take("?<!")) {
            refuse("lookbehind", start);
        }
        if (take("?<") || take("?P<")) {
            while (!rest().empty() && (isAsciiAlphanumeric(codePointAt(text_, offset_)) || rest()[0] == '_')) {
                ++offset_;
            }
            if (!take(">")) {
                throw Refusal("this group's name must end with >.").at(start);
            }
        } else if (!take("?:") && take("?")) {
            offset_ = rest().empty() ? offset_ : nextCharacter(text_, offset_);
            refuse("flag or special group", start);
        }
        return groupBody(start, depth);
    }

    RegexNode groupBody(std::size_t start, int depth) {
        if (depth > maxDepth) {
            throw Refusal("groups nest more than {} deep. Simplify the expression.", maxDepth).at(start);
        }
        RegexNode node = choice(depth);
        if (!take(")")) {
            throw Refusal("this ( is never closed. Add a ), or write \\( for the character.").at(start);
        }
        return node;
    }

    RegexNode repeated(RegexNode node) {
        const std::size_t start = offset_;
        const std::optional<Counts> counts = quantifier();
        if (!counts) {
            return node;
        }
        if (node.kind == Kind::Start || node.kind == Kind::End) {
            refuse("anchor's quantifier", start);
        }
        if (take("+")) {
            refuse("possessive quantifier", start);
        }
        take("?");  // a lazy quantifier matches the same texts
        RegexNode repetition{.kind = Kind::Repetition, .repetitions = *counts};
        repetition.children.push_back(std::move(node));
        return repetition;
    }

    std::optional<Counts> quantifier() {
        const std::size_t start = offset_;
        if (take("*") || take("+") || take("?")) {
            return Counts{text_[start] == '+' ? 1 : 0, text_[start] == '?' ? 1 : Counts::unlimited};
        }
        if (!take("{")) {
            return std::nullopt;
        }
        const std::optional<int> least = count();
        const std::optional<int> most = take(",") ? count() : least;
        if (offset_ == start + 1 || !take("}")) {
            offset_ = start;
            return std::nullopt;  // a { that does not start a repetition count is a literal
        }
        if (!least) {
            throw Refusal("dialects differ on a count with no minimum. Write {{0,n}}.").at(start);
        }
        if (most && *most < *least) {
            throw Refusal("this count's minimum is above its maximum. Swap them.").at(start);
        }
        return Counts{*least, most.value_or(Counts::unlimited)};
    }

    std::optional<int> count() {
        const std::string_view digits = rest().substr(0, rest().find_first_not_of("0123456789"));
        int value = maxRepetitions + 1;
        if (digits.empty()) {
            return std::nullopt;
        }
        std::from_chars(digits.data(), digits.data() + digits.size(), value);
        if (value > maxRepetitions) {
            throw Refusal("this count is too large. Keep it to {}.", maxRepetitions).at(offset_);
        }
        offset_ += digits.size();
        return value;
    }

    struct Member {
        CharacterClass characters;
        std::optional<char32_t> single;
    };

    static Member single(char32_t code) { return {exactly({code, code}), code}; }

    CharacterClass bracketed(std::size_t start) {
        const bool isNegated = take("^");
        if (rest().starts_with(']')) {
            throw Refusal("dialects differ on a ] that comes first in a class. Write \\], or [\\s\\S] for anything.")
                .at(start);
        }
        std::vector<CharacterRange> sure;
        std::vector<CharacterRange> possible;
        while (!take("]")) {
            const std::size_t memberStart = offset_;
            Member member = classMember(start);
            if (!rest().starts_with("-]") && take("-")) {
                const Member last = classMember(start);
                if (!member.single || !last.single || *last.single < *member.single) {
                    throw Refusal("{} is no range of characters. Put the lower first, or write \\- for a hyphen.",
                                  text_.substr(memberStart, offset_ - memberStart))
                        .at(memberStart);
                }
                member.characters = exactly({*member.single, *last.single});
            }
            std::ranges::copy(member.characters.sure.ranges(), std::back_inserter(sure));
            std::ranges::copy(member.characters.possible.ranges(), std::back_inserter(possible));
        }
        CharacterClass members{CharacterSet(std::move(sure)), CharacterSet(std::move(possible))};
        // However a dialect defines \s, [\s\S] matches every character.
        const std::string_view written = text_.substr(start, offset_ - start);
        for (const std::string_view all : {"[\\s\\S]", "[\\S\\s]", "[\\d\\D]", "[\\D\\d]", "[\\w\\W]", "[\\W\\w]"}) {
            members.sure = written == all ? CharacterSet::all() : members.sure;
        }
        return isNegated ? negated(members) : members;
    }

    Member classMember(std::size_t classStart) {
        const std::size_t start = offset_;
        if (rest().empty()) {
            throw Refusal("this [ is never closed. Add a ], or write \\[ for the character.").at(classStart);
        }
        if (take("[:")) {
            refuse("POSIX class", start);
        }
        if (take("\\b")) {
            return single('\b');
        }
        return take("\\") ? escape(start) : single(takeCharacter());
    }

    Member escape(std::size_t start) {
        if (rest().empty()) {
            throw Refusal("it ends with a \\. Write \\\\ for the character.").at(start);
        }
        const CharacterClass digits = asciiClass({{'0', '9'}});
        const CharacterClass word = asciiClass({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
        switch (const char32_t code = takeCharacter()) {
        case 'd': return {digits};
        case 'D': return {negated(digits)};
        case 'w': return {word};
        case 'W': return {negated(word)};
        case 's': return {spaces()};
        case 'S': return {negated(spaces())};
        case 'f': return single('\f');
        case 'n': return single('\n');
        case 'r': return single('\r');
        case 't': return single('\t');
        case 'v': return single('\v');
        case 'x': return single(hexadecimal(2, start));
        case 'u': return single(hexadecimal(4, start));
        case 'b':
        case 'B': refuse("word boundary", start);
        case 'p':
        case 'P': refuse("Unicode property", start);
        default:
            if (isAsciiAlphanumeric(code)) {
                refuse(code == 'k' || (code >= '1' && code <= '9') ? "back-reference" : "escape", start);
            }
            return single(code);
        }
    }

    char32_t hexadecimal(std::size_t length, std::size_t start) {
        const std::string_view digits = rest().substr(0, length);
        unsigned code = 0;
        const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
        if (std::cmp_not_equal(end - digits.data(), length)) {
            throw Refusal("{} needs {} hexadecimal digits.", text_.substr(start, 2), length).at(start);
        }
        offset_ += length;
        if (!CharacterSet::all().contains(code)) {
            refuse("surrogate", start);
        }
        return code;
    }

    std::string_view text_;
    std::size_t offset_ = 0;
};

}  // namespace

ParsedRegex parseRegex(std::string_view text, Anchoring anchoring) {
    if (text.size() > maxExpressionBytes) {
        throw Refusal("it is too large: an expression may have {} bytes. Shorten it.", maxExpressionBytes);
    }
    return RegexParser(text).parse(anchoring);
}

}  // namespace kvscope::grammar
