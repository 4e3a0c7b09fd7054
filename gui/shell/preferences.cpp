#include "shell/preferences.h"

#include "common/served_wording.h"
#include "error.h"
#include "log.h"
#include "plain_text.h"
#include "server/server_options.h"

#include <QSettings>

#include <algorithm>
#include <array>

namespace kvscope {
namespace {

// In the order of ThemeChoice.
constexpr std::array storedThemes = {"system", "light", "dark"};

bool isFromNewerVersion(const QSettings& settings) {
    return settings.value("version").toInt() > preferencesVersion;
}

}  // namespace

std::optional<ThemeChoice> themeNamed(std::string_view name) {
    const auto index = std::ranges::find(storedThemes, name) - storedThemes.begin();
    return index < std::ssize(storedThemes) ? std::optional(static_cast<ThemeChoice>(index)) : std::nullopt;
}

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
    return themeNamed(read()["window/theme"].toString().toStdString()).value_or(ThemeChoice::System);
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
    OptionText text;
    for (const Option& option : optionTable()) {
        if (option.settingsKey.starts_with("model/")) {
            addOptionText(text, option, values[option.settingsKey.c_str()].toString().toStdString());
        }
    }
    try {
        model.engine = parseOptions(text).engine;
    } catch (const Error& error) {
        logWarning(fmt::format("The engine settings in {} are ignored. {}", file_.toStdString(), error.what()));
        std::erase_if(text, [](const auto& entry) { return entry.first != "lora"; });
        return {.source = model.source, .engine = parseOptions(text).engine};
    }
    return model;
}

// Every key is written, so that no value from another process's last model is left among them.
void Preferences::setLastModel(const LastModel& model) const {
    QVariantMap values{{"model/source", model.source}, {"model/loads-at-start", model.loadsAtStart}};
    for (const Option& option : optionTable()) {
        if (option.settingsKey.starts_with("model/")) {
            values[option.settingsKey.c_str()] = QString::fromStdString(textOf(option, {.engine = model.engine}));
        }
    }
    write(values);
}

void Preferences::setLoadsAtStart(bool loads) const {
    write({{"model/loads-at-start", loads}});
}

QString Preferences::cublasFolder() const {
    return read()[optionWithFlag("cublas").settingsKey.c_str()].toString();
}

void Preferences::setCublasFolder(const QString& folder) const {
    write({{optionWithFlag("cublas").settingsKey.c_str(), folder}});
}

bool Preferences::wantsDeviceAdvice() const {
    return read()["gpu/advice"].toString() != "false";
}

void Preferences::stopDeviceAdvice() const {
    write({{"gpu/advice", false}});
}

ServerOptions Preferences::server() const {
    const QVariantMap values = read();
    // QSettings reads a value with a comma and no quotes as a list.
    const auto namesAt = [&values](const char* key) { return namesListedIn(values[key].toStringList().join(',')); };
    ServerOptions options{.apiKey = "any",  // a missing key is reported when the server is turned on
                          .allowedHosts = namesAt("server/allowed-hosts"),
                          .allowedOrigins = namesAt("server/allowed-origins")};
    options.port = numberIn<std::uint16_t>(values["server/port"].toString().toStdString()).value_or(options.port);
    if (const QString host = values["server/host"].toString(); !host.isEmpty()) {
        options.host = host.toStdString();
    }
    try {
        validate(options);
    } catch (const Error& error) {
        logWarning(fmt::format("The server's options in {} are ignored. {}", file_.toStdString(), error.what()));
        return {};
    }
    options.apiKey.clear();
    return options;
}

void Preferences::setServer(const ServerOptions& options) const {
    write({{"server/host", QString::fromStdString(options.host)},
           {"server/port", options.port},
           {"server/allowed-hosts", listedNames(options.allowedHosts)},
           {"server/allowed-origins", listedNames(options.allowedOrigins)}});
}

}  // namespace kvscope
