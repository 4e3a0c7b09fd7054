// The operations that need only one token's rows: combining columns, blending states and choosing experts.
#pragma once

#include "cpu/fault_sink.h"
#include "expert_arguments.h"
#include "row_arguments.h"

namespace kvscope {

void combineToken(const CombineArguments& arguments, int token, FaultSink& faults);

void blendToken(const BlendArguments& arguments, int token);

void routeToken(const RouteArguments& arguments, int token);

}  // namespace kvscope
