// NCCL, for ranks that are threads or processes. A message is a file in the temporary folder, and a send ends
// when its receiver has removed it.
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "megatron_core/tensor/dtype.h"
#include "tests/gpu/stand_in/stand_in.h"

using namespace braid::test::stand_in;
namespace fs = std::filesystem;

namespace {

struct Shared {
  bool is_aborted = false;
  ncclResult_t error = ncclSuccess;
};

// One side of a message.
struct Letter {
  std::string path;
  const void* from = nullptr;  // of a send
  void* to = nullptr;
  size_t bytes = 0;
  bool is_first = false;
  bool is_posted = false;
  bool is_done = false;

  bool advance(Shared& shared) {
    if (from != nullptr && !std::exchange(is_posted, true)) {
      std::ofstream(path + ".new", std::ios::binary)
          .write(static_cast<const char*>(from), static_cast<std::streamsize>(bytes));
      fs::rename(path + ".new", path);
    }
    if (is_done || fs::exists(path) == (from != nullptr)) return is_done;
    if (from != nullptr) return is_done = true;
    if (fs::file_size(path) != bytes) {
      shared.error = ncclInvalidUsage;
      return false;
    }
    std::ifstream(path, std::ios::binary).read(static_cast<char*>(to), static_cast<std::streamsize>(bytes));
    return is_done = fs::remove(path);
  }
};

bool advance_all(std::vector<Letter>& letters, Shared& shared) {
  return std::ranges::count_if(letters, [&](Letter& letter) { return letter.advance(shared); }) ==
         std::ssize(letters);
}

}  // namespace

struct ncclComm {  // NOLINT(readability-identifier-naming)
  std::string prefix;
  int rank, size;
  std::shared_ptr<Shared> shared = std::make_shared<Shared>();
  cudaStream_t stream = nullptr;
  int splits = 0;
  bool are_collectives_connected = false;
  std::set<std::pair<int, bool>> connected;  // peers, to send to or not
  std::map<std::pair<int, int>, int> letters;

  // Ranks that call different operations do not meet.
  std::string next_path(const char* operation, int sender, int receiver) {
    return prefix + "-" + operation + std::to_string(letters[{sender, receiver}]++) + "-" +
           std::to_string(sender) + "-" + std::to_string(receiver);
  }

  // Each rank is sent `bytes` from `outgoing(rank)`. All that arrives, this rank's own too, is laid out in
  // `incoming`.
  std::vector<Letter> all_to_all(const char* operation, const std::function<const void*(int)>& outgoing,
                                 char* incoming, size_t bytes) {
    std::vector<Letter> all;
    for (int peer = 0; peer < size; ++peer) {
      const std::string sent = next_path(operation, rank, peer);
      all.push_back({sent, outgoing(peer), nullptr, bytes});
      all.push_back(
          {peer == rank ? sent : next_path(operation, peer, rank), nullptr, incoming + peer * bytes, bytes});
    }
    return all;
  }

  // On the host.
  template <class T>
  std::vector<T> gather(const T& own) {
    std::vector<T> all(size);
    auto mail = all_to_all(
        "host", [&](int /*peer*/) { return &own; }, reinterpret_cast<char*>(all.data()), sizeof own);
    while (!advance_all(mail, *shared)) usleep(200);
    return all;
  }

  // Two ranks connect at their first message, and each host waits there for the other.
  void connect(const std::vector<Letter>& mail) {
    std::vector<Letter> greetings;
    static thread_local char word = 0;
    for (const Letter& letter : mail) {
      if (letter.is_first)
        greetings.push_back({letter.path + ".hello", letter.from != nullptr ? &word : nullptr, &word, 1});
    }
    call_log().nccl_connections += greetings.empty() ? 0 : 1;
    while (!advance_all(greetings, *shared)) usleep(200);
  }

  // So do all ranks at their first collective, unless NCCL_RUNTIME_CONNECT=0 had them connect at the start.
  void connect_collectives() {
    const char* setting = std::getenv("NCCL_RUNTIME_CONNECT");
    if (std::exchange(are_collectives_connected, true) || (setting != nullptr && *setting == '0')) return;
    ++call_log().nccl_connections;
    gather(rank);
  }

  void queue(cudaStream_t on, std::vector<Letter> mail, const std::function<void()>& then = [] {}) {
    demand(stream == nullptr || stream == on,
           "a communicator's operations are ordered, so it keeps to one stream");
    connect(mail);
    enqueue(stream = on, [mail = std::move(mail), then, state = shared]() mutable {
      if (state->is_aborted) return true;
      if (!advance_all(mail, *state)) return false;
      then();
      return true;
    });
  }
};

namespace {

// The messages of an open group, which proceed together.
struct OpenGroup {
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Letter> letters;
};
thread_local std::optional<OpenGroup> open_group;

size_t bytes_of(size_t count, ncclDataType_t type) {
  const std::map<ncclDataType_t, size_t> sizes{
      {ncclUint8, 1}, {ncclBfloat16, 2}, {ncclFloat16, 2}, {ncclFloat32, 4}, {ncclFloat64, 8}};
  demand(count > 0 && sizes.contains(type),
         "the stand-in takes bytes and real numbers, and no empty transfer");
  return count * sizes.at(type);
}

ncclResult_t message(const void* from, void* to, size_t bytes, int peer, ncclComm_t comm,
                     cudaStream_t stream) {
  demand(0 <= peer && peer < comm->size && peer != comm->rank, "a peer is another rank of the communicator");
  demand_device_memory(from != nullptr ? from : to, bytes, "a message lies in the GPU's memory");
  const bool is_first = comm->connected.emplace(peer, from != nullptr).second;
  const Letter letter{
      from != nullptr ? comm->next_path("send", comm->rank, peer) : comm->next_path("send", peer, comm->rank),
      from, to, bytes, is_first};
  if (!open_group) {
    comm->queue(stream, {letter});
    return ncclSuccess;
  }
  demand(open_group->letters.empty() || open_group->communicator == comm,
         "the stand-in takes one communicator in a group");
  open_group->communicator = comm;
  open_group->stream = stream;
  open_group->letters.push_back(letter);
  return ncclSuccess;
}

// In place means exactly at this rank's offset.
void check_buffers(const void* whole, size_t whole_bytes, const void* part, size_t part_bytes,
                   size_t offset) {
  demand_device_memory(whole, whole_bytes, "a collective's buffers lie in the GPU's memory");
  demand_device_memory(part, part_bytes, "a collective's buffers lie in the GPU's memory");
  const auto* first = static_cast<const char*>(whole);
  const auto* own = static_cast<const char*>(part);
  demand(own == first + offset || own + part_bytes <= first || own >= first + whole_bytes,
         "a collective's buffers are apart, or in place");
}

// Like NCCL's ring, it rounds after each term.
template <class T>
void reduce_as(const char* operation, const void* in, size_t step, void* out, size_t count, ncclComm_t comm,
               cudaStream_t stream) {
  const auto terms = std::make_shared<std::vector<T>>(count * comm->size);
  const auto outgoing = [&](int peer) { return static_cast<const T*>(in) + peer * step; };
  const size_t ranks = comm->size;
  const auto add_up = [=] {
    for (size_t at = 0; at < count; ++at) {
      const size_t first = behaviour().rotates_sums ? at * ranks / count : 0;
      const auto term = [&](size_t turn) { return (*terms)[(first + turn) % ranks * count + at]; };
      T& sum = static_cast<T*>(out)[at] = term(0);
      for (size_t turn = 1; turn < ranks; ++turn) {
        if constexpr (std::is_floating_point_v<T>) {
          sum += term(turn);
        } else {
          sum = T::from(static_cast<float>(sum) + static_cast<float>(term(turn)));
        }
      }
    }
  };
  comm->connect_collectives();
  comm->queue(
      stream,
      comm->all_to_all(operation, outgoing, reinterpret_cast<char*>(terms->data()), sizeof(T) * count),
      add_up);
}

auto reduce_for(ncclDataType_t type, ncclRedOp_t how) {
  demand(type != ncclUint8 && how == ncclSum, "the stand-in only sums real numbers");
  return type == ncclFloat32    ? &reduce_as<float>
         : type == ncclFloat64  ? &reduce_as<double>
         : type == ncclBfloat16 ? &reduce_as<braid::BFloat16>
                                : &reduce_as<braid::Float16>;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "invalid usage" : "an error";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetVersion(int* version) {
  *version = 0;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  std::snprintf(id->internal, sizeof id->internal, "nccl-%x%x", random(), random());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  demand(0 <= rank && rank < size && std::string_view(id.internal).starts_with("nccl-"),
         "a rank joins with the id that one of them has made");
  if (std::getenv("STAND_IN_NCCL_FAILS") != nullptr) return ncclSystemError;  // as with no network interface
  *comm = new ncclComm{fs::temp_directory_path() / id.internal, rank, size};
  (*comm)->gather(rank);
  return ncclSuccess;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* made, ncclConfig_t* /*config*/) {
  const std::vector<std::array<int, 2>> all = comm->gather(std::array{color, key});
  const std::string prefix =
      comm->prefix + "." + std::to_string(comm->splits++) + "." + std::to_string(color);
  std::set<std::pair<int, int>> members;
  for (int rank = 0; rank < comm->size; ++rank) {
    if (all[rank][0] == color) members.emplace(all[rank][1], rank);
  }
  const auto place = static_cast<int>(std::distance(members.begin(), members.find({key, comm->rank})));
  *made =
      color == NCCL_SPLIT_NOCOLOR ? nullptr : new ncclComm{prefix, place, static_cast<int>(members.size())};
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->shared->is_aborted = true;
  return ncclCommDestroy(comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  *error = comm->shared->error;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  demand(!open_group, "the stand-in takes no nested groups");
  open_group.emplace();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  demand(open_group.has_value(), "a group ends after it has started");
  const OpenGroup group = std::exchange(open_group, std::nullopt).value_or(OpenGroup());
  if (group.communicator != nullptr) group.communicator->queue(group.stream, group.letters);
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return message(from, nullptr, bytes_of(count, type), peer, comm, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return message(nullptr, to, bytes_of(count, type), peer, comm, stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type);
  check_buffers(out, bytes * comm->size, in, bytes, bytes * comm->rank);
  comm->connect_collectives();
  comm->queue(stream,
              comm->all_to_all("gather", [&](int /*peer*/) { return in; }, static_cast<char*>(out), bytes));
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t how,
                           ncclComm_t comm, cudaStream_t stream) {
  check_buffers(in, bytes_of(count, type), out, bytes_of(count, type), 0);
  reduce_for(type, how)("reduce", in, 0, out, count, comm, stream);
  return ncclSuccess;
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t how,
                               ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type);
  check_buffers(in, bytes * comm->size, out, bytes, bytes * comm->rank);
  reduce_for(type, how)("scatter", in, count, out, count, comm, stream);
  return ncclSuccess;
}
