#include "protocol/json_lines.h"

#include "protocol/answer_parts.h"
#include "protocol/json_values.h"

namespace kvscope {
namespace {

OrderedJson tracedLayersJson(const StepRecord& record) {
    OrderedJson layers = OrderedJson::array();
    for (const LayerRecord& layer : record.layers) {
        const bool hasRange = layer.kind() != CacheKind::None;
        OrderedJson json{{"kind", nameOf(layer.kind())},
                         {"first", hasRange ? OrderedJson(layer.first) : OrderedJson()},
                         {"last", hasRange ? OrderedJson(layer.last) : OrderedJson()},
                         {"slots", layer.slots},
                         {"bytes", layer.bytes}};
        if (layer.source != noValue) {
            json["source"] = layer.source;
        }
        if (layer.stateBytes > 0) {
            json["state_bytes"] = layer.stateBytes;
            json["checkpoints"] = record.checkpoints;
        }
        if (const auto routes = record.experts.of(static_cast<int>(layers.size())); !routes.empty()) {
            json["experts"] = routesJson(routes);
        }
        layers.push_back(std::move(json));
    }
    return layers;
}

OrderedJson traceJson(const StepRecord& record) {
    const GeneratedToken& token = *record.generated;
    OrderedJson line{{"step", token.step},
                     {"position", toldOrNull(record.position)},
                     {"token", toldOrNull(token.chosen.id)},
                     {"entropy", asPrinted(token.entropy)},
                     {"top", jsonListOf(token.top, tokenJson)},
                     {"layers", tracedLayersJson(record)}};
    if (token.blockedProbability) {
        line["blocked_prob"] = asPrinted(*token.blockedProbability);
    }
    return line;
}

OrderedJson resultLogprobJson(const TokenLogprob& token) {
    return {{"id", toldOrNull(token.id)}, {"token", token.bytes}, {"logprob", asPrinted(token.logprob)}};
}

OrderedJson resultPositionJson(const PositionLogprobs& position) {
    OrderedJson json = resultLogprobJson(position.token);
    json["top_logprobs"] = jsonListOf(position.alternatives, resultLogprobJson);
    return json;
}

OrderedJson kernelTimeJson(const KernelTime& kernel) {
    return {{"name", kernel.name}, {"launches", kernel.launches}, {"seconds", kernel.seconds}};
}

}  // namespace

std::string answerLine(const Answer& answer, const std::optional<std::vector<PositionLogprobs>>& logprobs) {
    return toLine(
        {{"text", answer.text},
         {"tokens", jsonListOf(answer.tokens, toldOrNull)},
         {"prompt_tokens", toldOrNull(answer.promptTokens)},
         {"cached_tokens", toldOrNull(answer.cachedTokens)},
         {"finish", nameOf(answer.finish)},
         {"fault", toJson(answer.fault)},
         {"error", orNull(answer.error)},
         {"recovered_fault", toJson(answer.recoveredFault)},
         {"incomplete", answer.incomplete},
         {"violation", orNull(answer.violation)},
         {"cache_miss", cacheMissJson(answer.cacheMiss)},
         {"reasoning", answer.thought ? OrderedJson(answer.thought->reasoningIn(answer.text)) : OrderedJson()},
         {"reply", replyOf(answer.text, answer.thought, answer.toolCalls)},
         {"tool_calls", toolCallsJson(answer.toolCalls)},
         {"logprobs", logprobs ? jsonListOf(*logprobs, resultPositionJson) : OrderedJson()}});
}

std::string traceLine(const StepRecord& record) {
    return toLine(traceJson(record));
}

std::string batchTraceLine(const StepRecord& record) {
    OrderedJson line{{"sequence", record.sequence}};
    line.update(traceJson(record));
    return toLine(line);
}

std::string benchmarkLine(const ModelSummary& model, const BenchmarkPlan& plan, const BenchmarkResult& result) {
    return toLine({{"model", model.name},
                   {"device", model.deviceId},
                   {"device_name", model.deviceName},
                   {"device_detail", model.deviceDetail},
                   {"prompt_tokens", plan.promptTokens},
                   {"decode_tokens", plan.decodeTokens},
                   {"depth", plan.depthTokens},
                   {"prefill_tps", orNull(result.prefillTokensPerSecond)},
                   {"decode_tps", orNull(result.decodeTokensPerSecond)},
                   {"decode_gbps", orNull(result.decodeGigabytesPerSecond)},
                   {"memory_gbps", result.memoryGigabytesPerSecond},
                   {"sequences", plan.sequences},
                   {"weight_types", model.weightTypes},
                   {"weight_bytes", model.weightBytes},
                   {"prefill_kernels", jsonListOf(result.prefillKernels, kernelTimeJson)},
                   {"decode_kernels", jsonListOf(result.decodeKernels, kernelTimeJson)}});
}

std::string labLine(const LabResult& result) {
    return toLine({{"fault", toJson(result.capture->fault)},
                   {"recovered", result.recovered},
                   {"caught", result.caught},
                   {"scenario", orNull(result.capture->lab)}});
}

std::string replayLine(const ReplayResult& result) {
    const auto& divergence = result.firstDivergence;
    return toLine({{"fault", toJson(result.fault)},
                   {"recorded_fault", toJson(result.recordedFault)},
                   {"same_fault", result.sameFault},
                   {"first_divergence", divergence ? OrderedJson(divergence->step) : OrderedJson()},
                   {"divergence", divergence ? OrderedJson{{"sequence", divergence->sequence},
                                                           {"position", divergence->position},
                                                           {"error", divergence->error}}
                                             : OrderedJson()},
                   {"steps", result.steps},
                   {"exact", result.exact},
                   {"same_model", result.sameModel},
                   {"message", result.summary}});
}

std::string doctorLine(const DoctorReport& report) {
    OrderedJson checks = OrderedJson::array();
    for (const DoctorCheck& check : report.checks) {
        checks.push_back({{"name", check.name}, {"status", nameOf(check.status)}, {"message", check.message}});
    }
    return toLine({{"model", report.model}, {"ok", report.passed()}, {"checks", std::move(checks)}});
}

std::string selfTestLine(const SelfTestReport& report) {
    OrderedJson checks = OrderedJson::array();
    for (const SelfTestCheck& check : report.checks) {
        checks.push_back({{"name", check.name},
                          {"error", check.error},  // null if it is infinite
                          {"allowed", check.allowed},
                          {"ok", check.passed()},
                          {"message", check.passed() ? OrderedJson() : OrderedJson(describe(check))}});
    }
    const auto& failure = report.failure;
    return toLine(
        {{"device", report.device.id},
         {"device_name", report.device.name},
         {"device_detail", report.device.detail},
         {"ok", report.passed()},
         {"passes_without", report.faultyKernels.any() ? OrderedJson(nameOf(report.faultyKernels)) : OrderedJson()},
         {"cut_short",
          failure ? OrderedJson{{"kind", nameOf(failure->kind)}, {"message", failure->what()}} : OrderedJson()},
         {"checks", std::move(checks)}});
}

std::string comparisonLine(const Comparison& comparison) {
    const char* place = comparison.windowTokens                                  ? "window_edge"
                        : comparison.firstDivergence == comparison.paddingTokens ? "position_0"
                                                                                 : nullptr;
    OrderedJson line{{"first_divergence", orNull(comparison.firstDivergence)},
                     {"at", place != nullptr ? OrderedJson(place) : OrderedJson()},
                     {"tolerance", comparison.tolerance},
                     {"message", comparison.summary},
                     {"fault", toJson(comparison.fault)},
                     {"errors", comparison.errors}};
    if (comparison.precision) {
        line["precision"] = precisionNames.at(static_cast<std::size_t>(*comparison.precision));
        line["padding"] = comparison.paddingTokens;
        line["padding_attended"] = comparison.attendsToPadding;
    }
    return toLine(line);
}

}  // namespace kvscope
