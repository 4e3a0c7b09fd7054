#include "selftest/plain_loops.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

namespace kvscope::selftest {
namespace {

double dot(const float* first, const float* second, std::size_t count) {
    double sum = 0;
    for (std::size_t i = 0; i < count; ++i) {
        sum += static_cast<double>(first[i]) * second[i];
    }
    return sum;
}

void normalise(float* row, const TestNorm& norm) {
    const std::size_t width = norm.scale.size();
    if (!norm.bias.empty()) {
        const double mean = std::accumulate(row, row + width, 0.0) / static_cast<double>(width);
        std::transform(row, row + width, row, [mean](float value) { return static_cast<float>(value - mean); });
    }
    const double rms = std::sqrt(dot(row, row, width) / static_cast<double>(width) + norm.onDevice.epsilon);
    for (std::size_t i = 0; i < width; ++i) {
        row[i] = static_cast<float>(row[i] / rms * norm.scale[i] + (norm.bias.empty() ? 0 : norm.bias[i]));
    }
}

}  // namespace

double worstRowError(const Floats& actual, const Floats& expected, int width) {
    if (actual.size() != expected.size() || actual.empty()) {
        return INFINITY;
    }
    Floats difference(actual.size());
    std::ranges::transform(actual, expected, difference.begin(), std::minus{});
    double worst = 0;
    for (std::size_t start = 0; start < actual.size(); start += width) {
        const double squares = dot(&difference[start], &difference[start], width);
        if (!std::isfinite(squares)) {
            return INFINITY;
        }
        if (squares > 0) {
            worst = std::max(worst, std::sqrt(squares / dot(&expected[start], &expected[start], width)));
        }
    }
    return worst;
}

Floats rowsOf(const Floats& rows, int width, int first, int count) {
    const auto start = rows.begin() + std::ptrdiff_t{first} * width;
    return {start, start + std::ptrdiff_t{count} * width};
}

Floats referenceNorm(Floats rows, const TestNorm& norm) {
    for (std::size_t start = 0; !norm.scale.empty() && start < rows.size(); start += norm.scale.size()) {
        normalise(&rows[start], norm);
    }
    return rows;
}

Floats referenceProject(const Floats& rows, const std::vector<TestLinear>& linears) {
    const std::size_t columns = linears.front().onDevice.weight.columns;
    Floats results;
    for (std::size_t start = 0; start < rows.size(); start += columns) {
        for (const TestLinear& linear : linears) {
            const std::size_t rank = linear.onDevice.adapter.down.rows;
            Floats low(rank);
            for (std::size_t i = 0; i < rank; ++i) {
                low[i] = static_cast<float>(dot(&rows[start], &linear.down[i * columns], columns));
            }
            for (int row = 0; row < linear.onDevice.weight.rows; ++row) {
                const double bias = linear.bias.empty() ? 0 : linear.bias[row];
                const double update =
                    linear.onDevice.adapter.scale * dot(low.data(), linear.up.data() + row * rank, rank);
                const double scale = linear.rowScales.empty() ? 1 : linear.rowScales[row];
                results.push_back(static_cast<float>(
                    scale * dot(&rows[start], &linear.weights[row * columns], columns) + bias + update));
            }
        }
    }
    return results;
}

float referenceActivation(Activation activation, double x) {
    switch (activation) {
    case Activation::Silu: return static_cast<float>(x / (1 + std::exp(-x)));
    case Activation::SquaredRelu: return static_cast<float>(x > 0 ? x * x : 0);
    case Activation::Sigmoid: return static_cast<float>(1 / (1 + std::exp(-x)));
    case Activation::Tanh: return static_cast<float>(std::tanh(x));
    default:
        return static_cast<float>(x / 2 *
                                  (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * std::pow(x, 3)))));
    }
}

float referenceSoftCap(double x, double cap) {
    return static_cast<float>(cap == 0 || !std::isfinite(x) ? x : cap * std::tanh(x / cap));
}

Floats referenceRotate(Floats qkv, const AttentionShape& shape, const TestNorm& queryNorm, const TestNorm& keyNorm,
                       const Floats& inverseFrequencies) {
    const std::size_t width = shape.qkvWidth();
    const std::size_t headDim = shape.headDim;
    for (std::size_t position = 0; position < qkv.size() / width; ++position) {
        for (int head = 0; head < shape.heads + shape.kvHeads; ++head) {
            float* values = &qkv[position * width + head * headDim];
            normalise(values, head < shape.heads ? queryNorm : keyNorm);
            for (std::size_t i = 0; i < inverseFrequencies.size(); ++i) {
                const double angle = static_cast<float>(position) * inverseFrequencies[i];
                float& first = values[shape.interleaved ? 2 * i : i];
                float& second = values[shape.interleaved ? 2 * i + 1 : i + inverseFrequencies.size()];
                const std::complex turned =
                    std::complex<double>(first, second) * std::polar<double>(shape.rotatedScale, angle);
                first = static_cast<float>(turned.real());
                second = static_cast<float>(turned.imag());
            }
        }
    }
    return qkv;
}

Floats referenceAttend(const Floats& rotatedQkv, const AttentionShape& shape, float scale,
                       const std::vector<int>& skippedPositions, int firstPosition, const ScoreExtras& extras) {
    const std::size_t width = shape.qkvWidth();
    const std::size_t headDim = shape.headDim;
    const auto headAt = [&](int position, int head) { return &rotatedQkv[position * width + head * headDim]; };
    Floats results;
    for (int position = firstPosition; position < static_cast<int>(rotatedQkv.size() / width); ++position) {
        for (int head = 0; head < shape.heads; ++head) {
            const int keyHead = shape.heads + head / (shape.heads / shape.kvHeads);
            std::vector<double> mixed(headDim);
            double* sums = mixed.data();
            double total = extras.sink ? std::exp(extras.sink(position, head)) : 0;
            for (int other = 0; other <= position; ++other) {
                const bool inWindow = shape.windowTokens == 0 || position - other < shape.windowTokens;
                if (inWindow && std::ranges::count(skippedPositions, other) == 0) {
                    const double score = scale * dot(headAt(position, head), headAt(other, keyHead), headDim);
                    const double bias = extras.bias ? extras.bias(position, head, position - other) : 0;
                    const double weight = std::exp(referenceSoftCap(score, shape.softCap) + bias);
                    const float* value = headAt(other, keyHead + shape.kvHeads);
                    total += weight;
                    for (std::size_t i = 0; i < headDim; ++i) {
                        sums[i] += weight * value[i];
                    }
                }
            }
            for (const double sum : mixed) {
                results.push_back(total == 0 ? 0 : static_cast<float>(sum / total));
            }
        }
    }
    return results;
}

std::vector<int> sortedIds(const Floats& values) {
    std::vector<int> ids(values.size());
    std::iota(ids.begin(), ids.end(), 0);
    std::sort(ids.data(), ids.data() + ids.size(), [value = values.data()](int first, int second) {
        return value[first] != value[second] ? value[first] > value[second] : first < second;
    });
    return ids;
}

std::vector<double> referenceSoftmax(const Floats& logits) {
    const double highest = std::ranges::max(logits);
    std::vector<double> shares(logits.size());
    std::ranges::transform(logits, shares.begin(), [highest](float logit) { return std::exp(logit - highest); });
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    std::ranges::transform(shares, shares.begin(), [total](double share) { return share / total; });
    return shares;
}

std::vector<double> referenceChances(const Floats& logits, const SamplerSettings& sampler,
                                     const std::vector<bool>& seen, const std::vector<bool>& allowed,
                                     const Floats& bias) {
    Floats scores = logits;
    for (std::size_t id = 0; id < scores.size(); ++id) {
        if (!allowed[id]) {
            scores[id] = -INFINITY;
        } else if (seen[id]) {
            scores[id] = scores[id] > 0 ? scores[id] / sampler.repeatPenalty : scores[id] * sampler.repeatPenalty;
        }
        scores[id] += bias.empty() ? 0 : bias[id];
    }
    const std::vector<int> order = sortedIds(scores);
    std::vector<double> chances(scores.size());
    if (sampler.temperature == 0) {
        chances[order.front()] = 1;
        return chances;
    }
    for (std::size_t id = 0; id < scores.size(); ++id) {
        chances[id] = std::exp((static_cast<double>(scores[id]) - scores[order.front()]) / sampler.temperature);
    }
    // Drops the tokens that score below the one at this rank, and renormalises the rest.
    const auto keepThrough = [&](std::size_t place) {
        double total = 0;
        for (const int id : order) {
            chances[id] = scores[id] < scores[order[place]] ? 0 : chances[id];
            total += chances[id];
        }
        std::ranges::transform(chances, chances.begin(), [total](double chance) { return chance / total; });
    };
    const std::size_t lastPlace = order.size() - 1;
    keepThrough(sampler.topK > 0 ? std::min<std::size_t>(sampler.topK - 1, lastPlace) : lastPlace);
    std::size_t place = 0;
    for (double held = chances[order[0]]; place < lastPlace && (held < sampler.topP || sampler.topP == 1);) {
        held += chances[order[++place]];
    }
    while (chances[order[place]] < sampler.minP * chances[order[0]]) {
        --place;
    }
    keepThrough(place);
    return chances;
}

}  // namespace kvscope::selftest
