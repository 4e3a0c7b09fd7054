// Matrices of logits as NumPy .npy files.
#pragma once

#include "files.h"
#include "platform/mapped_file.h"

#include <span>
#include <vector>

namespace kvscope {

// Writes float32, a few rows at a time. A file that is already there stays as it was until `finish`.
class NpyWriter {
public:
    NpyWriter(const std::filesystem::path& path, std::size_t rows, std::size_t columns);

    void append(std::span<const float> values);
    void finish() { file_.commit(); }

private:
    AtomicFile file_;
};

// Reads float16, 32 or 64, of either byte order and either axis order, as [rows, columns] or [1, rows, columns].
class NpyReader {
public:
    // Throws an Error that names the file.
    explicit NpyReader(const std::filesystem::path& path);

    std::size_t rows() const { return rows_; }
    std::size_t columns() const { return columns_; }
    std::vector<double> row(std::size_t index) const;

private:
    MappedFile file_;
    std::span<const std::byte> data_;
    std::size_t rows_ = 0;
    std::size_t columns_ = 0;
    std::size_t elementBytes_ = 0;
    bool bigEndian_ = false;
    bool columnMajor_ = false;
};

}  // namespace kvscope
