#include "grammar/schema_rules.h"

#include "grammar/argument_rules.h"
#include "grammar/cases.h"
#include "grammar/json_pointer.h"
#include "grammar/json_rules.h"

#include <nlohmann/json.hpp>

#include <bit>

namespace kvscope::grammar {
namespace {

constexpr int maxCount = 1000;   // of items or properties; each count takes a rule
constexpr int maxSetValues = 8;  // for "uniqueItems" to be enforced; each subset of them takes a rule

using Values = std::vector<const OrderedJson*>;

// A higher maximum is lowered, which keeps the answer valid.
Counts writable(Counts counts, std::string_view minimum) {
    if (counts.least > maxCount) {
        throw Refusal("its \"{}\" is too large. Keep it to {}.", minimum, maxCount);
    }
    return {counts.least, counts.most == Counts::unlimited ? counts.most : std::min(counts.most, maxCount)};
}

// Why nothing can be written for schemas that have these cases.
std::string contradictionIn(const std::vector<Case>& cases) {
    if (cases.empty()) {
        return R"(it is false, or its "type" keywords have nothing in common)";
    }
    const Types types = cases[0].limits.types;
    if (cases[0].values() != nullptr) {
        return R"(no value of its "enum" or "const" fits its other keywords)";
    }
    if ((types & numberTypes) != 0) {
        return fmt::format(R"(no number of up to {} digits ({} with a fraction) meets its "minimum", "maximum" and )"
                           R"("multipleOf")",
                           maxIntegerDigits, maxFractionalNumberDigits);
    }
    if ((types & stringType) != 0) {
        return R"(no string meets its "minLength", "maxLength", "pattern" and "format")";
    }
    return (types & arrayType) != 0 ? R"(no array meets its "minItems", "maxItems", "uniqueItems" and "items")"
                                    : R"(no object meets its "required", "properties" and limits on properties)";
}

class SchemaWriter {
public:
    // For a tool call, `arguments` is `json` itself.
    explicit SchemaWriter(JsonRules& json, ArgumentRules* arguments = nullptr)
        : rules_(json.rules()), effort_(json.effort()), json_(json), arguments_(arguments), reasoner_(effort_) {}

    Rule write(const Schema& root) {
        const Rule value = ruleFor({&root});
        writePending(root);
        requireSatisfiable(value);
        return rules_.add({Phrase(json_.space()) + value});
    }

    Rule writeArguments(const Schema& root) {
        const Rule rule = rules_.add();
        for (const Case& each : reasoner_.casesOf({&root})) {
            if ((each.limits.types & objectType) != 0 && each.values() == nullptr) {
                rules_.addChoice(rule, objectOfCall(each, true));
            }
        }
        writePending(root);
        if (!rules_.chainOfFailure(rule).empty()) {
            throw Refusal("no object satisfies it.");
        }
        return rule;
    }

private:
    // Writing one rule asks for those of its members, so recursive schemas take no stack.
    void writePending(const Schema& root) {
        while (!pending_.empty()) {
            const Rule rule = pending_.back();
            pending_.pop_back();
            const Schemas& schemas = *schemasByRule_.at(rule);
            try {
                writeCases(rule, reasoner_.casesOf(schemas));
            } catch (const Refusal& refusal) {
                if (refusal.pointer) {
                    throw;
                }
                const std::string& pointer = (schemas.empty() ? &root : schemas.front())->pointer;
                throw Refusal("the schema at {} is refused: {}", placeName(pointer), refusal.what()).at(pointer);
            }
        }
    }

    Rule ruleFor(const Schemas& schemas) {
        effort_.spend(1 + schemas.size());
        const auto [entry, isNew] = rulesBySchemas_.try_emplace(schemas);
        if (isNew) {
            entry->second = rules_.add();
            schemasByRule_[entry->second] = &entry->first;
            pending_.push_back(entry->second);
        }
        return entry->second;
    }

    // The values of a case's "enum" or "const" that fit its other keywords.
    Values fittingValues(const Case& each) {
        Values values;
        std::ranges::copy_if(*each.values(), std::back_inserter(values),
                             [&](const OrderedJson* value) { return reasoner_.surelyFits(each.parts, *value); });
        return values;
    }

    void writeCases(Rule rule, const std::vector<Case>& cases) {
        Values values;
        for (const Case& each : cases) {
            if (each.values() != nullptr) {
                std::ranges::copy(fittingValues(each), std::back_inserter(values));
            } else {
                writeCase(rule, each);
            }
        }
        if (!values.empty()) {
            rules_.addChoice(rule, json_.oneOf(values));
        }
    }

    void writeCase(Rule rule, const Case& each) {
        reasoner_.requireExclusive(each);
        const Types types = each.limits.types;
        if ((types & nullType) != 0) {
            rules_.addChoice(rule, json_.word("null"));
        }
        if ((types & booleanType) != 0) {
            rules_.addChoice(rule, json_.word("true"));
            rules_.addChoice(rule, json_.word("false"));
        }
        if ((types & numberTypes) != 0) {
            rules_.addChoice(rule, json_.number(each.limits.number, (types & fractionType) != 0));
        }
        if ((types & stringType) != 0) {
            const std::optional<Automaton> texts = patternOf(each);
            rules_.addChoice(rule, texts ? json_.string(withLength(*texts, each.limits.length, effort_))
                                         : json_.string(each.limits.length));
        }
        if ((types & arrayType) != 0) {
            rules_.addChoice(rule, Phrase("[") + json_.space() + restOfArray(each));
        }
        if ((types & objectType) != 0) {
            rules_.addChoice(rule, arguments_ != nullptr ? objectOfCall(each, false)
                                                         : Phrase("{") + json_.space() + restOfObject(each));
        }
    }

    Phrase objectOfCall(const Case& each, bool isOutermost) {
        const auto valueFor = [&](const Schemas& schemas) {
            return isOutermost && arguments_->hasXmlParameters() ? xmlValueFor(schemas) : ruleFor(schemas);
        };
        const Keys keys = keysOf(each);
        std::vector<ArgumentRules::Member> members;
        for (const std::string& name : keys.named) {
            effort_.spend(each.parts.size() + name.size());
            members.push_back({name, valueFor(each.schemasOfProperty(name)), keys.required.contains(name)});
        }
        if (keys.allowsOthers) {
            members.push_back({std::nullopt, valueFor(each.schemasOfOtherProperties())});
        }
        return arguments_->object(std::move(members), isOutermost);
    }

    // A parameter's value with its closing tag. Only strings are written otherwise than inside a value.
    Rule xmlValueFor(const Schemas& schemas) {
        const Rule others = rules_.add();
        const Rule rule = rules_.add({Phrase(others) + ArgumentRules::endOfParameter()});
        for (Case each : reasoner_.casesOf(schemas)) {
            if (each.values() != nullptr) {
                for (const OrderedJson* value : fittingValues(each)) {
                    rules_.addChoice(
                        rule, (value->is_string() ? Phrase(value->get<std::string>()) : json_.oneOf({&value, 1})) +
                                  ArgumentRules::endOfParameter());
                }
                continue;
            }
            if ((each.limits.types & stringType) != 0) {
                std::optional<Automaton> texts = patternOf(each);
                if (each.limits.length != Counts()) {
                    texts = withLength(texts.value_or(anyText()), each.limits.length, effort_);
                }
                rules_.addChoice(rule, arguments_->stringParameter(texts));
            }
            each.limits.types &= ~stringType;
            writeCase(others, each);
        }
        return rule;
    }

    std::optional<Automaton> patternOf(const Case& each) {
        std::optional<Automaton> texts;
        for (const Schema* part : each.parts) {
            if (part->texts) {
                texts = texts ? intersection(*texts, *part->texts, effort_) : part->texts;
            }
        }
        return texts;
    }

    // Makes `rule` what follows `count` items or members: the closing bracket if it may come, or else `more`.
    void continueWith(Rule rule, int count, std::optional<std::string_view> bracket,
                      const std::optional<Phrase>& more) {
        if (bracket) {
            rules_.addChoice(rule, count == 0 ? Phrase(*bracket) : Phrase(json_.space()) + *bracket);
        }
        if (more) {
            rules_.addChoice(rule, count == 0 ? *more : Phrase(",") + json_.space() + *more);
        }
    }

    // The different values that the items can have, if those must be unique and all come from one list.
    std::optional<Values> valuesOfSet(const Case& each) {
        if (std::ranges::none_of(each.parts, &Schema::uniqueItems) ||
            !std::ranges::all_of(each.parts, [](const Schema* part) { return part->prefixItems.empty(); })) {
            return std::nullopt;
        }
        Values values;
        for (const Case& item : reasoner_.casesOf(each.schemasOfItem(0))) {
            if (item.values() == nullptr) {
                return std::nullopt;
            }
            for (const OrderedJson* value : fittingValues(item)) {
                const auto isSame = [&](const OrderedJson* other) { return areEqual(*value, *other, effort_); };
                if (std::ranges::none_of(values, isSame)) {
                    values.push_back(value);
                }
                if (std::ssize(values) > maxSetValues) {
                    return std::nullopt;
                }
            }
        }
        return values;
    }

    // A rule for each subset of the values, which holds those that have been written.
    Rule restOfSet(const Values& values, Counts counts) {
        std::vector<Rule> items;
        for (const OrderedJson* value : values) {
            items.push_back(rules_.add({json_.oneOf({&value, 1})}));
        }
        std::vector<Rule> rules(1U << values.size());
        std::ranges::generate(rules, [this] { return rules_.add(); });
        for (unsigned written = 0; written < rules.size(); ++written) {
            const int count = std::popcount(written);
            continueWith(rules[written], count, count >= counts.least ? std::optional("]") : std::nullopt, {});
            for (std::size_t index = 0; index < values.size() && count < counts.most; ++index) {
                if (const unsigned next = written | 1U << index; next != written) {
                    continueWith(rules[written], count, {}, Phrase(items[index]) + rules[next]);
                }
            }
        }
        return rules[0];
    }

    Rule restOfArray(const Case& each) {
        const Counts counts = writable(each.limits.items, "minItems");
        if (const std::optional<Values> values = valuesOfSet(each); values && rules_.isSmall()) {
            return restOfSet(*values, counts);
        }
        int last = std::max(counts.least, 1);  // from this count on, all are alike
        for (const Schema* part : each.parts) {
            last = std::max(last, static_cast<int>(part->prefixItems.size()));
        }
        last = counts.most == Counts::unlimited ? last : counts.most;

        const Rule first = rules_.add();
        Rule rule = first;
        for (int count = 0; count <= last && !counts.empty(); ++count) {
            effort_.spend(each.parts.size());
            const Rule next = count == last ? rule : rules_.add();
            continueWith(rule, count, count >= counts.least ? std::optional("]") : std::nullopt,
                         count < counts.most ? std::optional(Phrase(ruleFor(each.schemasOfItem(count))) + next)
                                             : std::nullopt);
            rule = next;
        }
        return first;
    }

    Rule restOfObject(const Case& each) {
        const Keys keys = keysOf(each);
        const int named = static_cast<int>(keys.named.size());
        Counts counts = writable(each.limits.properties, "minProperties");
        counts.most = !keys.allowsOthers && counts.most >= named ? Counts::unlimited : counts.most;
        if (counts.empty()) {
            return rules_.add();
        }
        if (keys.allowsOthers && counts.least > std::max<std::ptrdiff_t>(std::ssize(keys.required), 1)) {
            throw Refusal("its \"minProperties\" cannot be enforced, since keys that it does not name might repeat. "
                          "List them in \"required\".");
        }
        const int lastCount = counts.most == Counts::unlimited ? std::max(counts.least, 1) : counts.most;
        const std::vector<Phrase> members = membersOf(each, keys);
        int needed = 0;  // keys before this index cannot all be left out
        for (int index = 0; index < named; ++index) {
            needed = keys.required.contains(keys.named[index]) ? index + 1 : needed;
        }

        // For the next key's index and the count so far: what follows a member, and what follows a comma.
        struct Place {
            Rule rest{};
            Rule member{};
        };
        std::map<std::pair<int, int>, Place> places;
        const auto placeAt = [&](int index, int count) {
            const auto [entry, isNew] = places.try_emplace({index, std::min(count, lastCount)});
            entry->second = isNew ? Place{rules_.add(), rules_.add()} : entry->second;
            return entry->second;
        };
        placeAt(0, 0);
        for (const auto& [key, place] : places) {  // new places sort after the current one
            const auto [index, count] = key;
            const bool mayGoOn = count < counts.most && index < std::ssize(members);
            continueWith(place.rest, count,
                         index >= needed && count >= counts.least ? std::optional("}") : std::nullopt,
                         mayGoOn ? std::optional<Phrase>(place.member) : std::nullopt);
            if (mayGoOn) {
                rules_.addChoice(place.member, members[index] + placeAt(std::min(index + 1, named), count + 1).rest);
            }
            if (mayGoOn && index < named && !keys.required.contains(keys.named[index])) {
                rules_.addChoice(place.member, placeAt(index + 1, count).member);
            }
        }
        return placeAt(0, 0).rest;
    }

    // A key and its value: for each named key, and then for any other if those are allowed.
    std::vector<Phrase> membersOf(const Case& each, const Keys& keys) {
        const Schemas nameSchemas = each.schemasOfNames();
        std::vector<Phrase> members;
        for (const std::string& name : keys.named) {
            effort_.spend(each.parts.size() + name.size());
            const OrderedJson key(name);
            const Phrase spelled = reasoner_.surelyFits(nameSchemas, key) ? json_.literal(key) : rules_.add();
            members.push_back(spelled + ":" + json_.space() + ruleFor(each.schemasOfProperty(name)));
        }
        if (keys.allowsOthers) {
            members.push_back(otherKey(nameSchemas, keys.named) + ":" + json_.space() +
                              ruleFor(each.schemasOfOtherProperties()));
        }
        return members;
    }

    // A key that is none of `named`: a second member of the same name would escape that name's schema.
    Phrase otherKey(const Schemas& nameSchemas, const std::vector<std::string>& named) {
        const Rule rule = rules_.add();
        for (const Case& each : reasoner_.casesOf(nameSchemas)) {
            if (each.values() != nullptr) {
                Values values = fittingValues(each);
                effort_.spend(values.size() * named.size());
                std::erase_if(values, [&](const OrderedJson* value) {
                    return !value->is_string() || std::ranges::find(named, value->get<std::string>()) != named.end();
                });
                rules_.addChoice(rule, json_.oneOf(values));
            } else if ((each.limits.types & stringType) != 0) {
                reasoner_.requireExclusive(each);
                const std::optional<Automaton> pattern = patternOf(each);
                if (!pattern && named.empty()) {
                    rules_.addChoice(rule, json_.string(each.limits.length));
                    continue;
                }
                const Automaton texts = withLength(pattern.value_or(anyText()), each.limits.length, effort_);
                rules_.addChoice(rule, json_.string(difference(texts, oneOfTexts(named), effort_)));
            }
        }
        return rule;
    }

    void requireSatisfiable(Rule root) {
        const std::vector<Rule> chain = rules_.chainOfFailure(root);
        for (auto rule = chain.rbegin(); rule != chain.rend(); ++rule) {
            if (const auto found = schemasByRule_.find(*rule); found != schemasByRule_.end()) {
                const std::string& pointer = found->second->front()->pointer;
                const bool isEndless = std::ranges::count(chain, *rule) > 1;
                throw Refusal("the schema is unsatisfiable at {}: {}. Loosen it.", placeName(pointer),
                              isEndless ? R"(through "$ref", it must contain itself without end)"
                                        : contradictionIn(reasoner_.casesOf(*found->second)))
                    .at(pointer);
            }
        }
    }

    Rules& rules_;
    Effort& effort_;
    JsonRules& json_;
    ArgumentRules* arguments_;
    Reasoner reasoner_;
    std::map<Schemas, Rule> rulesBySchemas_;  // a value must fit all of them
    std::map<Rule, const Schemas*> schemasByRule_;
    std::vector<Rule> pending_;
};

}  // namespace

Rule addSchemaRules(const Schema& root, Rules& rules, Effort& effort) {
    JsonRules json(rules, effort);
    return SchemaWriter(json).write(root);
}

Rule addArgumentRules(const Schema& root, ArgumentRules& arguments) {
    return SchemaWriter(arguments, &arguments).writeArguments(root);
}

}  // namespace kvscope::grammar
