// desktop_theme.h for Windows, which keeps the choice in the registry and tells every window when a setting changes.
#include "shell/desktop_theme.h"
#include "widgets/theme.h"

#include <QAbstractNativeEventFilter>
#include <QCoreApplication>
#include <QSettings>
#include <QWidget>

#include <windows.h>

namespace kvscope {
namespace {

void followRegistry() {
    const QSettings settings(R"(HKEY_CURRENT_USER\Software\Microsoft\Windows\CurrentVersion\Themes\Personalize)",
                             QSettings::NativeFormat);
    followDesktop(settings.value("AppsUseLightTheme", 1).toInt() == 0);
}

class SettingWatcher : public QObject, public QAbstractNativeEventFilter {
public:
    using QObject::QObject;

    bool nativeEventFilter(const QByteArray& /*type*/, void* message, qintptr* /*result*/) override {
        if (static_cast<const MSG*>(message)->message == WM_SETTINGCHANGE) {
            QMetaObject::invokeMethod(this, followRegistry, Qt::QueuedConnection);
        }
        return false;
    }
};

}  // namespace

void followDesktopTheme(QWidget& window) {
    QCoreApplication::instance()->installNativeEventFilter(new SettingWatcher(&window));
    followRegistry();
}

}  // namespace kvscope
