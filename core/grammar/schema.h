// A JSON Schema, vetted: every keyword is held here, refused, or warned of.
#pragma once

#include "grammar/numbers.h"
#include "support/json.h"

#include <array>
#include <deque>
#include <set>

namespace kvscope::grammar {

using Types = unsigned;
inline constexpr Types nullType = 1;
inline constexpr Types booleanType = 2;
inline constexpr Types integerType = 4;
inline constexpr Types fractionType = 8;  // the numbers that are no integers
inline constexpr Types stringType = 16;
inline constexpr Types arrayType = 32;
inline constexpr Types objectType = 64;
inline constexpr Types numberTypes = integerType | fractionType;
inline constexpr Types allTypes = 127;

inline constexpr std::array<std::pair<const char*, Types>, 7> typeNames{{{"null", nullType},
                                                                         {"boolean", booleanType},
                                                                         {"integer", integerType},
                                                                         {"number", numberTypes},
                                                                         {"string", stringType},
                                                                         {"array", arrayType},
                                                                         {"object", objectType}}};

// The limits that several schemas can be merged on.
struct Limits {
    Types types = allTypes;
    NumberLimits number;
    Counts length;
    Counts items;
    Counts properties;

    Limits operator&(const Limits& other) const {
        return {types & other.types, number & other.number, length & other.length, items & other.items,
                properties & other.properties};
    }
};

struct Schema;
using Schemas = std::vector<const Schema*>;

struct Schema {
    std::string pointer;
    Limits limits;
    std::optional<std::vector<const OrderedJson*>> values;  // "enum" and "const"
    std::optional<Automaton> texts;                         // "pattern" and "format"

    // The grammar enforces these only in part, so a finished answer is checked for them.
    std::optional<long double> multipleOf;
    bool uniqueItems = false;

    Schemas prefixItems;
    const Schema* items = nullptr;

    std::vector<std::string> propertyOrder;
    std::map<std::string, const Schema*> properties;
    std::vector<std::string> required;
    const Schema* additionalProperties = nullptr;
    const Schema* propertyNames = nullptr;
    std::optional<std::string> discriminator;  // OpenAPI's: the property that tells the branches of "oneOf" apart

    Schemas allOf;  // with the target of "$ref"
    Schemas anyOf;
    Schemas oneOf;
    bool isOnlyReference = false;
};

struct SchemaWarning {
    std::string message;
    std::string pointer;
};

struct SchemaDocument {
    std::deque<Schema> schemas;  // the root first
    std::vector<SchemaWarning> warnings;
    std::set<std::string> unenforced;  // of a tool's schema: the keywords that were passed over, in quotes
};

// `root` must outlive the result. Throws a Refusal with the pointer of the keyword at fault.
SchemaDocument readSchema(const OrderedJson& root, Effort& effort);

// Reads a tool's schema, which its user cannot mend. A keyword that is wrong, costly or cannot be enforced is passed
// over. Long limits on a string's length are costly unless the grammar `countsStrings`.
SchemaDocument readToolSchema(const OrderedJson& root, bool countsStrings, Effort& effort);

long double numberOf(const OrderedJson& value);
Types typeOf(const OrderedJson& value);

// As JSON Schema compares: 1 is 1.0, and the order of keys does not count.
bool areEqual(const OrderedJson& left, const OrderedJson& right, Effort& effort);

}  // namespace kvscope::grammar
