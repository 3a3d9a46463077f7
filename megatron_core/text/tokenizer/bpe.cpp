#include "megatron_core/text/tokenizer/bpe.h"

#include <algorithm>
#include <queue>

#include "megatron_core/support/error.h"
#include "megatron_core/support/unicode.h"

namespace braid {
namespace {

uint64_t pair_key(int32_t left, int32_t right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

}  // namespace

Bpe::Bpe(std::unordered_map<std::string, int32_t> tokens, const BpeOptions& options)
    : options_(options), tokens_(std::move(tokens)) {
  for (const auto& [token, id] : tokens_) {
    if (id >= size()) spellings_.resize(id + 1);
    spellings_[id] = token;
  }
  for (int byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] = options.byte_level      ? find(spell_byte(static_cast<unsigned char>(byte)))
                      : options.byte_fallback ? find(fmt::format("<0x{:02X}>", byte))
                                              : kNone;
  }
  if (options.unknown) unknown_ = find(*options.unknown);
}

void Bpe::add_merge(const std::string& left, const std::string& right) {
  const std::array ids{find(left), find(right), find(left + right)};
  if (std::ranges::count(ids, kNone) > 0)
    refuse("the merge '{} {}' uses a token that the vocabulary lacks", left, right);
  merges_[pair_key(ids[0], ids[1])] = {next_rank_++, ids[2]};
}

int32_t Bpe::find(const std::string& token) const {
  const auto found = tokens_.find(token);
  return found == tokens_.end() ? kNone : found->second;
}

const Bpe::Merge* Bpe::find_merge(int32_t left, int32_t right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

std::string Bpe::bytes_of(int32_t id) const {
  return options_.byte_level ? unspell_bytes(spellings_[id]).value_or(spellings_[id])
                             : unspell_piece(spellings_[id]);
}

void Bpe::encode(std::string_view word, std::vector<int32_t>& ids) const {
  if (options_.whole_words) {
    std::string spelled(options_.byte_level ? "" : word);
    for (const char byte : options_.byte_level ? word : "") spelled += spell_byte(byte);
    if (const int32_t id = find(spelled); id != kNone) return ids.push_back(id);
  }
  const size_t first = ids.size();
  append_symbols(word, ids);
  if (ids.size() - first > 1) merge(ids, first);
}

void Bpe::append_symbols(std::string_view word, std::vector<int32_t>& ids) const {
  const auto byte_id = [&](char byte) { return byte_ids_[static_cast<unsigned char>(byte)]; };
  bool after_unknown = false;
  while (!word.empty()) {
    const std::string_view symbol =
        word.substr(0, options_.byte_level ? 1 : std::max<size_t>(1, first_character(word).size));
    word.remove_prefix(symbol.size());
    const int32_t id = options_.byte_level ? kNone : find(std::string(symbol));
    const bool known = id != kNone || std::ranges::count(symbol, kNone, byte_id) == 0;
    if (id != kNone) {
      ids.push_back(id);
    } else if (known) {
      std::ranges::transform(symbol, std::back_inserter(ids), byte_id);
    } else if (unknown_ != kNone && !(after_unknown && options_.fuse_unknown)) {
      ids.push_back(unknown_);
    }
    after_unknown = !known;
  }
}

// The symbols from `first` on form a linked list, and a heap holds their pairs by rank and then position.
void Bpe::merge(std::vector<int32_t>& ids, size_t first) const {
  struct Links {
    int64_t previous, next;
  };
  int32_t* symbols = &ids[first];
  const auto count = static_cast<int64_t>(ids.size() - first);
  std::vector<Links> links(count);
  using Candidate = std::pair<int32_t, int64_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto merge_at = [&](int64_t at) {
    return at >= 0 && symbols[at] != kNone && links[at].next < count
               ? find_merge(symbols[at], symbols[links[at].next])
               : nullptr;
  };
  const auto consider = [&](int64_t at) {
    if (const Merge* merge = merge_at(at)) candidates.emplace(merge->rank, at);
  };
  for (int64_t at = 0; at < count; ++at) {
    links[at] = {at - 1, at + 1};
    consider(at);
  }
  while (!candidates.empty()) {
    const auto [rank, at] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;  // an earlier merge took one of the pair
    symbols[at] = merge->result;
    symbols[links[at].next] = kNone;
    links[at].next = links[links[at].next].next;
    if (links[at].next < count) links[links[at].next].previous = at;
    consider(links[at].previous);
    consider(at);
  }
  ids.erase(std::remove(ids.begin() + static_cast<int64_t>(first), ids.end(), kNone), ids.end());
}

}  // namespace braid
