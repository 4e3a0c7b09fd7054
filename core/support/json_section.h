// A JSON object whose values are checked as they are read, with errors that name the file, the key and the value.
#pragma once

#include "support/json.h"

#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace kvscope {

// Pass this as the fallback of a required number. It fails every check, so an absent key is an error.
inline constexpr double requiredNumber = std::numeric_limits<double>::quiet_NaN();

// A null counts as absent. A fallback that fails the check makes the key a required one.
class JsonSection {
public:
    // `object` must outlive the section. Error messages name it as `source`, and end with `remedy`.
    JsonSection(const Json& object, std::string source, std::string_view remedy = {});

    const Json* find(const char* key) const;
    bool isNull(const char* key) const;  // for keys where null and absence have different meanings
    std::optional<JsonSection> section(const char* key) const;
    JsonSection requiredSection(const char* key) const;

    // `sections` and `wholes` return an empty list when the key is absent.
    std::vector<JsonSection> sections(const char* key, std::size_t most) const;
    std::vector<int> wholes(const char* key, int least, int most) const;

    int whole(const char* key, int fallback, int least, int most) const;
    double number(const char* key, double fallback, double least, double most) const;
    double positive(const char* key, double fallback) const { return number(key, fallback, 1e-30, 1e30); }
    bool flag(const char* key, bool fallback) const;
    std::string text(const char* key, const std::string& fallback = {}) const;

    std::optional<int> optionalWhole(const char* key, int least, int most) const;
    std::optional<float> optionalFloat(const char* key, double least, double most) const;
    std::optional<std::string> optionalText(const char* key) const;

    [[noreturn]] void refuse(const char* key, std::string_view expected) const;

private:
    const Json* object_;
    std::string source_;
    std::string_view remedy_;
};

}  // namespace kvscope
