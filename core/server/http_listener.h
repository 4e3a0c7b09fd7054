// HTTP/1.1 on one thread: sockets, parsing, keep-alive, streams and timeouts. Its source is the only one that includes
// Boost, which is slow to compile.
#pragma once

#include "server/http_messages.h"
#include "server/server_limits.h"

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

namespace kvscope {

enum class AddressKind { NotAnAddress, Loopback, Other };

// `text` is an IPv4 address, or an IPv6 address without brackets. Names are never looked up.
AddressKind kindOfAddress(const std::string& text);

// A connection has one request at a time. No id is used twice, and none is 0.
using ConnectionId = std::uint64_t;

// The listener calls these on its thread, and never from inside `reply` or `stream`.
class HttpHandler {
public:
    virtual ~HttpHandler() = default;

    // Returns a reply to refuse the request before its body is read. `isSurplus` marks a connection beyond the limit,
    // which gets only this one request.
    virtual std::optional<ServerReply> onHead(const RequestHead& head, bool isSurplus) = 0;

    // `head` is empty if it could not be read.
    virtual ServerReply onProblem(const RequestHead& head, ReadProblem problem) = 0;

    // The handler answers with HttpListener::reply, now or later.
    virtual void onRequest(ConnectionId connection, const RequestHead& head, std::string_view body) = 0;

    // The client left, or stopped reading, before the handler had ended its reply.
    virtual void onDisconnect(ConnectionId connection) = 0;

    // Whether a body of this size may go on arriving. `arrivingBytes` counts it and all others that are arriving.
    virtual bool hasRoomForBody(std::size_t bytes, std::size_t arrivingBytes) const = 0;
};

class HttpListener {
public:
    // Takes the port, or throws an Error. `address` is as for kindOfAddress.
    HttpListener(const std::string& address, int port, const ServerLimits& limits, HttpHandler& handler);
    ~HttpListener();

    int port() const;

    // Starts the thread.
    void start();

    // Runs `lastWork` on the thread, closes every connection, and waits for the thread to end.
    void stop(const std::function<void()>& lastWork);

    // Any thread may call this. The listener's thread is not woken before the delay has passed.
    void runAfter(std::chrono::microseconds delay, std::function<void()> work);

    // These two are for the listener's thread, and do nothing if the connection has gone. Neither waits for the client.
    void reply(ConnectionId connection, const ServerReply& reply);
    void stream(ConnectionId connection, std::string_view events, bool isLast);

private:
    class Connection;
    class Loop;
    std::unique_ptr<Loop> loop_;
};

}  // namespace kvscope
