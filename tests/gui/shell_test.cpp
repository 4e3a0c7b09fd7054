// Uses what is round the panels: menus, keys, the layout, what is remembered, the themes and the tour.
#include "gui/window_driver.h"
#include "hub/hub.h"
#include "inspector/cache_map.h"
#include "library/library.h"
#include "shell/desktop_theme.h"
#include "startup.h"

#include <QAccessible>
#include <QDBusConnection>
#include <QDBusMessage>
#include <QDBusVariant>
#include <QDBusVirtualObject>
#include <QDockWidget>
#include <QMenuBar>
#include <QProcess>
#include <QSettings>
#include <QShortcut>
#include <QStandardPaths>
#include <QTabBar>
#include <QTableView>
#include <QTreeWidget>

#include <cmath>

using namespace kvscope;
using namespace kvscope::test;

namespace {

const OptionText oneThread{{"device", "cpu"}, {"threads", "1"}};

// One run of the program, as main() starts it.
struct Run : Driver {
    explicit Run(const Preferences& preferences, const StartRequest& request = {})
        : Run(preferences, planStart(request, preferences)) {}

    Run(const Preferences& preferences, const StartPlan& plan) : Driver(plan.engine) {
        startWindow(window, plan, preferences);
    }
};

void press(const QString& keys) {
    QTest::keySequence(QApplication::focusWidget(), QKeySequence(keys));
}

bool isInView(const Driver& user, const QString& panel) {
    return user.find<QDockWidget>(panel)->titleBarWidget()->isVisible();
}

QString focusedPanel(const Driver& user) {
    for (const QDockWidget* dock : user.window.findChildren<QDockWidget*>()) {
        if (dock->isAncestorOf(QApplication::focusWidget())) {
            return dock->objectName();
        }
    }
    return user.window.centralWidget()->isAncestorOf(QApplication::focusWidget()) ? "Chat" : "";
}

QStringList panelsOf(const Driver& user) {
    QStringList titles;
    for (const QDockWidget* dock : user.window.findChildren<QDockWidget*>()) {
        if (user.find<QAction>("show" + dock->objectName().remove(' '))->isVisible()) {
            titles << dock->objectName();
        }
    }
    titles.sort();
    return titles;
}

QStringList repeatsIn(const QStringList& keys) {
    QStringList repeats;
    std::ranges::copy_if(keys, std::back_inserter(repeats), [&](const QString& key) { return keys.count(key) > 1; });
    return repeats;
}

// Each key that a window's actions, shortcuts and buttons claim, once for each claim. Of those that only their own
// widget hears, several may share a key.
QStringList claimedKeys(const QWidget& window) {
    QStringList everywhere;
    QSet<QString> local;
    const auto claim = [&](const QList<QKeySequence>& keys, Qt::ShortcutContext context) {
        for (const QKeySequence& key : keys) {
            if (context == Qt::WidgetShortcut || context == Qt::WidgetWithChildrenShortcut) {
                local << key.toString();
            } else if (!key.isEmpty()) {
                everywhere << key.toString();
            }
        }
    };
    for (const QAction* action : window.findChildren<QAction*>()) {
        claim(action->shortcuts(), action->shortcutContext());
    }
    for (const QShortcut* shortcut : window.findChildren<QShortcut*>()) {
        claim(shortcut->keys(), shortcut->context());
    }
    for (const QAbstractButton* button : window.findChildren<QAbstractButton*>()) {
        claim({button->shortcut()}, Qt::WindowShortcut);
    }
    for (const QAction* title : window.findChild<QMenuBar*>()->actions()) {
        claim({QKeySequence::mnemonic(title->text())}, Qt::WindowShortcut);
    }
    return everywhere + local.values();
}

// Those that take the focus or a click, apart from the parts of Qt's own widgets.
QStringList namelessControls(const QWidget& window) {
    QStringList nameless;
    for (QWidget* widget : window.findChildren<QWidget*>()) {
        const bool isControl = (widget->focusPolicy() & Qt::TabFocus) != 0 || widget->inherits("QAbstractButton");
        if (isControl && widget->isVisible() && widget->focusProxy() == nullptr &&
            !widget->objectName().startsWith("qt_") && !widget->parent()->inherits("QLineEdit") &&
            widget->accessibleName().isEmpty() &&
            (!widget->inherits("QAbstractButton") ||
             QAccessible::queryAccessibleInterface(widget)->text(QAccessible::Name).isEmpty())) {
            nameless << QString("%1 “%2” in “%3”")
                            .arg(widget->metaObject()->className(), widget->objectName(),
                                 widget->parent()->objectName());
        }
    }
    return nameless;
}

bool isDarkNow() {
    return theme().window.lightness() < 128;
}

// The desktop portal's settings, on a bus of the test's own.
class FakePortal : public QDBusVirtualObject {
public:
    explicit FakePortal(const QString& address) : bus_(QDBusConnection::connectToBus(address, "portal")) {
        bus_.registerVirtualObject(path, this);
        bus_.registerService("org.freedesktop.portal.Desktop");
    }
    ~FakePortal() override { QDBusConnection::disconnectFromBus("portal"); }

    QString introspect(const QString& /*path*/) const override { return {}; }

    bool handleMessage(const QDBusMessage& message, const QDBusConnection& bus) override {
        const QDBusVariant dark(1U);
        return bus.send(message.createReply(QVariant::fromValue(QDBusVariant(QVariant::fromValue(dark)))));
    }

    void change(uint scheme) const {
        bus_.send(QDBusMessage::createSignal(path, "org.freedesktop.portal.Settings", "SettingChanged")
                  << QString("org.freedesktop.appearance") << QString("color-scheme")
                  << QVariant::fromValue(QDBusVariant(scheme)));
    }

private:
    static constexpr const char* path = "/org/freedesktop/portal/desktop";
    QDBusConnection bus_;
};

}  // namespace

class ShellTest : public QObject {
    Q_OBJECT

    std::optional<ScratchFolder> home_;

    std::filesystem::path settingsFile() const { return home_->path() / "kvscope.ini"; }
    Preferences preferences() const { return Preferences(pathText(settingsFile())); }

    static bool answerSomething(const Driver& user) {
        user.fixAnswerLength(8);
        return user.open(fixtureModel("gemma3")) && user.ask("Hello");
    }

private Q_SLOTS:
    void initTestCase() {
        hideOffscreenWarnings();
        applyTheme(ThemeChoice::Light);
        qputenv("HF_HUB_OFFLINE", "1");
    }

    void init() {
        home_.emplace();
        for (const char* name : {"HOME", "HF_HOME", "HF_HUB_CACHE"}) {
            qputenv(name, pathText(home_->path()).toUtf8());
        }
    }

    void noKeyIsAmbiguous() {
        Driver user;
        user.state.settings.setAnswerCount(3);
        QVERIFY(answerSomething(user));
        const QStringList keys = claimedKeys(user.window);
        for (const char* key : {"Ctrl+N", "Ctrl+R", "Ctrl+L", "Ctrl+Shift+O", "Ctrl+O", "Ctrl+G", "Ctrl+,", "Ctrl+J",
                                "Ctrl+Q", "Esc", "Ctrl+3", "Alt+3", "Alt+F", "F1", "F6"}) {
            QVERIFY2(keys.contains(key), key);
        }
        QCOMPARE(repeatsIn(keys).join(' '), "");

        for (const QAction* title : user.window.menuBar()->actions()) {
            QStringList mnemonics;
            for (const QAction* entry : title->menu()->actions()) {
                if (!entry->isSeparator()) {
                    mnemonics << QKeySequence::mnemonic(entry->text()).toString();
                    QVERIFY2(!mnemonics.back().isEmpty(), qPrintable(entry->text()));
                }
            }
            QCOMPARE(title->text() + repeatsIn(mnemonics).join(' '), title->text());
        }
    }

    void commandsFollowWhatIsPossible() {
        Driver user;
        press("Alt+Left");
        QVERIFY(!user.state.selection.selectedToken());
        press("Alt+I");
        QVERIFY(eventually([&] { return user.find<QMenu>("inspectMenu")->isVisible(); }));
        QVERIFY(!user.find<QAction>("selectPrevious")->isEnabled());
        user.find<QMenu>("inspectMenu")->close();
        user.window.activateWindow();
        QVERIFY(QTest::qWaitForWindowActive(&user.window, patienceMilliseconds));
        QVERIFY(answerSomething(user));
        user.composer()->setFocus();
        press("Alt+Left");
        QCOMPARE(user.label("inspecting"), "Token 7 of 8");
        press("Esc");
        QVERIFY(!user.state.selection.selectedToken());

        QTest::keyClicks(user.composer(), "twice");
        for (const char* entry : {"selectAllText", "cutText", "pasteText", "pasteText"}) {
            user.choose("edit", entry);
        }
        QCOMPARE(user.composer()->toPlainText(), "twicetwice");
    }

    void helpListsTheShortcutsAndTheVersion() {
        const Driver user;
        press("F1");
        const auto* list = user.find<QTreeWidget>("shortcutList");
        for (const char* key : {"Ctrl+N", "Ctrl+R", "Ctrl+,", "Shift+Enter", "F6"}) {
            QVERIFY2(list->findItems(key, Qt::MatchRecursive, 1).size() == 1, key);
        }
        user.click("closeHelp");
        user.choose("help", "showAbout");
        VERIFY_CONTAINS(user.label("version"), KVSCOPE_VERSION);
    }

    void everyControlHasAnAccessibleName() {
        const Driver user;
        QCOMPARE(namelessControls(user.window).join('\n'), "");
        QVERIFY(answerSomething(user));
        user.choose("lab", "nan");
        QVERIFY(user.settle());
        user.click("backToChat");
        user.click("constraintToggle");
        for (const QString& panel : panelsOf(user)) {
            user.showPanel(panel);
            QCOMPARE(namelessControls(user.window).join('\n'), "");
        }
        user.choose("model", "showLibrary");
        user.choose("diagnose", "compareLogits");
        QCOMPARE(namelessControls(user.window).join('\n'), "");
    }

    void theKeyboardReachesEveryPanelInView() {
        const Driver user;
        QVERIFY(answerSomething(user));
        QStringList inView = panelsOf(user);
        inView.removeIf([&](const QString& panel) { return !isInView(user, panel); });
        QCOMPARE(inView.size(), 4);
        QStringList visited;
        for (press("F6"); focusedPanel(user) != "Chat" && visited.size() < 9; press("F6")) {
            visited << focusedPanel(user);
        }
        QVERIFY(user.composer()->hasFocus());
        press("Shift+F6");
        QCOMPARE(focusedPanel(user), visited.back());
        visited.sort();
        QCOMPARE(visited, inView);

        user.composer()->setFocus();
        QSet<QWidget*> stops;
        for (press("Tab"); !user.composer()->hasFocus(); press("Tab")) {
            QWidget* stop = QApplication::focusWidget();
            QVERIFY2(!stops.contains(stop), qPrintable(stop->objectName() + " keeps the focus"));
            QVERIFY2(user.window.rect().contains(stop->mapTo(&user.window, stop->rect().center())) &&
                         !stop->size().isEmpty(),
                     qPrintable(stop->objectName() + " is out of sight"));
            stops << stop;
            if (stop->objectName() == "transcript") {
                QVERIFY(stop->findChild<QWidget*>("ring")->isVisible());
            }
        }
        QVERIFY(stops.contains(user.find<QWidget>("transcript")) && stops.contains(user.find<QWidget>("model")));
    }

    void everyPanelFitsASmallScreenAndHidesBehindATab() {
        const Driver user;
        QVERIFY(answerSomething(user));
        user.choose("lab", "nan");
        QVERIFY(user.settle());
        user.click("backToChat");
        for (const QString& panel : panelsOf(user)) {
            user.showPanel(panel);
            QCoreApplication::processEvents();
            QCOMPARE(user.window.size(), QSize(1280, 720));
            QVERIFY2(user.window.centralWidget()->width() >= 480 && user.window.centralWidget()->height() >= 340,
                     qPrintable(panel));

            auto* tabs = user.find<QDockWidget>(panel)->findChild<QTabBar*>("dockTabs");
            QCOMPARE(tabs->tabText(tabs->currentIndex()), panel);
            if (const int other = (tabs->currentIndex() + 1) % tabs->count(); tabs->count() > 1) {
                const QString neighbour = tabs->tabText(other);
                QTest::mouseClick(tabs, Qt::LeftButton, {}, tabs->tabRect(other).center());
                QVERIFY2(isInView(user, neighbour) && !isInView(user, panel), qPrintable(panel));
            }
        }
    }

    void aPanelIsHiddenWhileItIsBehindATab() {
        Driver user;
        auto* panel = new QLineEdit;
        user.window.docks().add("&Probe", "F12", Place::LowerRight, panel);
        user.choose("view", "resetLayout");
        QVERIFY(!panel->isVisible() && isInView(user, "Logits"));
        press("F12");
        QVERIFY(panel->isVisible() && panel->hasFocus() && !isInView(user, "Logits"));
        user.find<QDockWidget>("Probe")->findChild<QTabBar*>()->setFocus();
        press("Left");
        QVERIFY(!panel->isVisible() && !focusedPanel(user).isEmpty());
        press("Right");
        QVERIFY(panel->isVisible() && focusedPanel(user) == "Probe");

        const QByteArray layout = user.window.docks().save();
        press("F12");
        QVERIFY(!panel->isVisible() && user.composer()->hasFocus());
        QVERIFY(user.window.docks().restore(layout));
        QVERIFY(eventually([&] { return panel->isVisible() && !isInView(user, "Logits"); }));
        QVERIFY(!Driver().window.docks().restore(layout));  // it has other panels
    }

    void theExpertsPanelIsThereOnlyForAModelWithExperts() {
        Driver user;
        const auto tabs = [&user] {
            return user.find<QDockWidget>("Logits")->findChild<QTabBar*>("dockTabs")->count();
        };
        const QByteArray without = user.window.docks().save();
        QVERIFY(!panelsOf(user).contains("Experts") && tabs() == 3);
        QVERIFY(user.open(fixtureModel("gpt_oss")));
        QVERIFY(panelsOf(user).contains("Experts") && tabs() == 4 && isInView(user, "Logits"));
        QVERIFY(user.window.docks().restore(without));
        QVERIFY(eventually([&] { return tabs() == 4 && isInView(user, "Logits"); }));
        press("Ctrl+Shift+X");
        QVERIFY(isInView(user, "Experts"));

        const QByteArray with = user.window.docks().save();
        QVERIFY(user.open(fixtureModel("llama")));
        QVERIFY(eventually([&] { return !isInView(user, "Experts") && tabs() == 3; }));
        QVERIFY(user.window.docks().restore(with));
        user.choose("view", "resetLayout");
        QVERIFY(user.find<QDockWidget>("Experts")->isHidden() && tabs() == 3);
    }

    void theLayoutAndTheThemeAreRememberedUntilReset() {
        int usualWidth = 0;
        {
            Run first(preferences());
            usualWidth = first.find<QDockWidget>("KV cache")->width();
            first.window.resizeDocks({first.find<QDockWidget>("KV cache")}, {usualWidth + 40}, Qt::Horizontal);
            first.window.addDockWidget(Qt::LeftDockWidgetArea, first.find<QDockWidget>("Logits"));
            press("Ctrl+Shift+K");
            first.choose("theme", "darkTheme");
            QVERIFY(isDarkNow());
            first.window.resize(1280, 700);
            first.window.close();
        }
        QVERIFY(preferences().theme() == ThemeChoice::Dark);
        applyTheme(ThemeChoice::Light);

        Run second(preferences());
        QCOMPARE(second.window.height(), 700);
        QCOMPARE(second.window.dockWidgetArea(second.find<QDockWidget>("Logits")), Qt::LeftDockWidgetArea);
        QVERIFY(!isInView(second, "KV cache"));
        second.window.resize(1280, 720);
        second.choose("view", "resetLayout");
        QCOMPARE(second.window.dockWidgetArea(second.find<QDockWidget>("Logits")), Qt::RightDockWidgetArea);
        QVERIFY(isInView(second, "KV cache") && isInView(second, "Logits"));
        QVERIFY(eventually([&] { return second.find<QDockWidget>("KV cache")->width() == usualWidth; }));
    }

    void theLastModelComesBackWithItsAdapterAndSettings() {
        const QString adapter = fixtureModel("adapters/llama");
        {
            const Run first(
                preferences(),
                {.model = fixtureModel("llama"),
                 .engine = {{"device", "cpu"}, {"lora", adapter.toStdString()}, {"threads", "1"}, {"ctx", "200"}}});
            QVERIFY(first.settle() && first.state.model.summary());
            QVERIFY(!first.open(fixtureModel("no-such-model")));
        }
        {
            const Run second(preferences());
            QVERIFY(second.settle() && second.state.model.adapter());
            QCOMPARE(second.state.model.currentChoice().source, fixtureModel("llama"));
            QCOMPARE(second.state.model.summary()->contextTokens, 200);
        }
        const StartPlan withFlag = planStart({.engine = {{"ctx", "99"}}}, preferences());
        QVERIFY(withFlag.reasonToWait.isEmpty() && withFlag.engine.threads == 1 && withFlag.engine.contextTokens == 99);
        const StartPlan named = planStart({.model = "other"}, preferences());
        QVERIFY(named.model == "other" && named.engine.contextTokens == 0 && named.engine.adapter.empty());
        QVERIFY(planStart({.hasCapture = true}, preferences()).model.isEmpty());
    }

    void aRemoteEngineShowsWhatItTellsAndIsNotRemembered() {
        preferences().setLastModel({fixtureModel("llama"), {.contextTokens = 200}, true});
        const StartPlan plan = planStart({.isRemote = true}, preferences());
        Driver user(plan.engine, {}, true);
        const auto answerWith = [&user](const Event::Content& result) {
            user.deliver(result);
            user.deliver(RequestEnded{});
        };
        user.backend.takeOver();
        const int earlierRequests = user.backend.requestCount();
        QWidget* cacheView = user.find<QTableView>("remoteMetrics")->parentWidget();
        cacheView->hide();
        cacheView->show();
        QTRY_COMPARE(user.backend.requestCount(), earlierRequests + 1);
        cacheView->hide();
        answerWith(EngineMetrics{{{"vllm:kv_cache_usage_perc", 0.25}}});
        QCOMPARE(user.find<QTableView>("remoteMetrics")->model()->index(0, 1).data(), "0.25");

        startWindow(user.window, plan, preferences());
        QCOMPARE(user.backend.newestCommand<LoadModel>().options.contextTokens, 0);
        answerWith(ModelLoaded{{.name = "far", .source = "far", .remoteAddress = "http://far.example"}});
        user.state.chat.send("Hello", false);
        const ScoredToken token{.id = noValue, .label = "Hi", .logit = NAN, .probability = 0.5F};
        user.deliver(std::make_shared<const StepRecord>(
            StepRecord{.position = noValue,
                       .promptTokens = noValue,
                       .cachedTokens = noValue,
                       .generated = GeneratedToken{.chosen = token, .entropy = NAN, .top = {token}, .text = "Hi"}}));
        QCOMPARE(user.label("logitsSummary"), "chose “Hi”");
        QVERIFY(!user.find<QPushButton>("pause")->isEnabled());
        answerWith(
            Answer{.text = "Hi", .promptTokens = 8, .cachedTokens = 6, .finish = Finish::Error, .error = "Cut."});
        QCOMPARE(user.label("remoteReuse"), "6 of 8 prompt tokens came from the cache.");
        QVERIFY(user.state.stream.canStart() && !user.state.model.needsReload() && !user.state.steering.canContinue(1));
        QCOMPARE(preferences().lastModel().source, fixtureModel("llama"));
        QCOMPARE(preferences().lastModel().engine.contextTokens, 200);
    }

    void aGpuWithoutCublasSaysWhatItWouldAddAndRemembersItsFolder() {
        const QString cublas = qEnvironmentVariable("KVSCOPE_TEST_CUBLAS");
        if (cublas.isEmpty()) {
            QSKIP("It needs an emulated GPU that finds no cuBLAS, which gui_shell_test_emulated has.");
        }
        const StartRequest request{.model = fixtureModel("llama"), .engine = {{"device", "cuda"}, {"ctx", "128"}}};
        const auto adviceOf = [](Run& user) { return user.window.deviceAdvice().message().toStdString(); };
        {
            Run first(preferences(), request);
            QVERIFY(first.settle() && first.state.model.summary());
            VERIFY_CONTAINS(adviceOf(first), "cuBLAS was not found. The GPU works without");
            first.click("stopDeviceAdvice");
        }
        {
            Run second(preferences(), request);
            QVERIFY(second.settle());
            QCOMPARE(adviceOf(second), "");
            second.set("cublasFolder", "/nowhere");
            second.click("applyEngine");
            QVERIFY(second.settle());
            VERIFY_CONTAINS(adviceOf(second), "/nowhere has no libcublas.so.13");
            second.set("cublasFolder", cublas);
            second.click("applyEngine");
            QVERIFY(second.settle());
            QCOMPARE(adviceOf(second), "");
            VERIFY_CONTAINS(second.state.model.summary()->deviceDetail, ", cuBLAS");
        }
        QCOMPARE(pathText(planStart({.model = "other"}, preferences()).engine.cublasFolder), cublas);
        QCOMPARE(pathText(planStart({}, preferences()).engine.cublasFolder), cublas);
        QCOMPARE(pathText(planStart({.engine = {{"cublas", "given"}}}, preferences()).engine.cublasFolder), "given");
    }

    void aModelThatFailedOrCrashedIsOnlyOffered() {
        const ScratchFolder model;
        model.write("config.json", "{");
        preferences().setLastModel({pathText(model.path()), parseOptions(oneThread).engine, true});
        {
            const Run failing(preferences());
            QVERIFY(failing.settle() && !failing.banner("loadFailure").empty());
        }
        const Run next(preferences());
        QVERIFY(next.isIdle());
        VERIFY_CONTAINS(next.banner("lastModel"), "did not finish loading");
        std::filesystem::remove(model.path() / "config.json");
        model.copyFrom(fixturePath("models/llama"));
        next.click("loadLastModel");
        QVERIFY(next.settle() && next.state.model.summary() && next.banner("lastModel").empty());

        QCOMPARE(planStart({}, preferences()).reasonToWait, "");
        VERIFY_CONTAINS(planStart({.followsCrash = true}, preferences()).reasonToWait.toStdString(), "unexpectedly");
        const Run afterCrash(preferences(), StartRequest{.followsCrash = true});
        QCOMPARE(planStart({}, preferences()).reasonToWait, "");
        preferences().setLastModel({starterModel, parseOptions(oneThread).engine, true});
        VERIFY_CONTAINS(planStart({}, preferences()).reasonToWait.toStdString(), "no longer on this computer");
    }

    void version1OfTheSettingsIsRead() {
        std::filesystem::copy(fixturePath("settings/version-1.ini"), settingsFile());
        QVERIFY(preferences().theme() == ThemeChoice::Dark);
        const LastModel last = preferences().lastModel();
        QVERIFY(last.source == "/models/base, 1" && last.loadsAtStart);
        QCOMPARE(argumentsOf(last.engine).join(' '),
                 "--device=auto --split=cuda:0=2,cpu=1 --lora=acme/adapter --threads=3 --ctx=200 --chunk=32 "
                 "--parallel=4 --cache-tokens=4096 --cache=full --on-full=shift --chat-template=/models/chat.jinja "
                 "--template-var=a=1 --template-var=b=2");
        const Run user(preferences());
        QCOMPARE(user.window.height(), 700);
    }

    void damagedSettingsBreakNothing_data() {
        QTest::addColumn<QByteArray>("content");
        QTest::newRow("noise") << QByteArray("\xff\x00[[[\n=\n\"\\x", 11);
        QTest::newRow("values") << QByteArray("[window]\ntheme=7\ngeometry=AAAA\nlayout=@Variant(\\0\\0\n"
                                              "[model]\nsource=/x\nctx=lots\nloads-at-start=true\n");
    }

    void damagedSettingsBreakNothing() {
        QFETCH(QByteArray, content);
        home_->write("kvscope.ini", content.toStdString());
        QVERIFY(preferences().theme() == ThemeChoice::System);
        Run user(preferences(), {.engine = oneThread});
        QVERIFY(isInView(user, "KV cache") && user.open(fixtureModel("llama")));
        QCOMPARE(preferences().lastModel().source, fixtureModel("llama"));

        QByteArray layout = user.window.docks().save();
        QVERIFY(user.window.docks().restore(layout));
        layout.back() = static_cast<char>(layout.back() ^ 1);
        QVERIFY(!user.window.docks().restore(layout));
    }

    void aNewerVersionsSettingsAreLeftAlone() {
        const std::string newer = "[General]\nversion=2\n[window]\ntheme=dark\n";
        home_->write("kvscope.ini", newer);
        QVERIFY(preferences().theme() == ThemeChoice::System);
        preferences().setTheme(ThemeChoice::Light);
        QCOMPARE(readFile(settingsFile(), 1 << 10), newer);
    }

    void twoCopiesKeepEachOthersSettings() {
        Run first(preferences(), {.model = fixtureModel("llama"), .engine = oneThread});
        QVERIFY(first.settle());
        // As another process would leave it.
        home_->write("kvscope.ini", "[General]\nversion=1\n[library]\nfolders=/models\n[window]\ntheme=dark\n"
                                    "[model]\nsource=/theirs\nctx=77\n");
        first.window.close();
        QVERIFY(preferences().theme() == ThemeChoice::Dark && !preferences().layout().isEmpty());
        QCOMPARE(preferences().lastModel().source, "/theirs");
        QCOMPARE(QSettings(pathText(settingsFile()), QSettings::IniFormat).value("library/folders"), "/models");
        preferences().setLastModel({"/ours"});
        QCOMPARE(preferences().lastModel().engine.contextTokens, 0);
    }

    void theThemeFollowsTheDesktopWhileRunning() {
        const QString program = QStandardPaths::findExecutable("dbus-daemon");
        if (program.isEmpty()) {
            QSKIP("There is no dbus-daemon to stand in for the desktop's.");
        }
        const QString address = "unix:path=" + pathText(home_->path() / "bus");
        const auto config =
            home_->write("bus.conf", "<busconfig><listen>" + address.toStdString() +
                                         "</listen><policy context='default'><allow send_destination='*'/>"
                                         "<allow receive_sender='*'/><allow own='*'/></policy></busconfig>");
        QProcess daemon;
        daemon.start(program, {"--config-file=" + pathText(config), "--print-address"});
        const auto stopDaemon = qScopeGuard([&daemon] {
            daemon.kill();
            daemon.waitForFinished();
        });
        QVERIFY(daemon.waitForReadyRead(patienceMilliseconds));
        qputenv("DBUS_SESSION_BUS_ADDRESS", address.toUtf8());
        const FakePortal portal(address);

        Driver user;
        user.choose("theme", "systemTheme");
        followDesktopTheme(user.window);
        QVERIFY(eventually(isDarkNow));
        portal.change(2);
        QVERIFY(eventually([] { return !isDarkNow(); }));
        portal.change(1);
        QVERIFY(eventually(isDarkNow));
        portal.change(0);  // the platform's palette, which is light, and not the window's own
        QVERIFY(eventually([] { return !isDarkNow(); }));

        user.choose("theme", "lightTheme");
        followDesktop(true);
        QVERIFY(!isDarkNow());
    }

    void theFirstLaunchOffersTheStarterWithItsSize() {
        const Run user(preferences());
        QCOMPARE(modelCatalogue().front().model.source, starterModel);
        VERIFY_CONTAINS(user.find<QAbstractButton>("starter")->text().toStdString(), "MiB");
        user.click("starter");
        QCOMPARE(user.state.model.requestedChoice().source, starterModel);
    }

    void theTourShowsARecordedFaultWithoutAModel() {
        const Driver user;
        const auto pointsAt = [&](const QWidget* widget) {
            return widget->findChild<QWidget*>("ring", Qt::FindDirectChildrenOnly) != nullptr;
        };
        press("Ctrl+Shift+K");
        user.click("takeTour");
        VERIFY_CONTAINS(user.banner("recording"), "A recording of SmolLM2-135M-Instruct, altered");
        QVERIFY(pointsAt(user.window.centralWidget()));
        const Capture& capture = *user.state.selection.shownCapture();
        QCOMPARE(capture.model.source.find('/'), std::string::npos);

        press("Space");
        QVERIFY(isInView(user, "KV cache") && pointsAt(user.find<QDockWidget>("KV cache")));
        VERIFY_CONTAINS(user.label("tourText"), "top 12 see only the last 32");
        QCOMPARE(std::ranges::count(capture.model.layers, 32, &LayerSummary::windowTokens), 12);
        const LayerRecord sliding = user.find<CacheMap>()->layers().front();
        QVERIFY(sliding.first > 16 && sliding.last - sliding.first == 31);

        for (const char* panel : {"Logits", "Timeline", "Faults"}) {
            user.click("tourNext");
            QVERIFY2(isInView(user, panel) && pointsAt(user.find<QDockWidget>(panel)), panel);
        }
        QVERIFY(user.state.selection.inspectsFault());
        QVERIFY(capture.fault->kind == FaultKind::NonFinite);
        user.click("tourBack");
        user.click("tourNext");
        QCOMPARE(user.state.faults.rowCount(), 1);
        user.click("tourNext");
        QVERIFY(!user.find<QWidget>("tour")->isVisible() && !pointsAt(user.find<QDockWidget>("Faults")));
        QVERIFY(user.find<QAbstractButton>("starter")->isVisible());

        user.choose("help", "startTour");
        press("Esc");
        QVERIFY(!user.find<QWidget>("tour")->isVisible() && !user.state.selection.shownCapture());
    }
};

QTEST_MAIN(ShellTest)
#include "shell_test.moc"
