// Each lane of a vector works on a row of its own, so nothing is ever summed across lanes. A group's dot product is
// a whole number, the same by any instruction; a result is the sum of its groups, in order, through `addDot` alone.
#include "cpu/quantised_product.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quantised_product.cpp"
#include <hwy/foreach_target.h>

#include "cpu/unpack_inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::HWY_NAMESPACE {

// With several tokens, a tile has this many vectors of rows, and its sums take half of the registers.
constexpr int tileVectors = lanes == 8 ? 4 : 2;
constexpr int tileRows = tileVectors * lanes;
constexpr int tileTokens = lanes >= 8 ? lanes / tileVectors : 1;
constexpr int tokensPerPass = 256;
constexpr int mostByteColumns = 32768;  // of a token that is cut into bytes on the stack

// A group whose codes have 16 bits each, so two columns to a vector, and are counted from the code for 0.
struct WideGroup {
    Words pairs[16];
    Words pairSums;  // as InputSums::pairs
    Vector scale;
    Vector offset;
    unsigned column;
};

// Two of a group's inputs, in every lane.
template <int Steps>
HWY_INLINE Words inputPair(const RoundedBlock& input, unsigned column, std::ptrdiff_t pair) {
    std::uint32_t two = 0;
    std::memcpy(&two, input.codes + (Steps == 4 ? column & 16 : 0) + 2 * pair, sizeof(two));
    return hn::Set(WordTag(), two);
}

template <int Steps>
HWY_INLINE const InputSums& inputSums(const RoundedBlock& input, unsigned column) {
    return Steps == 4 ? input.halves[column / 16 % 2] : input.whole;
}

template <int Steps, bool HasOffset>
HWY_INLINE Vector addDot(Vector sums, Integers dot, const auto& group, const RoundedBlock& input) {
    Vector scaled = hn::Mul(hn::ConvertTo(Floats(), dot), group.scale);
    if constexpr (HasOffset) {
        scaled = hn::MulAdd(group.offset, hn::Set(Floats(), inputSums<Steps>(input, group.column).codes), scaled);
    }
    return hn::MulAdd(scaled, hn::Set(Floats(), input.scale), sums);
}

// sums[token][vector] += groups[vector] · inputs[token]. A dot product stays under 32 * 2^11 * 2^15.
//
// Without VNNI, multipliers are scarcer than adders, so it halves the multiplications as Winograd did:
// w0 x0 + w1 x1 = (w0 + x1)(w1 + x0) - w0 w1 - x0 x1, and the last two terms are known beforehand.
template <int Steps, bool HasOffset, bool Vnni, int Vectors, int Tokens>
HWY_INLINE void addGroup(const WideGroup* groups, const RoundedBlock* inputs, Vector* sums) {
    // The tile's shorter side is the inner loop, since its operands have to stay in registers.
    const auto forEachSum = [&](const auto& action) KVSCOPE_LOOP_BODY {
        HWY_UNROLL(16)
        for (int i = 0; i < Tokens * Vectors; ++i) {
            action(Tokens > Vectors ? i / Vectors : i % Tokens, Tokens > Vectors ? i % Vectors : i / Tokens);
        }
    };

    const unsigned column = groups->column;
    Integers dots[Tokens][Vectors];
    forEachSum([&](int t, int v) KVSCOPE_LOOP_BODY {
        const Words known = hn::Add(groups[v].pairSums, hn::Set(WordTag(), inputSums<Steps>(inputs[t], column).pairs));
        dots[t][v] = Vnni ? hn::Zero(IntegerTag()) : hn::BitCast(IntegerTag(), known);
    });
    HWY_UNROLL(8)
    for (int step = 0; step < Steps; ++step) {
        Words inputPairs[Tokens][2];
        Words weightPairs[Vectors][2];
        forEachSum([&](int t, int v) KVSCOPE_LOOP_BODY {
            HWY_UNROLL(2)
            for (int i = 0; i < 2; ++i) {
                weightPairs[v][i] = t == 0 ? inOrder(groups[v].pairs[2 * step + i]) : weightPairs[v][i];
                inputPairs[t][i] =
                    v == 0 ? inOrder(inputPair<Steps>(inputs[t], column, 2 * step + i)) : inputPairs[t][i];
            }
            const auto [evenWeights, oddWeights] = weightPairs[v];
            const auto [evenInputs, oddInputs] = inputPairs[t];
            if constexpr (Vnni) {
                dots[t][v] = inOrder(addProductsWithVnni(addProductsWithVnni(dots[t][v], evenWeights, evenInputs),
                                                         oddWeights, oddInputs));
            } else {
                dots[t][v] =
                    addProducts(dots[t][v], addHalves(evenWeights, oddInputs), addHalves(oddWeights, evenInputs));
            }
        });
    }
    forEachSum([&](int t, int v) KVSCOPE_LOOP_BODY {
        sums[t * Vectors + v] = addDot<Steps, HasOffset>(sums[t * Vectors + v], dots[t][v], groups[v], inputs[t]);
    });
}

const std::uint8_t* rowAddress(const Panel& panel, int row) {
    const Matrix& weight = *panel.weight;
    return static_cast<const std::uint8_t*>(weight.data) +
           (panel.firstRow + row) * weightBytes(weight.type, weight.columns);
}

// Where the thread is likely to go on after the panel's `count` rows from `row` on. At the matrix's end, that is `row`.
int rowAfter(const Panel& panel, int row, int count) {
    const int next = row + count < panel.rowCount ? row + count : panel.rowsToNext;
    return panel.firstRow + next + count <= panel.weight->rows ? next : row;
}

HWY_INLINE void storeResults(const Panel& panel, int row, int token, Vector sums) {
    const int available = panel.rowCount - row;
    if (panel.bias != nullptr) {
        sums = hn::Add(sums, loadUpTo(panel.bias + panel.firstRow + row, available));
    }
    storeUpTo(sums, panel.output + token * panel.outputStride + row, available);
}

// One token meets each weight once, so the groups never leave the registers. Takes `lanes` rows.
template <WeightType Type, int Steps = shapeOf(Type).steps>
HWY_FLATTEN Vector multiplyOneToken(Blocks rows, std::int64_t rowBytes, const RoundedBlock* inputs) {
    const WeightTypeFacts facts = factsOf(usesCodebook(Type) ? rows.type : Type);
    constexpr GroupShape shape = shapeOf(Type);
    Vector sums = hn::Zero(Floats());
    std::int64_t half = 0;  // a group is far less than a cache line, so each asks for half of the rows
    for (const std::uint8_t* end = rows.first + rowBytes; rows.first < end; rows.first += facts.blockBytes) {
        const std::uint8_t* reached = rows.first;
        unpack<Type>(rows, [&](const auto& group) HWY_ATTR {
            prefetchStreams<divideUp(lanes, 2)>(reached + half, rows.stride);
            half = lanes / 2 * rows.stride - half;
            reached += facts.blockBytes / groupsPerBlock(Type);
            const RoundedBlock& input = inputs[group.column / roundedBlockColumns];
            Integers dot = hn::Zero(IntegerTag());
            if constexpr (shape.zeroCode != 0) {
                dot = hn::NearestInt(
                    times(hn::Set(Floats(), inputSums<Steps>(input, group.column).codes), -shape.zeroCode));
            }
            HWY_UNROLL(8)
            for (int step = 0; step < Steps; ++step) {
                const auto codes = group.codesOfStep(step);
                HWY_UNROLL(2)
                for (int first = 0; first < 2; ++first) {
                    dot = addProducts(dot, widenBytes<shapeOf(Type).isSigned()>(codes, first),
                                      inputPair<Steps>(input, group.column, 2 * step + first));
                }
            }
            sums = addDot<Steps, shape.hasOffset>(sums, dot, group, input);
        });
        inputs += facts.blockWeights / roundedBlockColumns;
    }
    return sums;
}

#if HWY_TARGET == HWY_AVX3

// VNNI multiplies four bytes as fast as two pairs, so one token's inputs are cut into bytes and the codes stay bytes.
// Each type costs compile time, so only those in common use have this kernel.
constexpr bool hasByteKernel(WeightType type) {
    using enum WeightType;
    return type == Q8_0 || type == Q4_0 || type == Q5_0 || type == Q4_K || type == Q5_K || type == Q6_K ||
           type == IQ4_XS || type == MXFP4;
}

// Four neighbouring inputs, each of which is 256 * high + low in signed bytes.
struct InputBytes {
    std::uint32_t low;
    std::uint32_t high;
};

HWY_INLINE void cutIntoBytes(const RoundedBlock& input, InputBytes* bytes) {
    alignas(16) static constexpr std::uint32_t order[] = {0x06020400, 0x07030501, 0x0E0A0C08, 0x0F0B0D09};
    const Words half = hn::Set(WordTag(), 0x00800080);
    const Words codes = hn::LoadU(WordTag(), reinterpret_cast<const std::uint32_t*>(input.codes));
    const Words cut = hn::TableLookupBytes(hn::Xor(addHalves(codes, half), half), hn::LoadDup128(WordTag(), order));
    std::memcpy(static_cast<void*>(bytes), &cut, sizeof(cut));
}

HWY_INLINE Integers addByteProducts(Integers sums, Words unsignedCodes, const std::uint32_t& signedInputs) {
    asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sums.raw) : "v"(unsignedCodes.raw), "m"(signedInputs));
    return sums;
}

// As multiplyOneToken, for adjacent rows. It asks for as many bytes from `ahead` on as it reads.
template <WeightType Type, int Steps = shapeOf(Type).steps>
HWY_FLATTEN Vector multiplyOneTokenInBytes(Blocks rows, const RoundedBlock* inputs, const InputBytes* bytes,
                                           const std::uint8_t* ahead) {
    constexpr WeightTypeFacts facts = factsOf(Type);
    static constexpr GroupShape shape = shapeOf(Type);
    constexpr int zeroCode = shape.isSigned() ? 128 : shape.zeroCode;
    constexpr int groupBytes = facts.blockBytes * lanes / groupsPerBlock(Type);
    Vector sums = hn::Zero(Floats());
    for (const std::uint8_t* end = rows.first + rows.stride; rows.first < end; rows.first += facts.blockBytes) {
        unpack<Type>(rows, [&](const auto& group) HWY_ATTR {
            HWY_UNROLL(16)
            for (int i = 0; i < groupBytes; i += cacheLineBytes) {
                hwy::Prefetch(ahead + i);
            }
            ahead += groupBytes;
            const RoundedBlock& input = inputs[group.column / roundedBlockColumns];
            Integers low = hn::Zero(IntegerTag());
            Integers high = low;
            if constexpr (zeroCode != 0) {
                low.raw = _mm512_cvtps_epi32(
                    times(hn::Set(Floats(), inputSums<Steps>(input, group.column).codes), -zeroCode).raw);
            }
            const InputBytes* own = bytes + group.column / 4;
            asm("" : "+r"(own));  // or GCC computes each step's address anew
            HWY_UNROLL(8)
            for (int step = 0; step < Steps; ++step) {
                const Words stored = group.codesOfStep(step);
                const Words codes = shape.isSigned() ? hn::Xor(stored, inEveryByte(128)) : stored;
                low = addByteProducts(low, codes, own[step].low);
                high = addByteProducts(high, codes, own[step].high);
            }
            sums = addDot<Steps, shape.hasOffset>(sums, hn::Add(low, hn::ShiftLeft<8>(high)), group, input);
        });
        inputs += facts.blockWeights / roundedBlockColumns;
        bytes += facts.blockWeights / 4;
    }
    return sums;
}

// Takes the panel's whole vectors of rows. Zen 5 reads one stream of memory faster than many, so each vector of rows
// asks for the next one in the order of its addresses.
template <WeightType Type>
void multiplyRowsInBytes(const Panel& panel) {
    const Matrix& weight = *panel.weight;
    const std::int64_t rowBytes = weightBytes(Type, weight.columns);
    alignas(64) InputBytes bytes[mostByteColumns / 4];
    for (int column = 0; column < weight.columns; column += roundedBlockColumns) {
        cutIntoBytes(panel.rounded[column / roundedBlockColumns], bytes + column / 4);
    }
    const std::uint8_t* first = rowAddress(panel, 0);
    for (int row = 0; row + lanes <= panel.rowCount; row += lanes) {
        storeResults(panel, row, 0,
                     multiplyOneTokenInBytes<Type>({first + row * rowBytes, rowBytes, Type}, panel.rounded, bytes,
                                                   first + rowAfter(panel, row, lanes) * rowBytes));
    }
}

#endif

// It takes the fields of Blocks one by one, in registers. GCC would copy the struct with wider loads than it was stored
// with, and the processor's stall at each such load costs as much as the unpacking.
template <WeightType Type, int Steps = shapeOf(Type).steps>
HWY_FLATTEN void unpackIntoTile(const std::uint8_t* first, std::int64_t stride, WeightType type, WideGroup* groups) {
    unpack<Type>({first, stride, type}, [&](const auto& group) HWY_ATTR {
        static constexpr GroupShape shape = shapeOf(Type);
        const auto widened = [](const auto& codes, int byte) HWY_ATTR {
            const Words pair = widenBytes<shape.isSigned()>(codes, byte);
            return shape.zeroCode == 0
                       ? pair
                       : addHalves(pair, inRegister(hn::Set(WordTag(), (0x10000U - shape.zeroCode) * 0x10001U)));
        };
        Integers pairSums = hn::Zero(IntegerTag());
        HWY_UNROLL(8)
        for (int step = 0; step < Steps; ++step) {
            const auto codes = group.codesOfStep(step);
            Words* pairs = groups->pairs + std::ptrdiff_t{2} * step;
            pairs[0] = widened(codes, 0);
            pairs[1] = widened(codes, 1);
            pairSums = addProducts(pairSums, pairs[0], pairs[1]);
        }
        groups->pairSums = hn::BitCast(WordTag(), hn::Neg(pairSums));
        groups->scale = group.scale;
        groups->offset = group.offset;
        groups->column = group.column;
        groups += tileVectors;
    });
}

// Takes a tile's group past every token. Types of one shape share this code.
template <int Steps, bool HasOffset, bool Vnni>
HWY_FLATTEN void addGroupToTokens(const WideGroup* groups, const RoundedBlock* inputs, int tokens, Vector* sums) {
    std::ptrdiff_t token = 0;
    for (; tileTokens > 1 && token + tileTokens <= tokens; token += tileTokens) {
        const std::ptrdiff_t ahead = token + tileTokens / 8 * 4;  // a long tile must ask from further on
        prefetchStreams<tileTokens * sizeof(RoundedBlock) / cacheLineBytes>(inputs + ahead, cacheLineBytes);
        if constexpr (lanes < 16) {  // with AVX-512, asking for the sums costs more than it saves
            prefetchStreams<tileTokens * tileVectors * sizeof(Vector) / cacheLineBytes>(sums + token * tileVectors,
                                                                                        cacheLineBytes);
        }
        addGroup<Steps, HasOffset, Vnni, tileVectors, tileTokens>(groups, inputs + token, sums + token * tileVectors);
    }
    if constexpr (tileTokens > 4) {
        for (; token + 4 <= tokens; token += 4) {
            addGroup<Steps, HasOffset, Vnni, tileVectors, 4>(groups, inputs + token, sums + token * tileVectors);
        }
    }
    for (; token < tokens; ++token) {
        addGroup<Steps, HasOffset, Vnni, tileVectors, 1>(groups, inputs + token, sums + token * tileVectors);
    }
}

struct TypeKernels {
    Vector (*multiplyOneToken)(Blocks, std::int64_t, const RoundedBlock*);
    void (*unpackIntoTile)(const std::uint8_t*, std::int64_t, WeightType, WideGroup*);
    void (*addGroupToTokens)(const WideGroup*, const RoundedBlock*, int, Vector*);
    void (*multiplyRowsInBytes)(const Panel&) = nullptr;
};

template <WeightType Type>
TypeKernels kernelsOf() {
    constexpr GroupShape shape = shapeOf(Type);
    TypeKernels kernels{multiplyOneToken<Type>, unpackIntoTile<Type>,
                        addGroupToTokens<shape.steps, shape.hasOffset, false>};
    if constexpr (mayHaveVnni) {
        if (hasVnni()) {
            kernels.addGroupToTokens = addGroupToTokens<shape.steps, shape.hasOffset, true>;
#if HWY_TARGET == HWY_AVX3
            if constexpr (hasByteKernel(Type)) {
                kernels.multiplyRowsInBytes = multiplyRowsInBytes<Type>;
            }
#endif
        }
    }
    return kernels;
}

constexpr int firstQuantisedType = static_cast<int>(WeightType::Q8_0);

template <int... Index>
std::array<TypeKernels, sizeof...(Index)> kernelsOfEveryType(std::integer_sequence<int, Index...>) {
    return {kernelsOf<unpackedAs(static_cast<WeightType>(firstQuantisedType + Index))>()...};
}

// Up to `tileRows` rows from `row` on. Each block is unpacked once, and serves all the tokens.
void multiplyTile(const Panel& panel, const TypeKernels& kernels, int row, int firstToken, int tokens) {
    constexpr int bytesAhead = 4 * cacheLineBytes;
    const WeightTypeFacts facts = factsOf(panel.weight->type);
    const std::int64_t groupCount = groupsPerBlock(panel.weight->type);
    const std::int64_t rowBytes = weightBytes(panel.weight->type, panel.weight->columns);
    const int rows = std::min(tileRows, panel.rowCount - row);
    const std::uint8_t* first = rowAddress(panel, row);
    const RoundedBlock* inputs = panel.rounded + firstToken;

    Vector sums[tokensPerPass * tileVectors];
    std::fill_n(sums, tokens * tileVectors, hn::Zero(Floats()));
    WideGroup groups[mostGroupsPerBlock * tileVectors];
    std::uint8_t padded[tileRows * factsOf(WeightType::Q6_K).blockBytes];  // the largest block
    // Each tile asks for the next, a little with each group. A panel's first has to ask for its own rows as well.
    const std::uint8_t* next = rowAddress(panel, rowAfter(panel, row, tileRows));
    const std::int64_t groupBytes = std::int64_t{facts.blockBytes} * rows / groupCount;
    const std::uint8_t* wanted = next;
    std::int64_t fetched = row == 0 ? 0 : rowBytes;
    for (std::int64_t offset = 0; offset < rowBytes; offset += facts.blockBytes) {
        for (; fetched < std::min(offset + facts.blockBytes + bytesAhead, rowBytes); fetched += cacheLineBytes) {
            for (int r = 0; r < rows; ++r) {
                hwy::Prefetch(first + r * rowBytes + fetched);
            }
        }
        Blocks blocks{first + offset, rowBytes, panel.weight->type};
        if (rows < tileRows) {  // the spare lanes repeat the last row, since the matrix may end there
            blocks = {padded, facts.blockBytes, blocks.type};
            for (int r = 0; r < tileRows; ++r) {
                std::memcpy(padded + r * blocks.stride, first + std::min(r, rows - 1) * rowBytes + offset,
                            facts.blockBytes);
            }
        }
        for (int v = 0; v < tileVectors; ++v, blocks.first += lanes * blocks.stride) {
            kernels.unpackIntoTile(blocks.first, blocks.stride, blocks.type, groups + v);
        }
        for (const WideGroup* group = groups; group < groups + groupCount * tileVectors; group += tileVectors) {
            for (wanted += groupBytes; next < wanted; next += cacheLineBytes) {
                prefetchForLater(next);
            }
            const std::int64_t block = group->column / roundedBlockColumns;
            kernels.addGroupToTokens(group, inputs + block * panel.tokens, tokens, sums);
        }
        inputs += std::int64_t{facts.blockWeights} / roundedBlockColumns * panel.tokens;
    }
    for (int token = 0; token < tokens; ++token) {
        for (int v = 0; v * lanes < rows; ++v) {
            storeResults(panel, row + v * lanes, firstToken + token, sums[token * tileVectors + v]);
        }
    }
}

void multiplyQuantisedPanel(const Panel& panel) {
    static const auto table =
        kernelsOfEveryType(std::make_integer_sequence<int, weightTypeCount - firstQuantisedType>());
    const Matrix& weight = *panel.weight;
    const TypeKernels& kernels = table[static_cast<int>(weight.type) - firstQuantisedType];
    const std::int64_t rowBytes = weightBytes(weight.type, weight.columns);
    const int run = panel.tokens == 1 ? panel.rowCount / lanes : 0;  // the rows that each lane works through
    const std::uint8_t* first = rowAddress(panel, 0);
    const bool inBytes = run > 0 && kernels.multiplyRowsInBytes != nullptr && weight.columns <= mostByteColumns;
    if (inBytes) {
        kernels.multiplyRowsInBytes(panel);
    }
    for (int row = 0; !inBytes && row < run; ++row, first += rowBytes) {
        float results[lanes];
        hn::StoreU(kernels.multiplyOneToken({first, run * rowBytes, weight.type}, rowBytes, panel.rounded), Floats(),
                   results);
        for (int lane = 0; lane < lanes; ++lane) {
            const int at = lane * run + row;
            panel.output[at] = panel.bias != nullptr ? results[lane] + panel.bias[panel.firstRow + at] : results[lane];
        }
    }
    for (int row = run * lanes; row < panel.rowCount; row += tileRows) {
        for (int token = 0; token < panel.tokens; token += tokensPerPass) {
            multiplyTile(panel, kernels, row, token, std::min(tokensPerPass, panel.tokens - token));
        }
    }
}

}  // namespace kvscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope {

HWY_EXPORT(multiplyQuantisedPanel);

void multiplyQuantisedPanel(const Panel& panel) {
    HWY_DYNAMIC_DISPATCH(multiplyQuantisedPanel)(panel);
}

}  // namespace kvscope
#endif
