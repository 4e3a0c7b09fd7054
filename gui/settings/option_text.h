// Settings as people type them, in the settings panel or on the command line. Empty text means the default.
#pragma once

#include "protocol/options.h"

#include <QStringList>

namespace kvscope {

struct EngineText {
    QString device;
    QString split;
    QString adapter;
    QString threads;
    QString contextTokens;
    QString chunkTokens;
    QString parallel;
    QString cacheTokens;
    QString cache;   // "hybrid", "full" or "off"
    QString onFull;  // "stop" or "shift"
    QString templateFile;
    QStringList templateVariables;  // KEY=VALUE
    QString cublasFolder;
};

struct AnswerText {
    QString temperature;
    QString topK;
    QString topP;
    QString minP;
    QString repeatPenalty;
    QString seed;
    QString maxTokens;
};

// These throw an Error that names the setting and its value.
EngineOptions parseOptions(const EngineText& text);
AnswerOptions parseOptions(const AnswerText& text);

EngineText textOf(const EngineOptions& options);
AnswerText textOf(const AnswerOptions& options);

// The arguments that give `kvscope` these options.
QStringList argumentsOf(const EngineOptions& options);

}  // namespace kvscope
