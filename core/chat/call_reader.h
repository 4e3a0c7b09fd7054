// Reads the blocks of tool calls in an answer's text, as the text arrives.
#pragma once

#include "chat/argument_reader.h"
#include "chat/call_setting.h"
#include "protocol/answer_delta.h"
#include "protocol/tool_call.h"

#include <memory>
#include <utility>
#include <vector>

namespace kvscope {

// A call exists from when the text has named a declared tool. Until then nothing is taken, so that a block that turns
// out to be none stays in the reply.
class CallReader {
public:
    explicit CallReader(std::shared_ptr<const CallSetting> setting) : setting_(std::move(setting)) {}

    const CallSetting& setting() const { return *setting_; }

    // A block starts with the next text, which has its opening marker unless that is hidden.
    void open();
    bool isOpen() const { return place_ != Place::Outside; }

    // Whether the block has named a declared tool, and has come to where its arguments begin.
    bool hasNamedTool() const { return hasNamedTool_; }

    // Takes what it can of `text`, which starts at `offset` in the answer, and returns how many bytes. Unless the text
    // `mayGrow`, the block ends.
    std::size_t read(std::string_view text, int offset, bool mayGrow);

    std::vector<AnswerPiece> takePieces() { return std::exchange(pieces_, {}); }
    const std::vector<ToolCall>& calls() const { return calls_; }

private:
    enum class Place { Outside, BeforeFirstName, BeforeLaterName, InArguments, AfterArguments };

    // Each returns nothing if it needs more text.
    std::optional<std::size_t> readName(std::string_view text, int offset);
    std::optional<std::size_t> readArguments(std::string_view text);
    std::optional<std::size_t> readEnd(std::string_view text);
    void announce(std::string id);

    std::shared_ptr<const CallSetting> setting_;
    Place place_ = Place::Outside;
    bool hasNamedTool_ = false;
    std::unique_ptr<ArgumentReader> arguments_;
    std::vector<ToolCall> calls_;  // the last has no id until it has been announced
    std::vector<AnswerPiece> pieces_;
};

}  // namespace kvscope
