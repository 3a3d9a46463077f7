// The values of a chat template, which behave as Python's do.
#pragma once

#include <map>
#include <memory>

#include "megatron_core/io/json.h"

namespace braid::jinja {

// Keys keep their order, because `tojson` shows the order.
using Data = nlohmann::ordered_json;
// Null is Jinja's "undefined". A part of a value shares ownership of the whole value, so looking
// inside copies nothing.
using Value = std::shared_ptr<const Data>;

// Limits far above any real conversation: the bytes of one value with all its parts, and the items
// of one list.
inline constexpr size_t kLongestText = size_t{16} << 20;
inline constexpr int64_t kMostItems = 100'000;

// Refuses a value of more than kLongestText bytes, before the value is built.
void require_room(size_t bytes);
Value make(Data data);
// Refuses an undefined value.
const Data& defined(const Value& value);
const std::string& text_of(const Value& value);
int64_t integer_of(const Value& value);

bool is_true(const Value& value);
bool equal(const Value& a, const Value& b);
bool contains(const Value& container, const Value& item);
// Evaluates `value[key]` and `value.key`.
Value item_of(const Value& value, const Value& key);
// Evaluates `value[start:stop:step]`. A bound that is undefined or none is left open.
Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step);
// What a `for` loop sees: a list's items, a map's keys, a text's characters.
std::vector<Value> items_of(const Value& value);
int64_t length_of(const Value& value);
Value list_of(const std::vector<Value>& items);
// `symbol` is one of + - * / // % ~ == != < <= > >=.
Value apply_operator(std::string_view symbol, const Value& a, const Value& b);

// The text that `{{ value }}` prints.
std::string to_text(const Value& value);
// Writes JSON as Python's json.dumps does; on one line if `indent` is negative.
std::string to_json(const Data& data, int indent);

}  // namespace braid::jinja
