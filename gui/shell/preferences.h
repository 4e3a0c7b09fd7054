// What the window remembers between runs, in kvscope.ini. docs/window.md gives the format.
#pragma once

#include "protocol/option_table.h"
#include "widgets/theme.h"

#include <QByteArray>
#include <QVariantMap>

namespace kvscope {

struct ServerOptions;

inline constexpr int preferencesVersion = 1;

// The theme that `--theme` and the settings file call `name`, if there is one.
std::optional<ThemeChoice> themeNamed(std::string_view name);

struct LastModel {
    QString source;  // empty if there is none
    EngineOptions engine;
    bool loadsAtStart = false;
};

// Each setter writes only its own keys, atomically and under a lock, so several copies of the program can share the
// file. An invalid value reads as absent. A file from a newer version is neither read nor written.
class Preferences {
public:
    explicit Preferences(QString file = standardFile()) : file_(std::move(file)) {}
    static QString standardFile();

    ThemeChoice theme() const;
    void setTheme(ThemeChoice choice) const;

    QByteArray geometry() const;
    QByteArray layout() const;
    void setWindow(const QByteArray& geometry, const QByteArray& layout) const;

    LastModel lastModel() const;
    void setLastModel(const LastModel& model) const;
    void setLoadsAtStart(bool loads) const;

    // These settings belong to the computer, so they apply to every model.
    QString cublasFolder() const;
    void setCublasFolder(const QString& folder) const;
    bool wantsDeviceAdvice() const;
    void stopDeviceAdvice() const;

    // Only the address and the allowed hosts and origins are stored. The result may need a key before it can work.
    ServerOptions server() const;
    void setServer(const ServerOptions& options) const;

private:
    QVariantMap read() const;
    void write(const QVariantMap& values) const;

    QString file_;
};

}  // namespace kvscope
