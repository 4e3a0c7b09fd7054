// Brings one revision of a model from the server into the cache.
#pragma once

#include "hub/hub.h"
#include "hub/hub_name.h"
#include "hub/settings.h"

namespace kvscope::hub {

struct DownloadRequest {
    HubName name;
    std::string revision;  // "main" or a commit
    ModelFiles needed;
    ProgressCallback onProgress;
    std::stop_token stop;
    ModelCheck check;
    bool refresh = false;  // fetch again a file of which the server does not tell whether it has changed
};

// Returns the snapshot's folder, or the GGUF file in it. The snapshot and the branch change only once every file is
// whole, so a download that ends early leaves the cache as usable as it was. Throws an Error or Cancelled.
std::filesystem::path download(const Settings& settings, const DownloadRequest& request);

}  // namespace kvscope::hub
