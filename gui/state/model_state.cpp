#include "state/model_state.h"

#include "capture/capture_file.h"
#include "log.h"

#include <utility>

namespace kvscope {
namespace {

ChosenAdapter adapterOf(const ModelSummary& model) {
    return {.name = QString::fromStdString(model.adapterName), .source = QString::fromStdString(model.adapterSource)};
}

}  // namespace

ModelState::ModelState(Requests& requests, EngineOptions options, bool isRemote)
    : request_(requests), options_(std::move(options)), isRemote_(isRemote) {
    connect(&requests, &Requests::received, this, &ModelState::follow);
    connect(&request_, &RequestSlot::progressed, this, &ModelState::progressed);
    connect(&request_, &RequestSlot::ended, this, &ModelState::endLoad);
}

EngineOptions ModelState::engineOptionsFor(const ModelChoice& choice) const {
    EngineOptions options = options_;
    options.adapter = choice.adapter.toStdString();
    return options;
}

void ModelState::open(const QString& source, const QString& adapter) {
    requested_ = source.isEmpty() ? ModelChoice{adapter} : ModelChoice{source, adapter};
    LoadModel load{.model = requested_.source.toStdString(), .options = engineOptionsFor(requested_)};
    load.options.interactive = true;
    load.options.captureFolder = defaultCaptureFolder();
    request_.start(std::move(load), isRemote_ ? "Connecting to the server" : "Opening " + requested_.source);
    setActivity(Activity::Loading);
}

void ModelState::unload() {
    if (summary_) {
        request_.start(UnloadModel{});
        setActivity(Activity::Unloading);
    }
}

void ModelState::setEngineOptions(EngineOptions options) {
    const QString adapter = QString::fromStdString(std::exchange(options.adapter, {}));
    options_ = std::move(options);
    Q_EMIT engineOptionsChanged();
    // With no model, the last load is tried again, since the old options may be why it failed.
    if (const QString source = currentChoice().source; isRemote_ || !source.isEmpty() || !adapter.isEmpty()) {
        open(source, adapter);
    }
}

void ModelState::switchAdapter(bool on) {
    if (adapter_) {
        open(loaded_.source, on ? adapter_->source : QString());
    }
}

void ModelState::removeAdapter() {
    adapter_.reset();
    if (summary_ && !loaded_.adapter.isEmpty()) {
        open(loaded_.source);
    } else {
        loaded_.adapter.clear();
        requested_.adapter.clear();
    }
    Q_EMIT changed();
}

void ModelState::setActivity(Activity activity) {
    activity_ = activity;
    Q_EMIT activityChanged();
}

// These events report the state of the backend's model, so they apply even if their request was abandoned.
void ModelState::follow(const Event& event) {
    if (const auto* load = std::get_if<ModelLoaded>(&event.content)) {
        adopt(load->model);
    } else if (std::holds_alternative<ModelUnloaded>(event.content)) {
        isInBackend_ = false;
    } else if (const auto* change = std::get_if<DeviceChanged>(&event.content)) {
        summary_ = change->model;
        restartReason_ = QString::fromStdString(change->model.deviceFallback);
        Q_EMIT changed();
    } else if (const auto* answer = std::get_if<Answer>(&event.content)) {
        // A remote server's error needs no reload, since the next request connects anew.
        setNeedsReload(answer->finish == Finish::Error && !isRemote_);
        noteDeviceLoss(answer->fault);
    } else if (const auto* lab = std::get_if<LabResult>(&event.content)) {
        noteDeviceLoss(lab->capture->fault);
    } else if (const auto* comparison = std::get_if<Comparison>(&event.content)) {
        noteDeviceLoss(comparison->fault);
    }
}

void ModelState::adopt(const ModelSummary& model) {
    const ModelChoice choice{QString::fromStdString(model.source), QString::fromStdString(model.adapterSource)};
    if (!choice.adapter.isEmpty()) {
        adapter_ = adapterOf(model);
    } else if (choice.source != loaded_.source) {
        adapter_.reset();
    }
    loaded_ = choice;
    isInBackend_ = true;
    replace(model);
}

void ModelState::replace(std::optional<ModelSummary> model) {
    summary_ = std::move(model);
    needsReload_ = false;
    Q_EMIT replaced();
    Q_EMIT changed();
}

void ModelState::endLoad(const RequestEnded& ending) {
    if (activity_ == Activity::Unloading) {
        requested_ = loaded_;
    }
    if (summary_ && !isInBackend_) {
        replace(std::nullopt);
    } else if (summary_ && !summary_->adapterSource.empty()) {
        adapter_ = adapterOf(*summary_);  // a load that would remove the adapter may have been cancelled
    }
    setActivity(Activity::Idle);
    if (ending.failure) {
        logError(ending.failure->message);
        Q_EMIT loadFailed(*ending.failure);
    }
}

void ModelState::setNeedsReload(bool needsReload) {
    if (std::exchange(needsReload_, needsReload) != needsReload) {
        Q_EMIT changed();
    }
}

void ModelState::noteDeviceLoss(const std::optional<Fault>& fault) {
    if (fault && fault->kind == FaultKind::DeviceLost) {
        const QString reason = QString::fromStdString(fault->message + ' ' + fault->remedy);
        if (std::exchange(restartReason_, reason) != reason) {
            Q_EMIT changed();
        }
    }
}

}  // namespace kvscope
