// One function per command. Each throws an Error for bad input, and Cancelled if Ctrl-C leaves it with no result.
#pragma once

#include "command_line.h"

namespace kvscope {

ExitCode runGenerate(const Arguments& arguments);
ExitCode runBatch(const Arguments& arguments);
ExitCode runChat(const Arguments& arguments);
ExitCode runServe(const Arguments& arguments);
ExitCode runLogits(const Arguments& arguments);
ExitCode runInspect(const Arguments& arguments);
ExitCode runScore(const Arguments& arguments);
ExitCode runDiff(const Arguments& arguments);
ExitCode runBench(const Arguments& arguments);
ExitCode runPlan(const Arguments& arguments);
ExitCode runPull(const Arguments& arguments);
ExitCode runTokenize(const Arguments& arguments);
ExitCode runTemplate(const Arguments& arguments);
ExitCode runDoctor(const Arguments& arguments);
ExitCode runLab(const Arguments& arguments);
ExitCode runReplay(const Arguments& arguments);
ExitCode runExplain(const Arguments& arguments);
ExitCode runCompare(const Arguments& arguments);
ExitCode runSelfTestCommand(const Arguments& arguments);
ExitCode runEnv(const Arguments& arguments);

}  // namespace kvscope
