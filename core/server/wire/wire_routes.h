// The function that opens an Exchange for each route. Route::open describes their arguments.
#pragma once

#include "server/exchange.h"

namespace kvscope {

using OpenExchange = std::unique_ptr<Exchange>(std::string_view body, const ExchangeContext&);

OpenExchange openChatCompletion;
OpenExchange openTextCompletion;
OpenExchange openResponse;
OpenExchange openAnthropicMessage;

// These generate nothing.
OpenExchange openModelList;
OpenExchange openModelEntry;
OpenExchange openTokenCount;
OpenExchange openTokenize;
OpenExchange openDetokenize;
OpenExchange openApplyTemplate;

}  // namespace kvscope
