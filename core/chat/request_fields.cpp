#include "chat/request_fields.h"

namespace kvscope {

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
    constexpr std::size_t mostKeys = 1000;  // each is compared with all before it
    for (const auto& [key, value] : object.items()) {
        // OpenAI's batches and its Python client, Anthropic's batches, and Ollama.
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

}  // namespace kvscope
