// The flags that start `kvscope` again with the same engine options.
#pragma once

#include "protocol/option_table.h"

#include <QStringList>

namespace kvscope {

inline QStringList argumentsOf(const EngineOptions& options) {
    QStringList arguments;
    for (const Option& option : optionTable()) {
        for (const std::string& text : option.write({.engine = options})) {
            arguments << QString::fromStdString(fmt::format("--{}={}", option.flag, text));
        }
    }
    return arguments;
}

}  // namespace kvscope
