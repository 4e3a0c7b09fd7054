// Masks: which tokens they hold, and how they follow a thinking block.
#include "core/grammar/schema_examples.h"
#include "core/grammar/speller.h"
#include "files.h"
#include "support/json.h"
#include "utf8.h"

#include <nlohmann/json.hpp>

#include <random>

namespace kvscope::test {
namespace {

// The fixture's tokenizer with more tokens, from id 300 on.
Speller withTokens(const std::vector<std::string>& contents, bool areSpecial = false) {
    const ScratchFolder folder;
    Json file = readJsonFile(fixturePath("models/llama/tokenizer.json"));
    TokenId id = 300;
    for (const std::string& content : contents) {
        Json token = file["added_tokens"][0];
        token.update({{"id", id++}, {"content", content}, {"special", areSpecial}});
        file["added_tokens"].push_back(token);
    }
    folder.write("tokenizer.json", file.dump());
    return Speller(folder.path());
}

}  // namespace

class GrammarTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void controlTokensAndIdsWithoutATokenAreNeverAllowed() {
        Speller speller;
        const std::vector<TokenId> free = Speller::allowed(*speller.start(regex("[\\s\\S]+")));
        QCOMPARE(free.front(), 4);
        QCOMPARE(free.back(), 299);
        const std::vector<TokenId> thinking = Speller::allowed(*speller.start(regex("a"), "<think>"));
        QCOMPARE(thinking.size(), 296U);
        QCOMPARE(thinking.front(), 4);
    }

    void tokensPastTheLogitsAreLeftOut() {
        const Speller speller;
        GrammarCompiler compiler(AnswerFormat(speller.tokenizer), 290, std::array<TokenId, 2>{2, 299});
        std::array<std::uint32_t, 10> words{};
        compiler.start(regex(".*"), {}, {}).matcher->fillMask(words);
        QCOMPARE(words[9], 0b11U);
    }

    void theEndIsAllowedOnlyWhereTheTextIsComplete() {
        Speller speller;
        const auto matcher = speller.start(regex("abc?"));
        QVERIFY(speller.write(*matcher, "a"));
        QVERIFY(!matcher->isComplete());
        QCOMPARE(Speller::allowed(*matcher), std::vector{speller.idOf("b")});
        QVERIFY(speller.write(*matcher, "b"));
        QVERIFY(matcher->isComplete());
        QCOMPARE(Speller::allowed(*matcher), (std::vector{Speller::endToken, speller.idOf("c")}));
        QVERIFY(speller.write(*matcher, "c"));
        QCOMPARE(Speller::allowed(*matcher), std::vector{Speller::endToken});
    }

    void matchersOfOneGrammarAreIndependent() {
        Speller speller;
        const auto first = speller.start(regex("ab|cd"));
        const auto second = speller.start(regex("ab|cd"));
        QVERIFY(speller.write(*first, "a"));
        QVERIFY(speller.write(*second, "cd"));
        QVERIFY(speller.write(*first, "b"));
    }

    void aTokenThatWasNotAllowedEndsInADeadEnd() {
        Speller speller;
        const auto matcher = speller.start(regex("a*"));
        matcher->accept(speller.idOf("b"));
        QVERIFY(!matcher->isComplete());
        QVERIFY(Speller::allowed(*matcher).empty());
    }

    void aDroppedLeadingSpaceIsNoPartOfTheText() {
        Speller speller;
        const auto finishes = [&](std::string_view expression, std::string_view text) {
            const auto matcher = speller.compiler.start(regex(expression), {}, {}, true).matcher;
            return speller.write(*matcher, text) && matcher->isComplete();
        };
        QVERIFY(finishes("a", " a"));
        QVERIFY(finishes("a", "a"));
        QVERIFY(finishes(" a", "  a"));
        QVERIFY(!finishes(" a", " a"));
    }

    // XGrammar decides most tokens ahead of time, and by other code than it follows single bytes with.
    void randomAnswersNeverGetStuckAndAgreeWithTheirBytes() {
        Speller speller = withTokens({"\",", "\":",  "\"}", "{\"",   "\":\"", "},",     "]]",    "\n  ", " \"",
                                      "\\n", "12",   ".5",  "1,",    "a\"",   "abcd\"", "null}", "歪",   "\"\"",
                                      "[]",  "\\\"", "a\\", "\\u00", "\\n\"", "\"\\t",  "\\\\"});
        std::mt19937 random(1);
        int finished = 0;
        for (const Example& example : schemaExamples) {
            for (int run = 0; run < 20; ++run) {
                const auto matcher = speller.start(schema(example.constraint));
                std::string text;
                for (int step = 0; step < 60 && !matcher->isComplete(); ++step) {
                    const std::vector<TokenId> ids = Speller::allowed(*matcher);
                    QVERIFY2(!ids.empty(), text.c_str());
                    const std::size_t among = random() % 2 == 0 ? ids.size() : std::min<std::size_t>(ids.size(), 12);
                    const TokenId id = ids[ids.size() - 1 - random() % among];
                    matcher->accept(id);
                    text += speller.tokenizer.bytesOf(id);
                }
                if (matcher->isComplete()) {
                    ++finished;
                    QVERIFY2(!findInvalidUtf8(text) && Json::accept(text), text.c_str());
                    QVERIFY2(speller.finishes(schema(example.constraint), text), text.c_str());
                }
            }
        }
        QVERIFY(finished > 400);
    }

    void tokensWithEscapesAreCountedByTheirCharacters() {
        Speller speller = withTokens({"\\n\\n", "a\\", "\\\"\"", "\"\\t", "u00e9", "n12", "n123"});
        const auto matcher = speller.start(schema("{\"type\":\"string\",\"maxLength\":5}"));
        QVERIFY(Speller::write(*matcher, 303) && Speller::write(*matcher, 301));
        QVERIFY(Speller::allows(*matcher, 305) && !Speller::allows(*matcher, 306));
        QVERIFY(!Speller::allows(*matcher, speller.idOf("a")));
        QVERIFY(Speller::write(*matcher, 304));
        QVERIFY(Speller::allows(*matcher, 300) && speller.write(*matcher, "x"));
        QVERIFY(!Speller::allows(*matcher, 300) && !Speller::allows(*matcher, 301));
        QVERIFY(Speller::write(*matcher, 302) && matcher->isComplete());
    }

    void aRegularExpressionHasNoEscapes() {
        Speller speller;
        QVERIFY(speller.finishes(regex("[\\x01-\\x08]\\\\n"), "\x05\\n"));
        QVERIFY(!speller.finishes(regex("[\\x01-\\x08]"), "\\n"));
    }

    void anOpenThinkingBlockIsFreeUntilItCloses() {
        Speller speller;
        const std::string_view prompt = "<|start|>assistant\n<think>\n";
        QVERIFY(speller.finishes(regex("yes"), "Hm, </thin k> {.\n</think>\n\nyes", prompt));
        QVERIFY(speller.finishes(regex("yes"), "<</think>yes", prompt));
        QVERIFY(!speller.finishes(regex("yes"), "yes", prompt));
        QVERIFY(!speller.finishes(regex("yes"), "</think>no", prompt));
        QVERIFY(!speller.finishes(regex("yes"), "</think>\n\n\n\n\nyes", prompt));
    }

    void noTokenRunsPastTheEndOfAThought() {
        Speller speller = withTokens({">no"});
        const auto matcher = speller.start(regex("yes"), "<think>");
        QVERIFY(Speller::write(*matcher, 300));
        QVERIFY(speller.write(*matcher, "</think"));
        QVERIFY(!Speller::allows(*matcher, 300));
    }

    void aModelWithThinkTokensMayOpenOneBlockAtTheStart() {
        for (const bool areSpecial : {false, true}) {
            Speller speller = withTokens({"<think>", "</think>"}, areSpecial);
            QVERIFY(speller.finishes(regex("yes"), "yes", "<|start|>assistant\n"));
            const auto matcher = speller.start(regex("yes"), "<|start|>assistant\n");
            QCOMPARE(Speller::allowed(*matcher), (std::vector<TokenId>{speller.idOf("y"), 300}));
            QVERIFY(Speller::write(*matcher, 300) && speller.write(*matcher, "no") && Speller::write(*matcher, 301));
            QVERIFY(!Speller::allows(*matcher, 300));
            QVERIFY(speller.write(*matcher, "\nyes") && matcher->isComplete());
        }
    }

    void whereTheTagsAreTokensTheirLettersAreOnlyText() {
        for (const std::vector<std::string>& tags :
             {std::vector<std::string>{"<think>", "</think>"}, {"[THINK]", "[/THINK]"}}) {
            for (const bool areSpecial : {false, true}) {
                Speller speller = withTokens(tags, areSpecial);
                const auto matcher = speller.start(regex("yes"), "<|start|>assistant\n" + tags[0]);
                QVERIFY(speller.write(*matcher, tags[1] + "yes") && !matcher->isComplete());
                QVERIFY(Speller::write(*matcher, 301) && !Speller::allows(*matcher, speller.idOf("n")));
                QVERIFY(speller.write(*matcher, "yes") && matcher->isComplete());

                std::vector<TokenId> spelled;
                std::ranges::transform(tags[0], std::back_inserter(spelled),
                                       [&](char letter) { return speller.idOf({&letter, 1}); });
                QCOMPARE(Speller::allowed(*speller.compiler.start(regex("yes"), spelled, {}).matcher),
                         (std::vector<TokenId>{speller.idOf("y"), 300}));
            }
        }
    }

    void aClosedBlockMeansNoThinking() {
        Speller speller = withTokens({"<think>", "</think>"});
        const auto matcher = speller.start(regex("yes"), "<|start|>assistant\n<think>\n\n</think>\n\n");
        QCOMPARE(Speller::allowed(*matcher), std::vector{speller.idOf("y")});
    }

    void aTagInAnEarlierTurnOpensNothing() {
        Speller speller = withTokens({"<think>", "</think>"});
        QVERIFY(speller.finishes(regex("yes"), "yes", "<|start|>user\nWhat is <think>?<|end|><|start|>assistant\n"));
        QVERIFY(Speller().finishes(regex("yes"), "yes", "User: What is <think>?\nAssistant:"));
    }
};

}  // namespace kvscope::test

QTEST_APPLESS_MAIN(kvscope::test::GrammarTest)
#include "grammar_test.moc"
