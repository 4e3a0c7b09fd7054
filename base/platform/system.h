// What the program asks of the operating system: folders, files, memory and processors.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kvscope {

// Empty when the variable is unset or blank.
std::optional<std::string> environmentVariable(const char* name);

std::filesystem::path homeFolder();

// Where KVScope keeps its logs and the captures of faults.
std::filesystem::path stateFolder();

// The folders where Ollama may keep its models when it runs as a system service. They need not exist.
std::vector<std::filesystem::path> ollamaServiceFolders();

// The system's file of trusted CA certificates, for a libcurl that was built on another system. Empty if there is none.
std::string systemCertificateFile();

// std::fopen for any path, in the modes "rb", "wb" and "ab". Null, with errno set, on failure.
std::FILE* openFile(const std::filesystem::path& path, const char* mode);

// Makes a new file for writing, which at no moment can be opened by anyone but its owner. It fails as openFile does.
std::FILE* createPrivateFile(const std::filesystem::path& path);

// Makes a file or folder accessible only to its owner, if the file system has permissions and we may set them.
void restrictToOwner(const std::filesystem::path& path);

// RAM that can be taken without swapping, within the cgroup's limit.
std::uint64_t availableMemoryBytes();

inline constexpr std::size_t hugePageBytes = 2 << 20;

// Asks for huge pages, which save page faults and address translations. `memory` is whole huge pages, not yet touched.
void preferHugePages(std::span<std::byte> memory);

// The physical cores that this process may use.
int usableCoreCount();

// The number of the logical processor that this thread is on now; negative if it is unknown.
int currentProcessor();

// Moves this thread to a processor that it may use and that is not in `taken`, if there is one. It is not pinned there.
void moveOffProcessors(std::span<const int> taken);

std::string processorName();
std::string operatingSystemName();
std::optional<std::string> nvidiaDriverVersion();

// Whether one of NVIDIA's cards is on the PCI bus, with or without a driver.
bool hasNvidiaCard();

}  // namespace kvscope
