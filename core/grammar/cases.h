// Reasoning on schemas: splitting their combinations into cases, judging a value, and telling cases apart.
#pragma once

#include "grammar/schema.h"

#include <set>

namespace kvscope::grammar {

// One way through the "anyOf" and "oneOf" of some schemas. A value fits it if it fits the own keywords of each part.
struct Case {
    struct Choice {
        const Schema* owner = nullptr;  // of a "oneOf"
        const Schema* taken = nullptr;
    };

    Schemas parts;
    std::vector<Choice> choices;
    Limits limits;

    const std::vector<const OrderedJson*>* values() const;
    std::set<std::string> required() const;
    Schemas schemasOfItem(std::size_t index) const;
    Schemas schemasOfProperty(const std::string& name) const;
    Schemas schemasOfOtherProperties() const;
    Schemas schemasOfNames() const;
};

// The keys of the objects that are written for a case.
struct Keys {
    std::vector<std::string> named;  // in the order of the schema
    std::set<std::string> required;
    bool allowsOthers = false;
};

Keys keysOf(const Case& each);

class Reasoner {
public:
    explicit Reasoner(Effort& effort) : effort_(effort) {}

    // A value that fits all of `schemas` fits one of these.
    const std::vector<Case>& casesOf(const Schemas& schemas);

    // Whether every validator would accept the value.
    bool surelyFits(const Schemas& schemas, const OrderedJson& value);

    // For an answer that fits the grammar: a sentence on the "uniqueItems" or "multipleOf" that it breaks, if any.
    std::optional<std::string> findViolation(const Schema& root, const OrderedJson& answer);

    // Refuses unless what is written for the case fits no second branch of any "oneOf".
    void requireExclusive(const Case& each);

private:
    // Validators differ on patterns and formats.
    enum class Verdict { Sure, Possible };

    bool fitsAll(const Schemas& schemas, const OrderedJson& value, Verdict verdict, int depth);
    bool fits(const Schema& schema, const OrderedJson& value, Verdict verdict, int depth);
    bool fitsOwnKeywords(const Schema& schema, const OrderedJson& value, Verdict verdict, int depth);
    bool isMultiple(const Schema& schema, const OrderedJson& number);
    bool hasNoRepeat(const Schema& schema, const OrderedJson& array);
    bool areDisjoint(const Schemas& left, const Schemas& right, int depth);
    bool areDisjoint(const Case& left, const Case& right, const Keys* leftKeys, int depth);

    Effort& effort_;
    std::map<Schemas, std::vector<Case>> cases_;
    std::string lastViolation_;
};

}  // namespace kvscope::grammar
