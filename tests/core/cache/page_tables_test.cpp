// The cache's bookkeeping, with no device.
#include "cache/page_tables.h"
#include "cache/prefix_index.h"
#include "error.h"
#include "support/test_support.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <random>

using namespace kvscope;

namespace {

constexpr int sliding = 0;
constexpr int full = 1;
constexpr int recurrent = 2;
constexpr int contextTokens = 1024;

using Ranges = std::vector<PositionRange>;
using Positions = std::vector<int>;
using Tokens = std::vector<TokenId>;

void advance(PageTables& tables, int length, int chunk = 1) {
    while (tables.length() < length) {
        const int next = std::min(length, tables.length() + chunk);
        tables.reserve(next);
        tables.commit(next);
    }
}

// Random steps, failures, rewinds and reuse on three sequences and a prefix cache. It stands in for the kernels by
// noting which text each state slot was written for, and throws at the first rule that is broken.
class StateWorkload {
public:
    StateWorkload(std::span<CacheGroup> groups, unsigned seed)
        : groups_(groups), index_(groups, contextTokens), random_(seed),
          mostCheckpoints_(groups[recurrent].checkpoints.most()) {
        for (Lane& lane : lanes_) {
            lane.tables = std::make_unique<PageTables>(groups, contextTokens);
        }
        if (seed % 5 == 0) {
            lanes_.back().tables->becomeGuest();
            mostCheckpoints_ += CheckpointBudget::guestCheckpoints;
        }
    }

    void act() {
        CacheGroup& group = groups_[recurrent];
        Lane& lane = lanes_[below(3)];
        const int length = lane.tables->length();
        switch (below(12)) {
        case 0: rewind(lane, below(length + 1)); break;
        case 1: lane.tables->addCheckpoint(below(length + 60), static_cast<CheckpointReason>(1 + below(6))); break;
        case 2:
            if (&lane != lanes_.data()) {
                lane.text = lanes_[0].text;
                lane.text.resize(lane.tables->sharePrefix(*lanes_[0].tables, below(300)));
            }
            break;
        case 3:
            index_.insert(lane.text, false, *lane.tables);
            index_.trim();
            break;
        case 4:
            group.checkpoints.startText();
            lane.text = Tokens(lanes_[below(3)].text);
            lane.tables->adopt(index_.find(lane.text, false).pages);
            lane.text.resize(lane.tables->length());
            reused += lane.text.empty() ? 0 : 1;
            break;
        case 5: below(2) == 0 ? group.checkpoints.shrink(group.pool) : index_.evict(below(2), 3) > 0; break;
        default: step();
        }
        require(group.checkpoints.count() <= mostCheckpoints_, "the budget holds");
        require(group.pool.usedCount() <= group.checkpoints.count() + 3, "no slot leaks");
        require(group.pool.size() <= mostCheckpoints_ + 2 * 3, "the budget holds during a step");
        for (const Lane& each : lanes_) {
            requireState(each.tables->state(), each.text);
        }
    }

    int reused = 0;
    int restored = 0;

private:
    struct Lane {
        std::unique_ptr<PageTables> tables;
        Tokens text;
    };

    static void require(bool holds, const char* rule) {
        if (!holds) {
            throw Error("{}", rule);
        }
    }

    int below(int limit) { return static_cast<int>(random_() % limit); }

    void requireState(PageReference slot, const Tokens& text) {
        require(text.empty() ? slot.page == noValue
                             : slot.page != noValue && written_[slot.page] == text &&
                                   groups_[recurrent].pool.generationOf(slot.page) == slot.generation,
                "the state is that of the text");
    }

    void rewind(Lane& lane, int target) {
        const Positions kept = lane.tables->checkpointPositions();
        lane.text.resize(lane.tables->rewind(target));
        const auto after = std::ranges::upper_bound(kept, target);
        require(after == kept.begin() || lane.tables->length() >= after[-1], "a rewind reaches the last checkpoint");
        restored += lane.text.empty() ? 0 : 1;
    }

    void step() {
        std::array<Tokens, 3> texts;
        for (int index = 0; index < 3; ++index) {
            Lane& lane = lanes_[index];
            if (lane.text.size() > 300) {
                rewind(lane, below(300));
            }
            texts[index] = lane.text;
            texts[index].insert(texts[index].end(), below(2) == 0 ? 1 : 1 + below(70), below(2));
            lane.tables->reserve(static_cast<int>(texts[index].size()));
        }
        for (int index = 0; index < 3; ++index) {
            write(*lanes_[index].tables, texts[index]);
        }
        for (int index = 0; index < 3; ++index) {
            Lane& lane = lanes_[index];
            requireState(lane.tables->state(), lane.text);
            if (below(5) > 0) {
                lane.text = texts[index];
                lane.tables->commit(static_cast<int>(lane.text.size()));
            } else if (below(2) == 0) {
                lane.tables->rollBack();
            } else {
                require(lane.tables->rewind(contextTokens) == std::ssize(lane.text), "a fault loses nothing");
            }
        }
    }

    void write(const PageTables& tables, const Tokens& text) {
        const auto length = static_cast<int>(text.size());
        for (int block = groups_[sliding].firstBlockInView(tables.length()); block < pagesFor(length); ++block) {
            require(tables.tableOf(sliding)[block].page != noValue, "the window is whole");
        }
        require(tables.tableOf(recurrent)[pagesFor(length) - 1].page != noValue, "the last token has a slot");
        for (int block = tables.length() / pageTokens; block < pagesFor(length); ++block) {
            if (const PageReference slot = tables.tableOf(recurrent)[block]; slot.page != noValue) {
                require(!groups_[recurrent].pool.isShared(slot) && slot != tables.state(),
                        "only fresh slots are written");
                written_[slot.page].assign(text.begin(), text.begin() + std::min(length, (block + 1) * pageTokens));
            }
        }
    }

    std::span<CacheGroup> groups_;
    PrefixIndex index_;
    std::mt19937 random_;
    int mostCheckpoints_;
    std::array<Lane, 3> lanes_;
    std::map<int, Tokens> written_;  // by slot
};

}  // namespace

class PageTablesTest : public QObject {
    Q_OBJECT

    std::vector<CacheGroup> groups_;

    void addState(int mostCheckpoints, int intervalBlocks = 1000) {
        groups_.push_back({.isRecurrent = true, .checkpoints = {mostCheckpoints, intervalBlocks}});
    }

private Q_SLOTS:
    void init() { groups_ = {{.keptTokens = 32}, {.keptTokens = 0}}; }

    void cleanup() {
        for (const CacheGroup& group : groups_) {
            QCOMPARE(group.pool.usedCount(), 0);
        }
    }

    void aSlidingLayersMemoryIsFlat() {
        PageTables tables(groups_, contextTokens);
        advance(tables, 1000);
        QCOMPARE(tables.heldPositions(sliding), (Ranges{{960, 1000}}));
        QCOMPARE(tables.heldPositions(full), (Ranges{{0, 1000}}));
        QCOMPARE(groups_[sliding].pool.size(), 3);
    }

    void aChunkKeepsItsPagesUntilItIsCommitted() {
        PageTables tables(groups_, contextTokens);
        advance(tables, 40);
        tables.reserve(200);
        QCOMPARE(tables.heldPages(sliding), 13);
        tables.commit(200);
        QCOMPARE(tables.heldPositions(sliding), (Ranges{{160, 200}}));
    }

    void aFailedStepLeavesNoTrace() {
        PageTables tables(groups_, contextTokens);
        advance(tables, 100);
        tables.reserve(300);
        QCOMPARE(tables.rewind(tables.length()), 100);
        QCOMPARE(groups_[sliding].pool.usedCount(), 3);
        QCOMPARE(groups_[full].pool.usedCount(), 7);
    }

    void theLastTokenCanAlwaysBeComputedAgain() {
        for (int length = 1; length < 100; ++length) {
            PageTables tables(groups_, contextTokens);
            advance(tables, length, 7);
            QCOMPARE(tables.rewind(length - 1), length - 1);
        }
    }

    void rewindPastTheWindowRecomputes() {
        PageTables tables(groups_, contextTokens);
        advance(tables, 200);
        QCOMPARE(tables.rewind(150), 0);
        QCOMPARE(tables.heldPages(full), 0);
    }

    void rewindStopsAtTheNearestCheckpoint() {
        PageTables tables(groups_, contextTokens);
        tables.addCheckpoint(100);
        advance(tables, 400, 50);
        QCOMPARE(tables.heldPositions(sliding), (Ranges{{48, 112}, {368, 400}}));
        QCOMPARE(tables.rewind(300), 112);
        QCOMPARE(tables.rewind(85), 85);
    }

    void checkpointsAreFewAndCanBeEvicted() {
        PageTables tables(groups_, contextTokens);
        for (int position = 96; position < 900; position += 96) {
            tables.addCheckpoint(position);
            advance(tables, position + 90);
        }
        QCOMPARE(tables.heldPositions(sliding).size(), PageTables::maxCheckpoints + 1);
        QVERIFY(tables.dropCheckpoints());
        QCOMPARE(tables.heldPositions(sliding).size(), 1U);
        QVERIFY(!tables.dropCheckpoints());
    }

    void freeingAPageAdvancesItsGeneration() {
        PagePool& pool = groups_[full].pool;
        const PageReference first = pool.allocate();
        pool.release(first);
        const PageReference second = pool.allocate();
        QCOMPARE(second.page, first.page);
        QCOMPARE(second.generation, first.generation + 1);
        pool.release(second);
    }

    void aSharedPageIsNeverWrittenAgain() {
        PageTables original(groups_, contextTokens);
        PageTables copy(groups_, contextTokens);
        advance(original, 37);
        QCOMPARE(copy.sharePrefix(original, 37), 32);
        QCOMPARE(groups_[full].pool.usedCount(), 3);
        QCOMPARE(original.rewind(20), 16);
        QCOMPARE(copy.heldPositions(full), (Ranges{{0, 32}}));
    }

    void decodingAlternatesBetweenTwoSlotsBesideTheLatestCheckpoint() {
        for (const int mostCheckpoints : {0, 8}) {
            groups_.resize(recurrent);
            addState(mostCheckpoints);
            PageTables tables(groups_, contextTokens);
            advance(tables, 1000);
            QCOMPARE(groups_[recurrent].pool.size(), mostCheckpoints > 0 ? 3 : 2);
            QCOMPARE(tables.checkpointPositions(), mostCheckpoints > 0 ? Positions{992} : Positions{});
            QCOMPARE(tables.heldPositions(sliding), (Ranges{{960, 1000}}));
        }
    }

    void aStateGoesBackOnlyToACheckpointWhichKeepsItsWindow() {
        addState(8);
        PageTables tables(groups_, contextTokens);
        tables.addCheckpoint(100);
        advance(tables, 390, 50);
        QCOMPARE(tables.checkpointPositions(), (Positions{96, 384}));
        QCOMPARE(tables.heldPositions(sliding), (Ranges{{64, 96}, {352, 390}}));
        QCOMPARE(tables.rewind(390), 390);
        QCOMPARE(tables.rewind(389), 384);
        QCOMPARE(tables.rewind(383), 96);
        QCOMPARE(tables.rewind(95), 0);
    }

    void aLongTextsCheckpointsThinOutEvenlyAndSpareTheAskedFor() {
        addState(6, 2);
        PageTables tables(groups_, contextTokens);
        tables.addCheckpoint(50);
        advance(tables, 1000, 40);
        Positions kept = tables.checkpointPositions();
        QCOMPARE(kept.size(), 6U);
        std::erase_if(kept, [](int position) { return position > 900; });  // these have not had to compete yet
        QCOMPARE(kept, (Positions{48, 256, 512, 768}));
    }

    void anOldTextsCheckpointsMakeWayButNeverForAGuest() {
        addState(2);
        PageTables old(groups_, contextTokens);
        old.addCheckpoint(16);
        old.addCheckpoint(32);
        advance(old, 40);
        for (int text = 0; text < 10; ++text) {
            groups_[recurrent].checkpoints.startText();
        }
        PageTables guest(groups_, contextTokens);
        guest.becomeGuest();
        guest.addCheckpoint(64, CheckpointReason::Fork);
        advance(guest, 100, 30);
        QCOMPARE(old.checkpointPositions(), (Positions{16, 32}));
        QCOMPARE(guest.checkpointPositions().back(), 96);
        PageTables next(groups_, contextTokens);
        advance(next, 20);
        QCOMPARE(next.checkpointPositions(), Positions{16});
        QCOMPARE(old.checkpointPositions(), Positions{32});
        QVERIFY(guest.checkpointPositions().empty());
    }

    void randomWorkloadsKeepEveryStateRightWithinTheBudget() {
        int reused = 0;
        int restored = 0;
        for (unsigned seed = 0; seed < 60; ++seed) {
            groups_.resize(recurrent);
            addState(static_cast<int>(seed % 12), 4);
            {
                StateWorkload workload(groups_, seed);
                for (int action = 0; action < 200; ++action) {
                    const std::string broken = test::errorOf([&] { workload.act(); });
                    QVERIFY2(broken == "(no error)",
                             fmt::format("seed {}, action {}: {}", seed, action, broken).c_str());
                }
                reused += workload.reused;
                restored += workload.restored;
            }
            cleanup();
        }
        QVERIFY(reused > 100 && restored > 100);
    }
};

QTEST_APPLESS_MAIN(PageTablesTest)
#include "page_tables_test.moc"
