// What reading an answer's tool calls depends on, and how a request decides it.
#pragma once

#include "grammar/offered_tools.h"
#include "model/model.h"
#include "protocol/prompt.h"

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

namespace kvscope {

struct CallSetting {
    // The id of a call whose format has none.
    std::string idOf(std::size_t index) const;

    OfferedTools offered;
    std::uint64_t idSeed = 0;
    bool excludesReply = false;  // the reply is constrained, so a marker inside it is part of it
};

struct CallRequest {
    const Prompt& prompt;
    std::span<const TokenId> promptTokens;
    const AnswerOptions& options;
    std::uint64_t seed = 0;
};

// Returns null if no call can be read, and says why in a notice if the prompt has tools all the same. Throws an Error
// for a tool choice that cannot be honoured.
std::shared_ptr<const CallSetting> callSettingOf(const Model& model, const CallRequest& request,
                                                 const std::function<void(const std::string&)>& notify);

}  // namespace kvscope
