// What schemas and regular expressions accept, and how those that cannot be enforced are refused.
#include "core/grammar/schema_examples.h"
#include "core/grammar/speller.h"
#include "error.h"
#include "grammar/interruptible.h"

#include <latch>

namespace kvscope::test {
namespace {

using MakeConstraint = Constraint (*)(std::string_view);

// Whether the grammar itself, with no check afterwards, allows the text.
bool isWritable(Speller& speller, const Constraint& constraint, std::string_view text) {
    const auto matcher = speller.start(constraint);
    return speller.write(*matcher, text) && matcher->isComplete();
}

std::string mistakesIn(const std::vector<Example>& examples, MakeConstraint make) {
    Speller speller;
    std::string mistakes;
    for (const Example& example : examples) {
        for (const bool expected : {true, false}) {
            for (const std::string& text : expected ? example.accepted : example.rejected) {
                if (expected ? !speller.finishes(make(example.constraint), text)
                             : isWritable(speller, make(example.constraint), text)) {
                    mistakes += fmt::format("{}: {} {}\n", example.behaviour, expected ? "rejects" : "accepts", text);
                }
            }
        }
    }
    return mistakes;
}

std::string mistakesIn(const std::vector<RefusalExample>& examples, MakeConstraint make) {
    Speller speller;
    std::string mistakes;
    for (const RefusalExample& example : examples) {
        const Constraint constraint = make(example.constraint);
        const ConstraintProblem problem = checkConstraint(constraint).error.value_or(ConstraintProblem{"no error"});
        if (!problem.message.starts_with(constraint.source) ||
            problem.message.find(example.message) == std::string::npos || !problem.offset ||
            !constraint.text.substr(*problem.offset).starts_with(example.place) ||
            errorOf([&] { speller.start(constraint); }) != problem.message) {
            mistakes += fmt::format("{}: {} (at {})\n", constraint.text, problem.message, problem.offset.value_or(999));
        }
    }
    return mistakes;
}

std::string refusalOf(const Constraint& constraint) {
    return checkConstraint(constraint).error.value_or(ConstraintProblem{"no error"}).message;
}

// `count` definitions, each of which is `pattern` with a reference to the next in place of every @.
Constraint chainOfDefinitions(int count, std::string_view pattern) {
    std::string text = "{\"$ref\":\"#/$defs/0\",\"$defs\":[";
    for (int index = 0; index < count; ++index) {
        for (const char character : pattern) {
            text +=
                character == '@' ? fmt::format("{{\"$ref\":\"#/$defs/{}\"}}", index + 1) : std::string(1, character);
        }
        text += ',';
    }
    return schema(text + "{\"type\":\"null\"}]}");
}

}  // namespace

class SchemaTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void schemasAreEnforced() {
        const std::string mistakes = mistakesIn(schemaExamples, schema);
        QVERIFY2(mistakes.empty(), mistakes.c_str());
    }

    void expressionsAreEnforced() {
        const std::string mistakes = mistakesIn(regexExamples, regex);
        QVERIFY2(mistakes.empty(), mistakes.c_str());
    }

    void aRefusalNamesTheKeywordAndItsPlace() {
        const std::string mistakes = mistakesIn(refusedSchemas, schema) + mistakesIn(refusedExpressions, regex);
        QVERIFY2(mistakes.empty(), mistakes.c_str());
    }

    void integerBoundsAgreeWithArithmetic() {
        Speller speller;
        for (const int least : {-101, -10, -1, 0, 9, 19}) {
            for (const int most : {-9, 0, 20, 100}) {
                const Constraint constraint =
                    schema(fmt::format("{{\"minimum\":{},\"exclusiveMaximum\":{}}}", least, most));
                for (int value = -110; value <= 110; ++value) {
                    QCOMPARE(speller.finishes(constraint, std::to_string(value)), value >= least && value < most);
                }
            }
        }
    }

    void multiplesOfAFractionAgreeWithArithmetic() {
        Speller speller;
        for (const int step : {1, 5, 25, 70, 150}) {
            const Constraint constraint = schema(fmt::format("{{\"multipleOf\":{}}}", step / 100.0));
            for (int hundredths = -310; hundredths <= 310; hundredths += step == 1 ? 7 : 5) {
                const std::string numeral = fmt::format("{}", hundredths / 100.0);
                QCOMPARE(isWritable(speller, constraint, numeral), hundredths % step == 0);
                QCOMPARE(speller.finishes(constraint, numeral), hundredths % step == 0);
            }
        }
    }

    void whatTheGrammarCannotEnforceIsCheckedOnTheAnswer() {
        Speller speller;
        for (const auto& [constraint, answer, violation] : checkedExamples) {
            const auto matcher = speller.start(schema(constraint), "<think>");
            QVERIFY2(speller.write(*matcher, "[1,1]</think>\n" + answer) && matcher->isComplete(), answer.c_str());
            QCOMPARE(matcher->violation().value_or(""), violation);
        }
    }

    void thousandsOfListedValuesAreEnforced() {
        const auto address = [](int number) { return fmt::format("\"https://example.invalid/歪/{}/page\"", number); };
        std::string list = address(0);
        std::string branches = "{\"const\":{\"a\":[1]}}";
        for (int number = 1; number < 6000; ++number) {
            list += "," + address(number);
            if (number < 900) {
                branches += fmt::format(",{{\"const\":{{\"{}\":{}}}}}", std::string(120, 'a'), address(number));
            }
        }
        Speller speller;
        const Constraint listed = schema("{\"enum\":[" + list + "]}");
        for (const int number : {0, 1, 2999, 3000, 5999, 6000}) {
            QCOMPARE(speller.finishes(listed, address(number)), number < 6000);
        }
        const Constraint branched = schema("{\"anyOf\":[" + branches + "]}");
        QVERIFY(speller.finishes(branched, fmt::format("{{ \"{}\": {} }}", std::string(120, 'a'), address(899))));
        QVERIFY(!speller.finishes(branched, fmt::format("{{\"{}\":{}}}", std::string(120, 'a'), address(900))));
    }

    void whatIsNotEnforcedIsWarnedOfOnce() {
        const ConstraintCheck check = checkConstraint(schema(annotatedSchema));
        QVERIFY(!check.error);
        QCOMPARE(check.warnings.size(), 3U);
        VERIFY_CONTAINS(check.warnings[0].message, "schema.json: \"title\" (first at the root) is an annotation");
        VERIFY_CONTAINS(check.warnings[1].message, "\"format\": \"email\" (first at /properties/a) is not enforced");
        VERIFY_CONTAINS(check.warnings[2].message, "\"requird\"");
        QCOMPARE(check.warnings[1].offset.value_or(0), annotatedSchema.find("\"format\""));
    }

    void aKeptGrammarWarnsUnderItsNewName() {
        Speller speller;
        Constraint constraint = schema(annotatedSchema);
        speller.start(constraint);
        constraint.source = "line 2";
        const std::vector<std::string> warnings = speller.compiler.start(constraint, {}, {}).warnings;
        QCOMPARE(warnings.size(), 3U);
        QCOMPARE(warnings[0], checkConstraint(constraint).warnings[0].message);
    }

    void hugeConstraintsAreRefused() {
        VERIFY_CONTAINS(refusalOf(schema(std::string((1 << 20) + 1, ' '))), "too large");
        VERIFY_CONTAINS(refusalOf(schema(std::string(100'000, '['))), "nests more than 128");
        VERIFY_CONTAINS(refusalOf(schema("{\"" + std::string(900'000, '/') + "\":1}")), "more than 1000 slashes");
        VERIFY_CONTAINS(refusalOf(schema("{\"$ref\":\"#/" + std::string(900'000, '~') + "\"}")), "too complex");
        VERIFY_CONTAINS(refusalOf(chainOfDefinitions(3000, "@")), "more than 64 deep");
        VERIFY_CONTAINS(refusalOf(chainOfDefinitions(20, "{\"anyOf\":[@,@]}")), "more than 1000 cases");
        VERIFY_CONTAINS(refusalOf(chainOfDefinitions(30, "{\"items\":@,\"maxItems\":1000}")), "too large");
        VERIFY_CONTAINS(refusalOf(regex(std::string(1000, '('))), "nest more than 64");
        VERIFY_CONTAINS(refusalOf(regex("(a{1000}){1000}")), "too large");
        VERIFY_CONTAINS(refusalOf(regex("[ab]*a[ab]{30}")), "states");
        VERIFY_CONTAINS(refusalOf(regex("a^b")), "unsatisfiable");
    }

    void aLongChainOfItemsNeedsNoStack() {
        Speller speller;
        const Constraint constraint = chainOfDefinitions(2000, "{\"type\":\"array\",\"items\":@}");
        QVERIFY(speller.finishes(constraint, "[[[]],[]]"));
    }

    void compilingCanBeCancelled() {
        std::stop_source source;
        source.request_stop();
        Speller speller;
        QVERIFY_THROWS_EXCEPTION(Cancelled, checkConstraint(regex("[ab]*a[ab]{30}"), source.get_token()));
        QVERIFY_THROWS_EXCEPTION(Cancelled, speller.compiler.start(schema("{}"), {}, source.get_token()));
        QVERIFY(speller.finishes(schema("{}"), "1"));
    }

    void compilingThatNeverEndsIsCancelledOrGivenUp() {
        using namespace std::chrono_literals;
        const auto mayEnd = std::make_shared<std::latch>(1);
        std::stop_source source;
        const auto endless = [mayEnd, source]() mutable {
            source.request_stop();
            mayEnd->wait();
            return 1;
        };
        QVERIFY_THROWS_EXCEPTION(Cancelled, grammar::runInterruptibly(endless, 24h, source.get_token()));
        QVERIFY(!grammar::runInterruptibly(endless, 0ms, {}));
        mayEnd->count_down();
        QCOMPARE(grammar::runInterruptibly(endless, 24h, {}), 1);
    }
};

}  // namespace kvscope::test

QTEST_APPLESS_MAIN(kvscope::test::SchemaTest)
#include "schema_test.moc"
