#include "engine/bias_row.h"

#include "layers/on_device.h"

#include <algorithm>
#include <utility>

namespace kvscope {

void BiasRow::reset(LogitAdjustments adjustments, int promptTokens) {
    adjustments_ = std::move(adjustments);
    std::erase_if(adjustments_.bias, [this](const auto& entry) { return !isInVocabulary(entry.first); });
    promptTokens_ = promptTokens;
    isCurrent_ = false;
}

void BiasRow::release() {
    row_.reset();
    isCurrent_ = false;
    answer_.clear();
    counts_.clear();
}

// Many clients send penalties of 0 with every request, and those must cost nothing.
bool BiasRow::penalises() const {
    return adjustments_.presencePenalty.value_or(0) != 0 || adjustments_.frequencyPenalty.value_or(0) != 0;
}

const float* BiasRow::update(std::span<const TokenId> held, std::span<const TokenId> fed) {
    if (!penalises() && adjustments_.bias.empty()) {
        release();
        return nullptr;
    }
    std::vector<TokenId> answer;
    const std::size_t end = penalises() ? held.size() + fed.size() : 0;
    for (std::size_t at = promptTokens_; at < end; ++at) {
        if (const TokenId id = at < held.size() ? held[at] : fed[at - held.size()]; isInVocabulary(id)) {
            answer.push_back(id);
        }
    }
    // The row is stale until the copies below have succeeded.
    const bool continues = std::exchange(isCurrent_, false) && answer.size() >= answer_.size() &&
                           answer.size() <= answer_.size() + 1 &&
                           std::equal(answer_.begin(), answer_.end(), answer.begin());
    onDevice(device_, [&] {
        if (!continues) {
            answer_ = std::move(answer);
            uploadWhole();
        } else if (answer.size() > answer_.size()) {
            append(answer.back());
        }
    });
    isCurrent_ = true;
    return addressOf<float>(row_);
}

float BiasRow::valueOf(TokenId id) const {
    const auto bias = adjustments_.bias.find(id);
    float value = bias != adjustments_.bias.end() ? bias->second : 0;
    if (const auto count = counts_.find(id); count != counts_.end()) {
        value -= adjustments_.presencePenalty.value_or(0) + count->second * adjustments_.frequencyPenalty.value_or(0);
    }
    return value;
}

void BiasRow::uploadWhole() {
    if (!row_) {
        row_ = device_.allocate(bytesFor(vocabulary_));
    }
    counts_.clear();
    for (const TokenId id : answer_) {
        ++counts_[id];
    }
    std::vector<float> values(vocabulary_);
    for (const auto& [id, bias] : adjustments_.bias) {
        values[id] = bias;
    }
    for (const auto& [id, count] : counts_) {
        values[id] = valueOf(id);
    }
    device_.upload(row_.get(), std::as_bytes(std::span(values)));
}

void BiasRow::append(TokenId id) {
    answer_.push_back(id);
    ++counts_[id];
    const float value = valueOf(id);
    device_.upload(addressOf<float>(row_) + id, std::as_bytes(std::span(&value, 1)));
}

}  // namespace kvscope
