#include "commands/framework/progress_meter.h"

#include <fmt/format.h>

namespace skytape {

void ProgressMeter::operator()(std::string_view task, Index done, Index total) {
  using Seconds = std::chrono::duration<double>;
  const auto now = Clock::now();
  if (task != task_ || done < initial_done_count_) {
    task_ = task;
    initial_done_count_ = done;
    has_printed_ = false;
    start_time_ = last_print_time_ = now;
  }
  const double elapsed = Seconds(now - start_time_).count();
  const double print_interval = is_terminal_ ? 0.2 : std::max(2.0, elapsed / 5);
  const bool is_finished = done == total;
  if (is_finished ? !has_printed_ : Seconds(now - last_print_time_).count() < print_interval) {
    return;
  }
  has_printed_ = true;
  last_print_time_ = now;

  const double remaining_seconds =
      elapsed * static_cast<double>(total - done) /
      static_cast<double>(std::max<Index>(1, done - initial_done_count_));
  const std::string time = is_finished ? fmt::format("done in {:.1f} s", elapsed)
                                       : fmt::format("{:.0f} s left", remaining_seconds);
  print_(fmt::format("{}{}: {}/{}, {}{}", is_terminal_ ? "\r\x1b[K" : "", task, done, total, time,
                     is_terminal_ && !is_finished ? "" : "\n"));
}

}  // namespace skytape
