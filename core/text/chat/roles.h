// The names that data sets, clients and templates give to the four roles of a conversation.
#pragma once

#include <string>
#include <string_view>

namespace kvscope {

// "system", "user", "assistant" or "tool", for that word or a well-known synonym in any letter case. Else empty.
std::string_view standardRole(std::string_view role);

// The name under which the template with this source text knows the role. A role without one stays as it is.
std::string roleForTemplate(std::string_view role, std::string_view templateText);

}  // namespace kvscope
