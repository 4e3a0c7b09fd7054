// Errors and notices as a client of the server gets them.
#pragma once

#include "server/exchange.h"
#include "support/json.h"

namespace kvscope {

// The engine words its messages for the person who runs it. This takes out what a client can neither use nor should
// learn: the path of the chat template, and advice about the command line and about files.
std::string wordedForClient(std::string message);

OrderedJson errorJson(Dialect dialect, const HttpError& error);

}  // namespace kvscope
