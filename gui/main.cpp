// kvscope: reads the command line and opens the window.
#include "capture/capture_file.h"
#include "error.h"
#include "faults/faults_panel.h"
#include "files.h"
#include "main_window.h"
#include "platform/interrupt.h"
#include "platform/terminal.h"
#include "program_run.h"
#include "settings/option_text.h"
#include "shell/desktop_theme.h"
#include "startup.h"
#include "widgets/theme.h"

#include <QApplication>
#include <QCommandLineParser>
#include <QProcess>

#include <clocale>
#include <cstdio>

namespace kvscope {
namespace {

constexpr int badUsage = 2;

struct Launch {
    StartRequest start;
    QString prompt;
    std::optional<ThemeChoice> theme;  // for this run alone
    QString themeName;
    SharedCapture capture;
    QString captureToOpen;  // in its place, when the window is to report what is wrong with the file
};

std::optional<ThemeChoice> parseTheme(const QString& name) {
    if (name.isEmpty()) {
        return std::nullopt;
    }
    if (name == "light" || name == "dark") {
        return name == "light" ? ThemeChoice::Light : ThemeChoice::Dark;
    }
    if (name == "system") {
        return ThemeChoice::System;
    }
    throw Error("--theme cannot be \"{}\". Choose one of system, light, dark.", name.toStdString());
}

SharedCapture readCaptureArgument(const QStringList& arguments) {
    if (arguments.isEmpty()) {
        return nullptr;
    }
    if (!arguments.front().endsWith(".kvcap", Qt::CaseInsensitive)) {
        throw Error("Unexpected argument \"{}\". To open a model, put -m before it. A capture's name ends in .kvcap.",
                    arguments.front().toStdString());
    }
    if (arguments.size() > 1) {
        throw Error("Unexpected argument \"{}\". Give one capture at a time.", arguments[1].toStdString());
    }
    return std::make_shared<const Capture>(readCapture(pathFromUtf8(arguments.front().toStdString())));
}

// Needs no display. Empty once it has answered --help or --version.
std::optional<Launch> readCommandLine(int argc, char** argv) {
    const QCoreApplication application(argc, argv);
    QCommandLineParser parser;
    parser.setApplicationDescription("Chat with a local language model, and watch its KV cache and logits.");
    parser.addPositionalArgument("capture", "A .kvcap file to look at. It needs no model.", "[FILE.kvcap]");
    parser.addOptions({
        {{"m", "model"},
         "A Hugging Face folder, a .gguf file, an adapter's folder, or a hub id (ID:Q4_K_M for a GGUF file).",
         "MODEL"},
        {"prompt", "Send this message once the model is ready.", "TEXT"},
        {"device", "auto (the default), cpu, cuda or cuda:N.", "DEVICE"},
        {"split", "Each device's number of layers, in order.", "cuda:0=12,cpu=2"},
        {"cublas", "A folder to look for cuBLAS in first. Default: the one in the settings.", "DIR"},
        {"lora", "A PEFT LoRA adapter's folder or hub id.", "DIR"},
        {"threads", "CPU threads. Default: one per core.", "N"},
        {"ctx", "Context in tokens. Default: the model's limit, at most 8192.", "N"},
        {"chunk", "Prompt tokens read in one step.", "N"},
        {"parallel", "The most answers written side by side. Default: 8.", "N"},
        {"cache-tokens", "The most tokens in the cache, for all answers together. Default: as memory allows.", "N"},
        {"cache", "hybrid (the default), full or off.", "MODE"},
        {"on-full", "stop (the default), or shift to drop the oldest turns.", "ACTION"},
        {"chat-template", "A Jinja file in place of the model's template.", "FILE"},
        {"template-var", "A variable for the template. May be repeated.", "KEY=VALUE"},
        {"theme", "system, light or dark. Default: the one chosen in the View menu.", "THEME"},
        {"from-desktop", "For file managers: a capture that cannot be opened is reported in the window."},
        {{"h", "help"}, "Show this help."},
        {"version", "Show the version."},
    });
    if (!parser.parse(QCoreApplication::arguments())) {
        throw Error("{} See kvscope --help.", parser.errorText().toStdString());
    }
    if (parser.isSet("help") || parser.isSet("version")) {
        tellUser(stdout, parser.isSet("help") ? parser.helpText().toStdString() : "kvscope " KVSCOPE_VERSION "\n");
        return std::nullopt;
    }
    const EngineText engine{.device = parser.value("device"),
                            .split = parser.value("split"),
                            .adapter = parser.value("lora"),
                            .threads = parser.value("threads"),
                            .contextTokens = parser.value("ctx"),
                            .chunkTokens = parser.value("chunk"),
                            .parallel = parser.value("parallel"),
                            .cacheTokens = parser.value("cache-tokens"),
                            .cache = parser.value("cache"),
                            .onFull = parser.value("on-full"),
                            .templateFile = parser.value("chat-template"),
                            .templateVariables = parser.values("template-var"),
                            .cublasFolder = parser.value("cublas")};
    parseOptions(engine);  // a mistake is reported before a display is needed
    const QStringList files = parser.positionalArguments();
    const bool isFromDesktop = parser.isSet("from-desktop");
    return Launch{.start = {.model = parser.value("model"), .engine = engine, .hasCapture = !files.isEmpty()},
                  .prompt = parser.value("prompt"),
                  .theme = parseTheme(parser.value("theme")),
                  .themeName = parser.value("theme"),
                  .capture = isFromDesktop ? nullptr : readCaptureArgument(files),
                  .captureToOpen = isFromDesktop ? files.value(0) : QString()};
}

// Qt aborts when it finds no display, which deserves a remedy rather than a core dump.
void reportWhileStarting(QtMsgType type, const QMessageLogContext& /*context*/, const QString& message) {
    if (type == QtFatalMsg) {
        tellUser(stderr, "kvscope: cannot open a window. Start it from a desktop, or use `kvscope-cli chat`.\n");
        std::_Exit(badUsage);
    }
    std::fprintf(stderr, "%s\n", qPrintable(message));
}

// Returns once the window and its model are gone: with the arguments for a restart, if the user wants one.
std::optional<QStringList> showWindow(const Launch& launch, const std::optional<CrashReport>& earlierCrash) {
    const InterruptScope interrupt(Interrupts::AnyRequestToEnd);
    std::optional<QStringList> restart;
    const Preferences preferences;
    applyTheme(launch.theme.value_or(preferences.theme()));
    StartRequest request = launch.start;
    request.followsCrash = earlierCrash.has_value();
    const StartPlan plan = planStart(request, preferences);
    MainWindow window(plan.engine);
    followDesktopTheme(window);
    QObject::connect(&window, &MainWindow::restartRequested, &window, [&](const QStringList& arguments) {
        restart = arguments + QStringList{"--theme=" + launch.themeName};
        QApplication::exit();
    });
    // A signal quits as the menu does. The callback runs on a thread of its own.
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
    if (launch.prompt.isEmpty() && !launch.start.hasCapture) {
        window.history().reopenLast();
    }
    if (launch.capture) {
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

    // Begun only now, and static, because Qt ends the process when it finds no display or loses it. Neither is a crash.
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
