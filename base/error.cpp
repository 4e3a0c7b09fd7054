#include "error.h"

#include "log.h"

namespace kvscope {

Failure failureOf(const std::exception& exception) {
    if (const auto* error = dynamic_cast<const Error*>(&exception)) {
        return {error->kind(), error->what()};
    }
    logError(fmt::format("Unexpected failure: {}", exception.what()));
    return {ErrorKind::Unexpected, fmt::format("KVScope met an unexpected failure: {}.", exception.what())};
}

}  // namespace kvscope
