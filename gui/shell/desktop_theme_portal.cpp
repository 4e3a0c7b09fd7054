// Implements desktop_theme.h for Linux.
#include "shell/desktop_theme.h"
#include "widgets/theme.h"

#include <QDBusConnection>
#include <QDBusMessage>
#include <QDBusPendingCallWatcher>
#include <QDBusPendingReply>
#include <QDBusVariant>
#include <QEvent>
#include <QWidget>

namespace kvscope {
namespace {

constexpr const char* portalService = "org.freedesktop.portal.Desktop";
constexpr const char* portalPath = "/org/freedesktop/portal/desktop";
constexpr const char* portalInterface = "org.freedesktop.portal.Settings";
constexpr const char* appearanceGroup = "org.freedesktop.appearance";
constexpr const char* schemeKey = "color-scheme";  // 0: no preference, 1: dark, 2: light

}  // namespace

// The XDG desktop portal is asked first. If it is absent or has no preference, the platform's palette decides.
class DesktopTheme : public QObject {
    Q_OBJECT

public:
    // `window` is watched because it receives an event when the platform's palette changes.
    explicit DesktopTheme(QWidget& window) : QObject(&window) {
        window.installEventFilter(this);
        QDBusConnection bus = QDBusConnection::sessionBus();
        if (!bus.isConnected()) {
            return;
        }
        qRegisterMetaType<QDBusVariant>();  // otherwise Qt does not recognise the slot
        bus.connect(portalService, portalPath, portalInterface, "SettingChanged", this,
                    SLOT(takeSetting(QString, QString, QDBusVariant)));
        QDBusMessage read = QDBusMessage::createMethodCall(portalService, portalPath, portalInterface, "Read");
        read << QString(appearanceGroup) << QString(schemeKey);
        auto* call = new QDBusPendingCallWatcher(bus.asyncCall(read), this);
        connect(call, &QDBusPendingCallWatcher::finished, this, [this, call] {
            if (const QDBusPendingReply<QDBusVariant> reply = *call; reply.isValid()) {
                takeSetting(appearanceGroup, schemeKey, reply.value());
            }
        });
    }

protected:
    bool eventFilter(QObject* watched, QEvent* event) override {
        if (event->type() == QEvent::ThemeChange) {
            QMetaObject::invokeMethod(this, [this] { followDesktop(portalWantsDark_); }, Qt::QueuedConnection);
        }
        return QObject::eventFilter(watched, event);
    }

private Q_SLOTS:
    void takeSetting(const QString& group, const QString& key, const QDBusVariant& value) {
        if (group != appearanceGroup || key != schemeKey) {
            return;
        }
        QVariant scheme = value.variant();
        if (scheme.metaType() == QMetaType::fromType<QDBusVariant>()) {  // Read wraps its answer twice
            scheme = scheme.value<QDBusVariant>().variant();
        }
        const uint number = scheme.toUInt();
        portalWantsDark_ = number == 1 || number == 2 ? std::optional(number == 1) : std::nullopt;
        followDesktop(portalWantsDark_);
    }

private:
    std::optional<bool> portalWantsDark_;
};

void followDesktopTheme(QWidget& window) {
    new DesktopTheme(window);
}

}  // namespace kvscope

#include "desktop_theme_portal.moc"
