#include "protocol/selftest_report.h"

#include <fmt/core.h>

#include <cmath>

namespace kvscope {

std::string describe(const SelfTestCheck& check) {
    if (!check.mismatch.empty()) {
        return fmt::format(R"(In the check "{}", {}.)", check.name, check.mismatch);
    }
    if (std::isinf(check.error)) {
        return fmt::format(R"(The check "{}" gave numbers that are not finite.)", check.name);
    }
    return fmt::format(R"(The check "{}" is off by {:.2g}, where {:.2g} is allowed.)", check.name, check.error,
                       check.allowed);
}

}  // namespace kvscope
