#include "engine/text_change.h"

#include "plain_text.h"
#include "utf8.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

namespace kvscope {
namespace {

constexpr std::size_t meetingBytes = 16;       // two texts have met again once this many bytes agree
constexpr std::size_t mostChangedBytes = 240;  // of either text, up to that meeting
constexpr std::size_t mostWideningBytes = 48;  // on each side, since some scripts have no spaces
constexpr std::size_t diffContextBytes = 60;

constexpr std::array<std::string_view, 12> englishMonths{"january",   "february", "march",    "april",
                                                         "may",       "june",     "july",     "august",
                                                         "september", "october",  "november", "december"};
constexpr std::array<std::string_view, 7> englishWeekdays{"monday", "tuesday",  "wednesday", "thursday",
                                                          "friday", "saturday", "sunday"};

// Each digit is written as 0. The last two are the Chinese and Japanese signs for year and month.
constexpr std::array<std::string_view, 11> timestampShapes{
    "0:00",     "0000-00-00", "0000/0",        "0/0/00",        "0/00/00",      "0.00.0000",
    "0.0.0000", "00-00-0000", "00000000t0000", "0\xE5\xB9\xB4", "0\xE6\x9C\x88"};

constexpr bool isDigitByte(char byte) {
    return byte >= '0' && byte <= '9';
}

constexpr bool isLetterByte(char byte) {
    return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';
}

constexpr bool isWordByte(char byte) {
    return isDigitByte(byte) || isLetterByte(byte) || (byte & 0x80) != 0;
}

constexpr bool isSpaceByte(char byte) {
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

// Punctuation is part of a word where it joins two pieces, as in a date, a time or a UUID.
bool isInWord(std::string_view text, std::size_t offset) {
    if (offset >= text.size()) {
        return false;
    }
    return isWordByte(text[offset]) ||
           (std::string_view("-:./+_").find(text[offset]) != std::string_view::npos && offset > 0 &&
            offset + 1 < text.size() && isWordByte(text[offset - 1]) && isWordByte(text[offset + 1]));
}

struct WordRange {
    std::string_view in(std::string_view text) const { return text.substr(begin, end - begin); }

    std::size_t begin = 0;
    std::size_t end = 0;
};

// The word that touches `offset`. It is empty if there is none.
WordRange wordAround(std::string_view text, std::size_t offset) {
    WordRange word{offset, offset};
    while (word.begin > 0 && offset - word.begin < mostWideningBytes && isInWord(text, word.begin - 1)) {
        word.begin = previousCharacter(text, word.begin);
    }
    while (word.end - offset < mostWideningBytes && isInWord(text, word.end)) {
        word.end = nextCharacter(text, word.end);
    }
    return word;
}

bool isNameAmong(std::span<const std::string_view> names, std::string_view word) {
    return std::ranges::any_of(names,
                               [word](std::string_view name) { return word == name || word == name.substr(0, 3); });
}

bool couldBeOfADate(std::string_view spelled) {
    const std::string word = lowerCased(spelled);
    return std::ranges::any_of(word, isDigitByte) || isNameAmong(englishMonths, word) ||
           isNameAmong(englishWeekdays, word) || isOneOf(word, {"am", "pm", "utc", "gmt"});
}

std::string digitShapeOf(std::string_view text) {
    std::string shape = lowerCased(text);
    std::ranges::replace_if(shape, isDigitByte, '0');
    return shape;
}

bool looksLikeTimestamp(std::string_view text) {
    const std::string shape = digitShapeOf(text);
    const auto has = [&shape](std::string_view part) { return shape.find(part) != std::string::npos; };
    const std::string_view whole = std::string_view(shape).substr(0, shape.find('.'));
    const bool isUnixTime = text.starts_with('1') && isOneOf(whole, {"0000000000", "0000000000000"});
    const auto isMonth = [](const std::string& word) { return isNameAmong(englishMonths, trimmed(word, ",")); };
    return isUnixTime || std::ranges::any_of(timestampShapes, has) || std::ranges::any_of(englishWeekdays, has) ||
           (has("0") && std::ranges::any_of(splitAt(' ', shape), isMonth));
}

// The word that touches `offset`, or all the words of the timestamp that it belongs to: "Thu, 31 Dec 2026 10:15".
WordRange phraseAround(std::string_view text, std::size_t offset) {
    const WordRange word = wordAround(text, offset);
    if (!couldBeOfADate(word.in(text))) {
        return word;
    }
    WordRange phrase = word;
    while (offset - phrase.begin < mostWideningBytes && text.substr(0, phrase.begin).ends_with(' ')) {
        const WordRange other = wordAround(text, phrase.begin - (text.substr(0, phrase.begin).ends_with(", ") ? 2 : 1));
        if (!couldBeOfADate(other.in(text))) {
            break;
        }
        phrase.begin = other.begin;
    }
    while (phrase.end - offset < mostWideningBytes) {
        const std::string_view rest = text.substr(phrase.end);
        const std::size_t gap = rest.starts_with(", ") ? 2 : rest.starts_with(' ') ? 1 : 0;
        const WordRange other = wordAround(text, phrase.end + gap);
        if (gap == 0 || !couldBeOfADate(other.in(text))) {
            break;
        }
        phrase.end = other.end;
    }
    return looksLikeTimestamp(phrase.in(text)) ? phrase : word;
}

bool looksLikeIdentifier(std::string_view word) {
    constexpr std::size_t shortest = 8;
    constexpr int dashesOfUuid = 4;
    const bool isAscii = std::ranges::none_of(word, [](char byte) { return (byte & 0x80) != 0; });
    return isAscii && word.size() >= shortest && std::ranges::any_of(word, isDigitByte) &&
           (std::ranges::any_of(word, isLetterByte) || std::ranges::count(word, '-') == dashesOfUuid);
}

std::string withoutBytes(std::string_view text, bool (*isDropped)(char)) {
    std::string kept(text);
    std::erase_if(kept, isDropped);
    return kept;
}

CacheMiss::Change kindOfPhrases(std::string_view earlier, std::string_view later) {
    using Change = CacheMiss::Change;
    const auto bothAre = [&](const auto& test) { return earlier != later && test(earlier) && test(later); };
    const auto hasDigit = [](std::string_view word) { return std::ranges::any_of(word, isDigitByte); };
    if (bothAre(looksLikeTimestamp)) {
        return Change::Timestamp;
    }
    if (bothAre(looksLikeIdentifier)) {
        return Change::Identifier;
    }
    const bool isNumber = bothAre(hasDigit) && withoutBytes(earlier, isDigitByte) == withoutBytes(later, isDigitByte);
    return isNumber ? Change::Number : Change::Other;
}

// Whether the texts agree for a good stretch, or up to the end of one, once their white space is taken out.
bool startAlikeButForSpace(std::string_view earlier, std::string_view later) {
    const std::string left = withoutBytes(earlier, isSpaceByte);
    const std::string right = withoutBytes(later, isSpaceByte);
    const std::size_t bytes = std::min({left.size(), right.size(), meetingBytes});
    return (bytes > 0 || left == right) && left.compare(0, bytes, right, 0, bytes) == 0;
}

// Returns how many bytes of each text come before they agree again, with the least sum, if they do so soon.
std::optional<std::pair<std::size_t, std::size_t>> findMeeting(std::string_view earlier, std::string_view later) {
    std::optional<std::pair<std::size_t, std::size_t>> best;
    const std::string_view searched = later.substr(0, mostChangedBytes + meetingBytes);
    for (std::size_t removed = 0; removed <= mostChangedBytes && removed + meetingBytes <= earlier.size();
         removed = nextCharacter(earlier, removed)) {
        const std::size_t added = searched.find(earlier.substr(removed, meetingBytes));
        if (added != std::string_view::npos && (!best || removed + added < best->first + best->second)) {
            best = {removed, added};
        }
    }
    if (best || std::max(earlier.size(), later.size()) > mostChangedBytes) {
        return best;
    }
    // Both end soon, so they meet where their ends agree.
    std::size_t removed =
        earlier.rend() - std::mismatch(earlier.rbegin(), earlier.rend(), later.rbegin(), later.rend()).first;
    while (removed < earlier.size() && continuesCharacter(earlier[removed])) {
        ++removed;
    }
    return std::pair(removed, later.size() - (earlier.size() - removed));
}

std::string asValidText(std::string_view bytes) {
    while (!bytes.empty() && continuesCharacter(bytes.front())) {
        bytes.remove_prefix(1);
    }
    return replaceInvalidUtf8(bytes, [](char) { return "\xEF\xBF\xBD"; });
}

// Returns the last border of a character up to `offset`, which may lie beyond the text.
std::size_t borderUpTo(std::string_view text, std::size_t offset) {
    offset = std::min(offset, text.size());
    return offset < text.size() && continuesCharacter(text[offset]) ? previousCharacter(text, offset) : offset;
}

std::size_t commonBytesOf(std::string_view left, std::string_view right) {
    return borderUpTo(left, std::ranges::mismatch(left, right).in1 - left.begin());
}

}  // namespace

TextChange compareTexts(std::string_view earlierBytes, std::string_view laterBytes) {
    const std::string earlierText = asValidText(earlierBytes);
    const std::string laterText = asValidText(laterBytes);
    const std::string_view earlier = earlierText;
    const std::string_view later = laterText;
    const std::size_t fork = commonBytesOf(earlier, later);
    if (earlier == later) {
        return {};
    }
    const WordRange earlierPhrase = phraseAround(earlier, fork);
    const WordRange laterPhrase = phraseAround(later, fork);
    const std::size_t begin = std::min(earlierPhrase.begin, laterPhrase.begin);
    std::size_t earlierEnd = borderUpTo(earlier, fork + mostChangedBytes / 2);
    std::size_t laterEnd = borderUpTo(later, fork + mostChangedBytes / 2);

    PromptDiff diff;
    const auto meeting = findMeeting(earlier.substr(fork), later.substr(fork));
    if (meeting) {
        earlierEnd = fork + meeting->first;
        laterEnd = fork + meeting->second;
        const std::size_t agreed = commonBytesOf(earlier.substr(earlierEnd), later.substr(laterEnd));
        const std::size_t widening = std::min(agreed, std::max(phraseAround(earlier, earlierEnd).end - earlierEnd,
                                                               phraseAround(later, laterEnd).end - laterEnd));
        const std::string_view after = earlier.substr(earlierEnd + widening, agreed - widening);
        diff.after = after.substr(0, borderUpTo(after, diffContextBytes));
        earlierEnd += widening;
        laterEnd += widening;
    }
    diff.before = WordRange{borderUpTo(earlier, begin - std::min(begin, diffContextBytes)), begin}.in(earlier);
    diff.removed = WordRange{begin, earlierEnd}.in(earlier);
    diff.added = WordRange{begin, laterEnd}.in(later);

    using Change = CacheMiss::Change;
    Change kind = kindOfPhrases(earlierPhrase.in(earlier), laterPhrase.in(later));
    if (startAlikeButForSpace(earlier.substr(fork), later.substr(fork))) {
        kind = Change::WhiteSpace;
    } else if (kind != Change::Timestamp && meeting && unorderedHashOf(diff.removed) == unorderedHashOf(diff.added)) {
        kind = Change::Order;
    }
    return {kind, std::move(diff)};
}

// Whole prompts pass through here, so the loop has no branch that depends on the text.
std::uint64_t unorderedHashOf(std::string_view text) {
    struct Effect {
        std::uint64_t keepsWord = 0;  // a mask
        std::uint64_t punctuation = 0;
    };
    constexpr std::uint64_t spread = 0x9E3779B97F4A7C15;
    static constexpr auto mixed = [](std::uint64_t value) {
        return ((value * spread) ^ (value * spread >> 29)) * spread;
    };
    static constexpr auto effects = [] {
        std::array<Effect, 256> table{};
        for (std::size_t code = 0; code < table.size(); ++code) {
            const auto byte = static_cast<char>(code);
            table[code] =
                isWordByte(byte) ? Effect{~std::uint64_t{0}, 0} : Effect{0, isSpaceByte(byte) ? 0 : mixed(code)};
        }
        return table;
    }();
    std::uint64_t sum = 0;
    std::uint64_t word = 0;
    for (const char byte : text) {
        const auto code = static_cast<unsigned char>(byte);
        const Effect& effect = effects[code];
        sum += mixed(word & ~effect.keepsWord) + effect.punctuation;
        word = (word * 257 + code) & effect.keepsWord;
    }
    return sum + mixed(word);
}

}  // namespace kvscope
