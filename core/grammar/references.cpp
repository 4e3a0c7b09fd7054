#include "grammar/references.h"

#include "grammar/json_pointer.h"
#include "support/percent_coding.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvscope::grammar {
namespace {

std::string textAt(const OrderedJson& schema, const char* keyword) {
    const auto found = schema.find(keyword);
    return found != schema.end() && found->is_string() ? found->get<std::string>() : "";
}

// Draft 4 spells "$id" as "id".
std::string idOf(const OrderedJson& schema) {
    return textAt(schema, schema.contains("$id") ? "$id" : "id");
}

bool startsOwnDocument(const OrderedJson& schema) {
    const std::string id = idOf(schema);
    return !id.empty() && !id.starts_with('#');
}

}  // namespace

References::References(const OrderedJson& root, Effort& effort) : root_(root), effort_(effort), rootId_(idOf(root)) {
    rootId_ = rootId_.substr(0, rootId_.find('#'));
    findAnchors(root, "");
}

void References::findAnchors(const OrderedJson& schema, const std::string& pointer) {
    effort_.spend(1 + pointer.size() / 4);
    if (!schema.is_object() || (&schema != &root_ && startsOwnDocument(schema))) {
        return;
    }
    if (const std::string anchor = textAt(schema, "$anchor"); !anchor.empty()) {
        anchors_.emplace(anchor, pointer);
    }
    for (const char* keyword : {"$defs", "definitions", "properties", "prefixItems", "allOf", "anyOf", "oneOf"}) {
        if (const auto children = schema.find(keyword); children != schema.end() && children->is_structured()) {
            for (const auto& child : children->items()) {
                findAnchors(child.value(), childPointer(childPointer(pointer, keyword), child.key()));
            }
        }
    }
    for (const char* keyword : {"items", "additionalProperties"}) {
        if (schema.contains(keyword)) {
            findAnchors(schema[keyword], childPointer(pointer, keyword));
        }
    }
}

const OrderedJson* References::follow(const std::string& pointer, bool* passesId) {
    effort_.spend(std::ranges::count(pointer, '~') * pointer.size() / 64);  // each escape moves the rest of its key
    const OrderedJson* value = &root_;
    try {
        for (const std::string& key : keysOfPointer(pointer)) {
            effort_.spend(1 + (value->is_object() ? value->size() / 4 : 0));
            value = &value->at(OrderedJson::json_pointer() / key);
            if (passesId != nullptr && startsOwnDocument(*value)) {
                *passesId = true;
            }
        }
    } catch (const OrderedJson::exception&) {
        return nullptr;
    }
    return value;
}

References::Target References::resolve(std::string_view reference, const std::string& pointer) {
    bool isUnderId = false;
    follow(pointer, &isUnderId);
    if (isUnderId) {
        throw Refusal("it lies in a part with an \"$id\" of its own, which is not followed. Remove that \"$id\".");
    }
    const std::size_t hash = std::min(reference.find('#'), reference.size());
    if (hash > 0 && reference.substr(0, hash) != rootId_) {
        throw Refusal("it names another document, {}, and nothing is ever fetched. Copy that schema into \"$defs\", "
                      "and refer to it as #/$defs/NAME.",
                      inQuotes(reference));
    }
    Target target{.pointer = percentDecoded(std::string(reference.substr(std::min(hash + 1, reference.size()))))};
    if (target.pointer.empty() || target.pointer.starts_with('/')) {
        target.value = follow(target.pointer);
    } else if (const auto anchor = anchors_.find(target.pointer); anchor != anchors_.end()) {
        target = {follow(anchor->second), anchor->second};
    }
    if (target.value == nullptr) {
        throw Refusal("the schema has nothing at {}. Correct the reference.", inQuotes(reference));
    }
    return target;
}

}  // namespace kvscope::grammar
