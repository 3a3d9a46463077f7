// A generator for code that runs on one rank alone, such as a command or a server. Rank 0 tells the other
// ranks of each request.
#pragma once

#include <functional>

#include "generation/generator.h"

namespace braid {

// Any thread may make any call, but a listener must make none.
class Service : Pinned {
 public:
  // Gets each of a request's tokens, on the generator's thread, so it must be quick. False cancels the
  // request. An exception ends the service.
  using Listener = std::function<bool(const Token&)>;

  virtual ~Service() = default;

  // Only its const members may be called.
  virtual const Generator& generator() const = 0;
  // Throws InputError as Generator::check does, and another error once the service has failed.
  virtual RequestId submit(Request request, Listener listener) = 0;
  // Once this returns, the request's listener is not called again, and has been destroyed.
  virtual void cancel(RequestId request) = 0;
  // The requests that run or wait.
  virtual int64_t unfinished() const = 0;
  // Waits until at most this many requests are unfinished. Throws if the service has failed.
  virtual void await(int64_t most_unfinished) const = 0;
  // After a failure, every listener has had a token whose end is `Failed`, and the front should return.
  virtual bool has_failed() const = 0;
};

// Every rank calls this. Rank 0 runs `front` on a thread of its own, and all ranks generate until it returns.
// `front` must await or cancel its requests before it destroys what their listeners use. Rethrows the
// generator's exception, or else the front's.
void run_service(Generator& generator, const RankContext& context,
                 const std::function<void(Service&)>& front);

}  // namespace braid
