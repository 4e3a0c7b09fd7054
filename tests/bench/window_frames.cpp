// Measures the real window's frames and memory while made-up step records stream into a long chat. Needs Linux.
// A frame is all that the window's thread does at one of 60 ticks a second: events, timers, layout and painting.
#include "chat/record_budget.h"
#include "chat/transcript_view.h"
#include "gui/made_up_engine.h"
#include "inspector/attention_map.h"
#include "inspector/cache_map.h"
#include "inspector/timeline_plot.h"
#include "main_window.h"
#include "widgets/theme.h"

#include <QApplication>
#include <QCommandLineParser>
#include <QScrollBar>
#include <QTemporaryDir>
#include <QTest>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <random>
#include <thread>

using namespace kvscope;

namespace {

using Clock = std::chrono::steady_clock;

constexpr int layerCount = 34;
constexpr double targetMilliseconds = 33;
constexpr auto frameInterval = std::chrono::microseconds(16'667);

double residentMebibytes() {
    std::ifstream status("/proc/self/status");
    std::string word;
    double kibibytes = 0;
    while (status >> word && word != "VmRSS:") {
    }
    status >> kibibytes;
    return kibibytes / 1024;
}

double millisecondsOf(const std::function<void()>& work) {
    const Clock::time_point start = Clock::now();
    work();
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void turnWheel(QWidget* widget, QPoint place, int notches, Qt::KeyboardModifiers modifiers) {
    QWheelEvent turn(place, widget->mapToGlobal(place), {}, {0, 120 * notches}, Qt::NoButton, modifiers,
                     Qt::NoScrollPhase, false);
    QApplication::sendEvent(widget, &turn);
}

class FrameBench {
public:
    using Action = std::function<void(int frame)>;

    FrameBench(int positions, int recordsPerSecond, QSize size)
        : window({}, std::unique_ptr<Backend>(&backend)), engine(window.state(), backend, layerCount, positions),
          recordsPerSecond_(recordsPerSecond) {
        window.resize(size);
        window.show();
        window.docks().bringForward("Timeline");
        if (!QTest::qWaitForWindowExposed(&window)) {
            qFatal("The window did not appear.");
        }
        QTest::qWait(200);
    }

    // Streams one answer until the context has so many positions. `begin` asks for it, and `act` is the user.
    void stream(const std::function<void()>& begin, int positions, const Action& act) {
        double milliseconds = millisecondsOf(begin);
        engine.layOut();
        for (bool hasEnded = false; !hasEnded; milliseconds = 0) {
            std::this_thread::sleep_until(lastFrame_ + frameInterval);
            const std::chrono::duration<double> waited = Clock::now() - lastFrame_;
            lastFrame_ += std::chrono::duration_cast<Clock::duration>(waited);
            for (owedRecords_ += waited.count() * recordsPerSecond_;
                 owedRecords_ >= 1 && engine.positions() < positions; --owedRecords_) {
                engine.write(std::lognormal_distribution(-7.0, 0.2)(random_));
                ++records_;
            }
            hasEnded = engine.positions() >= positions;
            if (hasEnded) {
                engine.finish();
            }
            milliseconds += millisecondsOf([&] {
                engine.deliver();
                act(static_cast<int>(frames_.size()));
                QApplication::processEvents();
                QApplication::sendPostedEvents();  // the repaints that layouts and timers have just asked for
                QApplication::sendPostedEvents(nullptr, QEvent::DeferredDelete);
            });
            frames_.push_back(milliseconds);
        }
    }

    void beginPhase() {
        frames_.clear();
        records_ = 0;
        owedRecords_ = 0;
        phaseStart_ = lastFrame_ = Clock::now();
    }

    void endPhase(const char* name) {
        const std::chrono::duration<double> took = Clock::now() - phaseStart_;
        std::ranges::sort(frames_);
        const auto late = std::ranges::count_if(frames_, [](double frame) { return frame > targetMilliseconds; });
        lateFrames += late;
        allRecords_ += records_;
        fmt::print("| {} | {} | {} | {} | {:.0f} | {} | {:.1f} | {:.1f} | {} | {:.0f} |\n", name,
                   window.state().conversation.rowCount(), engine.positions(), allRecords_, records_ / took.count(),
                   frames_.size(), frames_[frames_.size() / 2], frames_.back(), late, residentMebibytes());
        std::fflush(stdout);
    }

    test::ScriptedBackend& backend = *new test::ScriptedBackend;  // the window owns it
    MainWindow window;
    test::MadeUpEngine engine;
    std::int64_t lateFrames = 0;

private:
    int recordsPerSecond_;
    std::vector<double> frames_;
    int records_ = 0;
    int allRecords_ = 0;
    double owedRecords_ = 0;
    Clock::time_point phaseStart_;
    Clock::time_point lastFrame_;
    std::mt19937 random_;
};

// In four parts, to show how the frames and the memory grow.
void fillChat(FrameBench& bench, int answers, int positions) {
    constexpr int parts = 4;
    for (int part = 0, answer = 1; part < parts; ++part) {
        bench.beginPhase();
        for (; answer <= answers * (part + 1) / parts; ++answer) {
            bench.stream([&] { bench.engine.ask(); }, static_cast<int>(std::int64_t{positions} * answer / answers),
                         [](int) {});
        }
        bench.endPhase("live");
    }
}

// In and out again, about a point that wanders.
void zoomAndPoint(PositionView* view, int frame) {
    const QPoint place(view->width() / 4 + frame % 50, view->height() / 2);
    turnWheel(view->viewport(), place, frame / 24 % 2 == 0 ? 1 : -1, Qt::ControlModifier);
}

std::vector<HeatRow> madeUpAttention(int positions) {
    std::mt19937 random;
    std::vector<HeatRow> rows(layerCount, {.name = "L", .weights = std::vector<float>(positions)});
    for (HeatRow& row : rows) {
        std::ranges::generate(row.weights, [&random] { return std::lognormal_distribution(-12.0F, 2.0F)(random); });
    }
    return rows;
}

// Each phase writes the last answer again, up to the end of the context. The answers before it stay as branches.
void useChat(FrameBench& bench, int positions) {
    MainWindow& window = bench.window;
    const auto phase = [&](const char* name, const FrameBench::Action& act) {
        bench.beginPhase();
        bench.stream([&] { bench.engine.regenerate(); }, positions, act);
        bench.endPhase(name);
    };
    auto* plot = window.findChild<TimelinePlot*>();
    const auto placeAt = [plot](int frame) { return QPoint(80 + frame * 7 % (plot->width() - 160), 20); };
    phase("scrubbing the timeline", [&](int frame) {
        frame == 0 ? QTest::mousePress(plot, Qt::LeftButton, {}, placeAt(frame))
                   : QTest::mouseMove(plot, placeAt(frame));
    });
    QTest::mouseRelease(plot, Qt::LeftButton);
    window.state().selection.selectToken(std::nullopt);

    phase("zooming the cache", [&](int frame) { zoomAndPoint(window.findChild<CacheMap*>(), frame); });
    QTest::keyClick(window.findChild<CacheMap*>(), Qt::Key_0);
    QEvent leave(QEvent::Leave);
    QApplication::sendEvent(window.findChild<CacheMap*>()->viewport(), &leave);

    // No model runs, so the map and the chat are handed their weights: new ones twice a second.
    window.docks().bringForward("Attention");
    QApplication::processEvents();
    auto* attention = window.findChild<AttentionMap*>();
    const std::vector<HeatRow> rows = madeUpAttention(positions - positions / 8);
    phase("zooming the attention map", [&](int frame) {
        if (frame % 30 == 1) {
            const int row = frame / 30 % layerCount;
            attention->setNotice({});
            attention->setWeights(rows, row);
            window.state().highlights.set(Highlights::Source::Attention, {.weights = rows[row].weights});
        }
        zoomAndPoint(attention, frame);
    });
    window.docks().bringForward("Logits");

    auto* chat = window.findChild<TranscriptView*>("transcript");
    phase("scrolling the chat", [&](int frame) {
        QScrollBar* bar = chat->verticalScrollBar();
        frame % 20 == 0 ? bar->setValue(bar->maximum() / 11 * (frame / 20 * 7 % 11 + 1))
                        : turnWheel(chat->viewport(), {40, 40}, 2, {});
    });
}

}  // namespace

int main(int argc, char** argv) {
    const QTemporaryDir home;
    for (const char* variable : {"XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"}) {
        qputenv(variable, home.path().toUtf8());
    }
    const QApplication application(argc, argv);
    QCommandLineParser parser;
    parser.addHelpOption();
    parser.addOptions({{"positions", "The context's length.", "N", "32768"},
                       {"messages", "Questions and answers.", "N", "500"},
                       {"rate", "Step records a second.", "N", "1000"},
                       {"width", "The window's width, at 16:9.", "PIXELS", "1920"},
                       {"picture", "Saves the window at the end.", "FILE"}});
    parser.process(application);
    const int positions = parser.value("positions").toInt();
    const int answers = parser.value("messages").toInt() / 2;
    const int rate = parser.value("rate").toInt();
    const int width = parser.value("width").toInt();
    if (answers < 5 || positions / answers < 16 || rate < 1 || width < 640) {
        fmt::print(stderr, "It needs 10 messages or more, 8 positions for each, a rate above 0 and a width of 640.\n");
        return 2;
    }

    applyTheme(ThemeChoice::Light);
    FrameBench bench(positions, rate, {width, width * 9 / 16});
    fmt::print("{} layers in a window of {}x{}. It starts with {:.0f} MiB, and step records have {} MiB.\n\n",
               layerCount, bench.window.width(), bench.window.height(), residentMebibytes(), recordBudgetBytes >> 20);
    fmt::print("| Phase | Messages | Positions | Records | a second | Frames | Median, ms | Worst, ms | Over {} ms | "
               "Resident, MiB |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|\n",
               targetMilliseconds);
    fillChat(bench, answers - 1, positions - positions / 8);
    bench.beginPhase();
    bench.stream([&] { bench.engine.ask(); }, positions, [](int) {});
    bench.endPhase("live, one long answer");
    useChat(bench, positions);
    if (parser.isSet("picture")) {
        bench.window.grab().save(parser.value("picture"));
    }
    return bench.lateFrames == 0 ? 0 : 3;
}
