#include "chat/false_markup.h"

#include "utf8.h"

#include <algorithm>

namespace kvscope {
namespace {

constexpr char inertPunctuation = '%';
constexpr std::string_view blankSpace = " \t\r";

bool isAmong(char character, std::string_view characters) {
    return characters.find(character) != std::string_view::npos;
}

bool isAsciiDigit(char character) {
    return character >= '0' && character <= '9';
}

bool isAsciiWordCharacter(char character) {
    return isAsciiDigit(character) || (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z');
}

// Returns a line without its surrounding whitespace and its leading block quote markers.
std::string_view bareLine(std::string_view line) {
    line.remove_prefix(std::min(line.find_first_not_of(" \t>"), line.size()));
    return line.substr(0, line.find_last_not_of(blankSpace) + 1);
}

// Counts the columns of a table's delimiter row, such as "|---|--:|". Returns 0 for any other line.
std::size_t underlinedColumns(std::string_view line) {
    line = bareLine(line);
    std::size_t columns = 0;
    if (isAmong('|', line) && line.find_first_not_of("|:- \t") == std::string_view::npos) {
        for (std::size_t at = line.find('-'); at != std::string_view::npos; at = line.find('-', line.find('|', at))) {
            ++columns;
        }
    }
    return columns;
}

// Goes through the source a line at a time. Offsets count from the start of the current line.
class MarkupMasker {
public:
    explicit MarkupMasker(std::string_view source) : source_(source), masked_(source) {}

    std::string run() {
        for (std::size_t start = 0; start < source_.size(); start += line_.size() + 1) {
            line_ = lineFrom(start);
            const std::string_view bare = bareLine(line_);
            if (bare.empty() || bare.starts_with("```") || bare.starts_with("~~~")) {
                paragraph_ = {};
                continue;
            }
            if (const std::size_t columns = underlinedColumns(lineFrom(start + line_.size() + 1)); columns > 0) {
                paragraph_.columns = columns;
            }
            if (paragraph_.isFormula || bare == "=" || bare == "==") {
                maskAllOf("+-=*_");  // a leading operator would start a list, or make the previous line a heading
            }
            paragraph_.isFormula =
                paragraph_.isFormula ? !bare.ends_with("\\]") && !bare.ends_with("$$") : bare == "\\[" || bare == "$$";
            maskWithinLine();
        }
        return std::move(masked_);
    }

private:
    // The state of the current paragraph. A blank line or a code fence resets it.
    struct Paragraph {
        std::size_t columns = 0;  // the column count, if the paragraph is a table
        bool isFormula = false;   // between \[ and \], or $$ and $$, on lines of their own
        // Bit 0 is italics and bit 1 is bold, so the length of a run of 1, 2 or 3 marks is also its bit mask.
        std::size_t openStars = 0;
        std::size_t openUnderscores = 0;
    };

    std::string_view lineFrom(std::size_t start) const {
        const std::string_view rest = source_.substr(std::min(start, source_.size()));
        return rest.substr(0, rest.find('\n'));
    }

    // An offset past either end of the line reads as a space.
    char at(std::size_t offset) const { return offset < line_.size() ? line_[offset] : ' '; }

    void mask(std::size_t offset, std::size_t length = 1) {
        masked_.replace(line_.data() - source_.data() + offset, length, length, inertPunctuation);
    }

    void maskAllOf(std::string_view characters) {
        for (std::size_t offset = 0; offset < line_.size(); ++offset) {
            if (isAmong(line_[offset], characters)) {
                mask(offset);
            }
        }
    }

    void maskWithinLine() {
        const std::string_view bare = bareLine(line_);
        const auto first = static_cast<std::size_t>(bare.data() - line_.data());
        std::size_t cells = 1;
        for (std::size_t offset = first; offset < line_.size();) {
            std::size_t length = 1;
            switch (line_[offset]) {
            case '\\': length = maskEscape(offset); break;
            case '`': length = codeSpanLength(offset); break;
            case '*': length = maskEmphasis(offset, paragraph_.openStars); break;
            case '_': length = maskUnderscores(offset); break;
            case '[':
            case ']': maskBracket(offset); break;
            case '~':
                if (length = runLength(offset); length == 1) {  // "5~10 or 20~30"
                    mask(offset);
                }
                break;
            case '|':
                // The parser would drop cells beyond the table's last column, so they are merged into that column.
                if (paragraph_.columns > 0 && offset != first && offset + 1 != first + bare.size() &&
                    ++cells > paragraph_.columns) {
                    mask(offset);
                }
                break;
            default: break;
            }
            offset += length;
        }
    }

    std::size_t runLength(std::size_t offset) const {
        return std::min(line_.find_first_not_of(line_[offset], offset), line_.size()) - offset;
    }

    // The length includes the backticks. If the span is not closed on this line, only the opening ones are counted.
    std::size_t codeSpanLength(std::size_t offset) const {
        const std::size_t ticks = runLength(offset);
        for (std::size_t next = line_.find('`', offset + ticks); next != std::string_view::npos;
             next = line_.find('`', next + runLength(next))) {
            if (runLength(next) == ticks) {
                return next + ticks - offset;
            }
        }
        return ticks;
    }

    // Paths, patterns and LaTeX must keep their backslashes. The character after one still does not count as markup.
    // This function and the next two return the number of bytes that they have consumed.
    std::size_t maskEscape(std::size_t offset) {
        const char next = at(offset + 1);
        if (next == '|' && paragraph_.columns > 0) {
            return 2;  // the only way to write a bar in a cell
        }
        const std::size_t length = isAmong(next, "\\`*_~[]<&|#") ? 2 : 1;
        mask(offset, length);
        return length;
    }

    std::size_t maskUnderscores(std::size_t offset) {
        std::size_t end = offset;
        if (runLength(offset) >= 2 && !isAsciiWordCharacter(at(offset - 1))) {
            while (isAsciiWordCharacter(at(end)) || at(end) == '_') {
                ++end;
            }
        }
        if (const std::string_view word = line_.substr(offset, end - offset);
            word.size() > runLength(offset) && word.ends_with("__")) {  // __init__
            mask(offset, word.size());
            return word.size();
        }
        return maskEmphasis(offset, paragraph_.openUnderscores);
    }

    std::size_t maskEmphasis(std::size_t offset, std::size_t& open) {
        const std::size_t length = runLength(offset);
        const char before = at(offset - 1);
        const char after = at(offset + length);
        const bool followsSpace = isAmong(before, " \t>");
        // "**S**pecific" is markup. A single mark before a word, or two before a number, are arithmetic.
        const bool isOperator = length == 1 ? isAsciiWordCharacter(after) || after == '(' : isAsciiDigit(after);
        if (length <= 3 && (open & length) == length && !isAmong(before, blankSpace) && !isOperator) {
            open &= ~length;
        } else if (length <= 3 && opensEmphasis(offset, length)) {
            open |= length;
        } else if (!followsSpace || !isAmong(after, blankSpace)) {  // a star between spaces may be a bullet or a rule
            mask(offset, length);
        }
        return length;
    }

    // Emphasis may open only at the start of a word. That protects 2*3*4, (a+b)*c, COUNT(*), *.txt and src/**/x.
    bool opensEmphasis(std::size_t offset, std::size_t length) const {
        const char before = at(offset - 1);
        const char after = at(offset + length);
        if (after == '/') {  // **/etc/hosts** is bold, and **/tests/** is a pattern
            const std::size_t closing = line_.find("**", offset + length);
            return length == 2 && before == ' ' && closing != std::string_view::npos && at(closing - 1) != '/';
        }
        if (isAmong(after, " \t\r),;]}") || (length == 1 && (after == '.' || after == before))) {
            return false;
        }
        // Chinese and Japanese have no spaces. Their characters take three bytes, as do dashes and curly quotes.
        if (continuesCharacter(before)) {
            return length > 1 || continuesCharacter(at(offset - 2));
        }
        return isAmong(before, " \t([\"'>|*_~") || (length > 1 && isAmong(before, "/-:.,") && after != '.');
    }

    void maskBracket(std::size_t offset) {
        if (line_[offset] == '[') {
            if (isAsciiWordCharacter(at(offset - 1)) || isAmong(at(offset - 1), "])")) {  // handlers[0](event)
                mask(offset);
            }
        } else if (at(offset + 1) == ':') {  // "[1]: address" would define a link, and not be shown
            mask(offset + 1);
        }
    }

    std::string_view source_;
    std::string masked_;
    std::string_view line_;
    Paragraph paragraph_;
};

}  // namespace

std::string maskFalseMarkup(std::string_view source) {
    return MarkupMasker(source).run();
}

}  // namespace kvscope
