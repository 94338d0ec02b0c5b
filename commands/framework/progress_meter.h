#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "base/portable.h"

namespace skytape {

// Prints a Progress as one changing line on a terminal, occasional plain lines in a log.
class ProgressMeter {
 public:
  using Print = std::function<void(const std::string&)>;
  ProgressMeter(Print print, bool is_terminal)
      : print_(std::move(print)), is_terminal_(is_terminal) {}

  void operator()(std::string_view task, Index done, Index total);

 private:
  using Clock = std::chrono::steady_clock;

  Print print_;
  bool is_terminal_;
  std::string task_;
  Index initial_done_count_ = 0;
  bool has_printed_ = false;
  Clock::time_point start_time_, last_print_time_;
};

}  // namespace skytape
