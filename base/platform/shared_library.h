// A library loaded at run time.
#pragma once

#include <filesystem>
#include <vector>

namespace kvscope {

// A library stays loaded until the process ends: GPU drivers run their own threads, and do not survive unloading.
class SharedLibrary {
public:
    // A bare file name is looked for on the loader's path. Throws an Error with the loader's reason.
    explicit SharedLibrary(const std::filesystem::path& file);

    // Null when the library has no such symbol.
    void* find(const char* symbol) const;

private:
    void* handle_;
};

// The files of the libraries that this process has loaded, with links resolved, in sorted order.
std::vector<std::filesystem::path> loadedLibraries();

}  // namespace kvscope
