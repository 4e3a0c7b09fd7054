// Knows which tensors a spec calls for, by which names, and how they make up its layers.
#pragma once

#include "model/weights.h"

namespace kvscope {

// A matrix or vector on the host that is to be placed on a device.
struct Piece {
    enum class Role {
        Weight,  // a model's matrix, whose bytes last as long as their source
        Update,  // an adapter's matrix; its bytes, like a Vector's, are valid only during the call
        Vector,
    };

    Role role = Role::Weight;
    Matrix shape;  // without its data
    std::span<const std::byte> bytes;
    float scale = 0;  // set only for an Update
};

struct ModuleNames;

class Assembler {
public:
    // Gives the address at which the device will find a piece.
    using Place = std::function<const void*(const Piece&)>;

    Assembler(const ModelSpec& spec, TensorSource& tensors, Place place);

    void addEmbedding(Weights& weights);
    void addLayer(int index, Weights& weights);
    void addHead(Weights& weights);  // a tied head shares the embedding table, if `weights` has it

    int highestAdapterRank() const { return highestAdapterRank_; }  // among the parts added so far

private:
    struct Part;

    // There is one of these for each kind of mixer and feed-forward block.
    AttentionWeights assemble(const AttentionSpec& spec, const std::string& prefix);
    DenseWeights assemble(const DenseSpec& spec, const std::string& prefix);

    void addLinears(const std::string& module, int columns, bool hasBias, std::span<const Part> parts);
    void addLinears(const std::string& prefix, std::span<const char* const> modules, int columns, bool hasBias,
                    std::span<const Part> parts);
    Adapter adapter(const LowRankUpdate& update, int columns, int firstRow, const Part& part);
    Matrix placeUp(const LowRankUpdate& update, int firstRow, const Part& part);
    bool headIsEmbedding();
    Matrix matrix(const std::string& module, int rows, int columns);
    Norm norm(const std::string& module, int size);
    std::vector<float> floats(const std::string& name, int size);
    const float* placeFloats(std::span<const float> values);
    Matrix place(const Piece& piece);

    const ModelSpec& spec_;
    const ModuleNames& names_;
    TensorSource& tensors_;
    Place place_;
    int highestAdapterRank_ = 0;
};

}  // namespace kvscope
