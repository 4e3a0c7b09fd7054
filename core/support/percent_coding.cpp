#include "support/percent_coding.h"

#include <curl/curl.h>

#include <memory>

namespace kvscope {

using CurlText = std::unique_ptr<char, void (*)(void*)>;

std::string percentEncoded(const std::string& text) {
    const CurlText encoded(curl_easy_escape(nullptr, text.c_str(), static_cast<int>(text.size())), curl_free);
    return encoded ? encoded.get() : throw std::bad_alloc();
}

std::string percentDecoded(const std::string& text) {
    int size = 0;
    const CurlText decoded(curl_easy_unescape(nullptr, text.c_str(), static_cast<int>(text.size()), &size), curl_free);
    return decoded ? std::string(decoded.get(), size) : throw std::bad_alloc();
}

}  // namespace kvscope
