// Errors as a client of the server gets them.
#pragma once

#include "server/exchange.h"
#include "support/json.h"

namespace kvscope {

OrderedJson errorJson(Dialect dialect, const HttpError& error);

}  // namespace kvscope
