// GGUF headers, what their metadata means, and files that are broken or not models.
#include "files.h"
#include "gguf/gguf_file.h"
#include "model/gguf_model.h"
#include "model/gguf_names.h"
#include "support/gguf_builder.h"
#include "support/model_support.h"

#include <nlohmann/json.hpp>

#include <cmath>

using namespace kvscope;
using namespace kvscope::test;

namespace {

GgufHeader headerOf(const std::string& bytes) {
    return {std::as_bytes(std::span(bytes)), "m.gguf"};
}

GgufSummary summaryOf(const GgufBuilder& file) {
    const std::string bytes = file.bytes();
    return summariseGguf(headerOf(bytes));
}

std::string refusalOf(const GgufBuilder& file) {
    return errorOf([&] { summaryOf(file); });
}

// The least that a header needs.
GgufBuilder model(const std::string& architecture, std::uint32_t layers = 1) {
    GgufBuilder file;
    file.text("general.architecture", architecture).tensor("token_embd.weight", {4, 32});
    file.whole(architecture + ".block_count", layers).whole(architecture + ".context_length", 64);
    file.whole(architecture + ".embedding_length", 32).whole(architecture + ".feed_forward_length", 32);
    file.whole(architecture + ".attention.head_count", 4);
    return file.number(architecture + ".attention.layer_norm_rms_epsilon", 1e-5F);
}

GgufBuilder wholeLlama() {
    GgufBuilder file = model("llama");
    for (const char* name : {"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"}) {
        file.tensor(fmt::format("{}.weight", name), {32});
    }
    for (const char* name : {"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"}) {
        file.tensor(fmt::format("blk.0.{}.weight", name), {32, 32});
    }
    return file;
}

void open(const std::filesystem::path& path) {
    const GgufModel model = openGguf(path);
    checkWeights(model.config.spec, *model.tensors);
}

std::string openError(std::string_view bytes) {
    const ScratchFolder folder;
    return errorOf([&] { open(folder.write("m.gguf", bytes)); });
}

GenerationConfig generationOf(const GgufBuilder& file) {
    const ScratchFolder folder;
    return openGguf(folder.write("m.gguf", file.bytes(1024))).config.generation;
}

std::string fixtureBytes(const char* name) {
    return readFile(modelPath("gguf") / name, 1 << 20);
}

// Replaces the four bytes of a key's number, or of the one with this index in its list.
std::string withWhole(std::string bytes, const std::string& key, std::uint32_t value, int index = -1) {
    const std::string stored = GgufBuilder::bytesOf(std::uint64_t{key.size()}) + key;
    const std::size_t valueStart = bytes.find(stored) + stored.size() + 4;
    return bytes.replace(valueStart + (index < 0 ? 0 : 12 + 4 * index), 4, GgufBuilder::bytesOf(value));
}

GgufBuilder qwen35(std::uint32_t layers) {
    GgufBuilder file = model("qwen35", layers).whole("qwen35.ssm.conv_kernel", 4).whole("qwen35.ssm.state_size", 16);
    return file.whole("qwen35.ssm.group_count", 2)
        .whole("qwen35.ssm.time_step_rank", 4)
        .whole("qwen35.ssm.inner_size", 64);
}

GgufBuilder withExperts(const std::string& architecture, std::uint32_t layers = 1) {
    GgufBuilder file = model(architecture, layers).whole(architecture + ".expert_count", 4);
    return file.whole(architecture + ".expert_used_count", 2).whole(architecture + ".expert_feed_forward_length", 32);
}

// A letter for each layer: R if it is recurrent, and A if it is not.
std::string mixersOf(const ModelSpec& spec) {
    std::string letters;
    for (const LayerSpec& layer : spec.layers) {
        letters += layer.memory().stateFloats.empty() ? 'A' : 'R';
    }
    return letters;
}

std::vector<int> windowsOf(const ModelSpec& spec) {
    std::vector<int> windows;
    std::ranges::transform(spec.layers, std::back_inserter(windows),
                           [](const LayerSpec& layer) { return layer.memory().windowTokens; });
    return windows;
}

std::string describe(const ModelSpec& spec) {
    std::string text = fmt::format(
        "{} {} {} {} {} {} {} {:g} {:g} {:g} {:g} {:g} {} {} {}", spec.family, spec.hidden, denseOf(spec).width,
        attentionOf(spec).heads, attentionOf(spec).kvHeads, attentionOf(spec).headDim, spec.maxContextTokens,
        spec.normEpsilon, spec.embeddingScale, attentionOf(spec).scale, attentionOf(spec).softCap, spec.logitSoftCap,
        attentionOf(spec).inputBias, attentionOf(spec).outputBias, spec.tiedEmbeddings);
    for (const LayerSpec& layer : spec.layers) {
        const RopeSpec& rope = std::get<AttentionSpec>(layer.mixer).rope;
        text += fmt::format(", {} {} {:g} {} {:g}", layer.memory().windowTokens, static_cast<int>(rope.kind),
                            rope.theta, rope.originalContextTokens, rope.attentionFactor);
    }
    return text;
}

// The public files list keys with their values as text, and tensors with a digest.
GgufBuilder fromListing(const Json& listing) {
    GgufBuilder file;
    for (const auto& [key, value] : listing.items()) {
        const auto text = value.get<std::string>();
        if (key.ends_with(".weight") || key.ends_with(".bias")) {
            file.tensor(key, {32});
        } else if (const Json number = Json::parse(text, nullptr, false); number.is_number()) {
            file.number(key, number.get<float>());
        } else {
            file.text(key, text);
        }
    }
    return file;
}

}  // namespace

class GgufTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void everyPrefixOfAHeaderAsksForMore() {
        const std::string whole = model("llama").texts("tokenizer.ggml.tokens", {"a", "bc"}).bytes();
        for (std::size_t size = 0; size < whole.size(); ++size) {
            QVERIFY_THROWS_EXCEPTION(GgufCutShort, headerOf(whole.substr(0, size)));
        }
        QCOMPARE(headerOf(whole).tensors().at("token_embd.weight").shape, Shape({4, 32}));
    }

    void damageIsNotTakenForAShortRead() {
        const auto damage = [](const std::string& bytes) -> std::string {
            try {
                headerOf(bytes);
            } catch (const GgufCutShort&) {
                return "cut short";
            } catch (const Error& error) {
                return error.what();
            }
            return "sound";
        };
        const std::string huge = GgufBuilder::bytesOf(std::uint64_t{1} << 60);
        const std::string sound = model("llama").bytes();
        VERIFY_CONTAINS(damage("<h"), "m.gguf is not a GGUF file");
        VERIFY_CONTAINS(damage(std::string(sound).replace(4, 1, "\2")), "sound");
        VERIFY_CONTAINS(damage(std::string(sound).replace(4, 1, "\1")), "GGUF version 1");
        VERIFY_CONTAINS(damage(std::string(sound).replace(4, 4, "\0\0\0\3", 4)), "big-endian");
        VERIFY_CONTAINS(damage(std::string(sound).replace(8, 8, huge)), "tensors are more than 65536");
        VERIFY_CONTAINS(damage(std::string(sound).replace(16, 8, huge)), "keys are more than 65536");
        VERIFY_CONTAINS(damage(model("llama").set("k", 8, huge).bytes()), "more than 256 MiB");
        VERIFY_CONTAINS(damage(model("llama").set("k", 9, GgufBuilder::bytesOf(8) + huge).bytes()), "items in a list");
        VERIFY_CONTAINS(damage(model("llama").set("k", 9, GgufBuilder::bytesOf(9)).bytes()), "a list holds lists");
        VERIFY_CONTAINS(damage(model("llama").set("k", 13, "").bytes()), "13 is no type of value");
        VERIFY_CONTAINS(damage(model("llama").whole("general.alignment", 24).bytes()), "a power of two");
        VERIFY_CONTAINS(damage(model("llama").tensor("t\xFF", {1U << 31, 1U << 31}).bytes()), "t? is impossibly large");
        VERIFY_CONTAINS(damage(model("llama").tensor("t", {1, 1, 1, 1, 1}).bytes()), "more than four");
    }

    void aHeaderAloneGivesTheSpecAndTheType() {
        const std::string start = fixtureBytes("gemma3-q4_k_m.gguf").substr(0, 16 << 10);
        const GgufSummary summary = summariseGguf(headerOf(start));
        QCOMPARE(summary.weightType, "Q4_K_M");
        QCOMPARE(summary.spec.family, "Gemma 3");
        QCOMPARE(windowsOf(summary.spec), std::vector({12, 12, 12, 12, 12, 0}));
        QCOMPARE(summaryOf(model("llama").tensor("output.weight", {8, 32}, 8)).weightType, "Q8_0");

        const std::string firstPart = fixtureBytes("llama3-00001-of-00003.gguf");
        QVERIFY(headerOf(firstPart).tensors().empty());
        QCOMPARE(summariseGguf(headerOf(firstPart)).spec.vocabulary, fixtureVocabulary);
        QCOMPARE(summariseGguf(headerOf(firstPart)).weightType, "F16");
    }

    void whatCannotRunIsRefusedByGgufsName() {
        VERIFY_CONTAINS(refusalOf(model("mamba")), "general.architecture is \"mamba\", but KVScope needs an "
                                                   "architecture that it runs: llama, gemma, gemma2, gemma3, gemma4,");
        VERIFY_CONTAINS(refusalOf(model("llama").tensor("output.weight", {4, 256}, 34)),
                        "output.weight is of type TQ1_0");
        VERIFY_CONTAINS(refusalOf(model("llama").tensor("output.weight", {4, 32}, 999)), "of type number 999");
        VERIFY_CONTAINS(refusalOf(model("llama").tensor("output.weight", {8, 32}, 12)), "not whole Q4_K blocks");
        VERIFY_CONTAINS(refusalOf(model("llama").whole("llama.expert_count", 8)), "mixtures of experts");
        VERIFY_CONTAINS(refusalOf(model("qwen3").whole("qwen3.pooling_type", 3)), "embedding");
        VERIFY_CONTAINS(refusalOf(model("llama").whole("llama.rope.dimension_count", 6)),
                        "llama.rope.dimension_count is 6");
        VERIFY_CONTAINS(refusalOf(model("llama").text("llama.rope.scaling.type", "ntk")), "\"ntk\"");
        VERIFY_CONTAINS(refusalOf(model("llama").remove("llama.block_count")), "llama.block_count is missing");
        VERIFY_CONTAINS(refusalOf(model("llama").whole("llama.attention.head_count_kv", 3)),
                        "m.gguf: llama.attention.head_count_kv is 3, but KVScope needs a divisor");
        VERIFY_CONTAINS(refusalOf(model("llama").text("tokenizer.ggml.model", "t5")), "tokenizer.ggml.model is \"t5\"");
    }

    void filesThatAreNotModelsSayWhatTheyAre() {
        VERIFY_CONTAINS(refusalOf(model("clip")), "vision projector (mmproj)");
        VERIFY_CONTAINS(refusalOf(model("llama").text("general.type", "adapter")), "LoRA adapter");
        VERIFY_CONTAINS(refusalOf(model("llama").remove("token_embd.weight")), "a vocabulary and no weights");
        VERIFY_CONTAINS(openError("version https://git-lfs.github.com/spec/v1\n"), "m.gguf is a Git LFS pointer");
        VERIFY_CONTAINS(openError("<!DOCTYPE html>"), "m.gguf is an HTML page");
        VERIFY_CONTAINS(openError("tjgg\3"), "GGML format");
        VERIFY_CONTAINS(openError(""), "m.gguf (0 bytes) is not a GGUF file");
    }

    void noTensorIsSilentlySkipped() {
        QCOMPARE(openError(wholeLlama().bytes(1024)), "(no error)");
        for (const char* name : {"output.bias", "blk.0.ffn_gate_inp.weight", "blk.0.attn_q.zero", "blk.0.attn_k.bias",
                                 "blk.1.attn_norm.weight", "blk.0.attn_q_norm.weight", "rope_factors_short.weight"}) {
            VERIFY_CONTAINS(openError(wholeLlama().tensor(name, {32}).bytes(1024)),
                            fmt::format("has the tensor {},", name));
        }
        QCOMPARE(openError(wholeLlama().tensor("v.blk.0.attn_q.weight", {4}, 24).bytes(1024)), "(no error)");
    }

    void aBadTensorIsNamed() {
        VERIFY_CONTAINS(openError(wholeLlama().remove("blk.0.ffn_up.weight").bytes(1024)),
                        "has no tensor blk.0.ffn_up.weight");
        VERIFY_CONTAINS(openError(wholeLlama().tensor("blk.0.attn_k.weight", {16, 32}).bytes(1024)),
                        "blk.0.attn_k.weight has the shape [16, 32], but the model calls for [32, 32]");
        VERIFY_CONTAINS(openError(wholeLlama().tensor("rope_freqs.weight", {4}).bytes(1024, 0)),
                        "rope_freqs.weight holds a factor that is not positive");
    }

    void aTruncatedFileGivesBothSizes() {
        const std::string bytes = fixtureBytes("llama.gguf");
        VERIFY_CONTAINS(
            openError(bytes.substr(0, 50000)),
            fmt::format("m.gguf is cut short: it should have at least {} bytes, but has 50000", bytes.size()));
        VERIFY_CONTAINS(openError(bytes.substr(0, 500)), "but has 500.");
    }

    void aFileCutWhileInUseIsNamed() {
        const ScratchFolder folder;
        const auto path = folder.write("m.gguf", fixtureBytes("llama.gguf"));
        const GgufModel model = openGguf(path);
        std::filesystem::resize_file(path, 100);
        checkWeights(model.config.spec, *model.tensors);
        VERIFY_CONTAINS(errorOf([&] { model.tensors->requireIntact(); }), "m.gguf was cut from");
    }

    void filesAreKnownByTheirMagic() {
        const ScratchFolder folder;
        const auto blob = folder.write("модели 模型/sha256-1a2b", fixtureBytes("llama.gguf"));
        QVERIFY(isGgufFile(blob));
        QVERIFY(!isGgufFile(folder.write("page.gguf", "<html>")));
        QVERIFY(!isGgufFile(folder.path()));
        QVERIFY(openModel(toUtf8(blob), ModelParts::ChatTemplate).chatTemplate);
    }

    void splitFilesNameWhatIsWrongWithAPart() {
        const ScratchFolder folder;
        const auto first = folder.write("m-00001-of-00003.gguf", fixtureBytes("llama3-00001-of-00003.gguf"));
        const auto last = folder.write("m-00003-of-00003.gguf", fixtureBytes("llama3-00003-of-00003.gguf"));
        VERIFY_CONTAINS(errorOf([&] { open(last); }), "m-00002-of-00003.gguf is missing: it is part 2 of");
        folder.write("m-00002-of-00003.gguf", fixtureBytes("llama3-00003-of-00003.gguf"));
        VERIFY_CONTAINS(errorOf([&] { open(first); }), "m-00002-of-00003.gguf holds part 3 of 3");
        folder.write("m-00002-of-00003.gguf", fixtureBytes("llama3-00002-of-00003.gguf").substr(0, 9000));
        VERIFY_CONTAINS(errorOf([&] { open(first); }), "m-00002-of-00003.gguf is cut short");
        VERIFY_CONTAINS(openError(fixtureBytes("llama3-00002-of-00003.gguf")), "ends in -00002-of-00003.gguf");
        QVERIFY(Tokenizer(last).hasToken(5));
    }

    void onlyTheLargestGemmasScaleAttentionByTheirWidth() {
        for (const auto& [architecture, layers, scale] :
             {std::tuple{"gemma2", 42, 16}, {"gemma2", 46, 8}, {"gemma3", 48, 16}, {"gemma3", 62, 8}}) {
            const std::string key = fmt::format("{}.attention.key_length", architecture);
            const ModelSpec spec = summaryOf(model(architecture, layers).whole(key, 16)).spec;
            QCOMPARE(attentionOf(spec).scale, 1 / std::sqrt(static_cast<float>(scale)));
            QCOMPARE(spec.normOffset, 0.0F);
        }
    }

    void ollamasGemma3IsTheSameModel() {
        GgufBuilder large = model("gemma3", 6).whole("gemma3.vision.block_count", 27);
        large.whole("gemma3.attention.sliding_window", 8).remove("gemma3.attention.layer_norm_rms_epsilon");
        const ModelSpec spec = summaryOf(large).spec;
        QCOMPARE(spec.normEpsilon, 1e-6F);
        QCOMPARE(std::pair(attentionOf(spec, 0).rope.theta, attentionOf(spec, 0).rope.factor), std::pair(1e4, 1.0));
        QCOMPARE(std::pair(attentionOf(spec, 5).rope.theta, attentionOf(spec, 5).rope.factor), std::pair(1e6, 8.0));

        GgufBuilder small = model("gemma3", 3).whole("gemma3.attention.sliding_window", 8);
        small.number("gemma3.rope.global.freq_base", 500).number("gemma3.rope.local.freq_base", 50);
        small.number("gemma3.final_logit_softcapping", 30)
            .numbers("gemma3.attention.sliding_window_pattern", {1, 0, 1});
        const ModelSpec smallSpec = summaryOf(small).spec;
        QCOMPARE(windowsOf(smallSpec), std::vector({8, 0, 8}));
        QCOMPARE(std::pair(attentionOf(smallSpec, 0).rope.theta, attentionOf(smallSpec, 1).rope.theta),
                 std::pair(50.0, 500.0));
        QCOMPARE(smallSpec.logitSoftCap, 0.0F);
    }

    void aLlamaWithAWindowIsAMistral() {
        const ModelSpec spec = summaryOf(model("llama", 2).whole("llama.attention.sliding_window", 9)).spec;
        QCOMPARE(spec.family, "Mistral");
        QCOMPARE(windowsOf(spec), std::vector({9, 9}));
        QVERIFY(attentionOf(spec).interleavedRope);
        QCOMPARE(windowsOf(summaryOf(model("phi3").whole("phi3.attention.sliding_window", 0)).spec), std::vector({0}));
    }

    void aPatternOfSlidingLayersIsFollowedInEveryRotatingFamily() {
        for (const std::string name : {"llama", "phi3", "qwen2", "qwen3", "gemma"}) {
            GgufBuilder file = model(name, 3).whole(name + ".attention.sliding_window", 9);
            file.numbers(name + ".attention.sliding_window_pattern", {0, 1, 1});
            QCOMPARE(windowsOf(summaryOf(file).spec), std::vector({0, 9, 9}));
        }
    }

    void aListOfZerosIsRefusedByName() {
        for (const std::string name : {"gemma2", "gemma3", "llama", "granite", "qwen3"}) {
            for (const char* ending : {".embedding_length", ".context_length", ".feed_forward_length",
                                       ".attention.head_count", ".attention.head_count_kv"}) {
                VERIFY_CONTAINS(refusalOf(model(name, 2).remove(name + ending).numbers(name + ending, {0, 0})),
                                name + ending + " is");
            }
        }
        const std::string experts = "qwen3moe.expert_count";
        VERIFY_CONTAINS(refusalOf(withExperts("qwen3moe", 2).remove(experts).numbers(experts, {0, 0})),
                        experts + " is");
    }

    void qwen35sRecurrentLayersAreGivenInThreeWays() {
        QCOMPARE(mixersOf(summaryOf(qwen35(4)).spec), "RRRA");
        QCOMPARE(mixersOf(summaryOf(qwen35(4).whole("qwen35.full_attention_interval", 2)).spec), "RARA");
        QCOMPARE(mixersOf(summaryOf(qwen35(3).numbers("qwen35.attention.head_count_kv", {2, 0, 2})).spec), "ARA");
        QCOMPARE(mixersOf(summaryOf(qwen35(3).numbers("qwen35.attention.recurrent_layers", {0, 0, 1})).spec), "AAR");
    }

    void predictionLayersAreNeitherRunNorChecked() {
        GgufBuilder file = qwen35(5).whole("qwen35.nextn_predict_layers", 1).tensor("blk.4.attn_norm.weight", {32});
        VERIFY_CONTAINS(refusalOf(file), "only a model's multi-token prediction layers");
        file.tensor("blk.0.attn_norm.weight", {32}).tensor("blk.4.nextn.eh_proj.weight", {32, 64}, 24);
        file.whole("general.file_type", 0);
        QCOMPARE(mixersOf(summaryOf(file).spec), "RRRA");
        VERIFY_CONTAINS(refusalOf(file.tensor("blk.40.attn_norm.weight", {32})), "has the tensor blk.40.attn_norm");
        VERIFY_CONTAINS(refusalOf(file.whole("qwen35.nextn_predict_layers", 5)), "nextn_predict_layers is 5");
    }

    void valueHeadsKeepTheirOrderIfOllamaSaysSo() {
        const auto alternates = [](const GgufBuilder& file) {
            return std::get<DeltaNetSpec>(summaryOf(file).spec.layers[0].mixer).keyHeadsAlternate;
        };
        QVERIFY(alternates(qwen35(4)));
        QVERIFY(!alternates(qwen35(4).flag("qwen35.ssm.v_head_reordered", false)));
        QVERIFY(!alternates(qwen35(4).whole("qwen35.ssm.group_count", 4)));
    }

    void ollamasWidthsComeFromTheTensors() {
        GgufBuilder lfm = model("lfm2", 2).whole("lfm2.shortconv.l_cache", 3).tensor("output_norm.weight", {32});
        lfm.numbers("lfm2.attention.head_count_kv", {0, 2}).tensor("blk.0.ffn_down.weight", {32, 24});
        QCOMPARE(denseOf(summaryOf(lfm).spec).width, 24);

        GgufBuilder qwen = withExperts("qwen3vlmoe").remove("qwen3vlmoe.expert_feed_forward_length");
        QCOMPARE(summaryOf(qwen.tensor("blk.0.ffn_down_exps.weight", {4, 32, 8})).spec.layers[0].experts()->width, 8);

        GgufBuilder nemotron = withExperts("nemotron_h_moe", 2).tensor("blk.0.ffn_down_shexp.weight", {32, 48});
        nemotron.numbers("nemotron_h_moe.feed_forward_length", {32, 0});
        nemotron.numbers("nemotron_h_moe.attention.head_count_kv", {0, 2});
        for (const char* name : {"conv_kernel", "state_size", "group_count", "time_step_rank", "inner_size"}) {
            nemotron.whole(fmt::format("nemotron_h_moe.ssm.{}", name), 4);
        }
        nemotron.tensor("blk.0.ffn_latent_in.weight", {16, 32}).tensor("blk.0.ffn_latent_out.weight", {32, 16});
        const ModelSpec spec = summaryOf(nemotron).spec;
        QCOMPARE(std::pair(spec.layers[0].experts()->latentWidth, spec.layers[0].experts()->shared.width),
                 std::pair(16, 48));
        const std::string bytes = nemotron.bytes();
        const GgufNames names(spec, headerOf(bytes).tensors());
        QCOMPARE(names.placeOf("layers.0.mixer.fc1_latent_proj.weight")->name, "blk.0.ffn_latent_in.weight");
    }

    void mistralSmallIsAMistralWithoutAWindow() {
        const ModelSpec spec = summaryOf(model("mistral3").text("mistral3.rope.scaling.type", "")).spec;
        QCOMPARE(spec.family, "Mistral");
        QCOMPARE(windowsOf(spec), std::vector({0}));
        QVERIFY(attentionOf(spec).interleavedRope);
    }

    void smolLm3SkipsRopeInEveryFourthLayerUnlessToldOtherwise() {
        const auto rotates = [](const GgufBuilder& file, int layer) {
            return attentionOf(summaryOf(file).spec, layer).rope.kind != RopeSpec::Kind::None;
        };
        GgufBuilder file = model("smollm3", 4);
        QVERIFY(rotates(file, 0) && !rotates(file, 3));
        file.numbers("smollm3.attention.rope_pattern", {0, 1, 1, 1});
        QVERIFY(!rotates(file, 0) && rotates(file, 3));
    }

    void whatTheFamilyCannotFollowIsRefusedFromTheHeader() {
        const auto refusalWith = [](const char* name, const std::vector<float>& values) {
            return refusalOf(withExperts("qwen3moe", 2).numbers(fmt::format("qwen3moe.{}", name), values));
        };
        VERIFY_CONTAINS(refusalWith("expert_used_count", {2, 3}), "expert_used_count is a list of 2 numbers, but "
                                                                  "KVScope needs 2 in layer 1");
        VERIFY_CONTAINS(refusalWith("expert_feed_forward_length", {32, 64}), "needs 32 in layer 1");
        VERIFY_CONTAINS(refusalWith("attention.head_count_kv", {2, 1}), "needs 2 in layer 1");
        VERIFY_CONTAINS(refusalWith("attention.rope_pattern", {1, 0}), "rope_pattern is a list");
        VERIFY_CONTAINS(refusalWith("attention.head_count", {4}), "for each of the 2 layers");
        VERIFY_CONTAINS(refusalWith("attention.head_count", {4, NAN}), "for each of the 2 layers");
        VERIFY_CONTAINS(refusalWith("attention.head_count", {0, 0}), "head_count is a list of 2 numbers");
        for (const char* name : {"expert_gating_func", "expert_group_count", "expert_weights_scale"}) {
            VERIFY_CONTAINS(refusalOf(withExperts("qwen3moe").whole(fmt::format("qwen3moe.{}", name), 2)),
                            fmt::format("qwen3moe.{} is 2", name));
        }
        VERIFY_CONTAINS(refusalOf(qwen35(4).whole("prism.hadamard.block_size", 32)), "prism.hadamard.block_size is 32");
        VERIFY_CONTAINS(refusalOf(qwen35(4).whole("qwen35.ssm.inner_size", 66)), "a multiple of the 4 heads");
        VERIFY_CONTAINS(refusalOf(qwen35(4).tensor("blk.3.ssm_a", {4})), "has the tensor blk.3.ssm_a,");
        VERIFY_CONTAINS(refusalOf(model("granite").flag("granite.rope.scaling.finetuned", false)), "without RoPE");
        VERIFY_CONTAINS(refusalOf(withExperts("gptoss").tensor("blk.0.ffn_gate_up_exps.weight", {4, 64, 32})),
                        "has the tensor blk.0.ffn_gate_up_exps.weight,");
        VERIFY_CONTAINS(openError(withWhole(fixtureBytes("gemma4.gguf"), "gemma4.feed_forward_length", 48, 1)),
                        "needs 32 in layer 1");
    }

    void fusedAndStackedTensorsAreSlicesOfTheMapping() {
        const GgufModel model = openGguf(modelPath("gguf/qwen3_5_moe-fused.gguf"));
        const auto bytesOf = [&](const char* name) {
            return model.tensors->get(fmt::format("layers.1.mlp.experts.{}_proj.weight", name), {32, 32}).bytes;
        };
        QVERIFY(std::to_address(bytesOf("2.gate").end()) == bytesOf("2.up").data());
        QVERIFY(std::to_address(bytesOf("2.up").end()) == bytesOf("3.gate").data());
        VERIFY_CONTAINS(errorOf([&] { bytesOf("6.up"); }), "has no tensor");
    }

    void proportionalRopeStillsPairsInTheFullLayersAlone() {
        const ModelSpec spec = openGguf(modelPath("gguf/gemma4.gguf")).config.spec;
        QCOMPARE(std::pair(attentionOf(spec, 0).rope.stillPairs, attentionOf(spec, 1).rope.stillPairs),
                 std::pair(0, 12));
    }

    void aDecayRateThatIsNotNegativeIsNamed() {
        std::string bytes = fixtureBytes("nemotron_h.gguf");
        const GgufHeader header = headerOf(bytes);
        bytes.replace(header.dataOffset() + header.tensors().at("blk.0.ssm_a").offset, 4, GgufBuilder::bytesOf(1.0F));
        VERIFY_CONTAINS(openError(bytes), "blk.0.ssm_a holds a decay rate that is not negative");
    }

    // Whatever else a wrong number leads to, be it a crash, an overflow or another exception, fails the test.
    void anyNumberInTheMetadataOpensOrIsRefused() {
        const ScratchFolder folder;
        int refusals = 0;
        for (const char* name :
             {"qwen3_5.gguf", "qwen3_5_moe-fused.gguf", "gemma4.gguf", "gemma4_moe.gguf", "lfm3.gguf",
              "gpt_oss-fused.gguf", "lfm2_moe.gguf", "nemotron_h_moe.gguf", "inkling2_loop.gguf"}) {
            const std::string bytes = fixtureBytes(name);
            const GgufHeader header = headerOf(bytes);
            for (const std::string& key : header.keysStartingWith(std::string(header.text("general.architecture")))) {
                for (const std::uint32_t value : {0U, 1U, 1024U, 1U << 24, 0xFFFFFFFFU}) {
                    const auto path =
                        folder.write("m.gguf", withWhole(bytes, key, value, header.listSize(key) > 0 ? 0 : -1));
                    refusals += errorOf([&] { open(path); }) != "(no error)" ? 1 : 0;
                }
            }
        }
        QVERIFY(refusals > 500);
    }

    void suppressedTokensAndFurtherEndTokensComeFromTheMetadata() {
        GgufBuilder file = wholeLlama().texts("tokenizer.ggml.tokens", {"a", "b", "c", "d"});
        file.whole("tokenizer.ggml.fim_sep_token_id", 3).whole("tokenizer.ggml.fim_mid_token_id", 0);
        file.numbers("tokenizer.ggml.eos_token_ids", {1, 3}).numbers("tokenizer.ggml.suppress_tokens", {2, -1, 9, 0});
        const GenerationConfig config = generationOf(file);
        QCOMPARE(config.endTokens, std::vector<TokenId>({3, 1}));
        QCOMPARE(config.suppressedTokens, std::vector<TokenId>({2, 0}));
    }

    void thePenaltysRangeIsLlamaCpps() {
        QCOMPARE(generationOf(wholeLlama()).penaltyRangeTokens, 0);
        GgufBuilder file = wholeLlama().number("general.sampling.penalty_repeat", 1.5F);
        QCOMPARE(generationOf(file).penaltyRangeTokens, 64);
        const auto penaltyWith = [&file](std::int32_t range) {
            const GenerationConfig config =
                generationOf(file.set("general.sampling.penalty_last_n", 5, GgufBuilder::bytesOf(range)));
            return std::pair(config.sampler.repeatPenalty, config.penaltyRangeTokens);
        };
        QCOMPARE(penaltyWith(8), std::pair(1.5F, 8));
        QCOMPARE(penaltyWith(-1), std::pair(1.5F, 0));
        QCOMPARE(penaltyWith(0), std::pair(1.0F, 0));
    }

    void aSamplerThatIsNotImplementedIsRefusedByName() {
        VERIFY_CONTAINS(errorOf([] { generationOf(wholeLlama().whole("general.sampling.mirostat", 2)); }),
                        "general.sampling.mirostat is 2");
        VERIFY_CONTAINS(errorOf([] { generationOf(wholeLlama().number("general.sampling.xtc_probability", 0.5F)); }),
                        "general.sampling.xtc_probability is 0.5");
    }

    void endTokensAndSamplingComeFromTheMetadata() {
        GgufBuilder file = wholeLlama();
        file.whole("tokenizer.ggml.eos_token_id", 1).whole("tokenizer.ggml.eot_token_id", 3);
        file.whole("tokenizer.ggml.eom_token_id", 4294967295);
        const GenerationConfig silent = generationOf(file);
        QCOMPARE(silent.endTokens, std::vector<TokenId>({1, 3}));
        QVERIFY(!silent.choosesSampling && silent.sampler.temperature == 0);

        file.number("general.sampling.temp", 0.6F).whole("general.sampling.top_k", 20);
        const GenerationConfig chosen = generationOf(file);
        QVERIFY(chosen.choosesSampling);
        QCOMPARE(chosen.sampler.temperature, 0.6F);
        QCOMPARE(chosen.sampler.topK, 20);
    }

    void realMetadataMeansWhatTheConfigDoes() {
        if (!publicDataFolder()) {
            QSKIP("KVSCOPE_TEST_DATA is not set");
        }
        const auto specOf = [](const std::string& name) {
            return summaryOf(fromListing(readJsonFile(*publicDataFolder() / "gguf-metadata" / (name + ".json")))).spec;
        };
        for (const std::string name :
             {"Meta-Llama-3-8B-Instruct", "gemma-2-2b-it", "Phi-3-mini-128k-instruct", "Qwen2.5-0.5B"}) {
            const Json config = readJsonFile(*publicDataFolder() / "configs" / (name + ".config.json"));
            QCOMPARE(describe(specOf(name.starts_with("Qwen") ? name + "-Instruct" : name)),
                     describe(parseModelSpec(config, name)));
        }
        QCOMPARE(attentionOf(specOf("gemma-2b-it")).kvHeads, 1);
        QCOMPARE(windowsOf(specOf("Mistral-7B-Instruct-v0.2")), std::vector(32, 0));
    }
};

QTEST_GUILESS_MAIN(GgufTest)
#include "gguf_test.moc"
