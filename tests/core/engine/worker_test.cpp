// The worker's thread, seen from another one.
#include "files.h"
#include "protocol/findings.h"
#include "service/worker.h"
#include "support/model_support.h"

#include <semaphore>

using namespace kvscope;
using namespace kvscope::test;

namespace {

class Client {
public:
    // Collects events up to the first of this type from this job.
    template <typename Content>
    Content await(JobId job) {
        for (;; ++next_) {
            while (next_ == events_.size()) {
                arrived_.acquire();
                for (WorkerEvent& event : worker.takeEvents()) {
                    events_.push_back(std::move(event));
                }
            }
            if (events_[next_].job == job && std::holds_alternative<Content>(events_[next_].content)) {
                return std::get<Content>(events_[next_++].content);
            }
        }
    }

    JobId load(const std::filesystem::path& model, EngineOptions options = {}) {
        options.device = testDevice();
        options.threads = 2;
        return worker.load(toUtf8(model), options);
    }

    std::shared_ptr<const InspectionRequest> inspect(int position) {
        auto request = std::make_shared<const InspectionRequest>(
            InspectionRequest{Reference("llama").firstTokens(20), 20, position, {.lens = true}});
        worker.inspect(request);
        return request;
    }

    // An answer that only a stop can end.
    JobId answerEndlessly() { return worker.answer({{"user", "the keys"}}, greedy(std::numeric_limits<int>::max())); }

private:
    std::counting_semaphore<> arrived_{0};
    std::vector<WorkerEvent> events_;
    std::size_t next_ = 0;

public:
    Worker worker{[this](bool /*canWait*/) { arrived_.release(); }};  // last, so that its thread ends first
};

}  // namespace

class WorkerTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void loadsAndThenAnswers() {
        Client client;
        QCOMPARE(client.await<ModelLoaded>(client.load(modelPath("gemma3"))).model.layerWindows,
                 (std::vector{16, 16, 0, 16}));
        const JobId job = client.worker.answer({{"user", "the keys"}}, greedy(5));
        const SharedStepRecord first = client.await<SharedStepRecord>(job);
        QCOMPARE(client.await<Answer>(job).tokens.front(), first->generated->chosen.id);
    }

    void aPausedAnswerDrawsOneTokenForEachStepAndCanBeStopped() {
        Client client;
        client.await<ModelLoaded>(client.load(modelPath("llama"), {.chunkTokens = 4, .onFull = OnFull::Shift}));
        client.worker.pause();
        const JobId job = client.answerEndlessly();
        client.await<PromptLaidOut>(job);
        for (int token = 0; token < 3; ++token) {
            client.worker.stepOneToken();
            while (!client.await<SharedStepRecord>(job)->generated) {
            }
        }
        client.worker.stop();
        QCOMPARE(client.await<Answer>(job).tokens.size(), 3U);

        const JobId next = client.worker.answer({{"user", "the keys"}}, greedy(5));
        client.await<PromptLaidOut>(next);
        client.worker.resume();
        QCOMPARE(client.await<Answer>(next).tokens.size(), 5U);

        client.worker.pause();
        client.await<PromptLaidOut>(client.answerEndlessly());  // and the worker must close on it
    }

    void stopEndsTheAnswerWithItsTextSoFar() {
        Client client;
        client.await<ModelLoaded>(client.load(modelPath("llama"), {.onFull = OnFull::Shift}));
        const JobId job = client.answerEndlessly();
        client.await<SharedStepRecord>(job);
        client.worker.stop();
        const auto answer = client.await<Answer>(job);
        QCOMPARE(answer.finish, Finish::Cancelled);
        QVERIFY(!answer.tokens.empty());
    }

    void anotherModelStopsTheAnswerUnderWay() {
        Client client;
        client.await<ModelLoaded>(client.load(modelPath("llama"), {.onFull = OnFull::Shift}));
        const JobId answer = client.answerEndlessly();
        client.await<SharedStepRecord>(answer);
        const JobId load = client.load(modelPath("gemma3"));
        QCOMPARE(client.await<Answer>(answer).finish, Finish::Cancelled);
        QCOMPARE(client.await<ModelLoaded>(load).model.family, "Gemma 3");
    }

    void anInspectionIsServedBesideAnAnswerAndInAPause() {
        Client client;
        client.inspect(3);
        VERIFY_CONTAINS(client.await<Inspected>(0).error, "No model is loaded");
        client.await<ModelLoaded>(client.load(modelPath("llama"), {.onFull = OnFull::Shift}));
        const JobId job = client.answerEndlessly();
        client.await<SharedStepRecord>(job);
        client.inspect(3);
        QCOMPARE(client.await<Inspected>(0).findings->lens.size(), std::size_t{2});
        client.await<SharedStepRecord>(job);  // it goes on
        client.worker.pause();
        client.inspect(20);
        VERIFY_CONTAINS(client.await<Inspected>(0).error, "no position 20");
        client.inspect(19);
        QVERIFY(client.await<Inspected>(0).findings);
        client.worker.stepOneToken();
        const auto pages = client.await<SharedStepRecord>(job)->pages;
        QCOMPARE(std::ranges::count(pages->groups[0].pages, PageUse::Own),  // the inspection's have been given back
                 std::ranges::count_if(pages->holders[0].pages[0],
                                       [&pages](int page) { return pages->groups[0].pages[page] == PageUse::Own; }));
        client.worker.stop();
        QCOMPARE(client.await<Answer>(job).finish, Finish::Cancelled);
    }

    void theNewestInspectionOutlastsAChangeOfModel() {
        Client client;
        client.await<ModelLoaded>(client.load(modelPath("llama")));
        client.inspect(3);
        client.await<Inspected>(0);  // its pages are kept, and must go before the model does
        const JobId load = client.load(modelPath("gemma3"));
        client.inspect(4);
        const auto newest = client.inspect(5);
        client.await<ModelLoaded>(load);
        auto result = client.await<Inspected>(0);
        if (result.request != newest) {  // the worker was quicker than this thread
            result = client.await<Inspected>(0);
        }
        QCOMPARE(result.request, newest);
        QCOMPARE(result.findings->lens.size(), std::size_t{4});
    }

    void closingInMidAnswerReturns() {
        auto client = std::make_unique<Client>();
        client->await<ModelLoaded>(client->load(modelPath("llama"), {.onFull = OnFull::Shift}));
        QVERIFY(client->await<SharedStepRecord>(client->answerEndlessly())->generated);
        client.reset();
    }

    void aBadModelLeavesTheLoadedOneInPlace() {
        Client client;
        VERIFY_CONTAINS(client.await<JobFailed>(client.answerEndlessly()).message, "No model is loaded");
        client.await<ModelLoaded>(client.load(modelPath("llama")));
        const ScratchFolder empty;
        VERIFY_CONTAINS(client.await<JobFailed>(client.load(empty.path())).message, "config.json");
        VERIFY_CONTAINS(client.await<JobFailed>(client.load(modelPath("llama"), {.contextTokens = 9999})).message,
                        "512");
        QVERIFY(client.worker.hasModel());
        QCOMPARE(client.await<Answer>(client.worker.answer({{"user", "the"}}, greedy(2))).finish, Finish::Length);
    }
};

QTEST_APPLESS_MAIN(WorkerTest)
#include "worker_test.moc"
