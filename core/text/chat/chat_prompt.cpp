#include "text/chat/chat_prompt.h"

#include "text/chat/earlier_answers.h"
#include "text/chat/message_forms.h"
#include "text/chat/message_probe.h"
#include "text/chat/roles.h"
#include "text/chat/template_values.h"
#include "text/jinja/template.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope {
namespace {

constexpr const char* generationPromptVariable = "add_generation_prompt";
constexpr const char* continuationVariable = "continue_final_message";

std::optional<bool> truthOfVariable(const TemplateVariables& variables, const char* name) {
    const auto found = variables.find(name);
    return found != variables.end() ? std::optional(variableValue(name, found->second).isTrue()) : std::nullopt;
}

// An assistant's message that ends in tool calls is complete.
bool continuesLastMessage(const Message& last, const TemplateVariables& variables) {
    const std::optional<bool> asked = truthOfVariable(variables, continuationVariable);
    const std::optional<bool> addsPrompt = truthOfVariable(variables, generationPromptVariable);
    if (asked.value_or(false) && addsPrompt.value_or(false)) {
        throw Error("{} and {} are both true. Keep one of them.", continuationVariable, generationPromptVariable);
    }
    const bool callsTools = member(otherFieldsOf(last), "tool_calls").is_array();
    if (asked.value_or(false) && callsTools) {
        throw Error("{} is true, but the last message ends in tool calls, which cannot be continued.",
                    continuationVariable);
    }
    return asked.value_or(!addsPrompt && last.role == "assistant" && !callsTools);
}

// Ends the prompt where the last message's text ends, as Transformers' continue_final_message does. `tag` and a space
// were put there. A template that trimmed that space would have trimmed the message's own.
void cutAtTag(MarkedText& prompt, const std::string& tag, const std::string& origin) {
    std::size_t end = prompt.text.rfind(tag);
    if (end == std::string::npos) {
        throw Error("{} leaves out the end of the last message, so that message cannot be continued.", origin);
    }
    if (prompt.text[end + tag.size()] != ' ') {
        end = std::string_view(prompt.text).substr(0, end).find_last_not_of(" \t\r\n") + 1;
    }
    prompt.text.resize(end);
    std::erase_if(prompt.messageRanges, [end](const ByteRange& range) { return range.begin >= end; });
    if (!prompt.messageRanges.empty()) {
        prompt.messageRanges.back().end = std::min(prompt.messageRanges.back().end, end);
    }
}

class FormSearch {
public:
    FormSearch(ChatTemplate chatTemplate, std::vector<Message> messages, bool continuesLast)
        : template_(std::move(chatTemplate)), messages_(std::move(messages)), probe_(messages_, continuesLast),
          continuesLast_(continuesLast) {}

    RenderedPrompt run() {
        for (const MessageForm& form : formsOf(messages_)) {
            // Moving system messages would only hide an error in the template itself.
            if (form.system != SystemForm::AsGiven && !wasRefused_ && losses_.empty()) {
                break;
            }
            if (std::optional<MarkedText> prompt = attempt(form)) {
                return finish(std::move(*prompt), form);
            }
        }
        // The APIs let a tool go without a description, but some templates do not.
        if (const std::optional<std::string> tools = toolsWithDescriptions(template_.variables())) {
            return FormSearch(template_.with({{"tools", *tools}}), messages_, continuesLast_).run();
        }
        refuse();
    }

private:
    static NullContent nullContentIn(const MessageForm& form) {
        return form.noContent == NoContentForm::Null ? NullContent::None : NullContent::LeftOut;
    }

    MarkedText renderIn(const MessageForm& form, const ChatTemplate& chatTemplate) const {
        std::vector<Message> formed = inForm(messages_, form);
        if (continuesLast_ && !formed.empty()) {
            formed.back().content += probe_.spareTag() + ' ';
        }
        return chatTemplate.render(formed, nullContentIn(form)).prompt;
    }

    std::optional<MarkedText> attempt(const MessageForm& form) {
        try {
            MarkedText prompt = renderIn(form, template_);
            std::vector<std::string> losses =
                probe_.lossesIn(template_.render(inForm(probe_.messages(), form), nullContentIn(form)).prompt.text);
            if (losses.empty()) {
                return prompt;
            }
            if (losses_.empty() || losses.size() < losses_.size()) {
                losses_ = std::move(losses);
            }
        } catch (const Error& error) {
            wasRefused_ = wasRefused_ || dynamic_cast<const jinja::Refusal*>(&error) != nullptr;
            errors_.try_emplace(form.system, error.what());
        }
        return std::nullopt;
    }

    RenderedPrompt finish(MarkedText prompt, const MessageForm& form) const {
        for (const char* name : {"tools", "documents"}) {
            if (truthOfVariable(template_.variables(), name).value_or(false) && !changesPrompt(name, prompt, form)) {
                throw Error("{} has no place for {}, so the model would never see them. Leave them out, describe them "
                            "in a message, or give another template with --chat-template.",
                            template_.origin(), name);
            }
        }
        RenderedPrompt rendered{.prompt = std::move(prompt), .continuesMessage = continuesLast_};
        if (continuesLast_) {
            cutAtTag(rendered.prompt, probe_.spareTag(), template_.origin());
        }
        if (form.system == SystemForm::OneAtStart) {
            rendered.notes.emplace_back("This model's template takes a system message only at the start, so each "
                                        "further one is joined to its neighbour.");
        } else if (form.system == SystemForm::InUserTurns) {
            rendered.notes.emplace_back(foldedSystemTurnNotice);
        }
        return rendered;
    }

    bool changesPrompt(const char* list, const MarkedText& prompt, const MessageForm& form) const {
        try {
            return renderIn(form, template_.with({{list, "[]"}})).text != prompt.text;
        } catch (const Error&) {
            return true;  // the template cannot do without them
        }
    }

    [[noreturn]] void refuse() const {
        if (!losses_.empty()) {
            throw Error("{} has no place for {}{}, so the model would never see it. Change or remove it, or give "
                        "another template with --chat-template.",
                        template_.origin(), losses_.front(),
                        losses_.size() > 1 ? fmt::format(" and {} more", losses_.size() - 1) : "");
        }
        std::string text = errors_.begin()->second;
        if (const std::string& folded = errors_.rbegin()->second; folded != text) {
            text += " With system messages joined to their neighbours: " + folded;
        }
        // A template's own words for a role that it does not know are often only that turns must alternate.
        const auto unknown = std::ranges::find_if(messages_, [&](const Message& message) {
            const std::string_view role = standardRole(message.role);
            return role.empty() || (role == "tool" && template_.text().find("tool") == std::string::npos);
        });
        if (unknown != messages_.end()) {
            text += fmt::format(" It may not know the role {:?} of message {}.", unknown->role.substr(0, 60),
                                unknown - messages_.begin() + 1);
        }
        throw Error("{}", text);
    }

    ChatTemplate template_;
    std::vector<Message> messages_;
    MessageProbe probe_;
    bool continuesLast_;
    std::vector<std::string> losses_;           // the fewest that any form had
    std::map<SystemForm, std::string> errors_;  // the first with each
    bool wasRefused_ = false;
};

}  // namespace

RenderedPrompt renderChatPrompt(const ChatTemplate& chatTemplate, std::span<const Message> messages,
                                const TemplateVariables& variables) {
    if (messages.empty()) {
        throw Error("A conversation needs at least one message.");
    }
    ChatTemplate chosen = chatTemplate.with(variables).withSpelledCalls();
    std::vector<Message> prepared(messages.begin(), messages.end());
    for (Message& message : prepared) {
        message.role = roleForTemplate(message.role, chosen.text());
    }
    placeReasoning(prepared, chosen);
    bool continuesLast = continuesLastMessage(prepared.back(), chosen.variables());
    if (continuesLast && prepared.size() > 1 && prepared.back() == Message{"assistant"}) {
        prepared.pop_back();  // nothing is written yet, which is what the generation prompt is for
        continuesLast = false;
        chosen = chosen.with({{generationPromptVariable, "true"}});
    } else if (continuesLast) {
        chosen = chosen.with({{generationPromptVariable, "false"}});
    }
    RenderedPrompt rendered = FormSearch(chosen, std::move(prepared), continuesLast).run();
    for (const auto& [name, value] : variables) {
        if (name != continuationVariable && name != generationPromptVariable && name != "tools" &&
            chosen.text().find(name) == std::string::npos) {
            rendered.notes.push_back(fmt::format("This model's template does not use the variable {:.60}.", name));
        }
    }
    return rendered;
}

MarkedText renderPlainPrompt(std::span<const Message> messages, const TemplateVariables& variables) {
    const auto refuse = [](std::string_view what) {
        throw Error("This model has no chat template, so it would never see {}. Give it one with --chat-template.",
                    what);
    };
    for (const std::string name : {"tools", "documents"}) {
        if (truthOfVariable(variables, name.c_str()).value_or(false)) {
            refuse("the " + name);
        }
    }
    MarkedText plain;
    for (const Message& message : messages) {
        if (member(otherFieldsOf(message), "tool_calls").is_array()) {
            refuse(fmt::format("the tool calls of message {}", plain.messageRanges.size() + 1));
        }
        plain.text += plain.text.empty() || standardRole(message.role) == "assistant" ? "" : "\n";
        plain.messageRanges.push_back({plain.text.size(), plain.text.size() + message.content.size()});
        plain.text += message.content;
    }
    return plain;
}

void addDefaultSystemPrompt(std::vector<Message>& messages, const std::string& systemPrompt) {
    if (std::ranges::none_of(messages, [](const Message& message) { return standardRole(message.role) == "system"; })) {
        messages.insert(messages.begin(), {"system", systemPrompt});
    }
}

}  // namespace kvscope
