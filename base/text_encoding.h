// Reads text as editors and shells save it: as UTF-8, or as UTF-16 that starts with a byte-order mark.
#pragma once

#include <string>
#include <string_view>

namespace kvscope {

// Converts a file to UTF-8 piece by piece. A file that is not UTF-16 passes through unchecked.
class TextDecoder {
public:
    // Returns the text that `piece` completes. Throws an Error that names `what`.
    std::string decode(std::string piece, bool isLast, std::string_view what);

private:
    std::string pending_;  // the byte-order mark, and then the bytes of an unfinished character
    bool isUtf8_ = false;
};

// Removes a UTF-8 byte-order mark. Throws an Error that names `what` if the text is not valid UTF-8.
std::string checkedUtf8(std::string text, std::string_view what);

// Returns a whole file as valid UTF-8 with no byte-order mark. Throws an Error that names `what`.
std::string decodeText(std::string bytes, std::string_view what);

}  // namespace kvscope
