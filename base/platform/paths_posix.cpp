#include "platform/paths.h"

namespace kvscope {

std::filesystem::path absolutePath(const std::filesystem::path& path) {
    std::error_code failure;
    const std::filesystem::path whole = std::filesystem::absolute(path, failure);
    return (failure ? path : whole).lexically_normal();
}

std::optional<std::filesystem::path> resolvedPath(const std::filesystem::path& path) {
    std::error_code failure;
    const std::filesystem::path target = std::filesystem::canonical(path, failure);
    return failure ? std::nullopt : std::optional(target);
}

std::optional<std::uint64_t> fileSizeOf(const std::filesystem::path& path) {
    std::error_code failure;
    const std::uint64_t size = std::filesystem::file_size(path, failure);
    return failure ? std::nullopt : std::optional(size);
}

void replaceFile(const std::filesystem::path& from, const std::filesystem::path& to) {
    std::filesystem::rename(from, to);
}

}  // namespace kvscope
