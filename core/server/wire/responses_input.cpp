// Reads the `input` and the `tools` of OpenAI's Responses.
#include "server/wire/translated_turns.h"
#include "server/wire/wire_request.h"

namespace kvscope {
namespace {

std::string nameInNamespace(const std::string& space, const std::string& name) {
    return space.empty() ? name : space + "__" + name;
}

void addResponsesItem(RequestField& item, TranslatedTurns& turns) {
    const RequestField type = item.takeMember("type");
    if (type.value == "message" || type.value.is_null()) {
        const std::string role = item.takeMember("role").text();
        if (role != "assistant") {  // an assistant's reasoning, text and calls are items of one turn
            turns.startMessage(role);
        }
        RequestField content = item.takeMember("content");
        content.require(!content.value.is_null(), "a string or a list of parts");
        turns.addText(role, textOfParts(std::move(content)), true);
    } else if (type.value == "reasoning") {
        const std::string text = textOfParts(item.takeMember("content"));
        turns.addReasoning(text.empty() ? textOfParts(item.takeMember("summary")) : text);
    } else if (type.value == "function_call") {
        const RequestField space = item.takeMember("namespace");
        const std::string ownName = item.takeMember("name").text();
        const std::string arguments = item.takeMember("arguments").text();
        turns.addCall(item.takeMember("call_id").text(),
                      nameInNamespace(space.value.is_null() ? "" : space.text(), ownName), arguments);
    } else {
        type.require(type.value == "function_call_output",
                     "message, reasoning, function_call or function_call_output, since KVScope stores no items and has "
                     "no built-in tools");
        const std::string text = textOfParts(item.takeMember("output"));
        turns.addResult(item.takeMember("call_id").text(), text);
    }
}

class ResponsesTools {
public:
    void add(RequestField list, const std::string& space) {
        for (RequestField& tool : list.takeEntries(mostWireTools)) {
            const RequestField type = tool.takeMember("type");
            const bool isNamespace = type.value == "namespace" && space.empty();
            type.require(isNamespace || type.value == "function",
                         R"("function", since KVScope has no built-in or custom tools)");
            const RequestField nameField = tool.takeMember("name");
            const std::string name = nameField.text();
            nameField.require(!name.empty() && name.size() <= mostNameBytes, "a name of 1 to 256 bytes");
            if (isNamespace) {
                add(tool.takeMember("tools"), name);
                continue;
            }
            if (tools.size() == mostWireTools) {
                throw Error("{} may have at most {} tools.", list.source, mostWireTools);
            }
            if (!space.empty()) {
                namespaced[nameInNamespace(space, name)] = {space, name};
            }
            const RequestField description = tool.takeMember("description");
            tools.push_back(functionToolJson(nameInNamespace(space, name), description, tool.takeMember("parameters")));
        }
    }

    OrderedJson tools = OrderedJson::array();
    NamespacedTools namespaced;

private:
    static constexpr std::size_t mostNameBytes = 256;  // a namespace's name is repeated for each of its functions
};

}  // namespace

NamespacedTools translateResponsesInput(RequestFields& fields) {
    if (const auto stored = fields.take({"prompt"})) {
        stored->requireNeutral();
    }
    RequestField input = takeRequired(fields, "input");
    TranslatedTurns turns;
    if (input.value.is_string()) {
        turns.addText("user", input.text(), false);
    } else {
        for (RequestField& item : input.takeEntries(mostWireMessages)) {
            addResponsesItem(item, turns);
        }
    }
    fields.add("messages", turns.take());
    ResponsesTools reader;
    if (auto tools = fields.take({"tools"})) {
        reader.add(std::move(*tools), "");
        fields.add("tools", std::move(reader.tools));
    }
    return std::move(reader.namespaced);
}

}  // namespace kvscope
