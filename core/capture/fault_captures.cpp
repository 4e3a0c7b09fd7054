#include "capture/fault_captures.h"

#include "capture/capture_file.h"
#include "files.h"
#include "plain_text.h"
#include "platform/paths.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <random>
#include <set>

namespace kvscope {
namespace {

std::optional<FaultCaptureFile> faultCaptureAt(const std::filesystem::path& path) {
    const std::vector<std::string> parts = splitAt('-', toUtf8(path.stem()));
    const auto bytes = fileSizeOf(path);
    if (!bytes || path.extension() != ".kvcap" || parts.size() < 3 || parts.size() > 4 || parts[0] != "fault") {
        return std::nullopt;
    }
    FaultCaptureFile file{.path = path, .time = parts[1], .run = parts[2], .bytes = *bytes};
    if (parts.size() == 4) {
        const char* end = parts[3].data() + parts[3].size();
        if (std::from_chars(parts[3].data(), end, file.number).ptr != end) {
            return std::nullopt;
        }
    }
    return file;
}

// `earlier` is the folder as it was before `newest` came.
void makeRoomForCapture(const FaultCaptureFile& newest, const std::vector<FaultCaptureFile>& earlier,
                        const FaultCaptureLimits& limits) {
    std::error_code ignored;  // another process may be doing the same
    std::uint64_t bytes = newest.bytes;
    std::size_t keptOfRun = 0;
    for (const FaultCaptureFile& file : earlier) {
        if (file.run != newest.run) {
            continue;
        }
        if (keptOfRun < limits.firstOfRun && bytes + file.bytes <= limits.bytesOfRun) {
            ++keptOfRun;
            bytes += file.bytes;
        } else {
            std::filesystem::remove(file.path, ignored);
        }
    }
    std::set<std::string> keptRuns{newest.run};
    for (auto file = earlier.rbegin(); file != earlier.rend(); ++file) {
        if (file->run == newest.run) {
            continue;
        }
        if (keptRuns.size() < limits.runs) {
            keptRuns.insert(file->run);
        }
        if (keptRuns.contains(file->run) && bytes + file->bytes <= limits.bytes) {
            bytes += file->bytes;
        } else {
            std::filesystem::remove(file->path, ignored);
        }
    }
}

}  // namespace

std::vector<FaultCaptureFile> listFaultCaptures(const std::filesystem::path& folder) {
    std::vector<FaultCaptureFile> files;
    for (const std::filesystem::path& path : pathsIn(folder)) {
        if (auto file = faultCaptureAt(path)) {
            files.push_back(std::move(*file));
        }
    }
    std::ranges::sort(files, {}, [](const FaultCaptureFile& file) { return std::tie(file.time, file.number); });
    return files;
}

const std::string& thisRunId() {
    static const std::string id = fmt::format("{:08x}", std::random_device()());
    return id;
}

std::filesystem::path keepFaultCapture(const Capture& capture, const std::filesystem::path& folder,
                                       const FaultCaptureLimits& limits, const std::string& run) {
    makePrivateFolder(folder);
    const std::vector<FaultCaptureFile> earlier = listFaultCaptures(folder);
    FaultCaptureFile newest{.time = capture.created, .run = run, .number = 1};
    std::erase_if(newest.time, [](char character) { return character == '-' || character == ':'; });
    for (const FaultCaptureFile& file : earlier) {
        newest.number = file.run == run ? std::max(newest.number, file.number + 1) : newest.number;
    }
    newest.path = folder / fmt::format("fault-{}-{}-{}.kvcap", newest.time, run, newest.number);
    writeCapture(capture, newest.path);
    newest.bytes = fileSizeOf(newest.path).value_or(0);
    makeRoomForCapture(newest, earlier, limits);
    return newest.path;
}

}  // namespace kvscope
