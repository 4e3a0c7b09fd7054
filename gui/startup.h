// Joins one run of the window to the next: what it starts with, and what it leaves in the preferences.
#pragma once

#include "shell/preferences.h"

#include <QStringList>

namespace kvscope {

class MainWindow;

// From the command line, and the end of the run before.
struct StartRequest {
    QString model;
    OptionText engine;
    bool hasCapture = false;
    bool followsCrash = false;
};

struct StartPlan {
    QString model;
    EngineOptions engine;  // with the adapter
    bool isLastModel = false;
    QString reasonToWait;  // if there is one, the model is only offered
};

// The last model and its engine settings, unless the request names a model, an adapter or a capture. The request's own
// settings come first. Throws an Error if they are wrong.
StartPlan planStart(const StartRequest& request, const Preferences& preferences);

// Gives the window its remembered layout and its model, and remembers both, and a chosen theme, from then on.
void startWindow(MainWindow& window, const StartPlan& plan, const Preferences& preferences);

// The flags that start `kvscope` again with the same engine options.
QStringList argumentsOf(const EngineOptions& options);

}  // namespace kvscope
