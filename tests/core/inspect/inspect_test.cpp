// Attention, the logit lens and the check of the cache: against Transformers, and beside a chat that must not notice.
#include "chat/expert_load.h"
#include "error.h"
#include "inspect/inspector.h"
#include "support/model_support.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

using namespace kvscope;
using namespace kvscope::test;

namespace {

const InspectionWants everything{.attention = {0, 1},
                                 .attentionMeans = true,
                                 .norms = {1},
                                 .lens = true,
                                 .prediction = true,
                                 .promptPredictions = true,
                                 .cacheCheck = true,
                                 .experts = true};

Json expectedSteps(const std::string& fixture) {
    return readJsonFile(fixturePath("inspections.json")).at(fixture);
}

double errorAgainst(std::span<const float> ours, const Json& expected) {
    const auto theirs = expected.get<std::vector<float>>();
    return ours.size() == theirs.size() ? worstRowError(ours, theirs, static_cast<int>(ours.size())) : INFINITY;
}

double attentionError(const LayerAttention& ours, const Json& layer) {
    const Json& heads = layer["attention"];
    if (ours.first != layer["first"].get<int>() || ours.heads.size() != heads.size()) {
        return INFINITY;
    }
    double worst = 0;
    std::vector<float> mean(heads[0].size());
    for (std::size_t head = 0; head < heads.size(); ++head) {
        worst = std::max(worst, errorAgainst(ours.heads[head], heads[head]));
        for (std::size_t i = 0; i < mean.size(); ++i) {
            mean[i] += heads[head][i].get<float>() / static_cast<float>(heads.size());
        }
    }
    return std::max(worst, errorAgainst(ours.mean, mean));
}

// Transformers' own order of a token's experts is arbitrary, so they are compared in the order of their ids.
double routesError(std::span<const RoutedExpert> routes, const Json& layer) {
    std::vector<RoutedExpert> sorted(routes.begin(), routes.end());
    std::ranges::sort(sorted, {}, &RoutedExpert::id);
    std::vector<float> weights;
    std::ranges::transform(sorted, std::back_inserter(weights), &RoutedExpert::weight);
    if (!std::ranges::equal(sorted, layer.value("expert_ids", std::vector<int>()), {}, &RoutedExpert::id)) {
        return INFINITY;
    }
    return sorted.empty() ? 0 : errorAgainst(weights, layer["expert_weights"]);
}

double normsError(const LayerNorms& ours, const Json& layer) {
    return std::max(errorAgainst(ours.keys, layer["key_norms"]), errorAgainst(ours.values, layer["value_norms"]));
}

// Tokens that nearly tie may swap places, so each of theirs is looked for among ours.
double lensError(const LensLayer& ours, const Json& layer) {
    std::vector<float> logits;
    std::vector<float> probabilities;
    for (const TokenId id : layer["top_ids"].get<std::vector<TokenId>>()) {
        if (const auto found = std::ranges::find(ours.prediction.top, id, &ScoredToken::id);
            found != ours.prediction.top.end()) {
            logits.push_back(found->logit);
            probabilities.push_back(found->probability);
        }
    }
    return std::max({errorAgainst(logits, layer["top_logits"]), errorAgainst(probabilities, layer["top_probs"]),
                     std::abs(ours.residualNorm / layer["residual_norm"].get<double>() - 1),
                     std::abs(ours.prediction.entropy / layer["entropy"].get<double>() - 1),
                     std::abs(ours.prediction.rank - layer["next_rank"].get<double>()) / fixtureVocabulary});
}

Findings inspectStep(Inspector& inspector, const std::string& fixture, const Json& step) {
    InspectionRequest request{Reference(fixture).firstTokens(step["tokens"].get<int>()),
                              step["tokens"].get<int>(),
                              step["position"].get<int>(),
                              {.lens = true, .experts = true}};
    for (int layer = 0; layer < std::ssize(step["layers"]); ++layer) {
        request.wants.attention.insert(layer);
        request.wants.norms.insert(layer);
    }
    return inspector.inspect(request);
}

int usedPages(Engine& engine) {
    int used = 0;
    for (const CacheGroup& group : engine.decoder().cache().groups()) {
        used += group.pool.usedCount();
    }
    return used;
}

void addKindsOfCache() {
    QTest::addColumn<QString>("fixture");
    for (const char* fixture : {"gemma3", "qwen3_5", "gemma4", "inkling2_loop"}) {
        QTest::newRow(fixture) << fixture;
    }
}

// An engine as the window has it, after an answer that ends in mid-page: positions 0 to 42 are cached.
struct Chat {
    static constexpr int promptTokens = 36;

    explicit Chat(const char* fixture, EngineOptions options = {})
        : engine((options.interactive = true, loadEngine(modelPath(fixture), options))),
          text(Reference(fixture).firstTokens(promptTokens)), transcript(*engine, text, greedy(8)) {
        text.insert(text.end(), transcript.answer.tokens.begin(), transcript.answer.tokens.end());
    }

    Findings inspect(int position, const InspectionWants& wants, const std::stop_token& stop = {}) const {
        return Inspector(*engine).inspect({text, promptTokens, position, wants}, stop);
    }

    // `offset` counts from the start of the layer's part of the page.
    void overwrite(int layer, int position, std::int64_t offset, std::span<const std::byte> bytes) const {
        const KvCache& cache = engine->decoder().cache();
        const auto table = engine->sequences().resident().tables().tableOf(cache.layer(layer).group);
        const auto [device, part] = cache.locate(layer, table[position / pageTokens].page);
        device.upload(part + offset, bytes);
    }

    // Of a model with one KV head, whose values both back ends keep slot by slot.
    void zeroValue(int layer, int position) const {
        const std::int64_t slotBytes = std::int64_t{2} * engine->model().spec.layers[layer].memory().headDim;
        overwrite(layer, position, pageTagBytes + (pageTokens + position % pageTokens) * slotBytes,
                  std::vector<std::byte>(slotBytes));
    }

    std::unique_ptr<Engine> engine;
    std::vector<TokenId> text;
    Transcript transcript;
};

}  // namespace

class InspectTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void matchesTransformers_data() {
        QTest::addColumn<QString>("fixture");
        QTest::addColumn<QString>("split");
        for (const char* fixture : {"gemma3", "gemma2", "gpt2", "llama-linear", "phi3-longrope"}) {
            QTest::newRow(fixture) << fixture << "";
        }
        if (testDevice() != "cpu") {
            QTest::newRow("the head on the CPU") << "gemma2" << "cuda:0=1,cpu=1";
            QTest::newRow("the head on the GPU") << "gemma3" << "cpu=3,cuda:0=1";
        }
    }

    void matchesTransformers() {
        QFETCH(QString, fixture);
        QFETCH(QString, split);
        const auto engine = loadEngine(modelPath(fixture.toStdString()), {.split = split.toStdString()});
        Inspector inspector(*engine);
        std::array<double, 3> worst{};
        for (const Json& step : expectedSteps(fixture.toStdString())) {
            const Findings found = inspectStep(inspector, fixture.toStdString(), step);
            QCOMPARE(found.lens.size(), step["layers"].size());
            for (int layer = 0; layer < std::ssize(found.lens); ++layer) {
                const Json& expected = step["layers"][layer];
                worst = {std::max(worst[0], attentionError(found.attention.at(layer), expected)),
                         std::max(worst[1], lensError(found.lens[layer], expected)),
                         std::max(worst[2], normsError(found.norms.at(layer), expected))};
            }
        }
        qInfo("errors: attention %.5f, lens %.5f, norms %.5f", worst[0], worst[1], worst[2]);
        QVERIFY(std::ranges::max(worst) < tolerance());
    }

    void attentionAndRoutesOfEveryKindOfLayerMatchTransformers_data() {
        QTest::addColumn<QString>("fixture");
        for (const char* fixture : {"qwen3_5_moe", "gemma4", "gemma4_moe", "gpt_oss", "inkling2_loop"}) {
            QTest::newRow(fixture) << fixture;
        }
    }

    void attentionAndRoutesOfEveryKindOfLayerMatchTransformers() {
        QFETCH(QString, fixture);
        const auto engine = loadEngine(modelPath(fixture.toStdString()));
        Inspector inspector(*engine);
        std::array<double, 3> worst{};
        for (const Json& step : expectedSteps(fixture.toStdString())) {
            const Findings found = inspectStep(inspector, fixture.toStdString(), step);
            QCOMPARE(found.lens.size(), step["layers"].size());
            for (int layer = 0; layer < std::ssize(found.lens); ++layer) {
                const Json& expected = step["layers"][layer];
                worst[0] = std::max(worst[0], routesError(found.experts.of(layer), expected));
                QCOMPARE(found.attention.contains(layer), expected.contains("attention"));
                QCOMPARE(found.norms.contains(layer), expected.contains("attention"));
                if (!expected.contains("attention")) {
                    continue;
                }
                const LayerAttention& attention = found.attention.at(layer);
                worst[1] = std::max(worst[1], attentionError(attention, expected));
                QCOMPARE(attention.meanSink.has_value(), expected.contains("sinks"));
                worst[2] =
                    std::max(worst[2], attention.meanSink ? errorAgainst(attention.sinks, expected["sinks"]) : 0);
                const float total = std::accumulate(attention.mean.begin(), attention.mean.end(), 0.0F);
                QVERIFY(std::abs(total + attention.meanSink.value_or(0) - 1) < 1e-4);
            }
        }
        qInfo("errors: routes %.5f, attention %.5f, sinks %.5f", worst[0], worst[1], worst[2]);
        QVERIFY(std::ranges::max(worst) < tolerance());
    }

    void aCheckpointOfTheStateIsCheckedAndACorruptOneIsNamed() {
        const Chat chat("qwen3_5");
        const CacheCheck clean = *chat.inspect(42, {.cacheCheck = true}).cacheCheck;
        QCOMPARE(clean.cachedTokens, 32);
        QVERIFY(clean.layers[2].state && !clean.layers[1].state && clean.layers[2].position == noValue);
        VERIFY_CONTAINS(verdictOf(clean), "The cache is sound");
        VERIFY_CONTAINS(verdictOf(clean), "first 32 tokens and the recurrent state after them");

        const KvCache& cache = chat.engine->decoder().cache();
        const int slot = chat.engine->sequences().resident().tables().tableOf(cache.state(2, 1).group)[1].page;
        const auto [device, matrix] = cache.states().locate(2, 1, slot);
        device.zero(matrix, sizeof(float) * chat.engine->model().spec.layers[2].memory().stateFloats[1]);
        VERIFY_CONTAINS(verdictOf(*chat.inspect(42, {.cacheCheck = true}).cacheCheck),
                        "wrong in layer 2: its recurrent state after 32 tokens");
    }

    void aStepsRecordedExpertsAreThoseOfItsTokens() {
        if (testDevice() != "cpu") {
            QSKIP("Only the CPU gives the same bits");
        }
        const Chat chat("qwen3_5_moe", {.chunkTokens = 19});
        Inspector inspector(*chat.engine);
        ExpertLoad recorded;
        ExpertLoad inspected;
        for (const StepRecord& record : chat.transcript.records) {
            recorded.add(record);
            for (int position = record.position + 1 - record.fedTokens; position <= record.position; ++position) {
                const ExpertRoutes found =
                    inspector.inspect({chat.text, Chat::promptTokens, position, {.experts = true}}).experts;
                inspected.add({.fedTokens = 1, .experts = found});
                QVERIFY(position < record.position || found.routes == record.experts.routes);
            }
        }
        QCOMPARE(recorded.tokens(), 43);
        for (const int layer : {0, 1}) {
            QVERIFY(std::ranges::equal(recorded.of(layer), inspected.of(layer)));
            QCOMPARE(std::accumulate(recorded.of(layer).begin(), recorded.of(layer).end(), 0), 2 * 43);
        }
    }

    void theComparisonCatchesAWrongHeadLayerOrSoftCap() {
        const Json step = expectedSteps("gemma3")[1];
        const auto engine = loadEngine(modelPath("gemma3"));
        Inspector inspector(*engine);
        Findings found = inspectStep(inspector, "gemma3", step);
        QVERIFY(attentionError(found.attention[0], step["layers"][1]) > 0.1);
        QVERIFY(lensError(found.lens[0], step["layers"][1]) > 0.1);
        QVERIFY(normsError(found.norms[0], step["layers"][1]) > 0.1);
        std::swap(found.attention[0].heads[0], found.attention[0].heads[1]);
        QVERIFY(attentionError(found.attention[0], step["layers"][0]) > 0.1);

        const ModelCopy uncapped("gemma2");
        uncapped.patch("config.json", R"({"attn_logit_softcapping": 0})");
        const auto other = loadEngine(uncapped.path());
        Inspector otherInspector(*other);
        const Json capped = expectedSteps("gemma2")[1];
        QVERIFY(attentionError(inspectStep(otherInspector, "gemma2", capped).attention[0], capped["layers"][0]) > 0.1);
    }

    void promptTokensGetTheirProbabilityAndRank() {
        const Reference reference("gemma3");
        const auto engine = loadEngine(modelPath("gemma3"), {.chunkTokens = 8});
        const Findings found =
            Inspector(*engine).inspect({reference.firstTokens(20), 20, 3, {.promptPredictions = true}});
        QCOMPARE(found.promptPredictions.size(), std::size_t{19});
        for (std::size_t position = 0; position < 19; ++position) {
            const auto row = std::span(reference.logits).subspan(position * fixtureVocabulary, fixtureVocabulary);
            const float own = row[reference.tokens[position + 1]];
            double total = 0;
            for (const float logit : row) {
                total += std::exp(logit - own);
            }
            const auto above = [&](double margin) {
                return std::ranges::count_if(row, [&](float logit) { return logit > own + margin; });
            };
            const Prediction& ours = found.promptPredictions[position];
            QCOMPARE(ours.actual->id, reference.tokens[position + 1]);
            QVERIFY(std::abs(ours.actual->probability * total - 1) < 2 * tolerance());
            QVERIFY(ours.rank > above(2 * tolerance()) && ours.rank <= above(-2 * tolerance()));
        }
    }

    void eachStepOfAnAnswerIsTakenAgainAsItWas_data() { addKindsOfCache(); }

    // The early ones have left the sliding layers, and going back rewinds the inspector's own sequence.
    void eachStepOfAnAnswerIsTakenAgainAsItWas() {
        QFETCH(QString, fixture);
        if (testDevice() != "cpu") {
            QSKIP("Only the CPU gives the same bits");
        }
        const auto engine = loadEngine(modelPath(fixture.toStdString()), {.interactive = true});
        std::vector<TokenId> text = Reference(fixture.toStdString()).firstTokens(5);
        const Transcript transcript(*engine, text, greedy(70));
        text.insert(text.end(), transcript.answer.tokens.begin(), transcript.answer.tokens.end());
        Inspector inspector(*engine);
        for (const int token : {69, 59, 35, 27, 28, 0, 64}) {
            const GeneratedToken& recorded = *transcript.records[token].generated;
            const Findings found = inspector.inspect({text, 5, 4 + token, {.lens = true, .prediction = true}});
            const Prediction& ours = *found.prediction;
            QVERIFY(found.lens.back().prediction.actual->logit == ours.actual->logit);
            QCOMPARE(ours.actual->id, recorded.chosen.id);
            QVERIFY(ours.actual->logit == recorded.chosen.logit);
        }
    }

    void aCleanCachePassesItsCheck() {
        Chat chat("gemma3");
        const auto verify = [&chat](int position) {
            const CacheCheck check = *chat.inspect(position, {.cacheCheck = true}).cacheCheck;
            QCOMPARE(check.cachedTokens, position);
            QCOMPARE(check.layers.size(), std::size_t{4});
            VERIFY_CONTAINS(verdictOf(check), "The cache is sound");
            for (const LayerDifference& layer : check.layers) {
                QVERIFY(testDevice() != "cpu" || (layer.output == 0 && layer.slot == 0));
            }
        };
        verify(42);
        chat.engine->sequences().retire(chat.engine->sequences().resident());
        verify(30);  // from the prefix cache
        chat.engine->sequences().forgetPrefixes();
        VERIFY_CONTAINS(verdictOf(*chat.inspect(42, {.cacheCheck = true}).cacheCheck), "nothing to check");
    }

    void aCorruptSlotIsNamed_data() {
        QTest::addColumn<int>("layer");
        QTest::addColumn<int>("position");
        QTest::newRow("in a whole page of the full layer") << 2 << 3;
        QTest::newRow("in the page being written") << 1 << 39;
    }

    void aCorruptSlotIsNamed() {
        QFETCH(int, layer);
        QFETCH(int, position);
        const Chat chat("gemma3");
        chat.zeroValue(layer, position);
        const CacheCheck check = *chat.inspect(42, {.cacheCheck = true}).cacheCheck;
        QCOMPARE(check.firstBadLayer.value_or(-1), layer);
        QCOMPARE(check.layers[layer].position, position);
        QVERIFY(check.layers[layer].output > check.layers[layer - 1].output);
        VERIFY_CONTAINS(verdictOf(check), "wrong in layer " + std::to_string(layer));
    }

    void aFaultIsReportedAndLeaksNoPage() {
        const Chat chat("gemma3");
        const int used = usedPages(*chat.engine);
        chat.overwrite(3, 39, 39 % pageTokens * sizeof(SlotTag), std::vector<std::byte>(sizeof(SlotTag)));
        Inspector inspector(*chat.engine);
        const Findings found = inspector.inspect({chat.text, Chat::promptTokens, 42, everything});
        QVERIFY(found.fault && found.lens.empty());
        QCOMPARE(found.fault->kind, FaultKind::CacheNotFilled);
        QCOMPARE(found.fault->layer.value_or(-1), 3);
        QCOMPARE(usedPages(*chat.engine), used);
        QVERIFY(!inspector.inspect({chat.text, Chat::promptTokens, 38, everything}).fault);
    }

    void aFullCacheRefusesAndEvictsNothing() {
        const Chat chat("llama", {.cacheTokens = 48});
        const int used = usedPages(*chat.engine);
        for (const int position : {42, 32}) {  // short of a page to copy to, and of one to write to
            const Findings found = chat.inspect(position, {.lens = true});
            QVERIFY(found.fault && found.fault->kind == FaultKind::OutOfMemory);
            VERIFY_CONTAINS(found.fault->message, "--cache-tokens");
            QCOMPARE(usedPages(*chat.engine), used);
        }
        const Answer next = chat.engine->generate(chat.text, greedy(2));
        QCOMPARE(next.finish, Finish::Length);
        QCOMPARE(next.cachedTokens, 43);
    }

    void theChatDoesNotNotice_data() { addKindsOfCache(); }

    void theChatDoesNotNotice() {
        QFETCH(QString, fixture);
        if (testDevice() != "cpu") {
            QSKIP("This is the host's bookkeeping, and slow to emulate");
        }
        const Chat plain(qPrintable(fixture));
        const Chat inspected(qPrintable(fixture));
        const std::vector<TokenId> again(plain.text.begin(), plain.text.begin() + Chat::promptTokens);
        const std::vector<TokenId> edited(plain.text.begin(), plain.text.begin() + 20);
        for (const std::vector<TokenId>& prompt : {again, edited, plain.text}) {
            for (const int position : {42, 10}) {
                QVERIFY(!inspected.inspect(position, everything).fault);
            }
            QCOMPARE(usedPages(*inspected.engine), usedPages(*plain.engine));
            const Transcript expected(*plain.engine, prompt, greedy(3));
            const Transcript actual(*inspected.engine, prompt, greedy(3));
            QCOMPARE(actual.answer.tokens, expected.answer.tokens);
            QCOMPARE(actual.answer.cachedTokens, expected.answer.cachedTokens);
            QCOMPARE(actual.answer.cacheMiss.has_value(), expected.answer.cacheMiss.has_value());
            QVERIFY(actual.records.back().layers == expected.records.back().layers);
            QCOMPARE(actual.records.back().checkpoints, expected.records.back().checkpoints);
            QVERIFY(actual.records.back().generated->entropy == expected.records.back().generated->entropy);
        }
    }

    void aStopOrABadRequestThrows() {
        const Chat chat("llama", {.contextTokens = 64});
        const int used = usedPages(*chat.engine);
        std::stop_source stop;
        stop.request_stop();
        QVERIFY_THROWS_EXCEPTION(Cancelled, chat.inspect(42, {.lens = true}, stop.get_token()));
        QCOMPARE(usedPages(*chat.engine), used);
        VERIFY_CONTAINS(errorOf([&] { chat.inspect(44, everything); }), "positions go from 0 to 43");
        VERIFY_CONTAINS(errorOf([&] { chat.inspect(4, {.norms = {2}}); }), "layers 0 to 1");
        VERIFY_CONTAINS(errorOf([&] { Inspector(*chat.engine).inspect({std::vector(70, 9), 70, 69, everything}); }),
                        "Raise --ctx");
    }
};

QTEST_APPLESS_MAIN(InspectTest)
#include "inspect_test.moc"
