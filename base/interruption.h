#pragma once

#include <atomic>
#include <stdexcept>

namespace skytape {

class Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("interrupted") {}
};

// Another thread cancels this thread's work by setting the flag.
inline thread_local const std::atomic<bool>* cancellation_flag = nullptr;

inline void throw_if_cancelled() {
  if (cancellation_flag != nullptr && *cancellation_flag) throw Interrupted();
}

}  // namespace skytape
