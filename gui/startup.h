// Carries state between runs: decides what the window starts with, and saves its state in the preferences.
#pragma once

#include "shell/preferences.h"

#include <QStringList>

namespace kvscope {

class MainWindow;

// What the command line asks for, and whether the previous run crashed.
struct StartRequest {
    QString model;
    OptionText engine;
    bool hasCapture = false;
    bool followsCrash = false;
    bool isRemote = false;
};

struct StartPlan {
    QString model;
    EngineOptions engine;  // includes the adapter
    bool isLastModel = false;
    QString reasonToWait;  // if not empty, the model is offered instead of being loaded
};

// Plans to load the last model with its engine settings, unless the request names a model, an adapter or a capture. The
// request's own settings take precedence, and a remote engine gets no others. Throws an Error if they are invalid.
StartPlan planStart(const StartRequest& request, const Preferences& preferences);

// Restores the window's layout and the server's options, and opens its model. From then on, those and the chosen theme
// are saved, but a remote model is not.
void startWindow(MainWindow& window, const StartPlan& plan, const Preferences& preferences);

// The flags that start `kvscope` again with the same engine options.
QStringList argumentsOf(const EngineOptions& options);

}  // namespace kvscope
