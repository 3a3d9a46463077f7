#include "megatron_core/support/hash.h"

#include <xxhash.h>

namespace braid {

Hash Hash::then(std::string_view bytes) const { return {XXH64(bytes.data(), bytes.size(), bits)}; }

Hash Hash::then(int64_t number) const { return {XXH64(&number, sizeof number, bits)}; }

}  // namespace braid
