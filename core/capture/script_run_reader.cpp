#include "capture/script_run_reader.h"

#include "capture/script_run_builder.h"
#include "error.h"
#include "files.h"
#include "plain_text.h"
#include "platform/paths.h"
#include "platform/system.h"
#include "support/json_nesting.h"
#include "text_encoding.h"
#include "units.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <exception>
#include <limits>
#include <system_error>

namespace kvscope {
namespace {

constexpr std::uint64_t maxRecordingBytes = 512 << 20;  // an offset then fits the 32-bit `long` of Windows
constexpr std::size_t maxRecordingLineBytes = 64 << 20;
constexpr std::size_t maxRecordingHeaderBytes = 64 << 10;
constexpr const char* damagedRecordingRemedy = " The recording is damaged: get a whole copy, or record it again.";

// `start` is the beginning of a file that is not a recording.
[[noreturn]] void refuseAsRecording(std::string_view start, const std::string& source) {
    start = start.substr(0, 4096);
    const auto holds = [start](std::string_view part) { return start.find(part) != std::string_view::npos; };
    const auto begins = [start](std::initializer_list<std::string_view> marks) {
        return std::ranges::any_of(marks, [start](std::string_view mark) { return start.starts_with(mark); });
    };
    if (holds("\"kvcap\"")) {
        throw Error("{} is a capture of KVScope's own engine, not a recording of a script. Open it with `kvscope-cli "
                    "replay`, or as a capture in the window.",
                    source);
    }
    if (begins({"\x93NUMPY"})) {
        throw Error("{} is a NumPy array, not a recording. Give logits to `kvscope-cli compare`.", source);
    }
    if (begins({"\x80", "PK\x03\x04"})) {
        throw Error("{} is a pickle or a zip archive, not a recording. Choose the .kvrec file that `python -m kvscope "
                    "record` wrote.",
                    source);
    }
    if (begins({"\x1F\x8B", "\x28\xB5\x2F\xFD", "\xFD\x37zXZ"})) {
        throw Error("{} is compressed. Unpack the recording first.", source);
    }
    if (source.ends_with(".py") || begins({"import ", "from "}) || holds("\nimport ") || holds("\nfrom ")) {
        throw Error(
            "{0} is a Python script, not a recording. Record it first: python -m kvscope record -o run.kvrec {0}",
            source);
    }
    throw Error("{} is not a recording of a script. Choose the .kvrec file that `python -m kvscope record` wrote.",
                source);
}

// Whether the bracket that opens `line` is closed by its last character, as it is in no line that was torn.
bool isWholeRecord(std::string_view line) {
    JsonNesting nesting;
    std::size_t passed = 0;
    while (passed < line.size() && (passed == 0 || nesting.depth() > 0)) {
        nesting.pass(line[passed++]);
    }
    return passed == line.size() && nesting.depth() == 0 && line.ends_with('}');
}

// Whether a recording's header is followed by a CR, and then by more, within what should be its first line.
bool hasBareReturns(std::string_view line) {
    const std::size_t end = line.find("}\r");
    return end != std::string_view::npos && line.find("\"kvrec\"") < end;
}

}  // namespace

// Cuts a recording's bytes into lines, however they arrive.
class RecordingLines {
public:
    RecordingLines(std::string source, std::filesystem::path file)
        : source_(std::move(source)), builder_(std::move(file)) {}

    const ScriptRun& run() const { return builder_.run(); }
    std::uint64_t bytes() const { return bytes_; }
    std::int64_t records() const { return records_; }

    void requireSize(std::uint64_t bytes) const {
        if (bytes > maxRecordingBytes) {
            throw Error("{} is larger than the {} allowed for a recording. Record a shorter run.", source_,
                        formatBytes(maxRecordingBytes));
        }
    }

    void add(std::string_view piece) {
        bytes_ += piece.size();
        requireSize(bytes_);
        std::size_t searched = pending_.size();
        pending_ += decoder_.decode(std::string(piece), false, source_);
        if (constexpr std::string_view mark = "\xEF\xBB\xBF"; records_ == 0) {
            if (mark.starts_with(pending_)) {
                return;
            }
            pending_.erase(0, pending_.starts_with(mark) ? mark.size() : 0);
            searched = 0;
        }
        std::size_t start = 0;
        for (std::size_t end = 0; (end = pending_.find('\n', std::max(start, searched))) != std::string::npos;
             start = end + 1) {
            addLine(std::string_view(pending_).substr(start, end - start));
            ++lineNumber_;
        }
        pending_.erase(0, start);
        requirePlausible(pending_);
    }

    // Call this when no more bytes are there for now. An editor may have dropped the last line's break.
    void pause() {
        if (isWholeRecord(trimmed(pending_))) {
            addLine(pending_);
            pending_.clear();
        }
        builder_.publish();
    }

    ScriptRun finish() {
        pause();
        if (records_ == 0) {
            if (!trimmed(pending_).empty() && pending_.find("kvrec") == std::string::npos) {
                refuseAsRecording(pending_, source_);
            }
            throw Error("{} {}, so nothing was recorded. Record the script again.", source_,
                        trimmed(pending_).empty() ? "is empty" : "ends within its first line");
        }
        return run();
    }

private:
    std::string where() const { return fmt::format("{}, line {}", source_, lineNumber_); }

    // `line` may be unfinished, so that a wrong file is refused before much of it is read.
    void requirePlausible(std::string_view line) const {
        const std::string_view text = trimmed(line);
        if (records_ == 0 && hasBareReturns(text.substr(0, maxRecordingHeaderBytes))) {
            throw Error("{} has lines that end in a carriage return alone. Convert them to LF, or get the file as it "
                        "was recorded.",
                        source_);
        }
        if (records_ == 0 && (line.size() > maxRecordingHeaderBytes || !(text.empty() || text.starts_with('{')))) {
            refuseAsRecording(pending_, source_);
        }
        if (line.size() > maxRecordingLineBytes) {
            throw Error("{} is longer than the {} allowed. Record a smaller batch or a shorter prompt.", where(),
                        formatBytes(maxRecordingLineBytes));
        }
    }

    void addLine(std::string_view line) {
        requirePlausible(line);
        if (trimmed(line).empty()) {
            return;
        }
        if (records_ == 0 && line.find("\"kvrec\"") == std::string_view::npos) {
            refuseAsRecording(pending_, source_);
        }
        std::string place = where();
        Json json;
        try {
            json = parseJson(line, place);
        } catch (const Error& error) {
            throw Error("{}{}", error.what(), damagedRecordingRemedy);
        }
        const JsonSection record(json, std::move(place), damagedRecordingRemedy);
        if (records_ == 0) {
            addHeader(record);
        } else if (record.find("type") == nullptr && member(json, "format") == "kvrec") {
            throw Error("{} begins a second recording. Keep each run in a file of its own.", where());
        } else {
            builder_.addRecord(record);
        }
        ++records_;
    }

    void addHeader(const JsonSection& header) {
        if (const Json* format = header.find("format"); format == nullptr || *format != "kvrec") {
            refuseAsRecording(pending_, source_);
        }
        const int version = header.whole("version", 0, 1, std::numeric_limits<int>::max());
        if (version > recordingFormatVersion) {
            throw Error("{} has format version {}, and this KVScope reads up to {}. Open it with a newer KVScope.",
                        source_, version, int{recordingFormatVersion});
        }
        builder_.addHeader(header);
    }

    std::string source_;
    ScriptRunBuilder builder_;
    TextDecoder decoder_;
    std::string pending_;  // the text of the line that has not ended yet
    std::uint64_t bytes_ = 0;
    std::int64_t lineNumber_ = 1;
    std::int64_t records_ = 0;  // counting the header
};

class RecordingFile {
public:
    explicit RecordingFile(const std::filesystem::path& path)
        : name_(toUtf8(path)), file_(openFile(path, "rb"), std::fclose) {
        require(file_ != nullptr);
    }

    // The result is shorter than `most` only at the end of the file.
    std::string read(std::size_t most = 64 << 10) {
        std::string bytes(most, '\0');
        bytes.resize(std::fread(bytes.data(), 1, most, file_.get()));
        require(std::ferror(file_.get()) == 0);
        return bytes;
    }

    bool holdsAt(std::uint64_t offset, std::string_view bytes) {
        require(std::fseek(file_.get(), static_cast<long>(offset), SEEK_SET) == 0);
        return read(bytes.size()) == bytes;
    }

    void rewind() { holdsAt(0, {}); }

private:
    void require(bool succeeded) const {
        if (!succeeded) {
            const std::string cause = std::generic_category().message(errno);
            throw Error("Cannot read {}: {}.", name_, cause);
        }
    }

    std::string name_;
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

// One pass over one run's file.
class ScriptRunReader::Reading {
public:
    explicit Reading(const std::filesystem::path& file) : lines_(toUtf8(file), file) {}

    const ScriptRun& run() const { return lines_.run(); }

    // The first bytes that were read hold the time of the run, and the last hold the durations of its calls, so no
    // other run has both. If they are there, the file is left at the first byte that has not been read.
    bool isContinuedBy(RecordingFile& file) const {
        return file.holdsAt(0, firstBytes_) && file.holdsAt(lines_.bytes() - lastBytes_.size(), lastBytes_);
    }

    bool readRest(RecordingFile& file, std::uint64_t sizeBytes) {
        if (damage_) {
            std::rethrow_exception(damage_);
        }
        lines_.requireSize(sizeBytes);
        const std::int64_t recordsBefore = lines_.records();
        const std::uint64_t bytesBefore = lines_.bytes();
        for (std::string piece; !(piece = file.read()).empty();) {
            firstBytes_.append(piece, 0, keptBytes - firstBytes_.size());
            lastBytes_ += piece;
            lastBytes_.erase(0, lastBytes_.size() - std::min(lastBytes_.size(), keptBytes));
            rememberingDamage([&] { lines_.add(piece); });
        }
        if (lines_.bytes() != bytesBefore) {
            rememberingDamage([&] { lines_.pause(); });
        }
        return lines_.records() != recordsBefore;
    }

private:
    static constexpr std::size_t keptBytes = 16 << 10;

    template <typename Action>
    void rememberingDamage(const Action& action) {
        try {
            action();
        } catch (const Error&) {
            damage_ = std::current_exception();
            throw;
        }
    }

    RecordingLines lines_;
    std::string firstBytes_;
    std::string lastBytes_;
    std::exception_ptr damage_;  // thrown again until the file is replaced
};

ScriptRunReader::ScriptRunReader(std::filesystem::path file)
    : file_(std::move(file)), reading_(std::make_unique<Reading>(file_)) {}

ScriptRunReader::~ScriptRunReader() = default;

bool ScriptRunReader::readMore() {
    RecordingFile file(regularFile(file_));
    const bool startsOver = !reading_->isContinuedBy(file);
    if (startsOver) {
        reading_ = std::make_unique<Reading>(file_);
        ++restarts_;
        file.rewind();
    }
    return reading_->readRest(file, fileSizeOf(file_).value_or(0)) || startsOver;
}

const ScriptRun& ScriptRunReader::run() const {
    return reading_->run();
}

ScriptRun readScriptRun(const std::filesystem::path& file) {
    RecordingFile input(file);
    RecordingLines lines(toUtf8(file), file);
    lines.requireSize(fileSizeOf(file).value_or(0));
    for (std::string piece; !(piece = input.read()).empty();) {
        lines.add(piece);
    }
    return lines.finish();
}

ScriptRun parseScriptRun(std::string_view bytes, const std::string& source) {
    RecordingLines lines(source, {});
    lines.add(bytes);
    return lines.finish();
}

}  // namespace kvscope
