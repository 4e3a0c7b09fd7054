// What a user may give as a model, which files are fetched, and how the cache is laid out and trusted.
#include "core/hub/hub_fixture.h"

using namespace kvscope;
using namespace kvscope::test;
namespace fs = std::filesystem;

class HubTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void downloadsOnlyTheNeededFilesIntoTheStandardLayout() {
        HubFixture hub;
        auto files = neededFiles();
        for (const char* name :
             {"pytorch_model.bin", "onnx/model.onnx", "consolidated.safetensors", "tokenizer.model"}) {
            files[name] = "unwanted";
        }
        hub.server.commit(files);
        const std::string commit = hub.server.currentCommit();

        const fs::path folder = hub.locate();
        QCOMPARE(folder, hub.modelFolder() / "snapshots" / commit);
        QVERIFY(filesIn(folder) == neededFiles());
        QCOMPARE(fs::read_symlink(folder / weightsName), "../../blobs" / hub.weightsBlob().filename());
        QCOMPARE(readFile(hub.modelFolder() / "refs/main", 100), commit);
        QVERIFY(fs::exists(hub.modelFolder() / ".no_exist" / commit / "added_tokens.json"));
        QCOMPARE(filesIn(hub.modelFolder() / "blobs").size(), neededFiles().size());
        QCOMPARE(hub.server.takeRequests().front().path, "/acme/tiny/resolve/main/config.json");
    }

    void downloadsEachShardAndASentencePieceModel() {
        HubFixture hub;
        const FakeHub::Files files{
            {"config.json", "{}"},
            {"tokenizer.model", "pieces"},
            {"model.safetensors.index.json",
             R"({"weight_map": {"a": "part 1.safetensors", "b": "more/2.safetensors", "c": "part 1.safetensors"}})"},
            {"part 1.safetensors", weights(1)},
            {"more/2.safetensors", weights(2)}};
        hub.server.commit(files);
        const fs::path folder = hub.locate();
        QVERIFY(filesIn(folder) == files);

        fs::remove(fs::canonical(folder / "more/2.safetensors"));
        QVERIFY(filesIn(hub.locate()) == files);
    }

    void aVocabularyAndMergesComeWhereThereIsNoOtherTokenizer() {
        HubFixture hub;
        auto files = neededFiles();
        files["vocab.json"] = "{}";
        files["merges.txt"] = "a b";
        hub.server.commit(files);
        QVERIFY(filesIn(hub.locate()) == neededFiles());

        files.erase("tokenizer.json");
        hub.server.commit(files);
        QVERIFY(filesIn(pullModel(hubId)) == files);
        QVERIFY(isOnThisComputer(hubId));

        files.erase("merges.txt");
        hub.server.commit(files);
        VERIFY_CONTAINS(errorOf([] { pullModel(hubId); }), "vocab.json with merges.txt");
    }

    void shardsWithNoIndexAreFoundByTheirNames() {
        HubFixture hub;
        auto files = neededFiles();
        files.erase(weightsName);
        files["model-00001-of-00002.safetensors"] = weights(1);
        files["model-00002-of-00002.safetensors"] = weights(2);
        const auto expected = files;
        files["checkpoint-5/model-00001-of-00003.safetensors"] = "unwanted";
        hub.server.commit(files);
        const fs::path folder = hub.locate();
        QVERIFY(filesIn(folder) == expected);
        QVERIFY(isOnThisComputer(hubId));
        fs::remove(folder / "model-00002-of-00002.safetensors");
        QVERIFY(!isOnThisComputer(hubId));

        files.erase("model-00001-of-00002.safetensors");
        hub.server.commit(files);
        VERIFY_CONTAINS(hub.failure(), "has no model-00001-of-00002.safetensors");
        files["model-00001-of-00001.safetensors"] = weights();
        hub.server.commit(files);
        VERIFY_CONTAINS(hub.failure(), "shards of two checkpoints");
    }

    void additionalChatTemplatesAreFetched() {
        for (const int listingStatus : {200, 404, 500}) {
            HubFixture hub;
            auto files = neededFiles();
            files["additional_chat_templates/tool_use.jinja"] = "{{ tools }}";
            files["additional_chat_templates/rag.jinja"] = "{{ documents }}";
            hub.server.commit(files);
            hub.server.setQuirk([listingStatus](const auto& request, auto& reply) {
                reply.status = request.isListing() ? listingStatus : reply.status;
            });
            if (listingStatus != 200) {
                files.erase("additional_chat_templates/rag.jinja");
            }
            QVERIFY(filesIn(hub.locate()) == files);
        }
    }

    void completingAnOlderSnapshotLeavesTheMainBranchAlone() {
        HubFixture hub;
        const fs::path folder = hub.locate();
        const std::string newer(40, 'e');
        hub.home.write("hub/models--acme--tiny/snapshots/" + newer + "/tiny-Q4_0.gguf", "GGUF");
        hub.home.write("hub/models--acme--tiny/refs/main", newer);
        fs::remove_all(hub.modelFolder() / ".no_exist");
        QCOMPARE(hub.locate(), folder);
        QVERIFY(fs::exists(hub.modelFolder() / ".no_exist"));
        QCOMPARE(readFile(hub.modelFolder() / "refs/main", 100), newer);
    }

    void aModelsFolderInAnyCacheStandsForItsMainSnapshot() {
        HubFixture hub;
        const std::string first = toUtf8(hub.locate().filename());
        hub.server.commit(neededFiles());
        pullModel(hubId);
        fs::rename(hub.home.path() / "hub", hub.home.path() / "copied");
        hub.server.takeRequests();
        const fs::path folder = hub.home.path() / "copied/models--acme--tiny";
        const auto locateFolder = [&] { return locateModel(toUtf8(folder) + "/", ModelFiles::All); };
        QCOMPARE(locateFolder(), folder / "snapshots" / hub.server.currentCommit());

        fs::remove(folder / "refs/main");
        VERIFY_CONTAINS(errorOf(locateFolder), "snapshots/" + first);
        fs::remove_all(folder / "snapshots" / hub.server.currentCommit());
        QCOMPARE(locateFolder(), folder / "snapshots" / first);
        fs::remove_all(folder / "snapshots" / first);
        VERIFY_CONTAINS(errorOf(locateFolder), "Give the hub id acme/tiny");
        const fs::path gguf = hub.home.write(toUtf8(folder / "snapshots" / first / "tiny-Q8_0.gguf"), "GGUF");
        QCOMPARE(locateFolder(), gguf);
        QVERIFY(hub.server.takeRequests().empty());
    }

    void anAdaptersRepositoryGivesItsFilesAlone() {
        HubFixture hub;
        const FakeHub::Files adapter{{"adapter_config.json", "{}"},
                                     {"adapter_model.safetensors", weights()},
                                     {"tokenizer.json", "{}"},
                                     {"chat_template.jinja", "{{ messages }}"}};
        auto files = adapter;
        files["optimizer.pt"] = files["checkpoint-5/adapter_model.safetensors"] = files["lora-F16.gguf"] = "unwanted";
        hub.server.commit(files);
        const auto textFiles = filesIn(locateModel(hubId, ModelFiles::Tokenizer));
        QVERIFY(textFiles.contains("adapter_config.json") && !textFiles.contains("adapter_model.safetensors"));
        const fs::path folder = hub.locate();
        QVERIFY(filesIn(folder) == adapter);

        hub.server.takeRequests();
        QCOMPARE(hub.locate(), folder);
        QCOMPARE(locateModel(hubId, ModelFiles::Adapter), folder);
        QVERIFY(hub.server.takeRequests().empty());

        hub.server.commit({{"adapter_config.json", "{}"}, {"adapter_model.bin", "pickle"}});
        VERIFY_CONTAINS(errorOf([] { pullModel(hubId); }), "has no adapter_model.safetensors");
    }

    void anAdapterBesideItsMergedModelComesOnlyWhenAskedFor() {
        auto files = neededFiles();
        files["adapter_config.json"] = "{}";
        files["adapter_model.safetensors"] = weights(1);
        for (const ModelFiles needed : {ModelFiles::All, ModelFiles::Adapter}) {
            HubFixture hub;
            hub.server.commit(files);
            const auto fetched = filesIn(locateModel(hubId, needed));
            QCOMPARE(fetched.contains(weightsName), needed == ModelFiles::All);
            QCOMPARE(fetched.contains("adapter_model.safetensors"), needed == ModelFiles::Adapter);
        }
    }

    void aTokenizerComesWithoutTheWeights() {
        HubFixture hub;
        auto expected = neededFiles();
        expected.erase(weightsName);
        QVERIFY(filesIn(locateModel(hubId, ModelFiles::Tokenizer)) == expected);
        QVERIFY(filesIn(hub.locate()) == neededFiles());
    }

    void aCachedModelNeedsNoRequest() {
        HubFixture hub;
        const fs::path folder = hub.locate();
        hub.server.takeRequests();
        QCOMPARE(hub.locate(), folder);
        QCOMPARE(locateModel(hubId, ModelFiles::Tokenizer), folder);
        QVERIFY(hub.server.takeRequests().empty());
    }

    void offlineModeMakesNoRequestAndRefusesHalfAModel() {
        HubFixture hub;
        locateModel(hubId, ModelFiles::Tokenizer);
        hub.server.takeRequests();
        qputenv("HF_HUB_OFFLINE", "True");
        VERIFY_CONTAINS(hub.failure(), "Unset HF_HUB_OFFLINE");
        VERIFY_CONTAINS(errorOf([] { pullModel(hubId); }), "HF_HUB_OFFLINE");
        QVERIFY(hub.server.takeRequests().empty());
    }

    void anotherToolsCacheIsUsedAndCompletedWhenTheHubAnswers() {
        HubFixture hub;
        const std::string snapshot = "hub/models--acme--tiny/snapshots/" + hub.server.currentCommit();
        for (const char* name : {"config.json", "tokenizer.json", weightsName}) {
            hub.home.write(snapshot + "/" + name, neededFiles().at(name));
        }
        hub.home.write("hub/models--acme--tiny/refs/main", hub.server.currentCommit());

        hub.server.setQuirk([](const auto&, auto& reply) { reply.status = 403; });
        QCOMPARE(hub.locate(), hub.home.path() / snapshot);

        hub.server.setQuirk({});
        QVERIFY(filesIn(hub.locate()) == neededFiles());
        VERIFY_CONTAINS(hub.server.takeRequests().back().path, hub.server.currentCommit());
        QVERIFY(!fs::exists(hub.weightsBlob()));
        hub.locate();
        QVERIFY(hub.server.takeRequests().empty());
    }

    void pythonsSavedListingTellsAWholeSnapshotFromHalfOfOne() {
        HubFixture hub;
        const fs::path folder = hub.locate();
        fs::remove_all(hub.modelFolder() / ".no_exist");
        hub.home.write("hub/models--acme--tiny/trees/" + hub.server.currentCommit() + ".json",
                       R"({"format_version": 1, "files": {"config.json": {}, "chat_template.jinja": {}}})");
        hub.server.takeRequests();
        QCOMPARE(hub.locate(), folder);
        QVERIFY(hub.server.takeRequests().empty());

        fs::remove(folder / "chat_template.jinja");
        qputenv("HF_HUB_OFFLINE", "1");
        VERIFY_CONTAINS(hub.failure(), "not whole");
    }

    void pullFetchesOnlyWhatChanged() {
        HubFixture hub;
        const fs::path before = hub.locate();
        auto files = neededFiles();
        files["config.json"] = R"({"model_type": "gemma3"})";
        hub.server.commit(files);
        hub.server.takeRequests();

        QCOMPARE(hub.locate(), before);
        QVERIFY(filesIn(pullModel(hubId)) == files);
        QCOMPARE(hub.takeWeightsRanges(), QStringList());
        QVERIFY(filesIn(hub.locate()) == files);
        QVERIFY(filesIn(before) == neededFiles());
    }

    void aFailedPullLeavesTheOldRevisionInUse() {
        HubFixture hub;
        const fs::path before = hub.locate();
        auto files = neededFiles();
        files[weightsName] = weights(1);
        hub.server.commit(files);
        hub.onWeights([](auto& reply) { reply.status = 400; });
        VERIFY_CONTAINS(errorOf([] { pullModel(hubId); }), "HTTP 400");
        QCOMPARE(hub.locate(), before);
    }

    void pullMendsATruncatedFile() {
        HubFixture hub;
        hub.locate();
        fs::resize_file(hub.weightsBlob(), 10);
        QVERIFY(filesIn(pullModel(hubId)) == neededFiles());
    }

    void worksWithoutSymlinks() {
        HubFixture hub;
        qputenv("HF_HUB_DISABLE_SYMLINKS", "1");
        const fs::path folder = hub.locate();
        QVERIFY(filesIn(folder) == neededFiles());
        QVERIFY(!fs::is_symlink(folder / weightsName));
    }

    void theCacheIsWhereTheEnvironmentSays() {
        HubFixture hub;
        const auto cacheFolder = [&] { return hub.locate().parent_path().parent_path().parent_path(); };
        qunsetenv("HF_HOME");
        QCOMPARE(cacheFolder(), hub.home.path() / ".cache/huggingface/hub");
        qputenv("XDG_CACHE_HOME", "~/xdg");
        QCOMPARE(cacheFolder(), hub.home.path() / "xdg/huggingface/hub");
        qputenv("HF_HOME", "~/hf");
        QCOMPARE(cacheFolder(), hub.home.path() / "hf/hub");
        qputenv("HF_HOME", "$HOME/a${XDG_CACHE_HOME}/$NOT_SET$");
        QCOMPARE(cacheFolder(), hub.home.path() / "a~/xdg/$NOT_SET$/hub");
        qputenv("HF_HUB_CACHE", "~/модели 模型");
        QCOMPARE(cacheFolder(), hub.home.path() / pathFromUtf8("модели 模型"));
    }

    void badSettingsAreNamed() {
        HubFixture hub;
        qputenv("HF_TOKEN", "hf_secret\r\nX-Extra: 1");
        VERIFY_CONTAINS(hub.failure(), "token in HF_TOKEN");
        QVERIFY(hub.failure().find("secret") == std::string::npos);
        qputenv("HF_ENDPOINT", "mirror");
        VERIFY_CONTAINS(hub.failure(), "HF_ENDPOINT is no http");
        qputenv("HF_HUB_DOWNLOAD_TIMEOUT", "nan");
        VERIFY_CONTAINS(hub.failure(), "HF_HUB_DOWNLOAD_TIMEOUT is \"nan\"");
    }

    void aModelThatLacksAFileSaysWhichBeforeDownloading() {
        for (const char* name : {"config.json", "tokenizer.json", weightsName}) {
            HubFixture hub;
            auto files = neededFiles();
            files.erase(name);
            hub.server.commit(files);
            VERIFY_CONTAINS(hub.failure(), fmt::format("acme/tiny has no {}", name));
            QVERIFY(!fs::exists(hub.modelFolder()));
        }
    }

    void aShardCannotLeaveTheModelsFolder() {
        for (const char* shard : {R"("../../x.safetensors")", R"("/x.safetensors")", R"("a/../../x.safetensors")",
                                  R"("..\\x.safetensors")", R"("C:x.safetensors")", R"("x.bin")", "7"}) {
            HubFixture hub;
            auto files = neededFiles();
            files.erase(weightsName);
            files["model.safetensors.index.json"] = fmt::format(R"({{"weight_map": {{"w": {}}}}})", shard);
            hub.server.commit(files);
            VERIFY_CONTAINS(hub.failure(), fmt::format("names the shard {}", shard));
        }
    }

    void aTagOrCommitCannotLeaveTheModelsFolder() {
        HubFixture hub;
        hub.server.setQuirk([](const auto&, auto& reply) {
            reply.headers["ETag"] = "\"../../escaped\"";
            reply.headers["X-Repo-Commit"] = "../../escaped";
        });
        const fs::path folder = hub.locate();
        QVERIFY(filesIn(folder) == neededFiles());
        QCOMPARE(folder.parent_path(), hub.modelFolder() / "snapshots");
        QCOMPARE(fs::canonical(folder / weightsName).parent_path(), fs::canonical(hub.modelFolder() / "blobs"));
    }

    void aFolderOrAFileInItNamesTheModel() {
        HubFixture hub;
        const fs::path folder = hub.locate();
        for (const fs::path& path : {folder, folder / "config.json", folder / weightsName}) {
            QCOMPARE(locateModel(toUtf8(path), ModelFiles::All), folder);
        }
        const fs::path config = hub.home.write("мои модели/config.json", "{}");
        QCOMPARE(locateModel("~/мои модели/config.json", ModelFiles::All), config.parent_path());
    }

    void anAddressOnTheHubNamesTheModel() {
        HubFixture hub;
        const fs::path folder = hub.locate();
        for (const char* url : {"https://huggingface.co/acme/tiny", "hf.co/acme/tiny/?library=transformers",
                                "https://huggingface.co/acme/tiny/blob/main/config.json"}) {
            QCOMPARE(locateModel(url, ModelFiles::All), folder);
            QCOMPARE(pullModel(url), folder);
        }
    }

    void whatNamesNoModelIsRefusedWithoutARequest() {
        HubFixture hub;
        const std::map<std::string, std::string> cases{
            {"", "name is empty"},
            {"./tiny", "./tiny does not exist"},
            {"../tiny", "../tiny does not exist"},
            {"~/tiny", "~/tiny does not exist"},
            {"a/b/c", "a/b/c does not exist"},
            {"tiny/config.json", "tiny/config.json does not exist"},
            {"models/tiny.gguf", "models/tiny.gguf does not exist"},
            {"acme/tiny:", "acme/tiny: does not exist"},
            {"acme/tiny:../x.gguf", "does not exist"},
            {"https://huggingface.co/acme/tiny/blob/main/%2E%2E/x.gguf", "no model's page"},
            {"https://huggingface.co/acme/tiny/tree/v2", "revision v2"},
            {"https://huggingface.co/datasets/acme/tiny", "no model's page"},
            {hub.server.url() + "/acme/tiny", "set HF_ENDPOINT"},
        };
        for (const auto& entry : cases) {
            VERIFY_CONTAINS(errorOf([&] { locateModel(entry.first, ModelFiles::All); }), entry.second);
        }
        VERIFY_CONTAINS(errorOf([] { pullModel("../tiny"); }), "is no hub id");
        QVERIFY(hub.server.takeRequests().empty());
    }

    void aBareNameMayBeAMistypedFolder() {
        HubFixture hub;
        hub.server.commit({});
        VERIFY_CONTAINS(errorOf([] { locateModel("tiny", ModelFiles::All); }), "The folder tiny does not exist");
    }
};

QTEST_GUILESS_MAIN(HubTest)
#include "hub_test.moc"
