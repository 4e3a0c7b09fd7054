#include "text/chat/message_forms.h"

#include "error.h"
#include "text/chat/message_json.h"
#include "text/chat/roles.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope {
namespace {

bool isSystemMessage(const Message& message) {
    return standardRole(message.role) == "system";
}

std::string asParagraphs(const std::string& first, const std::string& second) {
    return first + (first.empty() || second.empty() ? "" : "\n\n") + second;
}

std::vector<Message> withSystemForm(std::span<const Message> messages, SystemForm form) {
    std::vector<Message> joined;
    for (auto message = messages.begin(); message != messages.end();) {
        if (form == SystemForm::AsGiven || !isSystemMessage(*message)) {
            joined.push_back(*message++);
            continue;
        }
        Message system = *message++;
        for (; message != messages.end() && isSystemMessage(*message); ++message) {
            system.content = asParagraphs(system.content, message->content);
        }
        if (form == SystemForm::OneAtStart && joined.empty()) {
            joined.push_back(std::move(system));
        } else if (message != messages.end() && message->role == "user") {
            joined.push_back(*message++);
            joined.back().content = asParagraphs(system.content, joined.back().content);
        } else if (!joined.empty() && joined.back().role == "user") {
            joined.back().content = asParagraphs(joined.back().content, system.content);
        } else if (!system.content.empty()) {
            joined.push_back({"user", std::move(system.content)});
        }
    }
    return joined;
}

void swapArgumentForms(OrderedJson& calls) {
    for (OrderedJson& call : calls) {
        const OrderedJson& given = member(functionOf(call), "arguments");
        if (const OrderedJson object = argumentsAsObject(given); !object.is_null()) {
            functionOf(call)["arguments"] = given.is_string() ? object : OrderedJson(toSpacedJson(object));
        }
    }
}

// A call that was cut short has such arguments, and agents send it back with an error as its result.
bool hasBrokenArguments(const OrderedJson& call) {
    const OrderedJson& arguments = member(member(call, "function").is_object() ? call["function"] : call, "arguments");
    return arguments.is_string() && argumentsAsObject(arguments).is_null();
}

void wrapBrokenArguments(OrderedJson& calls) {
    for (OrderedJson& call : calls) {
        if (hasBrokenArguments(call)) {
            OrderedJson& arguments = functionOf(call)["arguments"];
            arguments = OrderedJson{{"invalid_json", arguments}};
        }
    }
}

void addCallsInForm(Message message, OrderedJson fields, const MessageForm& form, std::vector<Message>& messages) {
    if (form.separatesCalls && !message.content.empty()) {
        messages.push_back({message.role, std::exchange(message.content, "")});
    }
    if (form.noContent == NoContentForm::Empty) {
        fields.erase("content");
    } else if (form.noContent == NoContentForm::Null) {
        fields["content"] = nullptr;
    }
    if (form.swapsArguments) {
        swapArgumentForms(fields["tool_calls"]);
    }
    if (form.wrapsBrokenArguments) {
        wrapBrokenArguments(fields["tool_calls"]);
    }
    message.otherFields = fields.dump();
    messages.push_back(std::move(message));
}

// Follows each of the forms with its variants.
template <typename Value>
void varyForms(std::vector<MessageForm>& forms, Value MessageForm::* aspect, Value value) {
    for (std::size_t index = 0, count = forms.size(); index < count; ++index) {
        if (MessageForm form = forms[index]; form.*aspect == Value{}) {
            form.*aspect = value;
            forms.push_back(form);
        }
    }
}

}  // namespace

std::vector<MessageForm> formsOf(std::span<const Message> messages) {
    bool hasCalls = false;
    bool hasTextWithCalls = false;
    bool hasBrokenCalls = false;
    bool hasJsonResults = false;
    for (const Message& message : messages) {
        const OrderedJson fields = otherFieldsOf(message);
        const bool calls = member(fields, "tool_calls").is_array();
        hasCalls = hasCalls || calls;
        hasTextWithCalls = hasTextWithCalls || (calls && !message.content.empty());
        hasBrokenCalls = hasBrokenCalls || (calls && std::ranges::any_of(fields["tool_calls"], hasBrokenArguments));
        hasJsonResults = hasJsonResults || member(fields, "content").is_structured();
    }
    std::vector<MessageForm> forms(1);
    if (hasJsonResults) {
        varyForms(forms, &MessageForm::parsesResults, true);
    }
    if (hasCalls) {
        varyForms(forms, &MessageForm::swapsArguments, true);
        varyForms(forms, &MessageForm::noContent, NoContentForm::Empty);
        varyForms(forms, &MessageForm::noContent, NoContentForm::Null);
    }
    if (hasBrokenCalls) {
        varyForms(forms, &MessageForm::wrapsBrokenArguments, true);
    }
    if (hasTextWithCalls) {
        varyForms(forms, &MessageForm::separatesCalls, true);
    }
    if (!messages.empty() && std::ranges::any_of(messages.subspan(1), isSystemMessage)) {
        varyForms(forms, &MessageForm::system, SystemForm::OneAtStart);
    }
    if (!messages.empty() && isSystemMessage(messages.front())) {
        varyForms(forms, &MessageForm::system, SystemForm::InUserTurns);
    }
    return forms;
}

std::vector<Message> inForm(std::span<const Message> messages, const MessageForm& form) {
    std::vector<Message> formed;
    for (Message& message : withSystemForm(messages, form.system)) {
        OrderedJson fields = otherFieldsOf(message);
        if (member(fields, "tool_calls").is_array()) {
            addCallsInForm(std::move(message), std::move(fields), form, formed);
            continue;
        }
        if (form.parsesResults && member(fields, "content").is_structured()) {
            message.content.clear();
        }
        formed.push_back(std::move(message));
    }
    return formed;
}

std::optional<std::string> toolsWithDescriptions(const TemplateVariables& variables) {
    const auto given = variables.find("tools");
    if (given == variables.end()) {
        return std::nullopt;
    }
    OrderedJson tools = jsonWithin(given->second, "The list of tools");
    bool hasChanged = false;
    for (OrderedJson& tool : tools) {
        if (OrderedJson& function = functionOf(tool);
            function.is_object() && member(function, "description").is_null()) {
            function["description"] = "";
            hasChanged = true;
        }
    }
    return hasChanged ? std::optional(tools.dump()) : std::nullopt;
}

OrderedJson otherFieldsOf(const Message& message) {
    if (message.otherFields.empty()) {
        return OrderedJson::object();
    }
    OrderedJson fields = parseOrderedJson(message.otherFields, "The list of a message's other fields");
    if (!fields.is_object()) {
        throw Error("The other fields of a message must be a JSON object.");
    }
    return fields;
}

OrderedJson& functionOf(OrderedJson& call) {
    return member(call, "function").is_object() ? call["function"] : call;
}

OrderedJson argumentsAsObject(const OrderedJson& arguments) {
    OrderedJson object = jsonWithin(arguments, "The text of a tool call's arguments");
    return object.is_object() ? object : OrderedJson();
}

}  // namespace kvscope
