// Results as single lines of JSON. Their keys are a public interface: add to them, but never rename or remove one.
#pragma once

#include "protocol/answer.h"
#include "protocol/answer_delta.h"
#include "protocol/diagnoses.h"

namespace kvscope {

// Each line ends with a line break.

// `logprobs` are those of the sampled tokens, if the request asked for them.
std::string answerLine(const Answer& answer, const std::optional<std::vector<PositionLogprobs>>& logprobs = {});

// `record` must have generated a token.
std::string traceLine(const StepRecord& record);
std::string batchTraceLine(const StepRecord& record);

std::string benchmarkLine(const ModelSummary& model, const BenchmarkPlan& plan, const BenchmarkResult& result);

std::string labLine(const LabResult& result);
std::string replayLine(const ReplayResult& result);
std::string doctorLine(const DoctorReport& report);
std::string comparisonLine(const Comparison& comparison);
std::string selfTestLine(const SelfTestReport& report);

}  // namespace kvscope
