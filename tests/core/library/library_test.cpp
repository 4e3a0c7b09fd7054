// The models that the library finds on the disk, its catalogue, and whether a model fits.
#include "core/library/library_fixture.h"
#include "hub/hub_name.h"
#include "library/describe.h"
#include "library/fit.h"
#include "model/model.h"
#include "support/model_support.h"

#include <QtCore/QFile>

#include <nlohmann/json.hpp>

using namespace kvscope;
using namespace kvscope::test;
namespace fs = std::filesystem;

namespace {

// The machine may have an Ollama of its own, outside any home.
std::vector<LibraryFolder> foldersIn(const ScratchFolder& home) {
    auto folders = standardLibraryFolders();
    std::erase_if(folders, [&](const auto& folder) { return !toUtf8(folder.path).starts_with(toUtf8(home.path())); });
    return folders;
}

std::vector<LibraryEntry> entriesOf(const HubFixture& hub) {
    return findModels(foldersIn(hub.home)).entries;
}

std::string manifestOf(const std::string& digest, const char* otherLayer = "template") {
    return fmt::format(R"({{"layers": [{{"mediaType": "application/vnd.ollama.image.{}", "digest": "sha256:{}"}},
                                       {{"mediaType": "application/vnd.ollama.image.model", "digest": "{}"}}]}})",
                       otherLayer, std::string(64, 'f'), digest);
}

Model open(const LibraryEntry& entry) {
    return openModel(entry.source, ModelParts::ChatTemplate, {});
}

}  // namespace

class LibraryTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void anAddedFolderShowsEachModelOnce() {
        const ScratchFolder root;
        writeAll(root, "мои/llama", modelFiles("llama"));
        writeAll(root, "run/checkpoint-5", adapterFiles());
        writeAll(root, "image/unet", {{"config.json", "{}"}, {"diffusion.safetensors", weights()}});
        std::uint64_t splitBytes = 0;
        for (const int part : {1, 2, 3}) {
            const std::string name = fmt::format("llama3-0000{}-of-00003.gguf", part);
            splitBytes += fs::file_size(root.write("split/" + name, ggufBytes(name)));
        }
        for (const char* name : {"a.gguf", "mmproj-a.gguf", ".trash/b.gguf", "c.gguf.part"}) {
            root.write(name, ggufBytes());
        }
        fs::create_symlink(root.path() / "a.gguf", root.path() / "split/link.gguf");
        fs::create_symlink("nowhere", root.path() / "dangling.gguf");
        fs::create_directory_symlink(root.path(), root.path() / "split/loop");

        const DiskModels found = findModels({{root.path()}, {root.path() / "split/"}});
        QCOMPARE(linesOf(found.entries), (QStringList{"a|GGUF|Q4_0|Llama|whole|yes", "llama3|GGUF|F16|Llama|whole|yes",
                                                      "run/checkpoint-5|LoRA adapter|||whole|yes",
                                                      "мои/llama|Safetensors|BF16|Llama|whole|yes"}));
        QVERIFY(found.problems.empty());
        QCOMPARE(found.entries[1].sizeBytes, splitBytes);
        QCOMPARE(found.entries[2].baseModel, "acme/base");
        QCOMPARE(found.entries[3].sizeBytes, modelFiles("llama").at("model-00001-of-00002.safetensors").size() +
                                                 modelFiles("llama").at("model-00002-of-00002.safetensors").size());
        for (const int index : {0, 1, 3}) {
            QCOMPARE(open(found.entries[index]).spec.family, "Llama");
        }
    }

    void aFolderWithNoIndexAndNoTokenizerJsonIsWhole() {
        HubFixture hub;
        auto files = modelFiles("llama");
        files.erase("model.safetensors.index.json");
        files.erase("tokenizer.json");
        files["vocab.json"] = R"({"a": 0})";
        files["merges.txt"] = "#version: 0.2\n";
        hub.server.commit(files);
        QCOMPARE(linesOf(lookUpModel(hubId).choices), QStringList{"acme/tiny|Safetensors|BF16|Llama|absent|yes"});
        pullModel(hubId);
        QCOMPARE(linesOf(entriesOf(hub)), QStringList{"acme/tiny|Safetensors|BF16|Llama|whole|yes"});
    }

    void whatCannotBeRunSaysWhy() {
        const ScratchFolder root;
        const auto writeModelWithout = [&](const std::string& folder, const char* file) {
            writeAll(root, folder, modelFiles("llama"));
            fs::remove(root.path() / folder / file);
        };
        writeAll(root, "a", {{"config.json", R"({"model_type": "bert"})"}, {weightsName, weights()}});
        writeAll(root, "b", {{"config.json", R"({"model_type": "llama"})"}, {"pytorch_model.bin", "pickle"}});
        writeModelWithout("c", "model-00002-of-00002.safetensors");
        writeModelWithout("d", "tokenizer.json");
        writeAll(root, "e", adapterFiles(R"(, "use_dora": true)"));
        writeAll(root, "f", {{"config.json", "{"}, {weightsName, weights()}});
        root.write("g.gguf", ggufOf("mamba"));
        root.write("h.gguf", ggufBytes().substr(0, ggufBytes().size() - 100));
        root.write("i.gguf", "version https://git-lfs.github.com/spec/v1\n");
        root.write("j/llama3-00001-of-00003.gguf", ggufBytes("llama3-00001-of-00003.gguf"));
        root.write("m\n\xFF.gguf", ggufOf("\xFF\n<b>"));

        const auto entries = findModels({{root.path()}}).entries;
        const std::array reasons{"bert",
                                 "pickle",
                                 "model-00002-of-00002.safetensors is missing",
                                 "tokenizer.json",
                                 "use_dora",
                                 "not valid JSON",
                                 "mamba",
                                 "Download",
                                 "Git LFS",
                                 "llama3-00002-of-00003.gguf is missing",
                                 "m ?.gguf"};
        QCOMPARE(entries.size(), reasons.size());
        for (std::size_t index = 0; index < reasons.size(); ++index) {
            QCOMPARE(entries[index].support, Support::No);
            VERIFY_CONTAINS(entries[index].reason, reasons[index]);
        }
        QCOMPARE(linesOf(entries).back(), "m ?|GGUF||? <b>|whole|no");
    }

    void theSearchIsBoundedAndCanBeStopped() {
        const ScratchFolder root;
        root.write("1/2/3/4/5/6/near.gguf", ggufBytes());
        root.write("1/2/3/4/5/6/7/far.gguf", ggufBytes());
        const DiskModels found = findModels({{root.path() / "unplugged"}, {root.path()}});
        QCOMPARE(linesOf(found.entries), QStringList{"near|GGUF|Q4_0|Llama|whole|yes"});
        QCOMPARE(found.problems.size(), 1);
        VERIFY_CONTAINS(found.problems[0], "unplugged: No such file");

        const std::stop_source stop;
        stop.request_stop();
        QVERIFY_THROWS_EXCEPTION(Cancelled, findModels({{root.path()}}, stop.get_token()));
    }

    void anUnreadableFolderIsNamedAndPassedOver() {
        const ScratchFolder root;
        root.write("open/a.gguf", ggufBytes());
        const fs::path file = root.write("closed/b.gguf", ggufBytes());
        fs::permissions(file.parent_path(), fs::perms::none);
        const bool isReadable = QFile::exists(toUtf8(file).c_str());
        const DiskModels found = findModels({{root.path()}});
        fs::permissions(file.parent_path(), fs::perms::owner_all);
        if (isReadable) {
            QSKIP("This user may read every folder.");
        }
        QCOMPARE(found.entries.size(), 1);
        VERIFY_CONTAINS(found.problems.at(0), "closed: Permission denied");
    }

    void otherProgramsFoldersAreWhereTheirSettingsSay() {
        const HubFixture hub;
        const auto folders = [&] {
            QStringList lines;
            for (const LibraryFolder& folder : foldersIn(hub.home)) {
                lines << fmt::format("{}: {}", nameOf(folder.origin),
                                     toUtf8(folder.path.lexically_relative(hub.home.path())))
                             .c_str();
            }
            return lines;
        };
        QCOMPARE(folders(), QStringList{"Hugging Face: hub"});
        QVERIFY(findModels(foldersIn(hub.home)).problems.empty());

        for (const char* folder : {".lmstudio/models", ".cache/lm-studio/models", "moved/models", "big disk",
                                   ".ollama/models/blobs", ".ollama/models/manifests", "o/blobs", "o/manifests"}) {
            fs::create_directories(hub.home.path() / folder);
        }
        hub.home.write(".lmstudio-home-pointer", toUtf8(hub.home.path() / "moved") + "\r\n");
        hub.home.write("moved/settings.json", R"({"downloadsFolder": "~/big disk"})");
        hub.home.write(".lmstudio/settings.json", R"({"downloadsFolder": "~/.lmstudio/models"})");
        hub.home.write(".cache/lm-studio/settings.json", "damaged");
        qputenv("OLLAMA_MODELS", "~/o");
        qputenv("HF_HUB_DOWNLOAD_TIMEOUT", "soon");
        QCOMPARE(folders(), (QStringList{"Hugging Face: hub", "LM Studio: big disk", "LM Studio: moved/models",
                                         "LM Studio: .lmstudio/models", "LM Studio: .cache/lm-studio/models",
                                         "Ollama: o", "Ollama: .ollama/models"}));
    }

    void ollamasManifestsNameItsBlobs() {
        const HubFixture hub;
        const std::string first = "sha256:" + std::string(64, 'a');
        const std::string second = "sha256:" + std::string(64, 'b');
        writeAll(hub.home, ".ollama/models",
                 {{"blobs/sha256-" + std::string(64, 'a'), ggufBytes()},
                  {"blobs/sha256-" + std::string(64, 'b'), ggufBytes()},
                  {"blobs/sha256-/x", ""},
                  {"outside", ggufBytes()},
                  {"manifests/registry.ollama.ai/library/tiny/1b", manifestOf(first)},
                  {"manifests/registry.ollama.ai/library/tiny/latest", manifestOf(first)},
                  {"manifests/registry.ollama.ai/me/tuned/latest", manifestOf(first, "adapter")},
                  {"manifests/hf.co/acme/tiny/Q4_0", manifestOf(second)},
                  {"manifests/registry.ollama.ai/library/escape/1b", manifestOf("sha256:/../../outside")},
                  {"manifests/registry.ollama.ai/library/gone/1b", manifestOf("sha256:" + std::string(64, 'c'))},
                  {"manifests/registry.ollama.ai/library/damaged/1b", R"({"layers": 7})"}});
        const auto entries = entriesOf(hub);
        QCOMPARE(linesOf(entries),
                 (QStringList{"hf.co/acme/tiny:Q4_0|GGUF|Q4_0|Llama|whole|yes",
                              "me/tuned:latest|GGUF|Q4_0|Llama|whole|no", "tiny:1b|GGUF|Q4_0|Llama|whole|yes"}));
        QCOMPARE(entries[2].origin, ModelOrigin::Ollama);
        QCOMPARE(open(entries[2]).name, "tiny:1b");
    }

    void theHubCacheShowsItsModelsByIdWithNoRequest() {
        HubFixture hub;
        auto files = modelFiles("gemma3");
        files["tiny-Q4_0.gguf"] = ggufBytes();
        files["more/plain.gguf"] = ggufBytes("llama.gguf");
        for (const char* model : {"acme/tiny", "acme/tiny:Q4_0", "acme/tiny:plain.gguf"}) {
            hub.server.commit(files);
            pullModel(model);
        }
        locateModel("acme/text", ModelFiles::Tokenizer);
        hub.server.commit(adapterFiles());
        pullModel("acme/tuned");
        hub.server.takeRequests();

        auto folders = foldersIn(hub.home);
        folders.push_back({hub.home.path()});
        const auto entries = findModels(folders).entries;
        QCOMPARE(linesOf(entries),
                 (QStringList{"acme/tiny|Safetensors||Gemma 3|whole|yes",
                              "acme/tiny:more/plain.gguf|GGUF|BF16|Llama|whole|yes",
                              "acme/tiny:Q4_0|GGUF|Q4_0|Llama|whole|yes", "acme/tuned|LoRA adapter|||whole|yes"}));
        for (const LibraryEntry& entry : entries) {
            QCOMPARE(entry.source, entry.name);
            QCOMPARE(locateModel(entry.source, ModelFiles::All), entry.path);
        }
        QVERIFY(hub.server.takeRequests().empty());
    }

    void aPartialDownloadIsShownAndResumes() {
        HubFixture hub;
        auto files = modelFiles("gemma3");
        files["tiny-Q4_0.gguf"] = ggufBytes();
        files["tiny-Q8_0.gguf"] = ggufBytes("llama.gguf");
        hub.server.commit(files);
        pullPartly(hub, "acme/tiny", weightsName, 1000);
        pullPartly(hub, "acme/tiny:Q4_0", "tiny-Q4_0.gguf", 50'000);
        pullPartly(hub, "acme/tiny:Q8_0", "tiny-Q8_0.gguf", 100);
        hub.home.write("hub/models--acme--tiny/.kvscope/unfinished/" + std::string(40, 'a'), R"({"gguf": 7})");

        const auto entries = entriesOf(hub);
        QCOMPARE(linesOf(entries), (QStringList{"acme/tiny|Safetensors||Gemma 3|partial|yes",
                                                "acme/tiny:Q4_0|GGUF|Q4_0|Llama|partial|yes",
                                                "acme/tiny:Q8_0|GGUF|Q8_0||partial|unknown"}));
        QCOMPARE(entries[0].sizeBytes - entries[0].downloadedBytes, files.at(weightsName).size() - 1000);
        QCOMPARE(entries[1].downloadedBytes, 50'000);
        QCOMPARE(entries[1].sizeBytes, ggufBytes().size());

        pullModel(entries[1].source);
        QCOMPARE(hub.server.takeRequests().back().headers["range"], "bytes=50000-");
        pullModel(entries[0].source);
        QCOMPARE(linesOf(entriesOf(hub)).filter("|whole|yes").size(), 2);
        QCOMPARE(entriesOf(hub).size(), 3);
    }

    void whatAnotherToolLeftInTheCacheIsShown() {
        const HubFixture hub;
        const std::string commit(40, 'a');
        writeAll(hub.home, "hub/models--acme--pinned/snapshots/" + commit, modelFiles("llama"));
        writeAll(hub.home, "hub/models--acme--half",
                 {{"refs/main", commit},
                  {"snapshots/" + commit + "/config.json", R"({"model_type": "llama", "torch_dtype": "bfloat16"})"},
                  {"blobs/1234.incomplete", "12345"}});
        writeAll(hub.home, "hub/models--bert/snapshots/" + commit,
                 {{"config.json", R"({"model_type": "bert"})"}, {weightsName, weights()}});
        const auto entries = entriesOf(hub);
        QCOMPARE(linesOf(entries),
                 (QStringList{"acme/half|Safetensors|BF16|Llama|partial|yes",
                              "acme/pinned|Safetensors|BF16|Llama|whole|yes", "bert|Safetensors||bert|whole|no"}));
        QCOMPARE(entries[0].source, "acme/half");
        QCOMPARE(entries[0].downloadedBytes, 5);
        QCOMPARE(open(entries[1]).spec.family, "Llama");
    }

    void theCatalogueIsWellFormed() {
        const auto catalogue = modelCatalogue();
        QCOMPARE(catalogue.front().model.source, starterModel);
        QVERIFY(std::ranges::is_sorted(catalogue, {}, [](const auto& entry) { return entry.model.sizeBytes; }));
        for (const auto& [model, licence, description, gated] : catalogue) {
            QVERIFY(!model.name.empty() && !model.family.empty() && !licence.empty() && !description.empty());
            QCOMPARE(hub::requireHubName(model.source).choice,
                     model.format == ModelFormat::Gguf ? model.weightType : "");
        }
    }

    void theCatalogueAgreesWithThePublicConfigs() {
        const auto data = publicDataFolder();
        if (!data) {
            QSKIP("KVSCOPE_TEST_DATA is not set.");
        }
        // Qwen3.6 and Qwen3.8 have the shapes of Qwen3.5.
        const std::map<std::string, std::string> configs{
            {"Qwen3.5 0.8B", "Qwen3.5-0.8B"},       {"Qwen3.8 27B", "Qwen3.5-27B"},
            {"Qwen3.6 35B A3B", "Qwen3.5-35B-A3B"}, {"Gemma 4 E2B", "gemma-4-E2B-it"},
            {"Gemma 4 26B A4B", "gemma-4-26B-A4B"}, {"gpt-oss 20B", "gpt-oss-20b"}};
        const std::vector<CatalogueEntry> catalogue = modelCatalogue();
        for (const auto& config : configs) {
            const auto listed =
                std::ranges::find(catalogue, config.first, [](const auto& entry) { return entry.model.name; });
            QVERIFY(listed != catalogue.end());
            LibraryEntry read;
            library::readConfig(read, readConfigJson(*data / "configs" / (config.second + ".config.json")), "config");
            QCOMPARE(listed->model.family, read.family);
            QCOMPARE(listed->model.sparseParts.experts, read.sparseParts.experts);
            QCOMPARE(listed->model.sparseParts.chosenExperts, read.sparseParts.chosenExperts);
            const double ratio = static_cast<double>(listed->model.cacheBytes) / static_cast<double>(read.cacheBytes);
            QVERIFY2(std::abs(ratio - 1) < 0.03, fmt::format("{}: {}", config.first, read.cacheBytes).c_str());
        }
    }

    void theSharesOfExpertsAndTablesFollowFromTheShapes() {
        const auto partsOf = [](const char* config) {
            LibraryEntry entry{.sizeBytes = 1 << 24};
            library::readConfig(entry, Json::parse(config), "config");
            return entry.sparseParts;
        };
        const SparseParts experts = partsOf(R"({"model_type": "qwen3_moe", "dtype": "bfloat16", "num_hidden_layers": 2,
            "hidden_size": 1024, "moe_intermediate_size": 64, "num_experts": 8, "num_experts_per_tok": 2})");
        constexpr int addressListBytes = 256;
        QCOMPARE(experts.expertShare, 2.0 * 3 * (addressListBytes + 8 * 1024 * 64 * 2) / (1 << 24));
        QCOMPARE(experts.chosenExperts, 2);
        const SparseParts table = partsOf(R"({"model_type": "gemma4_text", "dtype": "bfloat16", "num_hidden_layers": 6,
            "vocab_size": 1024, "vocab_size_per_layer_input": 1024, "hidden_size_per_layer_input": 64})");
        QCOMPARE(table.tableShare, 6.0 * 1024 * 64 * 2 / (1 << 24));
        QCOMPARE(table.expertShare, 0);
    }

    void aGgufFilesExpertsAreSizedByTheirOwnType() {
        const std::string bytes = ggufBytes("qwen3_moe-nvfp4.gguf");
        const GgufHeader header(std::as_bytes(std::span(bytes)), "m.gguf");
        const Model model = openModel(toUtf8(modelPath("gguf/qwen3_moe-nvfp4.gguf")), ModelParts::Weights);
        const int layers = allLayersOf(model.spec).end;
        const std::uint64_t expertBytes = model.weights.totalBytes - model.weights.bytesOf({0, layers, layers});
        LibraryEntry entry{.sizeBytes = bytes.size()};
        library::judge(entry, [&] { library::readHeader(entry, header); });
        QVERIFY(expertBytes > 0);
        QCOMPARE(entry.sparseParts.expertShare, static_cast<double>(expertBytes) / static_cast<double>(bytes.size()));
    }

    void anImpossibleShareIsUnknown() {
        LibraryEntry entry{.sizeBytes = 1 << 20};
        library::readConfig(entry, Json::parse(R"({"model_type": "qwen3_moe", "dtype": "bfloat16"})"), "config");
        QCOMPARE(entry.sparseParts.expertShare, 0);
        QCOMPARE(fitOf(entry, {entry.cacheBytes, 1 << 20}), Fit::PartlyGpu);
    }

    void aFoldersTypeAndExpertsAreReadFromItsHeaders() {
        auto files = modelFiles("quantised/modelopt");
        Json config = Json::parse(files["config.json"]);
        config.erase("quantization_config");
        files["config.json"] = config.dump();
        const ScratchFolder root;
        writeAll(root, "m", files);
        const LibraryEntry entry = findModels({{root.path()}}).entries.at(0);
        QCOMPARE(entry.weightType, "NVFP4");
        const Model model = open(entry);
        const int width = model.spec.layers[0].experts()->width;
        const double bytes = static_cast<double>(model.spec.layers.size()) * entry.sparseParts.experts * 3 * width *
                             model.spec.hidden * 4.5 / 8;
        QCOMPARE_LT(std::abs(entry.sparseParts.expertShare * static_cast<double>(entry.sizeBytes) / bytes - 1), 0.02);
    }

    void copiesBearOnTheFitAndNotOnSupport() {
        constexpr std::uint64_t codeBytes = std::uint64_t{704} << 30;
        const Json entries = {
            {"up.weight", {{"dtype", "F8_E4M3"}, {"shape", {1 << 30, 704}}, {"data_offsets", {0, codeBytes}}}},
            {"up.weight_scale_inv", {{"dtype", "F32"}, {"shape", {1 << 23, 6}}, {"data_offsets", {0, 0}}}}};
        const std::string start = '\xF8' + std::string(7, 0) + fmt::format("{:248}", entries.dump());
        const ScratchFolder root;
        writeAll(root, "m", modelFiles("gemma3"));
        std::error_code failure;
        fs::resize_file(root.write("m/model.safetensors", start), start.size() + codeBytes, failure);
        const LibraryEntry entry = findModels({{root.path()}}).entries.at(0);
        if (failure || entry.reason.find("Cannot") != std::string::npos) {
            QSKIP("This system cannot hold or map a sparse file of 704 GiB.");
        }
        QCOMPARE(entry.reason, "");
        QCOMPARE(entry.support, Support::Yes);
        QCOMPARE(fitOf(entry, {0, 3 * codeBytes}), Fit::Ram);
        QCOMPARE(fitOf(entry, {0, 2 * codeBytes}), Fit::No);
        QCOMPARE(fitOf(entry, {3 * codeBytes, codeBytes}), Fit::No);
        VERIFY_CONTAINS(explainFit(entry, {}), "Loading copies 1.4 TiB");
    }

    void anyExceptionButCancelledBecomesAReason() {
        LibraryEntry entry;
        library::judge(entry, [] { throw std::out_of_range("odd"); });
        QCOMPARE(entry.support, Support::No);
        QCOMPARE(entry.reason, "odd");
        QVERIFY_THROWS_EXCEPTION(Cancelled, library::judge(entry, [] { throw Cancelled(); }));
    }

    void perLayerEmbeddingsCountOnlyOnAGpu() {
        const LibraryEntry model{.sizeBytes = 4096, .sparseParts = {.tableShare = 0.5}};
        QCOMPARE(fitOf(model, {0, 2048}), Fit::Ram);
        QCOMPARE(fitOf(model, {0, 2047}), Fit::No);
        QCOMPARE(fitOf(model, {4095, 1}), Fit::PartlyGpu);
        QCOMPARE(fitOf(model, {4096, 0}), Fit::Gpu);
    }

    void expertsMayStayInRamBesideAGpu() {
        constexpr std::uint64_t mebibyte = 1 << 20;
        const LibraryEntry model{.sizeBytes = 16 * mebibyte,
                                 .cacheBytes = mebibyte,
                                 .sparseParts = {.expertShare = 0.875, .experts = 14, .chosenExperts = 2}};
        QCOMPARE(fitOf(model, {17 * mebibyte, 0}), Fit::Gpu);
        QCOMPARE(fitOf(model, {3 * mebibyte, 14 * mebibyte}), Fit::ExpertsInRam);
        QCOMPARE(fitOf(model, {3 * mebibyte - 1, 15 * mebibyte}), Fit::PartlyGpu);
        QCOMPARE(fitOf(model, {3 * mebibyte, 13 * mebibyte}), Fit::No);
        VERIFY_CONTAINS(explainFit(model, {3 * mebibyte, 14 * mebibyte}), "The GPU needs only about 3.0 MiB");
        QCOMPARE(explainActiveSize(model), "A token uses 2 of its 14 experts, and reads about 4.0 MiB.");
        QCOMPARE(explainActiveSize({.sizeBytes = mebibyte}), "");
    }

    void aModelFitsWhereItsWeightsAndCacheDo() {
        const LibraryEntry model{.sizeBytes = 3 << 20, .cacheBytes = 1 << 20};
        constexpr std::uint64_t needed = 4 << 20;
        QCOMPARE(fitOf(model, {needed, 0}), Fit::Gpu);
        QCOMPARE(fitOf(model, {needed - 1, 1}), Fit::PartlyGpu);
        QCOMPARE(fitOf(model, {needed - 2, 1}), Fit::No);
        QCOMPARE(fitOf(model, {0, needed}), Fit::Ram);
        QCOMPARE(fitOf(model, {0, needed - 1}), Fit::No);
        QCOMPARE(fitOf({}, {needed, needed}), Fit::Unknown);
        QCOMPARE(fitOf({.format = ModelFormat::Adapter, .sizeBytes = 1}, {needed, needed}), Fit::Unknown);
        QCOMPARE(
            explainFit(model, {1 << 20, 2 << 20}),
            "Needs about 4.0 MiB for up to 4,096 tokens, and 1.0 MiB of GPU memory and 2.0 MiB of RAM can be used.");
    }
};

QTEST_GUILESS_MAIN(LibraryTest)
#include "library_test.moc"
