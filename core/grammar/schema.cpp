#include "grammar/schema.h"

#include "grammar/formats.h"
#include "grammar/json_pointer.h"
#include "grammar/references.h"
#include "grammar/regex.h"
#include "plain_text.h"

#include <nlohmann/json.hpp>

#include <cmath>

namespace kvscope::grammar {
namespace {

constexpr std::size_t maxSchemas = 20'000;
constexpr std::size_t maxWarnings = 50;
constexpr int maxNesting = 64;  // of "$ref", "allOf", "anyOf" and "oneOf" on one value

// A tool's keywords past these limits are passed over, since they would take too many rules or too much time.
constexpr int mostCountedInTool = 16;
constexpr std::size_t mostValuesInTool = 500;
constexpr std::size_t mostPatternStatesInTool = 200;
constexpr std::size_t patternStepsInTool = 100'000;

constexpr std::array structuralKeywords{"$anchor", "$defs", "$id", "definitions"};
constexpr std::array idleKeywords{"$schema", "additionalItems", "format", "id"};  // they may enforce nothing
constexpr std::array annotations{"$comment", "contentEncoding", "contentMediaType", "contentSchema",
                                 "default",  "deprecated",      "description",      "examples",
                                 "readOnly", "title",           "writeOnly"};
constexpr std::array refusedKeywords{"$dynamicAnchor",
                                     "$dynamicRef",
                                     "$recursiveAnchor",
                                     "$recursiveRef",
                                     "$vocabulary",
                                     "contains",
                                     "dependencies",
                                     "dependentRequired",
                                     "dependentSchemas",
                                     "else",
                                     "if",
                                     "maxContains",
                                     "minContains",
                                     "not",
                                     "patternProperties",
                                     "then",
                                     "unevaluatedItems",
                                     "unevaluatedProperties"};

template <typename List>
bool isAmong(std::string_view word, const List& list) {
    return std::find(list.begin(), list.end(), word) != list.end();
}

void require(bool isRight, std::string_view expected) {
    if (!isRight) {
        throw Refusal("it must be {}.", expected);
    }
}

const std::string& textOf(const OrderedJson& value) {
    require(value.is_string(), "a string");
    return value.get_ref<const std::string&>();
}

// 4, 6, 7, 2019 or 2020.
int draftOf(const OrderedJson& address) {
    constexpr std::array<std::pair<const char*, int>, 5> drafts{
        {{"draft-04", 4}, {"draft-06", 6}, {"draft-07", 7}, {"draft/2019-09", 2019}, {"draft/2020-12", 2020}}};
    const auto* const found = std::ranges::find_if(drafts, [&](const auto& each) {
        return textOf(address).find(fmt::format("//json-schema.org/{}/schema", each.first)) != std::string::npos;
    });
    require(found != drafts.end(), "the address of draft 4, 6, 7, 2019-09 or 2020-12; nothing is ever fetched");
    return found->second;
}

Types typesNamed(const OrderedJson& name) {
    const auto* const found = std::ranges::find_if(typeNames, [&](const auto& each) { return name == each.first; });
    require(found != typeNames.end(),
            "null, boolean, integer, number, string, array or object, in quotes, or a list of them");
    return found->second;
}

int countOf(const OrderedJson& value) {
    require(value.is_number() && numberOf(value) >= 0 && numberOf(value) == std::floor(numberOf(value)),
            "a whole number, 0 or more");
    return static_cast<int>(std::min<long double>(numberOf(value), Counts::unlimited - 1));
}

// An integer beyond 64 bits has been rounded by the parser.
bool mayBeRounded(const OrderedJson& value) {
    return value.is_number_float() && std::abs(value.get<double>()) >= 0x1p63;
}

long double boundOf(const OrderedJson& value, double inwards) {
    require(value.is_number(), "a number");
    return mayBeRounded(value) ? std::nextafter(value.get<double>(), inwards) : numberOf(value);
}

void requireExactNumbers(const OrderedJson& value) {
    if (mayBeRounded(value)) {
        throw Refusal("it holds a number too large to be written exactly. Keep to 64 bits, or use a string.");
    }
    if (value.is_structured()) {
        std::for_each(value.begin(), value.end(), requireExactNumbers);
    }
}

bool allowsEverything(const OrderedJson& schema) {
    return schema == true || (schema.is_object() && schema.empty());
}

class SchemaReader {
public:
    enum class Purpose { Answer, JsonTool, OtherTool };

    SchemaReader(const OrderedJson& root, Purpose purpose, Effort& effort)
        : references_(root, effort), purpose_(purpose), effort_(effort) {
        schemaAt(root, "");
    }

    SchemaDocument read() && {
        // Reading one schema adds those that it names, so a chain of references takes no stack.
        for (std::size_t index = 0; index < sources_.size(); ++index) {
            readKeywords(document_.schemas[index], *sources_[index]);
        }
        for (const Schema& schema : document_.schemas) {
            nestingOf(schema, 0);
        }
        return std::move(document_);
    }

private:
    const Schema* schemaAt(const OrderedJson& value, std::string pointer) {
        effort_.spend(1 + pointer.size() / 4);
        if (!value.is_object() && !value.is_boolean() && purpose_ == Purpose::Answer) {
            throw Refusal("the schema at {} must be an object, true or false, but is of type {}.", placeName(pointer),
                          value.type_name())
                .at(pointer);
        }
        const Schema*& schema = schemas_[&value];
        if (schema == nullptr) {
            if (sources_.size() == maxSchemas) {
                throw Refusal("the schema is too large: it has more than {} parts. Simplify it.", maxSchemas);
            }
            sources_.push_back(&value);
            schema = &document_.schemas.emplace_back(Schema{std::move(pointer)});
        }
        return schema;
    }

    Schemas schemasAt(const OrderedJson& list, const std::string& pointer) {
        require(list.is_array() && !list.empty(), "a list of at least one schema");
        Schemas schemas;
        for (const auto& item : list.items()) {
            schemas.push_back(schemaAt(item.value(), childPointer(pointer, item.key())));
        }
        return schemas;
    }

    struct Keyword {
        const std::string& name;
        const OrderedJson& value;
        const OrderedJson& parent;
        std::string pointer;
    };

    void readKeywords(Schema& schema, const OrderedJson& source) {
        if (source.is_boolean()) {
            schema.limits.types = source.get<bool>() ? allTypes : 0;
            return;
        }
        if (purpose_ != Purpose::Answer) {
            readToolKeywords(schema, source);
            return;
        }
        std::vector<std::string> enforced;
        for (const auto& item : source.items()) {
            const Keyword keyword{item.key(), item.value(), source, childPointer(schema.pointer, item.key())};
            try {
                effort_.spend(1 + keyword.pointer.size() / 4);
                if (readKeyword(schema, keyword)) {
                    enforced.push_back(keyword.name);
                } else {
                    passOver(keyword);
                }
            } catch (const Refusal& refusal) {
                if (refusal.pointer) {
                    throw;
                }
                throw Refusal("{} at {} is refused{}: {}", inQuotes(keyword.name), placeName(schema.pointer),
                              refusal.offset ? fmt::format(" at its byte {}", *refusal.offset) : "", refusal.what())
                    .at(keyword.pointer);
            }
        }
        if (enforced.empty() && schema.pointer.empty()) {
            requireOnlyKeywords(source);
        }
        schema.isOnlyReference = enforced.size() == 1 && source.contains("$ref");
        for (const std::string& name : enforced) {
            requireInDraft(name, schema.pointer, source.contains("$ref"));
        }
    }

    bool readKeyword(Schema& schema, const Keyword& keyword) {
        return readLimit(schema, keyword) || readValueKeyword(schema, keyword) ||
               readContainerKeyword(schema, keyword) || readCombination(schema, keyword);
    }

    void readToolKeywords(Schema& schema, const OrderedJson& source) {
        if (!source.is_object()) {
            document_.unenforced.insert("what is no schema");
            return;
        }
        int readCount = 0;
        for (const auto& item : source.items()) {
            const std::string& name = item.key();
            effort_.spend(1 + schema.pointer.size() / 4);
            // Proving that the branches of a "oneOf" exclude each other often fails, so it counts as an "anyOf".
            const std::string readAs = name == "oneOf" && !source.contains("anyOf") ? "anyOf" : name;
            const Limits before = schema.limits;
            bool isEnforced = false;
            try {
                const Keyword keyword{readAs, item.value(), source, childPointer(schema.pointer, name)};
                const bool isTried = suitsTool(keyword);
                const bool isRead = isTried && readKeyword(schema, keyword);
                readCount += isRead ? 1 : 0;
                isEnforced = isRead ? !isOneOf(name, {"oneOf", "multipleOf", "uniqueItems"})
                                    : isTried && !isAmong(name, refusedKeywords) && name != "format";
            } catch (const Refusal&) {
                schema.limits = before;
            }
            if (!isEnforced) {
                document_.unenforced.insert(inQuotes(name));
            }
        }
        schema.limits.types |= member(source, "nullable") == true ? nullType : 0;
        schema.isOnlyReference = readCount == 1 && source.contains("$ref") && schema.allOf.size() == 1;
    }

    bool suitsTool(const Keyword& keyword) const {
        const auto& [name, value, parent, pointer] = keyword;
        if (name == "minLength" || name == "maxLength") {
            const bool isCounted =
                purpose_ == Purpose::JsonTool && !parent.contains("pattern") && !parent.contains("format");
            return isCounted || countOf(value) <= mostCountedInTool;
        }
        if (name == "minItems" || name == "maxItems") {
            return countOf(value) <= mostCountedInTool;
        }
        // Without its "patternProperties", an object must take the keys that they would have allowed.
        return (name != "enum" || value.size() <= mostValuesInTool) &&
               (name != "additionalProperties" || !parent.contains("patternProperties")) &&
               !isOneOf(name, {"oneOf", "propertyNames", "minProperties", "maxProperties"});
    }

    // A root that enforces nothing would allow any answer. With keys of its own, it is more likely an example of the
    // answer, a bare list of properties or a wrapper that we do not know.
    static void requireOnlyKeywords(const OrderedJson& root) {
        for (const auto& item : root.items()) {
            const std::string& name = item.key();
            if (!isAmong(name, idleKeywords) && !isAmong(name, annotations) && !isAmong(name, structuralKeywords)) {
                throw Refusal("{} is no keyword of JSON Schema, and nothing beside it constrains the answer. Give the "
                              "schema itself, as in {{\"type\": \"object\", \"properties\": {{...}}}}.",
                              inQuotes(name))
                    .at(childPointer("", name));
            }
        }
    }

    // A validator would ignore such a keyword, and so might find that an answer fits two branches of a "oneOf".
    void requireInDraft(const std::string& name, const std::string& pointer, bool hasReference) const {
        const bool isLater =
            (draft_ < 6 && (name == "const" || name == "propertyNames")) || (draft_ < 2020 && name == "prefixItems");
        if (isLater || (draft_ <= 7 && hasReference && name != "$ref")) {
            throw Refusal("{} at {} is refused: the draft that \"$schema\" names ignores it{}. Name draft 2020-12.",
                          inQuotes(name), placeName(pointer), isLater ? "" : " next to \"$ref\"")
                .at(childPointer(pointer, name));
        }
    }

    static bool readLimit(Schema& schema, const Keyword& keyword) {
        Limits& limits = schema.limits;
        constexpr double huge = std::numeric_limits<double>::max();
        const auto& [name, value, parent, pointer] = keyword;
        if (name == "type") {
            limits.types = value.is_array() ? 0 : typesNamed(value);
            for (std::size_t index = 0; value.is_array() && index < value.size(); ++index) {
                limits.types |= typesNamed(value[index]);
            }
            limits.types = allowsEverything(member(parent, "not")) ? 0 : limits.types;
        } else if (name == "not" && allowsEverything(value)) {
            limits.types = 0;
        } else if (name == "minimum" || name == "exclusiveMinimum") {
            limits.number =
                limits.number & NumberLimits{.least = boundOf(value, huge), .excludesLeast = name[0] == 'e'};
        } else if (name == "maximum" || name == "exclusiveMaximum") {
            limits.number = limits.number & NumberLimits{.most = boundOf(value, -huge), .excludesMost = name[0] == 'e'};
        } else if (name == "multipleOf") {
            require(value.is_number() && numberOf(value) > 0, "a number above 0");
            schema.multipleOf = numberOf(value);
            limits.number = limits.number & multiplesOf(numberOf(value));
        } else if (name == "uniqueItems") {
            require(value.is_boolean(), "true or false");
            schema.uniqueItems = value.get<bool>();
        } else if (name == "minLength" || name == "maxLength") {
            (name == "minLength" ? limits.length.least : limits.length.most) = countOf(value);
        } else if (name == "minItems" || name == "maxItems") {
            (name == "minItems" ? limits.items.least : limits.items.most) = countOf(value);
        } else if (name == "minProperties" || name == "maxProperties") {
            (name == "minProperties" ? limits.properties.least : limits.properties.most) = countOf(value);
        } else {
            return false;
        }
        return true;
    }

    bool readValueKeyword(Schema& schema, const Keyword& keyword) {
        const auto& [name, value, parent, pointer] = keyword;
        if (name == "const" || name == "enum") {
            require(name == "const" || value.is_array(), "a list");
            requireExactNumbers(value);
            std::vector<const OrderedJson*> values;
            for (std::size_t index = 0; index < (name == "const" ? 1 : value.size()); ++index) {
                const OrderedJson& each = name == "const" ? value : value[index];
                const auto isSame = [&](const OrderedJson* other) { return areEqual(each, *other, effort_); };
                if (!schema.values || std::ranges::any_of(*schema.values, isSame)) {
                    values.push_back(&each);
                }
            }
            schema.values = std::move(values);
            return true;
        }
        const auto format = name == "format" ? expressionOfFormat(textOf(value)) : std::nullopt;
        if (!format && name != "pattern") {
            return false;
        }
        // One costly pattern must not use up the steps of a tool's other keywords.
        const bool isTool = purpose_ != Purpose::Answer;
        Effort apart = effort_;
        apart.allow(patternStepsInTool);
        effort_.spend(isTool ? patternStepsInTool / 10 : 0);
        Effort& effort = isTool ? apart : effort_;
        Automaton texts = format ? textsMatching(*format, Anchoring::WholeText, effort)
                                 : textsMatching(textOf(value), Anchoring::Anywhere, effort);
        require(!isTool || texts.states.size() <= mostPatternStatesInTool, "simpler");
        schema.texts = schema.texts ? intersection(*schema.texts, texts, effort_) : std::move(texts);
        return true;
    }

    bool readContainerKeyword(Schema& schema, const Keyword& keyword) {
        const auto& [name, value, parent, pointer] = keyword;
        // Before draft 2020-12, "items" and "additionalItems" were what "prefixItems" and "items" are now.
        const bool hasOldTuple = parent.contains("items") && parent["items"].is_array();
        require(name != "prefixItems" || !hasOldTuple, "left out where \"items\" is a list");
        if (name == (hasOldTuple ? "items" : "prefixItems")) {
            schema.prefixItems = schemasAt(value, pointer);
        } else if (name == (hasOldTuple ? "additionalItems" : "items")) {
            schema.items = schemaAt(value, pointer);
        } else if (name == "properties") {
            require(value.is_object(), "an object");
            for (const auto& property : value.items()) {
                schema.propertyOrder.push_back(property.key());
                schema.properties[property.key()] = schemaAt(property.value(), childPointer(pointer, property.key()));
            }
        } else if (name == "required") {
            require(value.is_array() && std::all_of(value.begin(), value.end(), std::mem_fn(&OrderedJson::is_string)),
                    "a list of names");
            std::transform(value.begin(), value.end(), std::back_inserter(schema.required), textOf);
        } else if (name == "additionalProperties") {
            schema.additionalProperties = schemaAt(value, pointer);
        } else if (name == "propertyNames") {
            schema.propertyNames = schemaAt(value, pointer);
        } else {
            return false;
        }
        return true;
    }

    bool readCombination(Schema& schema, const Keyword& keyword) {
        const auto& [name, value, parent, pointer] = keyword;
        if (name == "$ref") {
            References::Target target = references_.resolve(textOf(value), schema.pointer);
            schema.allOf.push_back(schemaAt(*target.value, std::move(target.pointer)));
        } else if (name == "allOf") {
            std::ranges::copy(schemasAt(value, pointer), std::back_inserter(schema.allOf));
        } else if (name == "anyOf" || name == "oneOf") {
            (name == "anyOf" ? schema.anyOf : schema.oneOf) = schemasAt(value, pointer);
        } else if (name == "discriminator" && value.contains("propertyName") && value["propertyName"].is_string()) {
            schema.discriminator = textOf(value["propertyName"]);
        } else {
            return false;
        }
        return true;
    }

    void passOver(const Keyword& keyword) {
        const auto& [name, value, parent, pointer] = keyword;
        if (isAmong(name, refusedKeywords)) {
            throw Refusal("it cannot be enforced. Remove it, and check the answer for it afterwards.");
        }
        if (name == "$schema") {
            draft_ = std::min(draft_, draftOf(value));
        } else if (name == "format") {
            warn(fmt::format("\"format\": {}", inQuotes(textOf(value))), "is not enforced", pointer);
        } else if (name == "nullable") {
            warn("\"nullable\"", R"(is no keyword of JSON Schema, and has no effect; add "null" to "type")", pointer);
        } else if (isAmong(name, annotations)) {
            warn(inQuotes(name), "is an annotation, which the model does not see", pointer);
        } else if (!isAmong(name, structuralKeywords)) {
            warn(inQuotes(name), "is no keyword that applies there, and has no effect", pointer);
        }
    }

    // Once for each subject, at its first place.
    void warn(const std::string& subject, std::string_view predicate, const std::string& pointer) {
        if (isAmong(subject, warned_)) {
            return;
        }
        if (warned_.size() == maxWarnings) {
            throw Refusal("more than {} different keywords would have no effect. Check that this is a schema.",
                          maxWarnings);
        }
        warned_.push_back(subject);
        const std::string place = placeName(std::string_view(pointer).substr(0, pointer.rfind('/')));
        document_.warnings.push_back({fmt::format("{} (first at {}) {}.", subject, place, predicate), pointer});
    }

    // A cycle nests without end.
    int nestingOf(const Schema& schema, int depth) {
        const auto known = nestings_.find(&schema);
        if (depth + (known == nestings_.end() ? 0 : known->second) > maxNesting) {
            throw Refusal("the \"$ref\" or combination at {} leads back to itself, or more than {} deep, without "
                          "entering a property or an item. Break the chain.",
                          placeName(schema.pointer), maxNesting)
                .at(schema.pointer);
        }
        if (known != nestings_.end()) {
            return known->second;
        }
        int nesting = 0;
        for (const Schemas* list : {&schema.allOf, &schema.anyOf, &schema.oneOf}) {
            for (const Schema* part : *list) {
                nesting = std::max(nesting, 1 + nestingOf(*part, depth + 1));
            }
        }
        return nestings_[&schema] = nesting;
    }

    References references_;
    Purpose purpose_;
    Effort& effort_;
    int draft_ = 2020;
    SchemaDocument document_;
    std::vector<const OrderedJson*> sources_;  // of the document's schemas
    std::map<const OrderedJson*, const Schema*> schemas_;
    std::map<const Schema*, int> nestings_;
    std::vector<std::string> warned_;
};

}  // namespace

SchemaDocument readSchema(const OrderedJson& root, Effort& effort) {
    return SchemaReader(root, SchemaReader::Purpose::Answer, effort).read();
}

SchemaDocument readToolSchema(const OrderedJson& root, bool countsStrings, Effort& effort) {
    using enum SchemaReader::Purpose;
    return SchemaReader(root, countsStrings ? JsonTool : OtherTool, effort).read();
}

Types typeOf(const OrderedJson& value) {
    switch (value.type()) {
    case OrderedJson::value_t::null: return nullType;
    case OrderedJson::value_t::boolean: return booleanType;
    case OrderedJson::value_t::string: return stringType;
    case OrderedJson::value_t::array: return arrayType;
    case OrderedJson::value_t::object: return objectType;
    default: return numberOf(value) == std::floor(numberOf(value)) ? integerType : fractionType;
    }
}

long double numberOf(const OrderedJson& value) {
    return value.get<long double>();
}

bool areEqual(const OrderedJson& left, const OrderedJson& right, Effort& effort) {
    effort.spend();
    if (left.is_number() && right.is_number()) {
        return numberOf(left) == numberOf(right);
    }
    if (left.type() != right.type() || left.size() != right.size() || left.is_primitive()) {
        return left.is_primitive() && left == right;
    }
    std::size_t index = 0;
    for (auto item = left.begin(); item != left.end(); ++item, ++index) {
        effort.spend(left.is_object() ? left.size() / 4 : 0);
        if (left.is_array() ? !areEqual(*item, right[index], effort)
                            : !right.contains(item.key()) || !areEqual(*item, right[item.key()], effort)) {
            return false;
        }
    }
    return true;
}

}  // namespace kvscope::grammar
