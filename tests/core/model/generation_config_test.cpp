// What a folder's generation_config.json makes of sampling and stopping.
#include "support/model_support.h"

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Ids = std::vector<TokenId>;

// An empty `generation` stands for a folder without that file.
GenerationConfig generationOf(std::string_view generation, const std::string& modelKeys = "") {
    const ScratchFolder folder;
    folder.write("config.json", R"({"model_type": "llama", "vocab_size": 100, "eos_token_id": 2)" + modelKeys + "}");
    if (!generation.empty()) {
        folder.write("generation_config.json", generation);
    }
    return readModelConfig(folder.path()).generation;
}

}  // namespace

class GenerationConfigTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void aTemperatureWithoutDoSampleIsGreedy() {
        QCOMPARE(generationOf(R"({"temperature": 0.7, "top_p": 0.5})").sampler.temperature, 0.0F);
        QCOMPARE(generationOf(R"({"temperature": 0.7, "do_sample": true})").sampler.temperature, 0.7F);
    }

    void aChatIsGreedyOnlyIfTheModelAsksForThat() {
        const ModelCopy copy("llama");
        const auto temperature = [&copy](std::string_view generation) {
            copy.write("generation_config.json", generation);
            return *loadEngine(copy.path(), {.interactive = true})->summary().samplingDefaults.temperature;
        };
        QVERIFY(temperature(R"({"temperature": 0.7})") > 0);
        QCOMPARE(temperature(R"({"temperature": 0})"), 0.0F);
        QCOMPARE(temperature(R"({"temperature": 0.7, "do_sample": false})"), 0.0F);
    }

    void samplingKeepsFiftyTokensUnlessTopKSaysOtherwise() {
        QCOMPARE(generationOf(R"({"do_sample": true})").sampler.topK, 50);
        QCOMPARE(generationOf(R"({"do_sample": true, "top_k": 0})").sampler.topK, 0);
        QCOMPARE(generationOf(R"({"do_sample": true, "top_k": 7})").sampler.topK, 7);
        QCOMPARE(generationOf("{}").sampler.topK, 0);
    }

    void suppressedTokensAndBadWordsAreRead() {
        const GenerationConfig config = generationOf(
            R"({"suppress_tokens": [5, 100, -1, 6], "begin_suppress_tokens": [2, 9], "bad_words_ids": [[7], [2]]})");
        QCOMPARE(config.suppressedTokens, (Ids{5, 6, 7}));
        QCOMPARE(config.suppressedAtStart, (Ids{2, 9}));
    }

    void anEndTokenMayBeWrittenWithAPoint() {
        QCOMPARE(generationOf(R"({"eos_token_id": [7.0, 9]})").endTokens, (Ids{2, 7, 9}));
        VERIFY_CONTAINS(errorOf([] { generationOf(R"({"eos_token_id": 7.5})"); }), "eos_token_id is 7.5");
    }

    void stopStringsAreOneOrAList() {
        QCOMPARE(generationOf(R"({"stop_strings": "Q:"})").stopStrings, std::vector<std::string>{"Q:"});
        QCOMPARE(generationOf(R"({"stop_strings": ["a", "b"]})").stopStrings, (std::vector<std::string>{"a", "b"}));
    }

    void configJsonServesOnlyWhereThereIsNoGenerationConfig() {
        const std::string keys = R"(, "do_sample": true, "temperature": 0.5)";
        QCOMPARE(generationOf("", keys).sampler.temperature, 0.5F);
        QCOMPARE(generationOf("{}", keys).sampler.temperature, 0.0F);
        QVERIFY(!generationOf("", R"(, "do_sample": false, "temperature": 1.0)").choosesSampling);
    }

    void aSettingThatCannotBeAppliedIsRefusedByName() {
        for (const std::string setting :
             {R"("num_beams": 4)", R"("no_repeat_ngram_size": 3)", R"("min_new_tokens": 5)", R"("typical_p": 0.9)",
              R"("sequence_bias": [[[5], 1.0]])", R"("forced_bos_token_id": 0)", R"("bad_words_ids": [[5, 6]])",
              R"("suppress_tokens": "all")", R"("stop_strings": [""])"}) {
            VERIFY_CONTAINS(errorOf([&] { generationOf(R"({"do_sample": true, )" + setting + "}"); }),
                            "generation_config.json: " + setting.substr(1, setting.find('"', 1) - 1) + " is ");
        }
    }

    void settingsWithoutAnEffectAreNotRefused() {
        const GenerationConfig config = generationOf(
            R"({"num_beams": 1, "min_length": 0, "no_repeat_ngram_size": 0, "bad_words_ids": null, "typical_p": 0.9,
                "forced_bos_token_id": null, "length_penalty": 2.0, "max_length": 20, "repetition_penalty": 1.5})");
        QCOMPARE(config.sampler.repeatPenalty, 1.5F);
    }
};

QTEST_APPLESS_MAIN(GenerationConfigTest)
#include "generation_config_test.moc"
