// The command line, parsed.
#pragma once

#include "model/synthetic.h"
#include "protocol/diagnoses.h"
#include "protocol/option_table.h"
#include "protocol/remote_options.h"
#include "server/server_options.h"

namespace kvscope {

enum class ExitCode { Done = 0, BadInput = 2, Fault = 3, Interrupted = 130 };

struct BenchArguments {
    BenchmarkPlan plan;  // its depth and its sequences come from the two lists
    std::vector<int> depths{0};
    std::vector<int> sequenceCounts{1};
    std::optional<std::string> syntheticModel;
    WeightMix weightMix = WeightMix::BF16;
    std::optional<std::filesystem::path> ggufFile;
    std::optional<std::filesystem::path> configFile;
};

// What follows the word `versus` in `diff`: the changes that make the second run from the first.
struct VersusArguments {
    std::optional<std::string> model;
    OptionText options;
    bool dropsAdapter = false;
};

struct Arguments : OptionValues {
    ExitCode (*command)(const Arguments&) = nullptr;  // null when --help or --version has been answered
    std::string model;
    BenchArguments bench;
    ServerOptions server;  // as far as the flags of `serve` alone set it
    std::optional<std::string> prompt;
    std::optional<std::string> systemPrompt;
    std::optional<std::filesystem::path> messagesFile;
    std::optional<std::vector<TokenId>> tokens;
    std::optional<std::filesystem::path> textFile;
    std::optional<VersusArguments> versus;
    std::optional<std::filesystem::path> batchFile;
    std::optional<std::filesystem::path> traceFile;
    std::filesystem::path outputFile;
    std::optional<std::filesystem::path> captureFile;
    std::filesystem::path replayFile;
    std::filesystem::path schemaFile;  // the schema's text is in `answer`
    std::filesystem::path logitsFile;
    std::string scenario;
    std::optional<int> position;
    std::optional<int> layer;
    std::optional<int> head;
    std::optional<double> tolerance;
    std::optional<Precision> precision;
    RemoteOptions remote;
    std::string remoteModel;  // for `compare`, where `model` is our own
    bool raw = false;
    bool json = false;
    bool decode = false;
};

// Throws an Error for bad usage.
Arguments parseArguments(const std::vector<std::string>& words);

}  // namespace kvscope
