// A Qt Test class whose every test runs once on each back end.
#pragma once

#include "kernels/rig.h"
#include "support/test_support.h"

namespace kvscope::test {

// `hasFastKernels` is for operations that a GPU can run in two ways.
inline void addBackendRows(bool hasFastKernels) {
    QTest::addColumn<int>("backendIndex");
    QTest::newRow("cpu") << static_cast<int>(Backend::Cpu);
    QTest::newRow("cuda") << static_cast<int>(Backend::CudaWithCublas);
    if (hasFastKernels) {
        QTest::newRow("cuda in fp32") << static_cast<int>(Backend::CudaFp32);
    }
}

inline Backend currentBackend() {
    QFETCH_GLOBAL(int, backendIndex);
    return static_cast<Backend>(backendIndex);
}

inline void skipUnlessBuilt() {
    if (!isBuilt(currentBackend())) {
        QSKIP("This build is CPU-only.");
    }
}

inline Step stepOf(Rig& rig, int tokens) {
    StepPlan plan;
    plan.add(0, tokens);
    return rig.step(plan);
}

inline bool usesTensorCores(int rows, bool quantised = false) {
    return currentBackend() >= Backend::Cuda && rows > (quantised ? 4 : 8);
}

// Tensor cores take their inputs in bf16, and the CPU rounds them to 16 bits for quantised weights.
inline double toleranceFor(int rows, bool quantised = false) {
    if (usesTensorCores(rows, quantised)) {
        return 1e-2;
    }
    return quantised && currentBackend() == Backend::Cpu ? 1e-4 : 1e-5;
}

// Every sequence's fault, so that a failed comparison shows them all.
inline QString faultsOf(Rig& rig, const Step& step) {
    std::string text;
    for (const std::string& fault : rig.faults(step)) {
        text += (text.empty() ? "" : "; ") + fault;
    }
    return QString::fromStdString(text);
}

}  // namespace kvscope::test

#define VERIFY_CLOSE(actual, expected, width, tolerance)                                                               \
    do {                                                                                                               \
        const double error = kvscope::test::worstRowError(actual, expected, width);                                    \
        QVERIFY2(error <= (tolerance), ("the worst row is off by " + std::to_string(error)).c_str());                  \
    } while (false)
