// What the library learns of a hub id before any download.
#include "core/library/library_fixture.h"
#include "library/find_outline.h"
#include "model/model.h"

using namespace kvscope;
using namespace kvscope::test;

namespace {

// The same model, with a text of about this size at the start of its metadata.
std::string withLongHeader(std::string bytes, std::uint64_t addedBytes) {
    const auto number = [](auto value) { return std::string(reinterpret_cast<const char*>(&value), sizeof value); };
    const std::string start = number(std::uint64_t{4}) + "note" + number(std::uint32_t{8});
    const std::uint64_t textBytes = addedBytes - start.size() - sizeof textBytes;
    constexpr std::size_t keyCountOffset = 16;
    ++bytes[keyCountOffset];
    return bytes.insert(keyCountOffset + 8, start + number(textBytes) + std::string(textBytes, 'x'));
}

FakeHub::Files ggufRepository() {
    return {{"tiny-TQ2_0.gguf", "GGUF"},
            {"tiny-Q4_K_M.gguf", ggufBytes()},
            {"tiny-Q8_0.gguf", ggufOf("mamba") + "longer"},
            {"mmproj-F16.gguf", "GGUF"},
            {"config.json", "{}"}};
}

void hideListing(const FakeHub::Request& request, FakeHub::Reply& reply) {
    reply.status = request.isListing() ? 404 : reply.status;
}

}  // namespace

class LookUpTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void modelOptsOwnFileNamesTheType() {
        HubFixture hub;
        auto files = modelFiles("llama");
        files["hf_quant_config.json"] = R"({"quantization": {"quant_algo": "NVFP4", "group_size": 16}})";
        hub.server.commit(files);
        QCOMPARE(linesOf(lookUpModel(hubId).choices), QStringList{"acme/tiny|Safetensors|NVFP4|Llama|absent|yes"});
    }

    void aSafetensorsModelIsJudgedByItsConfig() {
        for (const FakeHub::Quirk& quirk : {FakeHub::Quirk(), FakeHub::Quirk(hideListing)}) {
            HubFixture hub;
            auto files = modelFiles("llama");
            files["config.json"] = R"({"model_type": "llama", "dtype": "float16", "max_position_embeddings": 8192,
                                       "num_hidden_layers": 2, "num_key_value_heads": 8})";
            files["consolidated.safetensors"] = weights();
            hub.server.commit(files);
            hub.server.setQuirk(quirk);

            const HubModel model = lookUpModel(" https://huggingface.co/acme/tiny\n");
            QCOMPARE(model.access, HubAccess::Open);
            QCOMPARE(linesOf(model.choices), QStringList{"acme/tiny|Safetensors|F16|Llama|absent|yes"});
            QCOMPARE(model.choices[0].sizeBytes, files.at("model-00001-of-00002.safetensors").size() +
                                                     files.at("model-00002-of-00002.safetensors").size());
            // Layers, tokens, heads and their size; fp16 keys and values; a little more for the slots' tags.
            constexpr double cacheBytes = 2.0 * 4096 * 8 * 128 * 2 * 2;
            QVERIFY(model.choices[0].cacheBytes >= cacheBytes && model.choices[0].cacheBytes < 1.01 * cacheBytes);
            for (const FakeHub::Request& request : hub.server.takeRequests()) {
                QVERIFY(request.method == "HEAD" || !request.file.ends_with(".safetensors"));
            }
            QVERIFY(filesIn(hub.home.path()).empty());
        }
    }

    void anOutlineOfAHubModelDownloadsNoWeights() {
        const auto loadedBytes = [](const char* fixture) {
            return openModel(toUtf8(fixturePath("models") / fixture), ModelParts::Weights).weights.totalBytes;
        };
        for (const FakeHub::Quirk& quirk : {FakeHub::Quirk(), FakeHub::Quirk(hideListing)}) {
            HubFixture hub;
            hub.server.commit(modelFiles("llama"));
            hub.server.setQuirk(quirk);
            const ModelOutline outline = findOutline(hubId);
            QCOMPARE(outline.name, hubId);
            QCOMPARE(outline.weights.totalBytes, loadedBytes("llama"));
            for (const FakeHub::Request& request : hub.server.takeRequests()) {
                QVERIFY(request.method == "HEAD" || !request.file.ends_with(".safetensors"));
            }
            QVERIFY(filesIn(hub.home.path()).empty());
        }

        HubFixture hub;
        FakeHub::Files files = ggufRepository();
        for (const int part : {1, 2, 3}) {
            files[fmt::format("tiny-F16-0000{}-of-00003.gguf", part)] =
                ggufBytes(fmt::format("llama3-0000{}-of-00003.gguf", part));
        }
        hub.server.commit(files);
        QCOMPARE(findOutline(hubId).weights.totalBytes, loadedBytes("gguf/llama-q4_0.gguf"));
        QCOMPARE(findOutline("acme/tiny:F16").weights.totalBytes, loadedBytes("gguf/llama3-00001-of-00003.gguf"));
        VERIFY_CONTAINS(errorOf([] { findOutline("acme/tiny:Q8_0"); }), "mamba");
        for (FakeHub::Request& request : hub.server.takeRequests()) {
            QVERIFY(request.method == "HEAD" || !request.file.ends_with(".gguf") || request.headers.contains("range"));
        }
        hub.server.commit(adapterFiles());
        VERIFY_CONTAINS(errorOf([] { findOutline(hubId); }), "-m acme/base");
        QVERIFY(filesIn(hub.home.path()).empty());
    }

    void anOutlineOfADownloadedModelNeedsNoHub() {
        HubFixture hub;
        hub.server.commit(modelFiles("llama"));
        pullModel(hubId);
        hub.server.takeRequests();
        QVERIFY(!findOutline(hubId).isFromConfig);
        QVERIFY(hub.server.takeRequests().empty());
    }

    void whatCannotBeRunSaysWhy() {
        HubFixture hub;
        const auto reasonFor = [&](const FakeHub::Files& files) {
            hub.server.commit(files);
            const LibraryEntry entry = lookUpModel(hubId).choices.at(0);
            return entry.support == Support::No ? entry.reason : "";
        };
        VERIFY_CONTAINS(reasonFor({{"config.json", R"({"model_type": "bert"})"}, {weightsName, weights()}}), "bert");
        VERIFY_CONTAINS(reasonFor({{"config.json", "<html>"}, {weightsName, weights()}}), "not valid JSON");
        VERIFY_CONTAINS(reasonFor({{"config.json", R"({"model_type": "llama"})"}, {"tokenizer.json", "{}"}}),
                        "has no model.safetensors");
        VERIFY_CONTAINS(reasonFor({{"README.md", ""}}), "has no config.json");
        VERIFY_CONTAINS(reasonFor({{"adapter_config.json", R"({"peft_type": "IA3"})"}}), "IA3");
        VERIFY_CONTAINS(reasonFor({{"tiny.gguf", ggufBytes().substr(0, 100)}}), "tiny.gguf");
        VERIFY_CONTAINS(reasonFor({{"tiny.gguf", ""}}), "tiny.gguf");
        VERIFY_CONTAINS(reasonFor({{"tiny-00002-of-00002.gguf", ggufBytes()}}), "lacks one of its parts");
    }

    void aFamilyThatCannotBeRunIsRefusedBeforeItsWeightsAreDownloaded() {
        HubFixture hub;
        auto files = neededFiles();
        files["config.json"] = R"({"model_type": "jamba"})";
        files["tiny-Q8_0.gguf"] = ggufOf("mamba") + std::string(3 << 20, '\0');
        hub.server.commit(files);
        for (const auto& [name, family] : {std::pair("acme/tiny", "jamba"), {"acme/tiny:Q8_0", "mamba"}}) {
            const std::string model = name;
            VERIFY_CONTAINS(errorOf([&] { pullRunnableModel(model); }), family);
            VERIFY_CONTAINS(errorOf([&] { openModel(model, ModelParts::Weights); }), family);
        }
        QStringList downloads;
        for (FakeHub::Request& request : hub.server.takeRequests()) {
            if (request.method == "GET" && !request.isListing()) {
                downloads
                    << (request.file + (request.file.ends_with(".gguf") ? " " + request.headers["range"] : "")).c_str();
            }
        }
        downloads.removeDuplicates();
        QCOMPARE(downloads, (QStringList{"config.json", "tiny-Q8_0.gguf bytes=0-2097151"}));
        QVERIFY(filesIn(hub.home.path()).empty());

        // Its tokenizer is still of use.
        QVERIFY(std::filesystem::exists(locateModelPlaces(hubId, "", ModelFiles::Tokenizer).tokenizer));
    }

    void anAdapterNamesItsBase() {
        HubFixture hub;
        hub.server.commit(adapterFiles());
        const auto choices = lookUpModel(hubId).choices;
        QCOMPARE(linesOf(choices), QStringList{"acme/tiny|LoRA adapter|||absent|unknown"});
        QCOMPARE(choices[0].baseModel, "acme/base");
    }

    void ggufFilesAreListedAndThePreferredOneIsRead() {
        HubFixture hub;
        hub.server.commit(ggufRepository());
        HubModel model = lookUpModel(hubId);
        QCOMPARE(linesOf(model.choices), (QStringList{"acme/tiny:TQ2_0|GGUF|TQ2_0|Llama|absent|no",
                                                      "acme/tiny:Q4_K_M|GGUF|Q4_K_M|Llama|absent|yes",
                                                      "acme/tiny:Q8_0|GGUF|Q8_0|Llama|absent|unknown"}));
        QCOMPARE(model.preferred, 1);
        QCOMPARE(model.choices[1].sizeBytes, ggufBytes().size());

        pullModel(model.choices[1].source);
        pullPartly(hub, model.choices[2].source, "tiny-Q8_0.gguf", 1000);
        model = lookUpModel(model.choices[2].source);
        QCOMPARE(model.preferred, 2);
        QCOMPARE(model.choices[1].presence, Presence::Whole);
        QCOMPARE(linesOf(model.choices)[2], "acme/tiny:Q8_0|GGUF|Q8_0|mamba|partial|no");
        QCOMPARE(model.choices[2].downloadedBytes, 1000);
        VERIFY_CONTAINS(errorOf([] { lookUpModel("acme/tiny:Q6_K"); }), "no GGUF file for Q6_K");

        hub.server.setQuirk(hideListing);
        QCOMPARE(linesOf(lookUpModel("acme/tiny:q4_k_m").choices),
                 QStringList{"acme/tiny:Q4_K_M|GGUF|Q4_K_M|Llama|whole|yes"});
    }

    void aLongHeaderIsReadInPiecesAndNoFurther() {
        const std::string bytes = withLongHeader(ggufBytes(), 3 << 20) + std::string(2 << 20, '\0');
        for (const bool hasRanges : {true, false}) {
            HubFixture hub;
            hub.server.commit({{"tiny.gguf", bytes}});
            hub.server.setQuirk([&](const auto&, auto& reply) {
                if (!hasRanges && reply.status == 206) {
                    reply = {.body = bytes};
                }
            });
            QCOMPARE(linesOf(lookUpModel(hubId).choices),
                     QStringList{"acme/tiny:tiny.gguf|GGUF|Q4_0|Llama|absent|yes"});
            QStringList ranges;
            for (FakeHub::Request& request : hub.server.takeRequests()) {
                ranges << request.headers["range"].c_str();
            }
            QCOMPARE(ranges, (QStringList{"", "bytes=0-2097151", "bytes=2097152-4194303"}));
        }
    }

    void aGatedModelShowsItsSizeAndWhatToDo() {
        HubFixture hub;
        hub.server.setQuirk([](const auto& request, auto& reply) {
            if (!request.isListing() && !request.headers.contains("authorization")) {
                reply = {401, {{"X-Error-Code", "GatedRepo"}}};
            }
        });
        const HubModel model = lookUpModel(hubId);
        QCOMPARE(model.access, HubAccess::Gated);
        VERIFY_CONTAINS(model.advice, "accept its terms");
        QCOMPARE(linesOf(model.choices), QStringList{"acme/tiny|Safetensors|||absent|unknown"});
        QCOMPARE(model.choices[0].sizeBytes, weights().size());

        qputenv("HF_TOKEN", "hf_secret");
        QCOMPARE(lookUpModel(hubId).choices.at(0).support, Support::Yes);
    }

    void aFailureOfTheServerIsNoVerdictOnTheModel() {
        HubFixture hub;
        hub.server.setQuirk([](const auto&, auto& reply) { reply = {401, {{"X-Error-Code", "RepoNotFound"}}}; });
        QCOMPARE(lookUpModel(hubId).access, HubAccess::Missing);
        hub.server.setQuirk([](const auto&, auto& reply) { reply = {404}; });
        QCOMPARE(lookUpModel(hubId).access, HubAccess::Missing);
        hub.server.setQuirk([](const auto& request, auto& reply) { reply.status = request.isListing() ? 200 : 503; });
        VERIFY_CONTAINS(errorOf([] { lookUpModel(hubId); }), "Cannot look up acme/tiny: http");

        const std::stop_source stop;
        hub.server.setQuirk([stop](const auto&, auto& reply) {
            reply.silent = reply.stall = true;
            stop.request_stop();
        });
        QVERIFY_THROWS_EXCEPTION(Cancelled, lookUpModel(hubId, stop.get_token()));
        VERIFY_CONTAINS(errorOf([] { lookUpModel("../tiny"); }), "is no hub id");
        qputenv("HF_HUB_OFFLINE", "1");
        VERIFY_CONTAINS(errorOf([] { lookUpModel(hubId); }), "HF_HUB_OFFLINE");
    }
};

QTEST_GUILESS_MAIN(LookUpTest)
#include "lookup_test.moc"
