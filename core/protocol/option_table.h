// Declares each engine, template and sampling option once. The flags and help of both programs, the saved settings and
// the settings panel all follow from this table.
#pragma once

#include "error.h"
#include "protocol/options.h"

#include <charconv>
#include <functional>
#include <map>
#include <span>

namespace kvscope {

struct OptionValues {
    EngineOptions engine;
    AnswerOptions answer;
};

// Sampling options apply to the next answer. The other groups take effect when a model is loaded.
enum class OptionGroup { Engine, Batching, Template, Sampling };

struct Option {
    struct Choice {
        std::string_view word;
        const char* label;
    };

    std::string flag;         // without its dashes
    std::string shortFlag;    // "n" for -n
    std::string settingsKey;  // in kvscope.ini; empty if the option is not saved there
    std::string label;        // in the settings panel; empty if the option is not offered there
    std::string valueName;    // X is a decimal number, FILE and DIR are paths, and a switch has none
    std::string help;
    std::string byDefault;        // describes what holds when the option is not set
    std::vector<Choice> choices;  // for an enumeration, in the order of its values
    OptionGroup group = OptionGroup::Engine;
    bool isRepeatable = false;

    // `read` throws an Error that calls the option `name`. `write` gives nothing for a value that is not set.
    std::function<void(OptionValues&, const std::string& text, std::string_view name)> read;
    std::function<std::vector<std::string>(const OptionValues&)> write;
};

std::span<const Option> optionTable();
const Option& optionWithFlag(std::string_view flag);

// Options as people type them in the window, by flag. A later value replaces an earlier one, unless it is repeatable.
using OptionText = std::multimap<std::string, std::string>;

// Reads `text` over `values`, skipping blanks and accepting a decimal comma. An Error names the option by its label.
OptionValues parseOptions(const OptionText& text, OptionValues values = {});

// The option's text, with one line for each value of a repeatable option.
std::string textOf(const Option& option, const OptionValues& values);

// The reverse of `textOf`: adds an entry for the text, or for each line of it if the option is repeatable.
void addOptionText(OptionText& text, const Option& option, const std::string& lines);

// This is stricter than CLI11, which reads 010 as eight and wraps a negative seed around.
template <typename Number>
Number parseNumber(std::string_view text, std::string_view name) {
    Number number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size()) {
        const char* expected = error == std::errc::result_out_of_range ? "a number with fewer digits"
                               : std::is_floating_point_v<Number>      ? "a number such as 0.7"
                               : std::is_signed_v<Number>              ? "a whole number"
                                                                       : "a whole number from 0 up";
        throw Error("{} cannot be \"{}\". Give {}.", name, text.substr(0, 40), expected);
    }
    return number;
}

// Throws an Error if the text is empty.
std::filesystem::path parsePath(std::string_view text, std::string_view name);

}  // namespace kvscope
