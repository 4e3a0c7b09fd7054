// The memory behind the slots of recurrent state, and the directories through which kernels find them.
#pragma once

#include "cache/page_pool.h"
#include "layers/device_array.h"
#include "model/layer_spec.h"
#include "state_layout.h"

#include <utility>
#include <vector>

namespace kvscope {

// A slot has a part on every device that runs recurrent layers. A slot can be as large as thousands of tokens' keys and
// values, so each part is an allocation of its own, which can be given back when pages need the memory.
class StateMemory {
public:
    // Call it for each layer in turn, whether or not it has a state. `group` is the index of the recurrent group.
    void addLayer(Device& device, const LayerMemory& memory, int group, int slotLimit);

    const LayerState& state(int layer, int part) const { return layers_[layer][part]; }

    // Where the values of one part lie in a slot, which must have memory.
    std::pair<Device&, std::byte*> locate(int layer, int part, int slot) const;

    // What one slot takes on all devices together.
    std::uint64_t slotBytes() const;

    // Allocates memory for the slots that are in use, and uploads the directories. Throws DeviceFailure.
    void synchronise(const PagePool& pool);

    // Frees the memory of the slots that are not in use, and returns whether there was any. `synchronise` must run
    // before the next step.
    bool releaseIdleSlots(const PagePool& pool);

private:
    struct Storage {
        Device& device;
        std::uint64_t slotBytes = 0;
        int slotLimit = 0;
        std::vector<Buffer> slots;  // null for a slot without memory
        DeviceArray<PageEntry> directory;
    };

    static Buffer allocateSlot(const Storage& storage);

    std::vector<Storage> storage_;
    std::vector<std::vector<LayerState>> layers_;  // [layers, parts]
};

}  // namespace kvscope
