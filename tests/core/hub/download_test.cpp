// Downloads from servers that refuse, redirect, stall, hang up or send the wrong bytes.
#include "core/hub/hub_fixture.h"
#include "hub/access_token.h"
#include "log.h"
#include "platform/file_lock.h"
#include "support/http_client.h"

using namespace kvscope;
using namespace kvscope::test;
namespace fs = std::filesystem;

namespace {

constexpr std::size_t pieceBytes = 40'000;

void sendOnePiece(FakeHub::Reply& reply) {
    reply.bodyLimit = pieceBytes;
}

void stallAfterOnePiece(FakeHub::Reply& reply) {
    sendOnePiece(reply);
    reply.stall = true;
}

// Serves files and nothing more: no HEAD, ranges, hash, commit or length.
void actAsPlainMirror(const FakeHub::Request& request, FakeHub::Reply& reply) {
    reply.headers.clear();
    if (request.method == "HEAD") {
        reply.status = 501;
    } else if (reply.status == 206) {
        reply = {.body = neededFiles().at(request.file)};
    }
}

bool isCancelledWhen(const std::function<bool(const Progress&)>& condition) {
    std::stop_source stop;
    const auto onProgress = [&](const Progress& progress) {
        if (condition(progress)) {
            stop.request_stop();
        }
    };
    try {
        pullModel(hubId, onProgress, stop.get_token());
    } catch (const Cancelled&) {
        return true;
    }
    return false;
}

}  // namespace

class DownloadTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void progressCoversTheWholeDownload() {
        HubFixture hub;
        hub.onWeights(sendOnePiece);
        std::vector<Progress> reports;
        pullModel(hubId, [&](const Progress& progress) { reports.push_back(progress); });

        std::uint64_t totalBytes = 0;
        for (const auto& [name, bytes] : neededFiles()) {
            totalBytes += bytes.size();
        }
        QVERIFY(std::ranges::is_sorted(reports, {}, &Progress::doneBytes));
        for (const Progress& progress : reports) {
            QVERIFY(progress.doneBytes == 0 || progress.totalBytes == totalBytes);
        }
        QCOMPARE(reports.back().doneBytes, totalBytes);
        QCOMPARE(reports.back().activity, "Downloading model.safetensors");
    }

    void aCutConnectionResumes() {
        HubFixture hub;
        hub.onWeights(sendOnePiece);
        QVERIFY(filesIn(hub.locate()) == neededFiles());
        QCOMPARE(hub.takeWeightsRanges(), (QStringList{"all", "bytes=40000-", "bytes=80000-"}));
    }

    void aServerThatMishandlesRangesStartsAgain() {
        for (const int status : {200, 206, 416}) {
            HubFixture hub;
            hub.home.write(toUtf8(hub.partialWeights()), weights().substr(0, pieceBytes));
            hub.onWeights([status](FakeHub::Reply& reply) {
                if (reply.status == 206) {
                    reply = {.status = status, .headers = {{"Content-Range", "bytes 0-1/2"}}, .body = weights()};
                }
            });
            QVERIFY(filesIn(hub.locate()) == neededFiles());
            QCOMPARE(hub.takeWeightsRanges().size(), status == 200 ? 1 : 2);
        }
    }

    void aStallTimesOutAndIsResumed() {
        HubFixture hub;
        locateModel(hubId, ModelFiles::Tokenizer);
        hub.onWeights([](FakeHub::Reply& reply) {
            stallAfterOnePiece(reply);
            reply.silent = reply.status == 206;
        });
        qputenv("HF_HUB_DOWNLOAD_TIMEOUT", "1");
        VERIFY_CONTAINS(hub.failure(), "timed out");
        qunsetenv("HF_HUB_DOWNLOAD_TIMEOUT");

        qputenv("HF_HUB_OFFLINE", "1");
        VERIFY_CONTAINS(hub.failure(), "not whole");
        qunsetenv("HF_HUB_OFFLINE");

        hub.server.setQuirk({});
        hub.server.takeRequests();
        QVERIFY(filesIn(hub.locate()) == neededFiles());
        QCOMPARE(hub.takeWeightsRanges(), QStringList{"bytes=40000-"});
    }

    void cancellingEndsAStallAndKeepsWhatArrived() {
        HubFixture hub;
        hub.onWeights(stallAfterOnePiece);
        QVERIFY(isCancelledWhen([](const Progress& progress) { return progress.doneBytes > pieceBytes; }));
        QCOMPARE(hub.takeWeightsRanges(), QStringList{"all"});  // a time-out would have led to a second request
        QCOMPARE(fs::file_size(hub.partialWeights()), pieceBytes);
        QVERIFY(!fs::exists(hub.modelFolder() / "refs/main"));
    }

    void cancellingEndsTheWaitForASilentServer() {
        HubFixture hub;
        hub.server.setQuirk([](const auto&, auto& reply) { reply.silent = reply.stall = true; });
        QVERIFY(isCancelledWhen([&](const Progress&) { return !hub.server.takeRequests().empty(); }));
    }

    void aWrongHashIsRefusedAndNotKept() {
        for (const std::string name : {"tokenizer.json", weightsName}) {
            HubFixture hub;
            hub.server.setQuirk([name](const auto& request, auto& reply) {
                if (request.file == name) {
                    ++reply.body.back();
                }
            });
            VERIFY_CONTAINS(hub.failure(), name + " of acme/tiny arrived damaged");
            hub.server.setQuirk({});
            QVERIFY(filesIn(hub.locate()) == neededFiles());
        }
    }

    void aDamagedPartialFileIsFetchedAgain() {
        HubFixture hub;
        hub.home.write(toUtf8(hub.partialWeights()), "rubbish");
        QVERIFY(filesIn(hub.locate()) == neededFiles());
        QCOMPARE(hub.takeWeightsRanges(), (QStringList{"bytes=7-", "all"}));
    }

    void aWrongSizeIsRefused() {
        HubFixture hub;
        hub.onWeights([](FakeHub::Reply& reply) { reply = {.body = weights() + "more"}; });
        VERIFY_CONTAINS(hub.failure(), fmt::format("longer than the {} bytes expected", weights().size()));
        hub.onWeights([](FakeHub::Reply& reply) { reply = {.body = "short"}; });
        VERIFY_CONTAINS(hub.failure(), fmt::format("only 5 of its {} bytes", weights().size()));
        hub.server.setQuirk([](const auto&, auto& reply) { reply.headers["X-Linked-Size"] = "999999999999"; });
        VERIFY_CONTAINS(hub.failure(), "config.json of acme/tiny is said to hold");
    }

    void aBusyServerIsAskedAgain() {
        HubFixture hub;
        hub.onWeights([refusals = 0](FakeHub::Reply& reply) mutable { reply.status = ++refusals > 1 ? 200 : 503; });
        QVERIFY(filesIn(hub.locate()) == neededFiles());
        QCOMPARE(hub.takeWeightsRanges().size(), 2);
    }

    void aRefusalSaysHowToGetAccess() {
        HubFixture hub;
        const auto failureWith = [&](int status, const char* code) {
            hub.server.setQuirk([=](const auto&, auto& reply) { reply = {status, {{"X-Error-Code", code}}}; });
            return hub.failure();
        };
        VERIFY_CONTAINS(failureWith(401, "GatedRepo"),
                        "is gated. Sign in at https://huggingface.co/acme/tiny and accept its terms, then put a token");
        VERIFY_CONTAINS(failureWith(401, ""), "gated or private, or its name is misspelt");
        VERIFY_CONTAINS(failureWith(401, "RepoNotFound"), "Check the spelling");
        VERIFY_CONTAINS(failureWith(404, ""), "A private model needs an access token");
        qputenv("HF_TOKEN", "hf_secret");
        VERIFY_CONTAINS(failureWith(403, "GatedRepo"), "check that the token");
        QVERIFY(!fs::exists(hub.modelFolder()));
    }

    void anExpiredTokenDoesNotBlockAPublicModel() {
        for (const char* model : {hubId, "acme/tiny:Q4_0"}) {
            HubFixture hub;
            auto files = neededFiles();
            files["tiny-Q4_0.gguf"] = "GGUF";
            hub.server.commit(files);
            hub.home.write("token", "hf_expired");
            hub.server.setQuirk([](const auto& request, auto& reply) {
                if (request.headers.contains("authorization")) {
                    reply = {401, {{"X-Error-Message", "Invalid credentials in Authorization header"}}};
                }
            });
            QVERIFY(fs::exists(pullModel(model)));
            const auto hasToken = [](const auto& request) { return request.headers.contains("authorization"); };
            QCOMPARE(std::ranges::count_if(hub.server.takeRequests(), hasToken), 1);
        }
    }

    void anExpiredTokenIsNamedWhereOneIsNeeded() {
        for (const char* code : {"GatedRepo", "RepoNotFound"}) {
            HubFixture hub;
            qputenv("HF_TOKEN", "hf_expired");
            hub.server.setQuirk([code](const auto& request, auto& reply) {
                reply = {401, {{"X-Error-Code", request.headers.contains("authorization") ? "" : code}}};
            });
            VERIFY_CONTAINS(hub.failure(), "token was rejected, and may have expired");
        }
    }

    void noTokenIsSentWhenImplicitTokensAreDisabled() {
        HubFixture hub;
        qputenv("HF_TOKEN", "hf_secret");
        qputenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
        QVERIFY(filesIn(hub.locate()) == neededFiles());
        for (const auto& request : hub.server.takeRequests()) {
            QVERIFY(!request.headers.contains("authorization"));
        }
        hub.server.setQuirk([](const auto&, auto& reply) { reply = {401, {{"X-Error-Code", "GatedRepo"}}}; });
        VERIFY_CONTAINS(errorOf([] { pullModel(hubId); }), "unset HF_HUB_DISABLE_IMPLICIT_TOKEN");
    }

    void aRequestedPauseIsReadFromEitherHeader() {
        const auto pauseFor = [](std::map<std::string, std::string> headers) {
            const auto pause = net::HttpResponse{.headers = std::move(headers)}.requestedPause();
            return pause ? pause->count() : -1;
        };
        QCOMPARE(pauseFor({{"retry-after", "120"}}), 120);
        QCOMPARE(
            pauseFor({{"retry-after", "Wed, 21 Oct 2015 07:28:30 GMT"}, {"date", "Wed, 21 Oct 2015 07:28:00 GMT"}}),
            30);
        QCOMPARE(pauseFor({{"retry-after", "Wed, 21 Oct 2015 07:28:30 GMT"}}), 0);
        QCOMPARE(pauseFor({{"ratelimit", R"("api";r=0;t=55)"}}), 56);
        QCOMPARE(pauseFor({{"ratelimit", R"("api"; r=7; t=200, "resolvers"; r=0; t=9)"}}), 10);
        QCOMPARE(pauseFor({{"ratelimit", R"("api";r=7;t=200)"}, {"retry-after", "3"}}), 3);
        QCOMPARE(pauseFor({{"ratelimit", R"("api";r=7;t=200)"}, {"retry-after", "soon"}}), -1);
        QCOMPARE(pauseFor({}), -1);
    }

    void aRateLimitIsWaitedOut() {
        using Clock = std::chrono::steady_clock;
        HubFixture hub;
        hub.onWeights([reopening = std::optional<Clock::time_point>()](FakeHub::Reply& reply) mutable {
            reopening = reopening.value_or(Clock::now() + std::chrono::seconds(1));
            if (Clock::now() < *reopening) {
                reply = {429, {{"Retry-After", "1"}}};
            }
        });
        QVERIFY(filesIn(hub.locate()) == neededFiles());
        QCOMPARE(hub.takeWeightsRanges().size(), 2);
    }

    void aPauseIsShownAndCanBeCancelled() {
        HubFixture hub;
        hub.server.setQuirk([](const auto&, auto& reply) { reply = {429, {{"RateLimit", R"("api";r=0;t=299)"}}}; });
        QVERIFY(
            isCancelledWhen([](const Progress& progress) { return progress.activity.starts_with("Waiting 300 s"); }));
        QCOMPARE(hub.server.takeRequests().size(), 1);
    }

    void aPauseWithoutEndIsAnError() {
        HubFixture hub;
        for (const char* seconds : {"86400", "0"}) {
            hub.server.setQuirk([seconds](const auto&, auto& reply) { reply = {429, {{"Retry-After", seconds}}}; });
            VERIFY_CONTAINS(hub.failure(), fmt::format("HTTP 429, and asks for a pause of {} s", seconds));
        }
    }

    void aCachedModelDoesNotWaitForARateLimit() {
        HubFixture hub;
        const fs::path folder = hub.locate();
        fs::remove_all(hub.modelFolder() / ".no_exist");
        hub.server.takeRequests();
        hub.server.setQuirk([](const auto&, auto& reply) { reply = {429, {{"Retry-After", "1"}}}; });
        QCOMPARE(hub.locate(), folder);
        QCOMPARE(hub.server.takeRequests().size(), 1);
    }

    void aContentServersRefusalDoesNotCallTheModelGatedOrIncomplete() {
        for (const int status : {402, 403, 404}) {
            HubFixture hub;
            FakeHub storage({});
            storage.setQuirk([status](const auto&, auto& reply) { reply = {status}; });
            hub.server.setQuirk([&](const auto& request, auto& reply) {
                if (request.file == weightsName) {
                    reply = {302, {{"Location", storage.url() + "/x"}, {"X-Linked-ETag", reply.headers["ETag"]}}};
                }
            });
            const std::string message = hub.failure();
            VERIFY_CONTAINS(message, fmt::format("the content server {} answered with HTTP {}", storage.url(), status));
            QVERIFY2(message.find("gated") == std::string::npos, message.c_str());
        }
    }

    void theHubsOwnReasonIsPassedOn() {
        HubFixture hub;
        qputenv("HF_TOKEN", "hf_secret");
        const auto failureWith = [&](int status, const char* reason) {
            hub.server.setQuirk([=](const auto&, auto& reply) { reply = {status, {{"X-Error-Message", reason}}}; });
            return hub.failure();
        };
        VERIFY_CONTAINS(failureWith(402, "Over\x1B 1 TB"), R"(HTTP 402: "Over 1 TB"; an allowance for downloads)");
        VERIFY_CONTAINS(failureWith(403, "Access to this resource is disabled."), "answered with HTTP 403: \"Access");
        VERIFY_CONTAINS(failureWith(400, "hf_secret is odd"), "answered with HTTP 400.");
    }

    void aSignInPageIsNotTakenForAFile() {
        HubFixture hub;
        hub.server.setQuirk([](const auto&, auto& reply) { reply = {200, {{"Content-Type", "text/html"}}, "<p>"}; });
        VERIFY_CONTAINS(hub.failure(), "sent a web page in place of config.json");
    }

    void theTokenGoesToTheHubAlone() {
        HubFixture hub;
        hub.home.write("token", "hf_secret\n");
        FakeHub storage(neededFiles());
        storage.setQuirk([](const auto&, auto& reply) { reply.headers["ETag"] = std::string(64, 'a'); });
        hub.server.setQuirk([&](const auto& request, auto& reply) {
            if (request.path.starts_with("/acme/tiny/")) {
                reply = {307, {{"Location", "/acme/renamed/resolve/main/" + request.file}}};
            } else if (request.file == weightsName) {
                reply = {302, {{"Location", storage.url() + request.path}, {"X-Linked-ETag", reply.headers["ETag"]}}};
            }
        });

        QVERIFY(filesIn(hub.locate()) == neededFiles());
        QVERIFY(fs::exists(hub.weightsBlob()));
        for (auto& request : hub.server.takeRequests()) {
            QCOMPARE(request.headers["authorization"], "Bearer hf_secret");
        }
        const auto elsewhere = storage.takeRequests();
        QVERIFY(!elsewhere.empty());
        for (const auto& request : elsewhere) {
            QVERIFY(!request.headers.contains("authorization"));
        }
    }

    void aRedirectBackToTheHubDoesNotRegainTheToken() {
        HubFixture hub;
        qputenv("HF_TOKEN", "hf_secret");
        FakeHub elsewhere({});
        elsewhere.setQuirk([&](const auto& request, auto& reply) {
            reply = {302, {{"Location", hub.server.url() + "/acme/other/resolve/main/" + request.file}}};
        });
        hub.server.setQuirk([&](const auto& request, auto& reply) {
            if (request.path.starts_with("/acme/tiny/")) {
                reply = {302, {{"Location", elsewhere.url() + request.path}}};
            }
        });
        QVERIFY(filesIn(hub.locate()) == neededFiles());
        for (const auto& request : hub.server.takeRequests()) {
            QCOMPARE(request.headers.contains("authorization"), !request.path.starts_with("/acme/other/"));
        }
    }

    void aSavedTokenIsItsOwnersAloneAndIsUsedUntilRemoved() {
        HubFixture hub;
        const fs::path file = hub.home.write("token", "hf_old");
        fs::permissions(file, fs::perms::all);
        saveAccessToken(" hf_secret\n");
        QCOMPARE(readFile(file, 100), "hf_secret");
        QCOMPARE(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
        hub.locate();
        QCOMPARE(hub.server.takeRequests().front().headers["authorization"], "Bearer hf_secret");

        for (const char* bad : {"", "hf_secret\r\nX-Extra: 1"}) {
            const std::string message = errorOf([&] { saveAccessToken(bad); });
            QVERIFY(message.starts_with("The access token") && message.find("secret") == std::string::npos);
        }
        QCOMPARE(readAccessToken().value, "hf_secret");

        removeAccessToken();
        removeAccessToken();
        QCOMPARE(readAccessToken().value, "");
        qputenv("HF_TOKEN_PATH", "~/new/folder/token");
        saveAccessToken("hf_saved");
        QCOMPARE(readAccessToken().file, hub.home.path() / "new/folder/token");
        QVERIFY(!readAccessToken().fromEnvironment);
        qputenv("HF_TOKEN", "hf_set");
        QCOMPARE(readAccessToken().value, "hf_set");
        QVERIFY(readAccessToken().fromEnvironment);
    }

    void noSecretReachesAMessageOrTheLog() {
        HubFixture hub;
        qputenv("XDG_STATE_HOME", toUtf8(hub.home.path()).c_str());
        startLogFile("test");
        const fs::path logFile = logFileOf("test");
        qputenv("HF_TOKEN", "hf_secret");
        qputenv("HF_ENDPOINT", hub.server.url().insert(std::string_view("http://").size(), "me:secret@").c_str());
        hub.server.setQuirk([](const auto&, auto& reply) { reply = {302, {{"Location", "again?key=secret"}}}; });

        const std::string message = hub.failure();
        for (const std::string& text : {message, readFile(logFile, 1 << 20)}) {
            VERIFY_CONTAINS(text, "redirects in a circle");
            QVERIFY2(text.find("secret") == std::string::npos, text.c_str());
        }
    }

    void aRedirectToALocalFileIsRefused() {
        HubFixture hub;
        const std::string target = "file://" + toUtf8(hub.home.write("private.json", "{}"));
        hub.server.setQuirk([target](const auto&, auto& reply) { reply = {302, {{"Location", target}}}; });
        VERIFY_CONTAINS(hub.failure(), "not safe to follow");
    }

    void aProxyIsUsed() {
        HubFixture hub;
        FakeHub proxy(neededFiles());
        qputenv("http_proxy", proxy.url().c_str());
        QVERIFY(filesIn(hub.locate()) == neededFiles());
        QVERIFY(hub.server.takeRequests().empty());
        QVERIFY(proxy.takeRequests().front().path.starts_with(hub.server.url()));
    }

    void aPlainMirrorWorksAndIsThenCached() {
        HubFixture hub;
        hub.server.setQuirk(actAsPlainMirror);
        const fs::path folder = hub.locate();
        QVERIFY(filesIn(folder) == neededFiles());
        hub.server.takeRequests();
        QCOMPARE(hub.locate(), folder);
        QVERIFY(hub.server.takeRequests().empty());
    }

    void pullFollowsAPlainMirror() {
        HubFixture hub;
        hub.server.setQuirk(actAsPlainMirror);
        hub.locate();
        auto files = neededFiles();
        files.erase("chat_template.jinja");
        files[weightsName] = weights(1);
        hub.server.commit(files);
        QVERIFY(filesIn(pullModel(hubId)) == files);
    }

    void aFileCutShortIsNoticedWithoutALength() {
        for (const std::string name : {"tokenizer.json", weightsName}) {
            HubFixture hub;
            hub.server.setQuirk([name, gets = 0](const auto& request, auto& reply) mutable {
                actAsPlainMirror(request, reply);
                if (request.file == name && ++gets == 2) {  // the first only asks whether the file is there
                    reply.body.pop_back();
                }
            });
            QVERIFY(filesIn(hub.locate()) == neededFiles());
        }
    }

    void aRepositoryInGitsSha256FormatIsCachedUnderItsOwnCommit() {
        HubFixture hub;
        const std::string commit(64, 'c');
        hub.server.setQuirk([commit](const auto& request, auto& reply) {
            reply.headers["X-Repo-Commit"] = commit;
            if (reply.status == 200 && !request.isListing() && request.file != weightsName) {
                const std::string blob = fmt::format("blob {}{}{}", reply.body.size(), '\0', reply.body);
                reply.headers["ETag"] = FakeHub::hashOf(weightsName, blob);
            }
        });
        const fs::path folder = hub.locate();
        QCOMPARE(folder, hub.modelFolder() / "snapshots" / commit);
        QVERIFY(filesIn(folder) == neededFiles());
        QCOMPARE(readFile(hub.modelFolder() / "refs/main", 100), commit);
        hub.server.takeRequests();
        QCOMPARE(hub.locate(), folder);
        QVERIFY(hub.server.takeRequests().empty());
    }

    void aCommitInMidDownloadIsNotMixedIn() {
        HubFixture hub;
        hub.server.setQuirk([](const auto& request, auto& reply) {
            if (request.file == weightsName) {
                reply.headers["X-Repo-Commit"] = std::string(40, 'b');
            }
        });
        VERIFY_CONTAINS(hub.failure(), "changed on the server");
    }

    void anUnwritableCacheIsNamed() {
        HubFixture hub;
        hub.home.write("hub", "a file where the cache should be");
        VERIFY_CONTAINS(hub.failure(), "Cannot write " + toUtf8(hub.modelFolder()));
    }

    void aFullDiskIsReported() {
        if (!fs::exists("/dev/full")) {
            QSKIP("This system has no /dev/full.");
        }
        HubFixture hub;
        fs::create_directories(hub.partialWeights().parent_path());
        fs::create_symlink("/dev/full", hub.partialWeights());
        VERIFY_CONTAINS(hub.failure(), "No space left on device. Free some space");
        QVERIFY(!fs::exists(hub.weightsBlob()));
    }

    void twoDownloadsOfOneFileFetchItOnce() {
        HubFixture hub;
        const fs::path locks = hub.home.path() / "hub/.locks/models--acme--tiny";
        fs::create_directories(locks);
        std::optional<FileLock> gate(locks / (hub.weightsBlob().filename() += ".lock"));
        QVERIFY(gate->tryLock());
        const auto isWaiting = [](const Progress& progress) {
            return progress.activity == "Waiting for another download of model.safetensors";
        };
        QVERIFY(isCancelledWhen(isWaiting));

        // The gate opens once both are waiting at it, so they do meet.
        std::atomic<int> waiting = 0;
        const auto pull = [&] {
            return pullModel(hubId, [&, counted = false](const Progress& progress) mutable {
                if (isWaiting(progress) && !std::exchange(counted, true) && ++waiting == 2) {
                    gate.reset();
                }
            });
        };
        auto other = std::async(std::launch::async, pull);
        QVERIFY(filesIn(pull()) == neededFiles());
        QVERIFY(filesIn(other.get()) == neededFiles());
        QCOMPARE(hub.takeWeightsRanges(), QStringList{"all"});
    }
};

QTEST_GUILESS_MAIN(DownloadTest)
#include "download_test.moc"
