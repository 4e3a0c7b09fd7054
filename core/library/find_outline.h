// Finds the outline of the model that a user names, and downloads none of its weights.
#pragma once

#include "hub/hub_name.h"
#include "model/model_outline.h"

namespace kvscope {

// `name` is as for locateModel, or a config.json under any name. Whatever is on this computer is preferred to the hub,
// and the weights' own headers are preferred to a config. Throws Cancelled, or an Error, as it does for an adapter.
ModelOutline findOutline(const std::string& name, const std::stop_token& stop = {});

namespace library {

// Fetches the repository's config.json, or the headers of the chosen GGUF file, and stores nothing.
ModelOutline outlineFromHub(const hub::HubName& name, const std::stop_token& stop);

// `config` is the adapter's adapter_config.json.
[[noreturn]] void refuseToOutlineAdapter(const std::string& name, const Json& config);

}  // namespace library
}  // namespace kvscope
