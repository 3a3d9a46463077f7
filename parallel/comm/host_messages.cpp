#include "parallel/comm/host_messages.h"

#include <algorithm>
#include <numeric>

namespace braid {
namespace {

// Only sums look at a tensor's type, so bytes can travel in a tensor of any type.
Tensor room_for(Device& device, uint64_t bytes) {
  return device.empty(DType::Float32, ceil_div(static_cast<int64_t>(bytes), sizeof(float)));
}

void send_bytes(Communicator& group, Device& device, std::string bytes, int64_t peer) {
  if (bytes.empty()) return;
  const Tensor message = room_for(device, bytes.size());
  bytes.resize(message.bytes());
  device.backend().write(bytes.data(), message);
  group.send(message, static_cast<int>(peer)).wait();
}

std::string receive_bytes(Communicator& group, Device& device, uint64_t size, int64_t peer) {
  if (size == 0) return "";
  const Tensor message = room_for(device, size);
  group.receive(message, static_cast<int>(peer)).wait();
  std::string bytes(message.bytes(), '\0');
  device.backend().read(message, bytes.data());
  bytes.resize(size);
  return bytes;
}

uint64_t bytes_of_members(const std::vector<uint64_t>& sizes, Range members) {
  return std::reduce(sizes.begin() + members.begin, sizes.begin() + members.end);
}

// Cuts the members into runs whose bytes fit into one message. A member with more than that is alone.
std::vector<Range> bundles_of(const std::vector<uint64_t>& sizes) {
  constexpr uint64_t kBundleBytes = 4 << 20;
  std::vector<Range> bundles{{0, 1}};
  uint64_t filled = sizes.front();
  for (int64_t member = 1; member < std::ssize(sizes); ++member) {
    filled += sizes[member];
    if (filled > kBundleBytes) {
      bundles.push_back({member, member});
      filled = sizes[member];
    }
    ++bundles.back().end;
  }
  return bundles;
}

// Joins the bundle's bytes on its first member, along a binomial tree. The other members get nothing.
std::string join_bundle(Communicator& group, Device& device, std::string own, Range bundle,
                        const std::vector<uint64_t>& sizes) {
  const int64_t rank = group.rank();
  for (int64_t distance = 1; distance < bundle.size(); distance *= 2) {
    if (((rank - bundle.begin) & distance) != 0) {
      send_bytes(group, device, std::move(own), rank - distance);
      return "";
    }
    const Range others = block_at(rank + distance, distance, bundle.end);
    if (others.size() > 0) own += receive_bytes(group, device, bytes_of_members(sizes, others), others.begin);
  }
  return own;
}

}  // namespace

std::vector<uint64_t> gather_numbers(Communicator& group, Device& device, const std::vector<uint64_t>& own) {
  if (own.empty()) return {};
  std::vector<uint64_t> numbers(own.size() * group.size());
  const Tensor part = room_for(device, own.size() * sizeof(uint64_t));
  const Tensor all = room_for(device, numbers.size() * sizeof(uint64_t));
  device.backend().write(own.data(), part);
  group.all_gather(part, all).wait();
  device.backend().read(all, numbers.data());
  return numbers;
}

std::vector<std::string> gather_bytes(Communicator& group, Device& device, std::string_view own) {
  const std::vector<uint64_t> sizes = gather_numbers(group, device, {own.size()});
  std::vector<uint64_t> words(ceil_div(static_cast<int64_t>(std::ranges::max(sizes)), sizeof(uint64_t)));
  std::ranges::copy(own, reinterpret_cast<char*>(words.data()));
  const std::vector<uint64_t> all = gather_numbers(group, device, words);
  std::vector<std::string> texts(sizes.size());
  for (size_t rank = 0; rank < sizes.size() && !all.empty(); ++rank)
    texts[rank].assign(reinterpret_cast<const char*>(&all[rank * words.size()]), sizes[rank]);
  return texts;
}

void sum_numbers(Communicator& group, Device& device, void* doubles, int64_t count) {
  const Tensor sums = device.empty(DType::Float64, count);
  device.backend().write(doubles, sums);
  group.all_reduce(sums).wait();
  device.backend().read(sums, doubles);
}

std::vector<bool> any_rank(Communicator& group, Device& device, std::vector<bool> own) {
  const Tensor votes = device.upload(std::vector<float>(own.begin(), own.end()));
  group.all_reduce(votes).wait();
  const std::vector<float> counts = device.download(votes);
  own.assign(counts.begin(), counts.end());
  return own;
}

bool gather_on_first(Communicator& group, Device& device, std::string own,
                     const std::function<void(int, std::string_view)>& take) {
  const std::vector<uint64_t> sizes = gather_numbers(group, device, {own.size()});
  const std::vector<Range> bundles = bundles_of(sizes);
  const Range with_own = *std::ranges::upper_bound(bundles, group.rank(), {}, &Range::end);
  own = join_bundle(group, device, std::move(own), with_own, sizes);
  if (group.rank() > 0) {
    send_bytes(group, device, std::move(own), 0);
    return std::ranges::max(sizes) > 0;
  }
  for (const Range bundle : bundles) {
    if (bundle.begin > 0) own = receive_bytes(group, device, bytes_of_members(sizes, bundle), bundle.begin);
    std::string_view rest = own;
    for (int64_t member = bundle.begin; member < bundle.end; rest.remove_prefix(sizes[member++])) {
      if (sizes[member] > 0) take(static_cast<int>(member), rest.substr(0, sizes[member]));
    }
  }
  return std::ranges::max(sizes) > 0;
}

}  // namespace braid
