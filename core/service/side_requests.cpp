#include "service/side_requests.h"

#include "chat/prompt_spelling.h"
#include "diagnose/diagnostics.h"
#include "diagnose/npy.h"
#include "diagnose/selftest.h"
#include "diagnose/set_up_runs.h"
#include "explain/explain.h"
#include "library/plan.h"

namespace kvscope {
namespace {

struct SideRequest {
    void operator()(const CompileConstraint& command) const {
        const StartedMatcher started = engine().grammars().start(command.constraint, {}, stop);
        std::ranges::for_each(started.warnings, link.onNotice());
    }

    void operator()(const EncodePrompt& command) const {
        const Model& model = engine().model();
        const auto* ids = std::get_if<std::vector<TokenId>>(&command.prompt);
        const EngineOptions& options = engine().options();
        link.post(PromptLaidOut{ids != nullptr ? layoutOfIds(model, *ids)
                                               : ContextWindow(model, command.prompt, options.contextTokens,
                                                               options.onFull, link.onNotice())
                                                     .layout({}, {})});
    }

    void operator()(const SpellPrompt& command) const { link.post(spell(engine().model(), command)); }

    // The cache grows as it is used, so its usage is a share of the pages that it has so far.
    void operator()(const ReadMetrics& /*command*/) const {
        const std::lock_guard turn(engine().turns());
        std::map<PageUse, double> pages;
        for (const PageMap::Group& group : engine().sequences().mapPages().groups) {
            for (const PageUse use : group.pages) {
                ++pages[use];
            }
        }
        const double used = pages[PageUse::Own] + pages[PageUse::Shared];
        const double all = used + pages[PageUse::Cached] + pages[PageUse::Free];
        link.post(EngineMetrics{{{"vllm:kv_cache_usage_perc", all > 0 ? used / all : 0},
                                 {"kvscope:kv_pages_used", used},
                                 {"kvscope:kv_pages_cached", pages[PageUse::Cached]},
                                 {"kvscope:kv_pages_free", pages[PageUse::Free]}}});
    }

    void operator()(const InspectionRequest& request) const {
        const std::lock_guard turn(engine().turns());
        auto inspector =
            served->idleInspector ? std::move(served->idleInspector) : std::make_unique<Inspector>(engine());
        try {
            Findings findings = inspector->inspect(request, stop);
            if (findings.fault && engine().recoverOnCpu(*findings.fault)) {
                findings = inspector->inspect(request, stop);
            }
            link.post(std::make_shared<const Findings>(std::move(findings)));
        } catch (const Cancelled&) {
            served->idleInspector = std::move(inspector);  // the inspection that replaces this one goes on from here
            throw;
        }
        served->idleInspector = std::move(inspector);
    }

    void operator()(const RunLab& command) const {
        const auto turn = takeTurn();
        link.post(runLab(engine(), command.scenario, stop));
    }

    void operator()(const ExamineModel& command) const {
        if (served != nullptr) {
            takeTurn();  // only to free the idle inspector's pages: the doctor reads files without a turn
        }
        link.post(examineModel(command, served != nullptr ? &engine() : nullptr, link.onProgress(), stop));
    }

    void operator()(const CompareLogits& command) const {
        const auto turn = takeTurn();
        link.post(compareLogits(engine(), command, stop));
    }

    void operator()(const WriteLogits& command) const {
        NpyWriter file(command.file, command.tokens.size(), engine().model().spec.vocabulary);
        const auto turn = takeTurn();
        const auto onRows = [&file](std::span<const float> rows) { file.append(rows); };
        if (const SharedCapture faulty = engine().computeLogits(command.tokens, onRows, stop)) {
            link.post(faulty);
        } else {
            file.finish();
        }
    }

    void operator()(const ReplayCapture& command) const {
        const auto turn = takeTurn();
        link.post(replay(engine(), *command.capture, stop));
    }

    void operator()(const ExplainRun& command) const {
        link.post(std::make_shared<const Explanation>(explainRun(command, link.onProgress(), stop)));
    }

    void operator()(const ScoreText& command) const {
        link.post(std::make_shared<const TextScore>(scoreText(command, {link.onProgress(), link.onNotice()}, stop)));
    }

    void operator()(const DiffSetUps& command) const {
        link.post(std::make_shared<const SetUpDiff>(diffSetUps(command, {link.onProgress(), link.onNotice()}, stop)));
    }

    void operator()(const PlanMemory& command) const {
        link.post(std::make_shared<const MemoryPlan>(planMemory(command.model, command.options, stop)));
    }

    void operator()(const BenchmarkPlan& plan) const {
        const auto turn = takeTurn();
        link.post(runBenchmark(engine(), plan, stop));
    }

    void operator()(const TestDevices& command) const {
        testDevices(command.options, link.post, link.onNotice(), link.onProgress(), stop);
    }

    // The worker thread serves LoadModel, UnloadModel and Generate itself.
    void operator()(const auto& /*command*/) const { assert(false); }

    Engine& engine() const { return requireModel(served).engine; }

    std::unique_lock<TurnLock> takeTurn() const {
        std::unique_lock turn(engine().turns());
        served->idleInspector.reset();
        return turn;
    }

    ServedModel* served;
    const RequestLink& link;
    std::stop_token stop;
};

}  // namespace

ServedModel& requireModel(ServedModel* served) {
    if (served == nullptr) {
        throw Error(ErrorKind::NoModel, "No model is loaded. Open one first.");
    }
    return *served;
}

void serveSideRequest(const Command& command, ServedModel* served, const RequestLink& link) {
    std::visit(SideRequest{served, link, link.stop.get_token()}, command);
}

}  // namespace kvscope
