#include "parallel/gather_numbers.h"

namespace braid {

// They travel as floats, which every transport carries, in pieces that a float holds exactly.
std::vector<uint64_t> gather_numbers(Communicator& group, Device& device, const std::vector<uint64_t>& own) {
  constexpr int kBits = 16;
  constexpr int kPieces = 4;
  if (own.empty()) return {};
  std::vector<float> pieces;
  for (const uint64_t number : own) {
    for (int piece = 0; piece < kPieces; ++piece)
      pieces.push_back(static_cast<uint16_t>(number >> (piece * kBits)));
  }
  const Tensor all = device.empty(DType::Float32, std::ssize(pieces) * group.size());
  group.all_gather(device.upload(pieces), all).wait();
  pieces = device.download(all);
  std::vector<uint64_t> numbers(pieces.size() / kPieces);
  for (size_t i = 0; i < pieces.size(); ++i)
    numbers[i / kPieces] |= static_cast<uint64_t>(pieces[i]) << (i % kPieces * kBits);
  return numbers;
}

std::vector<bool> any_rank(Communicator& group, Device& device, std::vector<bool> own) {
  const std::vector<uint64_t> all = gather_numbers(group, device, {own.begin(), own.end()});
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i] != 0) own[i % own.size()] = true;
  }
  return own;
}

}  // namespace braid
