#include "state/server_switch.h"

#include "error.h"

#include <cstdio>
#include <utility>

namespace kvscope {
namespace {

constexpr const char* inKeyField = "in the field “API key”";

// The server's message about a missing key is written for kvscope-cli.
QString inTermsOfControls(QString message) {
    return message.replace("with --api-key or KVSCOPE_API_KEY", inKeyField);
}

}  // namespace

ServerSwitch::ServerSwitch(Requests& requests, const ModelState& model, ServedLog& log)
    : requests_(requests), model_(model), log_(log) {
    options_.apiKey = qEnvironmentVariable("KVSCOPE_API_KEY").toStdString();
    connect(&model, &ModelState::changed, this, &ServerSwitch::followModel);
    connect(&model, &ModelState::activityChanged, this, &ServerSwitch::followModel);
}

QString ServerSwitch::address() const {
    return server_ ? QString::fromStdString(server_->address()) : QString();
}

QString ServerSwitch::obstacle() const {
    const std::optional<ModelSummary>& model = model_.summary();
    if (!model && model_.isRemote()) {
        return "The model runs on another server, so point your client at that one.";
    }
    return model && !model->remoteAddress.empty()
               ? QString("The model runs on another server, so point your client at that one: %1")
                     .arg(QString::fromStdString(model->remoteAddress))
               : QString();
}

void ServerSwitch::setOn(bool isOn) {
    problem_.clear();
    if (!isOn) {
        server_.reset();
    } else if (!server_ && obstacle().isEmpty()) {
        ServerOptions options{.host = options_.host,
                              .port = options_.port,
                              .apiKey = options_.apiKey,
                              .allowedHosts = options_.allowedHosts,
                              .allowedOrigins = options_.allowedOrigins,
                              .isInspected = true};
        options.answerDefaults.onFull = OnFull::Stop;  // a client must learn that its prompt is too long
        log_.noteNewServer();
        try {
            server_ = std::make_unique<Server>(requests_.connectAnotherClient(), std::move(options),
                                               [this](RequestUpdate update) { log_.add(std::move(update)); });
        } catch (const Error& error) {
            problem_ = inTermsOfControls(error.what());
        }
        Q_EMIT tried();
    }
    followModel();
}

QString ServerSwitch::setOptions(ServerOptions options) {
    try {
        validate(options);
    } catch (const Error& error) {
        return inTermsOfControls(error.what());
    }
    options_ = std::move(options);
    Q_EMIT optionsChosen();
    const bool startsAgain = isOn() || !problem_.isEmpty();
    server_.reset();
    setOn(startsAgain);
    return problem_;
}

void ServerSwitch::presetOptions(ServerOptions options) {
    options.apiKey = options_.apiKey;
    options_ = std::move(options);
}

void ServerSwitch::followModel() {
    if (!obstacle().isEmpty()) {
        server_.reset();
    }
    if (server_) {
        const std::optional<ModelSummary> model = model_.isReady() ? model_.summary() : std::nullopt;
        log_.setModel(model);
        server_->setModel(model);
    }
    Q_EMIT changed();
}

void serveAtStart(ServerSwitch& server, const ModelState& model, std::optional<int> port) {
    ServerOptions options = server.options();
    options.port = port.value_or(options.port);
    server.presetOptions(std::move(options));
    server.setOn(true);
    if (QString problem = server.problem(); !problem.isEmpty()) {
        throw Error("{}", problem.replace(inKeyField, "in KVSCOPE_API_KEY").toStdString());
    }
    const auto announce = [&server, &model, hasAnnounced = std::make_shared<bool>()] {
        if (!model.isLoading() && server.isOn() && !std::exchange(*hasAnnounced, true)) {
            std::printf("%s\n", server.address().toUtf8().constData());
            std::fflush(stdout);
        }
    };
    QObject::connect(&server, &ServerSwitch::changed, &server, announce);
    announce();
}

}  // namespace kvscope
