// The types that the schema of a tool gives its parameters.
#pragma once

#include "grammar/schema.h"

namespace kvscope::grammar {

// The types that the schema of a tool's arguments allows for one of them. Whatever it cannot read allows every type.
Types typesOfParameter(const OrderedJson& schema, const std::string& name);

// A schema that keeps only the names and types of the parameters, and which of them are required.
OrderedJson outlineOf(const OrderedJson& schema);

}  // namespace kvscope::grammar
