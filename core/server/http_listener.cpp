#include "server/http_listener.h"

#include "error.h"
#include "log.h"
#include "plain_text.h"
#include "platform/sockets.h"
#include "support/percent_coding.h"

// Asio compiles much faster without these.
#define BOOST_ASIO_DISABLE_BOOST_DATE_TIME
#define BOOST_ASIO_DISABLE_CONCEPTS
#define BOOST_ASIO_DISABLE_CO_AWAIT

// One thread runs every handler, so they need no fences, which TSan does not support.
#define BOOST_ASIO_DISABLE_FENCED_BLOCK

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/basic_dynamic_body.hpp>
#include <boost/beast/http/parser.hpp>

#include <array>
#include <limits>
#include <thread>
#include <typeinfo>

namespace kvscope {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using namespace std::chrono_literals;

using SocketClock = std::chrono::steady_clock;
using SocketError = boost::system::error_code;
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<asio::ip::tcp, Executor>;
using Timer = asio::basic_waitable_timer<SocketClock, asio::wait_traits<SocketClock>, Executor>;

// This kind of body takes memory as its bytes arrive, whatever Content-Length promises.
using RequestParser = http::request_parser<http::basic_dynamic_body<boost::beast::flat_buffer>>;

// Connections beyond the limit are kept just long enough to get a 429, or an answer from /health.
constexpr std::size_t mostSurplusConnections = 64;

// A connection that has had no request under way for this long gives its place to a new one when all are taken.
constexpr auto displaceableAfter = 2s;

// Left to itself, the system would buffer megabytes for a client that reads nothing.
constexpr std::size_t systemSendBytes = 256 << 10;

std::string copyOf(boost::beast::string_view text) {
    return {text.data(), text.size()};
}

RequestHead headOf(const RequestParser& parser) {
    const std::string target = copyOf(parser.get().target());
    RequestHead head{.method = copyOf(parser.get().method_string()),
                     .path = percentDecoded(target.substr(0, target.find('?'))),
                     .hasBody = !parser.is_done()};
    for (const auto& field : parser.get()) {
        const auto [entry, isNew] = head.headers.try_emplace(lowerCased(copyOf(field.name_string())));
        entry->second += (isNew ? "" : ", ") + copyOf(field.value());
    }
    return head;
}

// The exception's message may quote a request, so the log gets only its type.
void logServerException(const std::exception& exception) {
    logError(fmt::format("The server met an unexpected {}.", typeid(exception).name()));
}

}  // namespace

class HttpListener::Loop {
public:
    Loop(const ServerLimits& givenLimits, HttpHandler& givenHandler) : limits(givenLimits), handler(givenHandler) {}

    void listen(const asio::ip::tcp::endpoint& endpoint);
    void accept();
    void run();

    const ServerLimits limits;
    HttpHandler& handler;
    asio::io_context context{1};
    asio::basic_socket_acceptor<asio::ip::tcp, Executor> acceptor{context};
    std::map<ConnectionId, std::shared_ptr<Connection>> connections;  // the oldest first
    std::size_t arrivingBodyBytes = 0;
    std::thread thread;

private:
    void add(Socket socket);
    bool makeRoom();
    void checkTimesSoon();

    Timer acceptTimer_{context};
    Timer checkTimer_{context};
    bool checksTimes_ = false;
    ConnectionId newestConnection_ = 0;
};

// A read is always pending, even while a request is being answered, so that a client's leaving is noticed at once.
class HttpListener::Connection : public std::enable_shared_from_this<Connection> {
public:
    Connection(Loop& loop, ConnectionId id, Socket socket, bool isSurplus)
        : loop_(loop), id_(id), socket_(std::move(socket)), isSurplus_(isSurplus) {}

    bool isSurplus() const { return isSurplus_; }

    bool isDisplaceable(SocketClock::time_point now) const {
        return (phase_ == Phase::Idle || phase_ == Phase::Head || phase_ == Phase::Closing) &&
               now - phaseStart_ > displaceableAfter;
    }

    void read() {
        socket_.async_read_some(asio::buffer(received_), [self = shared_from_this()](SocketError error, size_t bytes) {
            self->complete(&Connection::onRead, error, bytes);
        });
    }

    void reply(const ServerReply& reply) {
        isChunked_ = reply.isStream && isHttp11_;
        keepsAlive_ = keepsAlive_ && (isChunked_ || !reply.isStream);
        const auto reason = http::obsolete_reason(http::int_to_status(reply.status));
        waiting_ += fmt::format("HTTP/1.1 {} {}\r\nConnection: {}\r\n", reply.status, copyOf(reason),
                                keepsAlive_ ? "keep-alive" : "close");
        for (const auto& [name, value] : reply.headers) {
            waiting_ += fmt::format("{}: {}\r\n", name, value);
        }
        if (!reply.contentType.empty()) {
            waiting_ += fmt::format("Content-Type: {}\r\n", reply.contentType);
        }
        if (reply.isStream) {
            waiting_ += isChunked_ ? "Transfer-Encoding: chunked\r\n\r\n" : "\r\n";
        } else {
            waiting_ += fmt::format("Content-Length: {}\r\n\r\n", reply.body.size());
        }
        enter(reply.isStream ? Phase::Streaming : Phase::Replied);
        append(head_.method == "HEAD" ? std::string_view() : reply.body);
        write();
    }

    void stream(std::string_view events, bool isLast) {
        if (waiting_.size() > loop_.limits.unsentBytes) {
            SocketError ignored;
            ignored = socket_.close(ignored);  // the pending read then fails, and that tells the handler
            return;
        }
        append(events);
        if (isLast) {
            waiting_ += isChunked_ ? "0\r\n\r\n" : "";
            enter(Phase::Replied);
        }
        write();
    }

    void checkTimes(SocketClock::time_point now) {
        const ServerLimits& limits = loop_.limits;
        const auto inPhase = now - phaseStart_;
        if (isWriting_ ? now - lastWrite_ > limits.stallTime
                       : (phase_ == Phase::Idle && inPhase > limits.idleTime) ||
                             (phase_ == Phase::Closing && inPhase > limits.sendTime)) {
            close();
        } else if ((phase_ == Phase::Head || phase_ == Phase::Body) && now - requestStart_ > limits.sendTime) {
            refuse(ReadProblem::TooSlow);
        } else if (phase_ == Phase::Streaming && !isWriting_ && now - lastWrite_ > limits.heartbeatTime) {
            stream(": keep-alive\n\n", false);
        }
    }

    void close() {
        const std::shared_ptr<Connection> self = shared_from_this();
        const Phase last = std::exchange(phase_, Phase::Closed);
        SocketError ignored;
        ignored = socket_.close(ignored);
        dropParser();
        loop_.connections.erase(id_);
        if (last == Phase::Handling || last == Phase::Streaming) {
            loop_.handler.onDisconnect(id_);
        }
    }

private:
    enum class Phase {
        Idle,
        Head,
        Body,
        Handling,
        Streaming,
        Replied,  // the rest of the reply is being written
        Closing,  // input is dropped until the client closes, since closing over unread input could destroy the reply
        Closed,
    };

    void enter(Phase phase) {
        phase_ = phase;
        phaseStart_ = SocketClock::now();
    }

    // An exception ends this connection alone.
    void complete(void (Connection::*proceed)(std::size_t), const SocketError& error, std::size_t bytes) {
        try {
            if (!error && phase_ != Phase::Closed) {
                (this->*proceed)(bytes);
                return;
            }
        } catch (const std::exception& exception) {
            logServerException(exception);
        }
        close();
    }

    void onRead(std::size_t bytes) {
        input_.append(received_.data(), bytes);
        parse();
        if (phase_ > Phase::Body && (!keepsAlive_ || input_.size() > loop_.limits.headBytes)) {
            keepsAlive_ = false;  // a client that has sent this much ahead must send it again
            input_.clear();
        }
        read();
    }

    void parse() {
        if (phase_ == Phase::Idle) {
            input_.erase(0, input_.find_first_not_of("\r\n"));
            if (!input_.empty()) {
                beginRequest();
            }
        }
        while ((phase_ == Phase::Head || phase_ == Phase::Body) && !input_.empty()) {
            SocketError error;
            const std::size_t used = parser_->put(asio::const_buffer(input_.data(), input_.size()), error);
            input_.erase(0, used);
            const bool needsMore = error == http::error::need_more;
            if (const auto problem = account(used, needsMore ? SocketError() : error, needsMore)) {
                refuse(*problem);
                return;
            }
            if (phase_ == Phase::Head && parser_->is_header_done()) {
                onHead();
            }
            if (phase_ == Phase::Body && parser_->is_done()) {
                onWholeRequest();
            }
            if (needsMore) {
                return;
            }
        }
    }

    void beginRequest() {
        enter(Phase::Head);
        requestStart_ = phaseStart_;
        head_ = {};
        headBytes_ = 0;
        parser_.emplace();
        parser_->header_limit(static_cast<std::uint32_t>(loop_.limits.headBytes));
        parser_->body_limit(std::numeric_limits<std::uint64_t>::max());
    }

    // Counts what the parser has taken. Its own limit on the head holds only within one call.
    std::optional<ReadProblem> account(std::size_t used, const SocketError& error, bool needsMore) {
        const ServerLimits& limits = loop_.limits;
        const std::size_t unparsed = needsMore ? input_.size() : 0;
        if (phase_ == Phase::Head) {
            headBytes_ += used;
            if (error == http::error::header_limit || headBytes_ + unparsed > limits.headBytes) {
                return ReadProblem::HeadTooLarge;
            }
        }
        if (error || unparsed > limits.headBytes) {
            return ReadProblem::Malformed;
        }
        const std::size_t grown = parser_->get().body().size() - bodyBytes_;
        bodyBytes_ += grown;
        loop_.arrivingBodyBytes += grown;
        if (bodyBytes_ > limits.bodyBytes) {
            return ReadProblem::BodyTooLarge;
        }
        if (grown > 0 && !loop_.handler.hasRoomForBody(bodyBytes_, loop_.arrivingBodyBytes)) {
            return ReadProblem::TooManyBodyBytes;
        }
        return std::nullopt;
    }

    void onHead() {
        head_ = headOf(*parser_);
        isHttp11_ = parser_->get().version() >= 11;
        keepsAlive_ = parser_->keep_alive() && !isSurplus_;
        if ((isHttp11_ && !head_.header("host")) ||
            lowerCased(head_.header("transfer-encoding").value_or("chunked")) != "chunked") {
            refuse(ReadProblem::Malformed);
        } else if (const std::optional<ServerReply> refusal = loop_.handler.onHead(head_, isSurplus_)) {
            keepsAlive_ = keepsAlive_ && !head_.hasBody;
            dropParser();
            reply(*refusal);
        } else if (parser_->content_length().value_or(0) > loop_.limits.bodyBytes) {
            refuse(ReadProblem::BodyTooLarge);
        } else {
            enter(Phase::Body);
            parser_->eager(true);
            if (isHttp11_ && head_.hasBody && lowerCased(head_.header("expect").value_or("")) == "100-continue") {
                waiting_ += "HTTP/1.1 100 Continue\r\n\r\n";
                write();
            }
        }
    }

    void onWholeRequest() {
        const boost::beast::flat_buffer body = std::move(parser_->get().body());
        dropParser();
        enter(Phase::Handling);
        loop_.handler.onRequest(id_, head_, {static_cast<const char*>(body.data().data()), body.size()});
    }

    void refuse(ReadProblem problem) {
        keepsAlive_ = false;
        dropParser();
        reply(loop_.handler.onProblem(head_, problem));
    }

    void dropParser() {
        parser_.reset();
        loop_.arrivingBodyBytes -= std::exchange(bodyBytes_, 0);
    }

    void append(std::string_view content) {
        if (!isChunked_) {
            waiting_ += content;
        } else if (!content.empty()) {
            waiting_.append(fmt::format("{:x}\r\n", content.size())).append(content).append("\r\n");
        }
    }

    void write() {
        if (isWriting_) {
            return;
        }
        if (writtenBytes_ == writing_.size()) {
            writing_ = std::exchange(waiting_, {});
            writtenBytes_ = 0;
        }
        lastWrite_ = SocketClock::now();
        isWriting_ = true;
        // Windows completes a write only as a whole, so a larger one would hide a slow reader's progress.
        const std::size_t bytes = std::min(writing_.size() - writtenBytes_, systemSendBytes);
        socket_.async_write_some(asio::const_buffer(writing_.data() + writtenBytes_, bytes),
                                 [self = shared_from_this()](SocketError error, std::size_t written) {
                                     self->complete(&Connection::onWritten, error, written);
                                 });
    }

    void onWritten(std::size_t bytes) {
        isWriting_ = false;
        writtenBytes_ += bytes;
        if (writtenBytes_ < writing_.size() || !waiting_.empty()) {
            write();
        } else if (phase_ == Phase::Replied) {
            std::string().swap(writing_);  // an idle connection does not keep the memory of a large reply
            std::string().swap(waiting_);
            writtenBytes_ = 0;
            enter(keepsAlive_ ? Phase::Idle : Phase::Closing);
            if (SocketError ignored; !keepsAlive_) {
                ignored = socket_.shutdown(Socket::shutdown_send, ignored);
            }
            parse();
        }
    }

    Loop& loop_;
    ConnectionId id_;
    Socket socket_;
    bool isSurplus_;
    Phase phase_ = Phase::Idle;
    SocketClock::time_point phaseStart_ = SocketClock::now();

    std::array<char, 16 << 10> received_{};
    std::string input_;  // received and not yet parsed
    std::optional<RequestParser> parser_;
    RequestHead head_;
    std::size_t headBytes_ = 0;
    std::size_t bodyBytes_ = 0;
    SocketClock::time_point requestStart_;
    bool isHttp11_ = true;
    bool keepsAlive_ = true;

    std::string writing_;  // the socket refers to it, so new output goes to `waiting_`
    std::size_t writtenBytes_ = 0;
    std::string waiting_;
    bool isWriting_ = false;
    bool isChunked_ = false;
    SocketClock::time_point lastWrite_;
};

void HttpListener::Loop::listen(const asio::ip::tcp::endpoint& endpoint) {
    acceptor.open(endpoint.protocol());
    keepFromChildProcesses(acceptor.native_handle());
    prepareToListen(acceptor.native_handle());
    if (endpoint.address().is_v6()) {
        acceptor.set_option(asio::ip::v6_only(false));  // :: then means every address, on Windows too
    }
    acceptor.bind(endpoint);
    acceptor.listen();
}

void HttpListener::Loop::accept() {
    acceptor.async_accept([this](SocketError error, Socket socket) {
        if (error) {  // the process may have run out of file descriptors, and an immediate retry would spin
            acceptTimer_.expires_after(50ms);
            acceptTimer_.async_wait([this](SocketError /*error*/) { accept(); });
            return;
        }
        accept();
        add(std::move(socket));
    });
}

void HttpListener::Loop::add(Socket socket) {
    SocketError ignored;  // the client may have left already, which the first read will tell
    keepFromChildProcesses(socket.native_handle());
    ignored = socket.set_option(asio::ip::tcp::no_delay(true), ignored);
    const auto sendBytes = static_cast<int>(std::min(systemSendBytes, limits.unsentBytes));
    ignored = socket.set_option(Socket::send_buffer_size(sendBytes), ignored);
    const bool isSurplus = connections.size() >= limits.connections && !makeRoom();
    const auto connection = std::make_shared<Connection>(*this, ++newestConnection_, std::move(socket), isSurplus);
    connection->read();
    connections.emplace(newestConnection_, connection);
    checkTimesSoon();
}

// Returns whether a new connection is within the limit. If it is not, there is at least room for it as a surplus one.
bool HttpListener::Loop::makeRoom() {
    const auto now = SocketClock::now();
    std::vector<Connection*> surplus;
    Connection* displaceable = nullptr;
    for (const auto& [id, connection] : connections) {
        if (connection->isSurplus()) {
            surplus.push_back(connection.get());
        } else if (displaceable == nullptr && connection->isDisplaceable(now)) {
            displaceable = connection.get();
        }
    }
    if (connections.size() - surplus.size() < limits.connections) {
        return true;
    }
    if (displaceable != nullptr) {
        displaceable->close();
        return true;
    }
    if (surplus.size() >= mostSurplusConnections) {
        surplus.front()->close();
    }
    return false;
}

// One coarse timer serves every connection's timeouts, so that a token's write does not have to set one.
void HttpListener::Loop::checkTimesSoon() {
    if (connections.empty() || std::exchange(checksTimes_, true)) {
        return;
    }
    const auto shortest = std::min({limits.idleTime, limits.sendTime, limits.stallTime, limits.heartbeatTime});
    checkTimer_.expires_after(std::min<std::chrono::milliseconds>(shortest / 4, 1s));
    checkTimer_.async_wait([this](SocketError /*error*/) {
        checksTimes_ = false;
        checkTimesSoon();
        const auto now = SocketClock::now();
        for (auto next = connections.begin(); next != connections.end();) {
            const std::shared_ptr<Connection> connection = (next++)->second;
            connection->checkTimes(now);
        }
    });
}

void HttpListener::Loop::run() {
    while (!context.stopped()) {
        try {
            context.run();
        } catch (const std::exception& exception) {
            logServerException(exception);
        }
    }
}

AddressKind kindOfAddress(const std::string& text) {
    SocketError error;
    const asio::ip::address address = asio::ip::make_address(text, error);
    return error ? AddressKind::NotAnAddress : address.is_loopback() ? AddressKind::Loopback : AddressKind::Other;
}

HttpListener::HttpListener(const std::string& address, int port, const ServerLimits& limits, HttpHandler& handler)
    : loop_(std::make_unique<Loop>(limits, handler)) {
    try {
        loop_->listen({asio::ip::make_address(address), static_cast<unsigned short>(port)});
    } catch (const boost::system::system_error& error) {
        if (error.code() == asio::error::address_in_use) {
            throw Error("Port {} of {} is already in use. Choose another port, or 0 for any free one.", port, address);
        }
        throw Error("Cannot listen on port {} of {}: {}.", port, address, error.code().message());
    }
}

HttpListener::~HttpListener() {
    stop([] {});
}

int HttpListener::port() const {
    return loop_->acceptor.local_endpoint().port();
}

void HttpListener::start() {
    loop_->accept();
    loop_->thread = std::thread(&Loop::run, loop_.get());
}

void HttpListener::stop(const std::function<void()>& lastWork) {
    if (!loop_->thread.joinable()) {
        return;
    }
    runAfter(0us, [this, &lastWork] {
        loop_->context.stop();
        loop_->acceptor.close();
        lastWork();
        while (!loop_->connections.empty()) {
            loop_->connections.begin()->second->close();
        }
    });
    loop_->thread.join();
}

void HttpListener::runAfter(std::chrono::microseconds delay, std::function<void()> work) {
    const auto timer = std::make_shared<Timer>(loop_->context, delay);
    timer->async_wait([timer, work = std::move(work)](SocketError /*error*/) { work(); });
}

void HttpListener::reply(ConnectionId connection, const ServerReply& reply) {
    if (const auto found = loop_->connections.find(connection); found != loop_->connections.end()) {
        found->second->reply(reply);
    }
}

void HttpListener::stream(ConnectionId connection, std::string_view events, bool isLast) {
    if (const auto found = loop_->connections.find(connection); found != loop_->connections.end()) {
        found->second->stream(events, isLast);
    }
}

}  // namespace kvscope
