#include "text/tokenizer/normalizer.h"

#include "text/tokenizer/characters.h"
#include "utf8.h"

#include <utf8proc.h>

#include <array>
#include <map>

namespace kvscope {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

bool isAscii(char byte) {
    return (byte & 0x80) == 0;
}

// The tokenizers library normalizes by the tables of Unicode 9, and models were trained on what it does. These ranges
// hold every later character that utf8proc would decompose or reorder, and no earlier one that it would.
bool isNewerThanLibrary(char32_t point) {
    static constexpr std::array<std::pair<char32_t, char32_t>, 24> ranges{{
        {0x07FD, 0x07FD},   {0x0898, 0x08D3},   {0x09FE, 0x09FE},   {0x0C3C, 0x0C3C},   {0x0D3B, 0x0D3C},
        {0x0EBA, 0x0EBA},   {0x1715, 0x1715},   {0x1ABF, 0x1ACE},   {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},
        {0xA7F2, 0xA7F4},   {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x10781, 0x107BA}, {0x10D24, 0x10F85},
        {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x1145E, 0x1145E}, {0x11839, 0x11A99}, {0x11D42, 0x11F42},
        {0x16FF0, 0x16FF1}, {0x1E030, 0x1E4EF}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9},
    }};
    return std::ranges::any_of(ranges, [&](auto range) { return point >= range.first && point <= range.second; });
}

int combiningClass(utf8proc_int32_t point) {
    return utf8proc_get_property(point)->combining_class;
}

// Sorts the marks stably by combining class. utf8proc could do this, but in quadratic time.
void orderMarks(std::span<utf8proc_int32_t> marks) {
    std::multimap<int, utf8proc_int32_t> byClass;
    for (const utf8proc_int32_t mark : marks) {
        byClass.emplace(combiningClass(mark), mark);
    }
    std::ranges::transform(byClass, marks.begin(), [](const auto& entry) { return entry.second; });
}

CodePoints decompose(std::string_view text, bool compatibility) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
    CodePoints points;
    for (std::size_t offset = 0; offset < text.size(); offset = nextCharacter(text, offset)) {
        std::array<utf8proc_int32_t, 32> parts{};  // the longest decomposition has 18
        const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(codePointAt(text, offset)),
                                                   parts.data(), parts.size(), options, nullptr);
        points.insert(points.end(), parts.begin(), parts.begin() + count);
    }
    const auto isStarter = [](utf8proc_int32_t point) { return combiningClass(point) == 0; };
    for (auto marks = points.begin(); marks != points.end();) {
        marks = std::find_if_not(marks, points.end(), isStarter);
        const auto marksEnd = std::find_if(marks, points.end(), isStarter);
        orderMarks({marks, marksEnd});
        marks = marksEnd;
    }
    return points;
}

void appendComposed(std::string& text, std::span<utf8proc_int32_t> points) {
    // utf8proc 2.8 takes this vowel for an empty final consonant, and would merge it into a syllable before it.
    constexpr utf8proc_int32_t hangulOYae = 0x11A7;
    while (!points.empty()) {
        const auto length = std::find(points.begin() + 1, points.end(), hangulOYae) - points.begin();
        const auto count = utf8proc_normalize_utf32(points.data(), length,
                                                    static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
        for (const utf8proc_int32_t point : points.first(count)) {
            appendUtf8(text, point);
        }
        points = points.subspan(length);
    }
}

void appendInForm(std::string& result, std::string_view text, Normalizer::UnicodeForm form) {
    CodePoints points = decompose(text, form.compatibility);
    if (form.composed) {
        appendComposed(result, points);
        return;
    }
    for (const utf8proc_int32_t point : points) {
        appendUtf8(result, point);
    }
}

std::string toForm(std::string_view text, Normalizer::UnicodeForm form) {
    std::string result;
    std::size_t begin = 0;
    for (std::size_t offset = 0; offset < text.size(); offset = nextCharacter(text, offset)) {
        if (const char32_t point = codePointAt(text, offset); isNewerThanLibrary(point)) {
            appendInForm(result, text.substr(begin, offset - begin), form);
            appendUtf8(result, point);
            begin = nextCharacter(text, offset);
        }
    }
    appendInForm(result, text.substr(begin), form);
    return result;
}

struct NormalizerStepRunner {
    TracedView input;
    std::size_t limitBytes;

    TracedText operator()(const Normalizer::Prepend& step) const {
        TracedText output;
        if (!input.text.empty()) {
            output.append(step.prefix, input.origins.front());
            output.append(input);
        }
        return output;
    }

    TracedText operator()(const Normalizer::Replace& step) const {
        return step.pattern.replaceAll(input, step.content, limitBytes);
    }

    // An ASCII character never combines with what precedes it, so the text is split there and normalized in parts.
    TracedText operator()(Normalizer::UnicodeForm form) const {
        TracedText output;
        const std::string_view text = input.text;
        for (std::size_t offset = 0; offset < text.size();) {
            const std::size_t firstWide = std::find_if_not(text.begin() + offset, text.end(), isAscii) - text.begin();
            const std::size_t end = std::find_if(text.begin() + firstWide, text.end(), isAscii) - text.begin();
            const std::size_t begin = firstWide > offset ? firstWide - 1 : offset;
            output.append(input.slice(offset, begin));
            const TracedView stretch = input.slice(begin, end);
            const std::string normal = toForm(stretch.text, form);
            if (normal == stretch.text) {
                output.append(stretch);
            } else {
                const std::size_t second = nextCharacter(normal, 0);
                output.append(normal.substr(0, second), {stretch.touchesMessage(), stretch.startsInput()});
                output.append(normal.substr(second), {stretch.touchesMessage(), false});
            }
            offset = end;
        }
        return output;
    }

    TracedText operator()(Normalizer::Lowercase) const {
        TracedText output;
        for (std::size_t offset = 0; offset < input.text.size(); offset = nextCharacter(input.text, offset)) {
            const char32_t point = codePointAt(input.text, offset);
            std::string lower;
            appendUtf8(lower, utf8proc_tolower(static_cast<utf8proc_int32_t>(point)));
            // U+0130 is the only capital whose lower case is two characters.
            output.append(point == U'\u0130' ? "i\u0307" : lower, input.origins[offset]);
        }
        return output;
    }

    TracedText operator()(Normalizer::Strip step) const {
        const std::size_t end = step.right ? startOfTrailingWhiteSpace(input.text) : input.text.size();
        const std::size_t begin = step.left ? skipWhiteSpace(input.text.substr(0, end), 0) : 0;
        return TracedText(input.slice(begin, end));
    }
};

}  // namespace

TracedText Normalizer::normalize(TracedView input) const {
    TracedText text(input);
    for (const Step& step : steps) {
        text = std::visit(NormalizerStepRunner{text.view(), growthLimitBytes(input.text.size())}, step);
    }
    return text;
}

}  // namespace kvscope
