#include "text/tokenizer/bpe.h"

#include "error.h"
#include "text/tokenizer/characters.h"
#include "text/tokenizer/windowed_merging.h"
#include "utf8.h"

#include <bit>
#include <cmath>
#include <queue>

namespace kvscope {
namespace {

// A higher score gives a lower rank, and equal scores give equal ranks, since a float's bits sort by its magnitude.
std::uint32_t rankOfScore(double score) {
    constexpr std::uint32_t middle = 1U << 31;
    const auto magnitude = std::bit_cast<std::uint32_t>(static_cast<float>(std::min(std::abs(score), 1e38)));
    return score > 0 ? middle - magnitude : middle + magnitude;
}

}  // namespace

// Merges a run of symbols, the best-ranked and then the leftmost pair first.
class Bpe::Run {
public:
    Run(const Bpe& bpe, const TokenSet& control) : bpe_(bpe), control_(control) {}

    // Banning control tokens from the start would also lose the ordinary tokens that are merged from them. So only when
    // a control token does come out are its symbols merged again, with the ban.
    void encode(std::span<const Symbol> symbols, bool banControl, std::vector<TokenId>& output) {
        constexpr std::size_t overlapSymbols = 32;
        mergeInWindows(symbols.size(), overlapSymbols, tokens_, [&](std::size_t begin, std::size_t end) {
            merge(symbols.subspan(begin, end - begin), banControl);
            for (std::uint32_t index = 0; index < nodes_.size(); index = nodes_[index].next) {
                tokens_.push_back({nodes_[index].id, begin + index, begin + nodes_[index].next});
            }
            return end;
        });
        for (const PlacedToken& token : tokens_) {
            const auto parts = symbols.subspan(token.begin, token.end - token.begin);
            if (!banControl && control_.contains(token.id) && std::ranges::any_of(parts, &Symbol::inMessage)) {
                Run(bpe_, control_).encode(parts, true, output);
            } else {
                output.push_back(token.id);
            }
        }
    }

private:
    struct Node {
        TokenId id;  // noToken once merged into the node before
        std::uint32_t previous;
        std::uint32_t next;
    };
    struct Candidate {
        std::uint32_t rank;
        std::uint32_t index;
        TokenId result;

        bool operator<(const Candidate& other) const {
            return rank != other.rank ? rank > other.rank : index > other.index;
        }
    };

    // Its result is noToken if the node cannot merge with the next.
    Merge mergeAt(std::uint32_t index) const {
        if (index >= nodes_.size() || nodes_[index].id == noToken || nodes_[index].next >= nodes_.size()) {
            return {};
        }
        return bpe_.merges_[bpe_.slotOf(nodes_[index].id, nodes_[nodes_[index].next].id)];
    }

    void offer(std::uint32_t index) {
        if (const Merge found = mergeAt(index); found.result != noToken) {
            queue_.push({found.rank, index, found.result});
        }
    }

    void merge(std::span<const Symbol> symbols, bool banControl) {
        nodes_.clear();
        nodes_.reserve(symbols.size());
        for (std::uint32_t index = 0; index < symbols.size(); ++index) {
            nodes_.push_back({symbols[index].id, index - 1, index + 1});
        }
        for (std::uint32_t index = 0; index < symbols.size(); ++index) {
            offer(index);
        }
        while (!queue_.empty()) {
            const Candidate best = queue_.top();
            queue_.pop();
            const bool stale = mergeAt(best.index).result != best.result;
            if (stale || (banControl && control_.contains(best.result))) {
                continue;
            }
            Node& left = nodes_[best.index];
            Node& right = nodes_[left.next];
            left = {best.result, left.previous, right.next};
            right.id = noToken;
            if (left.next < nodes_.size()) {
                nodes_[left.next].previous = best.index;
            }
            offer(left.previous);
            offer(best.index);
        }
    }

    const Bpe& bpe_;
    const TokenSet& control_;
    std::vector<Node> nodes_;
    std::vector<PlacedToken> tokens_;
    std::priority_queue<Candidate> queue_;
};

Bpe::Bpe(Vocabulary vocabulary, const StringList& merges, BpeOptions options)
    : vocabulary_(std::move(vocabulary)), options_(options) {
    std::vector<Merge> ranked;
    ranked.reserve(merges.size() / 2);
    std::string joined;
    for (std::size_t rank = 0; rank < merges.size() / 2; ++rank) {
        const std::string_view left = merges[2 * rank];
        const std::string_view right = merges[2 * rank + 1];
        const auto idOf = [&](std::string_view spelling) {
            const auto id = vocabulary_.find(spelling);
            if (!id) {
                throw Error(R"(the merge of "{:.100}" and "{:.100}" needs "{:.200}", which is not in the vocabulary)",
                            left, right, spelling);
            }
            return *id;
        };
        joined.assign(left).append(right);
        ranked.push_back({idOf(left), idOf(right), idOf(joined), static_cast<std::uint32_t>(rank)});
        seams_.set(seamOf(ranked.back().left, ranked.back().right));
    }
    index(ranked);
}

Bpe::Bpe(Vocabulary vocabulary, std::span<const double> scores, BpeOptions options)
    : vocabulary_(std::move(vocabulary)), options_(options) {
    constexpr std::size_t maxPieceBytes = 256;  // every split point of a piece costs a lookup of both halves
    constexpr std::size_t maxMerges = 1 << 22;
    std::vector<Merge> ranked;
    for (TokenId id = 0; id < vocabulary_.idLimit(); ++id) {
        if (!vocabulary_.has(id) || std::isnan(scores[id])) {
            continue;
        }
        const std::string_view piece = vocabulary_.spellingOf(id);
        if (piece.size() > maxPieceBytes || ranked.size() > maxMerges) {
            throw Error("it has a piece of more than {} bytes, or more than {} merges", maxPieceBytes, maxMerges);
        }
        const std::uint32_t rank = rankOfScore(scores[id]);
        for (std::size_t cut = nextCharacter(piece, 0); cut < piece.size(); cut = nextCharacter(piece, cut)) {
            const auto left = vocabulary_.find(piece.substr(0, cut));
            if (const auto right = left ? vocabulary_.find(piece.substr(cut)) : std::nullopt) {
                ranked.push_back({*left, *right, id, rank});
                seams_.set(seamOf(*left, *right));
            }
        }
    }
    index(ranked);
}

// The merges are inserted in a separate loop, so that the processor can overlap their cache misses.
void Bpe::index(std::span<const Merge> ranked) {
    merges_.resize(std::bit_ceil(2 * ranked.size() + 1));
    for (const Merge& merge : ranked) {
        merges_[slotOf(merge.left, merge.right)] = merge;
    }
    for (std::size_t byte = 0; byte < byteTokens_.size(); ++byte) {
        byteTokens_[byte] = vocabulary_.find(byteTokenName(static_cast<char>(byte))).value_or(noToken);
    }
}

std::size_t Bpe::slotOf(TokenId left, TokenId right) const {
    constexpr std::uint64_t goldenRatio = 0x9E3779B97F4A7C15;
    const std::uint64_t pair = static_cast<std::uint64_t>(left) * (maxTokenId + 1) + right;
    const std::size_t mask = merges_.size() - 1;
    std::size_t slot = (pair * goldenRatio >> 36) & mask;
    while (merges_[slot].left != noToken && (merges_[slot].left != left || merges_[slot].right != right)) {
        slot = (slot + 1) & mask;
    }
    return slot;
}

std::size_t Bpe::seamOf(TokenId left, TokenId right) const {
    const std::string_view before = vocabulary_.spellingOf(left);
    const std::string_view after = vocabulary_.spellingOf(right);
    if (before.empty() || after.empty()) {
        return 0;
    }
    return static_cast<unsigned char>(before.back()) << 8 | static_cast<unsigned char>(after.front());
}

bool Bpe::spellAsBytes(std::string_view character, bool inMessage, std::vector<Symbol>& symbols) const {
    const auto tokenOf = [&](char byte) { return byteTokens_[static_cast<unsigned char>(byte)]; };
    if (!options_.byteFallback || std::ranges::count(character, noToken, tokenOf) > 0) {
        return false;
    }
    for (const char byte : character) {
        symbols.push_back({tokenOf(byte), inMessage});
    }
    return true;
}

std::vector<Bpe::Symbol> Bpe::spell(TracedView word, const TokenSet& control) const {
    std::vector<Symbol> symbols;
    symbols.reserve(word.text.size());
    // As in the tokenizers library, a pending unknown token comes after any byte tokens that follow it.
    bool unknownPending = false;
    const auto flushUnknown = [&] {
        if (std::exchange(unknownPending, false)) {
            symbols.push_back({*options_.unknown, false});
        }
    };
    for (std::size_t offset = 0; offset < word.text.size();) {
        const TracedView character = word.slice(offset, nextCharacter(word.text, offset));
        offset += character.text.size();
        const bool inMessage = character.touchesMessage();
        if (const auto id = vocabulary_.find(character.text)) {
            flushUnknown();
            if (!inMessage || !control.contains(*id) || !spellAsBytes(character.text, inMessage, symbols)) {
                symbols.push_back({*id, inMessage});
            }
        } else if (!spellAsBytes(character.text, inMessage, symbols) && options_.unknown) {
            if (!options_.fuseUnknown) {
                flushUnknown();
            }
            unknownPending = true;
        }
    }
    flushUnknown();
    return symbols;
}

void Bpe::encode(TracedView word, const TokenSet& control, std::vector<TokenId>& output) const {
    if (options_.ignoreMerges) {
        const auto id = vocabulary_.find(word.text);
        if (id && !(control.contains(*id) && word.touchesMessage())) {
            output.push_back(*id);
            return;
        }
    }
    const std::vector<Symbol> symbols = spell(word, control);
    Run run(*this, control);
    std::size_t begin = 0;
    for (std::size_t end = 1; end <= symbols.size(); ++end) {
        if (end == symbols.size() || !seams_[seamOf(symbols[end - 1].id, symbols[end].id)]) {
            run.encode(std::span(symbols).subspan(begin, end - begin), false, output);
            begin = end;
        }
    }
}

}  // namespace kvscope
