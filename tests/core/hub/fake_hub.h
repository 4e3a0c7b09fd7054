// A model server on 127.0.0.1, with the ways in which real ones and their mirrors fall short.
#pragma once

#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

class QTcpSocket;

namespace kvscope::test {

class FakeHub {
public:
    struct Request {
        std::string method;
        std::string path;
        std::string file;                            // what follows /resolve/REVISION/
        std::map<std::string, std::string> headers;  // names in lower case
        std::string body;

        bool isListing() const { return path.find("/api/models/") != std::string::npos; }
    };

    struct Reply {
        int status = 200;
        std::map<std::string, std::string> headers;
        std::string body;
        std::optional<std::size_t> bodyLimit;  // sends only this much of the body
        bool stall = false;                    // then keeps the connection open, in silence
        bool silent = false;                   // sends not even headers
    };

    using Files = std::map<std::string, std::string>;
    using Quirk = std::function<void(const Request&, Reply&)>;

    explicit FakeHub(Files files);

    // Replaces the repository's files, as a new commit.
    void commit(Files files);

    // `quirk` may change each reply that the hub would give. It runs on the server's thread.
    void setQuirk(Quirk quirk);

    std::string url() const;
    std::string currentCommit() const;

    // The requests since the last call.
    std::vector<Request> takeRequests();

    // SHA-256 for weights, as for any file in LFS, and Git's SHA-1 for the rest.
    static std::string hashOf(const std::string& name, const std::string& bytes);

private:
    void serve(const std::stop_token& stop, std::promise<int>& port);
    void answer(QTcpSocket& socket, const std::string& requestText);
    Reply replyTo(const Request& request);

    mutable std::mutex mutex_;
    Files files_;
    int commitCount_ = 1;
    Quirk quirk_;
    std::vector<Request> requests_;
    int port_ = 0;
    std::jthread thread_;
};

}  // namespace kvscope::test
