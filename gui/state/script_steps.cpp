#include "state/script_steps.h"

#include "common/wording.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace kvscope {
namespace {

constexpr int longestSpelling = 128;

ScriptStep scriptStepAt(const RunPlace& place) {
    return {.call = place.call, .row = place.row, .column = place.column};
}

bool readsFromTheStart(const RecordedCall& call) {
    return call.firstSlot == 0 && !call.origin;
}

// Beams differ at their ends, so the comparison starts there.
bool extendsRow(const RecordedRow& row, const RecordedRow& earlier) {
    return !earlier.ids.empty() && row.ids.size() > earlier.ids.size() &&
           std::equal(earlier.ids.rbegin(), earlier.ids.rend(), row.ids.rend() - std::ssize(earlier.ids));
}

}  // namespace

ScriptSteps::ScriptSteps(SharedScriptRun run, SharedExplanation explanation)
    : run_(std::move(run)), explanation_(std::move(explanation)), links_(run_->calls.size()),
      worst_(run_->calls.size()) {
    for (int index = 0; index < callCount(); ++index) {
        linkToEarlierCall(index);
    }
    findTexts();
    if (!explanation_) {
        return;
    }
    for (const ComparedLogits& compared : explanation_->compared) {
        if (compared.place.call < callCount()) {
            const ComparedLogits*& worst = worst_[compared.place.call];
            if (worst == nullptr || compared.distance * worst->tolerance > worst->distance * compared.tolerance) {
                worst = &compared;
            }
        }
    }
}

void ScriptSteps::linkToEarlierCall(int index) {
    const RecordedCall& later = call(index);
    std::vector<Link>& links = links_[index];
    links.resize(later.rows.size());
    if (later.origin) {
        for (std::size_t row = 0; row < links.size(); ++row) {
            links[row].previous = {later.origin->call, later.origin->rows[row]};
        }
        return;
    }
    int earlier = index - 1;
    while (earlier > std::max(0, index - mostInterleavedCalls) && call(earlier).model != later.model) {
        --earlier;
    }
    if (earlier < 0 || call(earlier).model != later.model || !readsFromTheStart(later) ||
        !readsFromTheStart(call(earlier)) || call(earlier).columns >= later.columns) {
        return;
    }
    constexpr int mostBeams = 64;  // a row is looked for only this far from its own place
    const std::vector<RecordedRow>& rows = call(earlier).rows;
    for (int row = 0; row < std::ssize(links); ++row) {
        for (int tried = 0; tried < 2 * mostBeams && links[row].previous.call == noValue; ++tried) {
            const int other = row + (tried % 2 == 0 ? tried / 2 : -(tried + 1) / 2);
            if (other >= 0 && other < std::ssize(rows) && extendsRow(later.rows[row], rows[other])) {
                links[row].previous = {earlier, other};
            }
        }
    }
}

// The calls are visited from the last, so that each row hands its end on to the row that it continues.
void ScriptSteps::findTexts() {
    std::vector<bool> isContinuedWhole(links_.size());
    for (int index = callCount() - 1; index >= 0; --index) {
        const RecordedCall& later = call(index);
        for (int row = static_cast<int>(later.rows.size()) - 1; row >= 0; --row) {
            Link& link = links_[index][row];
            if (link.end.call == noValue) {
                link.end = {index, row};
                link.next = row < std::ssize(later.chosen) && !isContinuedWhole[index] ? later.chosen[row] : noValue;
                if (!isContinuedWhole[index]) {
                    texts_.push_back(link.end);
                }
            }
            if (link.previous.call == noValue) {
                continue;
            }
            const RecordedCall& earlier = call(link.previous.call);
            if (later.rows.size() >= earlier.rows.size()) {  // a batch that shrinks leaves finished rows behind
                isContinuedWhole[link.previous.call] = true;
            }
            if (Link& before = links_[link.previous.call][link.previous.row]; before.end.call <= link.end.call) {
                const int column = earlier.firstSlot + earlier.columns - later.firstSlot;
                const std::vector<TokenId>& ids = later.rows[row].ids;
                before.end = link.end;
                before.next = column >= 0 && column < std::ssize(ids) ? ids[column] : noValue;
            }
        }
    }
    std::ranges::reverse(texts_);
}

bool ScriptSteps::hasFailed(int index) const {
    return !call(index).result && (index + 1 < callCount() || run_->hasEnded ||
                                   (!run_->errors.empty() && run_->errors.back().calls == callCount()));
}

ScriptStep ScriptSteps::lastStepOf(int index, int row) const {
    return {.call = index,
            .row = std::min(row, static_cast<int>(call(index).rows.size()) - 1),
            .column = call(index).columns - 1};
}

std::optional<ScriptStep> ScriptSteps::badStep() const {
    if (!explanation_ || !explanation_->diagnosis || !explanation_->diagnosis->place) {
        return std::nullopt;
    }
    const RunPlace& place = *explanation_->diagnosis->place;
    const bool isThere = place.call >= 0 && place.call < callCount() && place.row >= 0 &&
                         place.row < std::ssize(call(place.call).rows) && place.column >= 0 &&
                         place.column < call(place.call).columns;
    return isThere ? std::optional(scriptStepAt(place)) : std::nullopt;
}

std::optional<ScriptStep> ScriptSteps::newestStep() const {
    if (callCount() == 0) {
        return std::nullopt;
    }
    const int last = callCount() - 1;
    const bool isUnderWay = !call(last).result && !hasFailed(last);
    return lastStepOf(isUnderWay && last > 0 ? last - 1 : last, std::numeric_limits<int>::max());
}

CallRow ScriptSteps::startOf(CallRow row) const {
    while (linkOf(row).previous.call != noValue) {
        row = linkOf(row).previous;
    }
    return row;
}

ScriptStep ScriptSteps::firstFeedOf(ScriptStep step) const {
    while (readsFromTheStart(call(step.call)) && logitsAt(step) == nullptr) {
        const CallRow previous = linkOf({step.call, step.row}).previous;
        if (previous.call == noValue || call(previous.call).columns <= step.column) {
            break;
        }
        step = {.call = previous.call, .row = previous.row, .column = step.column};
    }
    return step;
}

TokenId ScriptSteps::nextOf(ScriptStep step) const {
    if (step.column + 1 == call(step.call).columns) {
        return linkOf({step.call, step.row}).next;
    }
    const std::vector<TokenId>& ids = call(step.call).rows[step.row].ids;
    return ids.empty() ? noValue : ids[step.column + 1];
}

std::string ScriptSteps::labelOf(TokenId id) const {
    if (explanation_) {
        if (const auto found = explanation_->spellings.find(id); found != explanation_->spellings.end()) {
            return shortened(found->second.label, longestSpelling).toStdString();
        }
    }
    return id == noValue ? "#?" : '#' + std::to_string(id);
}

std::string ScriptSteps::pieceOf(TokenId id) const {
    if (!explanation_ || !explanation_->spellings.contains(id)) {
        return ' ' + labelOf(id);
    }
    const std::string& piece = explanation_->spellings.at(id).piece;
    return piece.empty() ? labelOf(id) : shortened(piece, longestSpelling).toStdString();
}

const RecordedLogits* ScriptSteps::logitsAt(ScriptStep step) const {
    return recordedLogitsAt(call(step.call), step.row, step.column);
}

const ComparedLogits* ScriptSteps::comparedAt(ScriptStep step) const {
    if (!explanation_) {
        return nullptr;
    }
    const auto stepOf = [](const ComparedLogits& compared) { return scriptStepAt(compared.place); };
    const auto found = std::ranges::lower_bound(explanation_->compared, step, {}, stepOf);
    return found != explanation_->compared.end() && stepOf(*found) == step ? &*found : nullptr;
}

const ComparedLogits* ScriptSteps::worstOf(int index) const {
    return worst_[index];
}

GeneratedToken ScriptSteps::predictionAt(ScriptStep step, TokenId next, int count) const {
    constexpr float unknown = std::numeric_limits<float>::quiet_NaN();
    GeneratedToken token{.chosen = {.id = next, .label = labelOf(next), .logit = unknown, .probability = unknown},
                         .entropy = unknown};
    const RecordedLogits* logits = logitsAt(step);
    for (int rank = 0; logits != nullptr && rank < std::ssize(logits->ids); ++rank) {
        const TokenId id = logits->ids[rank];
        token.entropy = logits->entropy;
        if (rank >= count && id != next) {
            continue;
        }
        const ScoredToken scored{.id = id,
                                 .label = labelOf(id),
                                 .logit = logits->logits[rank],
                                 .probability = std::min(1.0F, std::exp(logits->logits[rank] - logits->logSumExp))};
        if (rank < count) {
            token.top.push_back(scored);
        }
        if (id == next) {
            token.chosen = scored;
        }
    }
    return token;
}

const RecordedCache* ScriptSteps::cacheOf(int index) const {
    const RecordedCall& made = call(index);
    const std::optional<RecordedCache>& cache = made.result && made.result->cache ? made.result->cache : made.cache;
    return cache ? &*cache : nullptr;
}

SharedStepRecord ScriptSteps::cacheRecordOf(int index) const {
    const RecordedCache* cache = cacheOf(index);
    if (cache == nullptr) {
        return nullptr;
    }
    int filler = index;  // the call that began to fill this cache
    while (call(filler).origin) {
        filler = call(filler).origin->call;
    }
    StepRecord record{.position = noValue,
                      .fedTokens = call(index).columns,
                      .promptTokens = slotCountOf(filler),
                      .cachedTokens = call(filler).firstSlot};
    for (const RecordedLayer& layer : cache->layers) {
        record.position = std::max(record.position, layer.length - 1);
        record.layers.push_back({.windowTokens = layer.windowTokens,
                                 .first = layer.windowTokens > 0 ? std::max(0, layer.length - layer.windowTokens) : 0,
                                 .last = layer.length - 1,
                                 .slots = std::max(0, layer.capacity)});
    }
    return std::make_shared<const StepRecord>(std::move(record));
}

std::optional<CacheMark> ScriptSteps::cacheMarkOf(int index) const {
    const RecordedCall& made = call(index);
    if (const std::optional<int> layer = overflowingLayerOf(made)) {
        const int capacity = made.cache->layers[*layer].capacity;
        return CacheMark{.layer = layer, .position = std::max(capacity, made.firstSlot), .isSlot = true};
    }
    if (const std::optional<ScriptStep> bad = badStep(); bad && bad->call == index) {
        const Diagnosis& diagnosis = *explanation_->diagnosis;
        if (diagnosis.cause == Cause::CacheOverflow || diagnosis.cause == Cause::CacheNotFilled) {
            return CacheMark{.layer = diagnosis.layer, .position = slotOf(*bad), .isSlot = true};
        }
    }
    return std::nullopt;
}

}  // namespace kvscope
