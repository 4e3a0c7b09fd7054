#include "chat/request_fields.h"

#include "text/chat/message_json.h"

#include <array>

namespace kvscope {
namespace {

struct MissingSetting {
    const char* key;
    const char* neutral = "null";  // as JSON; an empty list, object or string is neutral too
};

// Settings of OpenAI's API, vLLM, llama.cpp, Ollama and Transformers that would change the answer.
constexpr auto missingSettings = std::to_array<MissingSetting>({{"n", "1"},
                                                                {"best_of", "1"},
                                                                {"num_beams", "1"},
                                                                {"num_return_sequences", "1"},
                                                                {"use_beam_search", "false"},
                                                                {"presence_penalty", "0"},
                                                                {"frequency_penalty", "0"},
                                                                {"no_repeat_ngram_size", "0"},
                                                                {"repeat_last_n", "-1"},
                                                                {"dry_multiplier", "0"},
                                                                {"typical_p", "1"},
                                                                {"mirostat", "0"},
                                                                {"xtc_probability", "0"},
                                                                {"dynatemp_range", "0"},
                                                                {"min_tokens", "0"},
                                                                {"min_new_tokens", "0"},
                                                                {"logit_bias"},
                                                                {"bad_words"},
                                                                {"allowed_token_ids"},
                                                                {"stop_token_ids"},
                                                                {"include_stop_str_in_output", "false"},
                                                                {"skip_special_tokens", "true"},
                                                                {"truncate_prompt_tokens"},
                                                                {"echo", "false"},
                                                                {"suffix"},
                                                                {"grammar"},
                                                                {"guided_grammar"},
                                                                {"guided_choice"},
                                                                {"structured_outputs"},
                                                                {"chat_template"},
                                                                {"modalities", R"(["text"])"},
                                                                {"audio"},
                                                                {"images"},
                                                                {"verbosity", R"("medium")"},
                                                                {"web_search_options"},
                                                                {"previous_response_id"}});

void refuseMissingSettings(RequestFields& fields) {
    for (const auto& [key, neutral] : missingSettings) {
        const auto field = fields.take({key});
        if (field && !field->value.empty() && !isEmptyString(field->value) &&
            field->value != OrderedJson::parse(neutral)) {
            throw Error("{}: {} is {:.40}, which KVScope cannot apply. Remove it, or set it to {}.", field->source, key,
                        field->value.dump(-1, ' ', true), neutral);
        }
    }
}

// Some engines write -1 for "none".
template <typename Number>
std::optional<Number> countOrNone(const std::optional<RequestField>& field) {
    const bool isNone = !field || (field->value.is_number() && field->value.get<double>() == -1);
    return isNone ? std::nullopt : std::optional(field->wholeNumber<Number>(0));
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
    sampling.seed = countOrNone<std::uint64_t>(fields.take({"seed"}));
    return sampling;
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
    if (const auto field = fields.take({"response_format"})) {
        add(constraintOfFormat(*field));
    }
    // `text` (OpenAI's Responses) and `format` (Ollama) are also common column names, so their shape is checked first.
    if (member(fields.peek("text"), "format").is_object()) {
        RequestField field = fields.take({"text"}).value();
        add(constraintOfFormat({field.source, "text.format", std::move(field.value["format"])}));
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

RequestFields::RequestFields(OrderedJson object, std::string_view source) : source_(source) {
    addAll(object);
}

void RequestFields::addAll(OrderedJson& object) {
    constexpr std::size_t mostKeys = 1000;  // each key is compared with all earlier ones
    for (const auto& [key, value] : object.items()) {
        // These wrappers come from OpenAI's batches and its Python client, Anthropic's batches, and Ollama.
        if (value.is_object() && (key == "body" || key == "extra_body" || key == "params" || key == "options")) {
            addAll(value);
        } else if (value.is_null()) {
            continue;
        } else if (fields_.contains(key) && fields_[key] != value && key != "id") {
            throw Error("{} gives {:.60} twice, with different values. Keep one of them.", source_, key);
        } else if (fields_.size() == mostKeys) {
            throw Error("{} has more than {} keys. Check that it is the right file.", source_, mostKeys);
        } else {
            fields_[key] = std::move(value);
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
    refuseMissingSettings(fields);
    AnswerOptions options{.sampling = takeSampling(fields), .constraint = takeConstraint(fields)};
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
