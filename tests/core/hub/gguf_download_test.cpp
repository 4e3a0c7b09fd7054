// Naming a GGUF file, on the disk or in a repository, and fetching that one alone.
#include "core/hub/hub_fixture.h"
#include "hub/gguf_variants.h"

using namespace kvscope;
using namespace kvscope::test;
namespace fs = std::filesystem;

namespace {

constexpr const char* q4File = "tiny-Q4_K_M.gguf";

// Each file differs from the others.
FakeHub::Files repositoryOf(std::initializer_list<std::string> names) {
    FakeHub::Files files;
    for (const std::string& name : names) {
        files[name] = "GGUF" + name;
    }
    return files;
}

FakeHub::Files usualRepository() {
    auto files = repositoryOf({"tiny-UD-Q4_K_M_XL.gguf", "tiny-UD-Q5_K_XL.gguf", "tiny-Q4_K_S.gguf", "tiny.q8_0.gguf",
                               "tiny-BF16.gguf", "mmproj-F16.gguf", "imatrix.gguf", "more files/tiny Q2_K.gguf",
                               "Q6_K/tiny-Q6_K-00001-of-00002.gguf", "Q6_K/tiny-Q6_K-00002-of-00002.gguf"});
    files[q4File] = "GGUF" + weights();
    files["config.json"] = "{}";
    return files;
}

fs::path locate(const std::string& model) {
    return locateModel(model, ModelFiles::All);
}

std::string failureOf(const std::string& model) {
    return errorOf([&] { locate(model); });
}

fs::path snapshotOf(const HubFixture& hub) {
    return hub.modelFolder() / "snapshots" / hub.server.currentCommit();
}

void onFile(HubFixture& hub, const std::function<void(FakeHub::Reply&)>& change) {
    hub.server.setQuirk([change](const FakeHub::Request& request, FakeHub::Reply& reply) {
        if (request.method == "GET" && request.file == q4File) {
            change(reply);
        }
    });
}

}  // namespace

class GgufDownloadTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void theTypeIsReadFromAFilesName() {
        const std::map<std::string, std::string> types{{"Qwen3-4B-Q4_K_M.gguf", "Q4_K_M"},
                                                       {"qwen2.5-7b-instruct-q5_0-00001-of-00002.gguf", "Q5_0"},
                                                       {"llama-2-7b.i1-IQ4_XS.GGUF", "IQ4_XS"},
                                                       {"Qwen3-4B-UD-Q4_K_XL.gguf", "UD-Q4_K_XL"},
                                                       {"cloud-Q8_0.gguf", "Q8_0"},
                                                       {"my_model_q4_k_s.gguf", "Q4_K_S"},
                                                       {"gemma-qat-q4_0-unquantized-BF16.gguf", "BF16"},
                                                       {"Phi-3-mini-4k-instruct-fp16.gguf", "F16"},
                                                       {"Q8_0/model.gguf", "Q8_0"},
                                                       {"QwQ-32B.gguf", ""}};
        for (const auto& [name, type] : types) {
            QCOMPARE(QByteArray::fromStdString(hub::ggufTypeOf(name)), type.c_str());
        }
    }

    void aChoiceFetchesItsFileAloneAndIsThenCached_data() {
        QTest::addColumn<QString>("model");
        QTest::addColumn<QString>("file");
        QTest::newRow("exact type") << "acme/tiny:Q4_K_M" << q4File;
        QTest::newRow("no choice") << "acme/tiny" << q4File;
        QTest::newRow("other case") << "acme/tiny:Q8_0" << "tiny.q8_0.gguf";
        QTest::newRow("part of a type") << "acme/tiny:q5_k_xl" << "tiny-UD-Q5_K_XL.gguf";
        QTest::newRow("file") << "acme/tiny:tiny-BF16.gguf" << "tiny-BF16.gguf";
        QTest::newRow("file in a folder") << "acme/tiny:TINY Q2_K.gguf" << "more files/tiny Q2_K.gguf";
        QTest::newRow("short address") << "hf.co/acme/tiny:Q4_K_S" << "tiny-Q4_K_S.gguf";
        QTest::newRow("file's address")
            << "https://huggingface.co/acme/tiny/resolve/main/more%20files/tiny%20Q2_K.gguf?download=true"
            << "more files/tiny Q2_K.gguf";
    }

    void aChoiceFetchesItsFileAloneAndIsThenCached() {
        QFETCH(QString, model);
        QFETCH(QString, file);
        HubFixture hub;
        hub.server.commit(usualRepository());
        const std::string name = file.toStdString();
        QCOMPARE(locate(model.toStdString()), snapshotOf(hub) / name);
        QVERIFY(filesIn(snapshotOf(hub)) == (FakeHub::Files{{name, usualRepository().at(name)}}));

        hub.server.takeRequests();
        QCOMPARE(locateModel(model.toStdString(), ModelFiles::Tokenizer), snapshotOf(hub) / name);
        QVERIFY(hub.server.takeRequests().empty());
        QCOMPARE(pullModel(model.toStdString()), snapshotOf(hub) / name);
    }

    void aSplitModelComesWhole() {
        const auto parts = repositoryOf({"Q6_K/tiny-Q6_K-00001-of-00002.gguf", "Q6_K/tiny-Q6_K-00002-of-00002.gguf"});
        for (const std::string& choice : {std::string("q6_k"), parts.rbegin()->first}) {
            HubFixture hub;
            hub.server.commit(usualRepository());
            QCOMPARE(locate("acme/tiny:" + choice), snapshotOf(hub) / parts.begin()->first);
            QVERIFY(filesIn(snapshotOf(hub)) == parts);

            fs::remove(fs::canonical(snapshotOf(hub) / parts.rbegin()->first));
            locate("acme/tiny:" + choice);
            QVERIFY(filesIn(snapshotOf(hub)) == parts);
        }
        HubFixture hub;
        hub.server.commit({*parts.begin()});
        VERIFY_CONTAINS(failureOf("acme/tiny:Q6_K"), "lacks Q6_K/tiny-Q6_K-00002-of-00002.gguf");
        QVERIFY(!fs::exists(hub.modelFolder()));
    }

    void anUnclearChoiceListsWhatThereIs() {
        HubFixture hub;
        VERIFY_CONTAINS(failureOf("acme/tiny:Q4_K_M"), "acme/tiny has no GGUF files");
        hub.server.commit(repositoryOf({"a-Q8_0.gguf", "bb-Q8_0.gguf", "tiny-BF16.gguf", "mmproj-F16.gguf"}));
        const std::string two = "as in acme/tiny:a-Q8_0.gguf: a-Q8_0.gguf (15 B), bb-Q8_0.gguf (16 B)";
        VERIFY_CONTAINS(failureOf("acme/tiny:F16"),
                        "no GGUF file for F16. Choose one of these, " + two + ", BF16 (18 B).");
        VERIFY_CONTAINS(failureOf("acme/tiny:Q8_0"), "several GGUF files for Q8_0. Choose one of these, " + two + ".");
        VERIFY_CONTAINS(failureOf("acme/tiny"), "has several GGUF files. Choose");
        QVERIFY(!fs::exists(hub.modelFolder()));
    }

    void withNoChoiceSafetensorsComeFirstAndThenTheOnlyFile() {
        HubFixture hub;
        hub.server.commit(repositoryOf({"tiny-Q8_0.gguf", "mmproj-F16.gguf", "tiny-Q8_0-00001-of-00001.gguf"}));
        QCOMPARE(pullModel(hubId).filename(), "tiny-Q8_0.gguf");
        auto files = neededFiles();
        files.merge(repositoryOf({q4File}));
        hub.server.commit(files);
        QVERIFY(filesIn(pullModel(hubId)) == neededFiles());
    }

    void draftHeadsAreNotTakenForTheModel() {
        HubFixture hub;
        hub.server.commit(repositoryOf({"tiny-MTP-Q8_0.gguf", "mtp-tiny-Q4_K_M.gguf", "eagle3-tiny-Q8_0.gguf",
                                        "drafts/dflash-tiny-Q8_0.gguf", "dspark-tiny-BF16.gguf"}));
        QCOMPARE(locate(hubId).filename(), "tiny-MTP-Q8_0.gguf");
        QCOMPARE(locate("acme/tiny:Q8_0").filename(), "tiny-MTP-Q8_0.gguf");
        VERIFY_CONTAINS(failureOf("acme/tiny:Q4_K_M"), "no GGUF file for Q4_K_M");
    }

    void aCachedLongerNameDoesNotStandInForTheExactType() {
        HubFixture hub;
        hub.server.commit(usualRepository());
        locate("acme/tiny:UD-Q4_K_M_XL");
        QCOMPARE(locate("acme/tiny:Q4_K_M").filename(), q4File);
    }

    void filesOfEarlierRevisionsAndOtherToolsWorkOffline() {
        HubFixture hub;
        const fs::path folder = hub.locate();
        hub.server.commit(usualRepository());
        const fs::path q4 = locate("acme/tiny:Q4_K_M");
        hub.server.commit(usualRepository());
        const fs::path q8 = locate("acme/tiny:Q8_0");
        fs::remove_all(hub.modelFolder() / ".kvscope");
        hub.server.takeRequests();

        QCOMPARE(locate("acme/tiny:q4_k_m"), q4);
        QCOMPARE(hub.locate(), folder);
        qputenv("HF_HUB_OFFLINE", "1");
        QCOMPARE(locate("acme/tiny:Q8"), q8);
        VERIFY_CONTAINS(failureOf("acme/tiny:Q6_K"), "or choose one of these: Q8_0 (18 B), Q4_K_M (");
        QVERIFY(hub.server.takeRequests().empty());
    }

    void aMirrorWithNoListingServesWholeAndUsualNames() {
        for (const FakeHub::Reply& answer : {FakeHub::Reply{404}, {403}, {501}, {200, {}, "<html>"}}) {
            HubFixture hub;
            hub.server.commit(usualRepository());
            hub.server.setQuirk([answer](const auto& request, auto& reply) {
                if (request.isListing()) {
                    reply = answer;
                }
            });
            QCOMPARE(locate("acme/tiny:tiny-UD-Q5_K_XL.gguf").filename(), "tiny-UD-Q5_K_XL.gguf");
            QCOMPARE(locate("acme/tiny:Q8_0").filename(), "tiny.q8_0.gguf");
            QCOMPARE(locate("acme/tiny-GGUF").filename(), q4File);
            VERIFY_CONTAINS(failureOf("acme/tiny:Q6_K"), "gives no list of files");
        }
    }

    void aListingsLaterPagesAreAskedOfTheHubAlone() {
        HubFixture hub;
        FakeHub elsewhere({});
        hub.server.commit(usualRepository());
        hub.server.setQuirk([&](const auto& request, auto& reply) {
            if (request.isListing() && !request.path.ends_with("?cursor=2")) {
                reply = {200, {{"Link", fmt::format("<{}/api?cursor=2>; rel=\"next\"", elsewhere.url())}}, "[7, {}]"};
            }
        });
        QCOMPARE(locate("acme/tiny:Q4_K_M").filename(), q4File);
        QVERIFY(elsewhere.takeRequests().empty());
    }

    void aListedNameCannotLeaveTheModelsFolder() {
        HubFixture hub;
        hub.server.commit(repositoryOf({"../../a-Q8_0.gguf", "/b-Q8_0.gguf", "c/../../c-Q8_0.gguf", "..\\d-Q8_0.gguf",
                                        "C:e-Q8_0.gguf", "f\n-Q8_0.gguf"}));
        VERIFY_CONTAINS(failureOf("acme/tiny:Q8_0"), "has no GGUF files");
        QVERIFY(filesIn(hub.home.path()).empty());
    }

    void aBrokenTransferIsNeverTakenForTheFile() {
        HubFixture hub;
        hub.server.commit(usualRepository());
        const std::string bytes = usualRepository().at(q4File);
        const std::string model = "acme/tiny:Q4_K_M";
        onFile(hub, [&](auto& reply) { reply = {.body = bytes + "more"}; });
        VERIFY_CONTAINS(failureOf(model), "longer than");
        onFile(hub, [](auto& reply) { ++reply.body.back(); });
        VERIFY_CONTAINS(failureOf(model), "arrived damaged");
        onFile(hub, [](auto& reply) { reply = {401, {{"X-Error-Code", "GatedRepo"}}}; });
        VERIFY_CONTAINS(failureOf(model), "acme/tiny is gated");
        onFile(hub, [](auto& reply) { reply = {404}; });
        VERIFY_CONTAINS(failureOf(model), "HTTP 404");
        QVERIFY(filesIn(hub.modelFolder() / "snapshots").empty());

        onFile(hub, [](auto& reply) { reply.bodyLimit = 60'000; });
        QVERIFY(readFile(locate(model), 1 << 20) == bytes);
        QCOMPARE(hub.server.takeRequests().back().headers["range"], "bytes=60000-");
    }

    void aFileCutShortIsNoticedWithoutALength() {
        HubFixture hub;
        const std::string bytes = readFile(fixturePath("models/gguf/llama-q4_0.gguf"), 1 << 20);
        hub.server.commit({{q4File, bytes}});
        hub.server.setQuirk([cuts = 0](const auto& request, auto& reply) mutable {
            reply.headers.clear();
            if (request.method == "GET" && request.file == q4File && ++cuts <= 2) {
                reply.bodyLimit = cuts == 1 ? 100 : reply.body.size() / 2;
            }
        });
        QVERIFY(readFile(locate("acme/tiny:Q4_K_M"), 1 << 20) == bytes);
    }

    void aFailedWriteLeavesNoModel() {
        if (!fs::exists("/dev/full")) {
            QSKIP("This system has no /dev/full.");
        }
        HubFixture hub;
        hub.server.commit(usualRepository());
        const fs::path blobs = hub.modelFolder() / "blobs";
        fs::create_directories(blobs);
        fs::create_symlink("/dev/full",
                           blobs / (FakeHub::hashOf(q4File, usualRepository().at(q4File)) + ".incomplete"));
        VERIFY_CONTAINS(failureOf("acme/tiny:Q4_K_M"), "No space left on device");
        QVERIFY(filesIn(hub.modelFolder() / "snapshots").empty());
    }

    void twoNamesForOneFileFetchItOnce() {
        HubFixture hub;
        hub.server.commit(usualRepository());
        auto other = std::async(std::launch::async, [] { return pullModel("acme/tiny:Q4_K_M"); });
        const fs::path file = pullModel(std::string("acme/tiny:") + q4File);
        QCOMPARE(other.get(), file);
        QVERIFY(readFile(file, 1 << 20) == usualRepository().at(q4File));
        const auto isDownload = [](const auto& request) { return request.method == "GET" && request.file == q4File; };
        QCOMPARE(std::ranges::count_if(hub.server.takeRequests(), isDownload), 1);
    }

    void aMissingRepositoryIsToldFromAMissingListing() {
        HubFixture hub;
        hub.server.setQuirk([](const auto&, auto& reply) { reply = {401, {{"X-Error-Code", "RepoNotFound"}}}; });
        VERIFY_CONTAINS(failureOf("acme/tiny:Q4_K_M"), "acme/tiny was not found");
    }

    void aFileOnTheDiskIsKnownByItsMagicAndKeepsItsName() {
        HubFixture hub;
        const fs::path blob = hub.home.write("blobs/sha256-1234", "GGUF and more");
        QCOMPARE(locate("~/blobs/sha256-1234"), blob);
        const fs::path link = hub.home.path() / "tiny.gguf";
        fs::create_symlink(blob, link);
        QCOMPARE(locate(toUtf8(link)), link);
        const fs::path pointer = hub.home.write("clone/tiny.GGUF", "version https://git-lfs.github.com/spec/v1");
        QCOMPARE(locate(toUtf8(pointer)), pointer);
    }

    void aFolderStandsForItsOneModel() {
        HubFixture hub;
        const fs::path folder = hub.home.path() / "model";
        for (const char* name : {"mmproj-F16.gguf", "a-00001-of-00002.gguf", "a-00002-of-00002.gguf", "config.json"}) {
            hub.home.write(std::string("model/") + name, "GGUF");
        }
        QCOMPARE(locate("~/model"), folder / "a-00001-of-00002.gguf");
        hub.home.write("model/b.gguf", "GGUF");
        VERIFY_CONTAINS(failureOf("~/model"), "Give the path of one: b.gguf (4 B), a-00001-of-00002.gguf (8 B).");
        hub.home.write("model/tokenizer.json", "{}");
        QCOMPARE(locateModel("~/model", ModelFiles::Tokenizer), folder);
        hub.home.write("model/model.safetensors", "");
        QCOMPARE(locate("~/model"), folder);
    }
};

QTEST_GUILESS_MAIN(GgufDownloadTest)
#include "gguf_download_test.moc"
