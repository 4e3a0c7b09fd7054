#include "capture/script_run_builder.h"

#include "model/spec.h"
#include "plain_text.h"
#include "utf8.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <tuple>

namespace kvscope {
namespace {

constexpr int maxRecordedCalls = 1 << 20;
constexpr int maxRecordedModels = 1 << 16;
constexpr std::size_t maxRecordedErrors = 1 << 16;
constexpr std::size_t maxRowsOfCall = 1 << 16;
constexpr std::size_t maxRowsOfRun = 1 << 22;
constexpr std::size_t maxRecordedWeights = 1 << 18;
constexpr std::size_t maxSpecialTokens = 1024;
constexpr std::size_t maxLikeliestTokens = 256;
constexpr std::size_t maxRecordedDimensions = 16;
constexpr std::size_t maxRecordedTextBytes = 4096;
constexpr int maxRecordedCount = 1 << 24;  // of a vocabulary, or of the tokens in a cache
constexpr int lowestWhole = std::numeric_limits<int>::min();
constexpr int highestWhole = std::numeric_limits<int>::max();

// The shortest decimal form of the largest float lies a little above it. Some models give it to a banned token.
constexpr double largestRecordedFloat = 3.4028236e38;

constexpr auto errorStageNames = std::to_array<std::string_view>({"forward", "processor", "generate", "script"});

// A terminal obeys the first two kinds, and the others reorder or break the line that they are shown in.
bool steersDisplay(char32_t code) {
    return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

// One line of bounded length. The JSON parser has checked that the text is UTF-8.
std::string harmlessTextOf(const JsonSection& record, const char* key) {
    const std::string text = record.text(key);
    std::string shown;
    for (std::size_t offset = 0; offset < text.size(); offset = nextCharacter(text, offset)) {
        if (shown.size() >= maxRecordedTextBytes) {
            return shown + "…";
        }
        const char32_t code = codePointAt(text, offset);
        const bool isBlank = code == '\n' || code == '\r' || code == '\t';
        appendUtf8(shown, isBlank ? U' ' : steersDisplay(code) ? U'\uFFFD' : code);
    }
    return shown;
}

// The value of a whole number, or NaN, which fails every comparison.
double wholeValueOf(const Json& value) {
    const double number = value.is_number() ? value.get<double>() : NAN;
    return number == std::floor(number) ? number : NAN;
}

// A number that the script chose may be its very mistake, so one that is out of range becomes the nearest in range.
int clampedWhole(const JsonSection& record, const char* key, const Json& value, int least = lowestWhole,
                 int most = highestWhole) {
    const double number = wholeValueOf(value);
    if (std::isnan(number)) {
        record.refuse(key, "only whole numbers there");
    }
    return static_cast<int>(std::clamp<double>(number, least, most));
}

// The elements of `list`, which is the value of `key` or a part of it. There are none if it is null.
std::span<const Json> elementsOf(const JsonSection& record, const char* key, const Json* list, std::size_t most) {
    if (list == nullptr || list->is_null()) {
        return {};
    }
    if (!list->is_array() || list->size() > most) {
        record.refuse(key, fmt::format("a list of at most {} elements there", most));
    }
    return list->get_ref<const Json::array_t&>();
}

std::span<const Json> elementsOf(const JsonSection& record, const char* key, std::size_t most) {
    return elementsOf(record, key, record.find(key), most);
}

std::vector<int> clampedWholes(const JsonSection& record, const char* key, const Json* list, std::size_t most) {
    const std::span<const Json> elements = elementsOf(record, key, list, most);
    std::vector<int> numbers(elements.size());
    std::ranges::transform(elements, numbers.begin(), [&](const Json& one) { return clampedWhole(record, key, one); });
    return numbers;
}

float recordedFloat(const JsonSection& record, const char* key, const Json* value) {
    constexpr double largest = std::numeric_limits<float>::max();
    if (value == nullptr || !value->is_number() || !(std::abs(value->get<double>()) <= largestRecordedFloat)) {
        record.refuse(key, "only numbers that fit a float there");
    }
    return static_cast<float>(std::clamp(value->get<double>(), -largest, largest));
}

std::vector<std::int64_t> recordedShapeOf(const JsonSection& record) {
    std::vector<std::int64_t> shape;
    for (const Json& element : elementsOf(record, "shape", maxRecordedDimensions)) {
        const double size = wholeValueOf(element);
        if (!(size >= 0 && size <= 0x1p48)) {
            record.refuse("shape", "a list of sizes");
        }
        shape.push_back(static_cast<std::int64_t>(size));
    }
    return shape;
}

Precision recordedPrecisionOf(const JsonSection& record, Precision fallback) {
    const auto precision = enumNamed<Precision>(precisionNames, record.text("dtype"));
    if (!precision && record.find("dtype") != nullptr) {
        record.refuse("dtype", "float32, float16 or bfloat16");
    }
    return precision.value_or(fallback);
}

// The number of a new model or call, of which there have been `count`.
void requireNextNumber(const JsonSection& record, const char* key, std::size_t count, int most) {
    if (record.whole(key, noValue, 0, most - 1) != static_cast<int>(count)) {
        record.refuse(key, fmt::format("the next number, {}", count));
    }
}

int earlierNumber(const JsonSection& record, const char* key, std::size_t count) {
    const Json* value = record.find(key);
    const double number = value != nullptr ? wholeValueOf(*value) : NAN;
    if (!(number >= 0 && number < static_cast<double>(count))) {
        record.refuse(key, fmt::format("the number of a {} that an earlier line records", key));
    }
    return static_cast<int>(number);
}

std::optional<std::array<std::uint64_t, 2>> recordedDigestOf(const JsonSection& weight) {
    if (weight.find("digest") == nullptr) {
        return std::nullopt;
    }
    constexpr std::size_t digits = 16;
    const std::string text = weight.text("digest");
    std::array<std::uint64_t, 2> digest{};
    const auto readAt = [&](std::size_t offset, std::uint64_t& number) {
        const char* start = text.data() + offset;
        return std::from_chars(start, start + digits, number, 16).ptr == start + digits;
    };
    if (text.size() != 2 * digits || !readAt(0, digest[0]) || !readAt(digits, digest[1])) {
        weight.refuse("digest", "32 hexadecimal digits");
    }
    return digest;
}

void addSpecialTokens(const JsonSection& record, const char* key, std::vector<TokenId>& known) {
    for (const TokenId id : clampedWholes(record, key, record.find(key), maxSpecialTokens)) {
        if (std::ranges::find(known, id) != known.end()) {
            continue;
        }
        if (known.size() == maxSpecialTokens) {
            record.refuse(key, fmt::format("at most {} different ids in a recording", maxSpecialTokens));
        }
        known.push_back(id);
    }
}

std::optional<RecordedCache> recordedCacheOf(const JsonSection& record) {
    const auto json = record.section("cache");
    if (!json) {
        return std::nullopt;
    }
    const auto countOf = [&](const char* key, const Json* value, int fallback) {
        return value == nullptr || value->is_null() ? fallback : clampedWhole(*json, key, *value, 0, maxRecordedCount);
    };
    RecordedCache cache{.className = harmlessTextOf(*json, "class"),
                        .length = countOf("length", json->find("length"), 0)};
    const std::span<const Json> layers = elementsOf(*json, "layers", maxLayers);
    cache.layers.reserve(layers.size());
    for (const Json& layer : layers) {
        if (!layer.is_array() || layer.size() < 3) {
            json->refuse("layers", "a length, a capacity and a window for each layer");
        }
        cache.layers.push_back(
            {countOf("layers", &layer[0], 0), countOf("layers", &layer[1], noValue), countOf("layers", &layer[2], 0)});
    }
    return cache;
}

void makeOpaque(RecordedCall& call, std::string reason) {
    if (call.opaque.empty()) {
        call.opaque = std::move(reason);
    }
}

void readRecordedRows(const JsonSection& record, RecordedCall& call) {
    const std::span<const Json> ids = elementsOf(record, "ids", maxRowsOfCall);
    const std::span<const Json> positions = elementsOf(record, "positions", maxRowsOfCall);
    const bool hasIds = record.find("ids") != nullptr;
    if (hasIds && ids.size() != positions.size()) {
        record.refuse("positions", "a row for each row of ids");
    }
    call.rows.resize(positions.size());
    for (std::size_t index = 0; index < positions.size(); ++index) {
        RecordedRow& row = call.rows[index];
        row.positions = clampedWholes(record, "positions", &positions[index], maxRecordedSlots);
        row.ids = clampedWholes(record, "ids", hasIds ? &ids[index] : nullptr, maxRecordedSlots);
        if (row.positions.size() != call.rows.front().positions.size()) {
            record.refuse("positions", "rows of one length");
        }
        if (hasIds && row.ids.size() != row.positions.size()) {
            record.refuse("ids", "an id for each position");
        }
    }
    if (call.rows.empty() || call.rows.front().positions.empty()) {
        record.refuse("positions", "at least one row and one column");
    }
    call.columns = static_cast<int>(call.rows.front().positions.size());
    if (!hasIds) {
        makeOpaque(call, "it was given embeddings");
    }
}

void readRecordedSlot(const JsonSection& record, RecordedCall& call) {
    if (const Json* given = record.find("cache_position")) {
        call.cachePosition = clampedWhole(record, "cache_position", *given);
    }
    const int lastSlot = maxRecordedSlots - call.columns;
    const Json* value = record.find("slot");
    const int slot = value != nullptr ? clampedWhole(record, "slot", *value) : 0;
    call.firstSlot = std::clamp(slot, 0, lastSlot);
    if (slot != call.firstSlot) {
        if (slot != call.cachePosition) {
            record.refuse("slot", fmt::format("a call that lies within the first {} slots", maxRecordedSlots));
        }
        makeOpaque(call, fmt::format("its cache_position is {}", slot));
    }
}

void readAssumedIds(const JsonSection& record, RecordedCall& call) {
    const std::span<const Json> rows = elementsOf(record, "assumed", maxRowsOfCall);
    if (!rows.empty() && rows.size() != call.rows.size()) {
        record.refuse("assumed", fmt::format("a list of ids for each of the {} rows", call.rows.size()));
    }
    for (std::size_t row = 0; row < rows.size(); ++row) {
        call.rows[row].assumed = clampedWholes(record, "assumed", &rows[row], call.firstSlot);
    }
}

void readRecordedMask(const JsonSection& mask, RecordedCall& call) {
    call.maskLength = mask.whole("length", noValue, 0, maxRecordedSlots);
    const std::span<const Json> rows = elementsOf(mask, "hidden", maxRowsOfCall);
    if (!rows.empty() && rows.size() != call.rows.size()) {
        mask.refuse("hidden", fmt::format("a list of ranges for each of the {} rows", call.rows.size()));
    }
    for (std::size_t row = 0; row < rows.size(); ++row) {
        std::vector<PositionRange>& hidden = call.rows[row].hidden;
        for (const Json& pair : elementsOf(mask, "hidden", &rows[row], maxRecordedSlots)) {
            const std::vector<int> ends = clampedWholes(mask, "hidden", &pair, 2);
            if (ends.size() != 2 || ends[0] < (hidden.empty() ? 0 : hidden.back().end) || ends[0] >= ends[1] ||
                ends[1] > *call.maskLength) {
                mask.refuse("hidden", "rising ranges within the mask's length");
            }
            hidden.push_back({ends[0], ends[1]});
        }
    }
}

CacheOrigin readCacheOrigin(const JsonSection& json, const ScriptRun& run, std::size_t rows) {
    CacheOrigin origin{.call = earlierNumber(json, "call", run.calls.size())};
    origin.rows = json.wholes("rows", 0, static_cast<int>(run.calls[origin.call]->rows.size()) - 1);
    if (origin.rows.size() != rows) {
        json.refuse("rows", fmt::format("a row of that call for each of the {} rows", rows));
    }
    return origin;
}

RecordedLogits readRecordedLogits(const JsonSection& json, const RecordedCall& call, int vocabulary) {
    RecordedLogits entry{.row = json.whole("row", noValue, 0, static_cast<int>(call.rows.size()) - 1),
                         .column = json.whole("column", noValue, 0, call.columns - 1),
                         .ids = json.wholes("ids", 0, vocabulary - 1)};
    const std::span<const Json> logits = elementsOf(json, "logits", maxLikeliestTokens);
    if (logits.size() != entry.ids.size()) {
        json.refuse("logits", "a number for each id");
    }
    entry.logits.reserve(logits.size());
    for (const Json& logit : logits) {
        entry.logits.push_back(recordedFloat(json, "logits", &logit));
    }
    if (!std::ranges::is_sorted(entry.logits, std::greater())) {
        json.refuse("logits", "the largest first");
    }
    if (!logits.empty()) {
        entry.logSumExp = recordedFloat(json, "logsumexp", json.find("logsumexp"));
        entry.entropy = recordedFloat(json, "entropy", json.find("entropy"));
    }
    return entry;
}

void addRecordedResult(const JsonSection& record, RecordedCall& call) {
    if (call.result) {
        record.refuse("call", "a call that has not returned yet");
    }
    RecordedResult result{.seconds = record.number("seconds", 0, 0, 1e9),
                          .vocabulary = record.whole("vocabulary", 0, 0, maxRecordedCount),
                          .cache = recordedCacheOf(record)};
    for (const JsonSection& json : record.sections("logits", call.rows.size() * call.columns)) {
        result.logits.push_back(readRecordedLogits(json, call, result.vocabulary));
    }
    const auto placeOf = [](const RecordedLogits& entry) { return std::tuple(entry.row, entry.column); };
    std::ranges::sort(result.logits, {}, placeOf);
    if (std::ranges::adjacent_find(result.logits, {}, placeOf) != result.logits.end()) {
        record.refuse("logits", "at most one entry for a row and a column");
    }
    call.result = std::move(result);
}

void addRecordedProcessor(const JsonSection& record, RecordedCall& call) {
    RecordedProcessor processor{.name = harmlessTextOf(record, "name"),
                                .shape = recordedShapeOf(record),
                                .allowed = record.wholes("allowed", 0, highestWhole)};
    // A processor that returns another number of rows is the script's mistake, which its shape shows.
    if (processor.allowed.size() != call.rows.size()) {
        processor.allowed.clear();
    }
    call.processors.push_back(std::move(processor));
}

void addRecordedChoice(const JsonSection& record, RecordedCall& call) {
    std::vector<TokenId> chosen = clampedWholes(record, "tokens", record.find("tokens"), maxRowsOfCall);
    // A way of decoding that repeats or drops rows between its calls chooses for rows that are not this call's.
    if (chosen.size() == call.rows.size()) {
        call.chosen = std::move(chosen);
    }
}

}  // namespace

void ScriptRunBuilder::addHeader(const JsonSection& header) {
    run_.created = harmlessTextOf(header, "created");
    run_.script = harmlessTextOf(header, "script");
    run_.torchVersion = harmlessTextOf(header, "torch");
    run_.transformersVersion = harmlessTextOf(header, "transformers");
}

void ScriptRunBuilder::addRecord(const JsonSection& record) {
    const std::string type = record.text("type");
    if (type == "model") {
        addModel(record);
    } else if (type == "tokens") {
        addSpecialTokens(record, "pad", run_.tokens.pad);
        addSpecialTokens(record, "bos", run_.tokens.bos);
        addSpecialTokens(record, "eos", run_.tokens.eos);
    } else if (type == "call") {
        addCall(record);
    } else if (type == "result") {
        addRecordedResult(record, callNamedBy(record));
    } else if (type == "processor") {
        addRecordedProcessor(record, callNamedBy(record));
    } else if (type == "choice") {
        addRecordedChoice(record, callNamedBy(record));
    } else if (type == "error") {
        addError(record);
    } else if (type == "end") {
        run_.hasEnded = true;
    }
}

void ScriptRunBuilder::addModel(const JsonSection& record) {
    requireNextNumber(record, "model", run_.models.size(), maxRecordedModels);
    RecordedModel model{.className = harmlessTextOf(record, "class"),
                        .source = harmlessTextOf(record, "source"),
                        .adapter = harmlessTextOf(record, "adapter"),
                        .hasUnsavedAdapter = record.flag("unsaved_adapter", false),
                        .isAdapterMerged = record.flag("adapter_merged", false),
                        .precision = recordedPrecisionOf(record, Precision::Fp32),
                        .quantisation = harmlessTextOf(record, "quantisation"),
                        .device = harmlessTextOf(record, "device"),
                        .attention = harmlessTextOf(record, "attention"),
                        .embeddingRows = record.whole("embedding_rows", 0, 0, maxRecordedCount),
                        .config = record.section("config") ? record.find("config")->dump(-1, ' ', true) : "{}"};
    for (const JsonSection& json : record.sections("rope", maxLayers)) {
        RecordedRope& rope = model.ropes.emplace_back(RecordedRope{.name = harmlessTextOf(json, "name")});
        for (const Json& frequency : elementsOf(json, "frequencies", 4096)) {
            rope.frequencies.push_back(recordedFloat(json, "frequencies", &frequency));
        }
    }
    for (const JsonSection& json : record.sections("weights", maxRecordedWeights)) {
        if (json.find("name") == nullptr) {
            json.refuse("name", "a string");
        }
        model.weights.push_back({.name = harmlessTextOf(json, "name"),
                                 .dtype = harmlessTextOf(json, "dtype"),
                                 .shape = recordedShapeOf(json),
                                 .digest = recordedDigestOf(json)});
    }
    run_.models.push_back(std::move(model));
}

void ScriptRunBuilder::addCall(const JsonSection& record) {
    requireNextNumber(record, "call", run_.calls.size(), maxRecordedCalls);
    const int model = earlierNumber(record, "model", run_.models.size());
    RecordedCall call{.model = model,
                      .via =
                          record.text("via") == "generate" ? RecordedCall::Via::Generate : RecordedCall::Via::Forward,
                      .line = harmlessTextOf(record, "line"),
                      .precision = recordedPrecisionOf(record, run_.models[model].precision),
                      .isTraining = record.flag("training", false),
                      .givesPositions = record.flag("gives_positions", false),
                      .cache = recordedCacheOf(record),
                      .opaque = harmlessTextOf(record, "opaque")};
    readRecordedRows(record, call);
    if (rows_ += call.rows.size(); rows_ > maxRowsOfRun) {
        record.refuse("positions", fmt::format("at most {} rows in all of a recording's calls", maxRowsOfRun));
    }
    readRecordedSlot(record, call);
    readAssumedIds(record, call);
    if (const auto mask = record.section("mask")) {
        readRecordedMask(*mask, call);
    }
    if (const auto origin = record.section("origin")) {
        call.origin = readCacheOrigin(*origin, run_, call.rows.size());
    }
    const auto shared = std::make_shared<RecordedCall>(std::move(call));
    unpublished_[static_cast<int>(run_.calls.size())] = shared;
    run_.calls.push_back(shared);
}

void ScriptRunBuilder::addError(const JsonSection& record) {
    const auto stage = enumNamed<RecordedError::Stage>(errorStageNames, record.text("stage"));
    if (!stage) {
        record.refuse("stage", "forward, processor, generate or script");
    }
    if (run_.errors.size() == maxRecordedErrors) {
        record.refuse("type", fmt::format("at most {} errors in a recording", maxRecordedErrors));
    }
    const std::size_t begun = run_.calls.size();
    const int calls = record.find("call") ? earlierNumber(record, "call", begun) + 1 : static_cast<int>(begun);
    // The first two stages imply a call, which a failure before any was recorded does not have.
    const bool lacksCall = calls == 0 && *stage < RecordedError::Stage::Generate;
    run_.errors.push_back({.stage = lacksCall ? RecordedError::Stage::Script : *stage,
                           .calls = calls,
                           .processor = harmlessTextOf(record, "processor"),
                           .exception = harmlessTextOf(record, "exception"),
                           .message = harmlessTextOf(record, "message"),
                           .line = harmlessTextOf(record, "line"),
                           .spentCacheTokens = record.whole("spent_cache", 0, 0, maxRecordedCount)});
}

RecordedCall& ScriptRunBuilder::callNamedBy(const JsonSection& record) {
    const int index = earlierNumber(record, "call", run_.calls.size());
    std::shared_ptr<RecordedCall>& call = unpublished_[index];
    if (!call) {
        run_.calls[index] = call = std::make_shared<RecordedCall>(*run_.calls[index]);
    }
    return *call;
}

}  // namespace kvscope
