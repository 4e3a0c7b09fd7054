// Identifies which of several devices has failed.
#pragma once

#include "device.h"

namespace kvscope {

// Runs `action`, and names `device` in a DeviceFailure that comes out of it.
template <typename Action>
auto onDevice(const Device& device, const Action& action) {
    try {
        return action();
    } catch (DeviceFailure& failure) {
        if (failure.device.empty()) {
            failure.device = device.description().id;
        }
        throw;
    }
}

}  // namespace kvscope
