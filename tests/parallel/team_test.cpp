// A rank's threads: every iteration runs once, and no loop waits for a thread that has not begun it.
#include "megatron_core/backend/cpu/team.h"

#include <gtest/gtest.h>

#include <csignal>
#include <latch>

namespace braid::test {
namespace {

void expect_each_iteration_once(cpu::Team::Threads kind) {
  cpu::Team team(cpu::supported_vector_kernels().front(), 5, kind);
  for (int64_t count = 0; count < 300; ++count) {
    std::vector<int> visits(count);
    const auto visit = [&](const cpu::Worker& /*worker*/, int64_t i) { ++visits[i]; };
    team.for_each({.count = count, .cost = 1000}, visit);
    team.share({.count = count, .cost = 1000}, visit);
    ASSERT_EQ(visits, std::vector(count, 2));
  }
}

TEST(Crew, RunsEachIterationOfManyLoopsOnce) { expect_each_iteration_once(cpu::Team::Threads::Crew); }
TEST(OpenMpTeam, RunsEachIterationOfManyLoopsOnce) { expect_each_iteration_once(cpu::Team::Threads::OpenMp); }

std::atomic<bool> is_helper_held = false;

// A signal handler stands in for the scheduler, and keeps the helper from running.
TEST(Crew, FinishesALoopWhileAHelperIsNotRunning) {
  cpu::Team team(cpu::supported_vector_kernels().front(), 2, cpu::Team::Threads::Crew);
  const cpu::Loop loop{.count = 2, .cost = 1 << 20};
  pthread_t helper{};
  std::latch both(2);
  team.share(loop, [&](const cpu::Worker& worker, int64_t /*i*/) {
    if (worker.index == 1) helper = pthread_self();
    both.arrive_and_wait();
  });
  const auto previous = std::signal(SIGUSR2, [](int /*signal*/) {
    for (is_helper_held = true; is_helper_held;) continue;
  });
  pthread_kill(helper, SIGUSR2);
  while (!is_helper_held) std::this_thread::yield();
  std::vector<int> threads(2, -1);
  team.share(loop, [&](const cpu::Worker& worker, int64_t i) { threads[i] = worker.index; });
  is_helper_held = false;
  std::signal(SIGUSR2, previous);
  EXPECT_EQ(threads, std::vector(2, 0));
}

}  // namespace
}  // namespace braid::test
