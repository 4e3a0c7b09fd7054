#include "inspect/measures.h"

#include "cpu/rows.h"
#include "engine/logprobs.h"
#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace kvscope {
namespace {

std::vector<float> downloadFloats(Device& device, const float* address, std::int64_t count) {
    std::vector<float> values(address != nullptr ? count : 0);
    if (!values.empty()) {
        device.download(std::as_writable_bytes(std::span(values)), address);
    }
    return values;
}

// `row` has a head's scores, and ends with the token's own.
void addDistanceBias(const LayerTrace& trace, int head, std::span<float> row) {
    const int extent = trace.distanceExtent;
    const int rank = extent > 0 ? static_cast<int>(trace.distanceKeys.size()) / extent : 0;
    for (int element = 0; element < rank; ++element) {
        const float query = trace.distanceQueries[head * rank + element];
        const auto keys = rowOf(trace.distanceKeys.data(), element, extent);
        for (std::size_t distance = 0; distance < std::min(keys.size(), row.size()); ++distance) {
            row[row.size() - 1 - distance] += query * keys[distance];
        }
    }
}

}  // namespace

void traceAttention(Device& device, const AttendArguments& attention, LayerTrace& trace) {
    const std::int64_t heads = attention.heads;
    const DistanceBias& bias = attention.distanceBias;
    trace.queries = downloadFloats(device, attention.qkv, heads * attention.cache.headDim);
    trace.scale = attention.scale;
    trace.softCap = attention.softCap;
    trace.sinks = downloadFloats(device, attention.sinks.data, heads);
    trace.distanceQueries = downloadFloats(device, bias.queries.data, heads * bias.rank);
    trace.distanceKeys = downloadFloats(device, bias.keys, std::int64_t{bias.rank} * bias.extent);
    trace.distanceExtent = bias.extent;
}

LayerAttention attentionOf(const LayerTrace& trace, int headDim, CachedSlots slots, PositionRange view) {
    const int heads = static_cast<int>(trace.queries.size()) / headDim;
    LayerAttention attention{.first = view.begin, .mean = std::vector<float>(view.end - view.begin)};
    attention.heads.assign(heads, attention.mean);
    for (int position = view.begin; position < view.end; ++position) {
        const std::span<const float> keys = slots.at(position).keys;
        const int headsPerKey = heads / (static_cast<int>(keys.size()) / headDim);
        for (int head = 0; head < heads; ++head) {
            const auto query = rowOf(trace.queries.data(), head, headDim);
            const auto key = rowOf(keys.data(), head / headsPerKey, headDim);
            attention.heads[head][position - view.begin] =
                trace.scale * std::inner_product(query.begin(), query.end(), key.begin(), 0.0F);
        }
    }
    for (int head = 0; head < heads; ++head) {
        std::vector<float>& row = attention.heads[head];
        softCapRow(row, trace.softCap);
        addDistanceBias(trace, head, row);
        const float sink = trace.sinks.empty() ? -std::numeric_limits<float>::infinity() : trace.sinks[head];
        const float largest = std::max(largestOf(row), sink);
        const float total = softmaxSumsOf(row, largest).total + std::exp(sink - largest);
        if (!trace.sinks.empty()) {
            attention.sinks.push_back(std::exp(sink - largest) / total);
            attention.meanSink = attention.meanSink.value_or(0) + attention.sinks.back() / static_cast<float>(heads);
        }
        for (std::size_t i = 0; i < row.size(); ++i) {
            row[i] = std::exp(row[i] - largest) / total;
            attention.mean[i] += row[i] / static_cast<float>(heads);
        }
    }
    return attention;
}

LayerNorms normsOf(CachedSlots slots, PositionRange view) {
    LayerNorms norms{.first = view.begin};
    for (int position = view.begin; position < view.end; ++position) {
        const CachedSlots::Slot slot = slots.at(position);
        norms.keys.push_back(euclideanNormOf(slot.keys));
        norms.values.push_back(euclideanNormOf(slot.values));
    }
    return norms;
}

void compareSlots(CachedSlots slots, CachedSlots freshSlots, PositionRange view, LayerDifference& result) {
    result.position = view.begin;
    for (int position = view.begin; position < view.end; ++position) {
        const CachedSlots::Slot slot = slots.at(position);
        const CachedSlots::Slot fresh = freshSlots.at(position);
        const double difference =
            std::max(relativeDifference(slot.keys, fresh.keys), relativeDifference(slot.values, fresh.values));
        if (difference > result.slot) {
            result.slot = difference;
            result.position = position;
        }
    }
}

double relativeDifference(std::span<const float> ours, std::span<const float> fresh) {
    double difference = 0;
    double size = 0;
    for (std::size_t i = 0; i < ours.size(); ++i) {
        const double apart = double{ours[i]} - fresh[i];
        difference += apart * apart;
        size += double{fresh[i]} * fresh[i];
    }
    if (std::isnan(difference)) {
        return std::numeric_limits<double>::infinity();
    }
    return difference == 0 ? 0 : std::sqrt(difference / size);
}

float euclideanNormOf(std::span<const float> vector) {
    double squares = 0;
    for (const float element : vector) {
        squares += double{element} * element;
    }
    return static_cast<float>(std::sqrt(squares));
}

Prediction predictionOf(std::span<const float> logits, std::optional<TokenId> actual, const Tokenizer* tokenizer) {
    const float largest = largestOf(logits);
    const SoftmaxSums sums = softmaxSumsOf(logits, largest);
    const auto scored = [&](TokenId id) {
        return ScoredToken{.id = id,
                           .label = tokenizer != nullptr ? tokenizer->labelOf(id) : "",
                           .logit = logits[id],
                           .probability = std::exp(logits[id] - largest) / sums.total};
    };
    Prediction prediction{.entropy = std::log(sums.total) - sums.weighted / sums.total};
    for (const TokenId id : likeliestIdsOf(logits, topCandidateCount)) {
        prediction.top.push_back(scored(id));
    }
    if (actual && *actual >= 0 && *actual < std::ssize(logits)) {
        const float own = logits[*actual];
        prediction.actual = scored(*actual);
        prediction.rank = static_cast<int>(1 + std::ranges::count(logits.first(*actual), own) +
                                           std::ranges::count_if(logits, [own](float logit) { return logit > own; }));
    }
    return prediction;
}

}  // namespace kvscope
