#include "parallel/job/job.h"

#include <fmt/core.h>

#include <cstdio>

namespace braid {

Job Job::join_launched() {
  std::shared_ptr<JobLink> link = join_own_job();
  return Job(link ? link : join_mpi_job());
}

void Job::set_timeout(double seconds) const {
  if (link_) link_->set_timeout(seconds);
}

std::string Job::lead(const std::function<std::string()>& work) const {
  if (!leads()) return link_->receive(0);
  std::string text = work();
  for (int peer = 1; peer < size(); ++peer) link_->send(text, peer);
  return text;
}

std::vector<std::string> Job::gather(const std::string& text) const {
  if (!leads()) {
    link_->send(text, 0);
    return {};
  }
  std::vector<std::string> texts{text};
  for (int peer = 1; peer < size(); ++peer) texts.push_back(link_->receive(peer));
  return texts;
}

void Job::barrier() const {
  gather("");
  lead([] { return ""; });
}

void Job::finish() const {
  barrier();
  if (link_) link_->finish();
}

void Job::fail(std::string_view message, int status) const {
  const std::string line =
      fmt::format("braid: {}{}\n", leads() ? "" : fmt::format("rank {}: ", rank()), message);
  if (link_) return link_->fail(line, status);
  std::fputs(line.c_str(), stderr);
}

}  // namespace braid
