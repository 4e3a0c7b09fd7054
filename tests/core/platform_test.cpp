// What base/platform promises on every system. The trial of the Windows packages runs this under Wine too.
#include "files.h"
#include "log.h"
#include "platform/file_lock.h"
#include "platform/input_stream.h"
#include "platform/mapped_file.h"
#include "platform/paths.h"
#include "platform/shared_library.h"
#include "platform/system.h"
#include "program_run.h"
#include "support/test_support.h"
#include "text_encoding.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

using namespace kvscope;
using namespace kvscope::test;
namespace fs = std::filesystem;

namespace {

constexpr const char* foreignName = "Мои модели 日本 🙂";

std::string textOf(const fs::path& file) {
    return readFile(file, 1 << 20);
}

}  // namespace

class PlatformTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void utf16IsDecodedWhereverItsPiecesEnd() {
        using namespace std::string_literals;
        for (const std::string& bytes : {"\xFF\xFEx\0\x3D\xD8\0\xDEy\0"s, "\xFE\xFF\0x\xD8\x3D\xDE\0\0y"s}) {
            for (std::size_t step = 1; step <= bytes.size(); ++step) {
                TextDecoder decoder;
                std::string text;
                for (std::size_t offset = 0; offset < bytes.size(); offset += step) {
                    text += decoder.decode(bytes.substr(offset, step), false, "file");
                }
                QCOMPARE(text + decoder.decode("", true, "file"), "x😀y");
            }
        }
    }

    void unreadableUtf16IsRefusedWithItsCause() {
        using namespace std::string_literals;
        for (const std::string& bytes : {"\xFF\xFEx\0y"s, "\xFF\xFE\x3D\xD8"s, "\xFF\xFE\0\xDEx\0y\0"s}) {
            VERIFY_CONTAINS(errorOf([&] { decodeText(bytes, "file"); }), "file holds half of a UTF-16 character");
        }
        for (const std::string& bytes : {"x\0"s, "\0x"s}) {
            VERIFY_CONTAINS(errorOf([&] { decodeText(bytes, "file"); }), "UTF-16 without a byte-order mark");
        }
    }

    void anyNameAndAnyByteSurvive() {
        const ScratchFolder scratch;
        const std::string bytes("a\r\n\n\x1A\0\xFF", 7);
        const fs::path file = scratch.write(foreignName, bytes);
        QCOMPARE(toUtf8(fs::directory_iterator(scratch.path())->path().filename()), foreignName);
        QCOMPARE(textOf(file), bytes);
        QCOMPARE(fileSizeOf(file), 7);

        const MappedFile mapped(file);
        QCOMPARE(std::string(reinterpret_cast<const char*>(mapped.bytes().data()), mapped.bytes().size()), bytes);

        InputStream stream(file);
        QCOMPARE(stream.sizeBytes(), 7);
        std::string streamed;
        while (!stream.hasEnded()) {
            QVERIFY(stream.read(streamed, std::chrono::seconds(60)));
        }
        QCOMPARE(streamed, bytes);
    }

    void whatIsNoFileIsRefusedByName() {
        const ScratchFolder scratch;
        const fs::path missing = scratch.path() / pathFromUtf8(foreignName);
        QVERIFY(!fileSizeOf(missing) && !fileSizeOf(scratch.path()) && !resolvedPath(missing));
        VERIFY_CONTAINS(errorOf([&] { textOf(missing); }), std::string(foreignName) + ": No such file");
        VERIFY_CONTAINS(errorOf([&] { textOf(scratch.path()); }), "Is a directory");
        VERIFY_CONTAINS(errorOf([&] { InputStream{scratch.path()}; }), "Is a directory");
        VERIFY_CONTAINS(errorOf([&] { MappedFile{scratch.path()}; }), "is a folder");
        VERIFY_CONTAINS(errorOf([&] { MappedFile{missing}; }), foreignName);
        VERIFY_CONTAINS(errorOf([&] { FileLock(missing / "lock").tryLock(); }), foreignName);
        VERIFY_CONTAINS(errorOf([&] { SharedLibrary{missing}; }), foreignName);
    }

    void pathsAreMadeWholeAndPlain() {
        const ScratchFolder scratch;
        const fs::path file = scratch.write("a/b", "");
        QCOMPARE(absolutePath("x/../y"), fs::current_path() / "y");
        QCOMPARE(resolvedPath(scratch.path() / "a/../a/./b"), resolvedPath(scratch.path()).value() / "a" / "b");
        QVERIFY(MappedFile(file).bytes().empty());
        if (fs::path::preferred_separator == '\\') {
            QCOMPARE(toUtf8(absolutePath(R"(\\server\share\a\..\b)")), R"(\\server\share\b)");
        }
    }

    void appendingKeepsWhatIsThereAndCanBeMappedMeanwhile() {
        const ScratchFolder scratch;
        const fs::path file = scratch.write("partial", "one");
        const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(openFile(file, "ab"), std::fclose);
        QVERIFY(stream && std::fputs("two", stream.get()) >= 0 && flushToDisk(stream.get()));
        QCOMPARE(textOf(file), "onetwo");
        QCOMPARE(fileSizeOf(file), 6);
        QCOMPARE(MappedFile(file).bytes().size(), 6);
    }

    void aMappedFileThatChangesIsReported() {
        const ScratchFolder scratch;
        const fs::path file = scratch.write("weights", "one");
        const MappedFile mapped(file);
        mapped.requireIntact();
        std::this_thread::sleep_for(std::chrono::milliseconds(50));  // past the tick of the file system's clock
        std::FILE* stream = openFile(file, "ab");
        QVERIFY(stream != nullptr);
        std::fputs("two", stream);
        std::fclose(stream);
        VERIFY_CONTAINS(errorOf([&] { mapped.requireIntact(); }), "was changed while in use");
    }

    void aPrivateFileReplacesAnotherWhole() {
        const ScratchFolder scratch;
        const fs::path path = scratch.write(foreignName, "old");
        AtomicFile file(path, FileAccess::OwnerOnly);
        file.write("new");
        QCOMPARE(textOf(path), "old");
        file.commit();
        QCOMPARE(textOf(path), "new");
        QCOMPARE(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
        OutputFile(path, FileAccess::OwnerOnly).write("x");
        QCOMPARE(textOf(path), "x");
    }

    void aLockExcludesOthersUntilItsHolderLetsGo() {
        const ScratchFolder scratch;
        const fs::path path = scratch.path() / "lock";
        FileLock second(path);
        {
            FileLock first(path);
            QVERIFY(first.tryLock());
            QVERIFY(!second.tryLock());
            QVERIFY(fs::remove(path));  // as a conversation's holder does
        }
        QVERIFY(second.tryLock());
    }

    void onlyAnAbandonedMarkerIsACrash() {
        const ScratchFolder scratch;
        const fs::path state = scratch.path() / pathFromUtf8(foreignName);
        for (const char* variable : {"XDG_STATE_HOME", "LOCALAPPDATA"}) {
            qputenv(variable, toUtf8(state).c_str());
        }
        QCOMPARE(stateFolder(), state / "kvscope");
        const fs::path markers = stateFolder() / "running" / "test";
        {
            const ProgramRun first("test");
            QVERIFY(fileSizeOf(fs::directory_iterator(markers)->path()) > 0);
            QVERIFY(!ProgramRun("test").earlierCrash());
        }
        QVERIFY(fs::is_empty(markers));
        OutputFile(markers / "left").write("0.1.0\n");
        const ProgramRun next("test");
        QVERIFY(next.earlierCrash());
        VERIFY_CONTAINS(next.earlierCrash()->logTail, "started");
    }

    void theMachineIsDescribed() {
        QVERIFY(availableMemoryBytes() > 1 << 20);
        QVERIFY(usableCoreCount() >= 1 && std::cmp_less_equal(usableCoreCount(), std::thread::hardware_concurrency()));
        QVERIFY(std::ranges::any_of(
            loadedLibraries(), [](const fs::path& file) { return toUtf8(file).find("Qt6Core") != std::string::npos; }));
    }
};

QTEST_GUILESS_MAIN(PlatformTest)
#include "platform_test.moc"
