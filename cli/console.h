// Results go to standard output, and all else to standard error. Control characters are escaped on a terminal.
#pragma once

#include "progress.h"

#include <chrono>
#include <string_view>

namespace kvscope {

// Throws an Error if the write fails, as on a closed pipe or a full disk.
void printResult(std::string_view text);

// Prints one line to standard error.
void printNote(std::string_view text);

// Shows a bar on a terminal, and otherwise prints a line now and then. Work that ends quickly shows nothing.
class ProgressBar {
public:
    ~ProgressBar() { clear(); }

    ProgressCallback callback();

    // If `total` is 0, only the text is shown.
    void show(std::uint64_t done, std::uint64_t total, std::string_view text);
    void clear();

private:
    std::chrono::steady_clock::time_point nextUpdate_ =
        std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
    bool visible_ = false;
};

}  // namespace kvscope
