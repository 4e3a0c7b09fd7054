// Faults, captures and the diagnostic tools in the real window, with the real engine on the tiny models.
#include "capture/capture_file.h"
#include "diagnose/npy.h"
#include "faults/faults_panel.h"
#include "gui/window_driver.h"
#include "inspector/cache_map.h"
#include "inspector/logits_model.h"
#include "platform/system.h"
#include "program_run.h"
#include "state/recording.h"
#include "tools/error_plot.h"

#include <QAction>
#include <QApplication>
#include <QClipboard>
#include <QComboBox>
#include <QFileDialog>
#include <QListView>
#include <QMenu>
#include <QPushButton>
#include <QTableView>

using namespace kvscope;
using namespace kvscope::test;

namespace {

class FaultDriver : public Driver {
public:
    explicit FaultDriver(EngineOptions options = {.device = "cpu", .threads = 1})
        : Driver(std::move(options)), faultsTester_(&state.faults),
          recordingTester_(const_cast<ConversationModel*>(&state.selection.recording())) {
        fixAnswerLength(12);
    }

    TranscriptView* recordingView() const { return find<TranscriptView>("recordedTranscript"); }
    std::string report() const { return find<QPlainTextEdit>("faultReport")->toPlainText().toStdString(); }

    std::string copiedBy(const QString& button) const {
        QApplication::clipboard()->clear();
        click(button);
        return QApplication::clipboard()->text().toStdString();
    }

    void clickFault(int row) const {
        auto* list = find<QListView>("faultList");
        QTest::mouseClick(list->viewport(), Qt::LeftButton, {},
                          list->visualRect(list->model()->index(row, 0)).center());
    }

    [[nodiscard]] bool runTool(const QString& tokens) const {
        find<QPlainTextEdit>("toolTokens")->setPlainText(tokens);
        click("startTool");
        return settle();
    }

private:
    QAbstractItemModelTester faultsTester_;
    QAbstractItemModelTester recordingTester_;
};

bool has(const std::string& text, std::string_view part) {
    return text.find(part) != std::string::npos;
}

// A fault in the first of three tokens, with no step recorded.
Capture bareCapture() {
    return {.model = {.name = "<b>far", .contextTokens = 8, .layers = {{}, {.windowTokens = 4}}, .vocabulary = 9},
            .chunkTokens = 8,
            .sequences = {{.tokens = {1, 2, 3}, .pieces = {"é😀\n", "<img src=x>", "**a**"}, .promptTokens = 2}},
            .fault = Fault{.kind = FaultKind::CacheOverflow, .layer = 1, .position = 1, .index = -7, .message = "<i>"}};
}

}  // namespace

class FaultsTest : public QObject {
    Q_OBJECT

    ScratchFolder scratch_;

private Q_SLOTS:
    void initTestCase() {
        hideOffscreenWarnings();
        applyTheme(ThemeChoice::Light);
        qputenv("HOME", pathText(scratch_.path()).toUtf8());
        qunsetenv("XDG_STATE_HOME");
    }

    void aFaultIsReportedAndTheChatGoesOn() {
        const auto file = scratch_.write("picture.jinja", "{% for m in messages %}{{ m.content }}"
                                                          "{% if 'picture' in m.content %}<image_soft_token>{% endif %}"
                                                          "{% endfor %}");
        FaultDriver user({.device = "cpu", .threads = 1, .chatTemplate = {.file = file}});
        user.showPanel("Faults");
        QVERIFY(user.find<QLabel>("noFaults")->isVisible());
        user.choose("view", "showFaults");
        QVERIFY(user.open(fixtureModel("gemma3")));
        QVERIFY(user.ask("my secret picture"));

        QVERIFY(user.find<QListView>("faultList")->isVisible());
        VERIFY_CONTAINS(user.chatText(), "Fault: token_out_of_range");
        VERIFY_CONTAINS(user.report(), "<image_soft_token>");
        VERIFY_CONTAINS(user.report(), "limit 320");
        VERIFY_CONTAINS(user.report(), "Capture: ~/");
        const SharedCapture capture = user.state.faults.at(0).capture;
        QVERIFY(user.find<CacheMap>()->faultMark() == CacheMark{.position = *capture->fault->position});
        QCOMPARE(user.label("cacheSummary"), "no step was recorded before the fault");
        QCOMPARE(user.find<TranscriptView>("transcript")->faultText(), "my secret picture");

        const std::string plain = user.copiedBy("copyReport");
        VERIFY_CONTAINS(plain, "token_out_of_range");
        QVERIFY2(!has(plain, "secret") && !has(plain, "<image_soft") && !has(plain, toUtf8(homeFolder())),
                 plain.c_str());
        user.click("includePrivate");
        VERIFY_CONTAINS(user.copiedBy("copyReport"), "my secret picture<image_soft_token>");

        user.click("openCapture");
        QCOMPARE(user.recordingView()->faultText(), "<image_soft_token>");
        user.click("backToChat");
        QVERIFY(user.ask("Hello"));
        QCOMPARE(user.turns().at(3).tokens.size(), 12U);
        QVERIFY(!user.find<CacheMap>()->faultMark());

        user.clickFault(0);
        QVERIFY(user.find<CacheMap>()->faultMark() && !user.state.selection.shownCapture());
        user.click("newChat");
        user.clickFault(0);
        QCOMPARE(user.recordingView()->faultText(), "<image_soft_token>");
    }

    void aFaultInAnAnswerIsFoundAtItsToken() {
        FaultDriver user;
        QVERIFY(user.open(fixtureModel("llama")) && user.ask("Hello"));
        std::vector<Turn> turns = user.turns();
        const auto capture = std::make_shared<Capture>(*turns[1].capture);
        turns[1].capture = capture;
        const AnswerToken& token = turns[1].tokens[10];
        capture->steps.back().feeds.front().record = nullptr;
        capture->fault = Fault{.kind = FaultKind::NonFinite, .position = token.record->position + 1};

        const auto span = findFault(*capture, turns);
        QVERIFY(span && span->turn == 1 && span->begin == token.begin && span->end == token.end);
        QCOMPARE(lastRecordBeforeFault(*capture), token.record);
    }

    void everyLabScenarioIsCaughtAndTheChatGoesOn() {
        FaultDriver user;
        QVERIFY(user.open(fixtureModel("gemma3")) && user.ask("Hello"));
        int row = 0;
        for (const LabScenario& scenario : labScenarios()) {
            if (scenario.needs > LabScenario::Needs::Attention) {  // this model has no recurrent layers or experts
                Q_EMIT user.window.findChild<QMenu*>("labMenu")->aboutToShow();
                QVERIFY(!user.window.findChild<QAction*>(std::string(scenario.name).c_str())->isEnabled());
                continue;
            }
            user.choose("lab", QString::fromStdString(std::string(scenario.name)));
            QVERIFY(user.settle());
            QCOMPARE(user.state.faults.rowCount(), row + 1);
            const Capture& capture = *user.state.faults.at(row++).capture;
            const Fault& fault = *capture.fault;
            QVERIFY(fault.kind == scenario.expected);
            VERIFY_CONTAINS(user.report(), "Caught and recovered");
            VERIFY_CONTAINS(user.banner("recording"), scenario.name);
            QCOMPARE(user.state.selection.recording().turns().size(), 2 * capture.sequences.size());
            QCOMPARE(user.state.selection.faultToken()->turn / 2, fault.sequence);
            const auto mark = user.find<CacheMap>()->faultMark();
            QVERIFY(mark && mark->layer == fault.layer && mark->position == slotOf(fault).value_or(*fault.position));
        }
        user.click("backToChat");
        QVERIFY(user.ask("More"));
        QCOMPARE(user.turns().at(3).tokens.size(), 12U);
        QVERIFY(user.turns()[3].latestStep->cachedTokens > 0);
    }

    void aSavedAnswerOpensWithoutAModel() {
        const auto file = scratch_.path() / "answer.kvcap";
        Turn original;
        {
            FaultDriver author;
            QVERIFY(author.open(fixtureModel("gemma3")) && author.ask("Hello"));
            original = author.turns()[1];
            author.choose("file", "saveAnswerCapture");
            QVERIFY(author.chooseFile(file));
        }
        FaultDriver user;
        user.choose("file", "openCaptureFile");
        QVERIFY(user.chooseFile(file));
        VERIFY_CONTAINS(user.banner("recording"), "answer.kvcap");
        QCOMPARE(user.state.faults.rowCount(), 0);
        VERIFY_CONTAINS(user.state.selection.recording().turns()[0].text, "Hello");

        TranscriptView* view = user.recordingView();
        int token = 0;
        while (token < 11 && view->tokenRect({1, token}).width() < 3) {
            ++token;
        }
        QTest::mouseClick(view->viewport(), Qt::LeftButton, {}, view->tokenRect({1, token}).center());
        QVERIFY(user.state.selection.selectedToken());
        const StepRecord& step = *original.tokens[user.state.selection.selectedToken()->token].record;
        QVERIFY(step.position < original.latestStep->position && user.find<CacheMap>()->layers() == step.layers);
        const auto* logits = static_cast<LogitsModel*>(user.find<QTableView>("logitsTable")->model());
        QCOMPARE(logits->index(logits->chosenRow(), LogitsModel::Id).data().toInt(), step.generated->chosen.id);
        user.click("backToChat");
        QVERIFY(user.find<QAbstractButton>("starter")->isVisible());
    }

    void aDroppedCaptureWithoutRecordsStaysText() {
        const auto file = scratch_.path() / "bare.kvcap";
        writeCapture(bareCapture(), file);
        FaultDriver user;
        QVERIFY(drop(user.window, QUrl::fromLocalFile(pathText(file))));
        QVERIFY(eventually([&] { return !user.state.captureFiles.isBusy(); }));
        QCOMPARE(user.banner("commandFailure"), "");
        QCOMPARE(user.recordingView()->faultText(), "<img src=x>");
        VERIFY_CONTAINS(user.report(), "<i>");
        QVERIFY(user.find<CacheMap>()->faultMark() == (CacheMark{.layer = 1, .position = 1}));
        QCOMPARE(user.find<CacheMap>()->layers().size(), 2U);

        QTest::keyClick(user.recordingView(), Qt::Key_Left);
        QCOMPARE(user.label("cacheSummary"), "this step was not recorded");
        QTest::keySequence(user.recordingView(), QKeySequence::SelectAll);
        VERIFY_CONTAINS(user.recordingView()->selectedText().toStdString(), "**a**");
    }

    void aLongRecordingIsCutRoundItsFault() {
        Capture capture = bareCapture();
        capture.sequences = {{std::vector<TokenId>(100000), std::vector<std::string>(100000, "a"), 90000}};
        capture.sequences[0].pieces[50000] = std::string(1 << 20, 'b');
        capture.fault->position = 50000;
        const Recording recording = recordingOf(capture);
        QVERIFY(recording.turns[0].text.size() < 20000);
        QCOMPARE(recording.turns[0].text[recording.faultToken->begin], 'b');
        VERIFY_CONTAINS(recording.turns[1].notices.at(0), "100,000 tokens");
    }

    void aDamagedCaptureIsNamed() {
        const auto file = scratch_.write("cut.kvcap", "{\"format\": \"kvcap\", ");
        FaultDriver user;
        user.showPanel("Faults");
        user.click("chooseCapture");
        QVERIFY(user.chooseFile(file));
        VERIFY_CONTAINS(user.banner("commandFailure"), "cut.kvcap");
        VERIFY_CONTAINS(user.banner("commandFailure"), "damaged");
        QVERIFY(!user.state.selection.shownCapture());
    }

    void theDoctorChecksTheModelAndTokenIds() {
        FaultDriver user;
        QVERIFY(user.open(fixtureModel("gemma3")));
        user.choose("diagnose", "runDoctor");
        QVERIFY(user.find<QAbstractButton>("cancelTool")->isVisible());
        QVERIFY(user.settle());
        QCOMPARE(user.label("cacheStatus"), "ok");
        VERIFY_CONTAINS(user.label("toolVerdict"), "gemma3 passed");

        QVERIFY(user.runTool("1, two"));
        VERIFY_CONTAINS(user.banner("toolFailure"), "\"two\"");
        QVERIFY(user.runTool("[1, 9999]"));
        QCOMPARE(user.label("tokensStatus"), "failed");
        VERIFY_CONTAINS(user.label("tokensMessage"), "9999");

        user.click("startTool");
        user.click("cancelTool");
        QVERIFY(user.settle());
        QVERIFY(user.state.stream.canStart() && user.banner("toolFailure").empty());
    }

    void theDoctorIsOfferedForAModelThatDoesNotLoad() {
        const ScratchFolder model;
        model.copyFrom(fixturePath("models/gemma3"));
        QString config = QString::fromStdString(readFile(model.path() / "config.json", 1 << 20));
        model.write("config.json", config.replace("\"vocab_size\": 320", "\"vocab_size\": 352").toStdString());
        FaultDriver user;
        QVERIFY(!user.open(pathText(model.path())));
        user.click("examineFailed");
        QVERIFY(user.settle());
        QCOMPARE(user.label("tensorsStatus"), "failed");
        VERIFY_CONTAINS(user.label("tensorsMessage"), "embed_tokens");
    }

    void aComparisonPlotsWhereTheLogitsPart() {
        const NpyReader reference(fixturePath("models/gemma3/reference_logits.npy"));
        const auto file = scratch_.path() / "theirs.npy";
        NpyWriter theirs(file, reference.rows(), reference.columns());
        for (std::size_t position = 0; position < reference.rows(); ++position) {
            std::vector<float> row;
            for (const double logit : reference.row(position)) {
                row.push_back(position == 20 ? NAN : static_cast<float>(position < 16 ? logit : 2 * logit));
            }
            theirs.append(row);
        }
        theirs.finish();
        const auto tokens =
            QString::fromStdString(readFile(fixturePath("models/gemma3/reference_tokens.txt"), 1 << 20));

        FaultDriver user;
        QVERIFY(user.open(fixtureModel("gemma3")));
        user.choose("diagnose", "compareLogits");
        user.click("chooseLogits");
        QVERIFY(user.chooseFile(file) && user.runTool("1 2 3"));
        VERIFY_CONTAINS(user.banner("toolFailure"), "theirs.npy has the shape");
        QVERIFY(user.runTool(tokens));
        VERIFY_CONTAINS(user.label("toolVerdict"), "first part at position 16");
        auto* plot = static_cast<ErrorPlot*>(user.find<QWidget>("errorPlot"));
        QVERIFY(plot->pointOf(20).y() < plot->pointOf(16).y() && plot->pointOf(16).y() < plot->pointOf(15).y());

        user.find<QComboBox>("precision")->setCurrentText("float16");
        QVERIFY(user.runTool(tokens));
        VERIFY_CONTAINS(user.label("toolVerdict"), "that for float16, as given");

        QTest::keyClicks(user.find<QLineEdit>("tolerance"), "5");
        QVERIFY(!user.find<QComboBox>("precision")->isEnabled());
        QVERIFY(user.runTool(tokens));
        VERIFY_CONTAINS(user.label("toolVerdict"), "not finite at position 20");
    }

    void oneBadPositionAmongThousandsShows() {
        Comparison comparison{.errors = std::vector<double>(8000), .tolerance = 0};
        comparison.errors[5001] = INFINITY;
        ErrorPlot plot;
        plot.resize(500, 300);
        plot.setComparison(comparison, 0);
        const QImage image = plot.grab().toImage();
        const auto isBarAt = [&](int position) {
            return image.pixelColor(static_cast<int>(plot.pointOf(position).x()), 100) != theme().surface;
        };
        QVERIFY(isBarAt(5001) && !isBarAt(4000));
    }

    void anEarlierCrashIsReported() {
        FaultDriver user;
        const std::string home = toUtf8(homeFolder());
        showCrashReport({homeFolder() / "kvscope.log", "Loading " + home + "/<b>model\n"}, &user.window);
        QVERIFY(QApplication::activeModalWidget() == nullptr);
        VERIFY_CONTAINS(user.find<QPlainTextEdit>("crashLog")->toPlainText().toStdString(), "/<b>model");
        VERIFY_CONTAINS(user.copiedBy("copyCrashReport"), "Loading ~/<b>model");
        user.click("includeCrashPaths");
        VERIFY_CONTAINS(user.copiedBy("copyCrashReport"), home);
    }

    void aLostGpuIsShownAndARestartOffered() {
        FaultDriver user({.device = "cpu", .threads = 1, .contextTokens = 200});
        QStringList arguments;
        connect(&user.window, &MainWindow::restartRequested, [&](const QStringList& given) { arguments = given; });
        QVERIFY(user.open(fixtureModel("llama")) && user.ask("Hello"));
        ModelSummary model = *user.state.model.summary();
        model.deviceName = "Spare";
        model.deviceFallback = "The GPU was lost.";
        user.deliver(DeviceChanged{model});
        VERIFY_CONTAINS(user.label("deviceLabel"), "Spare");
        QVERIFY(user.ask("More"));
        QCOMPARE(user.banner("deviceLost"), "The GPU was lost.");
        QCOMPARE(user.banner("deviceFallback"), "");

        user.click("restart");
        QVERIFY(eventually([&] { return !arguments.isEmpty(); }));
        QVERIFY(arguments.contains("--model=" + fixtureModel("llama")) && arguments.contains("--ctx=200"));
        QVERIFY(!user.window.isVisible());
    }

    void aLostNamedGpuOffersARestartToo() {
        FaultDriver user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.backend.takeOver();
        user.send("Hello");
        Capture capture = bareCapture();
        capture.fault = describeDeviceFailure(FaultKind::DeviceLost, "it fell off the bus.", "cuda:0", 0);
        const Answer answer{
            .finish = Finish::Fault, .fault = capture.fault, .capture = std::make_shared<const Capture>(capture)};
        user.deliver(answer);
        VERIFY_CONTAINS(user.banner("deviceLost"), "fell off the bus");
        QVERIFY(user.find<QAbstractButton>("restart")->isVisible());
    }

    void weightsCutShortCanBeReloaded() {
        const ScratchFolder model;
        model.copyFrom(fixturePath("models/gemma3"));
        const std::string weights = readFile(model.path() / "model.safetensors", 1 << 24);
        FaultDriver user;
        QVERIFY(user.open(pathText(model.path())));
        std::filesystem::resize_file(model.path() / "model.safetensors", 100);
        QVERIFY(user.ask("Hello"));
        VERIFY_CONTAINS(user.chatText(), "model.safetensors was cut");

        model.write("model.safetensors", weights);
        user.click("reloadModel");
        QVERIFY(user.settle());
        QCOMPARE(user.banner("weightsLost"), "");
        user.click("regenerate");
        QVERIFY(user.settle());
        QCOMPARE(user.turns().at(1).tokens.size(), 12U);
    }
};

QTEST_MAIN(FaultsTest)
#include "faults_test.moc"
