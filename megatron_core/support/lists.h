// Two ways of filling a vector that the standard library of C++20 lacks.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace braid {

// What `function`, which may be a pointer to a member, gives for each of the items, in their order.
template <class Items, class Function>
auto transformed(const Items& items, Function function) {
  std::vector<std::remove_cvref_t<decltype(std::invoke(function, *items.begin()))>> results;
  results.reserve(items.size());
  for (const auto& item : items) results.push_back(std::invoke(function, item));
  return results;
}

// Appends those of the items that the list does not have yet.
template <class T>
void append_new(std::vector<T>& list, const std::vector<T>& items) {
  for (const T& item : items) {
    if (std::ranges::count(list, item) == 0) list.push_back(item);
  }
}

}  // namespace braid
