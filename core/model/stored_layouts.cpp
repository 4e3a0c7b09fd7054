#include "model/stored_layouts.h"

#include "error.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace kvscope {
namespace {

constexpr std::string_view expertsPart = ".experts.";
constexpr const char* loopQueriesName = "message_input.query";
constexpr std::array storedLoopQueries{"middle_cycle_cross_pass_queries", "middle_cycle_cross_pass_kv_queries"};

// One way to store a projection of all experts as one tensor, [experts, parts * outputs, inputs].
struct StackKind {
    std::string_view asked;  // what follows the expert's number in a name
    std::string_view stored;
    int part = 0;
    int parts = 1;
};

constexpr auto stackKinds = std::to_array<StackKind>({
    {"gate_proj.weight", "gate_up_proj", 0, 2},
    {"up_proj.weight", "gate_up_proj", 1, 2},
    {"up_proj.weight", "up_proj"},
    {"down_proj.weight", "down_proj"},
    {"gate_proj.weight", "gate_up_proj_blocks", 0, 2},
    {"up_proj.weight", "gate_up_proj_blocks", 1, 2},
    {"down_proj.weight", "down_proj_blocks"},
    {"gate_proj.bias", "gate_up_proj_bias", 0, 2},
    {"up_proj.bias", "gate_up_proj_bias", 1, 2},
    {"down_proj.bias", "down_proj_bias"},
    {"gate_proj.weight", "w13_weight", 0, 2},
    {"up_proj.weight", "w13_weight", 1, 2},
    {"down_proj.weight", "w2_weight"},
});

struct StackedExpert {
    std::string experts;  // the names' common start, up to and with ".experts."
    int expert = 0;
    StackKind kind;

    std::string stackName() const { return experts + std::string(kind.stored); }
};

std::string expertsPrefixOf(const std::string& name) {
    const std::size_t start = name.find(expertsPart);
    return name.substr(0, start == std::string::npos ? 0 : start + expertsPart.size());
}

std::optional<StackedExpert> findStackedExpert(const StoredTensors& tensors, const std::string& name) {
    StackedExpert found{expertsPrefixOf(name)};
    if (found.experts.empty() || tensors.contains(name)) {
        return std::nullopt;
    }
    const char* end = name.data() + name.size();
    const char* dot = std::from_chars(name.data() + found.experts.size(), end, found.expert).ptr;
    for (const StackKind& kind : stackKinds) {
        found.kind = kind;
        if (dot != end && std::string_view(dot + 1, end) == kind.asked && tensors.contains(found.stackName())) {
            return found;
        }
    }
    return std::nullopt;
}

// gpt-oss and Qwen3-VL store [inputs, outputs]. Either matrix may be square, but the two together tell: transposed,
// the fused one has as many rows as the down projection has columns, and otherwise twice as many.
bool areExpertsTransposed(const StoredTensors& tensors, const std::string& experts) {
    const auto fused = tensors.find(experts + "gate_up_proj");
    const auto down = tensors.find(experts + "down_proj");
    return fused != tensors.end() && down != tensors.end() && fused->second.shape.size() == 3 &&
           down->second.shape.size() == 3 && fused->second.shape[1] == down->second.shape[2];
}

// Inkling and gpt-oss alternate the gate's outputs with the up projection's. gpt-oss is the one with biases.
bool areExpertsInterleaved(const StoredTensors& tensors, const std::string& experts) {
    return tensors.contains(experts + "w13_weight") || tensors.contains(experts + "gate_up_proj_bias");
}

Tensor takeExpert(const StoredTensors& tensors, const PlaceInStack& place, const std::string& name, const Shape& shape,
                  TensorCopies& copies) {
    const StoredTensor& stack = tensors.at(place.stack);
    const Tensor whole = stack.asFloats();
    const bool isMatrix = shape.size() == 2;
    const bool isTransposed = place.isTransposed;
    const bool isInterleaved = place.isInterleaved;
    const std::int64_t rows = shape[0];
    const std::int64_t storedRows = rows * place.parts;
    const std::int64_t columns = isMatrix ? shape[1] : 1;
    const std::int64_t experts = std::max<std::int64_t>(stack.shape.empty() ? 0 : stack.shape[0], place.expert + 1);
    stack.requireShape(stack.shape, !isMatrix      ? Shape{experts, storedRows}
                                    : isTransposed ? Shape{experts, columns, storedRows}
                                                   : Shape{experts, storedRows, columns});

    const std::int64_t rowStride = isTransposed ? 1 : columns;
    const std::int64_t firstRow = place.part * (isInterleaved ? 1 : rows);
    const auto bytes =
        whole.bytes.subspan(weightBytes(whole.type, place.expert * storedRows * columns + firstRow * rowStride));
    if (!isTransposed && !isInterleaved) {
        return {whole.type, bytes.first(weightBytes(whole.type, rows * columns))};
    }
    return copies.gather(name, {whole.type, bytes}, {rows, columns},
                         {.row = rowStride * (isInterleaved ? 2 : 1), .column = isTransposed ? storedRows : 1});
}

// Each layer has four queries. Its first and last are in one stored list, and the two between them in the other.
Tensor takeLoopQueries(const StoredTensors& tensors, const Shape& shape, TensorCopies& copies) {
    std::array<Tensor, 2> lists;
    for (std::size_t index = 0; index < lists.size(); ++index) {
        const StoredTensor& stored = tensors.at(storedLoopQueries[index]);
        stored.requireShape(stored.shape, {2 * shape[0], shape[2]});
        lists[index] = stored.asFloats();
        if (lists[index].type != lists[0].type) {
            throw Error("{}: {} is of another type than {}. Save the model again.", stored.file, stored.name,
                        storedLoopQueries[0]);
        }
    }
    const std::int64_t rowBytes = weightBytes(lists[0].type, shape[2]);
    return copies.makeOnce(
        loopQueriesName, lists[0].type, {4 * shape[0], shape[2]}, [&](RowRange range, std::byte* copy) {
            for (std::int64_t row = range.first; row < range.end; ++row) {
                const Tensor& list = lists[row % 4 == 1 || row % 4 == 2 ? 1 : 0];
                std::ranges::copy(list.bytes.subspan(row / 2 * rowBytes, rowBytes), copy + row * rowBytes);
            }
        });
}

// Inkling's head is stored with the padding rows of its table, or without them.
bool isPaddedHead(const StoredTensors& tensors, const std::string& name) {
    return name == "lm_head.weight" && tensors.contains(name) && tensors.contains("final_input.query");
}

Tensor takeUnpaddedHead(const StoredTensor& head, const Shape& shape) {
    const Tensor whole = head.asFloats();
    head.requireShape(head.shape, {std::max(shape[0], head.shape.empty() ? 0 : head.shape[0]), shape[1]});
    return {whole.type, whole.bytes.first(weightBytes(whole.type, shape[0] * shape[1]))};
}

}  // namespace

std::optional<PlaceInStack> placeInStack(const StoredTensors& tensors, const std::string& name) {
    const auto found = findStackedExpert(tensors, name);
    if (!found) {
        return std::nullopt;
    }
    return PlaceInStack{.stack = found->stackName(),
                        .expert = found->expert,
                        .part = found->kind.part,
                        .parts = found->kind.parts,
                        .isTransposed = name.ends_with(".weight") && areExpertsTransposed(tensors, found->experts),
                        .isInterleaved = found->kind.parts > 1 && areExpertsInterleaved(tensors, found->experts)};
}

std::vector<std::string> storedPartsOf(const StoredTensors& tensors, const std::string& name) {
    if (const auto expert = findStackedExpert(tensors, name)) {
        return {expert->stackName()};
    }
    if (name == loopQueriesName && tensors.contains(storedLoopQueries[0]) && tensors.contains(storedLoopQueries[1])) {
        return {storedLoopQueries.begin(), storedLoopQueries.end()};
    }
    return isPaddedHead(tensors, name) ? std::vector{name} : std::vector<std::string>();
}

Tensor takeFromParts(const StoredTensors& tensors, const std::string& name, const Shape& shape, TensorCopies& copies) {
    if (const auto expert = placeInStack(tensors, name)) {
        return takeExpert(tensors, *expert, name, shape, copies);
    }
    return name == loopQueriesName ? takeLoopQueries(tensors, shape, copies)
                                   : takeUnpaddedHead(tensors.at(name), shape);
}

bool isTransposedStack(const StoredTensors& tensors, const std::string& name) {
    return isStackToCopy(tensors, name) && areExpertsTransposed(tensors, expertsPrefixOf(name));
}

bool isStackToCopy(const StoredTensors& tensors, const std::string& name) {
    const std::string experts = expertsPrefixOf(name);
    const std::string_view stored = std::string_view(name).substr(experts.size());
    const auto* kind = std::ranges::find(stackKinds, stored, &StackKind::stored);
    return !experts.empty() && kind != stackKinds.end() &&
           ((kind->asked.ends_with(".weight") && areExpertsTransposed(tensors, experts)) ||
            (kind->parts > 1 && areExpertsInterleaved(tensors, experts)));
}

}  // namespace kvscope
