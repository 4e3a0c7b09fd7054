#include "files.h"

#include "error.h"
#include "platform/file_lock.h"
#include "platform/paths.h"
#include "platform/system.h"
#include "text_encoding.h"
#include "units.h"

#include <array>
#include <cerrno>
#include <random>
#include <system_error>

namespace kvscope {
namespace {

std::string lastSystemError() {
    return std::generic_category().message(errno);
}

std::FILE* openPrivately(const std::filesystem::path& path) {
    if (std::FILE* file = createPrivateFile(path); file != nullptr || errno != EEXIST) {
        return file;
    }
    // The file is emptied and not replaced, because it may be a redirected /dev/stderr, or followed by `tail -f`.
    std::FILE* file = openFile(path, "wb");
    if (file != nullptr && fileSizeOf(path)) {
        restrictToOwner(path);
    }
    return file;
}

}  // namespace

std::filesystem::path pathFromUtf8(std::string_view text) {
    return std::u8string(text.begin(), text.end());
}

std::string toUtf8(const std::filesystem::path& path) {
    const std::u8string text = path.u8string();
    return {text.begin(), text.end()};
}

bool isPresent(const std::filesystem::path& path) {
    std::error_code ignored;
    return std::filesystem::exists(path, ignored);
}

bool isFolder(const std::filesystem::path& path) {
    std::error_code ignored;
    return std::filesystem::is_directory(path, ignored);
}

bool isRegularFile(const std::filesystem::path& path) {
    std::error_code ignored;
    return std::filesystem::is_regular_file(path, ignored);
}

std::vector<std::filesystem::path> pathsIn(const std::filesystem::path& folder, std::error_code* failure) {
    std::vector<std::filesystem::path> paths;
    std::error_code ignored;
    std::error_code& error = failure != nullptr ? *failure : ignored;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
        paths.push_back(entry->path());
    }
    return paths;
}

std::filesystem::path regularFile(std::filesystem::path path) {
    if (isPresent(path) && !isRegularFile(path)) {
        throw Error("{} is a folder, a pipe or a device. Put the file itself in its place.", toUtf8(path));
    }
    return path;
}

std::string readFile(const std::filesystem::path& path, std::uint64_t limitBytes) {
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(openFile(path, "rb"), std::fclose);
    std::string bytes;
    std::array<char, 1 << 16> buffer{};
    while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
        bytes.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file.get()));
        if (bytes.size() > limitBytes) {
            throw Error("{} is larger than the {} allowed for such a file. Check that it is the right one.",
                        toUtf8(path), formatBytes(limitBytes));
        }
    }
    if (!file || std::ferror(file.get())) {
        const std::string cause = lastSystemError();
        throw Error("Cannot read {}: {}.", toUtf8(path), cause);
    }
    return bytes;
}

std::string readTextFile(const std::filesystem::path& path, std::uint64_t limitBytes) {
    return decodeText(readFile(path, limitBytes), toUtf8(path));
}

void makePrivateFolder(const std::filesystem::path& folder) {
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    if (isFolder(folder)) {
        restrictToOwner(folder);
    }
}

OutputFile::OutputFile(std::filesystem::path path, FileAccess access)
    : path_(std::move(path)),
      file_(access == FileAccess::OwnerOnly ? openPrivately(path_) : openFile(path_, "wb"), std::fclose) {
    require(file_ != nullptr);
}

void OutputFile::write(std::string_view bytes) {
    require(std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size() && std::fflush(file_.get()) == 0);
}

void OutputFile::flush() {
    require(flushToDisk(file_.get()));
}

void OutputFile::require(bool succeeded) const {
    if (!succeeded) {
        const std::string cause = lastSystemError();
        throw Error("Cannot write {}: {}.", toUtf8(path_), cause);
    }
}

AtomicFile::AtomicFile(const std::filesystem::path& path, FileAccess access) : path_(path) {
    namespace fs = std::filesystem;
    std::error_code error;
    if (const auto status = fs::status(path, error); !fs::exists(status) || fs::is_regular_file(status)) {
        if (fs::exists(status) &&
            (status.permissions() & (fs::perms::group_all | fs::perms::others_all)) == fs::perms::none) {
            access = FileAccess::OwnerOnly;  // a private file stays private
        }
        path_ = resolvedPath(path).value_or(path);  // a link stays a link
        partialPath_ = fs::path(path_).concat(fmt::format(".{:08x}.partial", std::random_device()()));
    }
    file_.emplace(partialPath_.empty() ? path_ : partialPath_, access);
}

AtomicFile::~AtomicFile() {
    file_.reset();
    std::error_code ignored;
    std::filesystem::remove(partialPath_, ignored);
}

void AtomicFile::commit() {
    if (partialPath_.empty()) {
        return;
    }
    file_->flush();
    file_.reset();
    try {
        replaceFile(partialPath_, path_);
    } catch (const std::filesystem::filesystem_error& error) {
        throw Error("Cannot write {}: {}.", toUtf8(path_), error.code().message());
    }
}

void writeAtomically(const std::filesystem::path& path, std::string_view bytes, FileAccess access) {
    AtomicFile file(path, access);
    file.write(bytes);
    file.commit();
}

}  // namespace kvscope
