// The real starter model against Transformers in fp32.
#include "platform/system.h"
#include "support/model_support.h"

#include <nlohmann/json.hpp>

using namespace kvscope;
using namespace kvscope::test;

class StarterTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void greedyTokensEqualThoseOfTransformers() {
        const auto model = environmentVariable("KVSCOPE_TEST_MODEL");
        if (!model) {
            QSKIP("Set KVSCOPE_TEST_MODEL to HuggingFaceTB/SmolLM2-135M-Instruct, or to its folder");
        }
        const bool emulated = testDevice() != "cpu";
        const auto engine = loadEngine(*model, {.threads = 2});
        for (const Json& reference : readJsonFile(fixturePath("starter_reference.json"))) {
            auto expected = reference["tokens"].get<std::vector<TokenId>>();
            expected.resize(emulated ? 8 : 64);
            const std::vector<Message> messages{{"user", reference["prompt"].get<std::string>()}};
            const Answer answer = engine->generate(messages, greedy(static_cast<int>(expected.size())));
            QCOMPARE(answer.promptTokens, reference["prompt_tokens"].get<int>());
            QCOMPARE(answer.tokens, expected);
        }
    }
};

QTEST_APPLESS_MAIN(StarterTest)
#include "starter_test.moc"
