// The chat's rendering and the inspector's arithmetic, on made-up step records: no model runs here.
#include "chat/transcript_view.h"
#include "inspector/cache_map.h"
#include "inspector/logits_model.h"
#include "support/test_support.h"
#include "widgets/theme.h"

#include <QAbstractItemModelTester>
#include <QApplication>
#include <QClipboard>
#include <QHelpEvent>
#include <QImage>
#include <QScreen>
#include <QScrollBar>
#include <QToolTip>

using namespace kvscope;

namespace {

SharedStepRecord stepThatWrites(const std::string& text) {
    return std::make_shared<StepRecord>(StepRecord{.fedTokens = 1, .generated = GeneratedToken{.text = text}});
}

// A view of one question, and of an answer that the test writes.
struct Transcript {
    ConversationModel conversation;
    QAbstractItemModelTester tester{&conversation};
    TranscriptView view{conversation};
    std::optional<TokenRef> clicked;

    explicit Transcript(const std::string& question = "Q") {
        QObject::connect(&view, &TranscriptView::tokenClicked, [this](TokenRef token) { clicked = token; });
        view.resize(520, 600);
        view.show();
        conversation.append({.role = Turn::Role::User, .text = question});
        conversation.append({.role = Turn::Role::Assistant, .contextTokens = 512});
    }

    void write(const std::vector<std::string>& tokens) {
        for (const std::string& token : tokens) {
            conversation.addSteps({stepThatWrites(token)});
        }
    }

    std::string shownText() {
        QTest::keySequence(&view, QKeySequence::SelectAll);
        return view.selectedText().toStdString();
    }
};

SharedStepRecord slidStep(int layerCount) {
    const LayerRecord sliding{
        .windowTokens = 16, .first = 85, .last = 100, .slots = 48, .bytes = 4096, .held = {{32, 48}, {80, 101}}};
    const LayerRecord full{.first = 0, .last = 100, .slots = 112, .bytes = 8192, .held = {{0, 101}}};
    StepRecord step{.position = 100, .promptTokens = 90, .cachedTokens = 40};
    for (int layer = 0; layer < layerCount; ++layer) {
        step.layers.push_back(layer % 2 == 0 ? sliding : full);
    }
    return std::make_shared<StepRecord>(step);
}

std::string toolTipAt(CacheMap& map, int row, int position) {
    QHelpEvent hover(QEvent::ToolTip, map.pointOf(row, position), map.mapToGlobal(map.pointOf(row, position)));
    QApplication::sendEvent(map.viewport(), &hover);
    return QToolTip::text().toStdString();
}

}  // namespace

class PanelsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase() { applyTheme(ThemeChoice::Light); }

    void markdownIsRendered() {
        Transcript chat;
        chat.write({"# Title\n**bold** `code` &amp;\n\n3. one\n4. two\n   - deep\n\n```py\nif a:\n\n    b\n```\n"
                    "| x | y |\n|---|--:|\n| 1 | 2 |\n"});
        QCOMPARE(chat.shownText(), "Q\n\nTitle\n\nbold code &\n3. one\n4. two\n• deep\n\nif a:\n\n    b\n\nx\ty\n1\t2");
    }

    void htmlImagesAndLinksStayText() {
        Transcript chat;
        chat.write({"<img src=\"a.png\"><b>x</b> ![cat](file:///cat.png) [here](https://example.invalid)"});
        QCOMPARE(chat.shownText(),
                 "Q\n\n<img src=\"a.png\"><b>x</b> image: cat (file:///cat.png) here (https://example.invalid)");
    }

    void theUsersTextIsLiteral() {
        const std::string question = "**not bold** <b>nor this</b>\n\n  # &amp;";
        Transcript chat(question);
        VERIFY_CONTAINS(chat.shownText(), question);
    }

    void everyDrawnTokenCanBeClicked() {
        // The same word again and again, so that only true offsets can tell the tokens apart.
        const std::vector<std::string> tokens = {
            "## ",     "go",    "\n\n",     "é😀", " go",         " **", "go",
            "**",      " &lt;", " [",       "go",  "](",          "url", ")",
            "\n\n1. ", "go",    "\n\n> ",   "go",  "\n\n```go\n", "go",  "\n",
            "   ",     " go",   "\n```\n|", "go",  "|",           "go",  "|\n|---|--:|\n|",
            "歪",      "|",     "go",       "|"};
        Transcript chat;
        chat.write(tokens);
        std::string drawn;
        for (int index = 0; index < std::ssize(tokens); ++index) {
            const TokenRef token{.turn = 1, .token = index};
            if (const QRect area = chat.view.tokenRect(token); !area.isEmpty()) {
                QTest::mouseClick(chat.view.viewport(), Qt::LeftButton, {}, area.center());
                QVERIFY2(chat.clicked == token, tokens[index].c_str());
                drawn += tokens[index] + ',';
            }
        }
        QCOMPARE(QString::fromStdString(drawn), "go,é😀, go, **,go, &lt;, [,go,](,url,go,go,go,   , go,go,go,歪,go,");
    }

    void halfACharacterIsMarkedWithTheWhole() {
        Transcript chat;
        chat.write({"a", "", "歪"});
        QVERIFY(!chat.view.tokenRect({1, 2}).isEmpty());
        QCOMPARE(chat.view.tokenRect({1, 1}), chat.view.tokenRect({1, 2}));
    }

    void theShownTokenIsHighlighted() {
        Transcript chat;
        chat.write({"one", " two", " three"});
        const auto colorAt = [&chat](int token) {
            return chat.view.viewport()->grab().toImage().pixelColor(chat.view.tokenRect({1, token}).center());
        };
        chat.view.showText(chat.view.spanOf(TokenRef{1, 1}));
        QCOMPARE(colorAt(1), theme().tokenHighlight);
        QCOMPARE(colorAt(2), theme().surface);
    }

    void draggingSelectsTextToCopy() {
        Transcript chat;
        chat.write({"one ", "two", " three"});
        const auto startOf = [&chat](int token) { return chat.view.tokenRect({1, token}).topLeft() + QPoint(1, 8); };
        QTest::mousePress(chat.view.viewport(), Qt::LeftButton, {}, startOf(1));
        QTest::mouseMove(chat.view.viewport(), startOf(2));
        QTest::mouseRelease(chat.view.viewport(), Qt::LeftButton, {}, startOf(2));
        QTest::keySequence(&chat.view, QKeySequence::Copy);
        QCOMPARE(QApplication::clipboard()->text(), "two");
        QVERIFY(!chat.clicked);
    }

    void scrollingFollowsUnlessTheUserScrolledUp() {
        Transcript chat;
        const std::vector<std::string> manyLines(50, "line\n");
        const QScrollBar* bar = chat.view.verticalScrollBar();
        chat.write(manyLines);
        QVERIFY(bar->value() > 0 && bar->value() == bar->maximum());

        QTest::keyClick(&chat.view, Qt::Key_Up);
        const int reading = bar->value();
        chat.write(manyLines);
        QCOMPARE(bar->value(), reading);

        QTest::keyClick(&chat.view, Qt::Key_End);
        chat.write(manyLines);
        QCOMPARE(bar->value(), bar->maximum());
    }

    void repaintingWhatChangedGivesTheWholePicture_data() {
        QTest::addColumn<bool>("scrolls");
        QTest::newRow("still") << false;
        QTest::newRow("scrolling") << true;
    }

    void repaintingWhatChangedGivesTheWholePicture() {
        QFETCH(const bool, scrolls);
        Transcript chat;
        chat.view.resize(520, scrolls ? 260 : 700);
        QVERIFY(QTest::qWaitForWindowExposed(&chat.view));
        const auto screenIsRight = [&view = chat.view] {
            QApplication::processEvents();
            const QImage shown = view.screen()->grabWindow(view.winId()).toImage();
            return !shown.isNull() && shown == view.grab().toImage().convertToFormat(shown.format());
        };
        // Many of these change the look of what came before them.
        for (const std::string token : {"One", "\n\nTitle", "\n=", "\n\n**so", " bold**", "\n\n- a", "\n- b", "\n\n  c",
                                        "\n\n|x|y|\n", "|---|---|", "\n|1|2|", "\n|a wide cell|3|", "\n\n```\nif",
                                        "\n  then", "\n``", "`", "\n\n> quoted", "\n>\n> on"}) {
            chat.write({token});
            QVERIFY2(screenIsRight(), token.c_str());
        }
        QCOMPARE(chat.view.verticalScrollBar()->value() > 0, scrolls);
        chat.conversation.finish({.text = chat.conversation.turns().back().text, .finish = Finish::Length});
        QVERIFY(screenIsRight());
        chat.conversation.takeLast();
        QVERIFY(screenIsRight());
    }

    void noticesAndFaultsShowInTheChat() {
        Transcript chat;
        chat.conversation.addNotice("Two *turns* were dropped.");
        chat.write({"so"});
        chat.conversation.finish(
            {.text = "so far",
             .finish = Finish::Fault,
             .fault = Fault{.kind = FaultKind::CacheOverflow, .message = "Slot <5> of 5.", .remedy = "Grow it."}});
        QCOMPARE(chat.shownText(),
                 "Q\n\nTwo *turns* were dropped.\n\nso far\n\nFault: cache_overflow\nSlot <5> of 5.\nGrow it.");
    }

    void spansCoverALayerWithoutOverlap() {
        const SharedStepRecord step = slidStep(2);
        using enum SpanKind;
        const std::vector<CacheSpan> sliding = {{LeftWindow, {0, 32}},  {Checkpoint, {32, 48}}, {LeftWindow, {48, 80}},
                                                {Checkpoint, {80, 85}}, {Prompt, {85, 90}},     {Generated, {90, 101}}};
        const std::vector<CacheSpan> full = {{Reused, {0, 40}}, {Prompt, {40, 90}}, {Generated, {90, 101}}};
        QVERIFY(spansOf(*step, step->layers[0]) == sliding);
        QVERIFY(spansOf(*step, step->layers[1]) == full);
    }

    void theMapDrawsAndExplainsEachSpan() {
        CacheMap map;
        map.resize(520, 360);
        map.show();
        map.setStep(slidStep(62), 512, {});
        const int sliding = *map.rows().rowOf(60);
        const int full = *map.rows().rowOf(61);
        const QImage image = map.viewport()->grab().toImage();
        QCOMPARE(image.pixelColor(map.pointOf(sliding, 40)), theme().checkpoint);
        QCOMPARE(image.pixelColor(map.pointOf(full, 20)), theme().reused);
        QCOMPARE(image.pixelColor(map.pointOf(full, 60)), theme().prompt);
        QCOMPARE(image.pixelColor(map.pointOf(full, 95)), theme().generated);
        QCOMPARE(image.pixelColor(map.pointOf(full, 120)), theme().raised);

        QTest::mouseClick(map.viewport(), Qt::LeftButton, {}, map.pointOf(sliding, 60));
        const std::string tip = toolTipAt(map, *map.rows().rowOf(6), 60);
        VERIFY_CONTAINS(tip, "Layer 6: sliding window of 16 tokens");
        VERIFY_CONTAINS(tip, "Positions 48 to 79: left the window");
    }

    void layersThatAreAlikeFoldAndAFaultsLayerStaysVisible() {
        using enum CacheRow::Role;
        CacheMap map;
        map.resize(520, 360);
        map.show();
        map.setStep(slidStep(62), 512, {});
        const std::vector<CacheRow> closed{{Heading, 0, 0}, {Folded, 0, 0}, {Heading, 1, 1}, {Folded, 1, 1}};
        QVERIFY(map.rows().rows == closed);
        QTest::keyClick(&map, Qt::Key_Down);
        QTest::keyClick(&map, Qt::Key_Return);
        QCOMPARE(map.rows().rows.size(), 34U);
        map.setStep(slidStep(62), 512, {});  // the next step leaves it open
        QVERIFY(map.rows().rows[31] == (CacheRow{Layer, 0, 60}));
        QTest::keyClick(&map, Qt::Key_Return);
        QVERIFY(map.rows().rows == closed);

        map.markFault(CacheMark{.layer = 41, .position = 20});
        QVERIFY(map.rows().rows.size() == 5 && map.rows().rows[4] == (CacheRow{Layer, 1, 41}));
        const QImage image = map.viewport()->grab().toImage();
        QCOMPARE(image.pixelColor(map.pointOf(4, 20)), theme().danger);
        QCOMPARE(image.pixelColor(map.pointOf(3, 21) + QPoint(4, 0)), theme().reused);

        std::vector<std::string> devices(62, "cpu");
        devices.back() = "cuda:0";
        map.setDevices(devices);
        QCOMPARE(map.rows().folds.back(), std::vector{61});
        QCOMPARE(layerListText(std::vector{0, 1, 2, 4, 5, 6, 8}, 3), "0–2, 4–6, 8");
        QCOMPARE(layerListText(std::vector{3, 7, 11, 15, 19}, 3), "3, 7, 11, …");
    }

    void layersWithoutPagesAreNeverDrawnAsABarOfTokens_data() {
        QTest::addColumn<bool>("isDark");
        QTest::newRow("dark") << true;
        QTest::newRow("light") << false;
    }

    void layersWithoutPagesAreNeverDrawnAsABarOfTokens() {
        QFETCH(const bool, isDark);
        applyTheme(isDark ? ThemeChoice::Dark : ThemeChoice::Light);
        StepRecord step = *slidStep(2);
        step.layers.push_back({.last = 100, .bytes = 2048, .stateBytes = 2048, .attends = false});
        step.layers.push_back({.last = 100, .source = 1});
        step.layers.push_back({.last = 100, .attends = false});
        step.checkpoints = {32, 80};
        CacheMap map;
        map.resize(620, 460);
        map.show();
        map.setStep(std::make_shared<StepRecord>(step), 512, {});
        const QImage image = map.viewport()->grab().toImage();
        const auto colorAt = [&](int layer, int position) {
            return image.pixelColor(map.pointOf(*map.rows().rowOf(layer), position) - QPoint(0, 3));
        };
        QCOMPARE(colorAt(2, 60), theme().window);
        QCOMPARE(colorAt(2, 32), theme().checkpoint);
        QCOMPARE(colorAt(2, 101), theme().success);
        QVERIFY(colorAt(3, 60) != theme().prompt && colorAt(3, 60) != theme().window);
        QCOMPARE(colorAt(4, 60), theme().window);
        VERIFY_CONTAINS(toolTipAt(map, *map.rows().rowOf(2), 80), "After 80 tokens: checkpoint of the state");
        VERIFY_CONTAINS(toolTipAt(map, *map.rows().rowOf(3), 60), "Reads the keys and values of layer 1");
        VERIFY_CONTAINS(toolTipAt(map, *map.rows().rowOf(4), 60), "Layer 4: no cache");
    }

    void aChosenTokenOutsideTheTopGetsARow() {
        LogitsModel model;
        const QAbstractItemModelTester tester(&model);
        GeneratedToken token{.chosen = {.id = 9, .label = "<b>"},
                             .top = {{.id = 1, .label = " a\n", .logit = 2.5, .probability = 0.75}, {.id = 2}}};
        model.setToken(&token);
        QCOMPARE(model.rowCount(), 3);
        QCOMPARE(model.chosenRow(), 2);
        QCOMPARE(model.index(0, LogitsModel::Token).data().toString(), "␣a↵");
        QCOMPARE(model.index(0, LogitsModel::Probability).data().toString(), "75.0%");
        QCOMPARE(model.index(0, LogitsModel::Logit).data().toString(), "2.50");
        VERIFY_CONTAINS(model.index(2, 0).data(Qt::ToolTipRole).toString().toStdString(), "&lt;b&gt;");

        token.chosen = token.top[1];
        model.setToken(&token);
        QCOMPARE(model.rowCount(), 2);
        QCOMPARE(model.chosenRow(), 1);
    }
};

QTEST_MAIN(PanelsTest)
#include "panels_test.moc"
