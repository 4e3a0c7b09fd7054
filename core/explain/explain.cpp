#include "explain/explain.h"

#include "diagnose/distribution_distance.h"
#include "error.h"
#include "explain/index_verdict.h"
#include "explain/model_choice.h"
#include "explain/reproduction.h"
#include "explain/spec_variants.h"
#include "explain/weight_differences.h"
#include "utf8.h"

namespace kvscope {
namespace {

std::string counted(std::size_t count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

int callOf(const Diagnosis& diagnosis) {
    return diagnosis.place ? diagnosis.place->call : -1;
}

// What one model of the recording was asked to do.
struct ModelWork {
    std::vector<LogitsCheck> checks;
    std::optional<RunPlace> firstPlace;
    int longestTextTokens = 0;
    Precision precision = Precision::Fp32;
};

std::vector<ModelWork> workOfModels(const ScriptRun& run, const ScriptTexts& texts) {
    std::vector<ModelWork> works(run.models.size());
    for (int number = 0; number < std::ssize(run.calls); ++number) {
        const RecordedCall& call = *run.calls[number];
        ModelWork& work = works[call.model];
        work.firstPlace = work.firstPlace.value_or(texts.at(number, 0, 0).place);
        work.precision = std::max({work.precision, call.precision, run.models[call.model].precision});
        int length = 0;
        for (int row = 0; row < std::ssize(call.rows); ++row) {
            length = std::max(length, std::min(std::ranges::max(call.rows[row].positions), INT32_MAX - 1) + 1);
            for (int column = 0; column < call.columns; ++column) {
                const RowText& text = texts.at(number, row, column).text;
                work.longestTextTokens = std::max(
                    {work.longestTextTokens, texts.tree().lengthOf(text.meant), texts.tree().lengthOf(text.seen)});
            }
        }
        for (const RecordedLogits& logits : call.result ? call.result->logits : std::span<const RecordedLogits>()) {
            if (const FedToken& token = texts.at(number, logits.row, logits.column);
                !token.isPadding && !logits.ids.empty() && token.text.meant >= 0) {
                work.checks.push_back({&logits, &token, length});
            }
        }
    }
    return works;
}

Diagnosis differentWeights(const WeightDifferences& differences, const Model& files, const RunPlace& place) {
    const std::size_t others = differences.changed.size() - 1;
    const bool isAdapters = differences.changed.front().find(".lora_") != std::string::npos;
    return {Cause::DifferentWeights, place,
            fmt::format("{}{} in memory {} from {}.", differences.changed.front(),
                        others > 0 ? " and " + counted(others, "other weight") : "", others > 0 ? "differ" : "differs",
                        files.name),
            isAdapters ? "Load the adapter that you mean with `PeftModel.from_pretrained`, and keep it enabled."
                       : "Load the checkpoint that you mean, and heed any warning of newly initialised weights. If "
                         "the script changes them on purpose, save the model and give that folder with -m."};
}

bool hasQuantisedWeights(const Model& files) {
    return std::ranges::any_of(files.weights.types, isQuantised);
}

Diagnosis quantisedFiles(const ModelSummary& files, const RunPlace& place) {
    return {Cause::DifferentWeights, place,
            fmt::format("{} is quantised ({}) and the script's model is not, which may alone account for the logits.",
                        files.name, files.weightTypes),
            "Name the checkpoint that the script loaded with -m."};
}

class Explainer {
public:
    Explainer(const ExplainRun& command, ProgressCallback onProgress, std::stop_token stop)
        : command_(command), run_(*command.run), indices_(run_, stop), onProgress_(std::move(onProgress)),
          stop_(std::move(stop)),
          result_{
              .diagnosis = indices_.diagnosis, .notes = indices_.notes, .calls = static_cast<int>(run_.calls.size())} {}

    Explanation explain() && {
        std::vector<ModelWork> works = workOfModels(run_, indices_.texts);
        for (int model = 0; model < std::ssize(works); ++model) {
            if (works[model].firstPlace) {
                tryToReplay(model, works[model]);
            }
        }
        if (indices_.diagnosis && hasEarlierCause_) {
            note(laterMistakeNote(*indices_.diagnosis));
        }
        std::ranges::sort(result_.compared, {}, &ComparedLogits::place);
        result_.summary = summary();
        return std::move(result_);
    }

private:
    void note(std::string text) {
        if (std::ranges::find(result_.notes, text) == result_.notes.end()) {
            result_.notes.push_back(std::move(text));
        }
    }

    // Whether this is a later state of a model that has run in training mode, and now has other weights.
    bool wasTrained(int model, int firstCall) const {
        const RecordedModel& later = run_.models[model];
        return std::ranges::any_of(std::span(run_.calls).first(firstCall), [&](const auto& call) {
            const RecordedModel& earlier = run_.models[call->model];
            return call->isTraining && earlier.source == later.source &&
                   !std::ranges::equal(earlier.weights, later.weights, {}, &RecordedWeight::digest,
                                       &RecordedWeight::digest);
        });
    }

    void tryToReplay(int model, ModelWork& work) {
        if (wasTrained(model, work.firstPlace->call)) {
            note("The logits were not checked from the first step of training on, since that changes the weights.");
            return;
        }
        const ModelChoice choice = chooseModel(command_, model, stop_);
        if (choice.model.empty()) {
            note(fmt::format("The logits were not checked, because {}.", choice.problem));
            return;
        }
        ReplaySettings settings{choice.model, command_.options, work.precision, command_.tolerance, onProgress_, stop_};
        settings.options.adapter = choice.adapter;
        try {
            ModelReplay replay(std::move(settings), indices_.texts.tree(), work.longestTextTokens);
            replayModel(model, work, replay);
        } catch (const Error& error) {
            if (choice.isUsers) {
                throw;
            }
            note(fmt::format("The logits were not checked. {}", error.what()));
        }
    }

    void replayModel(int model, ModelWork& work, ModelReplay& replay) {
        const RecordedModel& recorded = run_.models[model];
        if (onProgress_) {
            onProgress_({"Comparing the weights"});
        }
        const WeightDifferences weights = compareWeights(recorded, replay.files(), stop_);
        const std::optional<ModelSpec> rounded = withRoundedRope(replay.files().spec, recorded);
        if (rounded) {
            note("Casting the whole model rounded RoPE's frequencies too. The replay rounds them alike, but the error "
                 "grows with the position. Give `dtype` to `from_pretrained` in place of `.to()` or `.half()`.");
        }
        const ModelSpec spec = rounded.value_or(replay.files().spec);
        keepComparable(work.checks, recorded, replay);
        const ModelSummary summary = replay.use(spec);
        if (onProgress_) {
            onProgress_({"Replaying the calls"});
        }
        std::vector<ComparedLogits> compared = replay.compare(work.checks, &RowText::meant);
        const std::optional<std::size_t> divergence = replay.firstDivergenceOf(compared);
        const Reproduction reproduction{run_,    indices_.models[model], indices_.texts, replay, spec, work.checks,
                                        compared};

        // The indices' diagnosis stands unless something went wrong in an earlier call.
        std::optional<Diagnosis>& first = result_.diagnosis;
        const auto comesFirst = [&first](const RunPlace& place) { return !first || place.call < callOf(*first); };
        const bool isIndexed = first && first->place && run_.calls[callOf(*first)]->model == model;
        if (!weights.changed.empty()) {
            const bool showsAtOnce = divergence && compared[*divergence].place.call == work.firstPlace->call;
            const Diagnosis different =
                differentWeights(weights, replay.files(), showsAtOnce ? compared[*divergence].place : *work.firstPlace);
            comesFirst(*different.place) ? replaceDiagnosis(different, summary) : note(laterMistakeNote(different));
        } else if (divergence && comesFirst(compared[*divergence].place)) {
            if (onProgress_) {
                onProgress_({"Looking for the cause"});
            }
            const Diagnosis found = reproduction.diagnoseDivergence(*divergence);
            const bool mayBeRounding = found.cause == Cause::Unknown && !found.isReproduced &&
                                       recorded.quantisation.empty() && hasQuantisedWeights(replay.files());
            replaceDiagnosis(mayBeRounding ? quantisedFiles(summary, *found.place) : found, summary);
        } else if (!first && !command_.tolerance) {
            if (const std::optional<Diagnosis> found = reproduction.findSmallMistake()) {
                replaceDiagnosis(*found, summary);
            }
        }
        if (isIndexed && !hasEarlierCause_) {
            first->isReproduced =
                indices_.slip ? reproduction.repeatsSlip(*indices_.slip) : reproduction.repeatsFailure(*first);
            result_.model = summary;
        }
        result_.model = result_.model.value_or(summary);
        precision_ = std::max(precision_, work.precision);
        spellTokens(model, replay.files());
        std::ranges::move(compared, std::back_inserter(result_.compared));
    }

    void replaceDiagnosis(Diagnosis diagnosis, const ModelSummary& model) {
        result_.diagnosis = std::move(diagnosis);
        result_.model = model;
        hasEarlierCause_ = true;
    }

    void keepComparable(std::vector<LogitsCheck>& checks, const RecordedModel& recorded, ModelReplay& replay) {
        if (!recorded.quantisation.empty() && !hasQuantisedWeights(replay.files())) {
            checks.clear();
            note(fmt::format("The logits were not checked, because the script quantised the weights with {}. Save the "
                             "quantised model, and name it with -m.",
                             recorded.quantisation));
        }
        const std::size_t left = std::erase_if(
            checks, [&replay](const LogitsCheck& check) { return !replay.canRun(check.token->text.meant); });
        if (left > 0) {
            note(fmt::format("The logits at {} were not checked, because their text has a token that {} lacks, or "
                             "does not fit the context.",
                             counted(left, "position"), replay.files().name));
        }
    }

    void spellTokens(int model, const Model& files) {
        const auto spell = [&](const std::vector<TokenId>& ids) {
            for (const TokenId id : ids) {
                if (!result_.spellings.contains(id) && files.tokenizer->hasToken(id)) {
                    const std::string_view bytes = files.tokenizer->bytesOf(id);
                    const std::string label = files.tokenizer->labelOf(id);
                    result_.spellings[id] = {label, findInvalidUtf8(bytes) ? label : std::string(bytes)};
                }
            }
        };
        for (const auto& call : run_.calls) {
            if (call->model != model || !files.tokenizer) {
                continue;
            }
            std::ranges::for_each(call->rows, spell, &RecordedRow::ids);
            spell(call->chosen);
            if (call->result) {
                std::ranges::for_each(call->result->logits, spell, &RecordedLogits::ids);
            }
        }
    }

    bool hasCheckedAll() const {
        std::size_t recorded = 0;
        for (int number = 0; number < std::ssize(run_.calls); ++number) {
            if (const auto& result = run_.calls[number]->result) {
                recorded += std::ranges::count_if(result->logits, [&](const RecordedLogits& logits) {
                    return !indices_.texts.at(number, logits.row, logits.column).isPadding;
                });
            }
        }
        return recorded == result_.compared.size();
    }

    std::string summary() const {
        const std::string calls = counted(run_.calls.size(), "call");
        const std::vector<ComparedLogits>& compared = result_.compared;
        if (run_.calls.empty()) {
            return "The recording has no calls of a Transformers model that generates text.";
        }
        if (compared.empty()) {
            return result_.diagnosis ? fmt::format("The indices of {} were checked, but no logits.", calls)
                                     : fmt::format("The indices of {} are right. No logits were checked.", calls);
        }
        const std::string positions = counted(compared.size(), "position");
        if (result_.diagnosis) {
            return fmt::format("The logits at {} in {} were compared with those of a right run.", positions, calls);
        }
        const ComparedLogits& worst = *std::ranges::max_element(compared, {}, &ComparedLogits::distance);
        return fmt::format("{} Its logits agree with ours at {} in {}: the largest distance is {:.2g}, "
                           "and the tolerance for {} is {:.2g}{}.",
                           hasCheckedAll() ? "The run is right." : "The run is right as far as it could be checked.",
                           positions, calls, worst.distance, precisionNames.at(static_cast<std::size_t>(precision_)),
                           worst.tolerance, worst.distance > worst.tolerance ? ", which a lone position may pass" : "");
    }

    const ExplainRun& command_;
    const ScriptRun& run_;
    const IndexVerdict indices_;
    ProgressCallback onProgress_;
    std::stop_token stop_;
    Explanation result_;
    Precision precision_ = Precision::Fp32;
    bool hasEarlierCause_ = false;  // the diagnosis is no longer that of the indices
};

}  // namespace

Explanation explainRun(const ExplainRun& command, const ProgressCallback& onProgress, const std::stop_token& stop) {
    validateTolerance(command.tolerance.value_or(0));
    return Explainer(command, onProgress, stop).explain();
}

}  // namespace kvscope
