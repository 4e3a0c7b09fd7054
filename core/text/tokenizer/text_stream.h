// Turns the bytes of generated tokens into text that is safe to show as it arrives.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

// Holds back an unfinished character, and anything that may yet become a stop string. All output is valid UTF-8.
class TextStream {
public:
    explicit TextStream(std::vector<std::string> stopStrings = {});

    // The text that these bytes release. A stop string, and all after it, is never released.
    std::string push(std::string_view bytes);

    // The same for a special token, which adds no text. A stop string that holds its whole `name` matches it.
    std::string pushHidden(std::string_view name);

    // The text still held back when generation ends. A character that was cut short is dropped.
    std::string finish();

    // The length of the text that has been released or is held back, without an unfinished character.
    std::size_t pushedBytes() const { return pushedBytes_; }

    bool sawStopString() const { return !stopString_.empty(); }
    const std::string& stopString() const { return stopString_; }  // the one that was seen

private:
    std::string releaseUpToStop();
    std::string release(std::size_t count);

    std::vector<std::string> stopStrings_;
    std::string heldBytes_;
    std::string heldText_;
    std::vector<bool> isHidden_;  // for each byte of `heldText_`
    std::size_t pushedBytes_ = 0;
    std::string stopString_;
};

}  // namespace kvscope
