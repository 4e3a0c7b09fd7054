// The table of options: text becomes values and values become text.
#include "protocol/option_table.h"
#include "support/test_support.h"

using namespace kvscope;
using namespace kvscope::test;

class OptionTableTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void typedSettingsAreReadOrRefusedByName() {
        const EngineOptions engine =
            parseOptions({{"threads", " 3"}, {"cache", "off"}, {"on-full", "shift"}, {"template-var", "a=b=c"}}).engine;
        QVERIFY(engine.device == "auto" && engine.threads == 3);
        QVERIFY(engine.cache == CacheMode::Off && engine.onFull == OnFull::Shift);
        QCOMPARE(engine.chatTemplate.variables.at("a"), "b=c");
        QVERIFY(parseOptions({{"temp", "0,5"}}).answer.sampling.temperature == 0.5F);

        VERIFY_CONTAINS(errorOf([] { parseOptions({{"ctx", "4k"}}); }), "Context cannot be \"4k\"");
        VERIFY_CONTAINS(errorOf([] { parseOptions({{"cache", "some"}}); }), "hybrid|full|off");
        VERIFY_CONTAINS(errorOf([] { parseOptions({{"template-var", "x"}}); }), "KEY=VALUE");
        VERIFY_CONTAINS(errorOf([] { parseOptions({{"seed", "-1"}}); }), "Seed cannot be \"-1\"");
        VERIFY_CONTAINS(errorOf([] { parseOptions({{"temp", "nan"}}); }), "nan");
    }

    void eachOptionHasItsOwnFieldAndReadsBackWhatItWrites() {
        const std::map<std::string, std::string> samples{
            {"N", "3"}, {"X", "0.3"}, {"", "true"}, {"KEY=VALUE", "a=1\nb=2"}};
        for (const Option& option : optionTable()) {
            const std::string sample = !option.choices.empty()              ? std::string(option.choices.back().word)
                                       : samples.contains(option.valueName) ? samples.at(option.valueName)
                                                                            : "cpu=1";
            OptionText text;
            addOptionText(text, option, sample);
            const OptionValues values = parseOptions(text);
            for (const Option& other : optionTable()) {
                QCOMPARE(textOf(other, values), &other == &option ? sample : textOf(other, {}));
            }
        }
    }

    void choicesAreSpelledAsCapturesSpellThem() {
        for (const CacheMode mode : {CacheMode::Hybrid, CacheMode::Full, CacheMode::Off}) {
            QCOMPARE(textOf(optionWithFlag("cache"), {.engine = {.cache = mode}}), std::string(nameOf(mode)));
        }
        for (const OnFull action : {OnFull::Stop, OnFull::Shift}) {
            QCOMPARE(textOf(optionWithFlag("on-full"), {.engine = {.onFull = action}}), std::string(nameOf(action)));
        }
    }
};

QTEST_APPLESS_MAIN(OptionTableTest)
#include "option_table_test.moc"
