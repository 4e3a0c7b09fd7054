// Reads a .kvrec file, also while the recorder is still writing it.
#pragma once

#include "protocol/script_run.h"

namespace kvscope {

// Throws an Error that names the file, and the line if one is damaged.
ScriptRun readScriptRun(const std::filesystem::path& file);

}  // namespace kvscope
