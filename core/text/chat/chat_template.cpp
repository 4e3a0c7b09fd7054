#include "text/chat/chat_template.h"

#include "text/chat/call_spelling.h"
#include "text/chat/template_source.h"
#include "text/chat/template_values.h"
#include "text/jinja/template.h"

#include <algorithm>

namespace kvscope {

// A broken template fails only the conversations that would use it.
struct ChatTemplate::Program {
    explicit Program(TemplateSource found) : source(std::move(found)) {
        try {
            if (source.error.empty()) {
                parsed.emplace(source.text, source.origin);
            }
        } catch (const Error& error) {
            source.error = fmt::format("{} Correct the template, or give another with --chat-template.", error.what());
        }
    }

    TemplateSource source;
    std::optional<jinja::Template> parsed;
};

struct ChatTemplate::Compiled {
    Program plain;
    std::optional<Program> forTools;
    std::map<std::string, std::string> specialTokens;
};

namespace {

// Checks the variables too, so that a bad one is reported before the first message.
bool offersTools(const TemplateVariables& variables) {
    bool hasTools = false;
    for (const auto& [name, text] : variables) {
        const jinja::Value value = variableValue(name, text);
        if (name == "messages") {
            throw Error("A template variable cannot set 'messages'. Give the conversation with --messages.");
        }
        if ((name == "tools" || name == "documents") && !value.is(jinja::Type::None)) {
            if (!value.is(jinja::Type::List) ||
                !std::all_of(value.items().begin(), value.items().end(),
                             [](const jinja::Value& item) { return item.is(jinja::Type::Dict); })) {
                throw Error("The template variable {} must be a JSON list of objects.", name);
            }
            hasTools = hasTools || name == "tools";
        }
    }
    return hasTools;
}

}  // namespace

std::optional<ChatTemplate> ChatTemplate::load(const std::filesystem::path& place, const TemplateOptions& options) {
    const bool hasTools = offersTools(options.variables);
    TemplateSources sources = findTemplateSources(place, options.file);
    if (!sources.plain && !(hasTools && sources.forTools)) {
        return std::nullopt;
    }
    Compiled compiled{
        Program(sources.plain ? *sources.plain : *sources.forTools), {}, std::move(sources.specialTokens)};
    if (sources.forTools) {
        compiled.forTools.emplace(std::move(*sources.forTools));
    }
    return ChatTemplate(std::make_shared<const Compiled>(std::move(compiled))).with(options.variables);
}

ChatTemplate ChatTemplate::with(const TemplateVariables& variables) const {
    ChatTemplate changed = *this;
    for (const auto& [name, text] : variables) {
        changed.variables_[name] = text;
    }
    changed.hasTools_ = offersTools(changed.variables_);
    if (!changed.program().parsed) {
        throw Error("{}", changed.program().source.error);
    }
    return changed;
}

ChatTemplate ChatTemplate::withUnmarkedVariables() const {
    ChatTemplate changed = *this;
    changed.marksVariables_ = false;
    return changed;
}

ChatTemplate ChatTemplate::withSpelledCalls() const {
    ChatTemplate changed = *this;
    changed.spellsCalls_ = true;
    return changed;
}

// Values are made afresh each time, since a rendering keeps its accounts in them.
RenderedPrompt ChatTemplate::render(std::span<const Message> messages, NullContent nullContent) const {
    if (messages.empty()) {
        throw Error("A conversation needs at least one message.");
    }
    jinja::Variables values{{"tools", {}}, {"documents", {}}, {"add_generation_prompt", jinja::Value::boolean(true)}};
    for (const auto& [name, token] : compiled_->specialTokens) {
        values[name] = jinja::Text(token);
    }
    for (const auto& [name, value] : variables_) {
        values[name] = variableValue(name, value, marksVariables_);
    }
    values["messages"] = messagesValue(messages, nullContent == NullContent::None,
                                       spellsCalls_ ? rulesOfUnwrittenCalls(text()) : nullptr);
    return {program().parsed->render(values)};
}

const std::string& ChatTemplate::origin() const {
    return program().source.origin;
}

const std::string& ChatTemplate::text() const {
    return program().source.text;
}

const ChatTemplate::Program& ChatTemplate::program() const {
    return hasTools_ && compiled_->forTools ? *compiled_->forTools : compiled_->plain;
}

}  // namespace kvscope
