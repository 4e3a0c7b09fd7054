#include "server/server_controls.h"

#include "common/served_wording.h"
#include "state/server_switch.h"
#include "widgets/widgets.h"

#include <QDialog>
#include <QFormLayout>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>

namespace kvscope {
namespace {

class ServerOptionsDialog : public QDialog {
public:
    ServerOptionsDialog(ServerSwitch& server, QWidget* parent) : QDialog(parent), server_(server) {
        setObjectName("serverOptions");
        setAttribute(Qt::WA_DeleteOnClose);
        setWindowTitle("Server options");
        const ServerOptions& options = server.options();
        const ServerOptions defaults;
        form_->setVerticalSpacing(6);
        port_ = addField("serverPort", "Port", QString::number(options.port), QString::number(defaults.port),
                         "0 picks a free port");
        host_ =
            addField("serverHost", "Host", QString::fromStdString(options.host), QString::fromStdString(defaults.host),
                     "The address to listen on. Any that other computers can reach needs an API key.");
        key_ = addField("serverKey", "API key", QString::fromStdString(options.apiKey), "none",
                        "Clients must then send this key. It starts as KVSCOPE_API_KEY, and is never saved.");
        key_->setEchoMode(QLineEdit::Password);
        hosts_ = addField("allowedHosts", "Allowed hosts", listedNames(options.allowedHosts), "none",
                          "Other names under which clients reach this server, separated by commas");
        origins_ = addField("allowedOrigins", "Allowed origins", listedNames(options.allowedOrigins), "none",
                            "Web pages that may use this server, such as http://localhost:3000");

        QPushButton* cancel = makeButton("cancelServerOptions", "Cancel");
        QPushButton* accept = makeButton("applyServerOptions", "Apply", "primary");
        accept->setDefault(true);
        connect(cancel, &QPushButton::clicked, this, &QDialog::close);
        connect(accept, &QPushButton::clicked, this, [this] { apply(); });
        showText(problem_, server.problem());
        QLabel* note = makeWrappingLabel(
            "All but the key are remembered. Applying them restarts a running server, which ends its requests.",
            "muted");
        makeColumn(this, {.spacing = 12},
                   {form_, note, problem_, spareRoom, makeRow(nullptr, {.spacing = 8}, {spareRoom, cancel, accept})});
        resize(440, sizeHint().height());
    }

private:
    QLineEdit* addField(const char* name, const QString& label, const QString& text, const QString& placeholder,
                        const QString& help) {
        QLineEdit* field = makeLineEdit(name, label, placeholder);
        field->setText(text);
        field->setToolTip(plainToolTip(help));
        form_->addRow(label, field);
        return field;
    }

    void apply() {
        ServerOptions options{.apiKey = key_->text().trimmed().toStdString(),
                              .allowedHosts = namesListedIn(hosts_->text()),
                              .allowedOrigins = namesListedIn(origins_->text())};
        if (const QString host = host_->text().trimmed(); !host.isEmpty()) {
            options.host = host.toStdString();
        }
        bool isPort = true;
        if (const QString port = port_->text().trimmed(); !port.isEmpty()) {
            options.port = port.toUShort(&isPort);
        }
        const QString problem =
            isPort ? server_.setOptions(std::move(options)) : "“Port” must be a whole number from 0 to 65535.";
        showText(problem_, problem);
        if (problem.isEmpty()) {
            close();
        }
    }

    ServerSwitch& server_;
    QFormLayout* form_ = new QFormLayout;
    QLabel* problem_ = makeWrappingLabel({}, "problem", "serverOptionsProblem");
    QLineEdit* port_;
    QLineEdit* host_;
    QLineEdit* key_;
    QLineEdit* hosts_;
    QLineEdit* origins_;
};

}  // namespace

QWidget* makeServerSwitch(ServerSwitch& server) {
    auto* control = new Switch("serverSwitch");
    control->setText("Server");
    const auto refresh = [control, &server] {
        control->setChecked(server.isOn());
        control->setEnabled(server.obstacle().isEmpty());
        control->setToolTip(plainToolTip(!control->isEnabled() ? server.obstacle()
                                         : server.isOn()       ? "Serving the model at " + server.address()
                                                               : "Let other programs use the model over HTTP"));
    };
    QObject::connect(control, &Switch::clicked, &server, &ServerSwitch::setOn);
    QObject::connect(&server, &ServerSwitch::changed, control, refresh);
    refresh();
    return control;
}

void showServerOptions(ServerSwitch& server, QWidget* parent) {
    (new ServerOptionsDialog(server, parent->window()))->open();
}

}  // namespace kvscope
