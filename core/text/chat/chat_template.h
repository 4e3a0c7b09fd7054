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
    std::vector<std::string> notes;  // for the user: what was changed so that the template would take it
    bool continuesMessage = false;   // it ends inside the last message, and not with a generation prompt
};

// What a template sees of a tool call whose content is null. Transformers leaves it out.
enum class NullContent { LeftOut, None };

// Copies share the compiled template, and several threads may render at once.
class ChatTemplate {
public:
    // `place` is a model's folder, or a GGUF file. Empty when neither it nor the options give a template. Throws an
    // Error for a broken one.
    static std::optional<ChatTemplate> load(const std::filesystem::path& place, const TemplateOptions& options);

    // With these variables over its own. Tools select the model's "tool_use" template, if it has one. Throws an Error
    // for a bad variable, or if that template is broken.
    ChatTemplate with(const TemplateVariables& variables) const;

    // Renders the same text, in which the variables are not marked. It serves to find where the messages are.
    ChatTemplate withUnmarkedVariables() const;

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
};

}  // namespace kvscope
