// The number that is added to each logit of one sequence: its request's logit bias, less the presence and frequency
// penalties of the answer so far.
#pragma once

#include "device.h"
#include "protocol/options.h"

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace kvscope {

// The row is a function of the text that `update` is given, so no rollback or rewind has to tell it anything. It has
// memory only while it is in use.
class BiasRow {
public:
    BiasRow(Device& device, int vocabulary) : device_(device), vocabulary_(vocabulary) {}

    static std::uint64_t bytesFor(int vocabulary) { return sizeof(float) * vocabulary; }

    // The penalties count the tokens from `promptTokens` on. Ids outside the vocabulary are ignored.
    void reset(LogitAdjustments adjustments = {}, int promptTokens = 0);

    // Returns the row on the device for the text `held` followed by `fed`, or null if nothing is adjusted. A text that
    // has grown by one token costs a copy of one number. Throws DeviceFailure.
    const float* update(std::span<const TokenId> held, std::span<const TokenId> fed);

    // Frees the device's memory until the next `update`.
    void release();

private:
    bool penalises() const;
    bool isInVocabulary(TokenId id) const { return id >= 0 && id < vocabulary_; }
    float valueOf(TokenId id) const;
    void uploadWhole();
    void append(TokenId id);

    Device& device_;
    int vocabulary_;
    LogitAdjustments adjustments_;
    int promptTokens_ = 0;
    Buffer row_;
    bool isCurrent_ = false;  // whether the device's row is that of `answer_`
    std::vector<TokenId> answer_;
    std::map<TokenId, int> counts_;  // of the tokens in `answer_`
};

}  // namespace kvscope
