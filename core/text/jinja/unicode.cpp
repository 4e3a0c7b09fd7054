#include "text/jinja/unicode.h"

#include "utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace kvscope::jinja {
namespace {

utf8proc_int32_t toLibrary(char32_t code) {
    return static_cast<utf8proc_int32_t>(code);
}

bool isInCategories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
    const utf8proc_category_t category = utf8proc_category(toLibrary(code));
    return category >= first && category <= last;
}

bool hasCase(char32_t code) {
    return isLower(code) || isUpper(code) || isInCategories(code, UTF8PROC_CATEGORY_LT, UTF8PROC_CATEGORY_LT);
}

std::string lowered(char32_t code, bool endsWord) {
    if (code == U'İ') {
        return "i\u0307";
    }
    std::string result;
    appendUtf8(result, code == U'Σ' && endsWord ? U'ς' : utf8proc_tolower(toLibrary(code)));
    return result;
}

std::string raised(char32_t code, bool titleCase) {
    // Letters such as ß and ﬁ become several letters, which utf8proc reveals only through case folding.
    std::array<utf8proc_int32_t, 4> letters{toLibrary(code)};
    utf8proc_ssize_t count = 1;
    if (code >= 0x80 && isLower(code)) {
        count = utf8proc_decompose_char(toLibrary(code), letters.data(), letters.size(), UTF8PROC_CASEFOLD, nullptr);
    }
    std::string result;
    appendUtf8(result, titleCase ? utf8proc_totitle(letters[0]) : utf8proc_toupper(letters[0]));
    for (utf8proc_ssize_t index = 1; index < count; ++index) {
        appendUtf8(result, titleCase ? letters.at(index) : utf8proc_toupper(letters.at(index)));
    }
    return result;
}

bool becomesUpper(Case target, Character character, char32_t previous) {
    switch (target) {
    case Case::Lower: return false;
    case Case::Upper: return true;
    case Case::Capitalized: return character.begin == 0;
    case Case::Title: return !hasCase(previous);
    case Case::WordTitle: return isSpace(previous) || std::u32string_view(U"-({[<").find(previous) != std::string::npos;
    case Case::Swapped: return isLower(character.code);
    }
    return false;
}

}  // namespace

Character characterAt(std::string_view text, std::size_t offset) {
    return {codePointAt(text, offset), offset, nextCharacter(text, offset)};
}

Character characterBefore(std::string_view text, std::size_t offset) {
    return characterAt(text, previousCharacter(text, offset));
}

std::size_t countCharacters(std::string_view text) {
    return text.size() - std::count_if(text.begin(), text.end(), continuesCharacter);
}

std::size_t offsetOfCharacter(std::string_view text, std::size_t index) {
    for (std::size_t offset = 0; offset < text.size(); ++offset) {
        if (!continuesCharacter(text[offset]) && index-- == 0) {
            return offset;
        }
    }
    return text.size();
}

std::string abbreviate(std::string_view text, std::size_t characters) {
    const std::size_t end = offsetOfCharacter(text, characters);
    return std::string(text.substr(0, end)) + (end < text.size() ? "…" : "");
}

bool isSpace(char32_t code) {
    if (code < 0x80) {
        return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
    }
    return code == 0x85 || isInCategories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool isLetter(char32_t code) {
    return isInCategories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool isDigit(char32_t code) {
    return isInCategories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool isNumeric(char32_t code) {
    return isInCategories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool isLower(char32_t code) {
    return isInCategories(code, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

bool isUpper(char32_t code) {
    return isInCategories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
}

bool isPrintable(char32_t code) {
    return code == ' ' || isInCategories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

Text changeCase(const Text& text, Case target) {
    const bool titleCase = target == Case::Capitalized || target == Case::Title;
    Text result;
    char32_t previous = ' ';
    for (std::size_t offset = 0; offset < text.size();) {
        const Character character = characterAt(text.view(), offset);
        offset = character.end;
        const bool endsWord =
            hasCase(previous) && (offset == text.size() || !hasCase(characterAt(text.view(), offset).code));
        result.append(becomesUpper(target, character, previous) ? raised(character.code, titleCase)
                                                                : lowered(character.code, endsWord),
                      text.isFromMessage(character.begin));
        previous = character.code;
    }
    return result;
}

}  // namespace kvscope::jinja
