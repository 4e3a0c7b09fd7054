// Carries the worker's events to the window's thread, once a frame, and drops those of superseded jobs.
#pragma once

#include "service/worker.h"

#include <QElapsedTimer>
#include <QObject>
#include <QTimer>

namespace kvscope {

class EngineBridge : public QObject {
    Q_OBJECT

public:
    EngineBridge();

    // Each of these supersedes the job before it.
    void load(const QString& model, const EngineOptions& options);
    void unload();
    void answer(std::vector<Message> messages, const AnswerOptions& options);
    void answerSeveral(std::vector<Message> messages, const AnswerOptions& options, int count);
    void complete(std::string text, const AnswerOptions& options);
    void runLab(const QString& scenario);
    void examine(const QString& model, const EngineOptions& options, std::optional<std::vector<TokenId>> tokens);
    void compare(std::vector<TokenId> tokens, const std::filesystem::path& logitsFile, double tolerance);

    // Stops the job, whose closing signal still arrives.
    void stop();

    // Stops the job, of which nothing more is heard.
    void abandon();

    void pause() { worker_.pause(); }
    void stepOneToken() { worker_.stepOneToken(); }
    void resume() { worker_.resume(); }

    // This supersedes no job, but only the inspection before it.
    void inspect(std::shared_ptr<const InspectionRequest> request) { worker_.inspect(std::move(request)); }

    bool hasModel() const { return worker_.hasModel(); }
    std::optional<JobId> currentJob() const { return currentJob_; }

    // Turns the worker's events into the signals below.
    void deliver(const std::vector<WorkerEvent>& events);

Q_SIGNALS:
    // These two are sent for a superseded job too: the worker holds that model whether or not it is still wanted.
    void modelChanged(const kvscope::ModelSummary& model);
    void deviceChanged(const kvscope::ModelSummary& model);

    void progressed(const kvscope::Progress& progress);
    void stepped(const std::vector<kvscope::SharedStepRecord>& records);
    void laidOut(const kvscope::PromptLaidOut& laidOut);
    void noticed(const QString& text);
    void candidateEnded(const kvscope::Answer& answer);
    void inspected(const kvscope::Inspected& result);

    // One of these closes the current job.
    void loadEnded();  // or an unload
    void answered(const kvscope::Answer& answer);
    void allCandidatesEnded();
    void labEnded(const kvscope::LabResult& result);
    void examined(const kvscope::DoctorReport& report);
    void compared(const kvscope::Comparison& comparison);
    void failed(const QString& message);
    void baseModelMissing(const QString& message);
    void cancelled();

private:
    void scheduleFrame(bool canWait);
    void announce(const WorkerEvent& event);

    std::optional<JobId> currentJob_;
    QTimer frame_;
    QTimer framePainted_;
    QElapsedTimer sinceFrame_;
    double frameMilliseconds_ = 0;  // what recent frames took, with their painting
    Worker worker_;                 // last, so that its thread has ended before the rest goes
};

}  // namespace kvscope
