// The folder in which faults leave their captures, and the rules by which old ones make room for new ones.
#pragma once

#include "protocol/capture.h"

namespace kvscope {

// The limit counts runs of the program, not files, so that one batch of faulty lines cannot evict all other captures.
struct FaultCaptureLimits {
    std::size_t runs = 50;
    std::size_t firstOfRun = 10;  // besides these, a run keeps only its latest capture
    std::uint64_t bytesOfRun = 64 << 20;
    std::uint64_t bytes = 256 << 20;
};

// A file named fault-TIME-RUN-NUMBER.kvcap, or fault-TIME-RUN.kvcap.
struct FaultCaptureFile {
    std::filesystem::path path;
    std::string time;  // "20260131T093000Z"
    std::string run;
    int number = 0;  // from 1 up within its run; 0 if the name has none
    std::uint64_t bytes = 0;
};

// Lists the captures, the oldest first. Files with other names are the user's own, and are left out.
std::vector<FaultCaptureFile> listFaultCaptures(const std::filesystem::path& folder);

// Eight random hexadecimal digits, which stay the same until the process ends.
const std::string& thisRunId();

// Saves the capture under a new name, and removes others until the folder is within the limits. Throws an Error.
std::filesystem::path keepFaultCapture(const Capture& capture, const std::filesystem::path& folder,
                                       const FaultCaptureLimits& limits = {}, const std::string& run = thisRunId());

}  // namespace kvscope
