// Reads the keys that are particular to Anthropic's messages.
#include "server/wire/translated_turns.h"
#include "server/wire/wire_request.h"
#include "text/chat/message_json.h"

#include <algorithm>

namespace kvscope {
namespace {

// Returns whether the block was text.
bool addAnthropicBlock(RequestField& block, const std::string& role, bool followsText, TranslatedTurns& turns) {
    const RequestField type = block.takeMember("type");
    if (type.value == "text") {
        turns.addText(role, block.takeMember("text").text(), !followsText);
        return true;
    }
    if (type.value == "tool_result" && role == "user") {
        // No template has a place for `is_error`, so the result's text has to say it.
        const char* prefix = member(block.value, "is_error") == true ? "Error: " : "";
        const std::string text = prefix + textOfParts(block.takeMember("content"));
        turns.addResult(block.takeMember("tool_use_id").text(), text);
    } else if (type.value == "tool_use" && role == "assistant") {
        const RequestField input = block.takeMember("input");
        input.require(input.value.is_object(), "an object");
        const std::string name = block.takeMember("name").text();
        turns.addCall(block.takeMember("id").text(), name, toSpacedJson(input.value));
    } else if (type.value == "thinking" && role == "assistant") {
        turns.addReasoning(block.takeMember("thinking").text());
    } else {  // only the model that wrote a redacted thought can read it
        type.require(
            type.value == "redacted_thinking",
            "text, a user's tool_result, or an assistant's thinking or tool_use, since KVScope reads only text");
    }
    return false;
}

// As in Anthropic's API, neighbouring messages of one role make a single turn.
OrderedJson anthropicMessagesIn(RequestField list) {
    TranslatedTurns turns;
    for (RequestField& message : list.takeEntries(mostWireMessages)) {
        const RequestField roleField = message.takeMember("role");
        const std::string role = roleField.text();
        roleField.require(role == "user" || role == "assistant" || role == "system", "user, assistant or system");
        RequestField content = message.takeMember("content");
        if (!content.value.is_array() || content.value.empty()) {
            turns.addText(role, content.value.is_array() ? "" : content.text(), true);
            continue;
        }
        bool followsText = false;
        for (RequestField& block : content.takeEntries(mostWireMessages)) {
            followsText = addAnthropicBlock(block, role, followsText, turns);
        }
    }
    return turns.take();
}

OrderedJson anthropicToolsIn(RequestField list) {
    OrderedJson tools = OrderedJson::array();
    for (RequestField& tool : list.takeEntries(mostWireTools)) {
        const RequestField type = tool.takeMember("type");
        type.require(type.value.is_null() || type.value == "custom",
                     R"("custom", since KVScope has no built-in tools)");
        RequestField description = tool.takeMember("description");
        if (const RequestField examples = tool.takeMember("input_examples"); !examples.value.empty()) {
            description.value = (description.value.is_null() ? "" : description.text() + "\n\n") +
                                "Examples of input: " + toSpacedJson(examples.value);
        }
        const RequestField name = tool.takeMember("name");
        name.require(!name.text().empty(), "the tool's name");
        tools.push_back(functionToolJson(name.text(), description, tool.takeMember("input_schema")));
    }
    return tools;
}

// Claude Code sends this edit, which clears nothing, with every request.
bool keepsWholeContext(const OrderedJson& management) {
    const OrderedJson& edits = member(management, "edits");
    const auto keepsAll = [](const OrderedJson& edit) {
        const OrderedJson& keep = member(edit, "keep");
        return keep == "all" || member(keep, "type") == "all";
    };
    return edits.is_array() && std::all_of(edits.begin(), edits.end(), keepsAll);
}

}  // namespace

void translateAnthropicInput(RequestFields& fields) {
    fields.add("messages", anthropicMessagesIn(takeRequired(fields, "messages")));
    if (auto tools = fields.take({"tools"})) {
        fields.add("tools", anthropicToolsIn(std::move(*tools)));
    }
    if (keepsWholeContext(fields.peek("context_management"))) {
        fields.take({"context_management"});
    }
    if (auto format = fields.take({"output_format"})) {  // the older name
        fields.add("output_config.format", std::move(format->value));
    }
    if (auto config = fields.take({"output_config"})) {
        config->takeMember("task_budget").requireNeutral();
        if (const RequestField effort = config->takeMember("effort"); !effort.value.is_null()) {
            fields.add("reasoning_effort", effort.text());
        }
        if (RequestField format = config->takeMember("format"); !format.value.is_null()) {
            fields.add(format.key, std::move(format.value));
        }
    }
}

}  // namespace kvscope
