#include "support/json_section.h"

#include "error.h"

#include <nlohmann/json.hpp>

#include <cmath>

namespace kvscope {
namespace {

bool isWholeIn(double number, int least, int most) {
    return number >= least && number <= most && number == std::floor(number);
}

double numberOf(const Json& value) {
    return value.is_number() ? value.get<double>() : NAN;
}

}  // namespace

JsonSection::JsonSection(const Json& object, std::string source, std::string_view remedy)
    : object_(&object), source_(std::move(source)), remedy_(remedy) {
    if (!object.is_object()) {
        throw Error("{} must be a JSON object, but is of type {}.{}", source_, object.type_name(), remedy_);
    }
}

const Json* JsonSection::find(const char* key) const {
    const auto found = object_->find(key);
    return found == object_->end() || found->is_null() ? nullptr : &*found;
}

bool JsonSection::isNull(const char* key) const {
    return object_->contains(key) && find(key) == nullptr;
}

std::optional<JsonSection> JsonSection::section(const char* key) const {
    return find(key) != nullptr ? std::optional(requiredSection(key)) : std::nullopt;
}

JsonSection JsonSection::requiredSection(const char* key) const {
    const Json* value = find(key);
    if (value == nullptr) {
        refuse(key, "an object");
    }
    return {*value, fmt::format("{}: {}", source_, key), remedy_};
}

std::vector<JsonSection> JsonSection::sections(const char* key, std::size_t most) const {
    std::vector<JsonSection> sections;
    if (const Json* list = find(key)) {
        if (!list->is_array() || list->size() > most) {
            refuse(key, fmt::format("a list of at most {} objects", most));
        }
        for (const Json& element : *list) {
            sections.emplace_back(element, fmt::format("{}: {}[{}]", source_, key, sections.size()), remedy_);
        }
    }
    return sections;
}

std::vector<int> JsonSection::wholes(const char* key, int least, int most) const {
    const Json* list = find(key);
    if (list == nullptr) {
        return {};
    }
    const auto fits = [&](const Json& element) { return isWholeIn(numberOf(element), least, most); };
    if (!list->is_array() || !std::all_of(list->begin(), list->end(), fits)) {
        refuse(key, fmt::format("a list of whole numbers from {} to {}", least, most));
    }
    return list->get<std::vector<int>>();
}

int JsonSection::whole(const char* key, int fallback, int least, int most) const {
    const Json* value = find(key);
    const double number = value != nullptr ? numberOf(*value) : fallback;
    if (!isWholeIn(number, least, most)) {
        refuse(key, fmt::format("a whole number from {} to {}", least, most));
    }
    return static_cast<int>(number);
}

double JsonSection::number(const char* key, double fallback, double least, double most) const {
    const Json* value = find(key);
    const double number = value != nullptr ? numberOf(*value) : fallback;
    if (!(number >= least && number <= most)) {
        refuse(key, fmt::format("a number from {:g} to {:g}", least, most));
    }
    return number;
}

bool JsonSection::flag(const char* key, bool fallback) const {
    const Json* value = find(key);
    if (value != nullptr && !value->is_boolean()) {
        refuse(key, "true or false");
    }
    return value != nullptr ? value->get<bool>() : fallback;
}

std::string JsonSection::text(const char* key, const std::string& fallback) const {
    const Json* value = find(key);
    if (value != nullptr && !value->is_string()) {
        refuse(key, "a string");
    }
    return value != nullptr ? value->get<std::string>() : fallback;
}

std::optional<int> JsonSection::optionalWhole(const char* key, int least, int most) const {
    return find(key) != nullptr ? std::optional(whole(key, 0, least, most)) : std::nullopt;
}

std::optional<float> JsonSection::optionalFloat(const char* key, double least, double most) const {
    return find(key) != nullptr ? std::optional(static_cast<float>(number(key, 0, least, most))) : std::nullopt;
}

std::optional<std::string> JsonSection::optionalText(const char* key) const {
    return find(key) != nullptr ? std::optional(text(key)) : std::nullopt;
}

void JsonSection::refuse(const char* key, std::string_view expected) const {
    const Json* value = find(key);
    const std::string shown = value != nullptr ? value->dump(-1, ' ', true).substr(0, 80) : "missing";
    throw Error("{}: {} is {}, but KVScope needs {}.{}", source_, key, shown, expected, remedy_);
}

}  // namespace kvscope
