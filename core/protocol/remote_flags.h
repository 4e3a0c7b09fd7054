// The flags that name a remote server. Only the two programs include this, because CLI11 is slow to compile.
#pragma once

#include "protocol/option_flags.h"
#include "protocol/remote_options.h"

namespace kvscope {

// Returns --remote.
inline CLI::Option* addRemoteFlags(CLI::App& command, RemoteOptions& options) {
    const auto add = [&command](const char* name, const char* valueName, const char* help,
                                const std::function<void(const std::string&)>& read) {
        return command.add_option_function(name, read, help)->type_name(valueName)->take_last()->group("Remote engine");
    };
    CLI::Option* remote = add("--remote", "URL", "An OpenAI-compatible server, such as vLLM, SGLang or llama.cpp",
                              [&options](const std::string& url) {
                                  if (url.empty()) {
                                      throw Error("--remote is empty. Give an address, such as http://127.0.0.1:8000.");
                                  }
                                  options.url = url;
                              });
    add("--remote-key", "KEY", "The server's API key. Other users can see a flag, so prefer KVSCOPE_REMOTE_KEY",
        [&options](const std::string& key) { options.apiKey = key; })
        ->needs(remote);
    add("--remote-timeout", "X", "The seconds for which the server may stay silent (default: 300)",
        [&options](const std::string& text) { options.timeoutSeconds = parseNumber<double>(text, "--remote-timeout"); })
        ->needs(remote);
    return remote;
}

}  // namespace kvscope
