// A device under test, with the means to put random weights, caches and steps on it.
#pragma once

#include "device.h"

#include <random>
#include <vector>

namespace kvscope::selftest {

using Floats = std::vector<float>;

// TestLinear and TestNorm each hold the device's data, and a host copy for the reference implementation.
struct TestLinear {
    Linear onDevice;
    Floats weights;
    Floats bias;  // empty if there is none
    Floats down;  // the adapter's, if there is one
    Floats up;
    Floats rowScales;  // empty if there are none
};

struct TestNorm {
    Norm onDevice;
    Floats scale;  // empty if there is no norm
    Floats bias;   // empty unless it is a layer norm
};

// A step's descriptor on the host, where a test may corrupt it.
struct StepPlan {
    std::vector<StepToken> tokens;
    std::vector<StepSequence> sequences;

    // Appends a sequence with tokens at `count` positions from `first` on.
    StepSequence& add(int first, int count);
};

inline constexpr int testLayer = 2;
inline constexpr int testLayerCount = 4;

// Whatever the rig puts on the device stays there while the rig lives. Every rig generates the same random numbers.
class DeviceRig {
public:
    explicit DeviceRig(Device& device) : device_(device) {}

    Device& device() { return device_; }

    template <typename Element>
    Element* reserve(std::size_t count) {
        return addressOf<Element>(buffers_.emplace_back(device_.allocate(count * sizeof(Element))));
    }

    template <typename Element>
    Element* put(const std::vector<Element>& values) {
        auto* address = reserve<Element>(values.size());
        device_.upload(static_cast<void*>(address), std::as_bytes(std::span(values)));
        return address;
    }

    template <typename Element>
    std::vector<Element> get(const Element* address, std::size_t count) {
        std::vector<Element> values(count);
        device_.download(std::as_writable_bytes(std::span(values)), address);
        return values;
    }

    Floats random(std::size_t count, float deviation = 1);
    Matrix matrix(int rows, int columns, WeightType type, std::span<const std::byte> bytes);
    TestLinear linear(int rows, int columns, WeightType type, bool hasBias);
    // `nextByte` supplies every byte of the weights except the blocks' scale factors.
    TestLinear quantisedLinear(int rows, int columns, WeightType type, const std::function<std::uint8_t()>& nextByte);
    TestLinear adapted(TestLinear base, int rank, WeightType type);
    TestLinear rowScaled(TestLinear base);
    TestNorm norm(int columns, bool present = true);
    TestNorm layerNorm(int columns);
    Step step(const StepPlan& plan);

private:
    TestLinear plainLinear(int rows, int columns, WeightType type);

    Device& device_;
    std::vector<Buffer> buffers_;
    std::mt19937 generator_;
};

// One layer's KV cache. To catch indexing bugs, it is in the second group, at an offset within pages in reverse order.
struct TestCache {
    TestCache(DeviceRig& rig, int kvHeads, int headDim, int windowTokens, int sequences, int slotsEach);

    // Both functions upload the current state: addChunk the sequence's table, and onDevice the `pages`.
    void addChunk(DeviceRig& rig, StepPlan& plan, int sequence, int first, int count) const;
    LayerCache onDevice(DeviceRig& rig) const;

    LayerCache shape;
    int slotLimit;
    std::vector<PageEntry> pages;
    std::vector<std::vector<PageReference>> tables;  // [sequence][block]
};

}  // namespace kvscope::selftest
