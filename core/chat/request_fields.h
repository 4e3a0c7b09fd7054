// The keys of a JSON request. Each key is removed as it is read, so the unused keys are the ones that remain.
#pragma once

#include "error.h"
#include "protocol/options.h"
#include "support/json.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <limits>
#include <optional>
#include <span>
#include <utility>

namespace kvscope {

inline constexpr int mostAlternatives = 20;  // in a token's logprobs

// Every Error from here starts with the request's source and names the key.
struct RequestField {
    void require(bool holds, std::string_view expected) const {
        if (!holds) {
            throw Error("{}: {} is {:.40}, but must be {}.", source, key, value.dump(-1, ' ', true), expected);
        }
    }

    std::string text() const;
    bool truth() const;
    float number(float least, float most, std::string_view expected) const;

    // A list of objects, which may be written in a string. An empty string is an empty list.
    OrderedJson objects() const;

    // An id outside the vocabulary is left for the embedding's guard to report, as with --tokens.
    std::vector<TokenId> tokenIds() const;

    // Throws an Error unless the value is empty, or is `neutral`, which is written as JSON.
    void requireNeutral(const char* neutral = "null") const;

    // These move a part out of the value, and name it by its path: "tools[2].name". An absent member is null.
    RequestField takeMember(const char* name);
    std::vector<RequestField> takeEntries(std::size_t most);

    // Accepts 16.0 too, because a data frame with missing values in a column writes its whole numbers that way.
    template <typename Number>
    Number wholeNumber(Number least, Number most = std::numeric_limits<Number>::max()) const {
        constexpr double largestExact = 0x1p53;
        const double real = value.is_number() ? value.get<double>() : NAN;
        const bool isWhole = value.is_number_integer() || (std::abs(real) <= largestExact && real == std::trunc(real));
        if (!isWhole || real < static_cast<double>(least) ||
            (real >= 0 && std::cmp_greater(value.get<std::uint64_t>(), most))) {
            require(false, fmt::format("a whole number from {} to {}", least, most));
        }
        return value.get<Number>();
    }

    std::string_view source;
    std::string key;
    OrderedJson value;
};

// A setting that would change the answer, and that KVScope does not have.
struct MissingSetting {
    const char* key;
    const char* neutral = "null";  // the value that does nothing, as JSON
};

class RequestFields {
public:
    // A null counts as absent. The keys of wrappers such as `body` and `extra_body` count as the request's own.
    // `source` must outlive this object.
    RequestFields(OrderedJson object, std::string_view source);

    // `keys` are names for the same thing. Throws an Error if two of them are given and disagree.
    std::optional<RequestField> take(std::initializer_list<const char*> keys);

    // Returns the key's value without removing it, or a JSON null if the key is absent.
    const OrderedJson& peek(const char* key) const { return member(fields_, key); }

    // Adds a key as if the request had it. Throws an Error if the request has it with another value.
    void add(const std::string& key, OrderedJson value);

    // Takes these keys, and throws an Error for one whose value is neither empty nor neutral.
    void refuse(std::span<const MissingSetting> settings);

    std::vector<std::string> remainingKeys() const;
    std::string_view source() const { return source_; }

    [[noreturn]] void refuseBoth(std::string_view first, std::string_view second) const;

private:
    void addAll(OrderedJson& object);

    std::string_view source_;
    OrderedJson fields_ = OrderedJson::object();
};

// Takes the keys that say how to answer: sampling, limits and the answer's format. Throws an Error for a bad value, and
// for a setting that KVScope does not have, unless its value is the one that does nothing.
AnswerOptions takeAnswerOptions(RequestFields& fields);

}  // namespace kvscope
