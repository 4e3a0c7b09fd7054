#include "log.h"

#include "files.h"
#include "platform/system.h"

#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/spdlog.h>

namespace kvscope {
namespace {

constexpr const char* loggerName = "kvscope";
constexpr std::size_t rotateAtBytes = 2 << 20;
constexpr std::size_t olderFilesKept = 3;

void write(spdlog::level::level_enum level, std::string_view message) {
    if (const auto logger = spdlog::get(loggerName)) {
        logger->log(level, message);
    }
}

}  // namespace

std::filesystem::path logFileOf(std::string_view program) {
    return stateFolder() / (std::string(program) + ".log");
}

void startLogFile(std::string_view program) {
    spdlog::drop(loggerName);
    const std::filesystem::path file = logFileOf(program);
    if (std::error_code ignored; std::filesystem::is_fifo(file, ignored)) {
        return;  // opening it would wait for a reader
    }
    try {
        const auto logger = spdlog::rotating_logger_mt(loggerName, toUtf8(file), rotateAtBytes, olderFilesKept);
        logger->flush_on(spdlog::level::info);
        // The log ends quietly at its first failure. After a failed rotation, spdlog has no file left to write to.
        logger->set_error_handler([](const std::string&) { spdlog::drop(loggerName); });
        logger->info("KVScope {} started", KVSCOPE_VERSION);
    } catch (const spdlog::spdlog_ex&) {
        spdlog::drop(loggerName);
    }
}

void logInfo(std::string_view message) {
    write(spdlog::level::info, message);
}

void logWarning(std::string_view message) {
    write(spdlog::level::warn, message);
}

void logError(std::string_view message) {
    write(spdlog::level::err, message);
}

}  // namespace kvscope
