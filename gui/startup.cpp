#include "startup.h"

#include "common/wording.h"
#include "hub/hub.h"
#include "main_window.h"
#include "widgets/widgets.h"

#include <QFileInfo>
#include <QPushButton>

namespace kvscope {
namespace {

EngineText overlaid(EngineText remembered, const EngineText& given) {
    if (!given.device.isEmpty() || !given.split.isEmpty()) {  // either would contradict the other's old value
        remembered.device = given.device;
        remembered.split = given.split;
    }
    for (const auto field :
         {&EngineText::threads, &EngineText::contextTokens, &EngineText::chunkTokens, &EngineText::parallel,
          &EngineText::cacheTokens, &EngineText::cache, &EngineText::onFull, &EngineText::templateFile}) {
        if (!(given.*field).isEmpty()) {
            remembered.*field = given.*field;
        }
    }
    remembered.cublasFolder = given.cublasFolder;
    remembered.templateVariables += given.templateVariables;
    return remembered;
}

QString reasonToWaitFor(const LastModel& last, bool followsCrash) {
    if (followsCrash) {
        return "the last run ended unexpectedly";
    }
    for (const QString& source : {last.source, last.engine.adapter}) {
        if (!source.isEmpty() && !isOnThisComputer(source.toStdString())) {  // a start must not begin a download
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
    ModelState& model = window.state().model;
    QObject::connect(&model, &ModelState::replaced, &window, [&model, preferences] {
        if (!model.summary()) {
            return;
        }
        EngineText engine = textOf(model.engineOptionsFor({}));
        engine.adapter = QString::fromStdString(model.summary()->adapterSource);
        if (!engine.templateFile.isEmpty()) {
            engine.templateFile = QFileInfo(engine.templateFile).absoluteFilePath();
        }
        preferences.setLastModel({QString::fromStdString(model.summary()->source), engine, true});
    });
    QObject::connect(&model, &ModelState::engineOptionsChanged, &window, [&model, preferences] {
        const QString folder = textOf(model.engineOptionsFor({})).cublasFolder;
        preferences.setCublasFolder(folder.isEmpty() ? folder : QFileInfo(folder).absoluteFilePath());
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
        // A user who has named a cuBLAS folder is always told if it does not work.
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
    const bool namesSomething = !request.model.isEmpty() || !request.engine.adapter.isEmpty() || request.hasCapture;
    const LastModel last = namesSomething ? LastModel() : preferences.lastModel();
    EngineText given = request.engine;
    if (given.cublasFolder.isEmpty()) {
        given.cublasFolder = preferences.cublasFolder();
    }
    if (last.source.isEmpty()) {
        return {.model = request.model, .engine = parseOptions(given)};
    }
    return {.model = last.source,
            .engine = parseOptions(overlaid(last.engine, given)),
            .isLastModel = true,
            .reasonToWait = reasonToWaitFor(last, request.followsCrash)};
}

void startWindow(MainWindow& window, const StartPlan& plan, const Preferences& preferences) {
    window.restoreGeometry(preferences.geometry());
    window.docks().restore(preferences.layout());
    rememberChanges(window, preferences);
    showDeviceAdvice(window, preferences);

    if (plan.isLastModel && plan.reasonToWait.isEmpty()) {
        preferences.setLoadsAtStart(false);  // until it has loaded: it may fail, hang or take the program down
    }
    const ModelChoice choice{plan.model, QString::fromStdString(plan.engine.adapter)};
    if (!plan.reasonToWait.isEmpty()) {
        offerLastModel(window, choice, plan.reasonToWait);
    } else if (!choice.source.isEmpty() || !choice.adapter.isEmpty()) {
        window.state().model.open(choice.source, choice.adapter);
    }
}

}  // namespace kvscope
