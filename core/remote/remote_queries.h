// What a remote server is asked besides answers: its models, its tokens for a prompt, and its metrics.
#pragma once

#include "protocol/event.h"
#include "remote/remote_connection.h"
#include "remote/remote_request.h"

namespace kvscope {

// Finds the model with this name, or the only one if `name` is empty. Otherwise the Error lists the server's models.
// A server that has no such list is left to judge the name.
RemoteEngine findRemoteModel(const RemoteConnection& connection, const std::string& name, const std::stop_token& stop);

// Gives only the ids, since servers do not agree on how to tell the rest.
SpelledPrompt spellRemotely(const RemoteConnection& connection, const RemoteEngine& engine, const Prompt& prompt,
                            bool addsBos, const std::stop_token& stop);

// A series keeps its labels in its name, except those that only name the model. Histograms' buckets are left out.
EngineMetrics readRemoteMetrics(const RemoteConnection& connection, const std::stop_token& stop);

// Returns noValue unless the JSON is a whole number that an id or a count of tokens can be.
int remoteCount(const Json& json);

}  // namespace kvscope
