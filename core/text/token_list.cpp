#include "text/token_list.h"

#include "error.h"

#include <fmt/format.h>

#include <cctype>
#include <charconv>

namespace kvscope {

namespace {

class TokenListParser {
public:
    TokenListParser(std::string_view text, std::string_view source) : rest_(text), source_(source) {}

    std::vector<TokenId> parse() && {
        skipBlanks();
        const std::size_t key = rest_.starts_with('{') ? rest_.find("input_ids") : std::string_view::npos;
        if (const std::size_t colon = rest_.find(':', key); colon != std::string_view::npos) {
            rest_.remove_prefix(colon + 1);
            skipBlanks();
            readItem(0);
        } else {
            readItems("", 0);
        }
        return std::move(tokens_);
    }

private:
    void skipBlanks() { rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n"))); }

    bool skip(std::string_view mark) {
        const bool isThere = rest_.starts_with(mark);
        rest_.remove_prefix(isThere ? mark.size() : 0);
        skipBlanks();
        return isThere;
    }

    // Up to `closer`, or to the end if that is empty. Returns whether one of the items is a list.
    bool readItems(std::string_view closer, int depth) {
        constexpr int deepest = 16;
        if (depth > deepest) {
            throw Error("{} nests more than {} brackets. Give one list of ids, such as 1,2,3.", source_, deepest);
        }
        int rows = 0;
        while (closer.empty() ? !rest_.empty() : !skip(closer)) {
            if (rest_.empty()) {
                throw Error("{} ends before its closing {}. Give the whole list.", source_, closer);
            }
            if (closer == ")" && rest_.substr(word().size()).starts_with('=')) {
                skipSetting();
            } else if (readItem(depth) && ++rows > 1) {
                throw Error("{} has more than one row, and a prompt is one. Give a single row, as ids[0] prints it.",
                            source_);
            }
            skip(",");
        }
        return rows > 0;
    }

    std::string_view word() const { return rest_.substr(0, rest_.find_first_of(", \t\r\n[]()=")); }

    // Such as device='cuda:0' or shape=(1, 3).
    void skipSetting() {
        for (int depth = 0; !rest_.empty() && (depth > 0 || (rest_[0] != ',' && rest_[0] != ')'));
             rest_.remove_prefix(1)) {
            depth += rest_[0] == '(' ? 1 : rest_[0] == ')' ? -1 : 0;
        }
    }

    // Returns whether it is a list. A tensor(…) or an np.int64(…) is whatever it holds.
    bool readItem(int depth) {
        const std::string_view entry = word();
        const bool isName = !entry.empty() && std::isalpha(static_cast<unsigned char>(entry[0])) != 0;
        if (isName && rest_.substr(entry.size()).starts_with('(')) {
            if (entry == "torch.Size") {
                throw Error("{} is a tensor's shape. Give its ids.", source_);
            }
            skip(entry);
            skip("(");
            return readItems(")", depth + 1);
        }
        if (const bool isSquare = skip("["); isSquare || skip("(")) {
            readItems(isSquare ? "]" : ")", depth + 1);
            return true;
        }
        if (entry == "..." || entry == "…") {
            throw Error("{} has \"...\" in place of some ids. Print them all, as ids.tolist() does.", source_);
        }
        const auto [parsedTo, error] = std::from_chars(entry.begin(), entry.end(), tokens_.emplace_back());
        if (error != std::errc() || parsedTo != entry.end()) {
            throw Error("{}: entry {}, {:?}, is not a token id. Give whole numbers, such as 1,2,3.", source_,
                        tokens_.size(), entry.substr(0, 40));
        }
        skip(entry);
        return false;
    }

    std::string_view rest_;
    std::string_view source_;
    std::vector<TokenId> tokens_;
};

}  // namespace

std::vector<TokenId> parseTokenList(std::string_view text, std::string_view source) {
    return TokenListParser(text, source).parse();
}

}  // namespace kvscope
