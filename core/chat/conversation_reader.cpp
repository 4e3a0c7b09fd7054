// The reading half of conversation_format.h.
#include "chat/conversation_format.h"

#include "chat/conversation_prompt.h"
#include "error.h"
#include "plain_text.h"
#include "support/json_section.h"
#include "text_encoding.h"
#include "utf8.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>
#include <numeric>
#include <regex>

namespace kvscope {
namespace {

constexpr int largestSavedId = 1 << 30;
constexpr int largestSavedWhole = std::numeric_limits<int>::max();
constexpr int longestSavedContext = 1 << 25;
constexpr double largestSavedFloat = std::numeric_limits<float>::max();
constexpr int requiredWhole = std::numeric_limits<int>::min();

std::optional<std::uint64_t> savedSeed(const JsonSection& json) {
    const Json* seed = json.find("seed");
    if (seed != nullptr && !seed->is_number_unsigned()) {
        json.refuse("seed", "a whole number from 0 up");
    }
    return seed != nullptr ? std::optional(seed->get<std::uint64_t>()) : std::nullopt;
}

// Reads an ISO 8601 date with an optional time of day. A time without a zone is taken as UTC.
Timestamp savedTime(const JsonSection& json, const char* key) {
    static const std::regex form(R"((\d{4})-(\d\d)-(\d\d)(?:[T ]([01]\d|2[0-4]):([0-5]\d))"
                                 R"((?::([0-5]\d)(?:[.,](\d{1,3})\d{0,9})?)?(?:Z|([+-])(\d\d):?(\d\d)?)?)?)",
                                 std::regex::icase);
    const std::string text = json.text(key);
    if (std::smatch parts; std::regex_match(text, parts, form)) {
        namespace chrono = std::chrono;
        const auto number = [&](int part) { return std::stoi('0' + parts.str(part)); };
        const chrono::year_month_day date = chrono::year(number(1)) / number(2) / number(3);
        const chrono::minutes zone((parts[8] == "-" ? -1 : 1) * (60 * number(9) + number(10)));
        if (date.ok() && number(1) > 0 && number(1) < 9999) {  // in UTC, the year must still have four digits
            return chrono::sys_days(date) + chrono::hours(number(4)) + chrono::minutes(number(5)) - zone +
                   chrono::seconds(number(6)) + chrono::milliseconds(std::stoi((parts.str(7) + "000").substr(0, 3)));
        }
    }
    json.refuse(key, "a time such as \"2026-03-01T09:30:00Z\"");
}

Constraint::Kind savedConstraintKind(const JsonSection& json, const char* key) {
    for (const Constraint::Kind kind : {Constraint::Kind::JsonSchema, Constraint::Kind::Regex}) {
        if (json.text(key) == nameInFile(kind)) {
            return kind;
        }
    }
    json.refuse(key, R"("json_schema" or "regex")");
}

std::vector<std::string> savedTexts(const JsonSection& json, const char* key) {
    const Json* list = json.find(key);
    if (list != nullptr && !(list->is_array() && std::all_of(list->begin(), list->end(),
                                                             [](const Json& item) { return item.is_string(); }))) {
        json.refuse(key, "a list of strings");
    }
    return list != nullptr ? list->get<std::vector<std::string>>() : std::vector<std::string>();
}

std::vector<int> wholeColumn(const JsonSection& json, const char* key, std::size_t size, int least, int most) {
    std::vector<int> column = json.wholes(key, least, most);
    if (column.size() != size) {
        json.refuse(key, fmt::format("a number for each of the {} labels", size));
    }
    return column;
}

std::vector<float> floatColumn(const JsonSection& json, const char* key, std::size_t size, double least, double most) {
    const Json* list = json.find(key);
    const auto fits = [&](const Json& item) {
        return item.is_null() || (item.is_number() && item.get<double>() >= least && item.get<double>() <= most);
    };
    if (list == nullptr || !list->is_array() || list->size() != size ||
        !std::all_of(list->begin(), list->end(), fits)) {
        json.refuse(key, fmt::format("a number from {:g} to {:g} for each of the {} labels", least, most, size));
    }
    std::vector<float> column(size);
    std::transform(list->begin(), list->end(), column.begin(), [](const Json& item) {
        return item.is_null() ? std::numeric_limits<float>::quiet_NaN() : item.get<float>();
    });
    return column;
}

void readSavedSettings(const JsonSection& json, ConversationContent& content) {
    content.systemPrompt = json.text("system_prompt");
    content.answer.sampling = {.temperature = json.optionalFloat("temperature", 0, largestSavedFloat),
                               .topK = json.optionalWhole("top_k", 0, largestSavedWhole),
                               .topP = json.optionalFloat("top_p", 0, 1),
                               .minP = json.optionalFloat("min_p", 0, 1),
                               .repeatPenalty = json.optionalFloat("repeat_penalty", 1e-45, largestSavedFloat),
                               .seed = savedSeed(json)};
    content.answer.adjustments = {.presencePenalty = json.optionalFloat("presence_penalty", -2, 2),
                                  .frequencyPenalty = json.optionalFloat("frequency_penalty", -2, 2)};
    content.answer.maxTokens = json.optionalWhole("max_tokens", 0, largestSavedWhole);
    if (const auto constraint = json.section("constraint")) {
        const Constraint::Kind kind = savedConstraintKind(*constraint, "kind");
        content.answer.constraint = {.kind = kind,
                                     .text = constraint->text("text"),
                                     .source =
                                         kind == Constraint::Kind::Regex ? "The regular expression" : "The schema"};
    }
}

Throughput savedThroughput(const JsonSection& json, const char* key) {
    const auto speed = json.section(key);
    return speed ? Throughput{speed->whole("tokens", 0, 0, largestSavedId), speed->number("seconds", 0, 0, 1e12)}
                 : Throughput{};
}

// Calls that lie outside the text are left out, since the text was edited by hand.
std::vector<ToolCall> savedToolCalls(const JsonSection& json, const std::string& text) {
    std::vector<ToolCall> calls;
    for (const JsonSection& call : json.sections("tool_calls", mostSavedToolCalls)) {
        const int begin = call.whole("begin", requiredWhole, calls.empty() ? 0 : calls.back().begin, largestSavedId);
        const int end = call.whole("end", requiredWhole, begin, largestSavedId);
        if (end > std::ssize(text) || continuesCharacter(text[begin]) || continuesCharacter(text[end])) {
            return {};
        }
        calls.push_back({.id = call.text("id"),
                         .name = call.text("name"),
                         .arguments = call.text("arguments"),
                         .begin = begin,
                         .end = end,
                         .isComplete = call.flag("complete", true)});
    }
    return calls;
}

void readAnswerFields(const JsonSection& json, Turn& turn) {
    turn.isInterrupted = json.text("finish") == "interrupted";
    // A later version may add finish reasons. An unknown reason, like an interruption, is read as Cancelled.
    turn.finish = enumNamed<Finish>(finishNames, json.text("finish", "eos")).value_or(Finish::Cancelled);
    turn.modelName = json.text("model");
    turn.contextTokens = json.whole("context_tokens", 0, 0, longestSavedContext);
    turn.isEdited = json.flag("edited", false);
    turn.seed = savedSeed(json);
    if (json.find("constraint") != nullptr) {
        turn.constraint = savedConstraintKind(json, "constraint");
        turn.incomplete = json.flag("incomplete", false);
    }
    if (const auto fault = json.section("fault")) {
        if (const auto kind = faultKindNamed(fault->text("kind"))) {
            turn.fault = Fault{.kind = *kind, .message = fault->text("message"), .remedy = fault->text("remedy")};
        } else {
            turn.finish = Finish::Error;
            turn.error = fault->text("message") + ' ' + fault->text("remedy");
        }
    }
    if (json.find("error") != nullptr) {
        turn.error = json.text("error");
    }
    turn.notices = savedTexts(json, "notices");
    turn.toolCalls = savedToolCalls(json, turn.text);
    turn.reading = savedThroughput(json, "reading");
    turn.writing = savedThroughput(json, "writing");
}

// Returns false if the tokens do not add up to the text, which means that the text was edited by hand.
bool readAnswerTokens(const JsonSection& json, Turn& turn) {
    std::vector<std::string> labels = savedTexts(json, "labels");
    const std::size_t count = labels.size();
    const auto ids = wholeColumn(json, "ids", count, noValue, largestSavedWhole);
    const auto bytes = wholeColumn(json, "bytes", count, 0, largestSavedId);
    const auto positions = wholeColumn(json, "positions", count, noValue, longestSavedContext);
    const auto microseconds = wholeColumn(json, "microseconds", count, 0, largestSavedWhole);
    const auto probabilities = floatColumn(json, "probs", count, 0, 1.001);
    const auto logits = floatColumn(json, "logits", count, -largestSavedFloat, largestSavedFloat);
    const auto entropies = floatColumn(json, "entropies", count, -1, 1000);
    std::vector<int> forced = json.wholes("forced", 0, static_cast<int>(count) - 1);
    std::ranges::sort(forced);
    const int promptTokens = json.whole("prompt_tokens", requiredWhole, noValue, longestSavedContext);
    const int cachedTokens = json.whole("cached_tokens", 0, noValue, longestSavedContext);
    int byte = json.whole("first_byte", 0, 0, largestSavedId);
    if (std::accumulate(bytes.begin(), bytes.end(), std::int64_t{byte}) != std::ssize(turn.text)) {
        return false;
    }
    for (int step = 0; step < std::ssize(labels); ++step) {
        const auto record = std::make_shared<StepRecord>();
        record->position = positions[step];
        record->fedTokens = 1;
        record->promptTokens = std::min(promptTokens, positions[step] + 1);
        record->cachedTokens = std::min(cachedTokens, record->promptTokens);
        record->seconds = microseconds[step] / 1e6;
        record->generated = {.step = step,
                             .chosen = {.id = ids[step],
                                        .label = std::move(labels[step]),
                                        .logit = logits[step],
                                        .probability = probabilities[step]},
                             .entropy = entropies[step],
                             .text = turn.text.substr(byte, bytes[step]),
                             .isForced = std::ranges::binary_search(forced, step)};
        turn.tokens.push_back({.begin = byte, .end = byte + bytes[step], .record = record});
        byte += bytes[step];
        turn.firstStep = turn.firstStep ? turn.firstStep : record;
        turn.latestStep = record;
    }
    return true;
}

class SavedPrompts {
public:
    explicit SavedPrompts(const JsonSection& file) {
        for (const JsonSection& json : file.sections("prompts", mostSavedPrompts)) {
            const int id =
                json.whole("id", requiredWhole, byId_.empty() ? 1 : byId_.rbegin()->first + 1, largestSavedId);
            auto prompt = std::make_shared<const PromptLayout>(read(json));
            byId_.emplace(id, std::move(prompt));
        }
    }

    // `lengths` has the length of each text on the path to the answer, ending with the answer's own. If a prompt points
    // outside those texts, one was edited by hand, and no prompts are returned.
    std::vector<SharedPromptLayout> of(const JsonSection& json, const Turn& answer, std::span<const int> lengths) {
        std::vector<SharedPromptLayout> prompts;
        for (const int id : json.wholes("prompts", 1, largestSavedId)) {
            const SharedPromptLayout& prompt = named(json, "prompts", id);
            const int earliest = prompts.empty() ? 0 : prompts.back()->firstAnswerToken;
            const int latest = prompts.empty() ? 0 : static_cast<int>(answer.tokens.size());
            if (prompt->firstAnswerToken < earliest || prompt->firstAnswerToken > latest || !fits(*prompt, lengths)) {
                return {};
            }
            prompts.push_back(prompt);
        }
        return prompts;
    }

private:
    const SharedPromptLayout& named(const JsonSection& json, const char* key, int id) const {
        const auto found = byId_.find(id);
        if (found == byId_.end()) {
            json.refuse(key, "the id of an earlier prompt in the file's list of them");
        }
        return found->second;
    }

    PromptLayout read(const JsonSection& json) const {
        PromptLayout prompt;
        if (const auto base = json.optionalWhole("base", 1, largestSavedId)) {
            prompt.base = named(json, "base", *base);
        }
        prompt.sharedTokens = json.whole("shared_tokens", 0, 0, prompt.base ? prompt.base->size() : 0);
        prompt.model = json.text("fingerprint");
        prompt.droppedMessages = json.whole("dropped_messages", 0, 0, largestSavedId);
        prompt.firstAnswerToken = json.whole("first_answer_token", 0, 0, largestSavedId);
        prompt.droppedAnswerTokens = json.whole("dropped_answer_tokens", 0, 0, prompt.firstAnswerToken);
        prompt.hasThinkingTokens = json.flag("thinking_tokens", false);
        std::vector<std::string> labels = savedTexts(json, "labels");
        const auto ids = wholeColumn(json, "ids", labels.size(), 0, largestSavedWhole);
        const auto sources = wholeColumn(json, "sources", labels.size(), PromptToken::fromSystemPrompt, largestSavedId);
        const auto begins = wholeColumn(json, "begins", labels.size(), 0, largestSavedId);
        const auto ends = wholeColumn(json, "ends", labels.size(), 0, largestSavedId);
        for (std::size_t index = 0; index < labels.size(); ++index) {
            prompt.ownTokens.push_back({.id = ids[index],
                                        .label = std::move(labels[index]),
                                        .message = sources[index],
                                        .begin = begins[index],
                                        .end = std::max(begins[index], ends[index])});
        }
        for (const int index : json.wholes("special", 0, static_cast<int>(labels.size()) - 1)) {
            prompt.ownTokens[index].isSpecial = true;
        }
        return prompt;
    }

    bool fits(const PromptLayout& prompt, std::span<const int> lengths) {
        checksLeft_ -= prompt.size() + std::ssize(byId_);
        if (checksLeft_ < 0 || prompt.size() == 0 || prompt.droppedMessages >= std::ssize(lengths)) {
            return false;
        }
        for (const std::span<const PromptToken> run : prompt.runs()) {
            for (const PromptToken& token : run) {
                if (token.message >= 0 &&
                    (token.message >= std::ssize(lengths) || token.end > lengths[token.message])) {
                    return false;
                }
            }
        }
        return true;
    }

    std::map<int, SharedPromptLayout> byId_;
    std::int64_t checksLeft_ = 1 << 30;  // a short file can name a long prompt any number of times
};

const Turn& savedTurn(const ConversationContent& content, int id) {
    return *std::ranges::lower_bound(content.turns, id, {}, &Turn::id);
}

TemplateVariables savedVariables(const JsonSection& json) {
    const Json* object = json.find("variables");
    if (object != nullptr && !(object->is_object() && std::all_of(object->begin(), object->end(),
                                                                  [](const Json& item) { return item.is_string(); }))) {
        json.refuse("variables", "an object of strings");
    }
    return object != nullptr ? object->get<TemplateVariables>() : TemplateVariables();
}

Turn savedGivenTurn(const JsonSection& json) {
    Message message{.role = json.text("role"), .content = json.text("content"), .otherFields = json.text("fields")};
    if (message.role.empty()) {
        json.refuse("role", "the name of a role");
    }
    try {
        if (message.otherFields.empty() || parseJson(message.otherFields, "fields").is_object()) {
            return givenTurnOf(std::move(message));
        }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the refusal below names the file and the message
    }
    json.refuse("fields", "a string that holds a JSON object");
}

// `before` is the turn's parent, or null. After a given message of the assistant's, either side may speak.
Turn savedOwnTurn(const JsonSection& json, const Turn* before, ReadDepth depth) {
    const bool isAnswer = before != nullptr &&
                          (before->role == Turn::Role::User || (before->isGiven() && json.text("role") == "assistant"));
    if (json.text("role") != (isAnswer ? "assistant" : "user")) {
        json.refuse("role", isAnswer ? R"("assistant" after a question)" : R"("user" here)");
    }
    Turn turn;
    turn.role = isAnswer ? Turn::Role::Assistant : Turn::Role::User;
    turn.text = json.text("content");
    turn.isPlain = json.flag("plain", false);
    if (isAnswer) {
        try {
            readAnswerFields(json, turn);
        } catch (const Error&) {
            if (depth != ReadDepth::Text) {
                throw;
            }
        }
    }
    return turn;
}

void readSavedMessage(const JsonSection& json, ReadDepth depth, ConversationContent& content) {
    const int id = json.whole("id", requiredWhole, content.tree.nextId(), largestSavedId);
    const int parent = json.whole("parent", BranchTree::root, 0, largestSavedId);
    if (parent != BranchTree::root && !content.tree.contains(parent)) {
        json.refuse("parent", "the id of an earlier message, or null");
    }
    if (json.find("content") == nullptr) {
        json.refuse("content", "a string");
    }
    const Turn* before = parent != BranchTree::root ? &savedTurn(content, parent) : nullptr;
    Turn turn = json.flag("given", false) ? savedGivenTurn(json) : savedOwnTurn(json, before, depth);
    turn.id = id;
    turn.variables = savedVariables(json);
    content.tree.add(turn.id, parent);
    content.turns.push_back(std::move(turn));
}

void readTokensOfAnswers(const JsonSection& file, std::span<const JsonSection> messages, ConversationContent& content) {
    SavedPrompts prompts(file);
    for (std::size_t index = 0; index < messages.size(); ++index) {
        const JsonSection& json = messages[index];
        Turn& turn = content.turns[index];
        if (turn.role == Turn::Role::User || turn.isGiven()) {
            continue;
        }
        if (const auto tokens = json.section("tokens"); tokens && !readAnswerTokens(*tokens, turn)) {
            turn.isEdited = true;
            turn.toolCalls.clear();
        } else if (json.find("prompts") != nullptr) {
            std::vector<int> lengths;
            for (int id = turn.id; id != BranchTree::root; id = content.tree.parentOf(id)) {
                lengths.push_back(static_cast<int>(savedTurn(content, id).text.size()));
            }
            std::ranges::reverse(lengths);
            turn.prompts = prompts.of(json, turn, lengths);
        }
    }
}

}  // namespace

SavedConversation readConversation(std::string bytes, const std::string& source, ReadDepth depth) {
    const Json json = parseJson(decodeText(std::move(bytes), source), source);
    const JsonSection file(json, source);
    if (file.text("format") != conversationFormat) {
        file.refuse("format", fmt::format("\"{}\"", conversationFormat));
    }
    if (const int version = file.whole("version", requiredWhole, 1, largestSavedWhole); version > conversationVersion) {
        throw NewerConversation(
            "{} has version {} of the format, and this KVScope reads up to version {}. Update KVScope "
            "to open it.",
            source, version, conversationVersion);
    }
    SavedConversation saved;
    saved.heading = {file.text("title"), savedTime(file, "created"), savedTime(file, "updated")};
    ConversationContent& content = saved.content;
    if (const auto settings = file.section("settings")) {
        readSavedSettings(*settings, content);
    }
    const std::vector<JsonSection> messages = file.sections("messages", mostSavedMessages);
    content.draft = file.text("draft");
    std::ranges::move(savedTexts(file, "captures"), std::inserter(content.captures, content.captures.end()));
    if (messages.empty() && content.draft.empty()) {
        file.refuse("messages", "at least a question and its answer, unless there is a draft");
    }
    for (const JsonSection& message : messages) {
        readSavedMessage(message, depth, content);
    }
    for (std::size_t index = 0; index < messages.size(); ++index) {
        if (const Turn& turn = content.turns[index]; turn.role == Turn::Role::User && content.tree.isLeaf(turn.id)) {
            messages[index].refuse("role", "an answer to this question, if only an empty one");
        }
    }
    for (const int id : file.wholes("shown", 1, largestSavedId)) {
        if (!content.tree.contains(id)) {
            file.refuse("shown", "a list of messages' ids");
        }
        content.tree.choose(id);
    }
    if (depth == ReadDepth::Tokens) {
        readTokensOfAnswers(file, messages, content);
    }
    return saved;
}

}  // namespace kvscope
