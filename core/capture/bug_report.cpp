#include "capture/bug_report.h"

#include "capture/environment.h"
#include "files.h"
#include "platform/system.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <span>

namespace kvscope {
namespace {

constexpr std::size_t shownTokens = 400;

// Fences the text so that nothing in it can end the block or be read as Markdown.
std::string codeBlock(std::string_view text) {
    std::string fence = "```";
    while (text.find(fence) != std::string_view::npos) {
        fence += fence;
    }
    return fmt::format("{0}text\n{1}{2}{0}\n", fence, text, text.ends_with('\n') ? "" : "\n");
}

// "18 recurrent, 6 full; 256 experts"
std::string describeLayers(std::span<const LayerSummary> layers) {
    std::map<CacheKind, int> counts;
    int experts = 0;
    for (const LayerSummary& layer : layers) {
        ++counts[cacheKindOf(layer)];
        experts = std::max(experts, layer.experts);
    }
    std::string text;
    for (const auto& [kind, count] : counts) {
        text += fmt::format("{}{} {}", text.empty() ? "" : ", ", count, nameOf(kind));
    }
    return experts > 0 ? fmt::format("{}; {} experts", text, experts) : text;
}

// The biased tokens are only counted, because their ids would tell what a request was about.
std::string describeAdjustments(const LogitAdjustments& adjustments) {
    if (adjustments == LogitAdjustments()) {
        return {};
    }
    return fmt::format(", presence-penalty {}, frequency-penalty {}, biased tokens {}",
                       adjustments.presencePenalty.value_or(0), adjustments.frequencyPenalty.value_or(0),
                       adjustments.bias.size());
}

std::string describeSettings(const Capture& capture, const CapturedSequence& sequence) {
    const ModelSummary& model = capture.model;
    const SamplerSettings& sampler = sequence.sampler;
    return fmt::format("Device: {}, {} ({})\n"
                       "Model: {}{} ({}, {} layers, {}fingerprint {})\n"
                       "Layers: {}\n"
                       "Settings: ctx {}, chunk {}, cache {}, on-full {}\n"
                       "Sampling: temp {}, top-k {}, top-p {}, min-p {}, repeat-penalty {}{}, seed {}\n"
                       "Tokens: {} of prompt, {} in all\n",
                       model.deviceId, model.deviceName, model.deviceDetail, model.name,
                       model.adapterName.empty() ? "" : " with " + model.adapterName, model.family, model.layers.size(),
                       model.weightTypes.empty() ? "" : model.weightTypes + ", ", model.fingerprint,
                       describeLayers(model.layers), model.contextTokens, capture.chunkTokens, nameOf(capture.cache),
                       nameOf(capture.onFull), sampler.temperature, sampler.topK, sampler.topP, sampler.minP,
                       sampler.repeatPenalty, describeAdjustments(sequence.adjustments), sampler.seed,
                       sequence.promptTokens, sequence.tokens.size());
}

std::string withTildeFor(const std::string& home, std::string_view text) {
    std::string result;
    for (std::size_t at = 0; home.size() > 1 && (at = text.find(home)) != std::string_view::npos;) {
        result.append(text.substr(0, at)).append("~");
        text.remove_prefix(at + home.size());
    }
    return result.append(text);
}

}  // namespace

std::string withoutHomePath(std::string_view text) {
    const std::filesystem::path home = (homeFolder() / "").parent_path();
    // On Windows, Qt writes paths with forward slashes.
    return withTildeFor(toUtf8(home.generic_u8string()), withTildeFor(toUtf8(home), text));
}

std::string bugReportOf(const Capture& capture, PrivateText privateText) {
    const CapturedSequence& sequence = capture.sequences[capture.fault ? capture.fault->sequence : 0];
    std::string report = fmt::format("### KVScope: {}\n\n", capture.fault ? nameOf(capture.fault->kind) : "capture");
    if (std::optional<Fault> fault = capture.fault) {
        if (privateText == PrivateText::LeaveOut) {
            fault->tokenText.reset();
        }
        std::string text = fmt::format("{}\nOperation: {}, sequence {}\n", explain(*fault),
                                       fault->operation.value_or("unknown"), fault->sequence);
        if (capture.lab) {
            text += fmt::format("Lab scenario: {}\n", *capture.lab);
        }
        report += codeBlock(text) + "\n";
    }
    report += codeBlock(describe(capture.environment) + describeSettings(capture, sequence));
    if (privateText == PrivateText::LeaveOut) {
        return withoutHomePath(report);
    }
    const std::size_t first = sequence.pieces.size() - std::min(sequence.pieces.size(), shownTokens);
    std::string text = first > 0 ? "…" : "";
    for (std::size_t position = first; position < sequence.pieces.size(); ++position) {
        text += sequence.pieces[position];
    }
    return report + "\n" +
           codeBlock(fmt::format("Source: {}\nCapture: {}\n", capture.model.source, toUtf8(capture.file))) + "\n" +
           codeBlock(text);
}

std::string bugReportOf(const CrashReport& crash, PrivateText privateText) {
    const std::string report = "### KVScope: ended unexpectedly\n\n" + codeBlock(describe(currentEnvironment())) +
                               "\nThe end of the log:\n\n" + codeBlock(crash.logTail);
    return privateText == PrivateText::LeaveOut ? withoutHomePath(report) : report;
}

}  // namespace kvscope
