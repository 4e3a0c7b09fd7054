#include "server/server_metrics.h"

#include "utf8.h"

#include <fmt/core.h>

namespace kvscope {
namespace {

std::string escapedLabelValue(std::string_view value) {
    std::string escaped;
    for (const char byte : replaceInvalidUtf8(value, [](char /*byte*/) { return "?"; })) {
        if (byte == '\\' || byte == '"' || byte == '\n') {
            escaped += '\\';
        }
        escaped += byte == '\n' ? 'n' : byte;
    }
    return escaped;
}

std::string metricHeading(std::string_view name, std::string_view type, std::string_view help) {
    return fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
}

std::string_view metricTypeOf(std::string_view name) {
    return name.ends_with("_total") ? "counter" : "gauge";
}

std::string_view vllmReasonOf(Finish finish) {
    switch (finish) {
    case Finish::Eos:
    case Finish::Stop: return "stop";
    case Finish::Length:
    case Finish::ContextFull: return "length";
    case Finish::Cancelled: return "abort";
    default: return "error";
    }
}

}  // namespace

void ServerMetrics::Histogram::add(std::optional<double> seconds) {
    if (!seconds) {
        return;
    }
    ++count;
    sumSeconds += *seconds;
    for (std::size_t bucket = 0; bucket < atMost.size(); ++bucket) {
        atMost[bucket] += *seconds <= secondsBounds[bucket] ? 1 : 0;
    }
}

std::string ServerMetrics::Histogram::text(std::string_view name, std::string_view help,
                                           std::string_view labels) const {
    std::string lines = metricHeading(name, "histogram", help);
    for (std::size_t bucket = 0; bucket < atMost.size(); ++bucket) {
        lines += fmt::format("{}_bucket{{{},le=\"{}\"}} {}\n", name, labels, secondsBounds[bucket], atMost[bucket]);
    }
    return lines + fmt::format("{0}_bucket{{{1},le=\"+Inf\"}} {2}\n{0}_sum{{{1}}} {3}\n{0}_count{{{1}}} {2}\n", name,
                               labels, count, sumSeconds);
}

void ServerMetrics::TokenCounts::add(const ServedRequest& request) {
    prompt += request.promptTokens;
    cached += request.cachedTokens;
    output += request.outputTokens;
}

// A counter that is there from the start lets Prometheus see its first increase.
ServerMetrics::ServerMetrics()
    : finishes_{{"abort", 0}, {"error", 0}, {"length", 0}, {"stop", 0}},
      outcomes_{{"disconnected", 0}, {"done", 0}, {"failed", 0}, {"refused", 0}} {}

void ServerMetrics::addEnded(const RequestFigures& figures) {
    const ServedRequest& request = figures.request();
    tokens_.add(request);
    ++outcomes_[nameOf(request.state)];
    for (const Finish finish : figures.finishes()) {
        ++finishes_[vllmReasonOf(finish)];
    }
    if (request.cacheMiss) {
        ++missCauses_[nameOf(request.cacheMiss->cause)];
    }
    queue_.add(request.queueSeconds);
    firstToken_.add(request.firstTokenSeconds);
    perToken_.add(figures.secondsPerToken());
    if (request.state == ServedRequest::State::Done) {
        endToEnd_.add(figures.secondsSinceArrival());
    }
}

std::string ServerMetrics::text(std::string_view modelName, std::span<const ServedRequest* const> underWay,
                                const EngineMetrics& engine) const {
    TokenCounts tokens = tokens_;
    std::size_t waiting = 0;
    for (const ServedRequest* request : underWay) {
        tokens.add(*request);
        waiting += request->state == ServedRequest::State::Queued ? 1 : 0;
    }
    const std::string labels = fmt::format("model_name=\"{}\"", escapedLabelValue(modelName));
    std::string lines;
    const auto single = [&](std::string_view name, std::string_view help, auto value) {
        lines += metricHeading(name, metricTypeOf(name), help) + fmt::format("{}{{{}}} {}\n", name, labels, value);
    };
    const auto byLabel = [&](std::string_view name, std::string_view help, const char* label,
                             const CountsByLabel& counts) {
        lines += metricHeading(name, "counter", help);
        for (const auto& [value, count] : counts) {
            lines += fmt::format("{}{{{}=\"{}\",{}}} {}\n", name, label, value, labels, count);
        }
    };
    single("vllm:num_requests_running", "Requests in prefill or decoding.", underWay.size() - waiting);
    single("vllm:num_requests_waiting", "Requests in the queue.", waiting);
    single("vllm:prompt_tokens_total", "Prompt tokens, cached or not.", tokens.prompt);
    single("vllm:generation_tokens_total", "Sampled tokens.", tokens.output);
    single("vllm:prefix_cache_queries_total", "Prompt tokens that were looked up in the prefix cache.", tokens.prompt);
    single("vllm:prefix_cache_hits_total", "Prompt tokens that came from the prefix cache.", tokens.cached);
    byLabel("vllm:request_success_total", "Answers, by how they ended.", "finished_reason", finishes_);
    byLabel("kvscope:requests_total", "Requests for answers, by how they ended.", "outcome", outcomes_);
    byLabel("kvscope:cache_misses_total", "Requests that computed cached text again, by cause.", "cause", missCauses_);
    for (const auto& [name, value] : engine.values) {
        single(name, "As the engine reports it.", value);
    }
    return lines + queue_.text("vllm:request_queue_time_seconds", "Time from arrival to the prefill.", labels) +
           firstToken_.text("vllm:time_to_first_token_seconds", "Time from arrival to the first token.", labels) +
           perToken_.text("vllm:request_time_per_output_token_seconds", "A request's mean time per token.", labels) +
           endToEnd_.text("vllm:e2e_request_latency_seconds", "Time from arrival to the end of the reply.", labels);
}

}  // namespace kvscope
