// What the command line leaves on the disk: who can read it, what it pushes out, and what a limit on files costs.
#include "capture/capture_file.h"
#include "capture/fault_captures.h"
#include "cli/shell.h"
#include "files.h"

using namespace kvscope;
using namespace kvscope::test;
namespace fs = std::filesystem;

namespace {

Capture sampleCapture(int second = 0) {
    Capture capture = readCapture(fixturePath("captures/version-1.kvcap"));
    capture.created = "2026-01-31T09:30:0" + std::to_string(second) + 'Z';
    return capture;
}

// "a1 a2 b1 ", from the oldest on.
std::string runsAndNumbersIn(const ScratchFolder& folder) {
    std::string text;
    for (const FaultCaptureFile& file : listFaultCaptures(folder.path())) {
        text += file.run + std::to_string(file.number) + ' ';
    }
    return text;
}

}  // namespace

class PrivacyTest : public QObject, private Shell {
    Q_OBJECT

    static constexpr const char* answer = R"(cli generate -m "$LLAMA" --prompt the --ignore-eos --seed 1 -n 8)";

    Run run(const std::string& before, const std::string& after = {}) const {
        return Shell::run("umask 0; " + before + ' ' + after);
    }

private Q_SLOTS:
    void init() { QCOMPARE(run("rm -rf ./*").exitCode, 0); }

    void aRunKeepsItsFirstCapturesAndItsLatest() {
        const ScratchFolder captures;
        captures.write("mine.kvcap", "");
        captures.write("fault-of-my-own.kvcap", "");
        captures.write("fault-20260101T000000Z-old.kvcap", "");
        const FaultCaptureLimits limits{.runs = 2, .firstOfRun = 2};
        for (int count = 0; count < 12; ++count) {
            QVERIFY(exists(keepFaultCapture(sampleCapture(), captures.path(), limits, "a")));
        }
        QCOMPARE(runsAndNumbersIn(captures), "old0 a1 a2 a12 ");
        keepFaultCapture(sampleCapture(1), captures.path(), limits, "b");
        QCOMPARE(runsAndNumbersIn(captures), "a1 a2 a12 b1 ");
        keepFaultCapture(sampleCapture(2), captures.path(), limits, "c");
        QCOMPARE(runsAndNumbersIn(captures), "b1 c1 ");
        QVERIFY(exists(captures.path() / "mine.kvcap") && exists(captures.path() / "fault-of-my-own.kvcap"));
    }

    void aRunTakesOnlyItsShareOfTheBytes() {
        const ScratchFolder captures;
        const std::uint64_t size = file_size(keepFaultCapture(sampleCapture(), captures.path(), {}, "a"));
        const FaultCaptureLimits limits{.bytesOfRun = 2 * size, .bytes = 3 * size};
        for (int count = 0; count < 5; ++count) {
            keepFaultCapture(sampleCapture(1), captures.path(), limits, "b");
        }
        QCOMPARE(runsAndNumbersIn(captures), "a1 b1 b5 ");
        keepFaultCapture(sampleCapture(2), captures.path(), limits, "c");
        QCOMPARE(runsAndNumbersIn(captures), "b1 b5 c1 ");
    }

    void earlierCapturesSurviveABatchOfFaultyLines() {
        for (int earlier = 0; earlier < 49; ++earlier) {
            folder.write("state/kvscope/captures/fault-20200101T000000Z-" + std::to_string(earlier) + ".kvcap", "");
        }
        const Run batch = run(R"(for n in {1..100}; do echo '{"tokens": [2, 320]}'; done > lines;)",
                              R"(cli generate -m "$GEMMA" --batch lines -n 1)");
        QCOMPARE(batch.exitCode, 3);
        VERIFY_CONTAINS(batch.errors, "100 of 100 lines failed");
        const auto files = listFaultCaptures(folder.path() / "state/kvscope/captures");
        QCOMPARE(std::ranges::count(files, 0, &FaultCaptureFile::number), 49);
        QCOMPARE(files.size(), 49U + 11);
        // Each capture that the notes name is still there.
        QCOMPARE(std::ranges::count_if(files,
                                       [&](const FaultCaptureFile& file) {
                                           return batch.errors.find(toUtf8(file.path)) != std::string::npos;
                                       }),
                 10);
    }

    void onlyTheirOwnerCanReadCaptures() {
        const std::string old = "state/kvscope/captures/fault-20200101T000000Z-0.kvcap";
        run("mkdir -p state/kvscope/captures; touch over.kvcap", old);
        QCOMPARE(run(answer, "--capture over.kvcap >answer; stat -c %a over.kvcap state/kvscope " + old).output,
                 "600\n700\n600\n");
        QCOMPARE(run(R"(cli generate -m "$GEMMA" --tokens 2,320 --capture new.kvcap >answer;)",
                     "stat -c %a new.kvcap state/kvscope/captures{,/*}")
                     .output,
                 "600\n700\n600\n600\n");
    }

    void aFileThatIsWrittenOverBecomesNoLessPrivate() {
        const fs::path streamed = folder.write("streamed", "old text");
        fs::permissions(streamed, fs::perms::all);
        OutputFile(streamed, FileAccess::OwnerOnly).write("new");
        QCOMPARE(run("stat -c '%a %s' streamed").output, "700 3\n");

        AtomicFile whole(streamed);
        whole.commit();
        QCOMPARE(run("stat -c '%a %s' streamed").output, "600 0\n");
    }

    void aFileSizeLimitIsAFailedWrite_data() {
        QTest::addColumn<QString>("output");
        QTest::newRow("trace") << "--trace out";
        QTest::newRow("capture") << "--capture out";
        QTest::newRow("answer") << "--json -n 400 > out";
    }

    void aFileSizeLimitIsAFailedWrite() {
        QFETCH(QString, output);
        const Run limited = run(std::string("ulimit -f 1; ") + answer, output.toStdString());
        QCOMPARE(limited.exitCode, 2);
        VERIFY_CONTAINS(limited.errors, "File too large");
        QCOMPARE(run("ls | grep -c partial").output, "0\n");
        QCOMPARE(run(answer).errors.find("unexpectedly"), std::string::npos);
    }

    void theLogNeverCostsAnAnswer_data() {
        QTest::addColumn<QString>("trouble");
        QTest::newRow("no file may grow") << "ulimit -f 0;";
        QTest::newRow("past the limit") << "head -c 5000 /dev/zero >> $log; ulimit -f 1;";
        QTest::newRow("a pipe") << "rm $log; mkfifo $log;";
        QTest::newRow("a folder") << "rm $log; mkdir $log;";
        QTest::newRow("no state folder") << "rm -r state; touch state;";
    }

    void theLogNeverCostsAnAnswer() {
        QFETCH(QString, trouble);
        const Run usual = run(answer);
        QVERIFY(usual.output.size() > 1);
        const Run troubled = run("log=state/kvscope/kvscope-cli.log; " + trouble.toStdString(), answer);
        QCOMPARE(troubled.exitCode, 0);
        QCOMPARE(troubled.output, usual.output);
    }

    void aClosedOutputDoesNotSendTheAnswerIntoTheLog() {
        QCOMPARE(run(answer, "--json <&- >&-").exitCode, 2);
        QCOMPARE(run("grep -c '{' state/kvscope/kvscope-cli.log").output, "0\n");
    }
};

QTEST_GUILESS_MAIN(PrivacyTest)
#include "privacy_test.moc"
