// Capture files, bug reports and .npy files.
#include "capture/bug_report.h"
#include "capture/capture_file.h"
#include "diagnose/npy.h"
#include "support/model_support.h"

#include <fmt/core.h>

using namespace kvscope;
using namespace kvscope::test;
using namespace std::string_literals;

namespace {

std::string sampleText(int version = 1) {
    return readFile(fixturePath(fmt::format("captures/version-{}.kvcap", version)), 1 << 20);
}

int fileCount(const std::filesystem::path& folder) {
    return static_cast<int>(std::distance(std::filesystem::directory_iterator(folder), {}));
}

std::string npyFile(std::string_view type, bool fortran, std::string_view shape, std::string_view data) {
    const std::string header =
        fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n", type, fortran ? "True" : "False", shape);
    return "\x93NUMPY\x01\x00"s + static_cast<char>(header.size()) + '\0' + header + std::string(data);
}

}  // namespace

class ReportTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void aCaptureOfFormatVersion1OpensWhole() {
        const Capture capture = readCapture(fixturePath("captures/version-1.kvcap"));
        QCOMPARE(capture.lab, "stale-page");
        QCOMPARE(capture.fault->kernel, "attendSplit");
        QCOMPARE(capture.sequences[3].sharesWith, 0);
        QCOMPARE(capture.steps[1].feeds[3].record, nullptr);
        QCOMPARE(capture.steps[5].feeds[0].record->layers[3].held, (std::vector<PositionRange>{{16, 38}}));
        const ScratchFolder folder;
        writeCapture(capture, folder.path() / "again.kvcap");
        QString again = QString::fromStdString(readFile(folder.path() / "again.kvcap", 1 << 20));
        again.replace(R"("version":2)", R"("version":1)")
            .remove(R"(,"layers":[{"kind":"sliding"},{"kind":"sliding"},{"kind":"full"},{"kind":"sliding"}])");
        QVERIFY(again.toStdString() == sampleText());
    }

    void aCaptureOfFormatVersion2OpensWhole() {
        const Capture capture = readCapture(fixturePath("captures/version-2.kvcap"));
        QVERIFY(capture.model.layers ==
                (std::vector<LayerSummary>{{.attends = false, .stateBytes = 5632, .experts = 6}, {.experts = 6}}));
        const StepRecord& last = *capture.steps.back().feeds[0].record;
        QCOMPARE(last.layers[0].kind(), CacheKind::Recurrent);
        QCOMPARE(last.checkpoints, std::vector{16});
        QCOMPARE(last.experts.of(1).size(), 2U);
        QCOMPARE(capture.steps[0].feeds[0].record->experts.earlierCounts.size(), 12U);
        VERIFY_CONTAINS(bugReportOf(capture, PrivateText::LeaveOut), "Layers: 1 full, 1 recurrent; 6 experts");
        const ScratchFolder folder;
        writeCapture(capture, folder.path() / "again.kvcap");
        QVERIFY(readFile(folder.path() / "again.kvcap", 1 << 20) == sampleText(2));
    }

    void everyKindOfLayerSurvivesACapture() {
        const ScratchFolder folder;
        for (const char* fixture : {"gemma4", "nemotron_h_moe", "inkling2_loop"}) {
            const SharedCapture made =
                loadEngine(modelPath(fixture))->generate(Reference(fixture).firstTokens(20), greedy(2)).capture;
            writeCapture(*made, folder.path() / "a.kvcap");
            const Capture read = readCapture(folder.path() / "a.kvcap");
            QVERIFY2(read.model.layers == made->model.layers, fixture);
            for (std::size_t step = 0; step < made->steps.size(); ++step) {
                const StepRecord& ours = *read.steps[step].feeds[0].record;
                const StepRecord& first = *made->steps[step].feeds[0].record;
                QVERIFY2(ours.layers == first.layers && ours.checkpoints == first.checkpoints &&
                             ours.experts == first.experts,
                         fixture);
            }
        }
    }

    void aCaptureOpensHoweverItWasSavedAgain() {
        QString text = QString::fromStdString(sampleText());
        text.remove(R"("format":"kvcap",)").replace(R"("steps":6)", R"("steps":6,"format":"kvcap")");
        text.replace("\n", "\r\n\r\n");
        const ScratchFolder folder;
        QCOMPARE(readCapture(folder.write("a.kvcap", "\xEF\xBB\xBF" + text.toStdString())).steps.size(), 6U);
    }

    void aDamagedCaptureIsRefusedWithItsCause_data() {
        QTest::addColumn<QString>("sound");
        QTest::addColumn<QString>("damaged");
        QTest::addColumn<QString>("cause");
        QTest::addColumn<int>("version");
        int version = 1;
        const auto row = [&version](const char* sound, const char* damaged, const char* cause) {
            QTest::newRow(cause) << sound << damaged << cause << version;
        };
        row(R"("kvcap")", R"("other")", "is not a KVScope capture");
        row(R"("version":1)", R"("version":3)", "newer KVScope");
        row(R"("steps":6)", R"("steps":7)", "should have 7 steps, but has 6");
        row("{\"draws\"", "{draws", "line 2 is not valid JSON");
        row(R"("position":32)", R"("position":4000)", "position is 4000");
        row(R"("count":1)", R"("count":2000000000)", "count is 2000000000");
        row(R"({"sequence":1)", R"({"sequence":0)", "sequence is 0");
        row(R"("layers":[2])", R"("layers":[4])", "layers is [4]");
        row(R"("layers":[2])", R"("layers":[])", "a state for every layer");
        row(R"("shares_with":0)", R"("shares_with":3)", "shares_with is 3");
        row(R"("stale_page")", R"("gremlins")", "a kind of fault");
        version = 2;
        row(R"("layers":[{)", R"("others":[{)", "a description of each of the 2 layers");
        row(R"("kind":"recurrent")", R"("kind":"elastic")", "full, sliding, recurrent, shared or none");
        row(R"("kind":"recurrent")", R"("kind":"none")", "a kind that agrees");
        row(R"("kind":"full")", R"("kind":"shared","source":1)", "source is 1");
        row(R"("kind":"full")", R"("kind":"shared","source":0)", "an earlier layer that has pages");
        row(R"("state_bytes":5632)", R"("state_bytes":1e19)", "state_bytes is");
        row(R"("experts":6)", R"("experts":2000000)", "experts is 2000000");
        row(R"("experts":6)", R"("experts":0)", "experts that their layer has");
        row(R"("checkpoints":[16])", R"("checkpoints":[4000])", "checkpoints is [4000]");
        row(R"("checkpoints":[16])", R"("checkpoints":[16,16])", "rising lengths");
        row(R"("ids":[)", R"("ids":[0,)", "equally many ids");
        row(R"("weights":[)", R"("weights":[1,)", "a number for each id");
        row(R"("earlier_counts":[)", R"("earlier_counts":[0,)", "a count for each expert");
    }

    void aDamagedCaptureIsRefusedWithItsCause() {
        QFETCH(QString, sound);
        QFETCH(QString, damaged);
        QFETCH(QString, cause);
        QFETCH(int, version);
        std::string text = sampleText(version);
        text.replace(text.find(sound.toStdString()), sound.size(), damaged.toStdString());
        const std::string error = errorOf([&] { parseCapture(text, "a.kvcap"); });
        VERIFY_CONTAINS(error, "a.kvcap");
        VERIFY_CONTAINS(error, cause.toStdString());
    }

    void anUnfinishedWriteLeavesTheOldFileAndNothingElse() {
        const ScratchFolder folder;
        const auto path = folder.write("a.kvcap", "old");
        AtomicFile(path).write("new");
        QCOMPARE(readFile(path, 10), "old");
        QCOMPARE(fileCount(folder.path()), 1);
    }

    void aBugReportHasNoPrivateTextUnlessAskedTo() {
        qputenv("HOME", "/home/someone");
        qputenv("HF_TOKEN", "hf_secret");
        Capture capture =
            *loadEngine(modelPath("gemma3"))->generate("my diary ```<image_soft_token>"s, greedy(1)).capture;
        capture.model.source = "/home/someone/models/gemma3";
        const std::string plain = bugReportOf(capture, PrivateText::LeaveOut);
        for (const char* part :
             {"token_out_of_range", KVSCOPE_VERSION, "NVIDIA driver", "Device: cpu", "gemma3", "ctx 512"}) {
            VERIFY_CONTAINS(plain, part);
        }
        const std::string full = bugReportOf(capture, PrivateText::Include);
        for (const char* part : {"diary", "image_soft", "someone"}) {
            QVERIFY2(plain.find(part) == std::string::npos, part);
            VERIFY_CONTAINS(full, part);
        }
        QCOMPARE(full.find("hf_secret"), std::string::npos);
        VERIFY_CONTAINS(full, "``````text\n<bos>my diary ```<image_soft_token>\n``````");
        VERIFY_CONTAINS(bugReportOf(CrashReport{"", "Cannot read /home/someone/a\n"}, PrivateText::LeaveOut),
                        "read ~/a");
    }

    void npyFilesOfEveryFloatTypeAndOrderAreRead() {
        const ScratchFolder folder;
        const auto secondRow = [&](const std::string& bytes) { return NpyReader(folder.write("a.npy", bytes)).row(1); };
        const std::vector<double> expected{1, -2};
        QCOMPARE(secondRow(npyFile("<f2", false, "(2, 2)", "\0\0\0\0\0\x3C\0\xC0"s)), expected);
        QCOMPARE(secondRow(npyFile("<f2", true, "(1, 2, 2)", "\0\0\0\x3C\0\0\0\xC0"s)), expected);
        QCOMPARE(secondRow(npyFile(">f4", false, "(2, 2)", std::string(8, 0) + "\x3F\x80\0\0\xC0\0\0\0"s)), expected);
        QCOMPARE(
            secondRow(npyFile("<f8", false, "(2, 2)", std::string(22, 0) + "\xF0\x3F" + std::string(7, 0) + "\xC0")),
            expected);
    }

    void aBadNpyFileIsRefusedWithItsCause() {
        const ScratchFolder folder;
        const auto errorFor = [&](const std::string& bytes) {
            return errorOf([&] { NpyReader(folder.write("a.npy", bytes)); });
        };
        VERIFY_CONTAINS(errorFor("PK\x03\x04 and the rest"), "a.npy is a zip archive");
        VERIFY_CONTAINS(errorFor(npyFile("<i8", false, "(1, 1)", "")), R"(type "<i8")");
        VERIFY_CONTAINS(errorFor(npyFile("<f4", false, "(2, 3, 4)", "")), "shape [2, 3, 4]");
        VERIFY_CONTAINS(errorFor(npyFile("<f4", false, "(9999999, 9999999)", "abc")), "but it has 3");
    }
};

QTEST_APPLESS_MAIN(ReportTest)
#include "report_test.moc"
