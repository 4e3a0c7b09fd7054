// Which characters of a message are shown, and which are copied.
#include "chat/selection_source.h"
#include "chat/transcript_view.h"
#include "chat/turn_passages.h"
#include "support/test_support.h"

#include <QApplication>
#include <QClipboard>

#include <random>

using namespace kvscope;

namespace {

Turn answerOf(const QString& text) {
    return {.role = Turn::Role::Assistant, .text = text.toStdString(), .finish = Finish::Eos};
}

// A line for each passage.
QString shownOf(const Turn& turn) {
    QStringList lines;
    for (const Passage& passage : passagesOf(turn, false)) {
        lines << (passage.marker.isEmpty() ? passage.text : passage.marker + ' ' + passage.text);
    }
    return lines.join('\n');
}

// Before the first `text` that is shown, or after it.
TextPosition positionOf(const Turn& turn, const QString& text, bool isAfter) {
    const std::vector<Passage> passages = passagesOf(turn, false);
    for (int index = 0; index < std::ssize(passages); ++index) {
        if (const qsizetype offset = passages[index].text.indexOf(text); offset >= 0) {
            return {index, static_cast<int>(offset + (isAfter ? text.size() : 0))};
        }
    }
    qFatal("%s is not shown", qPrintable(text));
}

}  // namespace

class MarkdownTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void whatIsNoMarkupIsShownAsWritten_data() {
        QTest::addColumn<QString>("text");
        for (const char* text : {"2*3*4",
                                 "__init__",
                                 R"(C:\new\*.txt)",
                                 R"(\(x\))",
                                 R"(2*3*4, __init__, C:\new\*.txt and \(x\))",
                                 "2**3**4",
                                 "(a+b)*(c+d)*e",
                                 "α*β*γ",
                                 "COUNT(*) or COUNT(*)",
                                 "src/**/a/**/*.h or **/tests/**",
                                 R"("*" and "*")",
                                 "*args and a*b",
                                 "self.__dict__ and __main__.py",
                                 R"(\\server\share\_a\)",
                                 "C:\\dir\\\nnext",
                                 R"(\[ \{a\} \\ b \])",
                                 R"($\mathbf{x}_i + \mathbf{y}_{j}$)",
                                 "$$\na\n=\nb\n- c\n+ d\n$$",
                                 "5~10 or 20~30",
                                 "handlers[0](event)",
                                 "[1]: https://example.invalid",
                                 R"(\`a\` and \*b\*)"}) {
            QTest::newRow(text) << text;
        }
    }

    void whatIsNoMarkupIsShownAsWritten() {
        QFETCH(QString, text);
        QCOMPARE(shownOf(answerOf(text)), text);
        QCOMPARE(shownOf({.role = Turn::Role::User, .text = text.toStdString()}), text);
    }

    void markupIsStillRead_data() {
        QTest::addColumn<QString>("text");
        QTest::addColumn<QString>("shown");
        const auto add = [](const char* text, const char* shown) { QTest::newRow(text) << text << shown; };
        add("*a* **b** ***c*** _d_ __e f__ ~~g~~", "a b c d e f g");
        add("**2*3*4** is (*about*) \"*24*\".", "2*3*4 is (about) \"24\".");
        add("**S**pecific, **a**/**b**, **Note:** c", "Specific, a/b, Note: c");
        add("***a** b* and **c *d***", "a b and c d");
        add("**/etc/hosts** and **src/**", "/etc/hosts and src/");
        add("*a\nb*", "a\nb");
        add("这是**重点**和*强调*内容", "这是重点和强调内容");
        add(R"(**`**kwargs`** `C:\` `a*b`)", R"(**kwargs C:\ a*b)");
        add("* a\n\n***\n\n___\n\n>* b\n- [x] c", "• a\n\n\n• b\n☑ c");
        add("~~~\n$$\n- 2*3\\\n~~~\n*a*", "$$\n- 2*3\\\na");
        add("3. a\n7. b\n\nc\n\n1) d", "3. a\n7. b\nc\n1) d");
        add(R"([a](http://b/~c/__d__?e&f "g"))", R"(a (http://b/~c/__d__?e&f g))");
        add(R"([a](C:\new\*.txt))", R"(a (C:\new\*.txt))");
        add("| a | b |\n|---|---|\n| `c|d` | e \\| f |\n| g | |h| + i |", "a\nb\nc|d\ne | f\ng\n|h| + i");
    }

    void markupIsStillRead() {
        QFETCH(QString, text);
        QFETCH(QString, shown);
        QCOMPARE(shownOf(answerOf(text)), shown);
    }

    void noWordOrBackslashIsEverLost() {
        const QStringList pieces{"q",  "q",  "é",  " ", " ", "\n", "\n\n", "*", "**",  "_", "__",
                                 "~",  "~~", "\\", "`", "[", "]",  "(",    ")", "](",  ":", "\"",
                                 "> ", "- ", "# ", "<", ">", "!",  "&",    "=", "1. ", "$$"};
        std::mt19937 random(1);
        for (int round = 0; round < 3000; ++round) {
            QString text = "q ";
            for (auto count = random() % 16; count > 0; --count) {
                text += pieces[static_cast<qsizetype>(random() % pieces.size())];
            }
            if (text.contains("```") || text.contains("~~~")) {
                continue;  // what follows a fence names a language
            }
            const Turn turn = answerOf(text);
            const QString shown = shownOf(turn);
            for (const QChar kept : QString("qé\\")) {
                QVERIFY2(shown.count(kept) == text.count(kept), qPrintable(text + " is shown as " + shown));
            }
            QVERIFY2(!shown.contains('%'), qPrintable(text + " is shown as " + shown));
            QCOMPARE(sourceOfSelection(turn, false, {}, TextPosition::last()), text);
        }
    }

    void aSelectionIsCopiedWithItsMarkup_data() {
        QTest::addColumn<QString>("first");
        QTest::addColumn<QString>("last");
        QTest::addColumn<QString>("copied");
        const auto add = [](const char* first, const char* last, const char* copied) {
            QTest::newRow(copied) << first << last << copied;
        };
        add("2*3", "*4", "2*3*4");
        add("bold", " é", "**bold** é");
        add("and ", "bold", "and **bold**");
        add(" é", " &", " é &amp;");
        add("ol", "ol", "ol");
        add("one", "two", "- one\n- `two`");
        add("if x", "y", "if x:\n    y");
        add("two", "  y", "- `two`\n\n```py\nif x:\n    y\n```");
        add("if x", "End", "```py\nif x:\n    y\n```\nEnd");
    }

    void aSelectionIsCopiedWithItsMarkup() {
        QFETCH(QString, first);
        QFETCH(QString, last);
        QFETCH(QString, copied);
        const Turn turn = answerOf("# Title\n2*3*4 and **bold** é &amp; so\n\n- one\n- `two`\n\n"
                                   "```py\nif x:\n    y\n```\nEnd of it");
        QCOMPARE(sourceOfSelection(turn, false, positionOf(turn, first, false), positionOf(turn, last, true)), copied);
    }

    void copyingEverythingGivesTheSourceAndTheErrors() {
        ConversationModel conversation;
        conversation.append({.role = Turn::Role::User, .text = "__init__ *a*"});
        Turn answer = answerOf("<think>hidden</think>\n\n# A\n**b** `c`");
        answer.error = "It failed.";
        conversation.append(std::move(answer));
        TranscriptView view(conversation);
        QTest::keySequence(&view, QKeySequence::SelectAll);
        QTest::keySequence(&view, QKeySequence::Copy);
        QCOMPARE(QApplication::clipboard()->text(), "__init__ *a*\n\n# A\n**b** `c`\n\nIt failed.");
    }
};

QTEST_MAIN(MarkdownTest)
#include "markdown_test.moc"
