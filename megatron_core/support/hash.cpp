#include "megatron_core/support/hash.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <cstdlib>

namespace braid {

Hash Hash::then(std::string_view bytes) const { return {XXH64(bytes.data(), bytes.size(), bits)}; }

Hash Hash::then(int64_t number) const { return {XXH64(&number, sizeof number, bits)}; }

std::string as_hex(uint64_t hash) { return fmt::format("{:016x}", hash); }

uint64_t from_hex(const std::string& digits) { return std::strtoull(digits.c_str(), nullptr, 16); }

}  // namespace braid
