// The JSON Schema organisation's test suite, for draft 2020-12. docs/schemas.md quotes these counts.
#include "core/grammar/speller.h"
#include "files.h"
#include "support/json.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <set>

namespace kvscope::test {
namespace {

constexpr int keyOrders = 24;  // all of them, for up to four keys

OrderedJson reordered(const OrderedJson& value, int order) {
    if (value.is_primitive()) {
        return value;
    }
    OrderedJson result = value.is_array() ? OrderedJson::array() : OrderedJson::object();
    std::vector<std::string> keys;
    for (const auto& item : value.items()) {
        if (value.is_array()) {
            result.push_back(reordered(item.value(), order));
        } else {
            keys.push_back(item.key());
        }
    }
    for (int step = 0; step < order; ++step) {
        std::ranges::next_permutation(keys);
    }
    for (const std::string& key : keys) {
        result[key] = reordered(value[key], order);
    }
    return result;
}

// With whole numbers written as 1 or as 1.0, and other numbers as they are.
OrderedJson renumbered(OrderedJson value, bool withPoint) {
    if (value.is_structured()) {
        for (OrderedJson& item : value) {
            item = renumbered(item, withPoint);
        }
    } else if (value.is_number() && std::abs(value.get<double>()) < 1e15 && value == value.get<std::int64_t>()) {
        value = withPoint ? OrderedJson(value.get<double>()) : OrderedJson(value.get<std::int64_t>());
    }
    return value;
}

std::set<std::string> spellingsOf(const OrderedJson& instance) {
    std::set<std::string> spellings;
    for (int order = 0; order < (instance.is_structured() ? keyOrders : 1); ++order) {
        const OrderedJson value = reordered(instance, order);
        for (const OrderedJson& each : {value, renumbered(value, false), renumbered(value, true)}) {
            spellings.insert({each.dump(), each.dump(2), each.dump(-1, ' ', true)});
        }
    }
    return spellings;
}

struct Tally {
    int enforced = 0;
    int refused = 0;
    int valid = 0;
    int validAccepted = 0;
    int invalid = 0;
    std::string invalidAccepted;

    std::string summary() const {
        return fmt::format("{} enforced, {} refused; {} of {} valid accepted; {} invalid", enforced, refused,
                           validAccepted, valid, invalid);
    }
};

Tally run(const std::vector<std::filesystem::path>& folders) {
    Speller speller;
    Tally tally;
    for (const std::filesystem::path& folder : folders) {
        for (const auto& file : std::filesystem::directory_iterator(folder)) {
            if (!file.is_regular_file()) {
                continue;
            }
            for (const OrderedJson& group : parseOrderedJson(readTextFile(file, 1 << 20), "suite")) {
                const Constraint constraint = schema(group["schema"].dump());
                const ConstraintCheck check = checkConstraint(constraint);
                // Only in the optional part does "format" decide what is valid.
                const bool losesFormat =
                    folders.size() > 1 && std::ranges::any_of(check.warnings, [](const auto& each) {
                        return each.message.find("\"format\"") != std::string::npos;
                    });
                if (check.error || losesFormat) {
                    ++tally.refused;
                    continue;
                }
                ++tally.enforced;
                for (const OrderedJson& test : group["tests"]) {
                    const bool isAccepted = std::ranges::any_of(spellingsOf(test["data"]), [&](const auto& text) {
                        return speller.finishes(constraint, text);
                    });
                    const bool isValid = test["valid"].get<bool>();
                    ++(isValid ? tally.valid : tally.invalid);
                    tally.validAccepted += isValid && isAccepted ? 1 : 0;
                    if (!isValid && isAccepted) {
                        tally.invalidAccepted += constraint.text + " accepts " + test["data"].dump() + "\n";
                    }
                }
            }
        }
    }
    return tally;
}

}  // namespace

class SchemaSuiteTest : public QObject {
    Q_OBJECT

    std::filesystem::path suite_;

private Q_SLOTS:
    void init() {
        suite_ = publicDataFolder().value_or("") / "schemas/test-suite/draft2020-12";
        if (!publicDataFolder() || !std::filesystem::exists(suite_)) {
            QSKIP("KVSCOPE_TEST_DATA names no folder with schemas/test-suite/draft2020-12.");
        }
    }

    void noInvalidInstanceIsAccepted() {
        const Tally tally = run({suite_});
        QCOMPARE(tally.invalidAccepted.c_str(), "");
        QCOMPARE(tally.summary().c_str(), "181 enforced, 202 refused; 461 of 471 valid accepted; 252 invalid");
    }

    void noInvalidInstanceOfTheOptionalPartIsAccepted() {
        const Tally tally = run({suite_ / "optional", suite_ / "optional/format"});
        QCOMPARE(tally.invalidAccepted.c_str(), "");
        QCOMPARE(tally.summary().c_str(), "32 enforced, 46 refused; 100 of 122 valid accepted; 188 invalid");
    }
};

}  // namespace kvscope::test

QTEST_APPLESS_MAIN(kvscope::test::SchemaSuiteTest)
#include "schema_suite_test.moc"
