// Access to the parts of a value: attributes, items, slices and iteration.
#pragma once

#include "text/jinja/budget.h"

namespace kvscope::jinja {

// `value.name` prefers a method and `value[key]` an item; each falls back on the other, and then on Undefined.
Value getAttribute(const Value& value, std::string_view name, Budget& budget);
Value getItem(const Value& value, const Value& key, Budget& budget);

// A bound that is left out is None.
Value getSlice(const Value& value, const Value& start, const Value& stop, const Value& step, Budget& budget);

Items iterate(const Value& value, Budget& budget);
std::size_t lengthOf(const Value& value, Budget& budget);

// Null when the key is absent.
const Value* findEntry(const Entries& entries, const Value& key, Budget& budget);
void setEntry(Entries& entries, const Value& key, Value value, Budget& budget);
void requireHashable(const Value& key);

Items valuesOf(const Entries& entries);

// A dict's entries as (key, value) tuples.
Items pairsOf(const Value& dict);

}  // namespace kvscope::jinja
