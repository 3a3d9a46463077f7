#include "parallel/job/job.h"

#include <fmt/core.h>

#include <cstdio>
#include <cstring>

#include "megatron_core/io/file.h"

namespace braid {
namespace {

// On its way to the leader, each text that is not empty follows one of these.
struct Sender {
  int64_t rank, bytes;
};

}  // namespace

Job Job::join_launched() {
  std::shared_ptr<JobLink> link = join_own_job();
  return Job(link ? link : join_mpi_job());
}

void Job::set_waiting(bool waits) const {
  if (link_) link_->set_waiting(waits);
}

void Job::set_timeout(double seconds) const {
  if (link_) link_->set_timeout(seconds);
}

Range Job::children() const {
  if (is_alone()) return {};
  return block_at(int64_t{rank()} * link_->fan_out() + 1, link_->fan_out(), size());
}

std::string Job::lead(const std::function<std::string()>& work) const {
  std::string text = leads() ? work() : link_->receive(parent());
  for (int64_t child = children().begin; child < children().end; ++child)
    link_->send(text, static_cast<int>(child));
  return text;
}

std::vector<std::string> Job::gather(const std::string& text) const {
  const Sender own{rank(), std::ssize(text)};
  std::string bundle = text.empty() ? "" : std::string(bytes_of<Sender>({&own, 1})) + text;
  for (int64_t child = children().begin; child < children().end; ++child)
    bundle += link_->receive(static_cast<int>(child));
  if (!leads()) {
    link_->send(std::move(bundle), parent());
    return {};
  }
  std::vector<std::string> texts(size());
  for (size_t at = 0; at < bundle.size();) {
    Sender sender{};
    std::memcpy(&sender, &bundle[at], sizeof sender);
    texts.at(sender.rank) = bundle.substr(at + sizeof sender, sender.bytes);
    at += sizeof sender + sender.bytes;
  }
  return texts;
}

Crew Job::crew() const {
  return Crew({.rank = rank(),
               .size = size(),
               .on_same_cores = place_.processes_on_same_cores,
               .broadcast = [job = *this](const std::string& text) { return job.lead([&] { return text; }); },
               .gather = [job = *this](const std::string& text) { return job.gather(text); }});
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
