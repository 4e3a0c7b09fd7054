#include "grammar/parameter_types.h"

#include <nlohmann/json.hpp>

namespace kvscope::grammar {
namespace {

class TypeFinder {
public:
    explicit TypeFinder(const OrderedJson& root) : root_(root) {}

    // With a `key`, these are the types of that member of the schema's objects.
    Types find(const OrderedJson& schema, const std::string* key) {
        if (!schema.is_object() || --visitsLeft_ < 0) {
            return allTypes;
        }
        Types types = key != nullptr ? ofMember(schema, *key) : ofOwnKeywords(schema);
        types &= find(targetOf(member(schema, "$ref")), key);
        for (const OrderedJson& part : member(schema, "allOf")) {
            types &= find(part, key);
        }
        for (const char* keyword : {"anyOf", "oneOf"}) {
            types &= unionOf(member(schema, keyword), [&](const OrderedJson& branch) { return find(branch, key); });
        }
        return types;
    }

private:
    template <typename TypesOfItem>
    static Types unionOf(const OrderedJson& list, const TypesOfItem& typesOfItem) {
        Types types = list.empty() ? allTypes : 0;
        for (const OrderedJson& item : list) {  // a single value is its own only item
            types |= typesOfItem(item);
        }
        return types;
    }

    Types ofMember(const OrderedJson& schema, const std::string& key) {
        const OrderedJson& properties = member(schema, "properties");
        return find(properties.contains(key) ? properties[key] : member(schema, "additionalProperties"), nullptr);
    }

    static Types ofOwnKeywords(const OrderedJson& schema) {
        const auto named = [](const OrderedJson& name) {
            const auto* const found =
                std::ranges::find_if(typeNames, [&](const auto& each) { return name == each.first; });
            return found != typeNames.end() ? found->second : allTypes;
        };
        return (unionOf(member(schema, "type"), named) | (member(schema, "nullable") == true ? nullType : 0)) &
               unionOf(member(schema, "enum"), typeOf) &
               (schema.contains("const") ? typeOf(schema["const"]) : allTypes);
    }

    const OrderedJson& targetOf(const OrderedJson& reference) const {
        static const OrderedJson nothing;
        if (!reference.is_string() || !reference.get_ref<const std::string&>().starts_with('#')) {
            return nothing;
        }
        try {
            return root_.at(OrderedJson::json_pointer(reference.get<std::string>().substr(1)));
        } catch (const OrderedJson::exception&) {
            return nothing;
        }
    }

    const OrderedJson& root_;
    int visitsLeft_ = 200;  // references may form a circle
};

}  // namespace

Types typesOfParameter(const OrderedJson& schema, const std::string& name) {
    const Types types = TypeFinder(schema).find(schema, &name);
    return types != 0 ? types : allTypes;
}

OrderedJson outlineOf(const OrderedJson& schema) {
    OrderedJson outline{{"type", "object"}};
    if (const OrderedJson& properties = member(schema, "properties"); properties.is_object()) {
        for (const auto& property : properties.items()) {
            const Types types = typesOfParameter(schema, property.key());
            for (const auto& [name, named] : typeNames) {
                if ((types & named) != 0 && (named != numberTypes || (types & fractionType) != 0)) {
                    outline["properties"][property.key()]["type"].push_back(name);
                }
            }
        }
    }
    if (schema.contains("required")) {
        outline["required"] = schema["required"];
    }
    return outline;
}

}  // namespace kvscope::grammar
