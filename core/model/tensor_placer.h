// Takes a model's tensors from their source, checks their shapes, and hands them on as pieces for a device.
#pragma once

#include "expert_arguments.h"
#include "model/tensor_source.h"

#include <functional>

namespace kvscope {

// A matrix or vector on the host that is to be placed on a device.
struct Piece {
    enum class Role {
        Weight,  // a model's matrix, whose bytes last as long as their source
        Table,   // the same, but only a few of its rows are ever looked up
        Update,  // an adapter's matrix; its bytes, like a Vector's, are valid only during the call
        Vector,
        Experts,  // one matrix of each expert. Its address on the device is that of a list of their addresses
    };

    Role role = Role::Weight;
    Matrix shape;                      // without its data
    std::span<const std::byte> bytes;  // of the first expert, for Experts
    float scale = 0;                   // set only for an Update
    std::span<const std::span<const std::byte>> experts;
    bool isRouted = false;  // it belongs to routed experts, and goes wherever they run
};

// A projection that takes some of a module's rows.
struct LinearPart {
    Linear* linear = nullptr;
    int rows = 0;
    int interleavedHeadDim = 0;  // if set, its rows are stored interleaved within each head, and an adapter's are not
    float scale = 1;             // of its whole result
};

class TensorPlacer {
public:
    // Gives the address at which the device will find a piece.
    using Place = std::function<const void*(const Piece&)>;

    TensorPlacer(TensorSource& tensors, Place place) : tensors_(tensors), place_(std::move(place)) {}

    TensorSource& tensors() const { return tensors_; }

    Linear linear(const std::string& module, int rows, int columns, bool hasBias = false, float scale = 1);

    // Shares the parts equally among the modules, each of which holds its parts' rows concatenated.
    void addLinears(const std::string& prefix, std::span<const char* const> modules, int columns, bool hasBias,
                    std::span<const LinearPart> parts);

    // Takes `projection` from each of the experts that are numbered under `experts`.
    ExpertLinears expertLinears(const std::string& experts, int count, const char* projection, int rows, int columns,
                                bool hasBias);

    // The first `rows` rows of a module that has `storedRows`. A matrix with row scales needs `rowScales`.
    Matrix matrix(Piece::Role role, const std::string& module, int rows, int storedRows, int columns,
                  const float** rowScales = nullptr);

    // The adapter's update of an embedding table, and of a matrix that was placed without its update.
    Adapter tableAdapter(const std::string& module, int tokens, int width);
    Adapter matrixAdapter(const std::string& module, int rows, int columns);

    std::vector<float> floats(const std::string& name, const Shape& shape);
    const float* place(std::span<const float> values, bool isRouted = false);  // null if there are none

    int highestAdapterRank() const { return highestAdapterRank_; }  // among the parts placed so far

private:
    void addModule(const std::string& module, int columns, bool hasBias, std::span<const LinearPart> parts);
    Adapter adapter(const LowRankUpdate& update, int columns, int firstRow, const LinearPart& part);
    Matrix placeUp(const LowRankUpdate& update, int firstRow, const LinearPart& part);
    Matrix placePiece(const Piece& piece);

    TensorSource& tensors_;
    Place place_;
    int highestAdapterRank_ = 0;
};

// Turns [rows, columns] into [columns, rows].
std::vector<float> transposed(std::span<const float> values, int rows);

}  // namespace kvscope
