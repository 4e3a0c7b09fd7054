// Conversations, their file format, their folder and their exports, with no window.
#include "chat/conversation_export.h"
#include "chat/conversation_store.h"
#include "support/saved_conversations.h"

using namespace kvscope;
using namespace kvscope::test;

class ConversationTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void aBranchThatWasSetAsideComesBackWithItsLaterTurns() {
        Conversation conversation;
        conversation.assign({{.text = "One"}, {.role = Turn::Role::Assistant, .text = "Old"}, {.text = "Two"}});
        const int oldAnswer = conversation.turns()[1].id;
        conversation.setAsideFrom(1);
        conversation.append({.role = Turn::Role::Assistant, .text = "New"});
        QVERIFY(conversation.rowCount() == 2 && conversation.placeOf(1) == (BranchPlace{1, 2}));
        conversation.showBranch(oldAnswer);
        QVERIFY(conversation.messages({}) ==
                (std::vector<Message>{{"user", "One"}, {"assistant", "Old"}, {"user", "Two"}}));
    }

    void onlyAChatAnswerHasReasoning() {
        Turn turn{.role = Turn::Role::Assistant, .text = "<think>a</think>b"};
        QCOMPARE(turn.text.substr(thoughtOf(turn).value().reply), "b");
        turn.isPlain = true;
        QVERIFY(!thoughtOf(turn) && !thoughtOf({.text = turn.text}));
    }

    void aTitleIsOneLineOfWholeCharacters() {
        QCOMPARE(titleOf({}, " a\n\u00a0 b\t"), "a b");
        QCOMPARE(titleOf({}, " \n"), "Untitled");
        QCOMPARE(titleOf({}, std::string(79, 'a') + "öö"), std::string(79, 'a') + "ö…");
    }

    void timesAreReadInAnyZoneAndWrittenInUtc() {
        const auto rewritten = [](const char* time) {
            return formatTimestamp(parsed(replaced(firstVersion(), "2026-03-01T09:31:12.500Z", time)).heading.updated);
        };
        QCOMPARE(rewritten("2026-03-01T00:31:12.123456+01:30"), "2026-02-28T23:01:12.123Z");
        QCOMPARE(rewritten("2026-03-01T09:31:12.5-02"), "2026-03-01T11:31:12.500Z");
        QCOMPARE(rewritten("1969-12-31"), "1969-12-31T00:00:00.000Z");
        VERIFY_CONTAINS(errorOf([&] { rewritten("2026-02-30T09:31:12Z"); }), "updated is");
    }

    void anExportClosesOnlyACodeBlockThatIsStillOpen() {
        const auto exported = [](const char* answer) {
            const std::string markdown =
                exportConversation(parsed(replaced(firstVersion(), "Malmö.", answer)), ExportFormat::Markdown);
            return markdown.substr(markdown.find("Start"));
        };
        QVERIFY(exported("Start\\n ~~~~c\\n~~~\\nx").starts_with("Start\n ~~~~c\n~~~\nx\n ~~~~\n\n## You"));
        QVERIFY(exported("Start\\n```c\\nx\\n``` \\n```a`").starts_with("Start\n```c\nx\n``` \n```a`\n\n## You"));
    }

    void theStoreListsSavesDeletesAndRestores() {
        const ScratchFolder folder;
        folder.write("cut.json", "{");
        ConversationStore store(folder.path(), folder.path() / "captures");
        store.beginScan();
        store.scanSome();
        const ConversationEntry damaged = store.takeNews().entries.at(0);
        QVERIFY(damaged.state == ConversationEntry::State::Damaged);
        QVERIFY(std::chrono::abs(std::chrono::system_clock::now() - damaged.updated) < std::chrono::hours(1));

        store.save(1, parsed(firstVersion()).content);
        const ConversationEntry entry = store.takeNews().entries.at(0);
        QVERIFY(entry.title == "Name a city." && store.lastOpened() == entry.name);
        VERIFY_CONTAINS(entry.text, "Quito.");
        const std::string bytes = bytesOf(folder.path() / entry.name);
        store.close(1);
        store.remove(entry.name);
        QVERIFY(store.takeNews().removed == std::vector{entry.name} && store.lastOpened().empty());
        QCOMPARE(bytesOf(folder.path() / store.undoDelete()), bytes);
    }

    void endingsOfALaterVersionAreReadAsPlainOnes() {
        const std::string kind = '"' + std::string(nameOf(FaultKind::NonFinite)) + '"';
        const std::string later = replaced(replaced(firstVersion(), kind, "\"new\""), "\"interrupted\"", "\"new\"");
        const std::vector<Turn> turns = parsed(later).content.turns;
        QVERIFY(turns[3].finish == Finish::Cancelled && turns[6].finish == Finish::Error && !turns[6].fault);
        VERIFY_CONTAINS(turns[6].error.value(), parsed(firstVersion()).content.turns[6].fault->message);
    }

    void shiftedPromptsMakeNoEndlessChain() {
        const auto promptOf = [](int start, TokenId rest, const SharedPromptLayout& before) {
            PromptLayout whole{.ownTokens = std::vector(100, PromptToken{.id = rest})};
            std::fill_n(whole.ownTokens.begin(), start, PromptToken{.id = 0});
            return std::make_shared<const PromptLayout>(sharingWith(std::move(whole), before));
        };
        const SharedPromptLayout first = promptOf(30, 1, nullptr);
        const SharedPromptLayout third = promptOf(30, 3, promptOf(30, 2, first));
        QVERIFY(third->base == first && third->at(29).id == 0 && third->at(30).id == 3);
        QVERIFY(!promptOf(1, 4, third)->base);
    }

    void anExportKeepsTheUsersTextFromBeingReadAsMarkdown() {
        const std::string markdown =
            exportConversation(parsed(replaced(firstVersion(), "Name a city.", "2*3*4 <b>")), ExportFormat::Markdown);
        VERIFY_CONTAINS(markdown, "## You\n\n```\n2*3*4 <b>\n```\n");
    }

    void versionTwoKeepsGivenMessagesToolsAndCalls() {
        const std::string bytes = bytesOf(fixturePath("conversations/version-2.json"));
        SavedConversation saved = parsed(bytes);
        QCOMPARE(encoded(saved), bytes);
        const std::string exported = exportConversation(saved, ExportFormat::Messages);
        VERIFY_CONTAINS(exported, "\"tools\": [");
        VERIFY_CONTAINS(exported, "\"tool_call_id\": \"a1\"");

        Conversation conversation;
        conversation.assign(std::move(saved.content.tree), std::move(saved.content.turns));
        const std::vector<Message> messages = conversation.messages({});
        QVERIFY(conversation.variables().size() == 2 && conversation.firstAnswerRow() == 4);
        QVERIFY(messages[3] == (Message{"tool", "Rain", "{\"tool_call_id\":\"a1\"}"}));
        QCOMPARE(messages[4].content, "And Ur?");
        VERIFY_CONTAINS(messages[4].otherFields, "abcdefgh2");

        VERIFY_CONTAINS(errorOf([&] { parsed(replaced(bytes, "{\\\"tool_call_id", "[")); }), "messages[3]: fields is");
        QVERIFY(parsed(replaced(bytes, "And Ur? ", "")).content.turns[4].toolCalls.empty());
    }

    void versionOneIsReadAndWrittenAsReleased() {
        const SavedConversation saved = parsed(firstVersion());
        const ConversationContent& content = saved.content;
        QCOMPARE(saved.heading.updated.time_since_epoch().count(), 1'772'357'472'500);
        QVERIFY(content.answer.sampling.seed == UINT64_MAX && content.answer.sampling.topP == 0.9F);
        QCOMPARE(content.tree.pathThrough(BranchTree::root), (std::vector{1, 2, 3, 4}));
        const Turn& answer = content.turns[1];
        QCOMPARE(idsOf(answer), (std::vector<TokenId>{901, 198, 185, 17, 2}));
        QCOMPARE(answer.tokens[2].record->generated->text, "ö");
        QCOMPARE(answer.tokens[1].record->generated->chosen.probability, 0.875F);
        QVERIFY(answer.tokens[3].record->generated->isForced && answer.firstStep->cachedTokens == 2);
        const PromptLayout& prompt = *content.turns[3].prompts.at(0);
        QVERIFY(prompt.at(4) == (PromptToken{555, " city", 0, 6, 11}) && prompt.at(10).message == 2);
        QVERIFY(content.turns[3].isInterrupted && content.turns[4].isEdited && content.turns[5].isPlain);
        QVERIFY(content.turns[6].fault->kind == FaultKind::NonFinite);
        QCOMPARE(encoded(saved), firstVersion());
    }

    void thePenaltiesAreSavedWithTheOtherSettings() {
        SavedConversation saved = parsed(firstVersion());
        saved.content.answer.adjustments = {.presencePenalty = 0.3F, .frequencyPenalty = -2};
        QVERIFY(parsed(encoded(saved)).content.answer.adjustments == saved.content.answer.adjustments);
        VERIFY_CONTAINS(encoded(saved), "\"version\":2");
    }

    void aBrokenFileIsRefusedWithItsCause_data() {
        QTest::addColumn<QString>("old");
        QTest::addColumn<QString>("by");
        QTest::addColumn<QString>("cause");
        const auto add = [](const char* old, const char* by, const char* cause) {
            QTest::newRow(cause) << old << by << cause;
        };
        add("kvscope-conversation", "kvcap", "format is");
        add("2026-03-01T09:31:12.500Z", "soon", "updated is");
        add(R"("top_p":0.9)", R"("top_p":9)", "top_p is 9");
        add(R"("id":3,"parent":2)", R"("id":3,"parent":4)", "messages[2]: parent is 4");
        add(R"("id":3,"parent":2)", R"("id":2,"parent":2)", "messages[2]: id is 2");
        add(R"("id":3,"parent":2)", R"("id":3,"parent":1)", "messages[2]: role is");
        add(R"("id":8,"parent":7)", R"("id":8,"parent":1)", "an answer to this question");
        add(R"("shown":[1,2])", R"("shown":[5])", "shown is");
        add("[901,198,185,17,2]", "[901]", "tokens: ids is");
        add("[0.0625]", "[6.25]", "tokens: probs is");
        add(R"("prompts":[2])", R"("prompts":[3])", "messages[3]: prompts is");
        add(R"("base":1)", R"("base":2)", "base is 2");
        add(R"("shared_tokens":7)", R"("shared_tokens":8)", "shared_tokens is 8");
    }

    void aBrokenFileIsRefusedWithItsCause() {
        QFETCH(QString, old);
        QFETCH(QString, by);
        QFETCH(QString, cause);
        const std::string error =
            errorOf([&] { parsed(replaced(firstVersion(), old.toStdString(), by.toStdString())); });
        VERIFY_CONTAINS(error, "chat.json");
        VERIFY_CONTAINS(error, cause.toStdString());
    }

    void textThatWasChangedByHandOutweighsItsTokens() {
        const std::vector<Turn> turns = parsed(replaced(firstVersion(), "Malmö.", "Ur")).content.turns;
        QVERIFY(turns[1].text == "Ur" && turns[1].isEdited && turns[1].tokens.empty() && turns[1].prompts.empty());
        QVERIFY(turns[3].tokens.size() == 1 && turns[3].prompts.empty());
    }

    void pastTheLimitsTheOldestTokensGoAndNoText() {
        SavedConversation saved = parsed(firstVersion());
        Turn& oldest = saved.content.turns[1];
        oldest.tokens.resize(340'000, oldest.tokens.back());
        const std::vector<Turn> turns = parsed(encoded(saved)).content.turns;
        QVERIFY(turns[1].text == "Malmö." && turns[1].tokens.empty() && turns[1].prompts.empty());
        QVERIFY(turns[3].tokens.size() == 1 && turns[3].prompts.at(0)->size() == 13);
    }

    void aDraftAloneCanBeExported() {
        QCOMPARE(exportConversation({.content = {.draft = "Idea"}}, ExportFormat::Markdown),
                 "# Idea\n\n## You\n\nIdea\n");
    }
};

QTEST_APPLESS_MAIN(ConversationTest)
#include "conversation_test.moc"
