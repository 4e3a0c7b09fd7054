#include "chat/call_setting.h"

#include "error.h"

#include <algorithm>
#include <random>

namespace kvscope {
namespace {

// The prompt's variable overrides the engine's.
std::vector<Tool> toolsOfPrompt(const Model& model, const Prompt& prompt) {
    if (!model.chatTemplate || !std::holds_alternative<std::vector<Message>>(prompt)) {
        return {};
    }
    for (const TemplateVariables* variables : {&prompt.variables, &model.chatTemplate->variables()}) {
        if (const auto found = variables->find("tools"); found != variables->end()) {
            return readTools(found->second);
        }
    }
    return {};
}

// FNV-1a, which is the same on every platform.
std::uint64_t idSeedOf(const CallRequest& request) {
    constexpr std::uint64_t prime = 0x100000001B3;
    std::uint64_t hash = 0xCBF29CE484222325;
    for (const TokenId id : request.promptTokens) {
        hash = (hash ^ static_cast<std::uint64_t>(id)) * prime;
    }
    return (hash ^ request.seed) * prime;
}

}  // namespace

std::string CallSetting::idOf(std::size_t index) const {
    constexpr std::string_view letters = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    constexpr std::size_t idLength = 9;
    std::mt19937_64 random(idSeed);
    random.discard(index * idLength);
    std::string id(idLength, ' ');
    std::ranges::generate(id, [&] { return letters[random() % letters.size()]; });
    return id;
}

std::shared_ptr<const CallSetting> callSettingOf(const Model& model, const CallRequest& request,
                                                 const std::function<void(const std::string&)>& notify) {
    const ToolChoice& choice = request.options.toolChoice;
    std::vector<Tool> tools = toolsOfPrompt(model, request.prompt);
    if (!choice.name.empty()) {
        std::erase_if(tools, [&](const Tool& tool) { return tool.name != choice.name; });
        if (tools.empty()) {
            throw Error("tool_choice names {:?}, which is none of the request's tools.", choice.name.substr(0, 100));
        }
    }
    if (tools.empty()) {
        if (choice.isRequired) {
            throw Error("tool_choice requires a tool call, but the request is no conversation with tools.");
        }
        return nullptr;
    }
    const auto format = findCallFormat(*model.tokenizer, model.chatTemplate->with(request.prompt.variables).text());
    if (!format && choice.isRequired) {
        throw Error("tool_choice requires a tool call, but the chat template of {} shows no format for calls that "
                    "KVScope knows. Leave tool_choice out, or give another template with --chat-template.",
                    model.name);
    }
    if (!format) {
        notify(
            "This model's template shows no format for tool calls that KVScope knows, so a call stays in the reply.");
        return nullptr;
    }
    return std::make_shared<CallSetting>(CallSetting{
        {*format, std::move(tools), choice.allowsSeveral}, idSeedOf(request), request.options.constraint.has_value()});
}

}  // namespace kvscope
