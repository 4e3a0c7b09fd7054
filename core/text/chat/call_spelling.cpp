#include "text/chat/call_spelling.h"

#include "text/chat/message_forms.h"
#include "text/chat/message_json.h"

#include <nlohmann/json.hpp>

namespace kvscope {
namespace {

// Optional white space becomes a space after a comma or a colon, and nothing elsewhere.
std::string spelledPattern(std::string_view pattern) {
    std::string text;
    for (const char symbol : pattern) {
        if (symbol != spaceInPattern) {
            text += symbol;
        } else if (text.ends_with(',') || text.ends_with(':')) {
            text += ' ';
        }
    }
    return text;
}

std::string spelledArguments(const OrderedJson& given, ArgumentSyntax syntax) {
    const OrderedJson object = given.is_null() ? OrderedJson::object() : argumentsAsObject(given);
    if (syntax == ArgumentSyntax::PlainJson) {
        return toSpacedJson(object.is_null() ? given : object);
    }
    std::string text = object.is_null() ? toSpacedJson(given) : "";
    for (const auto& item : object.items()) {
        text += (text.empty() ? "" : ", ") + item.key() + '=' + toSpacedJson(item.value());
    }
    return '(' + text + ')';
}

std::string spelledCall(OrderedJson& call, const CallRules& rules) {
    const OrderedJson& function = functionOf(call);
    const OrderedJson& name = function.is_object() ? member(function, "name") : function;
    return spelledPattern(rules.beforeName.front()) + (name.is_string() ? name.get<std::string>() : name.dump()) +
           spelledPattern(rules.afterName.front()) + spelledArguments(member(function, "arguments"), rules.syntax) +
           spelledPattern(rules.afterArguments.front());
}

}  // namespace

const CallRules* rulesOfUnwrittenCalls(std::string_view chatTemplate) {
    const CallRules* rules = findCallRules(chatTemplate);
    const bool canBeSpelled = rules != nullptr && rules->header.empty() && !rules->isWholeAnswer &&
                              (rules->syntax == ArgumentSyntax::PlainJson || rules->syntax == ArgumentSyntax::Python);
    return canBeSpelled && chatTemplate.find("tool_calls") == std::string_view::npos ? rules : nullptr;
}

void appendCalls(jinja::Text& content, OrderedJson calls, const CallRules& rules) {
    const bool isList = !rules.separator.empty();
    const std::string lineBreak = rules.closing.starts_with("~<") ? "\n" : "";  // tags stand on lines of their own
    for (std::size_t index = 0; index < calls.size(); ++index) {
        if (isList && index > 0) {
            content.append(std::string(rules.separator) + ' ');
        } else {
            content.append(content.view().empty() ? "" : lineBreak);
            content.append(std::string(rules.opening) + lineBreak + spelledPattern(rules.listOpening));
        }
        content.append(spelledCall(calls[index], rules), true);
        if (!isList || index + 1 == calls.size()) {
            content.append(lineBreak + spelledPattern(rules.closing));
        }
    }
}

}  // namespace kvscope
