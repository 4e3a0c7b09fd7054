// Runs a step's routed experts. The routes are sorted by expert, so that each expert's weights are read once, and all
// the experts' panels are shared among the threads together.
#pragma once

#include "cpu/fault_sink.h"
#include "cpu/matrix_product.h"
#include "cpu/thread_pool.h"
#include "device.h"

#include <vector>

namespace kvscope {

class ExpertRunner {
public:
    // Its scratch memory comes from `device`.
    ExpertRunner(Device& device, ThreadPool& pool, FaultSink& faults, const WorkLimits& limits);

    static std::uint64_t scratchBytes(int threads, const WorkLimits& limits);

    void run(const ExpertsArguments& arguments);

private:
    // An expert that has tokens. Each route has a *place*, which is its row in the scratch memory, and an expert's
    // places are adjacent.
    struct Batch {
        int expert = 0;
        int firstPlace = 0;
        int tokens = 0;
        int firstTask = 0;
    };

    // A row for each place, as floats or rounded or both. A batch's rounded blocks are [blocks, its tokens].
    struct Rows {
        Panel panelOf(const Batch& batch, int columns) const;
        float* floatsAt(int place, int columns) const;
        RoundedBlock* blocksOf(const Batch& batch, int columns) const;

        Buffer floats;
        Buffer rounded;
    };

    void sortRoutes(const ExpertsArguments& arguments);
    void gatherInputs(const ExpertsArguments& arguments);
    void gateAll(const ExpertsArguments& arguments);
    void projectAllDown(const ExpertsArguments& arguments);
    void sumResults(const ExpertsArguments& arguments);

    template <typename Action>
    void forEachPanel(const Matrix& shape, int unitRows, const Rows& inputs, const Action& action);

    ThreadPool& pool_;
    FaultSink& faults_;
    Buffer roundedTokens_;          // RoundedBlock: [blocks, tokens]
    Rows outer_;                    // the experts' inputs, and later their results
    Rows inner_;                    // what their gates give
    std::vector<Buffer> upPanels_;  // one per thread
    std::vector<Batch> batches_;
    std::vector<int> nextPlaces_;    // for each expert, while sorting
    std::vector<int> placeOfRoute_;  // noValue if the route's guard failed
    std::vector<int> tokenOfPlace_;
};

}  // namespace kvscope
