// Captures as .kvcap files, whose format docs/captures.md gives.
#pragma once

#include "protocol/capture.h"

namespace kvscope {

inline constexpr int captureFormatVersion = 2;

// The file appears whole or not at all. Throws an Error.
void writeCapture(const Capture& capture, const std::filesystem::path& path);

// Every position, count and index in the result is consistent with the rest. Throws an Error that names the file.
Capture readCapture(const std::filesystem::path& path);

// Does what readCapture does, for text that is already in memory. `source` names the text in errors.
Capture parseCapture(std::string_view text, const std::string& source);

// Where the programs leave the captures of faults.
std::filesystem::path defaultCaptureFolder();

}  // namespace kvscope
