#include "command_line.h"

#include "capture/capture_file.h"
#include "commands.h"
#include "console.h"
#include "error.h"
#include "files.h"
#include "output_files.h"
#include "support/json.h"
#include "text/token_list.h"
#include "utf8.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <charconv>

namespace kvscope {
namespace {

// Stricter than CLI11, which reads 010 as eight and wraps a negative seed around.
template <typename Number>
Number parseNumber(std::string_view text, std::string_view source) {
    Number number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size()) {
        const char* expected = error == std::errc::result_out_of_range ? "in range"
                               : std::is_floating_point_v<Number>      ? "a number such as 0.7"
                               : std::is_signed_v<Number>              ? "a whole number"
                                                                       : "a whole number from 0 up";
        throw Error("{}: \"{}\" is not {}.", source, text.substr(0, 40), expected);
    }
    return number;
}

using Reader = std::function<void(const std::string&)>;

CLI::Option* add(CLI::App& command, const std::string& name, const char* valueName, const std::string& help,
                 const Reader& read) {
    return command.add_option_function<std::string>(name, read, help)->type_name(valueName)->take_last();
}

template <typename Number, typename Target>
CLI::Option* addNumber(CLI::App& command, const std::string& name, const std::string& help, Target& target) {
    return add(command, name, std::is_floating_point_v<Number> ? "X" : "N", help,
               [name, &target](const std::string& text) { target = parseNumber<Number>(text, name); });
}

CLI::Option* addNumberList(CLI::App& command, const std::string& name, const std::string& help,
                           std::vector<int>& target) {
    return add(command, name, "N[,N]", help, [name, &target](const std::string& text) {
        target.clear();
        for (std::size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
            end = std::min(text.find(',', start), text.size());
            target.push_back(parseNumber<int>(text.substr(start, end - start), name));
        }
    });
}

template <typename Target>
CLI::Option* addText(CLI::App& command, const std::string& name, const char* valueName, const std::string& help,
                     Target& target) {
    return add(command, name, valueName, help, [name, &target](const std::string& text) {
        requireUtf8(text, name);
        target = text;
    });
}

template <typename Target>
CLI::Option* addFile(CLI::App& command, const std::string& name, const std::string& help, Target& target) {
    return add(command, name, "FILE", help, [name, &target](const std::string& text) {
        if (text.empty()) {
            throw Error("{} is empty. Give a file name.", name);
        }
        target = pathFromUtf8(text);
    });
}

template <typename Value>
CLI::Option* addChoice(CLI::App& command, const std::string& name, const char* names, const std::string& help,
                       const std::map<std::string, Value>& choices, Value& target) {
    return add(command, name, names, help, [name, names, choices, &target](const std::string& text) {
        if (!choices.contains(text)) {
            throw Error("{} is \"{}\", but must be one of {}.", name, text, names);
        }
        target = choices.at(text);
    });
}

CLI::Option* addRepeatable(CLI::App& command, const std::string& name, const char* valueName, const std::string& help,
                           const Reader& read) {
    return command.add_option(name)->description(help)->type_name(valueName)->take_all()->each(read);
}

CLI::Option* addModel(CLI::App& command, Arguments& arguments) {
    return command
        .add_option("-m,--model", arguments.model,
                    "A Hugging Face folder, a .gguf file, an adapter's folder, or a hub id (ID:Q4_K_M for a GGUF file)")
        ->type_name("MODEL")
        ->take_last();
}

CLI::Option* addTokens(CLI::App& command, Arguments& arguments) {
    return add(command, "--tokens", "1,2,3", "Token ids, taken as they are", [&arguments](const std::string& text) {
        arguments.tokens = parseTokenList(text, "--tokens");
        if (arguments.tokens->empty()) {
            throw Error("--tokens is empty. Give ids, such as 1,2,3.");
        }
    });
}

void addTemplateOptions(CLI::App& command, TemplateOptions& options) {
    const char* group = "Template";
    addFile(command, "--chat-template", "A Jinja template in place of the model's", options.file)->group(group);
    addRepeatable(command, "--template-var", "KEY=VALUE", "A variable for the template, as JSON or text; repeatable",
                  [&options](const std::string& text) {
                      requireUtf8(text, "--template-var");
                      const std::size_t equals = text.find('=');
                      if (equals == 0 || equals == std::string::npos) {
                          throw Error("--template-var is \"{}\", but must be KEY=VALUE.", text);
                      }
                      options.variables[text.substr(0, equals)] = text.substr(equals + 1);
                  })
        ->group(group);
}

CLI::Option* addAdapter(CLI::App& command, EngineOptions& options) {
    return addText(command, "--lora", "DIR", "A PEFT LoRA adapter's folder or hub id", options.adapter);
}

CLI::Option* addThreads(CLI::App& command, EngineOptions& options) {
    return addNumber<int>(command, "--threads", "CPU threads (default: one per core)", options.threads);
}

CLI::Option* addCublasFolder(CLI::App& command, EngineOptions& options) {
    return addFile(command, "--cublas", "A folder to look for cuBLAS in first", options.cublasFolder)->type_name("DIR");
}

void addEngineOptions(CLI::App& command, EngineOptions& options) {
    for (CLI::Option* option :
         {addText(command, "--device", "auto|cpu|cuda|cuda:N", "auto fits as many layers as it can on GPUs",
                  options.device),
          addText(command, "--split", "cuda:0=12,cpu=2", "Each device's number of layers, in order", options.split),
          addCublasFolder(command, options), addAdapter(command, options), addThreads(command, options),
          addNumber<int>(command, "--ctx", "Tokens of context (default: the model's limit, at most 8192)",
                         options.contextTokens),
          addNumber<int>(command, "--cache-tokens", "Most tokens that the cache holds, of all sequences together",
                         options.cacheTokens),
          addNumber<int>(command, "--chunk", "Prompt tokens per step; 1 is the decode path", options.chunkTokens),
          addChoice(command, "--cache", "hybrid|full|off",
                    "Sliding layers keep their window | keep everything | recompute every step",
                    {{"hybrid", CacheMode::Hybrid}, {"full", CacheMode::Full}, {"off", CacheMode::Off}}, options.cache),
          addChoice(command, "--on-full", "stop|shift", "When the context is full: stop | drop the oldest turns",
                    {{"stop", OnFull::Stop}, {"shift", OnFull::Shift}}, options.onFull)}) {
        option->group("Engine");
    }
    addTemplateOptions(command, options.chatTemplate);
}

void addConstraintOptions(CLI::App& command, Arguments& arguments) {
    std::optional<Constraint>& constraint = arguments.answer.constraint;
    const auto readSchema = [&constraint, &file = arguments.schemaFile](const std::string& name) {
        if (name.empty()) {
            throw Error("--json-schema is empty. Give a file name.");
        }
        file = pathFromUtf8(name);
        constraint = {Constraint::Kind::JsonSchema, readTextFile(file, maxJsonFileBytes), name};
    };
    const auto readRegex = [&constraint](const std::string& pattern) {
        requireUtf8(pattern, "--regex");
        constraint = {Constraint::Kind::Regex, pattern, "--regex"};
    };
    auto* schema = add(command, "--json-schema", "FILE", "Write only JSON that fits this schema", readSchema);
    add(command, "--regex", "PATTERN", "Write only text that this matches as a whole", readRegex)->excludes(schema);
}

void addAnswerOptions(CLI::App& command, Arguments& arguments) {
    addConstraintOptions(command, arguments);
    AnswerOptions& options = arguments.answer;
    SamplingOptions& sampling = options.sampling;
    for (CLI::Option* option :
         {addNumber<int>(command, "-n,--max-tokens", "Most tokens to write (default: the room left)",
                         options.maxTokens),
          addNumber<float>(command, "--temp", "Temperature; 0 is greedy", sampling.temperature),
          addNumber<int>(command, "--top-k", "Keep the N likeliest tokens; 0 keeps all", sampling.topK),
          addNumber<float>(command, "--top-p", "Keep the likeliest tokens that hold this share", sampling.topP),
          addNumber<float>(command, "--min-p", "Keep tokens at least this share as likely as the best", sampling.minP),
          addNumber<float>(command, "--repeat-penalty", "Above 1 discourages tokens already in the context",
                           sampling.repeatPenalty),
          addNumber<std::uint64_t>(command, "--seed", "Makes the draws repeatable", sampling.seed),
          addRepeatable(command, "--stop", "TEXT", "Stop before this text; repeatable",
                        [&options](const std::string& text) { options.stopStrings.push_back(text); }),
          command.add_flag("--ignore-eos", options.ignoreEos, "Go on past the end of the turn")}) {
        option->group("Sampling (defaults come from the model's generation_config.json)");
    }
}

CLI::App& addCommand(CLI::App& app, Arguments& arguments, const char* name, const char* help,
                     ExitCode (*run)(const Arguments&)) {
    return *app.add_subcommand(name, help)->group("Commands")->callback([&arguments, run] { arguments.command = run; });
}

void addJsonFlag(CLI::App& command, Arguments& arguments) {
    command.add_flag("--json", arguments.json, "Print the result as one line of JSON");
}

void addCaptureOption(CLI::App& command, Arguments& arguments) {
    addFile(command, "--capture", "Save a .kvcap recording of the run", arguments.captureFile);
}

constexpr const char* messagesHelp = "A JSON list of messages, or a request that holds one";

void addPromptOptions(CLI::App& command, Arguments& arguments) {
    auto* prompt = addText(command, "--prompt", "TEXT", "A user's turn", arguments.prompt);
    auto* raw = command.add_flag("--raw", arguments.raw, "Continue the prompt as it is, with no template");
    addText(command, "--system", "TEXT", "A system prompt", arguments.systemPrompt)->excludes(raw);
    auto* messages = addFile(command, "--messages", messagesHelp, arguments.messagesFile)->excludes(prompt);
    auto* tokens = addTokens(command, arguments)->excludes(prompt, messages);
    for (CLI::Option* option : {messages, tokens}) {
        option->excludes("--raw", "--system");
    }
}

void addInspectCommand(CLI::App& app, Arguments& arguments) {
    CLI::App& inspect =
        addCommand(app, arguments, "inspect", "Show a token's attention, and what each layer predicts", runInspect);
    addModel(inspect, arguments)->required();
    addPromptOptions(inspect, arguments);
    addNumber<int>(inspect, "--position", "Of the token that is fed in, from 0 (default: the prompt's last)",
                   arguments.position);
    addNumber<int>(inspect, "--layer", "This layer's attention, head by head (default: every layer's mean)",
                   arguments.layer);
    addNumber<int>(inspect, "--head", "This head's attention alone", arguments.head);
    addJsonFlag(inspect, arguments);
    addEngineOptions(inspect, arguments.engine);
}

void addBenchCommand(CLI::App& app, Arguments& arguments) {
    CLI::App& bench = addCommand(app, arguments, "bench", "Measure prompt and decoding speed", runBench);
    BenchArguments& options = arguments.bench;
    auto* synthetic = addText(bench, "--synthetic", "NAME", "Random weights in the shapes of " + syntheticModelNames(),
                              options.syntheticModel)
                          ->excludes(addModel(bench, arguments));
    addNumber<int>(bench, "-p", "Prompt tokens (default: 512)", options.plan.promptTokens);
    addNumber<int>(bench, "-n", "Tokens to decode (default: 64)", options.plan.decodeTokens);
    addNumberList(bench, "--depth", "Tokens in the cache beforehand (default: 0)", options.depths);
    addNumberList(bench, "--sequences", "Sequences that decode side by side (default: 1)", options.sequenceCounts);
    addNumber<int>(bench, "--repeats", "Runs of which to take the median (default: 3)", options.plan.repeats);
    bench.add_flag("--kernel-times", options.plan.timesKernels, "Also give the time in each of a GPU's kernels");
    addJsonFlag(bench, arguments);
    for (CLI::Option* option :
         {addChoice(bench, "--weights", "BF16|Q8_0|Q4_K_M", "Their types (default: BF16)",
                    {{"BF16", WeightMix::BF16}, {"Q8_0", WeightMix::Q8_0}, {"Q4_K_M", WeightMix::Q4_K_M}},
                    options.weightMix),
          addFile(bench, "--save-gguf", "Write them for llama.cpp, and measure nothing", options.ggufFile),
          addFile(bench, "--save-config", "Write their config.json, and measure nothing", options.configFile)}) {
        option->needs(synthetic)->group("Synthetic weights");
    }
    addEngineOptions(bench, arguments.engine);
}

void addModelCommands(CLI::App& app, Arguments& arguments) {
    CLI::App& generate = addCommand(app, arguments, "generate", "Answer one prompt, or a file of them", runGenerate);
    addModel(generate, arguments)->required();
    addPromptOptions(generate, arguments);
    addFile(generate, "--batch", "Requests, as JSON Lines or a JSON array; - is standard input", arguments.batchFile)
        ->excludes("--prompt", "--messages", "--tokens");
    addNumber<int>(generate, "--parallel", "Lines of a batch that run side by side (default: 8)",
                   arguments.engine.parallel);
    addFile(generate, "--trace", "Write a JSON line per token: top logits and each layer's cache", arguments.traceFile);
    addCaptureOption(generate, arguments);
    addJsonFlag(generate, arguments);
    addAnswerOptions(generate, arguments);
    addEngineOptions(generate, arguments.engine);

    CLI::App& chat = addCommand(app, arguments, "chat", "Hold a conversation in the terminal", runChat);
    addModel(chat, arguments)->required();
    addText(chat, "--prompt", "TEXT", "A first message", arguments.prompt);
    addText(chat, "--system", "TEXT", "A system prompt", arguments.systemPrompt);
    addAnswerOptions(chat, arguments);
    addEngineOptions(chat, arguments.engine);

    CLI::App& logits =
        addCommand(app, arguments, "logits", "Write every token's logits, computed through the cache", runLogits);
    addModel(logits, arguments)->required();
    addTokens(logits, arguments)->required();
    addFile(logits, "-o,--output", "The .npy file: float32 [tokens, vocabulary]", arguments.outputFile)->required();
    addEngineOptions(logits, arguments.engine);

    CLI::App& tokenize =
        addCommand(app, arguments, "tokenize", "Turn standard input into a JSON list of token ids", runTokenize);
    addModel(tokenize, arguments)->required();
    addAdapter(tokenize, arguments.engine);
    tokenize.add_flag("--decode", arguments.decode, "Turn a list of ids into text");

    CLI::App& render =
        addCommand(app, arguments, "template", "Print a conversation as the model will see it", runTemplate);
    addModel(render, arguments)->required();
    addFile(render, "--messages", messagesHelp, arguments.messagesFile)->required();
    addAdapter(render, arguments.engine);
    addTemplateOptions(render, arguments.engine.chatTemplate);

    addBenchCommand(app, arguments);

    CLI::App& pull =
        addCommand(app, arguments, "pull", "Download a model, or bring it up to date, and print its path", runPull);
    pull.add_option("id,-m,--model", arguments.model, "A hub id; ID:Q4_K_M chooses a GGUF file")
        ->type_name("OWNER/NAME")
        ->required();
}

void addDiagnosticCommands(CLI::App& app, Arguments& arguments) {
    CLI::App& doctor = addCommand(app, arguments, "doctor", "Check a model for trouble before it runs", runDoctor);
    addModel(doctor, arguments)->required();
    addTokens(doctor, arguments)->description("Your own ids, to check against the table and the context");

    CLI::App& lab = addCommand(app, arguments, "lab", "Make a known mistake, and see it caught", runLab);
    std::string scenarios = "The mistake:";
    for (const LabScenario& scenario : labScenarios()) {
        scenarios += fmt::format("\n{}: {}", scenario.name, scenario.mistake);
    }
    lab.add_option("name", arguments.scenario, scenarios)->type_name("NAME")->required();
    addModel(lab, arguments)->required();
    addCaptureOption(lab, arguments);

    CLI::App& replay = addCommand(app, arguments, "replay", "Run a capture again, and say what differs", runReplay);
    addFile(replay, "file", "A .kvcap capture", arguments.replayFile)->required();
    addModel(replay, arguments)->description("In place of the model that the capture names");

    CLI::App& compare =
        addCommand(app, arguments, "compare", "Find where another engine's logits part from ours", runCompare);
    addModel(compare, arguments)->required();
    addTokens(compare, arguments)->required();
    addFile(compare, "--logits", "Their .npy file: [tokens, vocabulary]", arguments.logitsFile)->required();
    addNumber<double>(compare, "--tolerance", "The relative error that counts as parting (default: 0.1)",
                      arguments.tolerance);

    for (CLI::App* command : {&doctor, &lab, &replay, &compare}) {
        addJsonFlag(*command, arguments);
        addEngineOptions(*command, arguments.engine);
    }

    CLI::App& selftest =
        addCommand(app, arguments, "selftest", "Check a device's kernels against the CPU", runSelfTestCommand);
    addText(selftest, "--device", "auto|cpu|cuda|cuda:N", "auto tests every GPU, or else the CPU",
            arguments.engine.device);
    addCublasFolder(selftest, arguments.engine);
    addThreads(selftest, arguments.engine);
    addJsonFlag(selftest, arguments);

    addCommand(app, arguments, "env", "Print versions, processor, driver and GPUs, for a bug report", runEnv);
}

}  // namespace

Arguments parseArguments(const std::vector<std::string>& words) {
    Arguments arguments;
    arguments.engine.captureFolder = defaultCaptureFolder();
    CLI::App app("Runs local language models, and shows their cache and logits.", "kvscope-cli");
    app.set_version_flag("--version", "kvscope-cli " KVSCOPE_VERSION, "Print the version and exit");
    app.allow_windows_style_options(false);  // "/x" is a path there too
    app.require_subcommand(0, 1);
    app.get_formatter()->label("SUBCOMMAND", "COMMAND");
    addModelCommands(app, arguments);
    addInspectCommand(app, arguments);
    addDiagnosticCommands(app, arguments);
    try {
        // CLI11 takes them from the back, and without the program's name.
        app.parse(std::vector(words.rbegin(), words.rend() - (words.empty() ? 0 : 1)));
    } catch (const CLI::Success& request) {
        std::ostringstream text;
        app.exit(request, text);
        printResult(text.str());
        return {};
    } catch (const CLI::ParseError& error) {
        const auto chosen = app.get_subcommands();
        throw Error("{}. See `kvscope-cli {}--help`.", error.what(), chosen.empty() ? "" : chosen[0]->get_name() + " ");
    }
    if (arguments.command == nullptr) {
        throw Error("A command is missing, such as generate or chat. See `kvscope-cli --help`.");
    }
    validate(arguments.engine);
    validate(arguments.answer);
    requireOutputsSpareInputs(arguments);
    return arguments;
}

}  // namespace kvscope
