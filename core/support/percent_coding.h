// The percent-encoding of URIs (RFC 3986).
#pragma once

#include <string>

namespace kvscope {

std::string percentEncoded(const std::string& text);  // a slash is encoded too
std::string percentDecoded(const std::string& text);

}  // namespace kvscope
