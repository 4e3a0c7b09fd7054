// The timeline, the cache's zoom and the attention map in the real window, and the bound on step records.
#include "chat/record_budget.h"
#include "common/wording.h"
#include "gui/window_driver.h"
#include "inspector/attention_map.h"
#include "inspector/cache_map.h"
#include "inspector/expert_maps.h"
#include "inspector/step_csv.h"
#include "inspector/timeline_plot.h"
#include "made_up_engine.h"
#include "state/inspection.h"

#include <QComboBox>
#include <QTemporaryDir>
#include <QThreadPool>
#include <fmt/core.h>

#include <locale>
#include <numeric>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Source = Highlights::Source;

void hoverAt(QWidget* widget, QPoint place) {
    QMouseEvent move(QEvent::MouseMove, place, widget->mapToGlobal(place), Qt::NoButton, Qt::NoButton, {});
    QApplication::sendEvent(widget, &move);
}

void leave(QWidget* widget) {
    QEvent event(QEvent::Leave);
    QApplication::sendEvent(widget, &event);
}

void zoomByWheel(QWidget* widget, QPoint place, int notches) {
    QWheelEvent turn(place, widget->mapToGlobal(place), {}, {0, 120 * notches}, Qt::NoButton, Qt::ControlModifier,
                     Qt::NoScrollPhase, false);
    QApplication::sendEvent(widget, &turn);
}

int countOf(PositionRange range) {
    return range.end - range.begin;
}

void bringForward(Driver& app, const QString& panel) {
    app.window.docks().bringForward(panel);
    QApplication::processEvents();
}

Turn answerOfSteps(const std::vector<StepRecord>& records) {
    Turn turn{.role = Turn::Role::Assistant};
    for (const StepRecord& record : records) {
        turn.tokens.push_back({.record = std::make_shared<StepRecord>(record)});
    }
    return turn;
}

}  // namespace

class TimelineTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase() {
        applyTheme(ThemeChoice::Light);
        hideOffscreenWarnings();
    }

    void everyRunOfPointsHasItsTrueExtremes() {
        std::vector<StepRecord> records;
        records.reserve(37);
        for (int index = 0; index < 37; ++index) {
            records.push_back({.seconds = 1.0 + index * 17 % 23});
        }
        std::vector<Turn> turns = {{},
                                   answerOfSteps({records.begin(), records.begin() + 11}),
                                   {},
                                   answerOfSteps(std::vector(9, StepRecord{.seconds = 99}))};
        TimelineSeries series;
        series.follow(turns, {});
        series.forgetFrom(3);
        for (const int end : {20, 37}) {
            turns.back() = answerOfSteps({records.begin() + 11, records.begin() + end});
            series.follow(turns, {});
        }
        QCOMPARE(series.size(), 37);
        QVERIFY(series.tokenAt(11) == (TokenRef{3, 0}) && series.pointOf({3, 5}) == 16);
        QVERIFY(series.extremesOf(StepMeasure::Entropy, 0, 37).isEmpty());
        for (int begin = 0; begin < 37; ++begin) {
            for (int end = begin + 1; end <= 37; ++end) {
                const auto [low, high] =
                    std::ranges::minmax(std::span(records).subspan(begin, end - begin), {}, &StepRecord::seconds);
                const Extremes found = series.extremesOf(StepMeasure::Latency, begin, end);
                QVERIFY(found.lowest == low.seconds && found.highest == high.seconds);
            }
        }
    }

    void oneOutlierAmongManyInAPixelIsDrawn() {
        std::vector records(20'000, StepRecord{.seconds = 0.02});
        records[5'003].seconds = 1;
        records[15'007].seconds = 0.001;
        TimelineSeries series;
        series.follow(std::vector{answerOfSteps(records)}, {});
        TimelinePlot plot(series);
        plot.resize(500, 200);
        plot.setCursorPoint({});
        const QImage image = plot.grab().toImage();
        for (const int outlier : {5'003, 15'007}) {
            const QPoint place = plot.placeOf(StepMeasure::Latency, outlier);
            QCOMPARE(image.pixelColor(place), theme().checkpoint);
            QVERIFY(image.pixelColor(place + QPoint(1, 0)) != theme().checkpoint);
        }
    }

    void scrubbingShowsPastStepsAcrossAnswers() {
        Driver app;
        MadeUpEngine engine(app.state, app.backend, 6, 512);
        bringForward(app, "Timeline");
        for (int answer = 0; answer < 2; ++answer) {
            engine.ask();
            engine.answerWhole(20);
        }
        auto* plot = app.find<TimelinePlot>();
        const auto shows = [&](int turn, int token) {
            return app.state.selection.selectedToken() == TokenRef{turn, token} &&
                   app.find<CacheMap>()->record() == app.turns()[turn].tokens[token].record;
        };
        QTest::mousePress(plot, Qt::LeftButton, {}, plot->placeOf(StepMeasure::Entropy, 3));
        QVERIFY(shows(1, 3));
        QTest::mouseMove(plot, plot->placeOf(StepMeasure::Entropy, 20));
        QTest::mouseRelease(plot, Qt::LeftButton, {}, plot->placeOf(StepMeasure::Entropy, 20));
        QVERIFY(shows(3, 0));
        QCOMPARE(app.label("timelineSummary"), "21 of 40 tokens");
        QTest::keyClick(plot, Qt::Key_Left);
        QVERIFY(shows(1, 19));
        app.click("timelinePrevious");
        QVERIFY(shows(1, 18));
        QTest::keyClick(plot, Qt::Key_PageDown);
        app.click("timelineNext");
        QVERIFY(shows(3, 1));
        QTest::keyClick(plot, Qt::Key_Home);
        QVERIFY(shows(1, 0));
        app.click("timelineLive");
        QCOMPARE(app.find<CacheMap>()->record(), app.turns().back().latestStep);

        engine.regenerate();
        engine.answerWhole(5);
        QCOMPARE(app.label("timelineSummary"), "25 tokens");
    }

    void decodingCanBePausedAndStepped() {
        Driver app;
        QVERIFY(app.open(fixtureModel("gemma3")));
        app.fixAnswerLength(8);
        bringForward(app, "Timeline");
        app.click("pause");
        app.send("Hi");
        const auto written = [&] { return std::ssize(app.turns().back().tokens); };
        app.click("stepOneToken");
        QVERIFY(eventually([&] { return written() >= 1; }));
        QTest::keyClick(app.find<TimelinePlot>(), Qt::Key_F9);
        QVERIFY(eventually([&] { return written() >= 2; }));
        QCOMPARE(app.label("timelineSummary"), "paused · 2 tokens");
        QCOMPARE(app.find<QPushButton>("pause")->text(), "Resume");
        QTest::keyClick(app.find<TimelinePlot>(), Qt::Key_F8);
        QVERIFY(app.settle());
        QCOMPARE(app.label("timelineSummary"), "8 tokens");
    }

    void textCannotBecomeAFormula() {
        const std::vector<std::pair<std::string, std::string>> cases = {{"=1+1", "'=1+1"},
                                                                        {"+", "'+"},
                                                                        {"-2", "'-2"},
                                                                        {"@A", "'@A"},
                                                                        {"\tx", "'\tx"},
                                                                        {"\rx", "'\rx"},
                                                                        {"  =x", "'  =x"},
                                                                        {" \tx", "' \tx"},
                                                                        {"\u00a0=", "'\u00a0="},
                                                                        {"＝", "'＝"},
                                                                        {"a;=b", "a;'=b"},
                                                                        {"a\n -b", "a\n' -b"},
                                                                        {";\"=", ";'\"\"="},
                                                                        {"a-b, c", "a-b, c"},
                                                                        {"a\"b\"", "a\"\"b\"\""},
                                                                        {"😀=\n", "😀=\n"},
                                                                        {"", ""}};
        for (const auto& [text, field] : cases) {
            QCOMPARE(QString::fromStdString(csvTextField(text)), QString::fromStdString('"' + field + '"'));
        }
    }

    void numbersHaveAPointInAnyLocale() {
        struct Comma : std::numpunct<char> {
            char do_decimal_point() const override { return ','; }
        };
        const ScoredToken token{.id = 7, .label = "=A1", .logit = -1.5F, .probability = 0.25F};
        const std::vector turns = {answerOfSteps({{.position = 1234,
                                                   .fedTokens = 1,
                                                   .seconds = 0.5,
                                                   .layers = {{.bytes = 4096}, {.bytes = 1024}},
                                                   .generated = {{.chosen = token, .entropy = NAN, .top = {token}}}}})};
        const QTemporaryDir folder;
        const auto file = pathFromUtf8(folder.filePath("steps.csv").toStdString());
        const std::locale before = std::locale::global(std::locale(std::locale(), new Comma));
        QLocale::setDefault(QLocale::German);
        writeStepsCsv(stepsToExport(turns), file);
        using std::filesystem::perms;
        QCOMPARE(status(file).permissions(), perms::owner_read | perms::owner_write);
        QLocale::setDefault(QLocale::system());
        std::locale::global(before);
        VERIFY_CONTAINS(readFile(file, 1000),
                        "top_prob\r\n0,0,1234,7,\"'=A1\",0.25,-1.5,,0.5,1,5120,7,\"'=A1\",0.25\r\n");
    }

    void stepsAreExportedAndAFailedWriteIsShown() {
        Driver app;
        MadeUpEngine engine(app.state, app.backend, 6, 512);
        bringForward(app, "Timeline");
        QVERIFY(!app.find<QPushButton>("exportSteps")->isEnabled());
        engine.ask();
        engine.answerWhole(12);
        const QTemporaryDir folder;
        const auto file = pathFromUtf8(folder.filePath("steps.csv").toStdString());
        app.click("exportSteps");
        QVERIFY(app.chooseFile(file));
        QVERIFY(eventually([&] { return !app.banner("exported").empty(); }));
        QCOMPARE(std::ranges::count(readFile(file, 10'000), '\r'), 13);

        // The folder goes between the choice and the write.
        app.click("exportSteps");
        Q_EMIT app.find<QFileDialog>()->fileSelected(folder.filePath("gone/steps.csv"));
        QVERIFY(eventually([&] { return !app.banner("exportFailure").empty(); }));
        VERIFY_CONTAINS(app.banner("exportFailure"), "gone/steps.csv");
        QCOMPARE(app.banner("exported"), "");
    }

    void theCacheZoomsToSingleSlotsAndPans() {
        Driver app;
        MadeUpEngine engine(app.state, app.backend, 6, 4096);
        engine.ask();
        engine.layOut();
        const auto write = [&](int tokens) {
            for (int token = 0; token < tokens; ++token) {
                engine.write(0.02);
            }
            engine.deliver();
        };
        write(1500);
        auto* map = app.find<CacheMap>();
        QWidget* surface = map->viewport();
        QTest::mouseClick(surface, Qt::LeftButton, {}, map->pointOf(0, 0));  // opens the sliding layers
        const int full = *map->rows().rowOf(5);
        QPoint place = map->pointOf(2, 700);
        zoomByWheel(surface, place, 30);
        const int position = map->pointedCell()->position;
        QVERIFY(countOf(map->positionsInView()) < 12 && std::abs(position - 700) < 12);
        QVERIFY(!app.find<QPushButton>("cacheZoomIn")->isEnabled());
        QApplication::processEvents();  // a scroll bar comes, and takes room from the rows
        place = map->pointOf(full, position);
        hoverAt(surface, place);
        VERIFY_CONTAINS(map->readout().toStdString(),
                        QString("L5 · position %1 “%2” · page %3, slot %4")
                            .arg(position)
                            .arg(visibleToken(app.state.selection.inspectedContext()->labelAt(position)))
                            .arg(position / 16)
                            .arg(position % 16)
                            .toStdString());
        QVERIFY(app.state.highlights.of(Source::Hover) == (Highlights::Weights{position, {1}}));

        const int first = map->positionsInView().begin;
        const QPoint twoSlotsLeft = place - 2 * (map->pointOf(5, 1) - map->pointOf(5, 0));
        QTest::mousePress(surface, Qt::LeftButton, {}, place);
        QTest::mouseMove(surface, twoSlotsLeft);
        QTest::mouseRelease(surface, Qt::LeftButton, {}, twoSlotsLeft);
        QCOMPARE(map->positionsInView().begin, first + 2);

        hoverAt(surface, place);
        QTest::keyClick(map, Qt::Key_Up);
        QTest::keyClick(map, Qt::Key_Up);
        QTest::keyClick(map, Qt::Key_Home);
        VERIFY_CONTAINS(map->readout().toStdString(), "L4 · position 0 “Tell” · left the window");
        QTest::keyClick(map, Qt::Key_End);
        write(100);
        QVERIFY(map->positionsInView().begin <= 1604 && 1604 < map->positionsInView().end);

        leave(surface);
        QVERIFY(map->readout().isEmpty() && app.state.highlights.of(Source::Hover).weights.empty());
        app.click("cacheZoomFit");
        QCOMPARE(map->positionsInView().begin, 0);
        const int fitted = countOf(map->positionsInView());
        app.click("cacheZoomIn");
        QTest::keyClick(map, Qt::Key_Plus);
        QTest::keyClick(map, Qt::Key_Minus);
        QVERIFY(std::abs(countOf(map->positionsInView()) - fitted / 2) <= 1);
    }

    void normsAreComputedForTheLayerThatIsPointedAt() {
        Driver app;
        QVERIFY(app.open(fixtureModel("llama")));
        app.fixAnswerLength(4);
        QVERIFY(app.ask("Hi"));
        const Findings& findings = app.state.inspection.findings();
        auto* map = app.find<CacheMap>();
        QVERIFY(findings.norms.empty());
        QTest::mouseClick(map->viewport(), Qt::LeftButton, {}, map->pointOf(0, 0));
        hoverAt(map->viewport(), map->pointOf(*map->rows().rowOf(1), 2));
        QVERIFY(eventually([&] { return map->readout().contains("‖key‖"); }));
        QCOMPARE(findings.norms.size(), 1U);
        const LayerNorms& norms = findings.norms.at(1);
        VERIFY_CONTAINS(map->readout().toStdString(), QString("‖key‖ %1 · ‖value‖ %2")
                                                          .arg(norms.keys[2], 0, 'g', 4)
                                                          .arg(norms.values[2], 0, 'g', 4)
                                                          .toStdString());
    }

    void attentionIsMappedAndShownOnTheTextOnlyWhileInSight() {
        Driver app;
        QVERIFY(app.open(fixtureModel("gemma3")));
        app.fixAnswerLength(24);
        QVERIFY(app.ask("Hello there"));
        const Findings& findings = app.state.inspection.findings();
        const Highlights::Weights& onText = app.state.highlights.of(Source::Attention);
        auto* map = app.find<AttentionMap>();
        const auto isReady = [&] { return map->notice().isEmpty() && !map->rows().empty(); };
        QVERIFY(findings.attention.empty());

        bringForward(app, "Attention");
        QVERIFY(eventually(isReady));
        QCOMPARE(map->rows().size(), app.state.model.summary()->layers.size() + 1);
        QVERIFY(std::abs(std::accumulate(onText.weights.begin(), onText.weights.end(), 0.0) - 1) < 1e-4);

        QTest::mouseClick(map->viewport(), Qt::LeftButton, {}, map->pointOf(1, 0));
        QCOMPARE(app.find<QComboBox>("attentionLayer")->currentText(), "Layer 0");
        QVERIFY(eventually(isReady));
        QTest::keyClick(app.find<QComboBox>("attentionHead"), Qt::Key_Down);
        QTest::keyClick(app.find<QComboBox>("attentionHead"), Qt::Key_Down);
        const LayerAttention layer = findings.attention.at(0);
        QVERIFY(layer.first > 0 && onText == (Highlights::Weights{layer.first, layer.heads[1]}));

        const auto most = std::ranges::max_element(layer.heads[1]);
        const int position = layer.first + static_cast<int>(most - layer.heads[1].begin());
        const QString token = visibleToken(app.state.selection.inspectedContext()->labelAt(position));
        VERIFY_CONTAINS(app.label("mostAttended"), ("attended: “" + token + "” " + weightText(*most)).toStdString());
        QCOMPARE(map->viewport()->grab().toImage().pixelColor(map->pointOf(2, position)), map->colorOf(*most));
        hoverAt(map->viewport(), map->pointOf(2, position));
        QCOMPARE(map->readout(),
                 QString("H1 · position %1 “%2” · weight %3").arg(countText(position), token, weightText(*most)));

        app.state.selection.selectToken(app.state.selection.tokenBeside(-3));
        QVERIFY(eventually([&] { return isReady() && onText.first == layer.first - 3; }));
        bringForward(app, "Logits");
        QVERIFY(onText.weights.empty() && app.state.highlights.of(Source::Hover).weights.empty());
    }

    void aRecurrentModelShowsItsCheckpointsAndOffersOnlyLayersThatAttend() {
        Driver app;
        QVERIFY(app.open(fixtureModel("qwen3_5")));
        app.fixAnswerLength(20);
        QVERIFY(app.ask("Hello there, how are you?"));
        QVERIFY(!app.turns().back().tokens.front().record->checkpoints.empty());
        auto* cache = app.find<CacheMap>();
        QCOMPARE(cache->rows().folds, (std::vector<std::vector<int>>{{0, 2}, {1, 3}}));
        QVERIFY(app.find<QLabel>("recurrent stateSpan")->isVisible() &&
                !app.find<QLabel>("left the windowSpan")->isVisible());
        const int saved = cache->record()->checkpoints.front();
        hoverAt(cache->viewport(), cache->pointOf(1, saved + 1));
        VERIFY_CONTAINS(cache->readout().toStdString(), "an edit here recomputes from " + std::to_string(saved));

        bringForward(app, "Timeline");
        app.state.selection.selectToken(TokenRef{1, 1});
        auto* plot = app.find<TimelinePlot>();
        const QImage picture = plot->grab().toImage();
        QCOMPARE(picture.pixelColor(plot->checkpointAreaOf(0).center()), theme().checkpoint);

        bringForward(app, "Attention");
        auto* map = app.find<AttentionMap>();
        QVERIFY(eventually([&] { return map->notice().isEmpty() && map->rows().size() == 3; }));
        QCOMPARE(app.label("withoutAttention"), "There is no attention in 2 recurrent layers.");
        QTest::mouseClick(map->viewport(), Qt::LeftButton, {}, map->pointOf(2, 0));
        QCOMPARE(app.find<QComboBox>("attentionLayer")->currentText(), "Layer 3");
        QVERIFY(eventually([&] { return map->notice().isEmpty() && map->rows().size() == 5; }));
    }

    void sinksAndTheExpertsOfAnyTokenAreShownWithTheirLoad() {
        Driver app;
        QVERIFY(app.open(fixtureModel("gpt_oss")));
        app.fixAnswerLength(6);
        QVERIFY(app.ask("Hello there"));
        bringForward(app, "Attention");
        auto* attention = app.find<AttentionMap>();
        QVERIFY(eventually([&] { return attention->notice().isEmpty() && !attention->rows().empty(); }));
        const float sink = *attention->rows().front().sink;
        QCOMPARE(attention->viewport()->grab().toImage().pixelColor(attention->sinkAreaOf(0).center()),
                 attention->colorOf(sink));
        VERIFY_CONTAINS(app.label("mostAttended"), "Sink " + weightText(sink).toStdString());

        bringForward(app, "Experts");
        auto* choices = app.find<ExpertChoiceMap>();
        const auto shows = [&](const ExpertRoutes& routes) {
            hoverAt(choices->viewport(), choices->pointOf(1, 0));
            return choices->notice().isEmpty() && !routes.routes.empty() &&
                   choices->readout() == QString("L1 · choice 1 · expert %1 · weight %2")
                                             .arg(routes.of(1)[0].id)
                                             .arg(routes.of(1)[0].weight, 0, 'f', 4);
        };
        const StepRecord& third = *app.turns().back().tokens[2].record;
        app.state.selection.selectToken(TokenRef{1, 2});
        QVERIFY(shows(third.experts));
        app.state.selection.selectPosition(*app.state.selection.inspectedContext(), 4);
        QVERIFY(eventually([&] { return shows(app.state.inspection.findings().experts); }));
        VERIFY_CONTAINS(app.label("expertsSubject"), "position 3");

        app.click("showExpertLoad");
        const std::vector<float>& counts = app.find<ExpertLoadMap>()->rows().at(1).weights;
        QCOMPARE(std::accumulate(counts.begin(), counts.end(), 0.0), 2.0 * (third.promptTokens + 5));

        const QTemporaryDir folder;
        const auto file = pathFromUtf8(folder.filePath("steps.csv").toStdString());
        writeStepsCsv(stepsToExport(app.turns()), file);
        const ExpertRoutes& routes = third.experts;
        VERIFY_CONTAINS(readFile(file, 10'000), "top_prob,experts,expert_weights\r\n");
        VERIFY_CONTAINS(readFile(file, 10'000),
                        fmt::format(",\"0:{},{} 1:{},{}\",", routes.routes[0].id, routes.routes[1].id,
                                    routes.routes[2].id, routes.routes[3].id));
    }

    void eachOf256ExpertsIn60LayersHasItsCell() {
        constexpr std::size_t cells = std::size_t{60} * 256;
        StepRecord step{.fedTokens = 101,
                        .experts = {256, 1, std::vector<RoutedExpert>(60, {7, 1}), std::vector<int>(cells)}};
        step.experts.earlierCounts.back() = 100;
        ExpertLoad load;
        load.add(step);
        ExpertLoadMap map;
        map.resize(520, 400);
        map.show();
        map.setLoad(load, step.experts);
        const QImage image = map.viewport()->grab().toImage();
        QCOMPARE(image.pixelColor(map.pointOf(30, 7)), theme().generated);
        QCOMPARE(image.pixelColor(map.pointOf(30, 100)), map.colorOf(0));
        const QPoint last = map.pointOf(59, 255);  // a cell is under two pixels wide, so its middle may round past it
        QVERIFY(image.pixelColor(last) == map.colorOf(100) ||
                image.pixelColor(last - QPoint(1, 0)) == map.colorOf(100));
        QTest::keyClick(&map, Qt::Key_End);
        for (int row = 0; row < 59; ++row) {
            QTest::keyClick(&map, Qt::Key_Down);
        }
        VERIFY_CONTAINS(map.readout().toStdString(), "L59 · expert 255 · 100 of 101 tokens");
    }

    void oneHeavyPositionAmongManyInAPixelIsDrawnAndPointedAt() {
        HeatRow row{.name = "H0", .weights = std::vector(32'768, 1e-6F)};
        row.weights[12'345] = 0.9F;
        AttentionMap map;
        map.resize(500, 120);
        map.show();
        map.setWeights({row}, 0);
        const QImage image = map.viewport()->grab().toImage();
        std::vector<QPoint> heavy;
        for (QPoint place = map.pointOf(0, 0); place.x() < image.width(); ++place.rx()) {
            if (image.pixelColor(place) == map.colorOf(0.9F)) {
                heavy.push_back(place);
            }
        }
        QCOMPARE(heavy.size(), 1U);
        hoverAt(map.viewport(), heavy.front());
        QCOMPARE(map.pointedCell()->position, 12'345);
    }

    void stepRecordsStayWithinTheirBudgetOnEveryBranch() {
        constexpr int layers = 2000;
        constexpr std::int64_t leastRecordBytes = layers * (sizeof(LayerRecord) + sizeof(PositionRange));
        constexpr int answerTokens = recordBudgetBytes / leastRecordBytes / 3;
        Driver app;
        MadeUpEngine engine(app.state, app.backend, layers, 4096);
        std::vector<std::weak_ptr<const StepRecord>> whole;
        for (int answer = 0; answer < 4; ++answer) {
            answer % 2 == 0 ? engine.ask() : engine.regenerate();
            engine.layOut();
            while (engine.answerTokens() < answerTokens) {
                whole.push_back(engine.write(0.02));
            }
            engine.finish();
            engine.deliver();
        }
        QThreadPool::globalInstance()->waitForDone();
        const auto kept = std::ranges::count_if(whole, [](const auto& record) { return !record.expired(); });
        QVERIFY2(kept * leastRecordBytes <= recordBudgetBytes && 2 * kept * leastRecordBytes > recordBudgetBytes,
                 qPrintable(QString::number(kept)));
        QVERIFY(whole.front().expired() && !whole.back().expired() && app.turns().back().capture);

        const AnswerToken& oldest = app.turns()[1].tokens.front();
        QVERIFY(oldest.record->layers.empty() && oldest.record->generated->top.empty() && !app.turns()[1].capture);
        QVERIFY(oldest.record->generated->chosen.probability > 0 && oldest.record->seconds == 0.02);
        QCOMPARE(cacheBytesAt(oldest), std::uint64_t{layers} * pageTokens * MadeUpEngine::slotBytes);
        app.state.selection.selectToken(TokenRef{1, 0});
        QCOMPARE(app.label("cacheSummary"), "not kept for this step");
    }
};

QTEST_MAIN(TimelineTest)
#include "timeline_test.moc"
