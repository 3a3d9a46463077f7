// A stock of something that requests share, such as places in the queue. Any thread may take from it.
#pragma once

#include <atomic>
#include <cstdint>

#include "megatron_core/support/pinned.h"

namespace braid::server {

class Quota : Pinned {
 public:
  explicit Quota(int64_t size) : size_(size), left_(size) {}

  int64_t size() const { return size_; }

  // Gives back what it has taken when it is destroyed.
  class Share : Pinned {
   public:
    explicit Share(Quota& quota) : quota_(quota) {}
    ~Share() { quota_.left_ += taken_; }

    // False if less than `amount` is left, and then it takes nothing.
    bool take(int64_t amount) {
      for (int64_t left = quota_.left_; left >= amount;) {
        if (!quota_.left_.compare_exchange_weak(left, left - amount)) continue;
        taken_ += amount;
        return true;
      }
      return false;
    }

   private:
    Quota& quota_;
    int64_t taken_ = 0;
  };

 private:
  int64_t size_;
  std::atomic<int64_t> left_;
};

}  // namespace braid::server
