#include "grammar/offered_tools.h"

#include "support/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

namespace kvscope {
namespace {

// To JSON Schema an empty list of properties allows any keys, but in a tool it means that there are no parameters.
bool declaresNoParameters(const OrderedJson& schema) {
    const auto holds = [&](const char* keyword) { return schema.contains(keyword); };
    return !schema.is_object() || schema.empty() ||
           (holds("properties") && schema["properties"].empty() && member(schema, "required").empty() &&
            std::ranges::none_of(
                std::array{"additionalProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf"}, holds));
}

}  // namespace

std::string OfferedTools::spelledName(const Tool& tool) const {
    if (!format.rules->beforeName.front().ends_with('"')) {
        return tool.name;
    }
    const std::string quoted = OrderedJson(tool.name).dump();
    return quoted.substr(1, quoted.size() - 2);
}

std::vector<Tool> readTools(std::string_view list) {
    std::vector<Tool> tools;
    if (!OrderedJson::accept(list)) {
        return tools;  // the template has accepted it, so it is Python's None
    }
    for (const OrderedJson& item : parseOrderedJson(list, "The list of tools")) {
        const OrderedJson& function = member(item, "function").is_object() ? item["function"] : item;
        const auto* name = member(function, "name").get_ptr<const std::string*>();
        if (name == nullptr || name->empty() || std::ranges::count(tools, *name, &Tool::name) > 0) {
            continue;
        }
        const OrderedJson& schema = member(function, function.contains("parameters") ? "parameters" : "input_schema");
        tools.push_back({*name, declaresNoParameters(schema) ? R"({"additionalProperties":false})" : schema.dump()});
    }
    return tools;
}

}  // namespace kvscope
