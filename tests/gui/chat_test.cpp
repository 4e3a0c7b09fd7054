// What the chat shows and offers: on made-up turns, and in the real window with the tiny models.
#include "chat/chat_overlay.h"
#include "chat/raw_view.h"
#include "gui/window_driver.h"
#include "state/inspection.h"

#include <QAccessible>
#include <QClipboard>
#include <QScreen>
#include <QScrollBar>
#include <QToolTip>

using namespace kvscope;
using namespace kvscope::test;

namespace {

void press(TranscriptView& view, int turn, TurnCommand command) {
    if (view.buttonRect(turn, command).top() < 0) {
        QTest::keyClick(&view, Qt::Key_Home);
    }
    const QRect button = view.buttonRect(turn, command);
    QVERIFY2(!button.isEmpty() && view.viewport()->rect().contains(button.center()), qPrintable(titleOf(command)));
    QTest::mouseClick(view.viewport(), Qt::LeftButton, {}, button.center());
}

// Above the character, where only marks are drawn.
QColor colorBehind(TranscriptView& view, const QRect& character) {
    return view.viewport()->grab().toImage().pixelColor(character.center().x(), character.top() + 3);
}

QString toolTipAt(QWidget* viewport, QPoint point) {
    QHelpEvent help(QEvent::ToolTip, point, viewport->mapToGlobal(point));
    QApplication::sendEvent(viewport, &help);
    return QToolTip::text();
}

struct MadeUpChat {
    ConversationModel conversation;
    TranscriptView view{conversation};

    MadeUpChat() {
        view.resize(520, 600);
        view.show();
    }

    void answer(const std::vector<std::string>& tokens, const std::string& promptEnd = "assistant\n") {
        const PromptLayout prompt{.ownTokens = {{.label = "<think>", .message = 0, .end = 7}, {.label = promptEnd}}};
        conversation.append({.role = Turn::Role::User, .text = "<think>"});
        conversation.append({.role = Turn::Role::Assistant, .prompts = {std::make_shared<PromptLayout>(prompt)}});
        write(tokens);
    }

    void write(const std::vector<std::string>& tokens) {
        for (const std::string& text : tokens) {
            conversation.addSteps(
                {std::make_shared<StepRecord>(StepRecord{.generated = GeneratedToken{.text = text}})});
        }
    }

    void fill(int count) {
        std::vector<Turn> turns;
        turns.reserve(count);
        for (int row = 0; row < count; ++row) {
            turns.push_back({.role = row % 2 == 0 ? Turn::Role::User : Turn::Role::Assistant,
                             .text = std::to_string(row) + QString(" word\n\n# go on").repeated(row % 5).toStdString(),
                             .finish = Finish::Eos});
        }
        conversation.assign(std::move(turns));
    }
};

class ChatUser : public Driver {
public:
    using Driver::Driver;

    TranscriptView& view = *find<TranscriptView>("transcript");

    [[nodiscard]] bool begin(const std::string& model, int tokens, const QStringList& questions) const {
        const bool isOpen = open(fixtureModel(model));
        fixAnswerLength(tokens);
        return isOpen && std::ranges::all_of(questions, [this](const QString& text) { return ask(text); }) && laidOut();
    }

    [[nodiscard]] static bool laidOut() {
        QApplication::processEvents();
        return true;
    }

    QPlainTextEdit* editor() const { return find<QPlainTextEdit>("editedMessage"); }

    void retype(const QString& text) const {
        QTest::keySequence(editor(), QKeySequence::SelectAll);
        QTest::keyClicks(editor(), text);
    }

    QRect characterOf(int turn, int byte) const { return view.textRect({turn, byte, byte + 1}); }
};

}  // namespace

class ChatTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase() {
        hideOffscreenWarnings();
        applyTheme(ThemeChoice::Light);
    }

    void codeIsCopiedWithoutItsFence() {
        MadeUpChat chat;
        chat.answer({"See\n```py\nif a:\n\n    b\n```\nand\n```\nls\n```\n"});
        press(chat.view, 1, TurnCommand::CopyCode);
        QCOMPARE(QApplication::clipboard()->text(), "if a:\n\n    b");
        QTest::keySequence(&chat.view, keyOf(TurnCommand::CopyCode));
        QCOMPARE(QApplication::clipboard()->text(), "ls");
        QCOMPARE(parseMarkdown("```py linenums\nx\n```").front().language, "py");
    }

    void aThoughtIsFolded_data() {
        QTest::addColumn<QString>("promptEnd");
        QTest::addColumn<QString>("tokens");
        QTest::addColumn<QString>("folded");
        QTest::addColumn<QString>("unfolded");
        QTest::newRow("closed") << "\n"
                                << "\n<think>|a *b*|</think>|\n\nc" << "Thought · 3 tokens\n\nc"
                                << "Thought · 3 tokens\n\na b\n\nc";
        QTest::newRow("open") << "\n" << "<think>|a" << "Thinking… · 2 tokens" << "Thinking… · 2 tokens\n\na";
        QTest::newRow("template, open") << "<think>\n" << "a" << "Thinking… · 1 token" << "Thinking… · 1 token\n\na";
        QTest::newRow("template, closed") << "<think>" << "a|</think>|c" << "Thought · 2 tokens\n\nc"
                                          << "Thought · 2 tokens\n\na\n\nc";
        QTest::newRow("empty") << "\n" << "<think>\n\n</think>|c" << "c" << "c";
        QTest::newRow("only mentioned") << "" << "a </think> <think>" << "a </think> <think>" << "a </think> <think>";
    }

    void aThoughtIsFolded() {
        QFETCH(const QString, promptEnd);
        QFETCH(const QString, tokens);
        MadeUpChat chat;
        chat.answer({}, promptEnd.toStdString());
        for (const QString& token : tokens.split('|')) {
            chat.write({token.toStdString()});
        }
        QTEST(chat.view.textOf(1), "folded");
        QTest::keyClick(&chat.view, Qt::Key_Space);
        QTEST(chat.view.textOf(1), "unfolded");
    }

    void aThoughtUnfoldsForAClickOrItsSelectedToken() {
        MadeUpChat chat;
        chat.answer({"<think>", "é", " deep", "</think>", "so"});
        const TokenRef deep{.turn = 1, .token = 2};
        press(chat.view, 1, TurnCommand::Fold);
        QVERIFY(!chat.view.tokenRect(deep).isEmpty());
        press(chat.view, 1, TurnCommand::Fold);
        chat.view.showText(chat.view.spanOf(TokenRef{.turn = 1, .token = 4}));
        QVERIFY(chat.view.tokenRect(deep).isEmpty());
        chat.view.showText(chat.view.spanOf(deep));
        QCOMPARE(colorBehind(chat.view, chat.view.tokenRect(deep)), theme().tokenHighlight);
    }

    void onlyTurnsNearTheViewAreLaidOut() {
        MadeUpChat chat;
        chat.fill(500);
        QVERIFY(QTest::qWaitForWindowExposed(&chat.view));
        const QRect viewport = chat.view.viewport()->rect();
        QVERIFY(viewport.contains(chat.view.turnRect(499)));
        chat.view.resize(700, 600);
        QVERIFY(chat.view.viewport()->rect().contains(chat.view.turnRect(499)));
        QVERIFY(chat.view.laidOutTurns() < 30);

        // Each step moves the text by exactly one step, though the turns that come in are not as tall as was guessed.
        for (int step = 0; step < 150; ++step) {
            const int turn = chat.view.turnAt(100);
            const int top = chat.view.turnRect(turn).top();
            QTest::keyClick(&chat.view, Qt::Key_Up);
            QCOMPARE(chat.view.turnRect(turn).top(), top + chat.view.verticalScrollBar()->singleStep());
            QApplication::processEvents();
        }
        const QImage shown = chat.view.screen()->grabWindow(chat.view.winId()).toImage();
        QVERIFY(shown == chat.view.grab().toImage().convertToFormat(shown.format()));

        chat.view.showText(TurnSpan{.turn = 203, .begin = 0, .end = 1});
        QVERIFY(viewport.contains(chat.view.textRect({.turn = 203, .begin = 0, .end = 1}).center()));
        QTest::keyClick(&chat.view, Qt::Key_Home);
        QVERIFY(chat.view.turnRect(0).top() > 0);
        QVERIFY(chat.view.laidOutTurns() < 30);
    }

    void aScreenReaderFindsEachMessage() {
        MadeUpChat chat;
        chat.fill(200);
        QAccessibleInterface* list = QAccessible::queryAccessibleInterface(&chat.view);
        QCOMPARE(list->role(), QAccessible::List);
        QCOMPARE(list->child(0)->text(QAccessible::Name), "You: 0");
        QVERIFY(list->child(0)->state().offscreen);
        QAccessibleInterface* answer = list->child(1);
        QCOMPARE(answer->text(QAccessible::Name), "Model: 1 word\n\ngo on");
        QCOMPARE(list->indexOfChild(answer), 1);
        QCOMPARE(answer->parent(), list);

        answer->actionInterface()->doAction(QAccessibleActionInterface::setFocusAction());
        QCOMPARE(list->childAt(answer->rect().center().x(), answer->rect().center().y()), answer);
        answer->actionInterface()->doAction("Copy message");
        QCOMPARE(QApplication::clipboard()->text(), "1 word\n\n# go on");
        chat.conversation.clear();
        QVERIFY(!answer->isValid() && answer->text(QAccessible::Name).isEmpty());
    }

    void anEditedQuestionIsABranch() {
        ChatUser user;
        QVERIFY(user.begin("llama", 3, {"One", "Two"}));
        press(user.view, 0, TurnCommand::Edit);
        QVERIFY(user.editor()->hasFocus());
        QCOMPARE(user.editor()->toPlainText(), "One");
        user.retype("Never");
        QTest::keyClick(user.editor(), Qt::Key_Escape);
        QVERIFY(!user.editor()->isVisible());
        QCOMPARE(user.turns()[0].text, "One");

        QTest::keyClick(&user.view, Qt::Key_F2);
        user.retype("Uno");
        QInputMethodEvent composing("にほん", {});
        QApplication::sendEvent(user.editor(), &composing);
        QTest::keyClick(user.editor(), Qt::Key_Return);
        QTest::keyClick(user.editor(), Qt::Key_Escape);
        QVERIFY(user.editor()->isVisible());
        QInputMethodEvent commit;
        commit.setCommitString("日本");
        QApplication::sendEvent(user.editor(), &commit);
        QTest::keyClick(user.editor(), Qt::Key_Return);
        QVERIFY(user.settle());
        QCOMPARE(user.turns().size(), 2U);
        QCOMPARE(user.turns()[0].text, "Uno日本");

        press(user.view, 0, TurnCommand::NextBranch);
        QCOMPARE(user.turns()[0].text, "Uno日本");
        press(user.view, 0, TurnCommand::PreviousBranch);
        QCOMPARE(user.turns().size(), 4U);
        QTest::keySequence(&user.view, keyOf(TurnCommand::NextBranch));
        QCOMPARE(user.turns()[0].text, "Uno日本");
    }

    void anEditLosesNoText() {
        ChatUser user({.device = "cpu", .threads = 1, .contextTokens = 64});
        QVERIFY(user.begin("llama", 3, {"One"}));
        const QString tooLong = QString("q z ").repeated(60);
        press(user.view, 0, TurnCommand::Edit);
        user.retype(tooLong);
        user.click("acceptEdit");
        QVERIFY(user.settle());
        VERIFY_CONTAINS(user.banner("refusal"), "64");
        QCOMPARE(user.turns()[0].text, "One");
        QVERIFY(user.editor()->isVisible() && user.composer()->toPlainText().isEmpty());
        QCOMPARE(user.editor()->toPlainText(), tooLong);

        user.state.chat.newChat();
        QCOMPARE(user.composer()->toPlainText(), "");
        user.window.history().reopenLast();
        QVERIFY(eventually([&] { return !user.turns().empty(); }));
        QCOMPARE(user.composer()->toPlainText(), tooLong);
    }

    void anAnswerIsContinuedRegeneratedEditedAndCopied() {
        ChatUser user;
        QVERIFY(user.begin("llama", 3, {"One"}));
        press(user.view, 1, TurnCommand::Continue);
        QVERIFY(user.settle());
        QCOMPARE(user.turns()[1].tokens.size(), 6U);
        press(user.view, 1, TurnCommand::Regenerate);
        QVERIFY(user.settle());
        QCOMPARE(user.state.conversation.placeOf(1).count, 2);
        VERIFY_CONTAINS(
            toolTipAt(user.view.viewport(), user.view.buttonRect(1, TurnCommand::Edit).center()).toStdString(), "(F2)");

        QContextMenuEvent menuKey(QContextMenuEvent::Keyboard, {}, {});
        QApplication::sendEvent(&user.view, &menuKey);
        auto* menu = user.find<QMenu>("messageMenu");
        QVERIFY(!menu->findChild<QAction*>("Next branch")->isEnabled());
        QTest::mouseClick(menu, Qt::LeftButton, {}, menu->actionGeometry(menu->findChild<QAction*>("Edit")).center());
        user.retype("**Mine**");
        QTest::keyClick(user.editor(), Qt::Key_Return);
        QCOMPARE(user.view.textOf(1), "Mine");
        press(user.view, 1, TurnCommand::Copy);
        QCOMPARE(QApplication::clipboard()->text(), "**Mine**");
        QTest::keyClick(&user.view, Qt::Key_Up, Qt::ControlModifier);
        QTest::keySequence(&user.view, QKeySequence::Copy);
        QCOMPARE(QApplication::clipboard()->text(), "One");
    }

    void theRawViewSharesTheSelectedToken() {
        ChatUser user;
        QVERIFY(user.begin("llama", 5, {"Hello there"}));
        QTest::mouseClick(user.view.viewport(), Qt::LeftButton, {}, user.characterOf(0, 7).center());
        QVERIFY(user.state.selection.selectedPromptToken());
        const int position = user.state.selection.selectedPromptToken()->position;
        const PromptToken token = user.turns()[1].prompts[0]->at(position);
        QVERIFY(token.message == 0 && token.begin <= 7 && 7 < token.end);
        QCOMPARE(colorBehind(user.view, user.characterOf(0, 7)), theme().tokenHighlight);

        user.click("showRaw");
        auto* raw = user.find<RawView>();
        const int promptTokens = user.turns()[1].firstStep->promptTokens;
        QCOMPARE(raw->tokenCount(), promptTokens + 5);
        QVERIFY(raw->kindAt(0) == RawView::TokenKind::Special);
        QVERIFY(raw->kindAt(position) == RawView::TokenKind::Message);
        QVERIFY(raw->kindAt(promptTokens) == RawView::TokenKind::Generated);
        VERIFY_CONTAINS(toolTipAt(raw->viewport(), raw->cellRect(position).center()).toStdString(),
                        QString("position %1 · id %2").arg(position).arg(token.id).toStdString());
        QTest::keyClick(raw, Qt::Key_Left);
        QCOMPARE(user.state.selection.selectedPromptToken()->position, position - 1);
        QTest::keyClick(raw, Qt::Key_End);
        QTest::mouseClick(raw->viewport(), Qt::LeftButton, {}, raw->cellRect(promptTokens + 2).center());
        QVERIFY(user.state.selection.selectedToken() == (TokenRef{.turn = 1, .token = 2}));
    }

    void theRawViewCompletesPlainText() {
        ChatUser user;
        QVERIFY(user.begin("llama", 4, {}));
        QVERIFY(!user.find<QPushButton>("complete")->isVisible());
        user.click("showRaw");
        QTest::keyClicks(user.composer(), "Once upon");
        user.click("complete");
        QVERIFY(user.settle());
        QVERIFY(user.turns().at(0).isPlain);
        const auto* raw = user.find<RawView>();
        QCOMPARE(raw->tokenCount(), user.turns()[1].firstStep->promptTokens + 4);
        for (int position = 0; position < raw->tokenCount(); ++position) {
            QVERIFY(raw->kindAt(position) != RawView::TokenKind::Template);
        }
    }

    void theTintShowsProbabilities() {
        ChatUser user;
        QVERIFY(user.begin("llama", 12, {"Hello there"}));
        TokenRef token{.turn = 1};
        const auto probability = [&] {
            return user.turns()[1].tokens.at(token.token).record->generated->chosen.probability;
        };
        while (user.view.tokenRect(token).width() < 4 || probability() >= tintSteps.front()) {
            ++token.token;
        }
        const QColor plain = colorBehind(user.view, user.view.tokenRect(token));
        const QColor bubble = colorBehind(user.view, user.characterOf(0, 7));
        user.click("tint");
        QVERIFY(user.laidOut());
        const QColor tint = tintOf(probability());
        const QColor expected = blend(tint, plain, tint.alphaF());
        QVERIFY(std::abs(colorBehind(user.view, user.view.tokenRect(token)).green() - expected.green()) <= 2);
        QVERIFY(expected.green() < plain.green() - 10);
        QCOMPARE(colorBehind(user.view, user.characterOf(0, 7)), bubble);

        user.click("tintPrompt");
        QVERIFY(eventually([&] { return !user.state.inspection.findings().promptPredictions.empty(); }));
        QVERIFY(colorBehind(user.view, user.characterOf(0, 7)) != bubble);
        VERIFY_CONTAINS(toolTipAt(user.view.viewport(), user.characterOf(0, 7).center()).toStdString(), "rank");
        user.click("tint");
        QCOMPARE(colorBehind(user.view, user.characterOf(0, 7)), bubble);
    }

    void highlightsFallOnTheirPositionsText() {
        ChatUser user;
        QVERIFY(user.begin("llama", 2, {"Hello there"}));
        const auto positionOf = [&user](int byte) {
            return user.state.selection.inspectedContext()->positionsOf({0, byte, byte + 1})->begin;
        };
        const auto shadeOf = [&user](int byte) { return colorBehind(user.view, user.characterOf(0, byte)).red(); };
        const int plain = shadeOf(0);
        Highlights::Weights weights{.weights = std::vector<float>(positionOf(7) + 1)};
        weights.weights[0] = 0.8F;  // the template's
        weights.weights[positionOf(0)] = 0.04F;
        weights.weights[positionOf(7)] = 0.16F;
        user.state.highlights.set(Highlights::Source::Attention, weights);
        QVERIFY(shadeOf(7) < shadeOf(0) && shadeOf(0) < plain);
        VERIFY_CONTAINS(user.label("attentionNote"), "16%");

        user.state.highlights.clear(Highlights::Source::Attention);
        user.state.highlights.setPosition(Highlights::Source::Hover, positionOf(7));
        QVERIFY(shadeOf(7) < plain);
        QCOMPARE(shadeOf(0), plain);
    }

    void textThatLeftTheWindowIsMarkedAsOfTheInspectedStep() {
        ChatUser user;
        QVERIFY(user.begin("gemma3", 40, {"Hello there"}));
        const auto endsBeforeToken = [&user](int token) {
            const std::vector<MarginMark>& marks = user.view.marginMarks();
            return marks.size() == 1 && marks[0].kind == MarginMark::Kind::LeftWindow && marks[0].lastTurn == 1 &&
                   marks[0].endByte == user.turns()[1].tokens[token].begin;
        };
        QVERIFY(endsBeforeToken(39 - 16));  // the 16 tokens before the last are in the window of the step that drew it
        QVERIFY(user.find<QLabel>("windowNote")->isVisible());
        VERIFY_CONTAINS(user.label("windowNote"), "only the last 16 tokens");
        user.state.selection.selectToken(TokenRef{.turn = 1, .token = 20});
        QVERIFY(endsBeforeToken(20 - 16));
        user.state.chat.newChat();
        QVERIFY(user.view.marginMarks().empty());
    }

    void droppedTurnsAreMarked() {
        ChatUser user({.device = "cpu", .threads = 1, .contextTokens = 128, .onFull = OnFull::Shift});
        QVERIFY(user.begin("llama", 4, {"One"}));
        while (user.turns().back().prompts.back()->droppedMessages == 0) {
            QVERIFY(user.view.marginMarks().empty());
            QVERIFY(user.ask("And more"));
        }
        const int dropped = user.turns().back().prompts.back()->droppedMessages;
        QCOMPARE(user.view.marginMarks().at(0).lastTurn, dropped - 1);
        VERIFY_CONTAINS(user.label("droppedNote"), "did not see the first " + std::to_string(dropped) + " messages");
        QTest::keyClick(&user.view, Qt::Key_Home);
        const QPoint bar = user.view.turnRect(0).topLeft() + QPoint(-14, 8);
        QCOMPARE(user.view.viewport()->grab().toImage().pixelColor(bar), theme().warning);
        VERIFY_CONTAINS(toolTipAt(user.view.viewport(), bar).toStdString(), "the context was full");

        user.state.selection.selectToken(TokenRef{.turn = 1, .token = 0});
        QVERIFY(user.view.marginMarks().empty() && !user.find<QLabel>("droppedNote")->isVisible());
    }
};

QTEST_MAIN(ChatTest)
#include "chat_test.moc"
