#include "core/hub/fake_hub.h"

#include <QtCore/QCryptographicHash>
#include <QtCore/QJsonArray>
#include <QtCore/QJsonDocument>
#include <QtCore/QJsonObject>
#include <QtNetwork/QTcpServer>
#include <QtNetwork/QTcpSocket>
#include <fmt/core.h>

namespace kvscope::test {
namespace {

std::string commitName(int number) {
    return fmt::format("{:040x}", number);
}

FakeHub::Request parseRequest(const std::string& text) {
    const std::size_t headEnd = text.find("\r\n\r\n");
    const QList<QByteArray> lines = QByteArray::fromStdString(text.substr(0, headEnd)).split('\n');
    const QList<QByteArray> words = lines.first().split(' ');
    const QByteArray path = QByteArray::fromPercentEncoding(words.value(1));
    const qsizetype fileStart = path.indexOf('/', path.indexOf("/resolve/") + qsizetype{sizeof "/resolve/"}) + 1;
    FakeHub::Request request{words.first().toStdString(), path.toStdString()};
    request.file = request.isListing() ? "" : path.mid(fileStart).toStdString();
    for (const QByteArray& line : lines.mid(1)) {
        const qsizetype colon = line.indexOf(':');
        request.headers[line.left(colon).toLower().toStdString()] = line.mid(colon + 1).trimmed().toStdString();
    }
    request.body = text.substr(headEnd + 4);
    return request;
}

bool isWholeRequest(const std::string& text) {
    if (text.find("\r\n\r\n") == std::string::npos) {
        return false;
    }
    FakeHub::Request request = parseRequest(text);
    return request.body.size() >= std::stoul('0' + request.headers["content-length"]);
}

std::string listingOf(const FakeHub::Files& files) {
    QJsonArray entries{QJsonObject{{"type", "directory"}, {"path", "folder.gguf"}, {"size", 0}}};
    for (const auto& [name, bytes] : files) {
        entries.append(QJsonObject{{"type", "file"}, {"path", name.c_str()}, {"size", static_cast<int>(bytes.size())}});
    }
    return QJsonDocument(entries).toJson().toStdString();
}

}  // namespace

FakeHub::FakeHub(Files files) : files_(std::move(files)) {
    std::promise<int> port;
    std::future<int> listening = port.get_future();
    thread_ = std::jthread([this, port = std::move(port)](const std::stop_token& stop) mutable { serve(stop, port); });
    port_ = listening.get();
}

void FakeHub::commit(Files files) {
    const std::scoped_lock lock(mutex_);
    files_ = std::move(files);
    ++commitCount_;
}

void FakeHub::setQuirk(Quirk quirk) {
    const std::scoped_lock lock(mutex_);
    quirk_ = std::move(quirk);
}

std::string FakeHub::url() const {
    return fmt::format("http://127.0.0.1:{}", port_);
}

std::string FakeHub::currentCommit() const {
    const std::scoped_lock lock(mutex_);
    return commitName(commitCount_);
}

std::vector<FakeHub::Request> FakeHub::takeRequests() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(requests_, {});
}

std::string FakeHub::hashOf(const std::string& name, const std::string& bytes) {
    const bool inLfs = name.ends_with(".safetensors") || name.ends_with(".gguf");
    const std::string hashed = inLfs ? bytes : fmt::format("blob {}{}{}", bytes.size(), '\0', bytes);
    const auto algorithm = inLfs ? QCryptographicHash::Sha256 : QCryptographicHash::Sha1;
    return QCryptographicHash::hash(hashed, algorithm).toHex().toStdString();
}

// One request per connection, and one at a time. Stalled connections stay open as children of the server.
void FakeHub::serve(const std::stop_token& stop, std::promise<int>& port) {
    constexpr int pollMilliseconds = 10;
    QTcpServer server;
    server.listen(QHostAddress::LocalHost);
    port.set_value(server.serverPort());
    while (!stop.stop_requested()) {
        if (!server.waitForNewConnection(pollMilliseconds)) {
            continue;
        }
        while (QTcpSocket* socket = server.nextPendingConnection()) {
            std::string text;
            while (!isWholeRequest(text) && socket->waitForReadyRead()) {
                text += socket->readAll().toStdString();
            }
            if (isWholeRequest(text)) {
                answer(*socket, text);
            }
        }
    }
}

void FakeHub::answer(QTcpSocket& socket, const std::string& requestText) {
    const Request request = parseRequest(requestText);
    const Reply reply = replyTo(request);
    if (!reply.silent) {
        std::string text = fmt::format("HTTP/1.1 {} Status\r\nConnection: close\r\n", reply.status);
        for (const auto& [name, value] : reply.headers) {
            text += fmt::format("{}: {}\r\n", name, value);
        }
        text += "\r\n";
        text += reply.body.substr(0, request.method == "HEAD" ? 0 : reply.bodyLimit.value_or(reply.body.size()));
        socket.write(text.data(), static_cast<qint64>(text.size()));
        while (socket.bytesToWrite() > 0 && socket.waitForBytesWritten()) {
        }
    }
    if (!reply.stall) {
        socket.close();
    }
}

FakeHub::Reply FakeHub::replyTo(const Request& request) {
    const std::scoped_lock lock(mutex_);
    requests_.push_back(request);
    Reply reply{.status = 404, .headers = {{"X-Repo-Commit", commitName(commitCount_)}}};
    if (request.isListing() && !files_.empty()) {
        reply = {.body = listingOf(files_)};
    } else if (const auto file = files_.find(request.file); file != files_.end()) {
        const auto& [name, bytes] = *file;
        reply.status = 200;
        reply.body = bytes;
        reply.headers["ETag"] = fmt::format("\"{}\"", hashOf(name, bytes));
        if (const auto range = request.headers.find("range"); range != request.headers.end()) {
            const std::size_t offset = std::stoul(range->second.substr(std::string_view("bytes=").size()));
            const std::string last = range->second.substr(range->second.find('-') + 1);
            reply.status = 206;
            reply.body = bytes.substr(offset, last.empty() ? std::string::npos : std::stoul(last) + 1 - offset);
            reply.headers["Content-Range"] =
                fmt::format("bytes {}-{}/{}", offset, offset + reply.body.size() - 1, bytes.size());
        }
    }
    reply.headers["Content-Length"] = std::to_string(reply.body.size());
    if (quirk_) {
        quirk_(request, reply);
    }
    return reply;
}

}  // namespace kvscope::test
