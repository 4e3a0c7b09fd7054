// Resolves a schema's "$ref" within its own document. Nothing is ever fetched.
#pragma once

#include "grammar/effort.h"
#include "support/json.h"

#include <map>

namespace kvscope::grammar {

class References {
public:
    struct Target {
        const OrderedJson* value = nullptr;
        std::string pointer;
    };

    References(const OrderedJson& root, Effort& effort);

    // `pointer` names the schema that holds `reference`. Throws a Refusal.
    Target resolve(std::string_view reference, const std::string& pointer);

private:
    void findAnchors(const OrderedJson& schema, const std::string& pointer);
    const OrderedJson* follow(const std::string& pointer, bool* passesId = nullptr);

    const OrderedJson& root_;
    Effort& effort_;
    std::string rootId_;
    std::map<std::string, std::string> anchors_;  // the pointer of each "$anchor"
};

}  // namespace kvscope::grammar
