#include "chat/branch_tree.h"

#include <algorithm>
#include <cassert>

namespace kvscope {

void BranchTree::add(int id, int parent) {
    assert(id >= nextId_);
    nodes_.at(parent).children.push_back(id);
    nodes_[id].parent = parent;
    nextId_ = id + 1;
    choose(id);
}

std::vector<int> BranchTree::remove(int id) {
    Node& parent = nodes_.at(parentOf(id));
    std::erase(parent.children, id);
    if (parent.chosenChild == id) {
        parent.chosenChild = parent.children.empty() ? root : parent.children.back();
    }
    std::vector<int> gone{id};
    for (std::size_t index = 0; index < gone.size(); ++index) {
        const auto node = nodes_.extract(gone[index]);
        gone.insert(gone.end(), node.mapped().children.begin(), node.mapped().children.end());
    }
    return gone;
}

std::vector<int> BranchTree::ids() const {
    std::vector<int> ids;
    for (const auto& [id, node] : nodes_) {
        if (id != root) {
            ids.push_back(id);
        }
    }
    return ids;
}

std::vector<int> BranchTree::pathThrough(int id) const {
    std::vector<int> path;
    for (int earlier = id; earlier != root; earlier = parentOf(earlier)) {
        path.push_back(earlier);
    }
    std::ranges::reverse(path);
    for (int later = nodes_.at(id).chosenChild; later != root; later = nodes_.at(later).chosenChild) {
        path.push_back(later);
    }
    return path;
}

}  // namespace kvscope
