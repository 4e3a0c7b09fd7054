#include "text/tokenizer/bpe_tables.h"

#include "error.h"
#include "support/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>

namespace kvscope {
namespace {

// Checks the two tables strictly. It steps over everything else, which the JSON parser checks later.
class TableReader {
public:
    TableReader(std::string_view json, std::string_view source) : json_(json), source_(source) {}

    BpeTables read() {
        requireObject();
        forEachMember([&](std::string_view key) {
            if (key == "model" && peek() == '{') {
                forEachMember([&](std::string_view modelKey) { readModelMember(modelKey); });
            } else {
                skipValue();
            }
        });
        tables_.otherJson += json_.substr(copiedUpTo_);
        return std::move(tables_);
    }

    BpeTables readVocabularyAlone() {
        requireObject();
        forEachMember([&](std::string_view spelling) { readToken(spelling); });
        if (peek() != 0) {
            fail("nothing after the vocabulary");
        }
        return std::move(tables_);
    }

private:
    void requireObject() {
        if (peek() != '{') {
            fail("a JSON object (this may be a Git LFS pointer or a web page)");
        }
    }

    [[noreturn]] void fail(std::string_view expected) const {
        const auto line = std::ranges::count(json_.substr(0, offset_), '\n') + 1;
        if (offset_ >= json_.size()) {
            throw Error("{} is cut short: it ends in line {}. Download it again.", source_, line);
        }
        throw Error("{} is malformed: line {} should have {}. Download it again.", source_, line, expected);
    }

    // Returns the next character that is not white space, or zero at the end.
    char peek() {
        for (; offset_ < json_.size(); ++offset_) {
            const char character = json_[offset_];
            if (character == '\n') {
                ++lineBreaks_;
            } else if (character != ' ' && character != '\r' && character != '\t') {
                return character;
            }
        }
        return 0;
    }

    bool accept(char character) {
        const bool found = peek() == character;
        offset_ += found ? 1 : 0;
        return found;
    }

    void expect(char character) {
        if (!accept(character)) {
            fail(fmt::format("a '{}'", character));
        }
    }

    template <typename Visit>
    void forEachElement(char open, char close, const Visit& visit) {
        expect(open);
        if (accept(close)) {
            return;
        }
        do {
            visit();
        } while (accept(','));
        expect(close);
    }

    template <typename Visit>
    void forEachMember(const Visit& visit) {
        forEachElement('{', '}', [&] {
            const std::string_view key = readString();
            expect(':');
            visit(key);
        });
    }

    // The result is valid until the next string is read.
    std::string_view readString() {
        expect('"');
        const std::size_t start = offset_;
        bool hasEscapes = false;
        for (; offset_ < json_.size() && json_[offset_] != '"'; offset_ += json_[offset_] == '\\' ? 2 : 1) {
            hasEscapes = hasEscapes || json_[offset_] == '\\';
        }
        if (offset_ >= json_.size()) {
            fail("a closing quote");
        }
        const std::string_view quoted = json_.substr(start - 1, ++offset_ - start + 1);
        if (!hasEscapes) {
            return quoted.substr(1, quoted.size() - 2);
        }
        unescaped_ = Json::parse(quoted, nullptr, false);
        if (!unescaped_.is_string()) {
            fail("a string with valid escapes, and with both halves of each surrogate pair");
        }
        return unescaped_.get_ref<const std::string&>();
    }

    void skipValue() {
        for (int depth = 0; peek() != 0;) {
            const char character = json_[offset_];
            const bool closes = character == '}' || character == ']';
            if (depth == 0 && (closes || character == ',')) {
                return;
            }
            if (character == '"') {
                readString();
            } else {
                depth += character == '{' || character == '[' ? 1 : closes ? -1 : 0;
                ++offset_;
            }
        }
    }

    void readModelMember(std::string_view key) {
        const char open = peek();
        const bool isVocabulary = key == "vocab" && open == '{';
        if (!isVocabulary && !(key == "merges" && open == '[')) {
            skipValue();
            return;
        }
        tables_.otherJson += json_.substr(copiedUpTo_, offset_ + 1 - copiedUpTo_);
        lineBreaks_ = 0;
        if (isVocabulary) {
            forEachMember([&](std::string_view spelling) { readToken(spelling); });
        } else {
            forEachElement('[', ']', [&] { readMerge(); });
        }
        tables_.otherJson.append(lineBreaks_, '\n');
        copiedUpTo_ = offset_ - 1;
    }

    void readToken(std::string_view spelling) {
        peek();
        TokenId id = -1;
        const char* end = std::from_chars(json_.data() + offset_, json_.data() + json_.size(), id).ptr;
        if (id < 0 || id > maxTokenId) {
            fail(fmt::format("an id from 0 to {} for the token \"{:.100}\"", maxTokenId, spelling));
        }
        offset_ = end - json_.data();
        tables_.spellings.add(spelling);
        tables_.ids.push_back(id);
    }

    void readMerge() {
        if (accept('[')) {
            tables_.merges.add(readString());
            expect(',');
            tables_.merges.add(readString());
            expect(']');
            return;
        }
        const std::string_view merge = readString();
        if (merge.starts_with("#version")) {
            return;
        }
        if (std::ranges::count(merge, ' ') != 1) {
            fail("a merge of two tokens with one space between them");
        }
        tables_.merges.add(merge.substr(0, merge.find(' ')));
        tables_.merges.add(merge.substr(merge.find(' ') + 1));
    }

    std::string_view json_;
    std::string_view source_;
    std::size_t offset_ = 0;
    std::size_t copiedUpTo_ = 0;
    std::size_t lineBreaks_ = 0;  // since the start of the last table
    Json unescaped_;
    BpeTables tables_;
};

}  // namespace

BpeTables extractBpeTables(std::string_view json, std::string_view source) {
    return TableReader(json, source).read();
}

BpeTables extractVocabulary(std::string_view json, std::string_view source) {
    return TableReader(json, source).readVocabularyAlone();
}

}  // namespace kvscope
