#include "chat/request_tools.h"

#include <map>

namespace kvscope {
namespace {

// A tool, and a choice of one, have their name either under `function` or at the top. Empty if there is none.
std::string toolNameIn(const OrderedJson& tool) {
    const OrderedJson& name = member(tool.contains("function") ? tool["function"] : tool, "name");
    return name.is_string() ? name.get<std::string>() : "";
}

// Keeps the tools that `named` lists.
OrderedJson chosenTools(const OrderedJson& tools, const OrderedJson& named, const RequestField& choice) {
    std::map<std::string, bool> isFound;
    for (const OrderedJson& tool : named) {
        isFound[toolNameIn(tool)] = false;
    }
    OrderedJson chosen = OrderedJson::array();
    for (const OrderedJson& tool : tools) {
        if (const auto entry = isFound.find(toolNameIn(tool)); entry != isFound.end()) {
            entry->second = !entry->first.empty();
            chosen.push_back(tool);
        }
    }
    for (const auto& [name, wasFound] : isFound) {
        if (!wasFound) {
            throw Error("{}: {} names the function \"{:.60}\", which is not among the tools.", choice.source,
                        choice.key, name);
        }
    }
    return chosen;
}

void applyToolChoice(RequestField choice, RequestedTools& tools) {
    OrderedJson mode = choice.value.is_object() ? member(choice.value, "type") : choice.value;
    if (mode == "allowed_tools") {
        const OrderedJson& allowed =
            choice.value.contains("allowed_tools") ? choice.value["allowed_tools"] : choice.value;
        choice.require(member(allowed, "tools").is_array(), "an object that lists the allowed tools");
        tools.list.value = chosenTools(tools.list.value, allowed["tools"], choice);
        mode = member(allowed, "mode");
    }
    if (choice.value.is_object() && (mode == "function" || mode == "tool" || mode.is_null())) {
        chosenTools(tools.list.value, OrderedJson::array({choice.value}), choice);
        // OpenAI's named function is called exactly once, and clients rely on it. Anthropic's tool may be called more.
        tools.choice = {.isRequired = true, .name = toolNameIn(choice.value), .allowsSeveral = mode == "tool"};
    } else if (mode == "required" || mode == "any") {
        choice.require(!tools.list.value.empty(), R"("auto" or "none", since there are no tools to call)");
        tools.choice.isRequired = true;
    } else if (mode == "none") {
        tools.list.value = nullptr;
    } else {
        choice.require(mode == "auto", R"("auto", "none", "required" or a choice of a function)");
    }
    if (!member(choice.value, "disable_parallel_tool_use").is_null()) {
        tools.choice.allowsSeveral = !choice.takeMember("disable_parallel_tool_use").truth();
    }
}

}  // namespace

RequestedTools takeTools(RequestFields& fields) {
    RequestedTools tools{
        fields.take({"tools", "functions"}).value_or(RequestField{fields.source(), "tools", OrderedJson::array()})};
    tools.list.value = tools.list.objects();
    if (tools.list.key == "functions") {
        for (OrderedJson& tool : tools.list.value) {
            tool = {{"type", "function"}, {"function", tool}};
        }
    }
    if (auto choice = fields.take({"tool_choice", "function_call"})) {
        applyToolChoice(std::move(*choice), tools);
    }
    if (const auto parallel = fields.take({"parallel_tool_calls"}); parallel && !tools.list.value.empty()) {
        tools.choice.allowsSeveral = parallel->truth() && tools.choice.allowsSeveral;
    }
    return tools;
}

}  // namespace kvscope
