// A model's Jinja chat template, rendered as Transformers renders it.
#pragma once

#include "protocol/message.h"
#include "text/marked_text.h"

#include <filesystem>
#include <memory>
#include <optional>
#include <span>

namespace kvscope {

struct RenderedPrompt {
    MarkedText prompt;
    std::vector<std::string> notes;  // tells the user what was changed to make the template accept the messages
    bool continuesMessage = false;   // the prompt ends inside the last message, not with a generation prompt
};

// How a tool call's null content is passed to the template. Transformers leaves it out.
enum class NullContent { LeftOut, None };

// Copies share the compiled template, and several threads may render at once.
class ChatTemplate {
public:
    // `place` is a model's folder or a GGUF file. Returns nothing if neither it nor the options provide a template.
    // Throws an Error for a broken template.
    static std::optional<ChatTemplate> load(const std::filesystem::path& place, const TemplateOptions& options);

    // Returns a copy in which `variables` override the existing ones. Tools select the model's "tool_use" template, if
    // it has one. Throws an Error for a bad variable, or if that template is broken.
    ChatTemplate with(const TemplateVariables& variables) const;

    // Returns a copy that renders the same text but does not mark variables, so that its marks locate the messages.
    ChatTemplate withUnmarkedVariables() const;

    // Returns a copy that writes tool calls into their message's text, if the template asks for calls but drops them.
    ChatTemplate withSpelledCalls() const;

    // Renders the messages exactly as they are given, even if the template drops some: a user's conversation goes
    // through renderChatPrompt. Throws an Error that names the template's file and line.
    RenderedPrompt render(std::span<const Message> messages, NullContent nullContent = NullContent::LeftOut) const;

    const TemplateVariables& variables() const { return variables_; }
    const std::string& origin() const;  // the file, for messages
    const std::string& text() const;

private:
    struct Compiled;
    struct Program;
    explicit ChatTemplate(std::shared_ptr<const Compiled> compiled) : compiled_(std::move(compiled)) {}

    const Program& program() const;

    std::shared_ptr<const Compiled> compiled_;
    TemplateVariables variables_;
    bool hasTools_ = false;
    bool marksVariables_ = true;
    bool spellsCalls_ = false;
};

}  // namespace kvscope
