// Which message follows which, and which branch is shown at each fork. It knows messages by their ids alone.
#pragma once

#include <map>
#include <span>
#include <vector>

namespace kvscope {

// Ids rise in the order of writing, so a parent's id is lower than its children's. Siblings are sorted by id.
class BranchTree {
public:
    static constexpr int root = 0;  // the parent of a first message

    // `id` must be at least `nextId()`. It becomes the chosen one among its siblings.
    void add(int id, int parent);

    // Removes the message and all that follow it, and returns their ids.
    std::vector<int> remove(int id);

    int nextId() const { return nextId_; }
    bool contains(int id) const { return id != root && nodes_.contains(id); }
    bool isLeaf(int id) const { return nodes_.at(id).children.empty(); }
    std::vector<int> ids() const;
    int parentOf(int id) const { return nodes_.at(id).parent; }
    std::span<const int> siblingsOf(int id) const { return nodes_.at(parentOf(id)).children; }  // includes `id`

    void choose(int id) { nodes_.at(parentOf(id)).chosenChild = id; }
    bool isChosen(int id) const { return nodes_.at(parentOf(id)).chosenChild == id; }

    // The path from a first message to `id`, continued through the chosen children.
    std::vector<int> pathThrough(int id) const;

private:
    struct Node {
        int parent = root;
        int chosenChild = root;  // root means that there is no child
        std::vector<int> children;
    };

    std::map<int, Node> nodes_{{root, Node{root, root, {}}}};
    int nextId_ = 1;
};

}  // namespace kvscope
