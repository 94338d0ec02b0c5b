#include "cli/signals.h"

#include <csignal>
#include <mutex>
#include <thread>

namespace skytape {
namespace {

std::mutex job_mutex;
Job* active_job = nullptr;

sigset_t make_stop_signal_set() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

// A dedicated thread responds during a long step too: mpirun kills a rank after one second.
void wait_for_signals() {
  const sigset_t signals = make_stop_signal_set();
  for (bool is_first = true;; is_first = false) {
    int signal = 0;
    sigwait(&signals, &signal);
    const std::scoped_lock lock(job_mutex);
    if (active_job != nullptr && is_first && active_job->is_finishing()) continue;
    if (active_job != nullptr) active_job->abort_run();
    std::signal(signal, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    std::raise(signal);
  }
}

}  // namespace

void block_signals() {
  const sigset_t signals = make_stop_signal_set();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread(wait_for_signals).detach();
  std::signal(SIGXFSZ, SIG_IGN);  // so that exceeding the file size limit is a write error
}

StopOnSignal::StopOnSignal(Job& job) {
  const std::scoped_lock lock(job_mutex);
  active_job = &job;
}

StopOnSignal::~StopOnSignal() {
  const std::scoped_lock lock(job_mutex);
  active_job = nullptr;
}

}  // namespace skytape
