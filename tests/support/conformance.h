// What every transport must do. Each instantiates this suite.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "megatron_core/backend/device.h"
#include "parallel/comm/communicator.h"

namespace braid::test {

using GroupBody = std::function<void(Communicator&, Device&)>;
// Runs the body on each of that many ranks.
using GroupRunner = void (*)(int ranks, const GroupBody& body);

std::unique_ptr<Communicator> join_all(Transport& transport);

class Transports : public testing::TestWithParam<std::tuple<int, std::pair<const char*, GroupRunner>>> {
 public:
  static std::string name(const testing::TestParamInfo<ParamType>& instance) {
    return std::get<1>(instance.param).first + std::to_string(std::get<0>(instance.param));
  }

 protected:
  static void run(const GroupBody& body) { std::get<1>(GetParam()).second(std::get<0>(GetParam()), body); }
};

}  // namespace braid::test
