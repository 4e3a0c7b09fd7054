// The writing half of conversation_format.h.
#include "history/conversation_format.h"

#include "error.h"
#include "protocol/json_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace kvscope {
namespace {

// Of the five million values that a JSON file may hold, the messages' own fields take less than one million.
constexpr std::size_t valuesForTokens = 3'000'000;
constexpr std::size_t valuesForPrompts = 1'000'000;
constexpr std::size_t valuesPerAnswerToken = 9;
constexpr std::size_t valuesPerPromptToken = 6;

std::string compactJson(const OrderedJson& value) {
    std::string line = toLine(value);
    line.pop_back();
    return line;
}

std::string openObject(const OrderedJson& object) {
    std::string text = compactJson(object);
    text.pop_back();
    return text;
}

// Numbers go straight into the text: a long answer is encoded again and again while it is being written.
template <typename Items, typename Pick>
void appendColumn(std::string& json, std::string_view key, const Items& items, Pick pick) {
    fmt::memory_buffer numbers;
    for (const auto& item : items) {
        auto number = pick(item);
        if constexpr (std::is_floating_point_v<decltype(number)>) {
            number = std::isfinite(number) ? number : 0;
        }
        fmt::format_to(fmt::appender(numbers), "{},", number);
    }
    json +=
        fmt::format(",\"{}\":[{}]", key, std::string_view(numbers.data(), numbers.size() - (items.empty() ? 0 : 1)));
}

std::string encodeSettings(const ConversationContent& content) {
    const auto printed = [](std::optional<float> value) {
        return value ? OrderedJson(asPrinted(*value)) : OrderedJson();
    };
    const SamplingOptions& sampling = content.answer.sampling;
    OrderedJson json{{"system_prompt", content.systemPrompt}, {"temperature", printed(sampling.temperature)},
                     {"top_k", orNull(sampling.topK)},        {"top_p", printed(sampling.topP)},
                     {"min_p", printed(sampling.minP)},       {"repeat_penalty", printed(sampling.repeatPenalty)},
                     {"seed", orNull(sampling.seed)},         {"max_tokens", orNull(content.answer.maxTokens)}};
    if (const auto& constraint = content.answer.constraint) {
        json["constraint"] = {{"kind", nameInFile(constraint->kind)}, {"text", constraint->text}};
    }
    return compactJson(json);
}

void addAnswerFields(OrderedJson& json, const Turn& turn) {
    const bool isInterrupted = !turn.finish || (turn.isInterrupted && turn.finish == Finish::Cancelled);
    json["finish"] = isInterrupted ? "interrupted" : nameOf(*turn.finish);
    json["model"] = turn.modelName.toStdString();
    json["context_tokens"] = turn.contextTokens;
    if (turn.isEdited) {
        json["edited"] = true;
    }
    if (turn.seed) {
        json["seed"] = *turn.seed;
    }
    if (turn.constraint) {
        json["constraint"] = nameInFile(*turn.constraint);
        json["incomplete"] = turn.incomplete || !turn.finish;
    }
    if (turn.fault) {
        json["fault"] = {
            {"kind", nameOf(turn.fault->kind)}, {"message", turn.fault->message}, {"remedy", turn.fault->remedy}};
    }
    if (turn.error) {
        json["error"] = *turn.error;
    }
    for (const QString& notice : std::span(turn.notices).last(std::min(turn.notices.size(), mostSavedNotices))) {
        json["notices"].push_back(notice.toStdString());
    }
    for (const auto& [key, speed] : {std::pair("reading", turn.reading), std::pair("writing", turn.writing)}) {
        if (speed.tokens > 0) {
            json[key] = {{"tokens", speed.tokens}, {"seconds", speed.seconds}};
        }
    }
}

std::string encodeFields(const Turn& turn, int parent) {
    OrderedJson json{{"id", turn.id},
                     {"parent", parent == BranchTree::root ? OrderedJson() : OrderedJson(parent)},
                     {"role", turn.role == Turn::Role::User ? "user" : "assistant"},
                     {"content", turn.text}};
    if (turn.isPlain) {
        json["plain"] = true;
    }
    if (turn.role == Turn::Role::Assistant) {
        addAnswerFields(json, turn);
    }
    return openObject(json);
}

// Empty for an answer that has none, or lacks the record of one.
std::string encodeAnswerTokens(const Turn& turn) {
    const std::vector<AnswerToken>& tokens = turn.tokens;
    if (tokens.empty() || !std::ranges::all_of(tokens, [](const AnswerToken& token) {
            return token.record && token.record->generated;
        })) {
        return {};
    }
    const auto size = static_cast<int>(turn.text.size());
    int byte = std::min(tokens.front().begin, size);
    const StepRecord& first = turn.firstStep ? *turn.firstStep : *tokens.front().record;
    OrderedJson head{
        {"prompt_tokens", first.promptTokens}, {"cached_tokens", first.cachedTokens}, {"first_byte", byte}};
    OrderedJson labels = OrderedJson::array();
    for (const AnswerToken& token : tokens) {
        if (token.record->generated->isForced) {
            head["forced"].push_back(labels.size());
        }
        labels.push_back(token.record->generated->chosen.label);
    }
    std::string json = openObject(head) + ",\"labels\":" + compactJson(labels);
    appendColumn(json, "ids", tokens, [](const AnswerToken& token) { return token.record->generated->chosen.id; });
    appendColumn(json, "bytes", tokens, [&](const AnswerToken& token) {
        const int begin = std::exchange(byte, std::clamp(token.end, byte, size));
        return byte - begin;
    });
    appendColumn(json, "positions", tokens, [](const AnswerToken& token) { return token.record->position; });
    appendColumn(json, "probs", tokens,
                 [](const AnswerToken& token) { return token.record->generated->chosen.probability; });
    appendColumn(json, "logits", tokens,
                 [](const AnswerToken& token) { return token.record->generated->chosen.logit; });
    appendColumn(json, "entropies", tokens, [](const AnswerToken& token) { return token.record->generated->entropy; });
    appendColumn(json, "microseconds", tokens, [](const AnswerToken& token) {
        return std::lround(std::clamp(token.record->seconds * 1e6, 0.0, 2e9));
    });
    return json + '}';
}

std::string encodePrompt(const PromptLayout& prompt, int id, std::optional<int> base) {
    OrderedJson labels = OrderedJson::array();
    OrderedJson special = OrderedJson::array();
    for (const PromptToken& token : prompt.ownTokens) {
        if (token.isSpecial) {
            special.push_back(labels.size());
        }
        labels.push_back(token.label);
    }
    std::string json = openObject({{"id", id},
                                   {"fingerprint", prompt.model},
                                   {"base", orNull(base)},
                                   {"shared_tokens", prompt.sharedTokens},
                                   {"dropped_messages", prompt.droppedMessages},
                                   {"first_answer_token", prompt.firstAnswerToken},
                                   {"dropped_answer_tokens", prompt.droppedAnswerTokens},
                                   {"special", std::move(special)},
                                   {"labels", std::move(labels)}});
    if (prompt.hasThinkingTokens) {
        json += R"(,"thinking_tokens":true)";
    }
    appendColumn(json, "ids", prompt.ownTokens, [](const PromptToken& token) { return token.id; });
    appendColumn(json, "sources", prompt.ownTokens, [](const PromptToken& token) { return token.message; });
    appendColumn(json, "begins", prompt.ownTokens, [](const PromptToken& token) { return token.begin; });
    appendColumn(json, "ends", prompt.ownTokens, [](const PromptToken& token) { return token.end; });
    return json + '}';
}

std::string quotedTime(const QDateTime& time) {
    return '"' + time.toUTC().toString(Qt::ISODateWithMs).toStdString() + '"';
}

}  // namespace

ConversationEncoder::Change ConversationEncoder::update(const ConversationContent& content) {
    const BranchTree& tree = content.tree;
    bool messagesChanged = std::erase_if(messages_, [&](const auto& known) { return !tree.contains(known.first); }) > 0;
    for (const Turn& turn : content.turns) {
        EncodedMessage message{.text = turn.text,
                               .fields = encodeFields(turn, tree.parentOf(turn.id)),
                               .tokens = encodeAnswerTokens(turn),
                               .tokenCount = turn.tokens.size(),
                               .prompts = turn.prompts};
        for (const SharedPromptLayout& prompt : turn.prompts) {
            addPrompt(prompt);
        }
        if (EncodedMessage& known = messages_[turn.id]; known != message) {
            known = std::move(message);
            messagesChanged = true;
        }
    }
    std::vector<int> shown = tree.ids();
    std::erase_if(shown, [&](int id) { return tree.siblingsOf(id).size() == 1 || !tree.isChosen(id); });
    const bool branchChanged = std::exchange(shown_, compactJson(shown)) != shown_;
    const bool settingsChanged = std::exchange(settings_, encodeSettings(content)) != settings_;
    const bool draftChanged = std::exchange(draft_, content.draft) != draft_;
    const std::size_t knownCaptures = captures_.size();
    captures_.insert(content.captures.begin(), content.captures.end());
    if (messagesChanged || settingsChanged || draftChanged || captures_.size() > knownCaptures) {
        return messagesChanged ? Change::Messages : Change::Settings;
    }
    return branchChanged ? Change::ShownBranch : Change::None;
}

// Bases first, so that each has a lower id than those that build on it.
void ConversationEncoder::addPrompt(const SharedPromptLayout& prompt) {
    std::vector<SharedPromptLayout> unknown;
    for (SharedPromptLayout link = prompt; link && !prompts_.contains(link); link = link->base) {
        unknown.push_back(link);
    }
    std::ranges::reverse(unknown);
    for (const SharedPromptLayout& link : unknown) {
        const int id = static_cast<int>(prompts_.size()) + 1;
        const auto base = link->base ? std::optional(prompts_.at(link->base).id) : std::nullopt;
        prompts_[link] = {.id = id, .json = encodePrompt(*link, id, base)};
    }
}

// All of the message's prompts, with their bases, or none.
bool ConversationEncoder::admitPrompts(const EncodedMessage& message, std::map<int, std::string_view>& admitted,
                                       std::size_t& valuesLeft) const {
    std::map<int, std::string_view> needed;
    std::size_t values = 0;
    for (const SharedPromptLayout& prompt : message.prompts) {
        for (SharedPromptLayout link = prompt; link && values <= valuesLeft; link = link->base) {
            const EncodedPrompt& encoded = prompts_.at(link);
            if (admitted.contains(encoded.id) || !needed.emplace(encoded.id, encoded.json).second) {
                break;
            }
            values += valuesForPrompts / mostSavedPrompts + valuesPerPromptToken * link->ownTokens.size();
        }
    }
    if (message.prompts.empty() || values > valuesLeft) {
        return false;
    }
    valuesLeft -= values;
    admitted.merge(needed);
    return true;
}

std::string ConversationEncoder::encode(const ConversationHeading& heading) const {
    if (messages_.size() > mostSavedMessages) {
        throw Error("A conversation's file holds at most {} messages. Start a new chat.", mostSavedMessages);
    }
    std::set<int> withTokens;
    std::set<int> withPrompts;
    std::map<int, std::string_view> prompts;
    std::size_t tokenValuesLeft = valuesForTokens;
    std::size_t promptValuesLeft = valuesForPrompts;
    for (auto newest = messages_.rbegin(); newest != messages_.rend(); ++newest) {
        const auto& [id, message] = *newest;
        const std::size_t values = valuesPerAnswerToken * (message.tokenCount + 2) + message.prompts.size();
        if (!message.tokens.empty() && values <= tokenValuesLeft) {
            tokenValuesLeft -= values;
            withTokens.insert(id);
        }
        if ((withTokens.contains(id) || message.tokenCount == 0) && admitPrompts(message, prompts, promptValuesLeft)) {
            withPrompts.insert(id);
        }
    }

    std::string json = fmt::format(
        "{{\"format\":\"{}\",\"version\":{},\n\"title\":{},\"created\":{},\"updated\":{},\n\"settings\":{},\n"
        "\"shown\":{},\n\"messages\":[",
        conversationFormat, conversationVersion, compactJson(heading.title.toStdString()), quotedTime(heading.created),
        quotedTime(heading.updated), settings_, shown_);
    const auto startLine = [&json] { json += json.back() == '[' ? "\n" : ",\n"; };
    for (const auto& [id, message] : messages_) {
        startLine();
        json += message.fields;
        if (withPrompts.contains(id)) {
            appendColumn(json, "prompts", message.prompts,
                         [this](const SharedPromptLayout& prompt) { return prompts_.at(prompt).id; });
        }
        if (withTokens.contains(id)) {
            json.append(",\"tokens\":").append(message.tokens);
        }
        json += '}';
    }
    json += "],\n\"prompts\":[";
    for (const auto& [id, prompt] : prompts) {
        startLine();
        json += prompt;
    }
    json += ']';
    if (!captures_.empty()) {
        json += ",\n\"captures\":" + compactJson(captures_);
    }
    if (!draft_.empty()) {
        json += ",\n\"draft\":" + compactJson(draft_);
    }
    json += "}\n";
    if (json.size() > maxJsonFileBytes) {
        throw Error("The conversation is too large for one file. Start a new chat.");
    }
    return json;
}

std::vector<std::string_view> ConversationEncoder::texts() const {
    std::vector<std::string_view> texts;
    texts.reserve(messages_.size());
    for (const auto& [id, message] : messages_) {
        texts.emplace_back(message.text);
    }
    if (!draft_.empty()) {
        texts.emplace_back(draft_);
    }
    return texts;
}

}  // namespace kvscope
