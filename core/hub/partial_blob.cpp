#include "hub/partial_blob.h"

#include "platform/file_lock.h"
#include "platform/paths.h"
#include "platform/system.h"

#include <cerrno>

namespace kvscope::hub {

std::filesystem::path partialPathOf(std::filesystem::path blob) {
    return blob += ".incomplete";
}

PartialBlob::PartialBlob(std::filesystem::path blob) : blob_(std::move(blob)), path_(partialPathOf(blob_)) {
    open("ab");
    sizeBytes_ = fileSizeOf(path_).value_or(0);
}

void PartialBlob::append(std::string_view bytes) {
    if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size() || std::fflush(file_.get()) != 0) {
        fail();
    }
    sizeBytes_ += bytes.size();
}

void PartialBlob::clear() {
    open("wb");
    sizeBytes_ = 0;
}

void PartialBlob::complete() {
    if (!flushToDisk(file_.get())) {
        fail();
    }
    // Small writes leave it in small, scattered pages, from which decoding reads a tenth slower than from huge ones.
    forgetCachedPages(file_.get());
    file_.reset();
    replaceFile(path_, blob_);
}

void PartialBlob::open(const char* mode) {
    file_.reset();
    file_.reset(openFile(path_, mode));
    if (!file_) {
        fail();
    }
}

void PartialBlob::fail() const {
    const std::error_code cause(errno, std::generic_category());
    throw std::filesystem::filesystem_error("cannot write", path_, cause);
}

}  // namespace kvscope::hub
