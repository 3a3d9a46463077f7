#include "tests/support/conformance.h"

#include <algorithm>
#include <numeric>

#include "parallel/comm/host_messages.h"

namespace braid::test {

std::unique_ptr<Communicator> join_all(Transport& transport) {
  std::vector<int> everyone(transport.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  return transport.join({"test", everyone});
}

namespace {

using Floats = std::vector<float>;

Floats counting(int64_t count, float first, float step = 1) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = first + step * static_cast<float>(i);
  return values;
}

TEST_P(Transports, CollectivesOfAnySizeInPlaceOrNot) {
  run([](Communicator& group, Device& device) {
    const auto ranks = static_cast<float>(group.size());
    const auto rank = static_cast<float>(group.rank());
    for (const int64_t count : {0, 1, 2, 7, 3001, 600'001}) {
      const Tensor buffer = device.upload(counting(count, rank));
      group.all_reduce(buffer).wait();
      EXPECT_EQ(device.download(buffer), counting(count, ranks * (ranks - 1) / 2, ranks));
      for (const bool in_place : {false, true}) {
        const Tensor whole = device.upload(counting(count * group.size(), 0));
        const Range own = even_part(whole.size(), group.size(), group.rank());
        const Tensor part = in_place ? whole.slice_rows(own) : device.empty(DType::Float32, count);
        group.reduce_scatter(whole, part).wait();
        EXPECT_EQ(device.download(part), counting(count, ranks * static_cast<float>(own.begin), ranks));
        group.all_gather(part, whole).wait();
        EXPECT_EQ(device.download(whole), counting(whole.size(), 0, ranks));
      }
    }
  });
}

TEST_P(Transports, AnAllToAllMovesPartsOfAnySize) {
  run([](Communicator& group, Device& device) {
    for (const int64_t unit : {0, 1, 70'001}) {
      // Some pairs exchange nothing, and the last of several ranks receives nothing at all.
      const auto part = [&](int from, int to) {
        const bool is_left_out = to > 0 && to == group.size() - 1;
        return counting(is_left_out ? 0 : unit * ((from + 2 * to + 1) % 4),
                        static_cast<float>(100 * from + to));
      };
      Floats in, expected;
      std::vector<int64_t> sent, received;
      for (int member = 0; member < group.size(); ++member) {
        const Floats outgoing = part(group.rank(), member), incoming = part(member, group.rank());
        in.insert(in.end(), outgoing.begin(), outgoing.end());
        expected.insert(expected.end(), incoming.begin(), incoming.end());
        sent.push_back(std::ssize(outgoing));
        received.push_back(std::ssize(incoming));
      }
      const Tensor out = device.empty(DType::Float32, std::ssize(expected));
      group.all_to_all(device.upload(in), sent, out, received).wait();
      EXPECT_EQ(device.download(out), expected);
    }
  });
}

TEST_P(Transports, SumsAreFormedInFp32AndInRankOrder) {
  run([](Communicator& group, Device& device) {
    // In bf16 256 + 1 is 256, and in fp32 2^24 + 1 is 2^24.
    const Tensor narrow = device.cast(device.upload(Floats(9, group.rank() == 0 ? 256 : 1)), DType::BFloat16);
    const Tensor wide = device.upload(Floats(9, group.rank() == 0 ? 0x1p24F : 1));
    group.all_reduce(narrow).wait();
    group.all_reduce(wide).wait();
    EXPECT_EQ(device.download(narrow),
              Floats(9, static_cast<float>(BFloat16::from(255 + static_cast<float>(group.size())))));
    // And in fp16 2048 + 1 is 2048.
    const Tensor half = device.cast(device.upload(Floats(9, group.rank() == 0 ? 2048 : 1)), DType::Float16);
    group.all_reduce(half).wait();
    EXPECT_EQ(device.download(half),
              Floats(9, static_cast<float>(Float16::from(2047 + static_cast<float>(group.size())))));
    EXPECT_EQ(device.download(wide), Floats(9, 0x1p24F));
  });
}

TEST_P(Transports, ManyTransfersInFlightEndInAnyOrder) {
  run([](Communicator& group, Device& device) {
    const int next = (group.rank() + 1) % group.size();
    const int previous = (group.rank() + group.size() - 1) % group.size();
    std::vector<Transfer> transfers;
    std::vector<std::pair<Tensor, Floats>> results;
    for (int turn = 0; turn < 30; ++turn) {
      results.emplace_back(device.upload(Floats(100, static_cast<float>(turn))),
                           Floats(100, static_cast<float>(turn * group.size())));
      transfers.push_back(group.all_reduce(results.back().first));
      if (group.size() == 1) continue;
      results.emplace_back(device.empty(DType::Float32, turn), counting(turn, static_cast<float>(previous)));
      transfers.push_back(group.send(device.upload(counting(turn, static_cast<float>(group.rank()))), next));
      transfers.push_back(group.receive(results.back().first, previous));
    }
    if (group.rank() % 2 == 1) std::ranges::reverse(transfers);
    for (Transfer& transfer : transfers) transfer.wait();
    for (const auto& [tensor, expected] : results) EXPECT_EQ(device.download(tensor), expected);
  });
}

TEST_P(Transports, HostBytesReachTheFirstRank) {
  run([](Communicator& group, Device& device) {
    const auto bytes_from = [](int rank) {
      return std::string(rank * 3 % 7, static_cast<char>(0xff - rank));
    };
    std::string taken;
    std::string expected;
    for (int rank = 0; rank < group.size() && group.rank() == 0; ++rank) expected += bytes_from(rank);
    const auto take = [&](int /*rank*/, std::string_view bytes) { taken += bytes; };
    EXPECT_EQ(gather_on_first(group, device, bytes_from(group.rank()), take), group.size() > 1);
    EXPECT_EQ(taken, expected);
    EXPECT_EQ(gather_numbers(group, device, {UINT64_MAX - group.rank()}).back(),
              UINT64_MAX - group.size() + 1);
  });
}

}  // namespace
}  // namespace braid::test
