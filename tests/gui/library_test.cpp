// The model library in the real window, with a home folder and a hub of the test's own.
#include "common/wording.h"
#include "core/hub/hub_fixture.h"
#include "gui/window_driver.h"
#include "library/library_list.h"
#include "library/library_view.h"

#include <QElapsedTimer>
#include <QSettings>

using namespace kvscope;
using namespace kvscope::test;

namespace {

constexpr const char* secret = "hf_notToBeSeenAnywhere";

std::string ggufBytes(const std::string& name) {
    return readFile(fixturePath("models/gguf/" + name + ".gguf"), 1 << 24);
}

class LibraryDriver : public Driver {
public:
    LibraryDriver() {
        fixAnswerLength(3);
        click("openLibrary");
        listTester_.emplace(view()->model());
    }

    LibraryView* view() const { return find<LibraryView>("libraryList"); }
    bool shows(const QString& name) const { return find<QWidget>(name)->isVisible(); }

    [[nodiscard]] bool comesToShow(const QString& name) const {
        return eventually([&] { return shows(name) && find<QWidget>(name)->isEnabled(); });
    }

    [[nodiscard]] bool searched() {
        return eventually([this] { return !window.library().isSearching() && window.library().memory(); });
    }

    QModelIndex row(const QString& name) const {
        const QAbstractItemModel& list = *view()->model();
        return list.match(list.index(0, 0), Qt::DisplayRole, name, 1, Qt::MatchExactly).value(0);
    }

    void clickRow(const QString& name) const {
        QVERIFY2(row(name).isValid(), qPrintable(name));
        view()->scrollTo(row(name));
        QTest::mouseClick(view()->viewport(), Qt::LeftButton, {}, view()->visualRect(row(name)).center());
    }

    void enter(const QString& field, const QString& text) const {
        auto* edit = find<QLineEdit>(field);
        QVERIFY2(edit->isVisible(), qPrintable(field));
        edit->selectAll();
        QTest::keyClicks(edit, text);
        QTest::keyClick(edit, Qt::Key_Return);
    }

    [[nodiscard]] bool lookUp(const QString& name) {
        click("hubPage");
        enter("hubName", name);
        return eventually([this] { return !window.library().isLookingUp() && window.library().memory(); });
    }

    [[nodiscard]] bool addFolder(const std::filesystem::path& folder) {
        click("foldersPage");
        click("addFolder");
        const bool added = chooseFile(folder);
        click("diskPage");
        return added && searched();
    }

    [[nodiscard]] bool downloadReaches(std::uint64_t bytes) {
        return eventually([&] { return window.library().downloads().all().at(0).progress.doneBytes >= bytes; });
    }

    void closeLibrary() const { QTest::keyClick(find<QDialog>("library"), Qt::Key_Escape); }

private:
    std::optional<QAbstractItemModelTester> listTester_;
};

}  // namespace

class LibraryTest : public QObject {
    Q_OBJECT

    std::optional<HubFixture> hub_;

    void stallHalfway() {
        hub_->onWeights([](FakeHub::Reply& reply) {
            reply.bodyLimit = 50'000;
            reply.stall = true;
        });
    }

    void gate() {
        hub_->server.setQuirk([](const FakeHub::Request& request, FakeHub::Reply& reply) {
            const auto given = request.headers.find("authorization");
            if (!request.isListing() && (given == request.headers.end() || !given->second.ends_with(secret))) {
                reply = {.status = 401, .headers = {{"X-Error-Code", "GatedRepo"}, {"Content-Length", "0"}}};
            }
        });
    }

private Q_SLOTS:
    void initTestCase() {
        hideOffscreenWarnings();
        applyTheme(ThemeChoice::Light);
        qunsetenv("OLLAMA_MODELS");
    }

    void init() {
        hub_.emplace();
        hub_->server.commit(filesIn(fixturePath("models/gemma3")));
        QSettings::setPath(QSettings::IniFormat, QSettings::UserScope, pathText(hub_->home.path() / "settings"));
    }

    void cleanup() { hub_.reset(); }

    void aModelOfAnotherAppIsFoundAndLoadedByKeys() {
        hub_->home.write(".lmstudio/models/acme/big/big-BF16.gguf", ggufBytes("llama"));
        hub_->home.write(".lmstudio/models/acme/small/small-Q4_K_M.gguf", ggufBytes("gemma3-q4_k_m"));
        Driver user;
        QTest::keyClick(user.composer(), Qt::Key_L, Qt::ControlModifier);
        const QAbstractItemModel* list = user.find<LibraryView>("libraryList")->model();
        auto* filter = user.find<QLineEdit>("libraryFilter");
        QTest::keyClicks(filter, "studio");
        QVERIFY(eventually([&] { return list->rowCount() == 2; }));
        QTest::keyClick(filter, Qt::Key_Down);
        QCOMPARE(list->index(1, 0).data(LibraryList::FactsRole).toString(), "GGUF · Q4_K_M · Gemma 3 · LM Studio");
        QTest::keyClick(filter, Qt::Key_Return);
        QVERIFY(user.settle());
        VERIFY_CONTAINS(user.state.model.summary()->source, "small-Q4_K_M.gguf");
        QVERIFY(!user.find<QDialog>("library")->isVisible());
        QVERIFY(hub_->server.takeRequests().empty());
    }

    void anAddedFolderIsRememberedUntilItIsRemoved() {
        const ScratchFolder folder;
        const auto file = folder.write("мои, модели/mine.gguf", ggufBytes("llama"));
        const auto listsIt = [&](LibraryDriver& user) {
            return std::ranges::count(user.window.library().disk().entries, file, &LibraryEntry::path) == 1;
        };
        {
            LibraryDriver user;
            QVERIFY(user.searched() && !listsIt(user));
            QVERIFY(user.addFolder(file.parent_path()) && listsIt(user));
        }
        {
            LibraryDriver user;
            QVERIFY(user.searched() && listsIt(user));
            user.click("foldersPage");
            user.click("removeFolder");
            QVERIFY(eventually([&] { return !listsIt(user); }));
        }
        LibraryDriver user;
        QVERIFY(user.searched() && !listsIt(user));
        QVERIFY(std::filesystem::exists(file));
    }

    void anUnsupportedModelSaysWhyInPlainText() {
        const ScratchFolder folder;
        folder.write("<b>odd/config.json", "{\"model_type\": \"<i>mamba\"}");
        folder.write("<b>odd/model.safetensors", weights());
        LibraryDriver user;
        QVERIFY(user.addFolder(folder.path()));
        user.enter("libraryFilter", "<b>");
        const QModelIndex row = user.view()->currentIndex();
        QCOMPARE(row.data(LibraryList::BadgeRole).toString(), "Not supported");
        VERIFY_CONTAINS(row.data(Qt::ToolTipRole).toString().toStdString(), "&lt;b&gt;odd");
        VERIFY_CONTAINS(user.label("detailsName"), "<b>odd");
        VERIFY_CONTAINS(user.label("supportExplanation"), "<i>mamba");
        QVERIFY(user.state.model.requestedChoice().source.isEmpty());
        for (const QLabel* label : user.find<QDialog>("library")->findChildren<QLabel*>()) {
            QVERIFY2(label->textFormat() == Qt::PlainText, qPrintable(label->text()));
        }
    }

    void theCatalogueShowsSizeAndFitWithNoRequest() {
        LibraryDriver user;
        user.click("cataloguePage");
        QVERIFY(user.searched());
        const CatalogueEntry first = modelCatalogue().front();
        QCOMPARE(user.view()->model()->rowCount(), std::ssize(modelCatalogue()));
        QCOMPARE(user.label("detailsName"), first.model.name);
        QCOMPARE(user.label("supportVerdict"), "Supported");
        VERIFY_CONTAINS(user.label("fitVerdict"), "Fits");
        QCOMPARE(user.find<QPushButton>("download")->text(), "Download " + bytesText(first.model.sizeBytes));
        QVERIFY(hub_->server.takeRequests().empty());
    }

    void aFitIsJudgedByTheMemoryThereIs() {
        const LibraryEntry model{.sizeBytes = 900, .cacheBytes = 100};
        QCOMPARE(fitVerdictOf(model, MemoryRoom{1000, 0}).label, "Fits the GPU");
        QCOMPARE(fitVerdictOf(model, MemoryRoom{500, 500}).label, "Partly on the GPU");
        QCOMPARE(fitVerdictOf(model, MemoryRoom{0, 999}).label, "Too large");
        QCOMPARE(fitVerdictOf(model, std::nullopt).label, "");
    }

    void oneGgufFileIsChosenByNameOrFromTheList() {
        hub_->server.commit({{"tiny-Q4_0.gguf", ggufBytes("llama-q4_0")},
                             {"tiny-Q3_K_M.gguf", ggufBytes("llama-q3_k_m")},
                             {"tiny-TQ2_0.gguf", "GGUF"}});
        LibraryDriver user;
        QVERIFY(user.lookUp("https://huggingface.co/acme/tiny"));
        QCOMPARE(user.view()->model()->rowCount(), 3);
        QVERIFY(user.lookUp("acme/tiny:Q3_K_M"));
        QCOMPARE(user.label("detailsName"), "acme/tiny:Q3_K_M");
        QCOMPARE(user.label("supportVerdict"), "Supported");

        user.clickRow("acme/tiny:TQ2_0");
        QCOMPARE(user.label("supportVerdict"), "Not supported");
        QVERIFY(!user.find<QPushButton>("download")->isEnabled());
        user.clickRow("acme/tiny:Q4_0");
        QVERIFY(user.comesToShow("download"));
        QCOMPARE(user.label("supportVerdict"), "Supported");
        VERIFY_CONTAINS(user.label("detailsFacts"), formatBytes(ggufBytes("llama-q4_0").size()));

        user.click("download");
        QVERIFY(user.comesToShow("loadModel"));
        QCOMPARE(user.row("acme/tiny:Q3_K_M").data(LibraryList::PresenceRole).toString(), "");
        user.click("loadModel");
        QVERIFY(user.settle());
        QCOMPARE(user.state.model.summary()->source, "acme/tiny:Q4_0");
        QCOMPARE(user.banner("downloaded"), "");
    }

    void enterDownloadsTheFileChosenWithTheArrowKeys() {
        hub_->server.commit(
            {{"tiny-Q4_0.gguf", ggufBytes("llama-q4_0")}, {"tiny-Q3_K_M.gguf", ggufBytes("llama-q3_k_m")}});
        LibraryDriver user;
        QVERIFY(user.lookUp("acme/tiny:Q3_K_M"));
        auto* field = user.find<QLineEdit>("hubName");
        QTest::keyClick(field, user.view()->currentIndex().row() == 0 ? Qt::Key_Down : Qt::Key_Up);
        QVERIFY(user.comesToShow("download"));
        QTest::keyClick(field, Qt::Key_Return);
        QVERIFY(user.window.library().downloads().find("acme/tiny:Q4_0") != nullptr);
        QVERIFY(user.comesToShow("loadModel"));
    }

    void aCancelledDownloadIsListedAtOnce() {
        stallHalfway();
        LibraryDriver user;
        QVERIFY(user.searched() && user.lookUp(hubId));
        user.click("download");
        QVERIFY(user.downloadReaches(50'000));
        user.click("cancelDownload");
        user.click("diskPage");
        QVERIFY(user.searched());
        QCOMPARE(user.row(hubId).data(LibraryList::PresenceRole).toString(), "Unfinished");
    }

    void aDownloadGoesOnBesideTheChatAndResumesAfterACancel() {
        stallHalfway();
        LibraryDriver user;
        QVERIFY(user.lookUp(hubId));
        user.click("download");
        QVERIFY(user.downloadReaches(50'000));
        user.closeLibrary();
        QVERIFY(user.open(fixtureModel("llama")) && user.ask("Hello"));
        VERIFY_CONTAINS(user.find<QPushButton>("downloadStatus")->text().toStdString(), "KiB of");

        user.click("downloadStatus");
        user.click("cancelDownload");
        QVERIFY(!user.shows("downloadStatus"));
        QCOMPARE(user.find<QPushButton>("download")->text(), "Resume the download");
        hub_->server.setQuirk({});
        hub_->server.takeRequests();
        user.click("download");
        user.closeLibrary();
        QVERIFY(user.comesToShow("loadDownloaded"));
        QCOMPARE(hub_->takeWeightsRanges(), QStringList{"bytes=50000-"});

        user.click("loadDownloaded");
        QVERIFY(user.settle() && user.ask("More"));
        QCOMPARE(user.turns().at(3).modelName, QString(hubId).toStdString());
    }

    void closingWaitsForNoServerAndTheNextRunResumes() {
        stallHalfway();
        QElapsedTimer closing;
        {
            LibraryDriver user;
            QVERIFY(user.lookUp(hubId));
            user.click("download");
            QVERIFY(user.downloadReaches(50'000));
            hub_->server.setQuirk([](const auto&, FakeHub::Reply& reply) { reply.silent = reply.stall = true; });
            user.enter("hubName", "acme/other");
            closing.start();
            QVERIFY(user.window.close());
            QVERIFY(!user.shows("library"));
        }
        QVERIFY(closing.elapsed() < 15'000);  // half of the shortest time-out
        hub_->server.setQuirk({});
        LibraryDriver user;
        QVERIFY(user.searched());
        QCOMPARE(user.row(hubId).data(LibraryList::PresenceRole).toString(), "Unfinished");
        user.clickRow(hubId);
        user.click("download");
        QVERIFY(user.comesToShow("loadModel"));
    }

    void onlyTheNewestJobIsHeard() {
        BackgroundJob job;
        std::promise<void> release;
        std::promise<void> begun;
        QList<int> heard;
        const auto hear = [&](int number) { heard << number; };
        job.start(
            [&](const std::stop_token&) {
                begun.set_value();
                release.get_future().wait();
                return 1;
            },
            hear);
        begun.get_future().wait();
        job.start([](const std::stop_token&) { return 2; }, hear);
        const bool overtook = eventually([&] { return !job.isRunning(); });
        release.set_value();
        QTest::qWait(50);
        QVERIFY(overtook);
        QCOMPARE(heard, QList{2});
    }

    void aFailedLookUpOrDownloadIsExplained() {
        LibraryDriver user;
        QVERIFY(user.lookUp("not an id"));
        VERIFY_CONTAINS(user.banner("libraryProblem"), "not an id");
        QVERIFY(user.lookUp(hubId));
        QCOMPARE(user.banner("libraryProblem"), "");
        hub_->onWeights([](FakeHub::Reply& reply) { reply.body.back() ^= 1; });
        user.click("download");
        QVERIFY(user.comesToShow("accessVerdict"));
        VERIFY_CONTAINS(user.label("accessExplanation"), weightsName);
        VERIFY_CONTAINS(user.find<QPushButton>("downloadStatus")->text().toStdString(), "failed");
        hub_->server.setQuirk({});
        user.click("download");
        QVERIFY(user.comesToShow("loadModel"));
    }

    void aGatedModelLeadsToTheTokenWhichIsNeverShown() {
        gate();
        LibraryDriver user;
        QVERIFY(user.lookUp(hubId));
        VERIFY_CONTAINS(user.banner("libraryProblem"), "accept its terms");
        user.click("gatedToken");
        auto* field = user.find<QLineEdit>("accessToken");
        QCOMPARE(field->echoMode(), QLineEdit::Password);
        user.enter("accessToken", secret);
        QVERIFY(user.comesToShow("download"));
        QCOMPARE(user.label("supportVerdict"), "Supported");
        user.click("download");
        QVERIFY(user.comesToShow("loadModel"));

        user.click("tokenPage");
        QTest::keySequence(field, QKeySequence::Undo);
        QVERIFY(field->text().isEmpty());
        for (const QLabel* label : user.window.findChildren<QLabel*>()) {
            QVERIFY(!label->text().contains(secret) && !label->toolTip().contains(secret));
        }
        QVERIFY(user.comesToShow("removeToken"));
        user.click("removeToken");
        QVERIFY(eventually([&] { return user.label("tokenState") == "No token is saved."; }));
        QVERIFY(!std::filesystem::exists(hub_->home.path() / "token"));
    }

    void aGatedModelOpenedDirectlyLeadsThereToo() {
        gate();
        Driver user;
        QVERIFY(!user.open(hubId));
        user.click("giveToken");
        QVERIFY(user.find<QLineEdit>("accessToken")->isVisible());
    }

    // A name with no owner might be a mistyped folder, so its error is wrapped in another, which keeps the kind.
    void aGatedModelWithNoOwnerLeadsThereToo() {
        gate();
        Driver user;
        QVERIFY(!user.open("unknown"));
        VERIFY_CONTAINS(user.banner("loadFailure"), "taken for a hub id");
        QVERIFY(user.find<QAbstractButton>("giveToken")->isVisible());
    }

    void aDamagedTokenCanBeRemoved() {
        const auto file = hub_->home.write("token", "two words");
        LibraryDriver user;
        user.click("tokenPage");
        QVERIFY(user.comesToShow("tokenFailure"));
        user.click("removeToken");
        QVERIFY(eventually([&] { return user.label("tokenState") == "No token is saved."; }));
        QVERIFY(!std::filesystem::exists(file));
    }

    void anAdapterWaitsForTheBaseThatIsDownloaded_data() {
        QTest::addColumn<bool>("byBanner");
        QTest::newRow("banner") << true;
        QTest::newRow("library") << false;
    }

    void anAdapterWaitsForTheBaseThatIsDownloaded() {
        QFETCH(bool, byBanner);
        hub_->server.commit(filesIn(fixturePath("models/llama")));
        const ScratchFolder folder;
        std::filesystem::copy(fixturePath("models/adapters/llama"), folder.path() / "tuned");
        LibraryDriver user;
        user.state.model.open(pathText(folder.path() / "tuned"));
        QVERIFY(user.comesToShow("baseQuestion") && user.lookUp(hubId));
        user.click("download");
        user.closeLibrary();
        QVERIFY(user.comesToShow("loadDownloaded"));
        if (!byBanner) {
            user.choose("model", "showLibrary");
        }
        user.click(byBanner ? "loadDownloaded" : "loadModel");
        QVERIFY(user.settle());
        QCOMPARE(titleOf(user.state.model.summary().value()), "acme/tiny + tuned");

        user.choose("model", "showLibrary");
        QCOMPARE(user.find<QPushButton>("loadModel")->text(), "Load");
    }

    void anAdapterWithoutItsBaseAsksForOne() {
        const ScratchFolder folder;
        std::filesystem::copy(fixturePath("models/llama"), folder.path() / "base");
        std::filesystem::copy(fixturePath("models/adapters/llama"), folder.path() / "tuned");
        LibraryDriver user;
        QVERIFY(user.addFolder(folder.path()));
        user.clickRow("tuned");
        user.click("loadModel");
        QVERIFY(user.comesToShow("baseQuestion"));
        VERIFY_CONTAINS(user.banner("baseQuestion"), "../../llama");
        QVERIFY(user.banner("baseQuestion").find("--lora") == std::string::npos);
        QVERIFY(!user.find<QPushButton>("loadModel")->isEnabled());
        user.clickRow("base");
        user.click("loadModel");
        QVERIFY(user.settle());
        QCOMPARE(titleOf(*user.state.model.summary()), "base + tuned");

        // A question that is dismissed leaves nothing behind.
        user.state.model.open(pathText(folder.path() / "tuned"));
        QVERIFY(user.comesToShow("baseQuestion"));
        user.closeLibrary();
        user.choose("model", "showLibrary");
        user.click("loadModel");
        QVERIFY(user.settle());
        QCOMPARE(titleOf(*user.state.model.summary()), "base");

        user.choose("model", "showLibrary");
        QCOMPARE(user.row("base").data(LibraryList::PresenceRole).toString(), "Loaded");
        user.clickRow("tuned");
        user.click("applyToLoaded");
        QVERIFY(user.settle());
        QCOMPARE(titleOf(*user.state.model.summary()), "base + tuned");
    }
};

QTEST_MAIN(LibraryTest)
#include "library_test.moc"
