// Pausing, continuing and branching answers, and finding their contexts' tokens in the chat.
#include "gui/window_driver.h"
#include "inspector/logits_model.h"

#include <QTableView>

using namespace kvscope;
using namespace kvscope::test;

namespace {

std::vector<TokenId> idsOf(const Turn& turn) {
    std::vector<TokenId> ids;
    ids.reserve(turn.tokens.size());
    for (const AnswerToken& token : turn.tokens) {
        ids.push_back(token.record->generated->chosen.id);
    }
    return ids;
}

class Steerer : public Driver {
public:
    using Driver::Driver;

    QTableView* table = find<QTableView>("logitsTable");
    LogitsModel* logits = static_cast<LogitsModel*>(table->model());

    QString cell(int row, int column) const { return logits->index(row, column).data().toString(); }
    int anAlternative() const { return logits->chosenRow() == 1 ? 2 : 1; }

    void clickRow(int row) const {
        QTest::mouseClick(table->viewport(), Qt::LeftButton, {},
                          table->visualRect(logits->index(row, LogitsModel::Token)).center());
    }

    std::string textOf(const std::vector<TurnSpan>& spans) const {
        std::string text;
        for (const TurnSpan& span : spans) {
            text += turns()[span.turn].text.substr(span.begin, span.end - span.begin) + '|';
        }
        return text;
    }

    // Its answers are text that a prompt can hold as it is.
    void answerInLetters() const { state.settings.setConstraint(Constraint{Constraint::Kind::Regex, "[a-z]{400}"}); }

private:
    QAbstractItemModelTester logitsTester_{logits};
};

}  // namespace

class GuiSteeringTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase() { hideOffscreenWarnings(); }

    void aClickOnAnAlternativeStartsABranch() {
        Steerer user;
        QVERIFY(user.open(fixtureModel("gemma3")));
        user.fixAnswerLength(30);
        QVERIFY(user.ask("the keys") && user.ask("a page"));
        const Turn original = user.turns()[1];
        user.state.selection.selectToken(TokenRef{1, 4});
        user.clickRow(user.logits->chosenRow());
        QCOMPARE(user.turns().size(), 4U);

        const TokenId alternative = user.logits->tokenAt(user.anAlternative()).id;
        user.clickRow(user.anAlternative());
        QVERIFY(user.settle());
        QCOMPARE(user.turns().size(), 2U);
        QCOMPARE(user.state.conversation.placeOf(1), (BranchPlace{1, 2}));
        const Turn& branch = user.turns()[1];
        QCOMPARE(branch.tokens.size(), 35U);
        QVERIFY(branch.reading.tokens > 0 && branch.writing.tokens == 29);
        QCOMPARE(branch.tokens[3].record, original.tokens[3].record);
        QCOMPARE(idsOf(branch)[4], alternative);
        QCOMPARE(branch.prompts, original.prompts);
        const auto context = user.state.selection.inspectedContext();
        QCOMPARE(context->ids(context->size()), branch.capture->sequences[0].tokens);
        QCOMPARE(branch.tokens.back().end, static_cast<int>(branch.text.size()));

        user.state.selection.selectToken(TokenRef{1, 4});
        VERIFY_CONTAINS(user.label("logitsSummary"), "you chose");
        user.table->setFocus();
        user.table->setCurrentIndex(user.logits->index(2, 0));
        QTest::keyClick(user.table, Qt::Key_Down);
        const TokenId fourth = user.logits->tokenAt(3).id;
        QTest::keyClick(user.table, Qt::Key_Return);
        QVERIFY(user.settle());
        QCOMPARE(idsOf(user.turns()[1])[4], fourth);

        user.state.chat.switchBranch(1, -2);
        QCOMPARE(user.turns().size(), 4U);
        QCOMPARE(user.turns()[1].text, original.text);
    }

    void aRefusedBranchOrContinuationLeavesTheChatAsItWas() {
        Steerer user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.answerInLetters();
        user.fixAnswerLength(6);
        QVERIFY(user.ask("the keys"));
        const std::string text = user.turns()[1].text;
        user.state.settings.setConstraint(Constraint{Constraint::Kind::Regex, "7+"});
        user.state.steering.continueAnswer(1);
        QVERIFY(user.settle());
        VERIFY_CONTAINS(user.banner("refusal"), "The constraint does not allow");
        const GeneratedToken step = *user.turns()[1].tokens[3].record->generated;
        user.state.steering.branchFrom({1, 3}, step.top[0]);
        QVERIFY(user.settle());
        QCOMPARE(user.turns().at(1).text, text);
        QCOMPARE(user.turns()[1].finish, Finish::Length);
        QCOMPARE(user.state.conversation.placeOf(1).count, 1);
        VERIFY_CONTAINS(user.state.steering.branchProblem({5, 0}).toStdString(), "no longer in the chat");
        VERIFY_CONTAINS(user.state.steering.branchProblem({1, 6}).toStdString(), "no longer in the chat");
    }

    void pausesStepsAndContinuationsGiveTheSameAnswer() {
        Steerer user;
        QVERIFY(user.open(fixtureModel("gemma3")));
        user.fixAnswerLength(24);
        QVERIFY(user.ask("the keys"));
        const Turn whole = user.turns()[1];

        user.state.chat.newChat();
        user.fixAnswerLength(10);
        user.state.stream.setPaused(true);
        user.send("the keys");
        for (std::size_t count = 1; count <= 3; ++count) {
            user.state.steering.stepOneToken();
            QVERIFY(eventually([&] { return user.turns().at(1).tokens.size() >= count; }));
        }
        QTest::keyClick(user.composer(), Qt::Key_Escape);
        QVERIFY(user.settle() && !user.state.stream.isPaused());
        QCOMPARE(user.turns()[1].tokens.size(), 3U);

        user.state.steering.stepOneToken();
        QVERIFY(eventually([&] { return user.turns()[1].tokens.size() == 4; }));
        QVERIFY(user.state.stream.isPaused() && !user.turns()[1].finish);
        user.state.stream.setPaused(false);
        QVERIFY(user.settle());
        user.fixAnswerLength(11);
        user.state.steering.continueAnswer(1);
        QVERIFY(user.settle());
        QCOMPARE(idsOf(user.turns()[1]), idsOf(whole));
        QCOMPARE(user.turns()[1].text, whole.text);
        QCOMPARE(user.turns()[1].prompts.size(), 1U);
        QCOMPARE(user.state.conversation.placeOf(1).count, 1);
    }

    void editedAndForeignAnswersContinueFromTheirText() {
        Steerer user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.answerInLetters();
        user.fixAnswerLength(4);
        QVERIFY(user.ask("the keys"));
        user.state.chat.editMessage(1, "page");
        user.state.steering.continueAnswer(1);
        QVERIFY(user.settle());
        QVERIFY(user.turns()[1].text.starts_with("page"));
        QCOMPARE(user.turns()[1].tokens.at(0).begin, 4);
        user.state.selection.selectText(1, 0);
        QVERIFY(user.state.selection.selectedPromptToken() && !user.state.selection.selectedToken());
        QCOMPARE(user.state.selection.inspectedContext()->spanAt(*user.state.selection.inspectedPosition())->turn, 1);

        const std::string text = user.turns()[1].text;
        QVERIFY(user.open(fixtureModel("gemma3")));
        QVERIFY(!user.state.steering.branchProblem({1, 0}).isEmpty());
        user.state.steering.continueAnswer(1);
        QVERIFY(user.settle());
        QVERIFY(user.turns()[1].text.starts_with(text));
        QCOMPARE(user.turns()[1].tokens.at(0).begin, static_cast<int>(text.size()));
    }

    void anAnswerWhosePromptFaultsCannotBeContinued() {
        const ScratchFolder scratch;
        EngineOptions options{.device = "cpu", .threads = 1};
        options.chatTemplate.file = scratch.write("picture.jinja", "{{ messages[0].content }}<image_soft_token>");
        Steerer user(options);
        QVERIFY(user.open(fixtureModel("gemma3")) && user.ask("the keys"));
        user.state.chat.editMessage(1, "page");
        user.state.steering.continueAnswer(1);
        QVERIFY(user.settle());
        QVERIFY(user.turns()[1].spoilsPrompts() && user.turns()[1].text == "page");
        QVERIFY(!user.state.steering.canContinue(1) && !user.state.steering.canStepOneToken());
    }

    void positionsAndTextAgreeThroughShifts() {
        Steerer user({.device = "cpu", .threads = 1, .contextTokens = 96, .onFull = OnFull::Shift});
        QVERIFY(user.open(fixtureModel("llama")));
        user.answerInLetters();
        user.fixAnswerLength(5);
        QVERIFY(user.ask("the keys"));
        user.fixAnswerLength(120);
        QVERIFY(user.ask("a page"));
        const Turn& answer = user.turns()[3];
        QCOMPARE(answer.prompts[0]->base, user.turns()[1].prompts[0]);

        const auto first = AnswerContext::of(user.turns(), 3, 0);
        QCOMPARE(user.textOf(first->spansOf({0, first->prompt().size()})),
                 "the keys|" + user.turns()[1].text + "|a page|");
        const auto last = user.state.selection.inspectedContext();
        QCOMPARE(last->prompt().droppedMessages, 2);
        QCOMPARE(last->ids(last->size()), answer.capture->sequences[0].tokens);
        QVERIFY(!last->positionsOf({0, 0, 8}) && !last->positionOf(0));
        for (int token = 0; token < std::ssize(answer.tokens); ++token) {
            user.state.selection.selectToken(TokenRef{3, token});
            const int position = answer.tokens[token].record->position + 1;
            QCOMPARE(user.state.selection.inspectedPosition(), position);
            const auto context = user.state.selection.inspectedContext();
            QCOMPARE(context->positionsOf(*context->spanAt(position)), (PositionRange{position, position + 1}));
        }
    }

    void plainTextIsCompletedWithoutTheTemplate() {
        Steerer user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.fixAnswerLength(3);
        QVERIFY(user.ask("a page"));
        user.state.chat.send("the keys", true);
        QVERIFY(user.settle());
        user.state.chat.regenerate();
        QVERIFY(user.settle());
        const auto context = user.state.selection.inspectedContext();
        QCOMPARE(user.textOf(context->spansOf({0, context->prompt().size()})), "the keys|");
        QCOMPARE(context->spanAt(1)->turn, 2);
    }

    void aPromptsTokenGetsItsRankAndAlternatives() {
        Steerer user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.state.settings.setConstraint(Constraint{Constraint::Kind::Regex, "#%7"});
        QVERIFY(user.ask("the keys") && user.ask("a page"));

        // An earlier answer is part of this prompt, and its own record tells what the model thought of it.
        const GeneratedToken recorded = *user.turns()[1].tokens[1].record->generated;
        const auto context = user.state.selection.inspectedContext();
        user.state.selection.selectPosition(*context, context->positionsOf({1, 1, 2})->begin);
        QVERIFY(eventually(
            [&] { return user.table->isVisible() && user.label("logitsSummary").find("rank") != std::string::npos; }));
        const ScoredToken shown = user.logits->tokenAt(user.logits->chosenRow());
        QCOMPARE(shown.id, recorded.chosen.id);
        QVERIFY(std::abs(shown.probability / recorded.chosen.probability - 1) < 1e-4);
        QCOMPARE(user.logits->tokenAt(0).id, recorded.top[0].id);
        QCOMPARE(user.cell(user.logits->chosenRow(), LogitsModel::Rank).toInt() > 10, user.logits->rowCount() > 10);
        user.clickRow(user.anAlternative());
        QVERIFY(user.isIdle());

        const int position = *user.state.selection.inspectedPosition();
        user.click("previousToken");
        QCOMPARE(user.label("inspecting"), "Prompt, position " + std::to_string(position - 1));
        user.click("backToLive");
        QVERIFY(!user.state.selection.hasSelection() && !user.cell(0, LogitsModel::Sampled).isEmpty());
    }

    void aSavedAnswersAlternativesAreComputedAgain() {
        Steerer user;
        QVERIFY(user.open(fixtureModel("gemma3")));
        user.fixAnswerLength(20);
        QVERIFY(user.ask("the keys"));
        std::vector<Turn> turns = user.turns();
        StepRecord saved = *turns[1].tokens[2].record;
        const std::vector<ScoredToken> top = std::exchange(saved.generated->top, {});
        turns[1].tokens[2].record = std::make_shared<const StepRecord>(saved);
        user.state.chat.replaceConversation(user.state.conversation.tree(), turns);

        user.state.selection.selectToken(TokenRef{1, 2});
        QVERIFY(eventually([&] { return user.table->isVisible(); }));
        const int row = user.anAlternative();
        QCOMPARE(user.logits->tokenAt(row).logit, top[row].logit);
        user.clickRow(row);
        QVERIFY(user.settle());
        QCOMPARE(idsOf(user.turns()[1]).at(2), top[row].id);
    }

    void theLogitsSayWhichSamplerCutAToken() {
        Steerer user;
        QVERIFY(user.open(fixtureModel("llama")));
        user.state.settings.setChatSettings(
            {.answer = {.sampling = {.temperature = 100, .topK = 2, .topP = 1, .seed = 1}, .maxTokens = 1}});
        QVERIFY(user.ask("the keys"));
        QVERIFY(user.cell(0, LogitsModel::Sampled).startsWith("50."));
        QVERIFY(user.cell(1, LogitsModel::Sampled).startsWith("49."));
        QCOMPARE(user.cell(2, LogitsModel::Sampled), "top-k");

        GeneratedToken step{.top = {{.logit = 3, .verdict = SamplerVerdict{.penalty = 1, .cutBy = CutBy::MinP}}}};
        user.logits->setToken(&step);
        QCOMPARE(user.cell(0, LogitsModel::Logit), "3.00 → 2.00");
        QCOMPARE(user.cell(0, LogitsModel::Sampled), "min-p");
    }
};

QTEST_MAIN(GuiSteeringTest)
#include "steering_test.moc"
