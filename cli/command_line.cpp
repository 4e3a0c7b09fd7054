#include "command_line.h"

#include "capture/capture_file.h"
#include "commands.h"
#include "console.h"
#include "error.h"
#include "files.h"
#include "output_files.h"
#include "plain_text.h"
#include "protocol/option_flags.h"
#include "protocol/remote_flags.h"
#include "support/json.h"
#include "text/token_list.h"
#include "utf8.h"

namespace kvscope {
namespace {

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
        for (const std::string& part : splitAt(',', text)) {
            target.push_back(parseNumber<int>(part, name));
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
    return add(command, name, "FILE", help,
               [name, &target](const std::string& text) { target = parsePath(text, name); });
}

FlagReader readerFor(Arguments& arguments) {
    return [&arguments](const Option& option, const std::string& text) {
        option.read(arguments, text, "--" + option.flag);
    };
}

CLI::Option* addOption(CLI::App& command, Arguments& arguments, std::string_view flag) {
    return addFlag(command, optionWithFlag(flag), readerFor(arguments));
}

void addEngineOptions(CLI::App& command, Arguments& arguments) {
    addFlags(command, {OptionGroup::Engine, OptionGroup::Template}, readerFor(arguments));
}

CLI::Option* addTokens(CLI::App& command, Arguments& arguments) {
    return add(command, "--tokens", "1,2,3", "Token ids, taken as they are", [&arguments](const std::string& text) {
        arguments.tokens = parseTokenList(text, "--tokens");
        if (arguments.tokens->empty()) {
            throw Error("--tokens is empty. Give ids, such as 1,2,3.");
        }
    });
}

void addAnswerOptions(CLI::App& command, Arguments& arguments) {
    std::optional<Constraint>& constraint = arguments.answer.constraint;
    const auto readSchema = [&constraint, &file = arguments.schemaFile](const std::string& name) {
        file = parsePath(name, "--json-schema");
        constraint = {Constraint::Kind::JsonSchema, readTextFile(file, maxJsonFileBytes), name};
    };
    const auto readRegex = [&constraint](const std::string& pattern) {
        requireUtf8(pattern, "--regex");
        constraint = {Constraint::Kind::Regex, pattern, "--regex"};
    };
    auto* schema = add(command, "--json-schema", "FILE", "Write only JSON that fits this schema", readSchema);
    add(command, "--regex", "PATTERN", "Write only text that this matches as a whole", readRegex)->excludes(schema);
    addFlags(command, {OptionGroup::Sampling}, readerFor(arguments));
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

CLI::Option* addModelOrRemote(CLI::App& command, Arguments& arguments) {
    CLI::Option* model = addModelFlag(command, arguments.model);
    model->description(model->get_description() + ". With --remote, the server's name for it, if it has several");
    return addRemoteFlags(command, arguments.remote);
}

// CLI11 cannot require a flag only in the absence of another.
void requireLocalFlags(const CLI::App& command) {
    const CLI::Option* remote = command.get_option_no_throw("--remote");
    for (const char* name : {"--model", "--tokens", "--logits"}) {
        const bool isNeeded = command.get_name() == "compare" || std::string_view(name) == "--model";
        if (remote != nullptr && remote->empty() && isNeeded && command.count(name) == 0) {
            throw Error("{} is required. See `kvscope-cli {} --help`.", name, command.get_name());
        }
    }
}

void addInspectCommand(CLI::App& app, Arguments& arguments) {
    CLI::App& inspect =
        addCommand(app, arguments, "inspect", "Show a token's attention, and what each layer predicts", runInspect);
    addModelFlag(inspect, arguments.model)->required();
    addPromptOptions(inspect, arguments);
    addNumber<int>(inspect, "--position", "The input token's position, from 0 (default: the prompt's last)",
                   arguments.position);
    addNumber<int>(inspect, "--layer", "This layer's attention, head by head (default: every layer's mean)",
                   arguments.layer);
    addNumber<int>(inspect, "--head", "This head's attention alone", arguments.head);
    addJsonFlag(inspect, arguments);
    addEngineOptions(inspect, arguments);
}

void addScoringCommands(CLI::App& app, Arguments& arguments) {
    CLI::App& score = addCommand(app, arguments, "score", "Give a text's perplexity and logprobs", runScore);
    CLI::App& diff =
        addCommand(app, arguments, "diff", "Run a text under two set-ups, and give the KL at each position", runDiff);
    for (CLI::App* command : {&score, &diff}) {
        addModelFlag(*command, arguments.model)->required();
        auto* text = addFile(*command, "--text", "The text; - is standard input", arguments.textFile);
        addTokens(*command, arguments)->excludes(text);
        addJsonFlag(*command, arguments);
        addEngineOptions(*command, arguments);
    }

    CLI::App& versus =
        *diff.add_subcommand("versus", "Starts the second run's options. It inherits those that it does not set");
    versus.preparse_callback([&arguments](std::size_t /*words*/) { arguments.versus.emplace(); });
    add(versus, "-m,--model", "MODEL", "Another model with the same vocabulary, such as another quantisation",
        [&arguments](const std::string& model) { arguments.versus->model = model; });
    addFlags(versus, {OptionGroup::Engine, OptionGroup::Template},
             [&arguments](const Option& option, const std::string& text) {
                 arguments.versus->options.emplace(option.flag, text);
             });
    const auto dropAdapter = [&arguments] { arguments.versus->dropsAdapter = true; };
    versus.add_flag_callback("--no-lora", dropAdapter, "Run without the first run's --lora")->excludes("--lora");
    versus.add_flag_callback("--json", [&arguments] { arguments.json = true; })->group("");
    for (const char* name : {"--text", "--tokens"}) {
        add(versus, name, "", "", [name](const std::string& /*value*/) {
            throw Error("{} must come before versus, because both runs read the same tokens.", name);
        })->group("");
    }
    for (CLI::App* command : {&score, &diff, &versus}) {
        command->get_option("--ctx")->description("The context length in tokens. Default: what the text needs.");
    }
}

void addBenchCommand(CLI::App& app, Arguments& arguments) {
    CLI::App& bench = addCommand(app, arguments, "bench", "Measure prompt and decoding speed", runBench);
    BenchArguments& options = arguments.bench;
    auto* synthetic = addText(bench, "--synthetic", "NAME", "Random weights in the shapes of " + syntheticModelNames(),
                              options.syntheticModel)
                          ->excludes(addModelFlag(bench, arguments.model));
    addNumber<int>(bench, "-p", "Prompt tokens (default: 512)", options.plan.promptTokens);
    addNumber<int>(bench, "-n", "Tokens to decode (default: 64)", options.plan.decodeTokens);
    addNumberList(bench, "--depth", "Tokens in the cache beforehand (default: 0)", options.depths);
    addNumberList(bench, "--sequences", "Sequences that decode side by side (default: 1)", options.sequenceCounts);
    addNumber<int>(bench, "--repeats", "Runs of which to take the median (default: 3)", options.plan.repeats);
    bench.add_flag("--kernel-times", options.plan.timesKernels, "Also give the time in each of a GPU's kernels");
    addJsonFlag(bench, arguments);
    const auto readMix = [&options](const std::string& text) {
        const std::map<std::string, WeightMix> mixes{
            {"BF16", WeightMix::BF16}, {"Q8_0", WeightMix::Q8_0}, {"Q4_K_M", WeightMix::Q4_K_M}};
        if (!mixes.contains(text)) {
            throw Error("--weights cannot be \"{}\". Choose one of BF16|Q8_0|Q4_K_M.", text);
        }
        options.weightMix = mixes.at(text);
    };
    for (CLI::Option* option :
         {add(bench, "--weights", "BF16|Q8_0|Q4_K_M", "The weights' types (default: BF16)", readMix),
          addFile(bench, "--save-gguf", "Write the weights for llama.cpp, and measure nothing", options.ggufFile),
          addFile(bench, "--save-config", "Write their config.json, and measure nothing", options.configFile)}) {
        option->needs(synthetic)->group("Synthetic weights");
    }
    addEngineOptions(bench, arguments);
}

void addPlanCommand(CLI::App& app, Arguments& arguments) {
    CLI::App& plan =
        addCommand(app, arguments, "plan", "Say what a model takes in memory, and which context fits", runPlan);
    addModelFlag(plan, arguments.model)
        ->description("A model's folder or its config.json, a .gguf file, or a hub id. No weights are downloaded")
        ->required();
    addJsonFlag(plan, arguments);
    addFlags(plan, {OptionGroup::Engine, OptionGroup::Batching}, readerFor(arguments));
}

void addServeCommand(CLI::App& app, Arguments& arguments) {
    CLI::App& serve =
        addCommand(app, arguments, "serve", "Answer OpenAI's and Anthropic's clients over HTTP", runServe);
    ServerOptions& options = arguments.server;
    addModelFlag(serve, arguments.model)->required();
    addText(serve, "--host", "ADDRESS",
            "The IP address to listen on (default: 127.0.0.1). Beyond loopback it needs a key", options.host);
    addNumber<int>(serve, "--port", "The port; 0 picks a free one (default: 8765)", options.port);
    add(serve, "--api-key", "KEY", "The key that clients must send (default: $KVSCOPE_API_KEY, or none)",
        [&options](const std::string& key) {
            if (key.empty()) {
                throw Error("--api-key is empty. Give a key, or leave the option out.");
            }
            options.apiKey = key;
        });
    const auto addList = [&serve](const char* name, const char* valueName, const std::string& help,
                                  std::vector<std::string>& list) {
        serve.add_option(name)
            ->description(help + ". It can be repeated")
            ->type_name(valueName)
            ->take_all()
            ->each([&list](const std::string& text) { list.push_back(text); });
    };
    addList("--allow-host", "NAME", "Another name by which clients reach the server", options.allowedHosts);
    addList("--allow-origin", "ORIGIN", "An origin whose web pages may use the server", options.allowedOrigins);
    addText(serve, "--system", "TEXT", "A system prompt for each conversation that has none", arguments.systemPrompt);
    addFlags(serve, {OptionGroup::Batching, OptionGroup::Sampling}, readerFor(arguments));
    addEngineOptions(serve, arguments);
}

void addModelCommands(CLI::App& app, Arguments& arguments) {
    CLI::App& generate = addCommand(app, arguments, "generate", "Answer one prompt, or a file of them", runGenerate);
    CLI::Option* remote = addModelOrRemote(generate, arguments);
    addPromptOptions(generate, arguments);
    addFile(generate, "--batch", "Requests, as JSON Lines or a JSON array; - is standard input", arguments.batchFile)
        ->excludes("--prompt", "--messages", "--tokens");
    addFlags(generate, {OptionGroup::Batching}, readerFor(arguments));
    addFile(generate, "--trace", "Write a JSON line per token: top logits and each layer's cache", arguments.traceFile);
    addCaptureOption(generate, arguments);
    remote->excludes("--capture");  // a capture holds logits and pages, which a server does not tell
    addJsonFlag(generate, arguments);
    addAnswerOptions(generate, arguments);
    addEngineOptions(generate, arguments);

    CLI::App& chat = addCommand(app, arguments, "chat", "Hold a conversation in the terminal", runChat);
    addModelOrRemote(chat, arguments);
    addText(chat, "--prompt", "TEXT", "A first message", arguments.prompt);
    addText(chat, "--system", "TEXT", "A system prompt", arguments.systemPrompt);
    addAnswerOptions(chat, arguments);
    addEngineOptions(chat, arguments);

    addServeCommand(app, arguments);

    CLI::App& logits =
        addCommand(app, arguments, "logits", "Write every token's logits, computed through the cache", runLogits);
    addModelFlag(logits, arguments.model)->required();
    addTokens(logits, arguments)->required();
    addFile(logits, "-o,--output", "The .npy file: float32 [tokens, vocabulary]", arguments.outputFile)->required();
    addEngineOptions(logits, arguments);

    CLI::App& tokenize =
        addCommand(app, arguments, "tokenize", "Turn standard input into a JSON list of token ids", runTokenize);
    addModelFlag(tokenize, arguments.model)->required();
    addOption(tokenize, arguments, "lora");
    tokenize.add_flag("--decode", arguments.decode, "Turn a list of ids into text");

    CLI::App& render =
        addCommand(app, arguments, "template", "Print a conversation as the model will see it", runTemplate);
    addModelFlag(render, arguments.model)->required();
    addFile(render, "--messages", messagesHelp, arguments.messagesFile)->required();
    addOption(render, arguments, "lora");
    addFlags(render, {OptionGroup::Template}, readerFor(arguments));

    addBenchCommand(app, arguments);
    addPlanCommand(app, arguments);

    CLI::App& pull =
        addCommand(app, arguments, "pull", "Download a model, or bring it up to date, and print its path", runPull);
    pull.add_option("id,-m,--model", arguments.model, "A hub id; ID:Q4_K_M chooses a GGUF file")
        ->type_name("OWNER/NAME")
        ->required();
}

void addDiagnosticCommands(CLI::App& app, Arguments& arguments) {
    CLI::App& doctor = addCommand(app, arguments, "doctor", "Check a model for trouble before it runs", runDoctor);
    addModelFlag(doctor, arguments.model)->required();
    addTokens(doctor, arguments)->description("Your own ids, to check against the table and the context");

    CLI::App& lab = addCommand(app, arguments, "lab", "Make a known mistake, and see it caught", runLab);
    std::string scenarios = "The mistake:";
    for (const LabScenario& scenario : labScenarios()) {
        scenarios += fmt::format("\n{}: {}", scenario.name, scenario.mistake);
    }
    lab.add_option("name", arguments.scenario, scenarios)->type_name("NAME")->required();
    addModelFlag(lab, arguments.model)->required();
    addCaptureOption(lab, arguments);

    CLI::App& replay = addCommand(app, arguments, "replay", "Run a capture again, and say what differs", runReplay);
    addFile(replay, "file", "A .kvcap capture", arguments.replayFile)->required();
    addModelFlag(replay, arguments.model)->description("A model to use in place of the one that the capture names");

    CLI::App& compare =
        addCommand(app, arguments, "compare", "Find where another engine's logits diverge from ours", runCompare);
    addModelFlag(compare, arguments.model)->required();
    addPromptOptions(compare, arguments);
    CLI::Option* remote = addRemoteFlags(compare, arguments.remote);
    addText(compare, "--remote-model", "NAME", "The server's name for the model, if it has several",
            arguments.remoteModel)
        ->needs(remote)
        ->group(remote->get_group());
    addOption(compare, arguments, "max-tokens")
        ->description("The most tokens to compare (default: 32)")
        ->needs(remote)
        ->group(remote->get_group());
    addFile(compare, "--logits", "The other engine's .npy file: [tokens, vocabulary]", arguments.logitsFile)
        ->excludes(remote, "--prompt", "--messages");
    addNumber<double>(compare, "--tolerance",
                      "Compare raw logits and allow this relative error; with --remote, nats (default: 0.5)",
                      arguments.tolerance);
    add(compare, "--precision", "TYPE", "Their run's float32, float16 or bfloat16 (default: told from --logits)",
        [&arguments](const std::string& name) {
            arguments.precision = enumNamed<Precision>(precisionNames, name);
            if (!arguments.precision) {
                throw Error("--precision cannot be {:?}. Give float32, float16 or bfloat16.", name);
            }
        })
        ->excludes(remote, "--tolerance");

    CLI::App& explain =
        addCommand(app, arguments, "explain", "Name the first mistake in a recorded Python script", runExplain);
    addFile(explain, "file", "A .kvrec recording, from `python -m kvscope record`", arguments.replayFile)->required();
    addModelFlag(explain, arguments.model)->description("A model to use in place of the one that the recording names");
    addNumber<double>(explain, "--tolerance", "The distance that counts as diverging (default: by the run's precision)",
                      arguments.tolerance);

    for (CLI::App* command : {&doctor, &lab, &replay, &compare, &explain}) {
        addJsonFlag(*command, arguments);
        addEngineOptions(*command, arguments);
    }

    CLI::App& selftest =
        addCommand(app, arguments, "selftest", "Check a device's kernels against the CPU", runSelfTestCommand);
    addOption(selftest, arguments, "device")->description("auto tests every GPU, or else the CPU");
    addOption(selftest, arguments, "cublas");
    addOption(selftest, arguments, "threads");
    addJsonFlag(selftest, arguments);

    addCommand(app, arguments, "env", "Print versions, processor, driver and GPUs, for a bug report", runEnv);
}

}  // namespace

Arguments parseArguments(const std::vector<std::string>& words) {
    Arguments arguments;
    arguments.engine.captureFolder = defaultCaptureFolder();
    CLI::App app("Runs local language models, and shows their cache and logits.", "kvscope-cli");
    app.allow_windows_style_options(false);  // "/x" is a path on Windows too
    app.require_subcommand(0, 1);
    app.get_formatter()->label("SUBCOMMAND", "COMMAND");
    addModelCommands(app, arguments);
    addInspectCommand(app, arguments);
    addScoringCommands(app, arguments);
    addDiagnosticCommands(app, arguments);
    if (const std::optional<std::string> answer = parseFlags(app, words)) {
        printResult(*answer);
        return {};
    }
    if (arguments.command == nullptr) {
        throw Error("A command is missing, such as generate or chat. See `kvscope-cli --help`.");
    }
    requireLocalFlags(*app.get_subcommands().front());
    validate(arguments.engine);
    validate(arguments.answer);
    requireOutputsSpareInputs(arguments);
    return arguments;
}

}  // namespace kvscope
