#include "text/tokenizer/call_format.h"

#include "text/tokenizer/answer_format.h"

#include <algorithm>

namespace kvscope {
namespace {

constexpr std::string_view beforeJsonName = R"(~{~"name":~")";
constexpr std::string_view afterJsonName = R"(",~"arguments":~)";

CallRules harmonyCalls() {
    return {.inTemplate = {"<|channel|>commentary"},
            .tokens = {"<|message|>", "<|channel|>", "<|constrain|>"},
            .beforeName = {"functions."},
            .afterName = {" <|constrain|>json<|message|>", "<|constrain|>json<|message|>", " json<|message|>",
                          "<|message|>", "<|channel|>commentary <|constrain|>json<|message|>",
                          "<|channel|>commentary json<|message|>", "<|channel|>commentary<|message|>"},
            .header = "<|channel|>commentary to=",
            .endToken = "<|call|>"};
}

CallRules inklingCalls() {
    return {.inTemplate = {"<|content_invoke_tool_json|>"},
            .tokens = {"<|content_invoke_tool_json|>", "<|message_model|>", "<|end_message|>"},
            .opening = "<|content_invoke_tool_json|>",
            .beforeName = {beforeJsonName},
            .afterName = {R"(",~"args":~)"},
            .afterArguments = {"~}"},
            .closing = "<|end_message|>",
            .header = "<|message_model|>",
            .headerNamesTool = true,
            .sortsKeys = true};
}

CallRules gemma4Calls() {
    return {.inTemplate = {"<|tool_call>"},
            .tokens = {"<|tool_call>", "<tool_call|>", gemmaQuote},
            .opening = "<|tool_call>",
            .beforeName = {"call:"},
            .syntax = ArgumentSyntax::Gemma,
            .closing = "<tool_call|>",
            .sortsKeys = true};
}

CallRules xmlCalls() {
    return {.inTemplate = {"<tool_call>", "<function=", parameterOpening},
            .tokens = {"<tool_call>", "</tool_call>"},
            .opening = "<tool_call>",
            .beforeName = {"~<function="},
            .afterName = {">"},
            .syntax = ArgumentSyntax::Xml,
            .closing = "~</tool_call>"};
}

CallRules taggedJsonCalls() {
    return {.inTemplate = {"<tool_call>", "\"arguments"},
            .tokens = {"<tool_call>", "</tool_call>"},
            .opening = "<tool_call>",
            .beforeName = {beforeJsonName},
            .afterName = {afterJsonName},
            .afterArguments = {"~}"},
            .closing = "~</tool_call>"};
}

CallRules jsonListCalls(std::string_view opening, std::vector<std::string_view> afterArguments) {
    return {.inTemplate = {opening},
            .tokens = {opening},
            .opening = opening,
            .listOpening = "~[",
            .beforeName = {beforeJsonName},
            .afterName = {afterJsonName},
            .afterArguments = std::move(afterArguments),
            .separator = ",",
            .closing = "~]"};
}

CallRules ministralCalls() {
    return {.inTemplate = {"[TOOL_CALLS]", "[ARGS]"},
            .tokens = {"[TOOL_CALLS]", "[ARGS]"},
            .opening = "[TOOL_CALLS]",
            .afterName = {"[ARGS]"}};
}

// LFM2's first templates list the tools, but leave it to the client to write the calls.
CallRules pythonCalls(std::string_view inTemplate) {
    return {.inTemplate = {inTemplate},
            .tokens = {"<|tool_call_start|>", "<|tool_call_end|>"},
            .opening = "<|tool_call_start|>",
            .listOpening = "[",
            .beforeName = {"~"},
            .syntax = ArgumentSyntax::Python,
            .separator = ",",
            .closing = "]<|tool_call_end|>"};
}

CallRules llamaCalls() {
    return {.inTemplate = {R"("parameters": dictionary of argument name)"},
            .tokens = {"<|python_tag|>"},
            .opening = "<|python_tag|>",
            .beforeName = {beforeJsonName, R"(~{~"type":~"function",~"name":~")"},
            .afterName = {R"(",~"parameters":~)", afterJsonName},
            .afterArguments = {"~}"},
            .isWholeAnswer = true,
            .endToken = "<|eom_id|>"};
}

// The first that fits a model is its format.
const std::vector<CallRules>& knownCallRules() {
    static const std::vector<CallRules> all{harmonyCalls(),
                                            inklingCalls(),
                                            gemma4Calls(),
                                            xmlCalls(),
                                            taggedJsonCalls(),
                                            jsonListCalls("<|tool_call|>", {"~}"}),
                                            ministralCalls(),
                                            jsonListCalls("[TOOL_CALLS]", {"~}", R"(,~"id":~"#########"~})"}),
                                            pythonCalls("<|tool_call_start|>"),
                                            pythonCalls("List of tools: "),
                                            llamaCalls()};
    return all;
}

}  // namespace

std::optional<TokenId> CallFormat::tokenOf(std::string_view marker) const {
    const auto found = std::ranges::find(rules->tokens, marker);
    return found != rules->tokens.end() ? tokens[found - rules->tokens.begin()] : std::nullopt;
}

const CallRules* findCallRules(std::string_view chatTemplate) {
    const auto isInTemplate = [&](std::string_view text) { return chatTemplate.find(text) != std::string_view::npos; };
    const auto found = std::ranges::find_if(
        knownCallRules(), [&](const CallRules& rules) { return std::ranges::all_of(rules.inTemplate, isInTemplate); });
    return found != knownCallRules().end() ? &*found : nullptr;
}

std::optional<CallFormat> findCallFormat(const Tokenizer& tokenizer, std::string_view chatTemplate) {
    CallFormat format{findCallRules(chatTemplate)};
    if (format.rules == nullptr) {
        return std::nullopt;
    }
    for (const std::string_view name : format.rules->tokens) {
        format.tokens.push_back(tokenNamed(tokenizer, name));
    }
    // Only tokens can open a message.
    return !format.isMessage() || format.tokens.front() ? std::optional(format) : std::nullopt;
}

}  // namespace kvscope
