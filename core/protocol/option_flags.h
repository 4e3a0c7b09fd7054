// Turns rows of the option table into flags. Only the two programs include this, because CLI11 is slow to compile.
#pragma once

#include "protocol/option_table.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <array>

namespace kvscope {

using FlagReader = std::function<void(const Option&, const std::string& text)>;

inline CLI::Option* addFlag(CLI::App& command, const Option& option, const FlagReader& reader) {
    const std::string names = (option.shortFlag.empty() ? "--" : '-' + option.shortFlag + ",--") + option.flag;
    const std::string help = option.help + (option.isRepeatable ? " It can be repeated." : "") +
                             (option.byDefault.empty() ? "" : " Default: " + option.byDefault + '.');
    const auto read = [&option, reader](const std::string& text) { reader(option, text); };
    if (option.valueName.empty()) {
        return command.add_flag_callback(names, [read] { read("true"); }, help);
    }
    CLI::Option* flag = option.isRepeatable ? command.add_option(names)->take_all()->each(read)
                                            : command.add_option_function<std::string>(names, read)->take_last();
    return flag->description(help)->type_name(option.valueName);
}

inline void addFlags(CLI::App& command, std::initializer_list<OptionGroup> groups, const FlagReader& reader) {
    constexpr std::array headings{"Engine", "Engine", "Template",
                                  "Sampling (the model's defaults come from its generation_config.json)"};
    for (const Option& option : optionTable()) {
        if (std::ranges::count(groups, option.group) > 0) {
            addFlag(command, option, reader)->group(headings.at(static_cast<std::size_t>(option.group)));
        }
    }
}

inline CLI::Option* addModelFlag(CLI::App& command, std::string& model) {
    const char* help =
        "A Hugging Face folder, a .gguf file, an adapter's folder, or a hub id (ID:Q4_K_M for a GGUF file)";
    return command.add_option("-m,--model", model, help)->type_name("MODEL")->take_last();
}

// `words` starts with the program's name. Returns the answer to --help or --version, and throws an Error for bad usage.
inline std::optional<std::string> parseFlags(CLI::App& app, const std::vector<std::string>& words) {
    app.set_version_flag("--version", app.get_name() + " " KVSCOPE_VERSION, "Print the version and exit");
    try {
        // CLI11 takes the words from the back, and without the program's name.
        app.parse(std::vector(words.rbegin(), words.rend() - (words.empty() ? 0 : 1)));
        return std::nullopt;
    } catch (const CLI::Success& request) {
        std::ostringstream text;
        app.exit(request, text);
        return text.str();
    } catch (const CLI::ParseError& error) {
        const auto chosen = app.get_subcommands();
        throw Error("{}. See `{} {}--help`.", error.what(), app.get_name(),
                    chosen.empty() ? "" : chosen[0]->get_name() + " ");
    }
}

}  // namespace kvscope
