#include "image.h"

#include "machine.h"

#include <elf.h>

#include <cstring>

namespace kvscope::emulator {
namespace {

struct FatbinHeader {
    std::uint32_t magic;
    std::uint16_t version;
    std::uint16_t headerBytes;
    std::uint64_t bodyBytes;
};

struct FatbinEntry {
    std::uint16_t kind;
    std::uint16_t version;
    std::uint32_t headerBytes;
    std::uint64_t bodyBytes;
    std::uint32_t compressedBytes;
    std::uint32_t optionsOffset;
    std::uint16_t minorVersion;  // of the PTX language, in an entry of PTX
    std::uint16_t majorVersion;
    std::uint32_t architecture;
};

constexpr std::uint32_t fatbinMagic = 0xBA55ED50;
constexpr std::uint16_t ptxKind = 1;
constexpr std::uint16_t cubinKind = 2;

struct Code {
    bool isPtx = false;
    int architecture = 0;
    int sourceArchitecture = 0;
    int cudaVersion = 0;  // of the toolkit, as cuDriverGetVersion would give it
};

template <typename Value>
Value readAt(const char* address) {
    Value value;
    std::memcpy(&value, address, sizeof(value));
    return value;
}

int cudaVersionOf(unsigned majorAndMinor) {
    return static_cast<int>(majorAndMinor / 10 * 1000 + majorAndMinor % 10 * 10);
}

std::string formatVersion(int cudaVersion) {
    return fmt::format("{}.{}", cudaVersion / 1000, cudaVersion % 1000 / 10);
}

// Version 7 of NVIDIA's ELF keeps these facts in its header. Version 8 moves two of them into a note, whose first
// version came with CUDA 12.8 and names no toolkit.
Code readCubin(const char* cubin) {
    const auto header = readAt<Elf64_Ehdr>(cubin);
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_machine != EM_CUDA) {
        refuse(CUDA_ERROR_INVALID_IMAGE, "the image is neither a fatbin nor a cubin");
    }
    const auto flagsByte = [&](int index) { return static_cast<int>(header.e_flags >> (8 * index) & 0xFF); };
    if (header.e_ident[EI_ABIVERSION] < 8) {
        return {false, flagsByte(0), flagsByte(2), cudaVersionOf(header.e_version)};
    }
    constexpr std::uint32_t versionsNote = 1000;
    for (std::size_t index = 0; index < header.e_shnum; ++index) {
        const auto section = readAt<Elf64_Shdr>(cubin + header.e_shoff + index * header.e_shentsize);
        const char* note = cubin + section.sh_offset;
        if (section.sh_type == SHT_NOTE && readAt<Elf64_Nhdr>(note).n_type == versionsNote) {
            const auto [version, source, toolkit] =
                readAt<std::array<std::uint16_t, 3>>(note + sizeof(Elf64_Nhdr) + sizeof("NVIDIA Corp"));
            return {false, flagsByte(1), source, cudaVersionOf(version == 1 ? 128 : toolkit)};
        }
    }
    refuse(CUDA_ERROR_INVALID_IMAGE, "the cubin does not say which toolkit made it");
}

// PTX 8.0 came with CUDA 12.0 and 9.0 with 13.0. CUDA 12.6 brought none, so 8.6 to 8.8 came with 12.7 to 12.9.
Code readPtx(const FatbinEntry& entry) {
    const unsigned skipped = entry.majorVersion == 8 && entry.minorVersion >= 6 ? 1 : 0;
    const auto architecture = static_cast<int>(entry.architecture);
    return {true, architecture, architecture,
            cudaVersionOf(10 * (entry.majorVersion + 4) + entry.minorVersion + skipped)};
}

std::vector<Code> readImage(const char* image) {
    const auto header = readAt<FatbinHeader>(image);
    if (header.magic != fatbinMagic) {
        return {readCubin(image)};
    }
    std::vector<Code> codes;
    for (std::size_t offset = 0; offset < header.bodyBytes;) {
        const char* start = image + header.headerBytes + offset;
        const auto entry = readAt<FatbinEntry>(start);
        if (entry.headerBytes < sizeof(entry) || entry.bodyBytes > header.bodyBytes - offset) {
            refuse(CUDA_ERROR_INVALID_IMAGE, "an entry of the fatbin is damaged");
        }
        if (entry.kind == cubinKind && entry.compressedBytes > 0) {
            refuse(CUDA_ERROR_INVALID_IMAGE, "the machine code is compressed, which not every driver can read");
        }
        if (entry.kind == ptxKind || entry.kind == cubinKind) {
            codes.push_back(entry.kind == ptxKind ? readPtx(entry) : readCubin(start + entry.headerBytes));
        }
        offset += entry.headerBytes + entry.bodyBytes;
    }
    return codes;
}

}  // namespace

// Machine code runs on later GPUs of its own generation, and under any driver of its toolkit's major version. PTX runs
// on every later GPU, but the driver must know its version of the language. Machine code is preferred.
int chooseCode(const void* image) {
    if (reinterpret_cast<std::uintptr_t>(image) % 8 != 0) {
        refuse(CUDA_ERROR_INVALID_IMAGE, "the image is not aligned");
    }
    const int gpu = machine().settings.architecture;
    const int driver = driverVersion();
    const bool forcesPtx = numberFromEnvironment("CUDA_FORCE_PTX_JIT", 0, 1) == 1;
    std::optional<Code> best;
    for (const Code& code : readImage(static_cast<const char*>(image))) {
        if (!code.isPtx && code.cudaVersion / 1000 > driver / 1000) {
            refuse(CUDA_ERROR_INVALID_IMAGE, fmt::format("the image is from CUDA {}, and the driver supports {}",
                                                         formatVersion(code.cudaVersion), formatVersion(driver)));
        }
        const bool runs =
            code.architecture <= gpu && (code.isPtx || (!forcesPtx && code.architecture / 10 == gpu / 10));
        if (runs &&
            (!best || std::pair(!code.isPtx, code.architecture) > std::pair(!best->isPtx, best->architecture))) {
            best = code;
        }
    }
    if (!best) {
        refuse(CUDA_ERROR_NO_BINARY_FOR_GPU,
               fmt::format("the image has no {} for sm_{}", forcesPtx ? "PTX" : "code", gpu));
    }
    if (best->isPtx && best->cudaVersion > driver) {
        refuse(CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
               fmt::format("the PTX is from CUDA {}, and the driver supports {}", formatVersion(best->cudaVersion),
                           formatVersion(driver)));
    }
    return best->sourceArchitecture;
}

}  // namespace kvscope::emulator
