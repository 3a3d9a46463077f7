// Python's operators on a template's values: arithmetic, comparison, and looking inside.
#pragma once

#include "megatron_core/text/jinja/value.h"

namespace braid::jinja {

// `symbol` is one of + - * / // % ** ~.
Value calculate(std::string_view symbol, const Value& a, const Value& b);
// `symbol` is one of == != < <= > >= in, or "not in".
bool compare(std::string_view symbol, const Value& a, const Value& b);
bool is_less(const Value& a, const Value& b);

// Evaluates `value[key]`. Undefined if there is no such item.
Value item_of(const Value& value, const Value& key);
// Evaluates `value.name`, where a map's method comes before its entry of the same name.
Value attribute_of(const Value& value, const Value& name);
// Evaluates `value[start:stop:step]`. A bound that is undefined or none is left open.
Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step);
// What a `for` loop sees: a list's items, a map's keys, a text's characters.
std::vector<Value> items_of(const Value& value);
int64_t length_of(const Value& value);

}  // namespace braid::jinja
