#include "model/rope_config.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>

namespace kvscope {
namespace {

const char* ropeTypeKeyOf(const JsonSection& parameters) {
    return parameters.find("rope_type") != nullptr ? "rope_type" : "type";
}

void readRotatedPart(const JsonSection& section, PartialRope partial, double usualShare, int headDim, RopeSpec& rope) {
    const char* key = "partial_rotary_factor";
    const double share = section.number(key, usualShare, 0, 1);
    const auto rotatedDim = static_cast<int>(headDim * share);
    if (partial == PartialRope::Proportional) {
        rope.stillPairs = headDim / 2 - rotatedDim / 2;
    } else if (partial == PartialRope::Refused && share != 1) {
        section.refuse(key, "1: this family rotates whole heads");
    } else if (rotatedDim == 0 || rotatedDim % 2 != 0) {
        section.refuse(key, fmt::format("a share that is a whole number of pairs in a head of {}", headDim));
    } else {
        rope.unrotatedDim = headDim - rotatedDim;
    }
}

RopeSpec::Kind readKind(const JsonSection& parameters, TensorLayout layout) {
    using Kind = RopeSpec::Kind;
    const char* key = ropeTypeKeyOf(parameters);
    const std::string type = parameters.text(key, "default");
    const Kind yarn = layout == TensorLayout::Phi3 ? Kind::LongRope : Kind::Yarn;  // Phi-3's old name for LongRoPE
    for (const auto& [name, kind] :
         {std::pair("default", Kind::Default), std::pair("proportional", Kind::Default),
          std::pair("linear", Kind::Linear), std::pair("llama3", Kind::Llama3), std::pair("yarn", yarn),
          std::pair("longrope", Kind::LongRope), std::pair("su", Kind::LongRope)}) {
        if (type == name) {
            return kind;
        }
    }
    parameters.refuse(key, "one of the RoPE types default, proportional, linear, llama3, yarn and longrope");
}

std::vector<double> readDivisors(const JsonSection& parameters, const char* key, int headDim) {
    const Json* list = parameters.find(key);
    const auto isDivisor = [](const Json& value) { return value.is_number() && value >= 1e-30 && value <= 1e30; };
    if (list == nullptr || !list->is_array() || std::ssize(*list) != headDim / 2 ||
        !std::all_of(list->begin(), list->end(), isDivisor)) {
        parameters.refuse(key, fmt::format("a list of {} positive numbers", headDim / 2));
    }
    return list->get<std::vector<double>>();
}

void readYarn(const JsonSection& parameters, RopeSpec& rope) {
    if (rope.theta <= 1) {
        parameters.refuse("rope_theta", "a number above 1 for YaRN");
    }
    rope.lowFrequencyFactor = parameters.positive("beta_slow", 1);
    rope.highFrequencyFactor = parameters.positive("beta_fast", 32);
    rope.roundsBlend = parameters.flag("truncate", true);
    const auto growth = [&rope](double weight) { return 1 + 0.1 * weight * std::log(std::max(rope.factor, 1.0)); };
    const double weight = parameters.number("mscale", 0, 0, 1e3);
    const double commonWeight = parameters.number("mscale_all_dim", 0, 0, 1e3);
    rope.attentionFactor = parameters.number(
        "attention_factor", weight > 0 && commonWeight > 0 ? growth(weight) / growth(commonWeight) : growth(1), 0, 1e3);
}

void readLongRope(const JsonSection& parameters, int headDim, RopeSpec& rope) {
    rope.divisors = readDivisors(parameters, "short_factor", headDim);
    rope.longDivisors = readDivisors(parameters, "long_factor", headDim);
    const double growth = std::log(std::max(rope.factor, 1.0)) / std::log(rope.originalContextTokens);
    rope.attentionFactor = parameters.number("attention_factor", std::sqrt(1 + growth), 0, 1e3);
}

}  // namespace

RopeSpec readRope(const JsonSection& config, const std::optional<JsonSection>& parameters, const RopeDefaults& defaults,
                  const ModelSpec& spec, int headDim) {
    RopeSpec rope{.theta = defaults.theta};
    const bool isProportional = parameters && parameters->text(ropeTypeKeyOf(*parameters)) == "proportional";
    readRotatedPart(parameters && parameters->find("partial_rotary_factor") != nullptr ? *parameters : config,
                    isProportional ? PartialRope::Proportional : defaults.partial, defaults.rotatedShare, headDim,
                    rope);
    if (!parameters) {
        return rope;
    }
    const bool isStretched = isProportional && parameters->find("factor") != nullptr;
    rope.kind = isStretched ? RopeSpec::Kind::Linear : readKind(*parameters, spec.layout);
    rope.theta = parameters->positive("rope_theta", defaults.theta);
    if (rope.kind == RopeSpec::Kind::Default) {
        return rope;
    }
    if (rope.kind == RopeSpec::Kind::Linear) {
        rope.factor = parameters->positive("factor", requiredNumber);
        return rope;
    }

    const char* originalKey = "original_max_position_embeddings";
    const int usualOriginal = spec.layout == TensorLayout::Phi3 ? 4096 : spec.maxContextTokens;
    rope.originalContextTokens =
        config.whole(originalKey, parameters->whole(originalKey, usualOriginal, 2, maxConfigCount), 2, maxConfigCount);
    const double stretch = static_cast<double>(spec.maxContextTokens) / rope.originalContextTokens;
    rope.factor = parameters->positive("factor", rope.kind == RopeSpec::Kind::Llama3 ? requiredNumber : stretch);
    if (rope.kind == RopeSpec::Kind::Llama3) {
        rope.lowFrequencyFactor = parameters->positive("low_freq_factor", requiredNumber);
        rope.highFrequencyFactor =
            parameters->number("high_freq_factor", requiredNumber, rope.lowFrequencyFactor, 1e30);
    } else if (rope.kind == RopeSpec::Kind::Yarn) {
        readYarn(*parameters, rope);
    } else {
        readLongRope(*parameters, headDim - rope.unrotatedDim, rope);
    }
    return rope;
}

}  // namespace kvscope
