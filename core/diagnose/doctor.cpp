#include "diagnose/diagnostics.h"

#include "diagnose/model_checks.h"
#include "diagnose/playback.h"
#include "error.h"

namespace kvscope {
namespace {

using Status = DoctorCheck::Status;

// An Error inside a check, such as a template that cannot render, is that check's finding.
DoctorCheck guarded(const char* name, const std::function<DoctorCheck()>& check) {
    try {
        return check();
    } catch (const Error& error) {
        if (error.kind() == ErrorKind::Busy) {
            throw;  // a busy engine says nothing about the model
        }
        return {name, Status::Failed, error.what()};
    } catch (const DeviceFailure& failure) {
        return {name, Status::Failed, failure.what()};
    }
}

DoctorCheck checkMemory(Engine& engine) {
    DoctorCheck check{"memory", Status::Ok, engine.summary().placement};
    const Decoder& decoder = engine.decoder();
    for (std::size_t part = 0; part < decoder.parts().size(); ++part) {
        const DeviceDescription& device = decoder.parts()[part].device->description();
        const MemoryBudget& budget = decoder.budgets()[part];
        check.status = budget.fitsWhole() ? check.status : Status::Warning;
        check.message += fmt::format("{}On {} ({}): {}", check.message.empty() ? "" : "\n", device.id, device.name,
                                     budget.describe());
    }
    return check;
}

// Compares two sequences. One decodes its last tokens one by one, while its windows slide. The other prefills the text
// from scratch and releases no pages.
DoctorCheck checkCache(Engine& engine, const std::stop_token& stop) {
    const ModelSpec& spec = engine.model().spec;
    int window = 0;
    for (const LayerSpec& layer : spec.layers) {
        if (layer.memory().windowTokens < spec.maxContextTokens) {  // some configs give a window that no text can pass
            window = std::max(window, layer.memory().windowTokens);
        }
    }
    std::vector<TokenId> tokens(std::min(window + 3 * pageTokens, engine.summary().contextTokens));
    for (std::size_t index = 0; index < tokens.size(); ++index) {
        tokens[index] = static_cast<TokenId>((index + 1) * 7919 % spec.vocabulary);
    }
    const auto lastLogits = [&](std::size_t singleSteps, bool slides) {
        const auto sequence = engine.makeGuestSequence();
        if (!slides) {
            sequence->tables().keepEverything();
        }
        auto fault = engine.feedAll({sequence.get(), std::span(tokens).first(tokens.size() - singleSteps)}, stop);
        std::vector<float> logits;
        const StepProbe probe{.onLogits = [&](std::span<const float> row) { logits.assign(row.begin(), row.end()); }};
        while (!fault && sequence->tokens().size() < tokens.size()) {
            engine.giveWay(stop);
            const Feed feed{sequence.get(), std::span(tokens).subspan(sequence->tokens().size(), 1)};
            fault = faultOf(engine.step({&feed, 1}, Sampling::Draw, probe).front());
        }
        if (fault) {
            throw Error("A trial run met the fault {}: {}", nameOf(fault->kind), explain(*fault));
        }
        return logits;
    };
    const std::vector<float> cached = lastLogits(std::min<std::size_t>(tokens.size(), pageTokens + 1), true);
    const double error = relativeError(std::vector<double>(cached.begin(), cached.end()), lastLogits(1, false));

    const std::string& device = engine.summary().deviceId;
    const double tolerance = device == "cpu" ? 0 : roundingToleranceOf(device, device);
    const char* place = window == 0                   ? ""
                        : std::ssize(tokens) > window ? ", past the window,"
                                                      : ", where the context ends short of the window,";
    return {"cache", error <= tolerance ? Status::Ok : Status::Failed,
            fmt::format("At position {}{} cached and recomputed logits {}.", tokens.size() - 1, place,
                        error == 0 ? "are identical"
                                   : fmt::format("differ by {:.3g} (the tolerance is {})", error, tolerance))};
}

}  // namespace

DoctorReport examineModel(const ExamineModel& request, Engine* loaded, const ProgressCallback& onProgress,
                          const std::stop_token& stop) {
    const ModelPlaces places =
        locateModelPlaces(request.model, request.options.adapter, ModelFiles::All, onProgress, stop);
    Model model = openUncheckedWeights(places);
    Engine::check(model, request.options);
    addTextParts(model, places, Tokenizer::existsIn(places.tokenizer) ? ModelParts::ChatTemplate : ModelParts::Weights,
                 request.options.chatTemplate);

    DoctorReport report{model.name};
    std::vector<DoctorCheck>& checks = report.checks;
    checks.push_back(checkTensors(model, onProgress, stop));
    const bool canRun = report.passed();
    checks.push_back(checkVocabulary(model));
    checks.push_back(guarded("eos", [&] { return checkEndTokens(model); }));
    checks.push_back(guarded("bos", [&] { return checkBeginToken(model); }));
    if (request.tokens) {
        checks.push_back(checkUserTokens(model, *request.tokens, Engine::contextTokensFor(model, request.options)));
    }

    std::unique_ptr<Engine> own;
    Engine* engine = nullptr;
    std::unique_lock<TurnLock> turn;
    checks.push_back(
        !canRun ? DoctorCheck{"memory", Status::Skipped, "The tensors must be mended first."} : guarded("memory", [&] {
            if (loaded != nullptr && loaded->model().weights.fingerprint == model.weights.fingerprint &&
                loaded->model().name == model.name) {
                engine = loaded;
                turn = std::unique_lock(loaded->turns());
            } else {
                own = std::make_unique<Engine>(std::move(model), request.options, onProgress, stop);
                engine = own.get();
            }
            return checkMemory(*engine);
        }));
    if (onProgress) {
        onProgress({"Checking the cache"});
    }
    checks.push_back(engine == nullptr ? DoctorCheck{"cache", Status::Skipped, "The model cannot run."}
                                       : guarded("cache", [&] { return checkCache(*engine, stop); }));
    return report;
}

}  // namespace kvscope
