#include "shell/preferences.h"

#include "error.h"
#include "log.h"

#include <QSettings>

#include <array>

namespace kvscope {
namespace {

// In the order of ThemeChoice.
constexpr std::array storedThemes = {"system", "light", "dark"};

constexpr auto storedEngineFields = std::to_array<std::pair<const char*, QString EngineText::*>>({
    {"model/lora", &EngineText::adapter},
    {"model/device", &EngineText::device},
    {"model/split", &EngineText::split},
    {"model/threads", &EngineText::threads},
    {"model/ctx", &EngineText::contextTokens},
    {"model/chunk", &EngineText::chunkTokens},
    {"model/parallel", &EngineText::parallel},
    {"model/cache-tokens", &EngineText::cacheTokens},
    {"model/cache", &EngineText::cache},
    {"model/on-full", &EngineText::onFull},
    {"model/chat-template", &EngineText::templateFile},
});

bool isFromNewerVersion(const QSettings& settings) {
    return settings.value("version").toInt() > preferencesVersion;
}

}  // namespace

QString Preferences::standardFile() {
    return QSettings(QSettings::IniFormat, QSettings::UserScope, "kvscope", "kvscope").fileName();
}

QVariantMap Preferences::read() const {
    const QSettings settings(file_, QSettings::IniFormat);
    QVariantMap values;
    if (!isFromNewerVersion(settings)) {
        for (const QString& key : settings.allKeys()) {
            values[key] = key.isEmpty() ? QVariant() : settings.value(key);
        }
    }
    return values;
}

void Preferences::write(const QVariantMap& values) const {
    QSettings settings(file_, QSettings::IniFormat);
    if (isFromNewerVersion(settings)) {
        logWarning(file_.toStdString() + " is from a newer KVScope, so this one remembers nothing.");
        return;
    }
    settings.setValue("version", preferencesVersion);
    for (auto entry = values.begin(); entry != values.end(); ++entry) {
        settings.setValue(entry.key(), entry.value());
    }
    settings.sync();
    if (settings.status() == QSettings::AccessError) {
        logWarning("Cannot write " + file_.toStdString() + ", so the layout and the last model are not remembered.");
    }
}

ThemeChoice Preferences::theme() const {
    const QStringList names(storedThemes.begin(), storedThemes.end());
    return static_cast<ThemeChoice>(std::max<qsizetype>(0, names.indexOf(read()["window/theme"].toString())));
}

void Preferences::setTheme(ThemeChoice choice) const {
    write({{"window/theme", storedThemes.at(static_cast<std::size_t>(choice))}});
}

QByteArray Preferences::geometry() const {
    return QByteArray::fromBase64(read()["window/geometry"].toByteArray());
}

QByteArray Preferences::layout() const {
    return QByteArray::fromBase64(read()["window/layout"].toByteArray());
}

void Preferences::setWindow(const QByteArray& geometry, const QByteArray& layout) const {
    write({{"window/geometry", QString(geometry.toBase64())}, {"window/layout", QString(layout.toBase64())}});
}

LastModel Preferences::lastModel() const {
    const QVariantMap values = read();
    LastModel model{.source = values["model/source"].toString(),
                    .loadsAtStart = values["model/loads-at-start"].toString() == "true"};
    for (const auto& [key, field] : storedEngineFields) {
        model.engine.*field = values[key].toString();
    }
    model.engine.templateVariables = values["model/template-vars"].toString().split('\n', Qt::SkipEmptyParts);
    try {
        parseOptions(model.engine);
    } catch (const Error& error) {
        logWarning(fmt::format("The engine settings in {} are ignored. {}", file_.toStdString(), error.what()));
        return {.source = model.source, .engine = {.adapter = model.engine.adapter}};
    }
    return model;
}

// Every key is written, or another copy's would be left among them.
void Preferences::setLastModel(const LastModel& model) const {
    QVariantMap values{{"model/source", model.source},
                       {"model/loads-at-start", model.loadsAtStart},
                       {"model/template-vars", model.engine.templateVariables.join('\n')}};
    for (const auto& [key, field] : storedEngineFields) {
        values[key] = model.engine.*field;
    }
    write(values);
}

void Preferences::setLoadsAtStart(bool loads) const {
    write({{"model/loads-at-start", loads}});
}

QString Preferences::cublasFolder() const {
    return read()["gpu/cublas"].toString();
}

void Preferences::setCublasFolder(const QString& folder) const {
    write({{"gpu/cublas", folder}});
}

bool Preferences::wantsDeviceAdvice() const {
    return read()["gpu/advice"].toString() != "false";
}

void Preferences::stopDeviceAdvice() const {
    write({{"gpu/advice", false}});
}

}  // namespace kvscope
