// The loaded model, its adapter and the engine's options, with the commands that load and unload them.
#pragma once

#include "state/requests.h"

namespace kvscope {

// The model and adapter to load. Each is a path or a hub id.
struct ModelChoice {
    QString source;
    QString adapter;  // empty for none
};

struct ChosenAdapter {
    QString name;
    QString source;
};

class ModelState : public QObject {
    Q_OBJECT

public:
    enum class Activity { Idle, Loading, Unloading };

    ModelState(Requests& requests, EngineOptions options, bool isRemote = false);

    // Whether the backend is another server. A source is then that server's name for a model, or empty for its only
    // one.
    bool isRemote() const { return isRemote_; }

    // During a load this is still the old model, so that the panels do not go blank for a reload.
    const std::optional<ModelSummary>& summary() const { return summary_; }
    Activity activity() const { return activity_; }
    bool isLoading() const { return activity_ == Activity::Loading; }
    bool isReady() const { return summary_ && activity_ == Activity::Idle; }

    // True if the user or a failed load has unloaded the model, and no other has taken its place.
    bool isUnloaded() const { return !summary_ && !loaded_.source.isEmpty(); }

    // True if the loaded model's weights file has been changed or lost.
    bool needsReload() const { return needsReload_; }

    // For the answers of the server's clients, whose events do not pass through `Requests`.
    void setNeedsReload(bool needsReload);
    void noteDeviceLoss(const std::optional<Fault>& fault);

    // Empty unless a GPU has been lost. Only a new process can use that GPU again.
    const QString& restartReason() const { return restartReason_; }

    // The model that was last requested, even if it failed to load.
    const ModelChoice& requestedChoice() const { return requested_; }

    // The loaded model. During a load, or with no model, it is the one that was last requested.
    const ModelChoice& currentChoice() const { return !isLoading() && summary_ ? loaded_ : requested_; }

    // If `source` is empty, the adapter is loaded with the base model that it names.
    void open(const QString& source, const QString& adapter = {});
    void reload() { open(loaded_.source, loaded_.adapter); }
    void reconnect() { open(requested_.source); }
    void unload();
    void cancelLoad() { request_.cancel(); }

    // The adapter that was chosen for this model, whether it is on or off.
    const std::optional<ChosenAdapter>& adapter() const { return adapter_; }
    void openAdapter(const QString& adapter) { open(isLoading() ? requested_.source : loaded_.source, adapter); }
    void switchAdapter(bool on);
    void removeAdapter();

    EngineOptions engineOptionsFor(const ModelChoice& choice) const;

    // Reloads the model, if there is one, with the adapter of `options`. The other options apply to later models too.
    void setEngineOptions(EngineOptions options);

Q_SIGNALS:
    void activityChanged();
    void replaced();  // a model was loaded or unloaded; `changed` follows
    void changed();   // the summary, the adapter, or the need for a reload or a restart has changed
    void engineOptionsChanged();
    void progressed(const kvscope::Progress& progress);
    void loadFailed(const kvscope::Failure& failure);

private:
    void setActivity(Activity activity);
    void follow(const Event& event);
    void adopt(const ModelSummary& model);
    void replace(std::optional<ModelSummary> model);
    void endLoad(const RequestEnded& ending);

    RequestSlot request_;
    EngineOptions options_;
    bool isRemote_;
    Activity activity_ = Activity::Idle;
    std::optional<ModelSummary> summary_;
    bool isInBackend_ = false;  // the backend still holds the model of `summary_`
    ModelChoice loaded_;        // the last model that loaded successfully
    ModelChoice requested_;
    std::optional<ChosenAdapter> adapter_;
    QString restartReason_;
    bool needsReload_ = false;
};

}  // namespace kvscope
