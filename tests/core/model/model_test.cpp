// Configs and safetensors files: what is read, and what is refused.
#include "files.h"
#include "support/model_support.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <sys/stat.h>

using namespace kvscope;
using namespace kvscope::test;

namespace {

ModelSpec specOf(std::string_view config) {
    return parseModelSpec(parseJson(config, "config"), "config.json");
}

std::string loadError(const ModelCopy& model) {
    return errorOf([&] { openModel(toUtf8(model.path()), ModelParts::ChatTemplate); });
}

std::string describe(const ModelSpec& spec) {
    std::string text;
    for (const LayerSpec& layer : spec.layers) {
        text += fmt::format("{}/{}/{} ", layer.memory().windowTokens, std::get<AttentionSpec>(layer.mixer).rope.theta,
                            std::get<AttentionSpec>(layer.mixer).rope.factor);
    }
    return text;
}

// Of the first tokens, against the fixture that the copy was made from.
double errorAgainst(std::string_view fixture, const ModelCopy& copy) {
    const Reference reference(fixture);
    return worstRowError(logitsOf(*loadEngine(copy.path()), reference.firstTokens(5)), reference.logits);
}

void renameTensors(const ModelCopy& copy, const std::function<std::string(const std::string&)>& rename) {
    copy.editHeader([&rename](Json& header) {
        header.erase("__metadata__");
        Json renamed;
        for (const auto& [name, entry] : header.items()) {
            renamed[rename(name)] = entry;
        }
        header = renamed;
    });
}

}  // namespace

class ModelTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void gemma3TextConfigFallsBackOnTheClassDefaults() {
        const ModelSpec spec = specOf(R"({"model_type": "gemma3", "text_config": {"hidden_size": 2560}})");
        QCOMPARE(attentionOf(spec).heads, 8);
        QCOMPARE(attentionOf(spec).kvHeads, 4);
        QCOMPARE(attentionOf(spec).headDim, 256);
        QCOMPARE(spec.vocabulary, 262208);
        QCOMPARE(attentionOf(spec).scale, 1.0F / 16);
        QVERIFY(spec.tiedEmbeddings);
        QCOMPARE(attentionOf(spec, 4).rope.theta, 1e4);
        QCOMPARE(attentionOf(spec, 5).rope.theta, 1e6);
    }

    void oldAndNewGemmaKeysScaleTheFullLayersOnly() {
        const std::string common = R"({"model_type": "gemma3_text", "num_hidden_layers": 3, "sliding_window": 7, )";
        const std::string expected = "7/20/1 7/20/1 0/300/8 ";
        QCOMPARE(describe(specOf(common + R"("sliding_window_pattern": 3, "rope_theta": 300, "rope_local_base_freq": 20,
            "rope_scaling": {"type": "linear", "factor": 8}})")),
                 expected);
        QCOMPARE(
            describe(specOf(common + R"("layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
            "rope_parameters": {"sliding_attention": {"rope_theta": 20},
                                "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 300}}})")),
            expected);
    }

    void oldAndNewLlamaKeysAgree() {
        const std::string common = R"({"model_type": "llama", "num_hidden_layers": 1, )";
        for (const char* keys : {R"("rope_theta": 300, "rope_scaling": {"type": "linear", "factor": 4}})",
                                 R"("rope_theta": 300, "rope_scaling": {"rope_type": "linear", "factor": 4}})",
                                 R"("rope_parameters": {"rope_type": "linear", "factor": 4, "rope_theta": 300}})"}) {
            QCOMPARE(describe(specOf(common + keys)), "0/300/4 ");
        }
    }

    void aBadConfigIsRefusedByKeyAndValue_data() {
        QTest::addColumn<QString>("keys");
        QTest::addColumn<QString>("expected");
        QTest::newRow("family") << R"("model_type": "mamba")" << R"(model_type is "mamba")";
        QTest::newRow("rope") << R"("rope_scaling": {"rope_type": "spiral"})" << R"(rope_type is "spiral")";
        QTest::newRow("old rope") << R"("rope_scaling": {"type": "dynamic"})" << R"(type is "dynamic")";
        QTest::newRow("factor") << R"("rope_scaling": {"type": "linear"})" << "factor is missing";
        QTest::newRow("partial") << R"("partial_rotary_factor": 0.5)" << "partial_rotary_factor is 0.5";
        QTest::newRow("zero") << R"("num_attention_heads": 0)" << "num_attention_heads is 0";
        QTest::newRow("huge") << R"("num_hidden_layers": 1e12)" << "num_hidden_layers is 1";
        QTest::newRow("text") << R"("hidden_size": "big")" << R"(hidden_size is "big")";
        QTest::newRow("groups") << R"("num_key_value_heads": 5)" << "a divisor of the 32";
        QTest::newRow("activation") << R"("hidden_act": "relu")" << R"(hidden_act is "relu")";
        QTest::newRow("quantised") << R"("quantization_config": {"quant_method": "gptq"})" << "gptq";
        QTest::newRow("divisors") << R"("rope_scaling": {"type": "longrope", "short_factor": [1]})" << "64 positive";
        QTest::newRow("heads") << R"("model_type": "gpt2", "n_head": 7)" << "n_head is 7";
        QTest::newRow("layers") << R"("model_type": "gemma3_text", "layer_types": ["x"])" << "26 entries";
        QTest::newRow("no window") << R"("num_hidden_layers": 1, "layer_types": ["sliding_attention"])"
                                   << "no sliding_window is in use";
        QTest::newRow("bidirectional") << R"("is_causal": false)" << "is_causal is false";
        QTest::newRow("bidirectional text part")
            << R"("model_type": "gemma3", "text_config": {"is_causal": false})" << "text_config: is_causal is false";
        QTest::newRow("unlike layers") << R"("per_layer_config": {"1": {"rms_norm_eps": 0.1}})" << "per_layer_config";
        QTest::newRow("early GPTQ") << R"("quantization_config": {"group_size": 128, "desc_act": true})" << "GPTQ";
        QTest::newRow("early AWQ") << R"("quantization_config": {"group_size": 128, "zero_point": true})" << "AWQ";
    }

    void aBadConfigIsRefusedByKeyAndValue() {
        QFETCH(QString, keys);
        QFETCH(QString, expected);
        const std::string error = errorOf([&] { specOf(R"({"model_type": "llama", )" + keys.toStdString() + "}"); });
        VERIFY_CONTAINS(error, "config.json");
        VERIFY_CONTAINS(error, expected.toStdString());
    }

    void anotherFamilyIsRefusedWithThoseThatWork() {
        VERIFY_CONTAINS(errorOf([] { specOf(R"({"model_type": "mixtral"})"); }),
                        "gemma, gemma2, gemma3, gemma4, gemma4_unified, gpt2, gpt_oss, granite, ");
    }

    void qwenSlidesOnlyWhenItSaysSoAndThenFromMaxWindowLayersOn() {
        const std::string common =
            R"({"model_type": "qwen2", "num_hidden_layers": 2, "sliding_window": 7, "max_window_layers": 1)";
        QCOMPARE(describe(specOf(common + "}")), "0/10000/1 0/10000/1 ");
        QCOMPARE(describe(specOf(common + R"(, "use_sliding_window": true})")), "0/10000/1 7/10000/1 ");
    }

    void layerTypesAreFollowedInEveryFamily() {
        for (const std::string family :
             {"llama", "mistral", "ministral", "phi3", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "gpt2"}) {
            const Json config{{"model_type", family},
                              {"num_hidden_layers", 2},
                              {"sliding_window", 7},
                              {"use_sliding_window", true},
                              {"layer_types", Json::array({"full_attention", "sliding_attention"})}};
            const ModelSpec spec = specOf(config.dump());
            QCOMPARE(fmt::format("{} {} {}", family, spec.layers[0].memory().windowTokens,
                                 spec.layers[1].memory().windowTokens),
                     family + " 0 7");
        }
    }

    void aMistralWithMixedLayersMatchesTransformers() {
        const std::vector<float> expected = readNpy(modelPath("mistral") / "reference_mixed_logits.npy");
        const auto tokens = Reference("mistral").firstTokens(static_cast<int>(expected.size()) / fixtureVocabulary);
        const ModelCopy copy("mistral");
        const double allSliding = worstRowError(logitsOf(*loadEngine(copy.path()), tokens), expected);
        copy.patch("config.json", R"({"layer_types": ["full_attention", "sliding_attention"]})");
        const double mixed = worstRowError(logitsOf(*loadEngine(copy.path()), tokens), expected);
        qInfo("error %.5f, and %.5f with a window in every layer", mixed, allSliding);
        QVERIFY(mixed < tolerance());
        QVERIFY(allSliding > 0.1);
    }

    void eachTypeOfLayerMayHaveItsOwnRotationInAnyFamily() {
        QCOMPARE(describe(specOf(R"({"model_type": "gemma2", "num_hidden_layers": 2, "sliding_window": 7,
            "rope_parameters": {"sliding_attention": {"rope_theta": 20}, "full_attention": {"rope_theta": 300}}})")),
                 "7/20/1 0/300/1 ");
    }

    void anEmptyRopeScalingDoesNotHideTheRopeParameters() {
        QCOMPARE(describe(specOf(R"({"model_type": "llama", "num_hidden_layers": 1, "rope_scaling": {},
                                     "rope_parameters": {"rope_theta": 300}})")),
                 "0/300/1 ");
    }

    void gpt2TakesTheOtherFamiliesNamesForItsSizes() {
        const ModelSpec spec = specOf(R"({"model_type": "gpt2", "hidden_size": 96, "num_attention_heads": 3,
                                          "num_hidden_layers": 5, "max_position_embeddings": 9})");
        QCOMPARE(
            fmt::format("{} {} {} {}", spec.hidden, attentionOf(spec).heads, spec.layers.size(), spec.maxContextTokens),
            "96 3 5 9");
    }

    void gemma3sOuterConfigDecidesWhetherTheHeadIsTied() {
        QVERIFY(specOf(R"({"model_type": "gemma3", "text_config": {"tie_word_embeddings": false}})").tiedEmbeddings);
        QVERIFY(!specOf(R"({"model_type": "gemma3", "tie_word_embeddings": false})").tiedEmbeddings);
    }

    void everyNameOfTheTanhGeluIsRead() {
        for (const std::string name : {"gelu_new", "gelu_fast", "gelu_python_tanh", "gelu_accurate"}) {
            QCOMPARE(denseOf(specOf(Json{{"model_type", "gpt2"}, {"activation_function", name}}.dump())).activation,
                     Activation::GeluTanh);
        }
    }

    void nullTurnsOffWhatAbsenceLeavesAtItsDefault() {
        QCOMPARE(specOf(R"({"model_type": "mistral"})").layers[0].memory().windowTokens, 4096);
        QCOMPARE(specOf(R"({"model_type": "mistral", "sliding_window": null})").layers[0].memory().windowTokens, 0);
        const ModelSpec gemma = specOf(R"({"model_type": "gemma2", "attn_logit_softcapping": null})");
        QCOMPARE(attentionOf(gemma).softCap, 0.0F);
        QCOMPARE(gemma.logitSoftCap, 30.0F);
    }

    void gemma1SaysGeluAndMeansTheTanhForm() {
        QCOMPARE(denseOf(specOf(R"({"model_type": "gemma", "hidden_act": "gelu"})")).activation, Activation::GeluTanh);
        VERIFY_CONTAINS(errorOf([] { specOf(R"({"model_type": "llama", "hidden_act": "gelu"})"); }), "hidden_act");
    }

    void yarnLengthensTheContext() {
        QCOMPARE(specOf(R"({"model_type": "qwen2", "rope_scaling": {"type": "yarn", "factor": 4}})").maxContextTokens,
                 131072);
    }

    void endTokensAreTheUnionOfAllThreeFiles() {
        const ModelCopy copy("llama");
        copy.patch("generation_config.json", R"({"eos_token_id": [7, 9]})");
        const Model model = openModel(toUtf8(copy.path()), ModelParts::Tokenizer);
        QCOMPARE(model.generation.endTokens, (std::vector<TokenId>{1, 7, 9, 2}));
    }

    void anEndlessListOfEndTokensIsRefused() {
        const ModelCopy copy("llama");
        copy.write("generation_config.json",
                   fmt::format(R"({{"eos_token_id": [{}]}})", fmt::join(std::vector<int>(1025), ",")));
        VERIFY_CONTAINS(loadError(copy), "a list of at most 1024");
    }

    void textTensorsAreFoundUnderEveryPrefix() {
        for (const std::string prefix : {"model.", "model.language_model.", "language_model.model."}) {
            const ModelCopy copy("gemma3-multimodal");
            renameTensors(copy, [&prefix](const std::string& name) {
                constexpr std::string_view stored = "language_model.model.";
                return name.starts_with(stored) ? prefix + name.substr(stored.size()) : name;
            });
            QVERIFY(errorAgainst("gemma3-multimodal", copy) < 0.01);
        }
    }

    void aTrainingWrappersPrefixIsTakenOff() {
        for (const char* fixture : {"mistral", "gpt2", "gemma3-multimodal", "lfm2", "nemotron_h"}) {
            for (const std::string prefix : {"module.", "_orig_mod.", "base_model.model.", "student.net."}) {
                const ModelCopy copy(fixture);
                renameTensors(copy, [&prefix](const std::string& name) { return prefix + name; });
                QVERIFY(errorAgainst(fixture, copy) < 0.01);
            }
        }
    }

    void aWrapperAroundEachLayerIsTakenOff() {
        const ModelCopy copy("mistral");
        renameTensors(copy, [](std::string name) {
            const std::size_t layerEnd = std::string_view("model.layers.0.").size();
            return name.starts_with("model.layers.") ? name.insert(layerEnd, "_checkpoint_wrapped_module.") : name;
        });
        QVERIFY(errorAgainst("mistral", copy) < 0.01);
    }

    void aTiedModelWithAHeadOfItsOwnUsesIt() {
        const ModelCopy copy("llama");
        copy.patch("config.json", R"({"tie_word_embeddings": true})");
        QVERIFY(errorAgainst("llama", copy) < 0.01);
    }

    void aTiedTableMayBeSavedAsTheHeadAlone() {
        for (const auto& [fixture, table] : {std::pair{"qwen2", "embed_tokens.weight"}, {"gpt2", "wte.weight"}}) {
            const ModelCopy copy(fixture);
            renameTensors(
                copy, [end = table](const std::string& name) { return name.ends_with(end) ? "lm_head.weight" : name; });
            QVERIFY(errorAgainst(fixture, copy) < 0.01);
            copy.patch("config.json", R"({"tie_word_embeddings": false})");
            VERIFY_CONTAINS(loadError(copy), std::string("no tensor ") + table);
        }
    }

    void aTensorThatTheConfigLeavesUnusedIsRefusedByName() {
        const ModelCopy shallow("mistral");
        shallow.patch("config.json", R"({"num_hidden_layers": 1})");
        VERIFY_CONTAINS(loadError(shallow), "has the tensor model.layers.1.input_layernorm.weight, for which");
        const ModelCopy unbiased("llama-linear");
        unbiased.patch("config.json", R"({"mlp_bias": false})");
        VERIFY_CONTAINS(loadError(unbiased), "has the tensor model.layers.0.mlp.down_proj.bias, for which");
        for (const std::string name : {"lm_head.bias", "score.weight", "model.layers.0.self_attn.q_norm.weight"}) {
            const ModelCopy copy("qwen2");
            copy.editHeader([&name](Json& header) { header[name] = header["model.norm.weight"]; });
            VERIFY_CONTAINS(loadError(copy), "has the tensor " + name);
        }
    }

    void leftoversThatDoNotBearOnTheLogitsAreSkipped() {
        const ModelCopy copy("gpt2");
        copy.editHeader([](Json& header) {
            for (const char* name : {"transformer.h.0.attn.bias", "transformer.h.0.attn.masked_bias",
                                     "model.layers.0.self_attn.rotary_emb.inv_freq", "v_head.summary.weight",
                                     "model.vision_tower.patch.weight", "multi_modal_projector.norm.weight"}) {
                header[name] = header["transformer.ln_f.weight"];
            }
        });
        QVERIFY(errorAgainst("gpt2", copy) < 0.01);
    }

    void towersAndDraftingLayersAreSkipped() {
        const ModelCopy copy("gemma4_moe");
        copy.editHeader([](Json& header) {
            for (const char* name : {"model.audio_tower.layers.0.norm.weight", "model.embed_audio.projection.weight",
                                     "model.embed_vision.projection.weight", "mtp.layers.0.mlp.experts.down_proj"}) {
                header[name] = header["model.language_model.norm.weight"];
            }
        });
        QVERIFY(errorAgainst("gemma4_moe", copy) < 0.01);
    }

    void onlyALayerThatSharesACacheMayLeaveItsProjectionsUnused() {
        const ModelCopy copy("gemma4_moe");
        const std::string attention = "model.language_model.layers.1.self_attn.";
        copy.editHeader(
            [&](Json& header) { header[attention + "v_proj.weight"] = header[attention + "k_proj.weight"]; });
        VERIFY_CONTAINS(loadError(copy), "has the tensor " + attention + "v_proj.weight");
    }

    void expertsAreCopiedOnlyIfTheyAreTransposedOrInterleaved() {
        const auto copiedBytes = [](const char* fixture) {
            return openModel(toUtf8(modelPath(fixture)), ModelParts::Weights).tensors->copiedBytes();
        };
        for (const char* fixture : {"qwen3_moe", "qwen3_5_moe", "gemma4_moe", "lfm2_moe", "nemotron_h_moe"}) {
            QCOMPARE(copiedBytes(fixture), 0U);
        }
        QCOMPARE(copiedBytes("qwen3_vl_moe"), 2U * 4 * 3 * 64 * 32 * 2);  // layers, experts, projections, BF16 matrix
    }

    void aStackOfExpertsOfAnotherShapeIsNamed() {
        for (const char* shape : {"[3, 128, 32]", "[6, 16, 128]", "[12288]", "[3, 64, 32]", "[]"}) {
            const ModelCopy copy("qwen3_5_moe");
            copy.editHeader([&](Json& header) {
                header["model.language_model.layers.1.mlp.experts.gate_up_proj"]["shape"] = Json::parse(shape);
            });
            VERIFY_CONTAINS(loadError(copy), "layers.1.mlp.experts.gate_up_proj ");
        }
        const ModelCopy fewer("qwen3_5_moe");
        fewer.editHeader([](Json& header) {
            Json& stack = header["model.language_model.layers.1.mlp.experts.down_proj"];
            stack["shape"][0] = 5;
            stack["data_offsets"][1] = stack["data_offsets"][1].get<int>() - 32 * 32 * 2;
        });
        VERIFY_CONTAINS(loadError(fewer), "has the shape [5, 32, 32], but config.json calls for [6, 32, 32]");
    }

    void oneWeightUnderTwoNamesMustHaveOneValue() {
        const ModelCopy copy("mistral");
        copy.editHeader([](Json& header) { header["norm.weight"] = header["model.norm.weight"]; });
        QVERIFY(errorAgainst("mistral", copy) < 0.01);
        copy.editHeader([](Json& header) { header["norm.weight"] = header["model.layers.0.input_layernorm.weight"]; });
        VERIFY_CONTAINS(loadError(copy), "the same weight with different values");
    }

    void shardsWithNoIndexAreFoundByTheirNames() {
        const ModelCopy copy("llama");
        std::filesystem::remove(copy.path() / "model.safetensors.index.json");
        copy.write("._model-00001-of-00002.safetensors", "macOS's attributes");
        QVERIFY(errorAgainst("llama", copy) < 0.01);
        const auto stray = copy.write("model-00001-of-00003.safetensors", "");
        VERIFY_CONTAINS(loadError(copy), "the shards of more than one checkpoint");
        std::filesystem::remove(stray);
        std::filesystem::remove(copy.path() / "model-00001-of-00002.safetensors");
        VERIFY_CONTAINS(loadError(copy), "model-00001-of-00002.safetensors is missing: it is one of the 2 shards");
    }

    void gptqAndAwqAreNamedWithARemedyWhereverTheyShow() {
        const std::string remedy = "Use a GGUF, bitsandbytes 4-bit or unquantised version";
        const ModelCopy copy("mistral");
        renameTensors(copy, [](const std::string& name) {
            return name.ends_with("_proj.weight") ? name.substr(0, name.rfind('.')) + ".qweight" : name;
        });
        VERIFY_CONTAINS(loadError(copy), "qweight is quantised with GPTQ or AWQ");
        VERIFY_CONTAINS(loadError(copy), remedy);
        std::filesystem::rename(copy.path() / "model.safetensors", copy.path() / "gptq_model-4bit-128g.safetensors");
        copy.write("quantize_config.json", "{}");
        VERIFY_CONTAINS(loadError(copy), "is quantised with GPTQ, as its quantize_config.json shows");
        VERIFY_CONTAINS(loadError(copy), remedy);
        copy.patch("config.json", R"({"quantization_config": {"quant_method": "awq"}})");
        VERIFY_CONTAINS(loadError(copy), R"(quant_method is "awq")");
        VERIFY_CONTAINS(loadError(copy), remedy);
    }

    void aMissingTextTensorIsNamed() {
        const ModelCopy copy("gemma3");
        copy.editHeader([](Json& header) { header.erase("model.layers.2.self_attn.k_norm.weight"); });
        VERIFY_CONTAINS(loadError(copy), "no tensor layers.2.self_attn.k_norm.weight");
    }

    void defaultsAreCheckedAgainstTensorShapes() {
        const ModelCopy copy("gemma3-multimodal");
        copy.patch("config.json", R"({"text_config": {"head_dim": null}})");
        VERIFY_CONTAINS(loadError(copy), "q_proj.weight has the shape [64, 48], but config.json calls for [512, 48]");
    }

    void aDamagedHeaderEntryIsNamed() {
        for (const char* damage : {R"({"dtype": "F8_E4M3"})", R"({"data_offsets": [9, 2]})", R"({"shape": [-48]})",
                                   R"({"data_offsets": [0, 2]})", R"({"dtype": 5})", "7"}) {
            const ModelCopy copy("gemma3");
            copy.editHeader([&](Json& header) { header["model.norm.weight"].merge_patch(Json::parse(damage)); });
            VERIFY_CONTAINS(loadError(copy), "norm.weight");
        }
    }

    void aTruncatedFileGivesBothSizes() {
        const ModelCopy copy("gemma3");
        const auto file = copy.path() / "model.safetensors";
        const auto size = std::filesystem::file_size(file);
        std::filesystem::resize_file(file, 50000);
        VERIFY_CONTAINS(loadError(copy), fmt::format("at least {} bytes, but has 50000", size));
    }

    void aMissingShardIsNamed() {
        const ModelCopy copy("llama");
        std::filesystem::remove(copy.path() / "model-00002-of-00002.safetensors");
        VERIFY_CONTAINS(loadError(copy), "model-00002-of-00002.safetensors is missing");
    }

    void aShardCannotLieOutsideTheFolder() {
        const ModelCopy copy("llama");
        copy.patch("model.safetensors.index.json", R"({"weight_map": {"lm_head.weight": "../other.safetensors"}})");
        VERIFY_CONTAINS(loadError(copy), "not the name of a file in its folder");
    }

    void aPipeInPlaceOfAFileIsNotWaitedFor() {
        for (const std::string name : {"config.json", "generation_config.json", "model.safetensors", "tokenizer.json",
                                       "tokenizer.model", "tokenizer_config.json", "chat_template.jinja"}) {
            const ModelCopy copy("gemma3");
            std::filesystem::remove(copy.path() / (name == "tokenizer.model" ? "tokenizer.json" : name));
            QCOMPARE(mkfifo((copy.path() / name).c_str(), 0600), 0);
            VERIFY_CONTAINS(loadError(copy), name + " is a folder, a pipe or a device");
        }
    }

    void whatStandsInForTheWeightsIsRecognised() {
        const ModelCopy copy("gemma3");
        copy.write("model.safetensors", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
        VERIFY_CONTAINS(loadError(copy), "git lfs pull");
        copy.write("model.safetensors", "<!DOCTYPE html><html></html>");
        VERIFY_CONTAINS(loadError(copy), "HTML page");
        copy.write("model.safetensors", "");
        VERIFY_CONTAINS(loadError(copy), "(0 bytes) is not a safetensors file");
        std::filesystem::rename(copy.path() / "model.safetensors", copy.path() / "pytorch_model.bin");
        VERIFY_CONTAINS(loadError(copy), "pickle");
    }
};

QTEST_APPLESS_MAIN(ModelTest)
#include "model_test.moc"
