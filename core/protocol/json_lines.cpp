#include "protocol/json_lines.h"

#include "protocol/json_values.h"

namespace kvscope {
namespace {

OrderedJson tracedLayerJson(const LayerRecord& layer) {
    return {{"kind", layer.kind()},
            {"first", layer.first},
            {"last", layer.last},
            {"slots", layer.slots},
            {"bytes", layer.bytes}};
}

OrderedJson traceJson(const StepRecord& record) {
    const GeneratedToken& token = *record.generated;
    OrderedJson line{{"step", token.step},
                     {"position", record.position},
                     {"token", token.chosen.id},
                     {"entropy", asPrinted(token.entropy)},
                     {"top", jsonListOf(token.top, tokenJson)},
                     {"layers", jsonListOf(record.layers, tracedLayerJson)}};
    if (token.blockedProbability) {
        line["blocked_prob"] = asPrinted(*token.blockedProbability);
    }
    return line;
}

OrderedJson kernelTimeJson(const KernelTime& kernel) {
    return {{"name", kernel.name}, {"launches", kernel.launches}, {"seconds", kernel.seconds}};
}

}  // namespace

std::string answerLine(const Answer& answer) {
    const std::optional<CacheMiss>& miss = answer.cacheMiss;
    return toLine(
        {{"text", answer.text},
         {"tokens", answer.tokens},
         {"prompt_tokens", answer.promptTokens},
         {"cached_tokens", answer.cachedTokens},
         {"finish", nameOf(answer.finish)},
         {"fault", toJson(answer.fault)},
         {"error", orNull(answer.error)},
         {"recovered_fault", toJson(answer.recoveredFault)},
         {"incomplete", answer.incomplete},
         {"violation", orNull(answer.violation)},
         {"cache_miss", miss ? OrderedJson{{"token", miss->token}, {"cause", nameOf(miss->cause)}} : OrderedJson()}});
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
    const char* place = comparison.windowTokens           ? "window_edge"
                        : comparison.firstDivergence == 0 ? "position_0"
                                                          : nullptr;
    return toLine({{"first_divergence", orNull(comparison.firstDivergence)},
                   {"at", place != nullptr ? OrderedJson(place) : OrderedJson()},
                   {"tolerance", comparison.tolerance},
                   {"message", comparison.summary},
                   {"fault", toJson(comparison.fault)},
                   {"errors", comparison.errors}});
}

}  // namespace kvscope
