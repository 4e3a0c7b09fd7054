// The writing half of conversation_format.h.
#include "chat/conversation_format.h"

#include "error.h"
#include "protocol/json_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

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

// The shortest number that reads back as the same float. NaN, which a remote engine gives for what it does not tell,
// becomes null. JSON has no infinity, so that becomes 0.
OrderedJson shortestNumber(float value) {
    if (std::isnan(value)) {
        return nullptr;
    }
    const double number = std::isfinite(value) ? asPrinted(value) : 0;
    const bool isWhole = number == std::trunc(number) && std::abs(number) < 1e15;
    return isWhole ? OrderedJson(static_cast<std::int64_t>(number)) : OrderedJson(number);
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
    for (const auto& [key, penalty] : {std::pair("presence_penalty", content.answer.adjustments.presencePenalty),
                                       {"frequency_penalty", content.answer.adjustments.frequencyPenalty}}) {
        if (penalty) {
            json[key] = printed(penalty);
        }
    }
    if (const auto& constraint = content.answer.constraint) {
        json["constraint"] = {{"kind", nameInFile(constraint->kind)}, {"text", constraint->text}};
    }
    return compactJson(json);
}

void addAnswerFields(OrderedJson& json, const Turn& turn) {
    const bool isInterrupted = !turn.finish || (turn.isInterrupted && turn.finish == Finish::Cancelled);
    json["finish"] = isInterrupted ? "interrupted" : nameOf(*turn.finish);
    json["model"] = turn.modelName;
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
    for (const std::string& notice : std::span(turn.notices).last(std::min(turn.notices.size(), mostSavedNotices))) {
        json["notices"].push_back(notice);
    }
    for (const ToolCall& call : turn.toolCalls) {
        json["tool_calls"].push_back({{"id", call.id},
                                      {"name", call.name},
                                      {"arguments", call.arguments},
                                      {"begin", call.begin},
                                      {"end", call.end},
                                      {"complete", call.isComplete}});
    }
    for (const auto& [key, speed] : {std::pair("reading", turn.reading), std::pair("writing", turn.writing)}) {
        if (speed.tokens > 0) {
            json[key] = {{"tokens", speed.tokens}, {"seconds", speed.seconds}};
        }
    }
}

OrderedJson encodeFields(const Turn& turn, int parent) {
    OrderedJson json{{"id", turn.id},
                     {"parent", parent == BranchTree::root ? OrderedJson() : OrderedJson(parent)},
                     {"role", turn.role == Turn::Role::User ? "user" : "assistant"},
                     {"content", turn.text}};
    if (turn.isPlain) {
        json["plain"] = true;
    }
    for (const auto& [name, value] : turn.variables) {
        json["variables"][name] = value;
    }
    if (turn.isGiven()) {
        json["role"] = turn.givenRole;
        json["given"] = true;
        if (!turn.givenFields.empty()) {
            json["fields"] = turn.givenFields;
        }
    } else if (turn.role == Turn::Role::Assistant) {
        addAnswerFields(json, turn);
    }
    return json;
}

// Returns null if the answer has no tokens, or lacks the record of one.
OrderedJson encodeAnswerTokens(const Turn& turn) {
    const std::vector<AnswerToken>& tokens = turn.tokens;
    if (tokens.empty() || !std::ranges::all_of(tokens, [](const AnswerToken& token) {
            return token.record && token.record->generated;
        })) {
        return {};
    }
    const auto size = static_cast<int>(turn.text.size());
    int byte = std::min(tokens.front().begin, size);
    const StepRecord& first = turn.firstStep ? *turn.firstStep : *tokens.front().record;
    OrderedJson json{
        {"prompt_tokens", first.promptTokens}, {"cached_tokens", first.cachedTokens}, {"first_byte", byte}};
    std::vector<const StepRecord*> steps;
    steps.reserve(tokens.size());
    for (const AnswerToken& token : tokens) {
        if (token.record->generated->isForced) {
            json["forced"].push_back(steps.size());
        }
        steps.push_back(token.record.get());
    }
    json["labels"] = jsonListOf(steps, [](const auto& step) { return step->generated->chosen.label; });
    json["ids"] = jsonListOf(steps, [](const auto& step) { return step->generated->chosen.id; });
    json["bytes"] = jsonListOf(tokens, [&](const AnswerToken& token) {
        const int begin = std::exchange(byte, std::clamp(token.end, byte, size));
        return byte - begin;
    });
    json["positions"] = jsonListOf(steps, &StepRecord::position);
    json["probs"] =
        jsonListOf(steps, [](const auto& step) { return shortestNumber(step->generated->chosen.probability); });
    json["logits"] = jsonListOf(steps, [](const auto& step) { return shortestNumber(step->generated->chosen.logit); });
    json["entropies"] = jsonListOf(steps, [](const auto& step) { return shortestNumber(step->generated->entropy); });
    json["microseconds"] =
        jsonListOf(steps, [](const auto& step) { return std::lround(std::clamp(step->seconds * 1e6, 0.0, 2e9)); });
    return json;
}

// A reader of version 1 refuses the null and the -1 that stand for what a remote engine did not tell.
bool needsVersionTwo(const OrderedJson& message) {
    const auto holdsUntold = [](const OrderedJson& values, const OrderedJson& untold) {
        return std::find(values.begin(), values.end(), untold) != values.end();  // a lone number is a list of one
    };
    const OrderedJson& tokens = member(message, "tokens");
    return message.contains("given") || message.contains("variables") || message.contains("tool_calls") ||
           std::ranges::any_of(std::array{"prompt_tokens", "cached_tokens", "ids", "positions"},
                               [&](const char* key) { return holdsUntold(member(tokens, key), noValue); }) ||
           std::ranges::any_of(std::array{"probs", "logits", "entropies"},
                               [&](const char* key) { return holdsUntold(member(tokens, key), nullptr); });
}

std::string encodePrompt(const PromptLayout& prompt, int id, std::optional<int> base) {
    const std::vector<PromptToken>& tokens = prompt.ownTokens;
    OrderedJson json{{"id", id},
                     {"fingerprint", prompt.model},
                     {"base", orNull(base)},
                     {"shared_tokens", prompt.sharedTokens},
                     {"dropped_messages", prompt.droppedMessages},
                     {"first_answer_token", prompt.firstAnswerToken},
                     {"dropped_answer_tokens", prompt.droppedAnswerTokens},
                     {"special", OrderedJson::array()}};
    for (std::size_t index = 0; index < tokens.size(); ++index) {
        if (tokens[index].isSpecial) {
            json["special"].push_back(index);
        }
    }
    json["labels"] = jsonListOf(tokens, &PromptToken::label);
    if (prompt.hasThinkingTokens) {
        json["thinking_tokens"] = true;
    }
    json["ids"] = jsonListOf(tokens, &PromptToken::id);
    json["sources"] = jsonListOf(tokens, &PromptToken::message);
    json["begins"] = jsonListOf(tokens, &PromptToken::begin);
    json["ends"] = jsonListOf(tokens, &PromptToken::end);
    return compactJson(json);
}

}  // namespace

std::string formatTimestamp(Timestamp time) {
    const auto midnight = std::chrono::floor<std::chrono::days>(time);
    const std::chrono::year_month_day date(midnight);
    const std::chrono::hh_mm_ss clock(time - midnight);
    return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z", static_cast<int>(date.year()),
                       static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()), clock.hours().count(),
                       clock.minutes().count(), clock.seconds().count(), clock.subseconds().count());
}

ConversationEncoder::Change ConversationEncoder::update(const ConversationContent& content) {
    const BranchTree& tree = content.tree;
    bool messagesChanged = std::erase_if(messages_, [&](const auto& known) { return !tree.contains(known.first); }) > 0;
    for (const Turn& turn : content.turns) {
        OrderedJson json = encodeFields(turn, tree.parentOf(turn.id));
        for (const SharedPromptLayout& prompt : turn.prompts) {
            json["prompts"].push_back(addPrompt(prompt));
        }
        if (OrderedJson tokens = encodeAnswerTokens(turn); !tokens.is_null()) {
            json["tokens"] = std::move(tokens);
        }
        if (EncodedMessage& known = messages_[turn.id]; !known.json || *known.json != json) {
            known = {std::make_shared<const OrderedJson>(std::move(json)), turn.tokens.size(), turn.prompts};
            messagesChanged = true;
        }
    }
    fitWithinLimits();
    std::vector<int> shown = tree.ids();
    std::erase_if(shown, [&](int id) { return tree.siblingsOf(id).size() == 1 || !tree.isChosen(id); });
    const bool branchChanged = std::exchange(shown_, compactJson(shown)) != shown_;
    const bool settingsChanged = std::exchange(settings_, encodeSettings(content)) != settings_;
    hasPenalties_ = content.answer.adjustments.presencePenalty || content.answer.adjustments.frequencyPenalty;
    const bool draftChanged = std::exchange(draft_, content.draft) != draft_;
    const std::size_t knownCaptures = captures_.size();
    captures_.insert(content.captures.begin(), content.captures.end());
    if (messagesChanged || settingsChanged || draftChanged || captures_.size() > knownCaptures) {
        return messagesChanged ? Change::Messages : Change::Settings;
    }
    return branchChanged ? Change::ShownBranch : Change::None;
}

// Returns the prompt's id. Its bases are added first, so that each has a lower id than the prompts that build on it.
int ConversationEncoder::addPrompt(const SharedPromptLayout& prompt) {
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
    return prompts_.at(prompt).id;
}

// Admits all of the message's prompts with their bases, or none of them if they do not fit.
bool ConversationEncoder::admitPrompts(const EncodedMessage& message, std::size_t& valuesLeft) {
    std::map<int, SharedPromptLayout> needed;
    std::size_t values = 0;
    for (const SharedPromptLayout& prompt : message.prompts) {
        for (SharedPromptLayout link = prompt; link && values <= valuesLeft; link = link->base) {
            const int id = prompts_.at(link).id;
            if (admittedPrompts_.contains(id) || !needed.emplace(id, link).second) {
                break;
            }
            values += valuesForPrompts / mostSavedPrompts + valuesPerPromptToken * link->ownTokens.size();
        }
    }
    if (message.prompts.empty() || values > valuesLeft) {
        return false;
    }
    valuesLeft -= values;
    admittedPrompts_.merge(needed);
    return true;
}

// Gives the room in the file to the newest answers first, and encodes each message that is new or whose share changed.
void ConversationEncoder::fitWithinLimits() {
    admittedPrompts_.clear();
    std::size_t tokenValuesLeft = valuesForTokens;
    std::size_t promptValuesLeft = valuesForPrompts;
    for (auto newest = messages_.rbegin(); newest != messages_.rend(); ++newest) {
        EncodedMessage& message = newest->second;
        const std::size_t values = valuesPerAnswerToken * (message.tokenCount + 2) + message.prompts.size();
        const bool withTokens = message.json->contains("tokens") && values <= tokenValuesLeft;
        tokenValuesLeft -= withTokens ? values : 0;
        const bool withPrompts = (withTokens || message.tokenCount == 0) && admitPrompts(message, promptValuesLeft);
        if (message.line.empty() || withTokens != message.withTokens || withPrompts != message.withPrompts) {
            OrderedJson kept;
            for (const auto& [key, value] : message.json->items()) {
                if ((withTokens || key != "tokens") && (withPrompts || key != "prompts")) {
                    kept[key] = value;
                }
            }
            message.line = compactJson(kept);
            message.withTokens = withTokens;
            message.withPrompts = withPrompts;
        }
    }
}

// The file has a line for each message and each prompt, so that it can be searched and compared as text.
std::string ConversationEncoder::encode(const ConversationHeading& heading) const {
    if (messages_.size() > mostSavedMessages) {
        throw Error("A conversation's file holds at most {} messages. Start a new chat.", mostSavedMessages);
    }
    const bool isOfVersionOne = !hasPenalties_ && std::ranges::none_of(messages_, [](const auto& known) {
        return needsVersionTwo(*known.second.json);
    });
    std::string json = fmt::format(
        "{{\"format\":\"{}\",\"version\":{},\n\"title\":{},\"created\":\"{}\",\"updated\":\"{}\",\n\"settings\":{},\n"
        "\"shown\":{},\n\"messages\":[",
        conversationFormat, isOfVersionOne ? 1 : conversationVersion, compactJson(heading.title),
        formatTimestamp(heading.created), formatTimestamp(heading.updated), settings_, shown_);
    const auto addLine = [&json](const std::string& line) { json.append(json.back() == '[' ? "\n" : ",\n") += line; };
    for (const auto& [id, message] : messages_) {
        addLine(message.line);
    }
    json += "],\n\"prompts\":[";
    for (const auto& [id, prompt] : admittedPrompts_) {
        addLine(prompts_.at(prompt).json);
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
        texts.emplace_back(message.json->at("content").get_ref<const std::string&>());
    }
    if (!draft_.empty()) {
        texts.emplace_back(draft_);
    }
    return texts;
}

}  // namespace kvscope
