#include "cuda/kernel_file.h"

#include "error.h"
#include "files.h"
#include "platform/system.h"

#include <fmt/format.h>
#include <nettle/sha2.h>

#include <array>
#include <cstring>

namespace kvscope::cuda {
namespace {

constexpr std::uint64_t mostImageBytes = std::uint64_t{1} << 30;

template <typename Number>
std::uint64_t numberAt(std::string_view image, std::size_t offset) {
    Number number = 0;
    std::memcpy(&number, &image[offset], sizeof(number));
    return number;
}

// The driver is not told an image's size, so it would read past the end of a file that was cut short.
bool isWholeImage(std::string_view image) {
    constexpr std::size_t elfHeaderBytes = 64;  // a fatbin's two headers are longer
    if (image.size() < elfHeaderBytes) {
        return false;
    }
    const auto holds = [&](std::uint64_t offset, std::uint64_t bytes) {
        return offset <= image.size() && bytes <= image.size() - offset;
    };
    if (image.starts_with("\x50\xED\x55\xBA")) {
        return holds(numberAt<std::uint16_t>(image, 6), numberAt<std::uint64_t>(image, 8));  // its header and its body
    }
    // A cubin is an ELF file that ends in its tables of sections and of segments.
    const auto holdsTable = [&](std::size_t offsetField, std::size_t entryBytesField) {
        return holds(numberAt<std::uint64_t>(image, offsetField),
                     numberAt<std::uint16_t>(image, entryBytesField) *
                         numberAt<std::uint16_t>(image, entryBytesField + 2));
    };
    return image.starts_with("\177ELF") && holdsTable(32, 54) && holdsTable(40, 58);
}

std::string digestOf(std::string_view image) {
    sha256_ctx state{};
    sha256_init(&state);
    sha256_update(&state, image.size(), reinterpret_cast<const std::uint8_t*>(image.data()));
    std::array<std::uint8_t, 6> digest{};
    sha256_digest(&state, digest.size(), digest.data());
    return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace

std::optional<KernelFile> readKernelFile() {
    const auto path = environmentVariable("KVSCOPE_KERNELS");
    if (!path) {
        return std::nullopt;
    }
    std::string image;
    try {
        image = readFile(pathFromUtf8(*path), mostImageBytes);
    } catch (const Error& error) {
        throw Error("KVSCOPE_KERNELS names a file that cannot be read. {}", error.what());
    }
    if (!isWholeImage(image)) {
        throw Error("KVSCOPE_KERNELS names {}, which is not a whole fatbin or cubin. Compile it again, or unset the "
                    "variable.",
                    *path);
    }
    std::string digest = digestOf(image);
    return KernelFile{*path, std::move(image), std::move(digest)};
}

}  // namespace kvscope::cuda
