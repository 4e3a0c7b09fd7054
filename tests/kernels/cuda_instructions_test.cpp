// What nvcc makes of the fast kernels for an H100, which has the least arithmetic for each byte of its memory.
#include "cuda/planes.h"
#include "support/test_support.h"

#include <QtCore/QMap>
#include <QtCore/QProcess>
#include <QtCore/QRegularExpression>

using namespace kvscope;

namespace {

// Each instruction's name with its modifiers, such as LDG.E.U8.CONSTANT.
using Instructions = QStringList;

qsizetype countOf(const Instructions& instructions, const char* pattern) {
    return instructions.filter(QRegularExpression(QRegularExpression::anchoredPattern(pattern))).size();
}

// The body of each loop in a kernel: all that lies between a backward branch and its label.
std::vector<Instructions> loopsOf(const QString& listing, const QString& kernel) {
    static const QRegularExpression line(
        R"(^(?<label>\.L_x_\d+):|^\s+/\*[0-9a-f]+\*/\s+(?:@\S+\s+)?(?<name>[A-Z][\w.]*)[^;`]*(?:`\((?<target>[^)]+)\))?)",
        QRegularExpression::MultilineOption);
    const QString code = listing.section("\n.text." + kernel + ":\n", 1, 1).section("\n//-----", 0, 0);
    Instructions instructions;
    QMap<QString, qsizetype> labels;
    std::vector<Instructions> loops;
    for (const QRegularExpressionMatch& match : line.globalMatch(code)) {
        if (match.hasCaptured(u"label")) {
            labels[match.captured("label")] = instructions.size();
            continue;
        }
        instructions << match.captured("name");
        if (instructions.back() == "BRA" && labels.contains(match.captured("target"))) {
            loops.push_back(instructions.mid(labels[match.captured("target")]));
        }
    }
    return loops;
}

}  // namespace

class CudaInstructionsTest : public QObject {
    Q_OBJECT

    QString listing_;

private Q_SLOTS:
    void initTestCase() {
        if (!std::filesystem::exists(KVSCOPE_NVDISASM)) {
            QSKIP("There is no nvdisasm beside nvcc.");
        }
        QProcess disassembler;
        disassembler.start(KVSCOPE_NVDISASM, {"--print-code", KVSCOPE_HOPPER_CUBIN});
        QVERIFY(disassembler.waitForFinished(-1));
        QCOMPARE(disassembler.exitCode(), 0);
        listing_ = QString::fromUtf8(disassembler.readAllStandardOutput());
    }

    // The count is of the whole loop, with the norm, the staging, the addresses and the branches. Q4_K's loop is the
    // one that loads 16 bytes of nibbles, two single bytes of sub-scales and one word of scales for each group.
    void decodingQ4KTakesFourInstructionsForEachWeight() {
        int found = 0;
        for (const Instructions& loop : loopsOf(listing_, "matvecQuantised1")) {
            const qsizetype groups = countOf(loop, R"(LDG\.E\.NA\..*)");
            if (groups > 0 && countOf(loop, R"(LDG\.E\.U8\.CONSTANT)") == 2 * groups &&
                countOf(loop, R"(LDG\.E\.CONSTANT)") == groups && countOf(loop, "EXIT|RET.*") == 0) {
                const qsizetype weights = groups * gpu::groupWeights;
                qInfo("%lld instructions for %lld weights", loop.size(), weights);
                QCOMPARE_GE(countOf(loop, "FFMA"), weights);
                QCOMPARE_LE(loop.size(), 4 * weights);
                ++found;
            }
        }
        QCOMPARE(found, 1);
    }

    void theTensorKernelsMultiplyOnTensorCoresWhileTheyCopy_data() {
        QTest::addColumn<QByteArray>("product");
        QTest::addColumn<int>("loops");
        QTest::newRow("tensorProduct") << QByteArray(R"(HMMA\.16816\.F32\.BF16)") << 10;  // one for each format
        for (const char* kernel : {"attendTensor64", "attendTensor128", "attendTensor256"}) {
            QTest::newRow(kernel) << QByteArray(R"(HMMA\.16816\.F32)") << 1;
        }
    }
    void theTensorKernelsMultiplyOnTensorCoresWhileTheyCopy() {
        QFETCH(QByteArray, product);
        QFETCH(int, loops);
        const auto isPipelined = [&](const Instructions& loop) {
            return countOf(loop, product.constData()) >= 32 && countOf(loop, "LDGSTS.*") > 0 &&
                   countOf(loop, "BAR.*") == 1;
        };
        QCOMPARE_GE(std::ranges::count_if(loopsOf(listing_, QTest::currentDataTag()), isPipelined), loops);
    }
};

QTEST_GUILESS_MAIN(CudaInstructionsTest)
#include "cuda_instructions_test.moc"
