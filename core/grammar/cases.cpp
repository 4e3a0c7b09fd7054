#include "grammar/cases.h"

#include "grammar/decimal.h"
#include "grammar/json_pointer.h"

#include <nlohmann/json.hpp>

namespace kvscope::grammar {
namespace {

constexpr std::size_t maxCases = 1000;
constexpr int maxFitDepth = 256;
constexpr int maxProofDepth = 3;  // how far into properties a difference between two branches is looked for

const Schema* schemaOfItem(const Schema& schema, std::size_t index) {
    return index < schema.prefixItems.size() ? schema.prefixItems[index] : schema.items;
}

const Schema* schemaOfProperty(const Schema& schema, const std::string& name) {
    const auto found = schema.properties.find(name);
    return found != schema.properties.end() ? found->second : schema.additionalProperties;
}

// A bare "$ref" is replaced by its target, so that all uses of a definition share their rules.
template <typename Pick>
Schemas collect(const Schemas& parts, const Pick& pick) {
    Schemas schemas;
    for (const Schema* part : parts) {
        const Schema* schema = std::invoke(pick, *part);
        while (schema != nullptr && schema->isOnlyReference) {
            schema = schema->allOf.front();
        }
        if (schema != nullptr && std::ranges::find(schemas, schema) == schemas.end()) {
            schemas.push_back(schema);
        }
    }
    return schemas;
}

// A case whose choices have not all been made.
struct OpenCase {
    Case made;
    std::vector<std::pair<const Schema*, const Schemas*>> open;  // the owner, and its branches

    void add(const Schema* schema, Effort& effort) {
        effort.spend(1 + made.parts.size() / 4);
        if (std::ranges::find(made.parts, schema) != made.parts.end()) {
            return;
        }
        made.parts.push_back(schema);
        made.limits = made.limits & schema->limits;
        for (const Schemas* branches : {&schema->anyOf, &schema->oneOf}) {
            if (!branches->empty()) {
                open.emplace_back(schema, branches);
            }
        }
        for (const Schema* part : schema->allOf) {
            add(part, effort);
        }
    }
};

}  // namespace

const std::vector<const OrderedJson*>* Case::values() const {
    const auto part = std::ranges::find_if(parts, [](const Schema* each) { return each->values.has_value(); });
    return part == parts.end() ? nullptr : &*(*part)->values;
}

std::set<std::string> Case::required() const {
    std::set<std::string> names;
    for (const Schema* part : parts) {
        names.insert(part->required.begin(), part->required.end());
    }
    return names;
}

Schemas Case::schemasOfItem(std::size_t index) const {
    return collect(parts, [&](const Schema& part) { return schemaOfItem(part, index); });
}

Schemas Case::schemasOfProperty(const std::string& name) const {
    return collect(parts, [&](const Schema& part) { return schemaOfProperty(part, name); });
}

Schemas Case::schemasOfOtherProperties() const {
    return collect(parts, &Schema::additionalProperties);
}

Schemas Case::schemasOfNames() const {
    return collect(parts, &Schema::propertyNames);
}

Keys keysOf(const Case& each) {
    Keys keys{.required = each.required()};
    std::set<std::string_view> seen;
    for (const auto list : {&Schema::propertyOrder, &Schema::required}) {
        for (const Schema* part : each.parts) {
            std::ranges::copy_if(part->*list, std::back_inserter(keys.named),
                                 [&](const std::string& name) { return seen.insert(name).second; });
        }
    }
    for (const Schema* part : each.parts) {
        if (part->discriminator && seen.contains(*part->discriminator)) {
            keys.required.insert(*part->discriminator);
        }
    }
    // Who lists properties seldom wants others, though a schema that says nothing of them allows them.
    const Schemas others = each.schemasOfOtherProperties();
    const bool listsProperties =
        std::ranges::any_of(each.parts, [](const Schema* part) { return !part->properties.empty(); });
    keys.allowsOthers =
        (!listsProperties || !others.empty() || each.limits.properties.least > std::ssize(keys.named)) &&
        std::ranges::none_of(others, [](const Schema* other) { return other->limits.types == 0; });
    return keys;
}

const std::vector<Case>& Reasoner::casesOf(const Schemas& schemas) {
    effort_.spend(1 + schemas.size());
    if (const auto known = cases_.find(schemas); known != cases_.end()) {
        return known->second;
    }
    std::vector<OpenCase> pending(1);
    for (const Schema* schema : schemas) {
        pending[0].add(schema, effort_);
    }
    std::vector<Case> cases;
    while (!pending.empty()) {
        OpenCase current = std::move(pending.back());
        pending.pop_back();
        if (current.made.limits.types == 0) {
            continue;
        }
        if (current.open.empty()) {
            cases.push_back(std::move(current.made));
            continue;
        }
        const auto [owner, branches] = current.open.back();
        current.open.pop_back();
        if (cases.size() + pending.size() + branches->size() > maxCases) {
            throw Refusal("its \"anyOf\" and \"oneOf\" make more than {} cases. Simplify them.", maxCases);
        }
        for (auto branch = branches->rbegin(); branch != branches->rend(); ++branch) {
            effort_.spend(20 + 2 * current.made.parts.size());
            OpenCase& next = pending.emplace_back(current);
            next.add(*branch, effort_);
            if (branches == &owner->oneOf) {
                next.made.choices.push_back({owner, *branch});
            }
        }
    }
    return cases_[schemas] = std::move(cases);
}

bool Reasoner::surelyFits(const Schemas& schemas, const OrderedJson& value) {
    return fitsAll(schemas, value, Verdict::Sure, 0);
}

bool Reasoner::fitsAll(const Schemas& schemas, const OrderedJson& value, Verdict verdict, int depth) {
    return std::ranges::all_of(schemas, [&](const Schema* schema) { return fits(*schema, value, verdict, depth); });
}

bool Reasoner::fits(const Schema& schema, const OrderedJson& value, Verdict verdict, int depth) {
    if (++depth > maxFitDepth) {
        throw Refusal("checking its \"enum\" or \"const\" goes more than {} schemas deep. Simplify it.", maxFitDepth);
    }
    const auto count = [&](const Schemas& branches, Verdict asked) {
        return std::ranges::count_if(branches,
                                     [&](const Schema* branch) { return fits(*branch, value, asked, depth); });
    };
    const Verdict opposite = verdict == Verdict::Sure ? Verdict::Possible : Verdict::Sure;
    return fitsOwnKeywords(schema, value, verdict, depth) && fitsAll(schema.allOf, value, verdict, depth) &&
           (schema.anyOf.empty() || count(schema.anyOf, verdict) > 0) &&
           (schema.oneOf.empty() || (count(schema.oneOf, verdict) > 0 && count(schema.oneOf, opposite) < 2));
}

bool Reasoner::fitsOwnKeywords(const Schema& schema, const OrderedJson& value, Verdict verdict, int depth) {
    effort_.spend();
    const Limits& limits = schema.limits;
    const auto isListed = [&](const std::vector<const OrderedJson*>& values) {
        // An enum's own values are judged most often, and lie in one array.
        return std::ranges::binary_search(values, &value) ||
               std::ranges::any_of(values, [&](const OrderedJson* each) { return areEqual(value, *each, effort_); });
    };
    if ((limits.types & typeOf(value)) == 0 || (schema.values && !isListed(*schema.values))) {
        return false;
    }
    if (value.is_string()) {
        const auto& text = value.get_ref<const std::string&>();
        effort_.spend(text.size() / 4);
        return limits.length.contains(charactersOf(text).size()) &&
               (!schema.texts || verdict == Verdict::Possible || schema.texts->accepts(text));
    }
    if (value.is_primitive()) {
        return !value.is_number() || (limits.number.spans(numberOf(value)) && isMultiple(schema, value));
    }
    const auto passes = [&](const Schema* part, const OrderedJson& member) {
        return part == nullptr || fits(*part, member, verdict, depth);
    };
    std::size_t index = 0;
    for (auto item = value.begin(); item != value.end(); ++item, ++index) {
        effort_.spend(1 + (value.is_object() ? schema.required.size() / 4 : 0));
        if (value.is_array() ? !passes(schemaOfItem(schema, index), *item)
                             : !passes(schemaOfProperty(schema, item.key()), *item) ||
                                   !passes(schema.propertyNames, OrderedJson(item.key()))) {
            return false;
        }
    }
    return value.is_array()
               ? limits.items.contains(value.size()) && hasNoRepeat(schema, value)
               : limits.properties.contains(value.size()) &&
                     std::ranges::all_of(schema.required, [&](const auto& name) { return value.contains(name); });
}

bool Reasoner::isMultiple(const Schema& schema, const OrderedJson& number) {
    if (!schema.multipleOf || Decimal::sizeOf(numberOf(number)).isMultipleOf(Decimal::sizeOf(*schema.multipleOf))) {
        return true;
    }
    lastViolation_ = fmt::format("\"multipleOf\" at {}: {} is no multiple of {}", placeName(schema.pointer),
                                 number.dump(), static_cast<double>(*schema.multipleOf));
    return false;
}

bool Reasoner::hasNoRepeat(const Schema& schema, const OrderedJson& array) {
    for (std::size_t later = 1; schema.uniqueItems && later < array.size(); ++later) {
        for (std::size_t earlier = 0; earlier < later; ++earlier) {
            if (areEqual(array[earlier], array[later], effort_)) {
                lastViolation_ = fmt::format("\"uniqueItems\" at {}: items {} and {} are the same",
                                             placeName(schema.pointer), earlier + 1, later + 1);
                return false;
            }
        }
    }
    return true;
}

std::optional<std::string> Reasoner::findViolation(const Schema& root, const OrderedJson& answer) {
    lastViolation_.clear();
    if (surelyFits({&root}, answer) || lastViolation_.empty()) {
        return std::nullopt;
    }
    return fmt::format("The answer breaks its schema's {}.", lastViolation_);
}

void Reasoner::requireExclusive(const Case& each) {
    if (each.choices.empty()) {
        return;
    }
    const Keys keys = keysOf(each);
    for (const auto [owner, taken] : each.choices) {
        for (const Schema* rival : owner->oneOf) {
            const auto isApart = [&](const Case& other) { return areDisjoint(each, other, &keys, 0); };
            if (rival != taken && !std::ranges::all_of(casesOf({rival}), isApart)) {
                throw Refusal("\"oneOf\" at {} is refused: a value might fit both {} and {}. Give each a required "
                              "property with a \"const\" of its own, or use \"anyOf\".",
                              placeName(owner->pointer), placeName(taken->pointer), placeName(rival->pointer))
                    .at(owner->pointer + "/oneOf");
            }
        }
    }
}

bool Reasoner::areDisjoint(const Schemas& left, const Schemas& right, int depth) {
    return std::ranges::all_of(casesOf(left), [&](const Case& one) {
        return std::ranges::all_of(casesOf(right),
                                   [&](const Case& other) { return areDisjoint(one, other, nullptr, depth); });
    });
}

// `leftKeys`, if given, narrows `left` to the objects that are written for it.
bool Reasoner::areDisjoint(const Case& left, const Case& right, const Keys* leftKeys, int depth) {
    effort_.spend(left.parts.size() + right.parts.size() + 1);
    if (const auto* values = left.values() != nullptr ? left.values() : right.values()) {
        // Their own keywords only: among the parts is the very "oneOf" whose branches are to be told apart.
        return std::ranges::none_of(*values, [&](const OrderedJson* value) {
            const auto passes = [&](const Schema* part) {
                return fitsOwnKeywords(*part, *value, Verdict::Possible, 0);
            };
            return std::ranges::all_of(left.parts, passes) && std::ranges::all_of(right.parts, passes);
        });
    }
    Limits range = right.limits;
    range.number.multipleOf = 0;
    const Limits both = left.limits & range;
    const Types shared = both.types & ~(both.number.empty() ? numberTypes : 0) &
                         ~(both.length.empty() ? stringType : 0) & ~(both.items.empty() ? arrayType : 0) &
                         ~(both.properties.empty() ? objectType : 0);
    if (shared != objectType || depth == maxProofDepth) {
        return shared == 0;
    }
    std::set<std::string> names = leftKeys != nullptr ? leftKeys->required : left.required();
    names.merge(right.required());
    for (const std::string& name : names) {
        effort_.spend(4 + name.size() / 4 + (leftKeys != nullptr ? leftKeys->named.size() / 4 : 0));
    }
    return std::ranges::any_of(names, [&](const std::string& name) {
        const bool isNeverWritten = leftKeys != nullptr && !leftKeys->allowsOthers &&
                                    std::ranges::find(leftKeys->named, name) == leftKeys->named.end();
        return isNeverWritten || areDisjoint(left.schemasOfProperty(name), right.schemasOfProperty(name), depth + 1);
    });
}

}  // namespace kvscope::grammar
