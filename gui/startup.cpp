#include "startup.h"

#include "common/wording.h"
#include "files.h"
#include "hub/hub.h"
#include "main_window.h"
#include "widgets/widgets.h"

#include <QFileInfo>
#include <QPushButton>

namespace kvscope {
namespace {

QString reasonToWaitFor(const LastModel& last, bool followsCrash) {
    if (followsCrash) {
        return "the last run ended unexpectedly";
    }
    for (const QString& source : {last.source, QString::fromStdString(last.engine.adapter)}) {
        if (!source.isEmpty() && !isOnThisComputer(source.toStdString())) {  // starting up must not download
            return "its files are no longer on this computer";
        }
    }
    return last.loadsAtStart ? "" : "it did not finish loading the last time";
}

void rememberChanges(MainWindow& window, const Preferences& preferences) {
    QObject::connect(&window, &MainWindow::themeChosen, &window,
                     [preferences] { preferences.setTheme(themeChoice()); });
    QObject::connect(&window, &MainWindow::closing, &window,
                     [&window, preferences] { preferences.setWindow(window.saveGeometry(), window.docks().save()); });
    const ServerSwitch& server = window.state().server;
    QObject::connect(&server, &ServerSwitch::optionsChosen, &window,
                     [&server, preferences] { preferences.setServer(server.options()); });
    ModelState& model = window.state().model;
    if (model.isRemote()) {
        return;
    }
    QObject::connect(&model, &ModelState::replaced, &window, [&model, preferences] {
        if (!model.summary()) {
            return;
        }
        EngineOptions engine = model.engineOptionsFor({});
        engine.adapter = model.summary()->adapterSource;
        if (std::filesystem::path& file = engine.chatTemplate.file; !file.empty()) {
            file = QFileInfo(file).filesystemAbsoluteFilePath();
        }
        preferences.setLastModel({QString::fromStdString(model.summary()->source), engine, true});
    });
    QObject::connect(&model, &ModelState::engineOptionsChanged, &window, [&model, preferences] {
        const std::filesystem::path folder = model.engineOptionsFor({}).cublasFolder;
        preferences.setCublasFolder(folder.empty() ? QString() : QFileInfo(folder).absoluteFilePath());
    });
}

void showDeviceAdvice(MainWindow& window, const Preferences& preferences) {
    Banner* advice = &window.deviceAdvice();
    QObject::connect(advice->addButton("stopDeviceAdvice", "Don’t show again"), &QPushButton::clicked, advice,
                     [advice, preferences] {
                         preferences.stopDeviceAdvice();
                         advice->setMessage({});
                     });
    QObject::connect(&window.state().model, &ModelState::changed, advice, [&window, advice, preferences] {
        const auto& model = window.state().model.summary();
        // If a cuBLAS folder is set, the advice is shown even after it was dismissed: the user must learn that it
        // failed.
        const bool isWanted =
            model && !model->deviceAdvice.empty() &&
            (preferences.wantsDeviceAdvice() || !window.state().model.engineOptionsFor({}).cublasFolder.empty());
        advice->setMessage(
            isWanted ? QString::fromStdString(model->deviceAdvice) + " Settings has a field for its folder." : "");
    });
}

void offerLastModel(MainWindow& window, const ModelChoice& choice, const QString& reason) {
    ModelState& model = window.state().model;
    Banner* offer = &window.news();
    QObject::connect(offer->addButton("loadLastModel", "Load it"), &QPushButton::clicked, &model,
                     [&model, choice] { model.open(choice.source, choice.adapter); });
    QObject::connect(&model, &ModelState::activityChanged, offer, [offer] { offer->setMessage({}); });
    offer->setMessage(shortModelName(choice.source.toStdString()) + " was not loaded again, since " + reason + '.');
}

}  // namespace

StartPlan planStart(const StartRequest& request, const Preferences& preferences) {
    const EngineOptions given = parseOptions(request.engine).engine;
    if (request.isRemote) {
        return {.model = request.model, .engine = given};
    }
    const bool namesSomething = !request.model.isEmpty() || !given.adapter.empty() || request.hasCapture;
    const LastModel last = namesSomething ? LastModel() : preferences.lastModel();
    EngineOptions remembered = last.source.isEmpty() ? EngineOptions() : last.engine;
    remembered.cublasFolder = pathFromUtf8(preferences.cublasFolder().toStdString());
    if (request.engine.contains("device") || request.engine.contains("split")) {
        remembered.device = given.device;  // either flag could contradict the other's remembered value
        remembered.split = given.split;
    }
    const EngineOptions engine = parseOptions(request.engine, {.engine = remembered}).engine;
    if (last.source.isEmpty()) {
        return {.model = request.model, .engine = engine};
    }
    return {.model = last.source,
            .engine = engine,
            .isLastModel = true,
            .reasonToWait = reasonToWaitFor(last, request.followsCrash)};
}

void startWindow(MainWindow& window, const StartPlan& plan, const Preferences& preferences) {
    window.restoreGeometry(preferences.geometry());
    window.docks().restore(preferences.layout());
    window.state().server.presetOptions(preferences.server());
    rememberChanges(window, preferences);
    showDeviceAdvice(window, preferences);

    if (plan.isLastModel && plan.reasonToWait.isEmpty()) {
        preferences.setLoadsAtStart(false);  // set again after the load, which may fail, hang or crash
    }
    const ModelChoice choice{plan.model, QString::fromStdString(plan.engine.adapter)};
    if (!plan.reasonToWait.isEmpty()) {
        offerLastModel(window, choice, plan.reasonToWait);
    } else if (window.state().model.isRemote() || !choice.source.isEmpty() || !choice.adapter.isEmpty()) {
        window.state().model.open(choice.source, choice.adapter);
    }
}

QStringList argumentsOf(const EngineOptions& options) {
    QStringList arguments;
    for (const Option& option : optionTable()) {
        for (const std::string& text : option.write({.engine = options})) {
            arguments << QString::fromStdString(fmt::format("--{}={}", option.flag, text));
        }
    }
    return arguments;
}

}  // namespace kvscope
