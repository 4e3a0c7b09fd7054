// The counters and histograms of /metrics, in Prometheus's text format. They have vLLM's names where one fits, so that
// its dashboards work.
#pragma once

#include "server/request_figures.h"

#include <array>
#include <span>

namespace kvscope {

class ServerMetrics {
public:
    ServerMetrics();

    void addEnded(const RequestFigures& figures);

    std::string text(std::string_view modelName, std::span<const ServedRequest* const> underWay,
                     const EngineMetrics& engine) const;

private:
    static constexpr std::array secondsBounds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,  0.25,  0.5,
                                              1.0,   2.5,    5.0,   10.0, 20.0,  40.0, 80.0, 160.0, 640.0};

    struct Histogram {
        void add(std::optional<double> seconds);
        std::string text(std::string_view name, std::string_view help, std::string_view labels) const;

        std::array<std::uint64_t, secondsBounds.size()> atMost{};
        std::uint64_t count = 0;
        double sumSeconds = 0;
    };

    struct TokenCounts {
        void add(const ServedRequest& request);

        std::uint64_t prompt = 0;
        std::uint64_t cached = 0;
        std::uint64_t output = 0;
    };

    using CountsByLabel = std::map<std::string_view, std::uint64_t>;

    TokenCounts tokens_;
    CountsByLabel finishes_;
    CountsByLabel outcomes_;
    CountsByLabel missCauses_;
    Histogram queue_;
    Histogram firstToken_;
    Histogram perToken_;
    Histogram endToEnd_;
};

}  // namespace kvscope
