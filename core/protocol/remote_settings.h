// Which of the options that a model is loaded with still have a meaning when another server runs it.
#pragma once

#include "plain_text.h"
#include "protocol/option_table.h"

namespace kvscope {

inline bool isHonouredRemotely(const Option& option) {
    return isOneOf(option.flag, {"parallel", "template-var"});
}

// Throws an Error that names the first option that only our own engine has.
inline void requireRemoteEngineOptions(const EngineOptions& options) {
    for (const Option& option : optionTable()) {
        if (!isHonouredRemotely(option) && textOf(option, {.engine = options}) != textOf(option, {})) {
            throw Error("--{} is a setting of KVScope's own engine, so it cannot go with --remote. Set that where the "
                        "server is started.",
                        option.flag);
        }
    }
}

}  // namespace kvscope
