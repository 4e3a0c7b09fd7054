// Texts that share their beginnings. Each node is one token, and stands for the text that ends with it.
#pragma once

#include "protocol/token_id.h"

#include <map>
#include <tuple>
#include <vector>

namespace kvscope {

// These two stand in place of a node.
inline constexpr int emptyText = -1;
inline constexpr int unknownText = -2;

class TextTree {
public:
    struct Node {
        int parent = emptyText;
        TokenId id = 0;
        int position = 0;      // the one that it is rotated by, which in a right text is its depth
        int depth = 0;         // the number of tokens before it
        bool isBlind = false;  // it is padding that attended to nothing when its keys were computed
    };

    // Returns the node of `text` followed by this token. Whatever follows an unknown text is unknown.
    int extend(int text, TokenId id, int position, bool isBlind = false) {
        if (text == unknownText) {
            return unknownText;
        }
        const auto [found, isNew] = children_.try_emplace({text, id, position, isBlind}, size());
        if (isNew) {
            nodes_.push_back({text, id, position, lengthOf(text), isBlind});
        }
        return found->second;
    }

    int lengthOf(int text) const { return text < 0 ? 0 : nodes_[text].depth + 1; }

    // Whether `text` is `start`, or goes on from it.
    bool beginsWith(int text, int start) const {
        while (lengthOf(text) > lengthOf(start)) {
            text = nodes_[text].parent;
        }
        return text == start;
    }

    // A node's number is higher than its parent's.
    const Node& operator[](int node) const { return nodes_[node]; }
    int size() const { return static_cast<int>(nodes_.size()); }

private:
    std::vector<Node> nodes_;
    std::map<std::tuple<int, TokenId, int, bool>, int> children_;
};

}  // namespace kvscope
