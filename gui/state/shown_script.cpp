#include "state/shown_script.h"

#include "capture/script_run_reader.h"
#include "common/wording.h"
#include "files.h"
#include "state/script_view.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace kvscope {
namespace {

using namespace std::chrono_literals;

// The script needs the cores too, so each job is followed by a rest in proportion to the time that it took.
constexpr int restPerWork = 4;
constexpr auto shortestReadingRest = 300ms;
constexpr auto shortestExplainingRest = 1000ms;

std::chrono::milliseconds restAfter(const QElapsedTimer& work, std::chrono::milliseconds shortest) {
    return std::max(shortest, std::chrono::milliseconds(restPerWork * work.elapsed()));
}

}  // namespace

bool namesScriptRun(const QString& file) {
    return file.endsWith(".kvrec", Qt::CaseInsensitive);
}

ShownScript::ShownScript(Requests& requests, const ModelState& model, Selection& selection)
    : model_(model), selection_(selection), request_(requests) {
    nextReading_.setSingleShot(true);
    rest_.setSingleShot(true);
    connect(&nextReading_, &QTimer::timeout, this, &ShownScript::readMore);
    connect(&rest_, &QTimer::timeout, this, &ShownScript::explainIfDue);
    connect(&opening_, &BackgroundJob::failed, this, [this](const Failure& failure) {
        Q_EMIT changed();
        Q_EMIT failed(messageOf(failure));
    });
    connect(&reading_, &BackgroundJob::failed, this, [this](const Failure& failure) {
        followed_.readFailure = messageOf(failure);
        Q_EMIT changed();
    });
    request_.on<SharedExplanation>(this, [this](const SharedExplanation& explanation) {
        followed_.explanation = explanation;
        followed_.needsLayout = true;
        readMore();
    });
    connect(&request_, &RequestSlot::progressed, this, [this](const Progress& progress) {
        activity_ = QString::fromStdString(progress.activity);
        Q_EMIT changed();
    });
    connect(&request_, &RequestSlot::ended, this, &ShownScript::endExplaining);
    connect(&selection, &Selection::changed, this, &ShownScript::followSelection);
    connect(&selection, &Selection::recordingChanged, this, &ShownScript::forget);
}

void ShownScript::open(const QString& file, const ModelChoice& weights) {
    open(std::make_shared<ScriptRunReader>(pathFromUtf8(file.toStdString())), weights);
}

void ShownScript::open(std::shared_ptr<ScriptRunReader> reader, const ModelChoice& weights) {
    const Followed followed{.reader = std::move(reader), .weights = weights, .needsLayout = true};
    sinceReading_.start();
    opening_.start(
        [followed](const std::stop_token&) {
            followed.reader->readMore();  // a file that is damaged from the start is not opened
            return gatherNews(followed);
        },
        [this, followed](const News& news) {
            selection_.show(*news.recording);
            followed_ = {
                .reader = followed.reader, .weights = followed.weights, .run = news.run, .restarts = news.restarts};
            take({.run = news.run, .restarts = news.restarts, .failure = news.failure});
            Q_EMIT opened();
        });
    Q_EMIT changed();
}

void ShownScript::forget() {
    request_.abandon();
    reading_.cancel();
    nextReading_.stop();
    rest_.stop();
    followed_ = {};
    Q_EMIT changed();
}

// This runs on another thread.
ShownScript::News ShownScript::gatherNews(const Followed& known) {
    News news{.run = known.run};
    bool hasChanged = !known.run;
    try {
        hasChanged = known.reader->readMore() || hasChanged;
    } catch (const Error& error) {
        news.failure = error.what();
        hasChanged = hasChanged || known.reader->run().calls != known.run->calls;
    }
    news.restarts = known.reader->restarts();
    const bool continues = news.restarts == known.restarts;
    if (hasChanged || !continues) {
        news.run = std::make_shared<const ScriptRun>(known.reader->run());
    }
    if (news.run != known.run || known.needsLayout) {
        news.recording = recordingOf(ScriptSteps(news.run, continues ? known.explanation : nullptr),
                                     continues ? known.focus : std::nullopt);
    }
    return news;
}

void ShownScript::readMore() {
    if (!followed_.reader || reading_.isRunning()) {
        return;
    }
    nextReading_.stop();
    sinceReading_.start();
    followed_.focus = selection_.selectedScriptStep();
    reading_.start([known = followed_](const std::stop_token&) { return gatherNews(known); },
                   [this](const News& news) { take(news); });
    followed_.needsLayout = false;
}

void ShownScript::take(const News& news) {
    if (news.restarts != followed_.restarts) {
        request_.abandon();
        rest_.stop();
        selection_.selectToken(std::nullopt);
        followed_ = {.reader = followed_.reader, .weights = followed_.weights, .restarts = news.restarts};
    } else if (news.run->hasEnded && !followed_.run->hasEnded) {
        followed_.whyUnexplained.clear();
    }
    const bool hasNews = std::exchange(followed_.run, news.run) != news.run || news.recording;
    const bool hasOtherFailure = std::exchange(followed_.readFailure, news.failure) != news.failure;
    if (news.recording) {
        selection_.updateScript(*news.recording);
        offerBadStep();
    }
    explainIfDue();
    if (hasNews || hasOtherFailure) {
        Q_EMIT changed();
    }
    if (followed_.needsLayout) {
        readMore();
    } else if (!reading_.isRunning()) {
        nextReading_.start(restAfter(sinceReading_, shortestReadingRest));
    }
}

// The selection is the user's unless it is empty, or is still the step that was selected for them.
void ShownScript::offerBadStep() {
    const std::optional<ScriptStep> bad = selection_.shownScript()->steps.badStep();
    const std::optional<ScriptStep> offered = std::exchange(followed_.offeredStep, bad);
    const std::optional<ScriptStep> selected = selection_.selectedScriptStep();
    if (bad != offered && (!selected || selected == offered)) {
        bad ? selection_.selectScriptStep(*bad) : selection_.selectToken(std::nullopt);
    }
}

// The turns are laid out again if the inspected step is not among them.
void ShownScript::followSelection() {
    const std::optional<ScriptStep> step = selection_.inspectedScriptStep();
    if (followed_.reader && step && !selection_.shownScript()->turnOf(*step)) {
        followed_.needsLayout = true;
        readMore();
    }
}

void ShownScript::explainIfDue() {
    const ScriptRun& run = *followed_.run;
    const bool isDue = run.hasEnded || (!rest_.isActive() && !run.calls.empty());
    if (isDue && followed_.run != followed_.submitted && !isExplaining() && followed_.whyUnexplained.isEmpty()) {
        explain();
    }
}

void ShownScript::explainWith(const ModelChoice& weights) {
    if (followed_.run) {
        followed_.weights = weights;
        followed_.whyUnexplained.clear();
        explain();
    }
}

void ShownScript::explain() {
    ExplainRun command{.run = followed_.run,
                       .model = followed_.weights.source.toStdString(),
                       .options = model_.engineOptionsFor(followed_.weights)};
    if (model_.summary()) {
        command.options.split.clear();  // it counts the loaded model's layers
    }
    followed_.submitted = followed_.run;
    sinceSubmitted_.start();
    request_.start(std::move(command), "Explaining the run");
}

void ShownScript::stopExplaining() {
    request_.abandon();
    followed_.whyUnexplained = "The explanation was stopped.";
    Q_EMIT changed();
}

void ShownScript::endExplaining(const RequestEnded& ending) {
    if (ending.failure) {
        followed_.whyUnexplained = messageOf(*ending.failure);
    } else if (ending.wasCancelled) {  // as when another model is loaded
        followed_.whyUnexplained = "The explanation was interrupted.";
    }
    if (followed_.run->hasEnded && !followed_.submitted->hasEnded) {
        followed_.whyUnexplained.clear();
    }
    rest_.start(restAfter(sinceSubmitted_, shortestExplainingRest));
    explainIfDue();
    Q_EMIT changed();
}

}  // namespace kvscope
