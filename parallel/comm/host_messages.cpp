#include "parallel/comm/host_messages.h"

#include <algorithm>

namespace braid {
namespace {

// Only sums look at a tensor's type, so bytes can travel in a tensor of any type.
Tensor room_for(Device& device, uint64_t bytes) {
  return device.empty(DType::Float32, ceil_div(static_cast<int64_t>(bytes), sizeof(float)));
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
  if (group.rank() > 0 && !own.empty()) {
    const Tensor message = room_for(device, own.size());
    own.resize(message.bytes());
    device.backend().write(own.data(), message);
    group.send(message, 0).wait();
  }
  for (int rank = 0; group.rank() == 0 && rank < group.size(); ++rank) {
    if (sizes[rank] == 0) continue;
    if (rank > 0) {
      const Tensor message = room_for(device, sizes[rank]);
      group.receive(message, rank).wait();
      own.resize(message.bytes());
      device.backend().read(message, own.data());
    }
    take(rank, std::string_view(own).substr(0, sizes[rank]));
  }
  return std::ranges::max(sizes) > 0;
}

}  // namespace braid
