// An array on a device that is kept equal to one on the host by copying only what has changed.
#pragma once

#include "layers/on_device.h"

#include <algorithm>
#include <cassert>
#include <vector>

namespace kvscope {

template <typename Element>
class DeviceArray {
public:
    DeviceArray(Device& device, std::size_t size) : device_(device), onDevice_(size) {
        onDevice(device, [this] {
            buffer_ = device_.allocate(onDevice_.size() * sizeof(Element));
            device_.upload(buffer_.get(), std::as_bytes(std::span(onDevice_)));
        });
    }

    const Element* address() const { return addressOf<Element>(buffer_); }

    // Sets the first `values.size()` elements.
    void assign(std::span<const Element> values) {
        assert(values.size() <= onDevice_.size());
        constexpr std::size_t gapWorthACopy = 16;
        for (std::size_t begin = 0; begin < values.size(); ++begin) {
            if (values[begin] == onDevice_[begin]) {
                continue;
            }
            std::size_t last = begin;
            for (std::size_t next = begin + 1; next < std::min(values.size(), last + gapWorthACopy); ++next) {
                last = values[next] == onDevice_[next] ? last : next;
            }
            copy(begin, values.subspan(begin, last + 1 - begin));
            begin = last;
        }
    }

    // Does what `assign` does in a single copy, which is faster when the changes are scattered.
    void assignAtOnce(std::span<const Element> values) {
        if (!std::equal(values.begin(), values.end(), onDevice_.begin())) {
            copy(0, values);
        }
    }

private:
    void copy(std::size_t first, std::span<const Element> values) {
        onDevice(device_, [&] { device_.upload(addressOf<Element>(buffer_) + first, std::as_bytes(values)); });
        std::copy(values.begin(), values.end(), &onDevice_[first]);
    }

    Device& device_;
    Buffer buffer_;
    std::vector<Element> onDevice_;
};

}  // namespace kvscope
