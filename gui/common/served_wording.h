// Formats the facts of a served request, and the names in the server's options.
#pragma once

#include "common/wording.h"
#include "server/served_request.h"

#include <QDateTime>

namespace kvscope {

// "12 ms", "3.4 s", or nothing if the time is unknown.
inline QString durationText(std::optional<double> seconds) {
    if (!seconds) {
        return {};
    }
    return *seconds < 0.9995 ? QString("%1 ms").arg(qRound(*seconds * 1000))
                             : QString("%1 s").arg(*seconds, 0, 'f', *seconds < 99.95 ? 1 : 0);
}

inline QString stateTextOf(const ServedRequest& request) {
    using enum ServedRequest::State;
    switch (request.state) {
    case Queued: return "Queued";
    case Prefilling: return "Reading";
    case Decoding: return "Writing";
    case Done: return "Done";
    case Disconnected: return "Dropped";
    case Refused: return "Refused";
    case Failed: break;
    }
    return "Failed";
}

// The first word of the User-Agent, such as "OpenAI/Python", or else the route.
inline QString senderOf(const ServedRequest& request) {
    return request.client.empty() ? shortened(request.route, 80) : shortened(request.client, 80).section(' ', 0, 0);
}

// "/v1/messages · curl/8.5.0 · 09:30:00"
inline QString originOf(const ServedRequest& request) {
    const QDateTime arrival = QDateTime::fromSecsSinceEpoch(std::chrono::system_clock::to_time_t(request.arrival));
    return dotted({shortened(request.route, 80), shortened(request.client, 80), arrival.toString("HH:mm:ss")});
}

// "16 of 40 prompt tokens cached · 79 tokens written", or nothing before the prefill.
inline QString tokenCountsOf(const ServedRequest& request) {
    return request.promptTokens == 0
               ? QString()
               : QString("%1 of %2 cached · %3 written")
                     .arg(countText(request.cachedTokens), countText(request.promptTokens, "prompt token"),
                          countText(request.outputTokens, "token"));
}

// The server's allowed hosts or origins, as a field and the settings file hold them.
inline QString listedNames(const std::vector<std::string>& names) {
    QStringList list;
    for (const std::string& name : names) {
        list << QString::fromStdString(name);
    }
    return list.join(", ");
}

inline std::vector<std::string> namesListedIn(QString text) {
    std::vector<std::string> names;
    for (const QString& name : text.replace(',', ' ').split(' ', Qt::SkipEmptyParts)) {
        names.push_back(name.toStdString());
    }
    return names;
}

}  // namespace kvscope
