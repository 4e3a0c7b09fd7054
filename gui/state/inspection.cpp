#include "state/inspection.h"

#include "cache_layout.h"

#include <QEvent>
#include <QVariant>

#include <algorithm>

namespace kvscope {
namespace {

constexpr int busyRetryMilliseconds = 250;

void addWants(const InspectionWants& more, InspectionWants& wants) {
    wants.attention.insert(more.attention.begin(), more.attention.end());
    wants.norms.insert(more.norms.begin(), more.norms.end());
    wants.attentionMeans = wants.attentionMeans || more.attentionMeans;
    wants.lens = wants.lens || more.lens;
    wants.prediction = wants.prediction || more.prediction;
    wants.promptPredictions = wants.promptPredictions || more.promptPredictions;
    wants.cacheCheck = wants.cacheCheck || more.cacheCheck;
    wants.experts = wants.experts || more.experts;
}

InspectionWants unmetWants(InspectionWants wants, const InspectionWants& met) {
    std::erase_if(wants.attention, [&met](int layer) { return met.attention.contains(layer); });
    std::erase_if(wants.norms, [&met](int layer) { return met.norms.contains(layer); });
    wants.attentionMeans = wants.attentionMeans && !met.attentionMeans;
    wants.lens = wants.lens && !met.lens;
    wants.prediction = wants.prediction && !met.prediction;
    wants.promptPredictions = wants.promptPredictions && !met.promptPredictions;
    wants.cacheCheck = wants.cacheCheck && !met.cacheCheck;
    wants.experts = wants.experts && !met.experts;
    return wants;
}

std::span<const TokenId> promptIdsOf(const InspectionRequest& request) {
    return std::span(request.tokens).first(request.promptTokens);
}

}  // namespace

Inspection::Inspection(Requests& requests, const ModelState& model, const Selection& selection,
                       const AnswerStream& stream)
    : model_(model), selection_(selection), stream_(stream), request_(requests) {
    refreshSoon_.setSingleShot(true);
    connect(&refreshSoon_, &QTimer::timeout, this, &Inspection::refresh);
    request_.on<SharedFindings>(this, [this](const SharedFindings& found) {
        request_.abandon();
        found->fault ? fail({.message = found->fault->message}) : take(*found);
    });
    connect(&request_, &RequestSlot::ended, this,
            [this](const RequestEnded& ending) { ending.failure ? fail(*ending.failure) : refresh(); });
    connect(&model, &ModelState::changed, this, [this] {
        forget();
        refresh();
    });
    const auto followStep = [this] {
        if (wanted() == InspectionWants()) {
            forget();  // this is cheaper than finding out whether the step is still the same
        }
        refresh();
    };
    connect(&selection, &Selection::inspectedStepChanged, this, followStep);
    connect(&stream, &AnswerStream::changed, this, followStep);
}

void Inspection::want(QObject* panel, InspectionWants wants) {
    if (!wants_.contains(panel)) {
        panel->installEventFilter(this);
        connect(panel, &QObject::destroyed, this, [this, panel] { wants_.erase(panel); });
    }
    if (InspectionWants& kept = wants_[panel]; kept != wants) {
        kept = std::move(wants);
        failure_.clear();
        refresh();
    }
}

void Inspection::checkCache() {
    checksCache_ = true;
    subject_.wants.cacheCheck = false;
    findings_.cacheCheck.reset();
    checkFailure_.clear();
    failure_.clear();
    hasNews_ = true;
    refresh();
}

bool Inspection::eventFilter(QObject* watched, QEvent* event) {
    if (event->type() == QEvent::Show || event->type() == QEvent::Hide) {
        refreshSoon_.start(0);  // deferred, because a panel is also hidden while it is being destroyed
    }
    return QObject::eventFilter(watched, event);
}

InspectionWants Inspection::wanted() const {
    InspectionWants all;
    for (const auto& [panel, wants] : wants_) {
        if (panel->property("visible").toBool()) {
            addWants(wants, all);
        }
    }
    return all;
}

QString Inspection::obstacle() const {
    if (selection_.shownScript()) {
        return "The recorder does not keep what happens inside the script’s layers, so this cannot be shown.";
    }
    if (selection_.shownCapture()) {
        return "A recording holds no keys or values, so it cannot be looked into. Go back to your chat for this.";
    }
    if (model_.isRemote()) {
        return "A remote engine cannot show this, since it needs the model’s own layers.";
    }
    if (!model_.isReady()) {
        return "This is computed by the model, and none is loaded yet.";
    }
    if (selection_.inspectsFault()) {
        return "A step that met a fault cannot be looked into. Click a token before it.";
    }
    if (selection_.showsRecording() && !selection_.shown().turns().back().finish && !selection_.hasSelection()) {
        return "This waits for the answer to end, so as not to slow it. Click a token to see it now.";
    }
    if (stream_.isWriting() && !selection_.showsRecording() && !selection_.hasSelection()) {
        return "This waits for the answer to end, so as not to slow it. Pause, or click a token, to see it now.";
    }
    const std::optional<AnswerContext> context = selection_.inspectedContext();
    const std::optional<int> position = selection_.inspectedPosition();
    if (!context || !position) {
        return selection_.hasSelection() || selection_.showsRecording()
                   ? "The tokens that this answer was written from were not kept."
                   : "Send a message, or click a token of an answer, to look inside its step.";
    }
    if (context->prompt().model != model_.summary()->fingerprint) {
        return "Another model or adapter wrote this answer. Load that one to look inside its steps.";
    }
    return *position == 0 ? "No step predicts a prompt’s first token. Click a later one." : "";
}

void Inspection::refresh() {
    InspectionWants wants = wanted();
    if (wants == InspectionWants()) {
        request_.abandon();
        announce(subject_.tokens.empty() ? State::Unavailable : State::Ready, {});
        return;
    }
    if (const QString reason = obstacle(); !reason.isEmpty()) {
        follow({.tokens = subject_.tokens, .promptTokens = subject_.promptTokens, .position = noValue});
        request_.abandon();
        announce(State::Unavailable, reason);
        return;
    }
    const AnswerContext context = *selection_.inspectedContext();
    const int selected = *selection_.inspectedPosition();
    const int promptTokens = context.prompt().size();
    hasNews_ = std::exchange(turn_, context.turn()) != context.turn() || hasNews_;
    follow({context.ids(std::max(selected + 1, promptTokens)), promptTokens, selected - 1});
    if (!failure_.isEmpty()) {
        announce(State::Unavailable, failure_);
        return;
    }

    const auto isNoLayer = [layers = std::ssize(model_.summary()->layers)](int layer) {
        return layer < 0 || layer >= layers;
    };
    std::erase_if(wants.attention, isNoLayer);
    std::erase_if(wants.norms, isNoLayer);
    wants.cacheCheck = checksCache_;
    if (const InspectionWants unmet = unmetWants(wants, subject_.wants); unmet == InspectionWants()) {
        request_.abandon();
        announce(State::Ready, {});
    } else {
        ask(unmet);
        announce(State::Computing, "Computing…");
    }
}

void Inspection::follow(InspectionRequest subject) {
    if (subject.position == subject_.position && subject.promptTokens == subject_.promptTokens &&
        subject.tokens == subject_.tokens) {
        return;
    }
    Findings kept;
    if (std::ranges::equal(promptIdsOf(subject), promptIdsOf(subject_))) {
        subject.wants.promptPredictions = subject_.wants.promptPredictions;
        kept.promptPredictions = std::move(findings_.promptPredictions);
    }
    forget();
    subject_ = std::move(subject);
    findings_ = std::move(kept);
    hasNews_ = true;
}

void Inspection::forget() {
    hasNews_ = hasNews_ || !subject_.tokens.empty();
    subject_ = {};
    findings_ = {};
    checksCache_ = false;
    checkFailure_.clear();
    failure_.clear();
    request_.abandon();
}

void Inspection::ask(const InspectionWants& wants) {
    // A cache check is too slow to restart for a hover, so other findings are requested after it has finished.
    if (request_.isRunning() && (asked_ == wants || (asked_.cacheCheck && wants.cacheCheck))) {
        return;
    }
    // The prefix cache finds a page by all of its tokens, so the request includes the rest of the last page.
    const AnswerContext context = *selection_.inspectedContext();
    const int count = std::min(context.size(), static_cast<int>(subject_.tokens.size()) + pageTokens);
    asked_ = wants;
    request_.start(InspectionRequest{context.ids(count), subject_.promptTokens, subject_.position, wants});
}

void Inspection::fail(const Failure& failure) {
    // A cache check needs memory for a second sequence, so the other findings may still succeed without it.
    checksCache_ = checksCache_ && !asked_.cacheCheck;
    (asked_.cacheCheck ? checkFailure_ : failure_) = QString::fromStdString(failure.message);
    hasNews_ = true;
    if (failure.kind == ErrorKind::Busy && !asked_.cacheCheck) {
        retryWhenFree();
    }
    refresh();
}

// Retries once no answer is running, because a running answer would only take the inspection's memory again.
void Inspection::retryWhenFree() {
    QTimer::singleShot(busyRetryMilliseconds, this, [this] {
        if (stream_.isRunning()) {
            retryWhenFree();
        } else {
            failure_.clear();
            refresh();
        }
    });
}

void Inspection::take(const Findings& found) {
    hasNews_ = true;
    // The heads of a layer that no panel wants any more are dropped, since with a long context they are large.
    const InspectionWants stillWanted = wanted();
    std::erase_if(subject_.wants.attention, [&](int layer) { return !stillWanted.attention.contains(layer); });
    for (auto& [layer, attention] : findings_.attention) {
        if (!subject_.wants.attention.contains(layer)) {
            attention.heads.clear();
        }
    }
    for (const auto& [layer, attention] : found.attention) {
        if (!subject_.wants.attention.contains(layer)) {
            findings_.attention[layer] = attention;
        }
    }
    findings_.norms.insert(found.norms.begin(), found.norms.end());
    if (asked_.lens) {
        findings_.lens = found.lens;
    }
    if (asked_.prediction) {
        findings_.prediction = found.prediction;
    }
    if (asked_.promptPredictions) {
        findings_.promptPredictions = found.promptPredictions;
    }
    if (asked_.cacheCheck) {
        findings_.cacheCheck = found.cacheCheck;
    }
    if (asked_.experts) {
        findings_.experts = found.experts;
    }
    addWants(asked_, subject_.wants);
    refresh();
}

void Inspection::announce(State state, const QString& reason) {
    if (std::exchange(hasNews_, false) || state != state_ || reason != reason_) {
        state_ = state;
        reason_ = reason;
        Q_EMIT changed();
    }
}

}  // namespace kvscope
