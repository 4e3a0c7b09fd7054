// Shows a script's recording in place of the conversation, has it explained, and follows its file as that changes.
#pragma once

#include "common/background_job.h"
#include "state/selection.h"

namespace kvscope {

class ScriptRunReader;

bool namesScriptRun(const QString& file);

class ShownScript : public QObject {
    Q_OBJECT

public:
    ShownScript(Requests& requests, const ModelState& model, Selection& selection);

    // `weights` takes the place of the model that the recording names. What is shown stays until the file has been
    // read.
    void open(const QString& file, const ModelChoice& weights = {});
    void open(std::shared_ptr<ScriptRunReader> reader, const ModelChoice& weights);
    bool isOpening() const { return opening_.isRunning(); }

    // Looks for news in the file now. It also does so by itself, several times a second.
    void readMore();

    bool isExplaining() const { return request_.isRunning(); }
    const QString& activity() const { return activity_; }
    const ModelChoice& weights() const { return followed_.weights; }
    void explainWith(const ModelChoice& weights);

    // After this, and after a failure, the run is explained again only if it ends, starts over or is asked for.
    void stopExplaining();
    const QString& whyUnexplained() const { return followed_.whyUnexplained; }

    // Empty unless the file can no longer be read. What was read before stays.
    const QString& readFailure() const { return followed_.readFailure; }

Q_SIGNALS:
    void opened();
    void changed();  // the state of the reading or the explanation has changed, or the recording was closed
    void failed(const QString& message);

private:
    struct Followed {
        std::shared_ptr<ScriptRunReader> reader;  // only one job at a time uses it
        ModelChoice weights;
        SharedScriptRun run;
        int restarts = 0;
        SharedScriptRun submitted;  // the run as it was last given to the backend
        SharedExplanation explanation;
        std::optional<ScriptStep> focus;
        std::optional<ScriptStep> offeredStep;  // the bad step that was last selected for the user
        bool needsLayout = false;
        QString whyUnexplained;
        QString readFailure;
    };

    struct News {
        SharedScriptRun run;
        int restarts = 0;
        QString failure;
        std::optional<Recording> recording;  // empty if nothing has changed
    };

    static News gatherNews(const Followed& known);
    void take(const News& news);
    void offerBadStep();
    void followSelection();
    void explainIfDue();
    void explain();
    void endExplaining(const RequestEnded& ending);
    void forget();

    const ModelState& model_;
    Selection& selection_;
    Followed followed_;
    RequestSlot request_;
    QString activity_;
    QTimer nextReading_;
    QTimer rest_;  // runs between two explanations of a growing run
    QElapsedTimer sinceReading_;
    QElapsedTimer sinceSubmitted_;
    BackgroundJob opening_;
    BackgroundJob reading_;
};

}  // namespace kvscope
