// The part of workbench.h that loads and unloads models and their adapters.
#include "workbench.h"

namespace kvscope {
namespace {

ChosenAdapter adapterOf(const ModelSummary& model) {
    return {.name = QString::fromStdString(model.adapterName), .source = QString::fromStdString(model.adapterSource)};
}

}  // namespace

void Workbench::followLoads() {
    connect(&bridge_, &EngineBridge::modelChanged, this, &Workbench::adoptModel);
    connect(&bridge_, &EngineBridge::loadEnded, this, &Workbench::endLoad);
    connect(&bridge_, &EngineBridge::baseModelMissing, this, [this](const QString& message) {
        if (activity_ == Activity::Loading) {
            endLoad();
            Q_EMIT baseModelNeeded(requested_.source, message);
        } else {
            endWithFailure(message);
        }
    });
}

const ModelChoice& Workbench::currentChoice() const {
    return activity_ != Activity::Loading && model_ ? loaded_ : requested_;
}

EngineOptions Workbench::engineOptionsFor(const ModelChoice& choice) const {
    EngineOptions options = engineOptions_;
    options.adapter = choice.adapter.toStdString();
    return options;
}

void Workbench::openModel(const QString& source, const QString& adapter) {
    abandonAnswer();
    requested_ = source.isEmpty() ? ModelChoice{adapter} : ModelChoice{source, adapter};
    bridge_.load(requested_.source, engineOptionsFor(requested_));
    setActivity(Activity::Loading);
    Q_EMIT progressed({.activity = "Opening " + requested_.source.toStdString()});
}

void Workbench::reloadModel() {
    openModel(loaded_.source, loaded_.adapter);
}

void Workbench::unloadModel() {
    if (model_) {
        abandonAnswer();
        bridge_.unload();
        setActivity(Activity::Unloading);
    }
}

void Workbench::setEngineOptions(EngineOptions options) {
    const QString adapter = QString::fromStdString(std::exchange(options.adapter, {}));
    engineOptions_ = std::move(options);
    Q_EMIT engineOptionsChanged();
    Q_EMIT answerSettingsChanged();
    // With no model, the last attempt is tried again: the old options may be why it failed.
    if (const QString source = currentChoice().source; !source.isEmpty() || !adapter.isEmpty()) {
        openModel(source, adapter);
    }
}

void Workbench::openAdapter(const QString& adapter) {
    openModel(activity_ == Activity::Loading ? requested_.source : loaded_.source, adapter);
}

void Workbench::switchAdapter(bool on) {
    if (adapter_) {
        openModel(loaded_.source, on ? adapter_->source : QString());
    }
}

void Workbench::removeAdapter() {
    adapter_.reset();
    if (model_ && !loaded_.adapter.isEmpty()) {
        openModel(loaded_.source);
    } else {
        loaded_.adapter.clear();
        requested_.adapter.clear();
    }
    Q_EMIT modelChanged();
}

void Workbench::adoptModel(const ModelSummary& model) {
    const ModelChoice choice{QString::fromStdString(model.source), QString::fromStdString(model.adapterSource)};
    if (!choice.adapter.isEmpty()) {
        adapter_ = adapterOf(model);
    } else if (choice.source != loaded_.source) {
        adapter_.reset();
    }
    loaded_ = choice;
    setModel(model);
}

void Workbench::endLoad() {
    if (activity_ == Activity::Unloading) {
        requested_ = loaded_;
    }
    if (model_ && !bridge_.hasModel()) {
        setModel(std::nullopt);
    } else if (model_ && !model_->adapterSource.empty()) {
        adapter_ = adapterOf(*model_);  // its removal may have been cancelled
    }
    setActivity(Activity::Idle);
}

void Workbench::setModel(std::optional<ModelSummary> model) {
    model_ = std::move(model);
    needsReload_ = false;
    firstLiveId_ = conversation_.tree().nextId();
    findLiveTurns();
    Q_EMIT modelChanged();
    Q_EMIT inspectedStepChanged();
}

}  // namespace kvscope
