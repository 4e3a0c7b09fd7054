// kvscope: reads the command line and opens the window.
#include "capture/capture_file.h"
#include "capture/script_run_reader.h"
#include "error.h"
#include "faults/faults_panel.h"
#include "files.h"
#include "main_window.h"
#include "platform/interrupt.h"
#include "platform/terminal.h"
#include "program_run.h"
#include "protocol/option_flags.h"
#include "protocol/remote_flags.h"
#include "protocol/remote_settings.h"
#include "shell/desktop_theme.h"
#include "startup.h"
#include "widgets/theme.h"

#include <QApplication>
#include <QProcess>

#include <clocale>
#include <cstdio>

namespace kvscope {
namespace {

constexpr int badUsage = 2;

struct Launch {
    StartRequest start;
    RemoteOptions remote;
    QString prompt;
    std::string theme;  // applies to this run only
    SharedCapture capture;
    std::shared_ptr<ScriptRunReader> script;
    ModelChoice scriptWeights;
    QString captureToOpen;  // set instead of `capture` when the window is to report any problem with the file
    bool serves = false;
    std::optional<int> port;
};

SharedCapture readCaptureArgument(const std::string& file) {
    if (file.empty()) {
        return nullptr;
    }
    if (!QString::fromStdString(file).endsWith(".kvcap", Qt::CaseInsensitive)) {
        throw Error("Unexpected argument \"{}\". To open a model, put -m before it. A capture's name ends in .kvcap, "
                    "and a recording's in .kvrec.",
                    file);
    }
    return std::make_shared<const Capture>(readCapture(pathFromUtf8(file)));
}

// Unless the window is to report any problem with the file, it is read here.
void addScriptArgument(Launch& launch, const std::string& file, bool isFromDesktop) {
    launch.script = std::make_shared<ScriptRunReader>(pathFromUtf8(file));
    if (!isFromDesktop) {
        launch.script->readMore();
    }
    if (launch.start.isRemote) {
        return;
    }
    launch.scriptWeights = {launch.start.model,
                            QString::fromStdString(parseOptions(launch.start.engine).engine.adapter)};
    // The explanation opens the model by itself, so a second copy is loaded only if something else needs it.
    if (launch.prompt.isEmpty() && !launch.serves) {
        launch.start.model.clear();
        launch.start.engine.erase("lora");
    }
}

// Parses the command line without needing a display. Returns nothing after it has handled --help or --version.
std::optional<Launch> readCommandLine(int argc, char** argv) {
    std::string model;
    std::string prompt;
    std::string theme;
    std::string file;
    bool isFromDesktop = false;
    bool serves = false;
    std::optional<int> port;
    OptionText engine;
    RemoteOptions remote;
    CLI::App app("Chat with a local language model, and watch its KV cache and logits.", "kvscope");
    app.allow_windows_style_options(false);  // "/x" is a path on Windows too
    app.option_defaults()->take_last();
    app.add_option("capture", file, "A .kvcap capture to look at, or a .kvrec recording to explain")->type_name("FILE");
    addModelFlag(app, model);
    app.add_option("--prompt", prompt, "Send this message once the model is ready");
    app.add_option("--theme", theme, "The theme for this run (default: the one chosen in the View menu)")
        ->type_name("system|light|dark");
    app.add_flag("--from-desktop", isFromDesktop, "For file managers: report an unreadable capture in the window");
    CLI::Option* serve = app.add_flag("--serve", serves, "Turn the server on, and print its address");
    app.add_option("--port", port, "The server's port; 0 picks a free one (default: as last set, or 8765)")
        ->needs(serve);
    addRemoteFlags(app, remote)->excludes(serve);
    addFlags(app, {OptionGroup::Engine, OptionGroup::Batching, OptionGroup::Template},
             [&engine](const Option& option, const std::string& text) { engine.emplace(option.flag, text); });
    if (const std::optional<std::string> answer = parseFlags(app, programArguments(argc, argv))) {
        tellUser(stdout, *answer);
        return std::nullopt;
    }
    if (!theme.empty() && !themeNamed(theme)) {
        throw Error("--theme cannot be \"{}\". Choose one of system|light|dark.", theme);
    }
    // A mistake is reported before a display is needed.
    if (const EngineOptions given = parseOptions(engine).engine; !remote.url.empty()) {
        requireRemoteEngineOptions(given);
        startRemoteBackend(remote);
    }
    // GCC 12 destroys a nested aggregate twice if a later initialiser throws, so the file is read beforehand.
    const bool isScript = namesScriptRun(QString::fromStdString(file));
    const SharedCapture capture = isFromDesktop || isScript ? nullptr : readCaptureArgument(file);
    Launch launch{.start = {.model = QString::fromStdString(model),
                            .engine = engine,
                            .hasCapture = !file.empty(),
                            .isRemote = !remote.url.empty()},
                  .remote = remote,
                  .prompt = QString::fromStdString(prompt),
                  .theme = theme,
                  .capture = capture,
                  .captureToOpen = QString::fromStdString(isFromDesktop ? file : ""),
                  .serves = serves,
                  .port = port};
    if (isScript) {
        addScriptArgument(launch, file, isFromDesktop);
    }
    return launch;
}

// Qt aborts when it finds no display. This handler prints a remedy and exits, instead of dumping core.
void reportWhileStarting(QtMsgType type, const QMessageLogContext& /*context*/, const QString& message) {
    if (type == QtFatalMsg) {
        tellUser(stderr, "kvscope: cannot open a window. Start it from a desktop, or use `kvscope-cli chat`.\n");
        std::_Exit(badUsage);
    }
    std::fprintf(stderr, "%s\n", qPrintable(message));
}

// Returns after the window and its model are destroyed. The result holds the arguments for a restart, if one is wanted.
std::optional<QStringList> showWindow(const Launch& launch, const std::optional<CrashReport>& earlierCrash) {
    const InterruptScope interrupt(Interrupts::AnyRequestToEnd);
    std::optional<QStringList> restart;
    const Preferences preferences;
    applyTheme(themeNamed(launch.theme).value_or(preferences.theme()));
    StartRequest request = launch.start;
    request.followsCrash = earlierCrash.has_value();
    const StartPlan plan = planStart(request, preferences);
    MainWindow window(plan.engine, request.isRemote ? startRemoteBackend(launch.remote) : startLocalBackend(),
                      request.isRemote);
    followDesktopTheme(window);
    QObject::connect(&window, &MainWindow::restartRequested, &window, [&](const QStringList& arguments) {
        restart = arguments + QStringList{QString::fromStdString("--theme=" + launch.theme)};
        // After a flag with an empty value, CLI11 would take the next word for the value.
        restart->removeIf([](const QString& word) { return word == "--theme=" || word == "--model="; });
        QApplication::exit();
    });
    // A signal quits in the same way as the menu's Quit. The callback runs on another thread.
    const std::stop_callback quitOnSignal(interrupt.token(), [&window] {
        const auto quit = [&window] {
            if (window.close()) {
                QApplication::exit();
            }
        };
        QMetaObject::invokeMethod(&window, quit, Qt::QueuedConnection);
    });
    QObject::connect(qApp, &QApplication::commitDataRequest, &window, [&window] { window.history().saveAndWait(); });
    startWindow(window, plan, preferences);
    window.show();
    if (launch.serves) {
        serveAtStart(window.state().server, window.state().model, launch.port);
    }
    if (launch.prompt.isEmpty() && !launch.start.hasCapture) {
        window.history().reopenLast();
    }
    if (launch.script) {
        window.state().script.open(launch.script, launch.scriptWeights);
    } else if (launch.capture) {
        window.state().faults.addCapture(launch.capture);
    } else if (!launch.captureToOpen.isEmpty()) {
        window.state().captureFiles.open(launch.captureToOpen);
    }
    if (!launch.prompt.isEmpty()) {
        window.sendWhenReady(launch.prompt);
    }
    if (earlierCrash) {
        showCrashReport(*earlierCrash, &window);
    }
    QApplication::exec();
    return restart;
}

void runApplication(int argc, char** argv, const Launch& launch) {
    // Qt sees only the program's name, or it would take a prompt such as "-style" for an option of its own.
    argc = std::min(argc, 1);
    const QtMessageHandler usualHandler = qInstallMessageHandler(reportWhileStarting);
    const QApplication application(argc, argv);
    qInstallMessageHandler(usualHandler);
    // Qt has adopted the user's C locale, but the engine must write numbers and dates as it does in the terminal.
    std::setlocale(LC_NUMERIC, "C");
    std::setlocale(LC_TIME, "C");

    // The run starts only now, and is static, so Qt's exit on a missing or lost display is not taken for a crash.
    static const ProgramRun run("kvscope");
    // When the user signs out, Windows ends the process right after these two signals.
    QObject::connect(&application, &QApplication::commitDataRequest, &application, [&application] {
        QObject::connect(&application, &QApplication::aboutToQuit, &application, [] { run.noteEnd(); });
    });

    const auto restart = showWindow(launch, run.earlierCrash());
    if (restart && !QProcess::startDetached(QApplication::applicationFilePath(), *restart)) {
        throw Error("Cannot start {} again. Start it by hand.", QApplication::applicationFilePath().toStdString());
    }
}

}  // namespace
}  // namespace kvscope

int main(int argc, char** argv) {
    using namespace kvscope;
    surviveFileSizeLimit();  // Qt writes its caches before there is a ProgramRun
    try {
        if (const std::optional<Launch> launch = readCommandLine(argc, argv)) {
            runApplication(argc, argv, *launch);
        }
        return 0;
    } catch (const Error& error) {
        tellUser(stderr, fmt::format("kvscope: {}\n", error.what()));
        return badUsage;
    }
}
