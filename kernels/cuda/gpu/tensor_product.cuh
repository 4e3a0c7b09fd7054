// The product of many rows, on tensor cores, from weights of any type: bf16 factors and fp32 sums.
//
// A block multiplies 128 weight rows by a tile of input rows, 128 columns at a stage. The inputs pass through shared
// memory, where one stage is copied while the stage before is multiplied. The weights do not: each warp owns 32 rows,
// which are the instruction's A, and a lane decodes 32 weights of each of four rows straight into its registers.
//
// A sum does not depend on the order of its terms. So a lane takes whichever columns it can load best, such as one
// quantised group, and reads the inputs of those same columns. The unit of that choice is a run of 8 columns.
#pragma once

#include "formats.cuh"
#include "tensor_cores.cuh"

#include <type_traits>

namespace kvscope::gpu {

inline constexpr int runColumns = 8;
inline constexpr int stageRuns = tensorStageColumns / runColumns;
inline constexpr int laneRuns = stageRuns / quadLanes;
inline constexpr int warpOutputs = tensorTileOutputs / blockWarps;
inline constexpr int laneOutputs = warpOutputs / fragmentRows;  // a lane's weight rows lie 8 apart
inline constexpr int inputFragments = tensorTileRows / fragmentRows;

// A row's runs lie in the order in which they are read: every lane's first run, then every lane's second, and so on.
struct InputStages {
    uint4 runs[2][tensorTileRows][stageRuns];
};

// Odd rows swap the halves of each 128 bytes, so that two neighbouring quads read from different banks.
inline __device__ int bankedPlace(int row, int place) {
    return place ^ (row % 2 * quadLanes);
}

// A lane's 32 weights of one row in one stage, as they are stored.
template <typename Format>
class StageWeights {
public:
    // The column in a stage of a lane's nth weight. The lanes of a quad take turns, each a group or else a run.
    static __device__ int columnOf(int lane, int weight) {
        constexpr int turn = width < runColumns ? runColumns : width;
        return (weight / turn * quadLanes + lane) * turn + weight % turn;
    }

    // Past `endColumn` it loads the last weights again, which meet inputs of zero. A branch would hold the loads back.
    __device__ void load(const Format& format, unsigned row, unsigned columns, int stageColumn, int endColumn) {
        KVSCOPE_UNROLL
        for (int part = 0; part < groupWeights / width; ++part) {
            const unsigned column = lesser(stageColumn + columnOf(laneInQuad(), part * width), endColumn - width);
            if constexpr (width == groupWeights) {
                packed_[part] = format.load(format.placeOf(row * (columns / groupWeights) + column / groupWeights));
            } else {
                packed_[part] = format.load(std::int64_t{row} * columns + column);
            }
        }
    }

    // `columnsLeft` are those from the stage's first on.
    __device__ void decode(const Format& format, int columnsLeft, uint4 (&bfloats)[laneRuns]) const {
        if constexpr (std::is_same_v<Format, VectorFormat<WeightType::BF16>>) {
            // The mask costs no more than a copy. ptxas would move a plain copy to where it waits for the next loads.
            KVSCOPE_UNROLL
            for (int run = 0; run < laneRuns; ++run) {
                const std::uint32_t mask = columnOf(laneInQuad(), run * runColumns) < columnsLeft ? ~0U : 0U;
                const uint4 stored = packed_[run];
                bfloats[run] = {stored.x & mask, stored.y & mask, stored.z & mask, stored.w & mask};
            }
        } else {
            float values[groupWeights];
            KVSCOPE_UNROLL
            for (int part = 0; part < groupWeights / width; ++part) {
                format.unpack(packed_[part], rowOf(values, part, width));
            }
            KVSCOPE_UNROLL
            for (int run = 0; run < laneRuns; ++run) {
                const float* next = rowOf(values, run, runColumns);
                bfloats[run] = {packBfloats(next[0], next[1]), packBfloats(next[2], next[3]),
                                packBfloats(next[4], next[5]), packBfloats(next[6], next[7])};
            }
        }
    }

private:
    static constexpr int width = Format::width;

    typename Format::Packed packed_[groupWeights / width];
};

// One lane's share of a block's work.
class TensorTile {
public:
    __device__ TensorTile(const TensorProductArguments& arguments, const RowTile& rowTile)
        : arguments_(arguments), weight_(arguments.weights), firstRow_(rowTile.firstRow), rows_(rowTile.rows) {
        int tile = arguments.firstTile + blockY();
        for (; tile * tensorTileOutputs >= weight_->rows; ++weight_) {
            tile -= divideRoundingUp(weight_->rows, tensorTileOutputs);
            firstSumColumn_ += weight_->rows;
        }
        firstOutput_ = tile * tensorTileOutputs + warpInBlock() * warpOutputs + quadInWarp();
    }

    __device__ int matrixIndex() const { return static_cast<int>(weight_ - arguments_.weights); }

    // With `Ahead`, the weights of the next stage are in flight while this one is multiplied. F32 and the format that
    // serves every quantised type have no registers to spare for that.
    template <bool Ahead, typename Format>
    __device__ void multiply(const Format& format) {
        const int columns = arguments_.weights[0].columns;
        const int stages = divideRoundingUp(columns, tensorStageColumns);
        const auto splits = static_cast<int>(gridDim.z);
        const int firstColumn = stages * blockZ() / splits * tensorStageColumns;
        const int endColumn = lesser(stages * (blockZ() + 1) / splits * tensorStageColumns, columns);
        const int place = threadInBlock() % stageRuns;
        const int copiedColumn = StageWeights<Format>::columnOf(place % quadLanes, place / quadLanes * runColumns);
        const int lastRow = weight_->rows - 1;

        StageWeights<Format> stored[laneOutputs];
        const auto load = [&](int output, int stageColumn) {
            stored[output].load(format, lesser(firstOutput_ + output * fragmentRows, lastRow), columns, stageColumn,
                                endColumn);
        };
        startInputs(0, firstColumn + copiedColumn, endColumn);
        KVSCOPE_UNROLL
        for (int output = 0; Ahead && output < laneOutputs; ++output) {
            load(output, firstColumn);
        }
        KVSCOPE_DO_NOT_UNROLL
        for (int column = firstColumn, stage = 0; column < endColumn; column += tensorStageColumns, stage ^= 1) {
            const int nextColumn = column + tensorStageColumns;
            finishCopies();
            __syncthreads();  // this stage has arrived, and nobody reads the other any more
            if (nextColumn < endColumn) {
                startInputs(stage ^ 1, nextColumn + copiedColumn, endColumn);
            }
            KVSCOPE_UNROLL
            for (int output = 0; !Ahead && output < laneOutputs; ++output) {
                load(output, column);
            }
            uint4 weights[laneOutputs][laneRuns];
            KVSCOPE_UNROLL
            for (int output = 0; output < laneOutputs; ++output) {
                stored[output].decode(format, endColumn - column, weights[output]);
                if constexpr (Ahead) {
                    load(output, nextColumn);
                }
            }
            addStage(weights, stage);
        }
    }

    __device__ void store() const {
        const std::int64_t firstRow = std::int64_t{blockZ()} * arguments_.rows + firstRow_;
        KVSCOPE_UNROLL
        for (int held = 0; held < 2 * inputFragments; ++held) {
            const int row = held / 2 * fragmentRows + 2 * laneInQuad() + held % 2;
            KVSCOPE_UNROLL
            for (int output = 0; output < laneOutputs; ++output) {
                if (const int column = firstOutput_ + output * fragmentRows; row < rows_ && column < weight_->rows) {
                    rowOf(arguments_.sums, firstRow + row, arguments_.sumStride)[firstSumColumn_ + column] =
                        sums_[output / 2][held / 2][output % 2 * 2 + held % 2];
                }
            }
        }
    }

private:
    static constexpr int skippedRows = 16;  // a tile leaves out each run of this many rows that the input lacks

    // A thread copies the run at `column` of every eighth row. What lies outside the input is zero.
    __device__ void startInputs(int stage, int column, int endColumn) const {
        constexpr int turnRows = blockThreads / stageRuns;
        const int columns = arguments_.weights[0].columns;
        const int firstRow = threadInBlock() / stageRuns;
        const int place = bankedPlace(firstRow, threadInBlock() % stageRuns);
        // Offsets of 32 bits take half the registers that an address for each row would.
        const std::uint16_t* tile = rowOf(arguments_.input, firstRow_, columns);
        const unsigned offset = firstRow * columns + column;
        const int presentRows = column < endColumn ? rows_ - firstRow : 0;
        KVSCOPE_UNROLL
        for (int ahead = 0; ahead < tensorTileRows; ahead += turnRows) {
            startCopy(&sharedMemory<InputStages>().runs[stage][firstRow + ahead][place],
                      tile + (offset + ahead * columns), ahead < presentRows);
        }
    }

    // A run is two instructions deep: the first takes the first four columns of each lane's run, and the second the
    // rest.
    __device__ void addStage(const uint4 (&weights)[laneOutputs][laneRuns], int stage) {
        const auto& runs = sharedMemory<InputStages>().runs[stage];
        KVSCOPE_UNROLL
        for (int firstRow = 0; firstRow < tensorTileRows; firstRow += skippedRows) {
            if (firstRow > 0 && firstRow >= rows_) {
                break;
            }
            KVSCOPE_UNROLL
            for (int run = 0; run < laneRuns; ++run) {
                const int place = bankedPlace(quadInWarp(), run * quadLanes + laneInQuad());
                KVSCOPE_UNROLL
                for (int row = firstRow; row < firstRow + skippedRows; row += fragmentRows) {
                    const auto inputs = loadVector<uint4>(&runs[row + quadInWarp()][place]);
                    KVSCOPE_UNROLL
                    for (int output = 0; output < laneOutputs; output += 2) {
                        const uint4 upper = weights[output][run];
                        const uint4 lower = weights[output + 1][run];
                        float(&sums)[4] = sums_[output / 2][row / fragmentRows];
                        multiplyBfloats({upper.x, lower.x, upper.y, lower.y}, {inputs.x, inputs.y}, sums);
                        multiplyBfloats({upper.z, lower.z, upper.w, lower.w}, {inputs.z, inputs.w}, sums);
                    }
                }
            }
        }
    }

    const TensorProductArguments& arguments_;
    const Matrix* weight_;
    int firstRow_;            // of the input
    int rows_;                // from that one on
    int firstSumColumn_ = 0;  // of the matrix's results
    int firstOutput_;         // the first of this lane's weight rows
    float sums_[laneOutputs / 2][inputFragments][4] = {};
};

inline __device__ void tensorProduct(const TensorProductArguments& arguments) {
    if constexpr (hasTensorCores) {
        const RowTile rowTile = arguments.experts.tileAt(blockX(), arguments.rows);
        if (rowTile.rows == 0) {
            return;
        }
        TensorTile tile(arguments, rowTile);
        const int matrix = tile.matrixIndex();
        const Matrix weight = arguments.experts.weightOf(rowTile, arguments.weights[matrix], matrix);
        if (isCommonQuantisation(weight.type)) {
            withCommonFormat(weight, [&](const auto& format) { tile.multiply<true>(format); });
        } else if (isQuantised(weight.type)) {
            tile.multiply<false>(QuantisedFormat(weight));
        } else if (weight.type == WeightType::BF16) {
            tile.multiply<true>(VectorFormat<WeightType::BF16>{weight.data});
        } else if (weight.type == WeightType::F16) {
            tile.multiply<true>(VectorFormat<WeightType::F16>{weight.data});
        } else {
            tile.multiply<false>(VectorFormat<WeightType::F32>{weight.data});
        }
        tile.store();
    }
}

}  // namespace kvscope::gpu
