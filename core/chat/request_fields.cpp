#include "chat/request_fields.h"

#include "plain_text.h"
#include "text/chat/message_json.h"

#include <algorithm>
#include <array>
#include <functional>

namespace kvscope {
namespace {

// Settings of OpenAI's API, vLLM, SGLang, llama.cpp, Ollama and Transformers.
constexpr auto missingSettings = std::to_array<MissingSetting>({
    {"n", "1"},
    {"best_of", "1"},
    {"num_beams", "1"},
    {"num_return_sequences", "1"},
    {"use_beam_search", "false"},
    {"no_repeat_ngram_size", "0"},
    {"repeat_last_n", "-1"},
    {"dry_multiplier", "0"},
    {"typical_p", "1"},
    {"typ_p", "1"},
    {"tfs_z", "1"},
    {"top_a", "0"},
    {"top_n_sigma", "-1"},
    {"epsilon_cutoff", "0"},
    {"eta_cutoff", "0"},
    {"penalty_alpha", "0"},
    {"guidance_scale", "1"},
    {"mirostat", "0"},
    {"xtc_probability", "0"},
    {"dynatemp_range", "0"},
    {"adaptive_target", "-1"},
    {"samplers"},
    {"min_keep", "0"},
    {"min_tokens", "0"},
    {"min_new_tokens", "0"},
    {"bad_words"},
    {"bad_words_ids"},
    {"suppress_tokens"},
    {"sequence_bias"},
    {"allowed_token_ids"},
    {"stop_token_ids"},
    {"stop_regex"},
    {"logits_processors"},
    {"repetition_detection"},
    {"include_stop_str_in_output", "false"},
    {"skip_special_tokens", "true"},
    {"truncate_prompt_tokens"},
    {"thinking_token_budget", "-1"},
    {"thinking_budget_tokens", "-1"},
    {"reasoning_budget_tokens", "-1"},
    {"echo", "false"},
    {"suffix"},
    {"grammar"},
    {"ebnf"},
    {"guided_grammar"},
    {"guided_choice"},
    {"guided_whitespace_pattern"},
    {"structural_tag"},
    {"structured_outputs"},
    {"chat_template"},
    {"prompt_embeds"},
    {"modalities", R"(["text"])"},
    {"audio"},
    {"images"},
    {"verbosity", R"("medium")"},
    {"web_search_options"},
    {"previous_response_id"},
});

// Some engines write -1 for "none".
template <typename Number>
std::optional<Number> countOrNone(const std::optional<RequestField>& field) {
    const bool isNone = !field || (field->value.is_number() && field->value.get<double>() == -1);
    return isNone ? std::nullopt : std::optional(field->wholeNumber<Number>(0));
}

// OpenAI's seeds are signed. A negative one other than -1 stands for the unsigned one with the same bits.
std::optional<std::uint64_t> seedIn(const RequestField& field) {
    if (field.value.is_number() && field.value.get<double>() < -1) {
        return static_cast<std::uint64_t>(field.wholeNumber(std::numeric_limits<std::int64_t>::min()));
    }
    return countOrNone<std::uint64_t>(field);
}

SamplingOptions takeSampling(RequestFields& fields) {
    constexpr float largest = std::numeric_limits<float>::max();
    SamplingOptions sampling;
    if (const auto field = fields.take({"temperature"})) {
        sampling.temperature = field->number(0, largest, "a number from 0 (greedy) up");
    }
    if (const auto field = fields.take({"do_sample"})) {
        sampling.temperature = field->truth() ? sampling.temperature.value_or(1) : 0;
    }
    if (const auto field = fields.take({"top_k"})) {
        sampling.topK = countOrNone<int>(field).value_or(0);
    }
    if (const auto field = fields.take({"top_p"})) {
        sampling.topP = field->number(0, 1, "from 0 to 1");
    }
    if (const auto field = fields.take({"min_p"})) {
        sampling.minP = field->number(0, 1, "from 0 to 1");
    }
    if (const auto field = fields.take({"repeat_penalty", "repetition_penalty"})) {
        sampling.repeatPenalty = field->number(std::numeric_limits<float>::min(), largest, "above 0 (1 is none)");
    }
    if (const auto field = fields.take({"seed"})) {
        sampling.seed = seedIn(*field);
    }
    return sampling;
}

// OpenAI writes {"50256": -100}, and llama.cpp also takes [[50256, -100]].
std::map<TokenId, float> logitBiasIn(const RequestField& field) {
    constexpr std::size_t mostIds = 1000;
    constexpr std::string_view shape = R"(an object that gives token ids a bias, such as {"15": -100})";
    field.require(field.value.is_structured(), shape);
    field.require(field.value.size() <= mostIds, fmt::format("for at most {} tokens", mostIds));
    std::map<TokenId, float> bias;
    for (const auto& [key, value] : field.value.items()) {
        const bool isPair = field.value.is_array();
        field.require(!isPair || (value.is_array() && value.size() == 2), shape);
        const TokenId id = numberIn<TokenId>(isPair ? value[0].dump() : key).value_or(-1);
        field.require(id >= 0, shape);
        const RequestField entry{field.source, fmt::format("{}[{}]", field.key, id), isPair ? value[1] : value};
        bias[id] = entry.number(-100, 100, "from -100 to 100");
    }
    return bias;
}

LogitAdjustments takeAdjustments(RequestFields& fields) {
    LogitAdjustments adjustments;
    if (const auto field = fields.take({"presence_penalty"})) {
        adjustments.presencePenalty = field->number(-2, 2, "from -2 to 2");
    }
    if (const auto field = fields.take({"frequency_penalty"})) {
        adjustments.frequencyPenalty = field->number(-2, 2, "from -2 to 2");
    }
    if (const auto field = fields.take({"logit_bias"}); field && !isEmptyString(field->value)) {
        adjustments.bias = logitBiasIn(*field);
    }
    return adjustments;
}

std::vector<std::string> stopStringsIn(const RequestField& field) {
    std::vector<std::string> stops;
    for (const OrderedJson& stop : field.value) {  // a string counts as a list of one
        field.require(stop.is_string() && !field.value.is_object(), "a string or a list of strings");
        if (!isEmptyString(stop)) {
            stops.push_back(stop.get<std::string>());
        }
    }
    return stops;
}

Constraint schemaConstraintOf(const OrderedJson& schema, const std::string& key) {
    return {Constraint::Kind::JsonSchema, schema.is_string() ? schema.get<std::string>() : schema.dump(), key};
}

std::optional<Constraint> constraintOfFormat(const RequestField& field) {
    const OrderedJson format = jsonWithin(field.value, field.source);
    const OrderedJson& type = format.is_object() ? member(format, "type") : format;
    if (type == "text") {
        return std::nullopt;
    }
    field.require(type == "json_object" || type == "json_schema", "of the type text, json_object or json_schema");
    const OrderedJson& wrapper = format.contains("json_schema") ? format["json_schema"] : format;
    if (!member(wrapper, "schema").is_null()) {
        return schemaConstraintOf(wrapper["schema"], field.key);
    }
    if (type == "json_object") {
        return schemaConstraintOf({{"type", "object"}}, field.key);
    }
    const bool isBareSchema = &wrapper != &format && !wrapper.is_null() && !wrapper.contains("name");
    field.require(isBareSchema, R"(like {"type": "json_schema", "json_schema": {"schema": {…}}})");
    return schemaConstraintOf(wrapper, field.key);
}

std::optional<Constraint> takeConstraint(RequestFields& fields) {
    std::optional<Constraint> constraint;
    const auto add = [&](std::optional<Constraint> found) {
        if (found && constraint) {
            fields.refuseBoth(constraint->source, found->source);
        }
        if (found) {
            constraint = std::move(found);
        }
    };
    if (const auto field = fields.take({"regex", "guided_regex"})) {
        add(Constraint{Constraint::Kind::Regex, field->text(), field->key});
    }
    if (const auto field = fields.take({"json_schema", "guided_json"})) {
        add(schemaConstraintOf(field->value, field->key));
    }
    if (const auto field = fields.take({"response_format", "output_config.format"})) {
        add(constraintOfFormat(*field));
    }
    // `text` (OpenAI's Responses) and `format` (Ollama) are also common column names, so their shape is checked first.
    if (member(fields.peek("text"), "format").is_object() || fields.peek("text").contains("verbosity")) {
        RequestField field = fields.take({"text"}).value();
        field.takeMember("verbosity").requireNeutral(R"("medium")");
        if (const RequestField format = field.takeMember("format"); !format.value.is_null()) {
            add(constraintOfFormat(format));
        }
    }
    if (fields.peek("format") == "json" || fields.peek("format").is_object()) {
        const OrderedJson format = fields.take({"format"}).value().value;
        add(schemaConstraintOf(format.is_object() ? format : OrderedJson{{"type", "object"}}, "format"));
    }
    return constraint;
}

}  // namespace

std::string RequestField::text() const {
    require(value.is_string(), "a string");
    return value.get<std::string>();
}

bool RequestField::truth() const {
    require(value.is_boolean(), "true or false");
    return value.get<bool>();
}

float RequestField::number(float least, float most, std::string_view expected) const {
    require(value.is_number() && value.get<double>() >= least && value.get<double>() <= most, expected);
    return value.get<float>();
}

OrderedJson RequestField::objects() const {
    OrderedJson list = isEmptyString(value) ? OrderedJson::array() : jsonWithin(value, source);
    require(list.is_array() && std::all_of(list.begin(), list.end(), std::mem_fn(&OrderedJson::is_object)),
            "a list of objects");
    return list;
}

std::vector<TokenId> RequestField::tokenIds() const {
    require(value.is_array(), "a list of ids, such as [1, 2, 3]");
    std::vector<TokenId> ids;
    RequestField entry{source, "an entry of " + key};
    for (const OrderedJson& id : value) {
        entry.value = id;
        ids.push_back(entry.wholeNumber(std::numeric_limits<TokenId>::min()));
    }
    return ids;
}

void RequestField::requireNeutral(const char* neutral) const {
    if (!value.empty() && !isEmptyString(value) && value != OrderedJson::parse(neutral)) {
        throw Error("{}: {} is {:.40}, which KVScope cannot apply. Remove it, or set it to {}.", source, key,
                    value.dump(-1, ' ', true), neutral);
    }
}

RequestField RequestField::takeMember(const char* name) {
    require(value.is_object(), "an object");
    RequestField part{source, key + '.' + name};
    if (value.contains(name)) {
        part.value = std::move(value[name]);
    }
    return part;
}

std::vector<RequestField> RequestField::takeEntries(std::size_t most) {
    require(value.is_array(), "a list");
    if (value.size() > most) {
        throw Error("{}: {} has {} entries, but may have at most {}.", source, key, value.size(), most);
    }
    std::vector<RequestField> entries;
    for (OrderedJson& entry : value) {
        entries.push_back({source, fmt::format("{}[{}]", key, entries.size()), std::move(entry)});
    }
    return entries;
}

RequestFields::RequestFields(OrderedJson object, std::string_view source) : source_(source) {
    fields_.get_ref<OrderedJson::object_t&>().reserve(object.size() + 1);  // it would copy every value to grow
    addAll(object);
}

void RequestFields::addAll(OrderedJson& object) {
    for (const auto& [key, value] : object.items()) {
        // These wrappers come from OpenAI's batches and its Python client, Anthropic's batches, and Ollama.
        if (value.is_object() && (key == "body" || key == "extra_body" || key == "params" || key == "options")) {
            addAll(value);
        } else if (!value.is_null()) {
            add(key, std::move(value));
        }
    }
}

void RequestFields::add(const std::string& key, OrderedJson value) {
    constexpr std::size_t mostKeys = 1000;  // each key is compared with all earlier ones
    if (fields_.contains(key) && fields_[key] != value && key != "id") {
        throw Error("{} gives {:.60} twice, with different values. Keep one of them.", source_, key);
    }
    if (fields_.size() == mostKeys) {
        throw Error("{} has more than {} keys. Check that it is the right file.", source_, mostKeys);
    }
    fields_[key] = std::move(value);
}

void RequestFields::refuse(std::span<const MissingSetting> settings) {
    for (const auto& [key, neutral] : settings) {
        if (const auto field = take({key})) {
            field->requireNeutral(neutral);
        }
    }
}

std::optional<RequestField> RequestFields::take(std::initializer_list<const char*> keys) {
    std::optional<RequestField> field;
    for (const char* key : keys) {
        if (!fields_.contains(key)) {
            continue;
        }
        if (field && field->value != fields_[key]) {
            refuseBoth(field->key, key);
        }
        field = RequestField{source_, key, std::move(fields_[key])};
        fields_.erase(key);
    }
    return field;
}

std::vector<std::string> RequestFields::remainingKeys() const {
    std::vector<std::string> keys;
    for (const auto& entry : fields_.items()) {
        keys.push_back(entry.key());
    }
    return keys;
}

void RequestFields::refuseBoth(std::string_view first, std::string_view second) const {
    throw Error("{} has both {} and {}. Keep one of them.", source_, first, second);
}

AnswerOptions takeAnswerOptions(RequestFields& fields) {
    fields.refuse(missingSettings);
    AnswerOptions options{
        .sampling = takeSampling(fields), .constraint = takeConstraint(fields), .adjustments = takeAdjustments(fields)};
    if (const auto field =
            fields.take({"max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens"})) {
        options.maxTokens = field->wholeNumber<int>(0);
    }
    if (const auto limit = countOrNone<int>(fields.take({"n_predict", "num_predict"}))) {
        options.maxTokens = std::min(*limit, options.maxTokens.value_or(*limit));
    }
    if (const auto field = fields.take({"stop", "stop_sequences"})) {
        options.stopStrings = stopStringsIn(*field);
    }
    if (const auto field = fields.take({"ignore_eos"})) {
        options.ignoreEos = field->truth();
    }
    return options;
}

}  // namespace kvscope
