// The pieces of JSON that results, traces and captures have in common.
#pragma once

#include "protocol/cache_miss.h"
#include "protocol/fault.h"
#include "protocol/step_record.h"
#include "support/json.h"

#include <nlohmann/json.hpp>

#include <functional>

namespace kvscope {

template <typename Value>
OrderedJson orNull(const std::optional<Value>& value) {
    return value ? OrderedJson(*value) : OrderedJson();
}

// A list with `convert`'s result for each item. It is [] and not null if there are none.
template <typename Items, typename Convert>
OrderedJson jsonListOf(const Items& items, Convert convert) {
    OrderedJson list = OrderedJson::array();
    for (const auto& item : items) {
        list.push_back(std::invoke(convert, item));
    }
    return list;
}

// For an id, a position or a count that a remote engine may not tell.
inline OrderedJson toldOrNull(int value) {
    return value != noValue ? OrderedJson(value) : OrderedJson();
}

// The double that prints with the float's own digits (0.1, not 0.10000000149011612), and narrows back to it.
double asPrinted(float value);

OrderedJson toJson(const std::optional<Fault>& fault);
OrderedJson tokenJson(const ScoredToken& token);

// The miss's `diff` is left out, because it may quote another client's prompt.
OrderedJson cacheMissJson(const std::optional<CacheMiss>& miss);

// {"ids": [...], "weights": [...]}
OrderedJson routesJson(std::span<const RoutedExpert> routes);

// Serialises the value as one line, with a final line break.
std::string toLine(const OrderedJson& value);

}  // namespace kvscope
