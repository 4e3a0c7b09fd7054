#include "protocol/json_values.h"

#include <charconv>

namespace kvscope {

double asPrinted(float value) {
    std::array<char, 32> digits{};
    const char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr;
    double widened = value;
    std::from_chars(digits.data(), end, widened);
    return static_cast<float>(widened) == value ? widened : value;  // rounding twice can land on the neighbour
}

OrderedJson toJson(const std::optional<Fault>& fault) {
    if (!fault) {
        return nullptr;
    }
    return {{"kind", nameOf(fault->kind)},
            {"operation", orNull(fault->operation)},
            {"device", fault->device},
            {"sequence", fault->sequence},
            {"layer", orNull(fault->layer)},
            {"position", orNull(fault->position)},
            {"index", orNull(fault->index)},
            {"limit", orNull(fault->limit)},
            {"message", fault->message},
            {"remedy", fault->remedy},
            {"token_text", orNull(fault->tokenText)},
            {"kernel", orNull(fault->kernel)},
            {"block", orNull(fault->block)},
            {"thread", orNull(fault->thread)},
            {"hits", orNull(fault->hits)}};
}

OrderedJson tokenJson(const ScoredToken& token) {
    OrderedJson json{{"id", toldOrNull(token.id)},
                     {"text", token.label},
                     {"logit", asPrinted(token.logit)},
                     {"prob", asPrinted(token.probability)}};
    if (token.blocked) {
        json["blocked"] = true;
    }
    if (const auto& verdict = token.verdict) {
        json["sampled_prob"] = asPrinted(verdict->chance);
        if (verdict->penalty != 0) {
            json["penalty"] = asPrinted(verdict->penalty);
        }
        if (verdict->cutBy != CutBy::Nothing) {
            json["cut_by"] = cutNames[static_cast<std::size_t>(verdict->cutBy)];
        }
    }
    return json;
}

OrderedJson cacheMissJson(const std::optional<CacheMiss>& miss) {
    if (!miss) {
        return nullptr;
    }
    return {{"token", miss->token},
            {"cause", nameOf(miss->cause)},
            {"change", nameOf(miss->change)},
            {"recomputed_tokens", miss->recomputedTokens}};
}

OrderedJson routesJson(std::span<const RoutedExpert> routes) {
    return {{"ids", jsonListOf(routes, &RoutedExpert::id)},
            {"weights", jsonListOf(routes, [](const RoutedExpert& route) { return asPrinted(route.weight); })}};
}

std::string toLine(const OrderedJson& value) {
    // File names in messages need not be valid UTF-8.
    return value.dump(-1, ' ', false, OrderedJson::error_handler_t::replace) + '\n';
}

}  // namespace kvscope
