// Invariant of a cooperative launch: every worker in use is in exactly one of `ready_`, `waiting_` and
// `spare_`, except while `step` runs it. A waiting one has just been round a loop and seen nothing change.
// So if no worker is ready, no more may start, and polling all that wait moves none, then nothing can write
// what they read, and the launch has stalled.
//
// Example: six programs, of which each waits for a flag from the next.
//   1. Programs 0 to 3 are admitted, spin once, and go to `waiting_`.
//   2. Polling them changes nothing, so 4 and 5 are admitted. 4 waits; 5 sets its flag and finishes.
//   3. A poll lets 4 through. The order of polling flips each time, so within two more passes 3, 2, 1 and 0
//      have gone through one after another.
//
// In a launch that `runs_ahead`, a step is only an atomic, a look at memory that it waits on, or the start of a
// program. Between steps, all ready programs run at once, on the pool, until each needs its turn again. What one can
// learn of another still happens in one order, whatever the number of threads, so the findings repeat.
#include "core/scheduler.h"

#include "core/events.h"
#include "core/pool.h"
#include "core/worker.h"
#include "footprint/replay.h"
#include "memory/atomics.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <pthread.h>
#include <xmmintrin.h>

namespace triton_san {
namespace {

constexpr i64 kPauseInterval = 100'000'000;
// Enough programs in flight to interleave their critical sections. More join only when all wait.
constexpr std::size_t kUsualResidents = 4;
constexpr std::size_t kResidentsRunningAhead = 16;
constexpr i64 kWorthSharingNanoseconds = 10'000;
// With no card: several times what the largest GPU holds at once, so a kernel that needs more hangs there too.
constexpr std::size_t kMostResidents = 1 << 16;
constexpr std::size_t kArenaBytesKept = 16 << 20;
constexpr unsigned kDefaultFloatControl = 0x1f80;

class Scheduler {
public:
  Status start(const LaunchHeader &header, const Options &options) {
    launch.prepare(header, options);
    own_.start([](void *self) { static_cast<Scheduler *>(self)->run(); }, this);
    return resume();
  }

  Status resume() {
    // torch.set_flush_denormal must not change a kernel's numbers.
    const unsigned float_control = _mm_getcsr();
    _mm_setcsr(kDefaultFloatControl);
    deadline_ = nanoseconds() + kPauseInterval;
    launch.pauses.fetch_add(1, std::memory_order_relaxed);
    own_.resume();
    _mm_setcsr(float_control);
    if (!own_.finished())
      return Status::Paused;
    if (!launch.faults.empty())
      return Status::Faulty;
    release();
    return Status::Clean;
  }

  // Works from a program's fiber too, and comes back to it, so pauses leave the schedule as it is.
  void pause_if_due() {
    const i64 left = deadline_ - nanoseconds();
    if (left < 0 || left > kPauseInterval) // the second means that the clock was set back
      own_.yield();
  }

  void pause_now() { own_.yield(); }

  void release() {
    Log::drop_unused();
    release_workers();
    launch.faults.clear();
    launch.ordering.clear();
    launch.mappings.clear();
  }

  std::size_t residents() const { return used_ - spare_.size(); }
  std::size_t usual_residents() const { return launch.runs_ahead ? kResidentsRunningAhead : kUsualResidents; }

  // A JSON list with a program and its `Worker::loop` for each that has started and not ended.
  std::string find_standing() const {
    std::string list;
    for (std::size_t i = 0; i < used_; ++i)
      if (const i64 loop = workers_[i]->loop; loop != kNoProgram)
        list += (list.empty() ? "[" : ",[") + std::to_string(workers_[i]->program) + "," + std::to_string(loop) + "]";
    return "[" + list + "]";
  }

  Launch launch;

private:
  static void help(i64 number);
  static void help_ahead(i64 number);

  void run() {
    run_once();
    if (!launch.wants_values)
      return;
    release_workers();
    launch.prepare_repeat();
    run_once();
  }

  void release_workers() {
    for (std::size_t i = 0; i < used_; ++i) {
      workers_[i]->footprint.clear();
      workers_[i]->checks.each([](auto &check) { check.reset(); });
      if (workers_[i]->arena.size() > kArenaBytesKept)
        workers_[i]->arena = {};
    }
    workers_.resize(std::min(workers_.size(), std::max<std::size_t>(kResidentsRunningAhead, launch.options.threads)));
    used_ = 0;
    spare_.clear();
  }

  void run_once() {
    const bool watched_live = launch.is_watched_live();
    if (watched_live)
      open_live_fibers();
    if (launch.cooperative)
      run_cooperative();
    else
      run_independent();
    if (watched_live)
      close_live_fibers();

    std::vector<Worker *> workers;
    for (std::size_t i = 0; i < used_; ++i) {
      merge_counts(*workers_[i]);
      workers_[i]->footprint.end_program(); // if it was abandoned
      if (launch.keeps_footprints)
        workers.push_back(workers_[i].get());
    }
    if (launch.keeps_footprints)
      AllChecks::on_footprints(launch, workers);
  }

  Worker &fresh_worker() {
    if (used_ == workers_.size())
      workers_.push_back(std::make_unique<CheckedWorker>());
    Worker &worker = *workers_[used_++];
    worker.launch = &launch;
    worker.access = {};
    worker.loop = kNoProgram;
    worker.is_helper = worker.retiring = false;
    worker.sanitizer_fiber = nullptr;
    return worker;
  }

  void run_independent() {
    for (i64 thread = 0; thread < launch.threads; ++thread)
      fresh_worker().is_helper = thread > 0;
    if (launch.threads > 1)
      pool_.open(launch.threads - 1, help);
    workers_[0]->run_turns();
    while (launch.threads > 1 && !pool_.close(kPauseInterval))
      own_.yield();
  }

  // Starts up to `count` more programs. False if there is none to start, or no room.
  bool admit(std::size_t count) {
    const std::size_t unstarted = std::max<i64>(launch.programs - launch.next_turn, 0);
    const std::size_t most = launch.kernel->residents ? launch.kernel->residents : kMostResidents;
    count = std::min({count, unstarted, most - residents()});
    for (std::size_t i = 0; i < count; ++i) {
      Worker *worker = spare_.empty() ? &fresh_worker() : spare_.back();
      if (!spare_.empty())
        spare_.pop_back();
      worker->retiring = false;
      worker->awaits_turn = true;
      worker->fiber.start([](void *self) { static_cast<Worker *>(self)->run_turns(); }, worker);
      ready_.push_back(worker);
    }
    return count;
  }

  // False if none was left.
  bool run_one_ahead(bool is_helper) {
    const std::size_t index = next_ahead_.fetch_add(1, std::memory_order_relaxed);
    if (index >= ahead_.size())
      return false;
    Worker &worker = *ahead_[index];
    worker.is_ahead = true;
    worker.is_helper = is_helper;
    worker.fiber.resume();
    worker.is_ahead = worker.is_helper = false;
    return true;
  }

  void run_ahead() {
    ahead_.clear();
    std::copy_if(ready_.begin(), ready_.end(), std::back_inserter(ahead_),
                 [](Worker *one) { return !one->awaits_turn; });
    next_ahead_.store(0, std::memory_order_relaxed);
    const i64 helpers = std::min<i64>(launch.options.threads, ahead_.size() - 1) - 1;
    const i64 start = helpers > 0 ? nanoseconds() : 0;
    bool is_shared = false;
    while (run_one_ahead(false))
      if (!is_shared && helpers > 0 && next_ahead_ + 1 < ahead_.size() &&
          nanoseconds() - start > kWorthSharingNanoseconds) {
        pool_.open(helpers, help_ahead);
        is_shared = true;
      }
    while (is_shared && !pool_.close(kPauseInterval))
      own_.yield();
  }

  // Runs a program to its next yield, and files it. False if it only waited.
  bool step(Worker *worker) {
    worker->awaits_turn = false;
    worker->fiber.resume();
    if (worker->fiber.finished()) {
      spare_.push_back(worker);
      return true;
    }
    if (worker->idle_iterations)
      waiting_.push_back(worker);
    else
      ready_.push_back(worker);
    return !worker->idle_iterations;
  }

  // Lets each waiting program look again. The order flips every time, so that a chain of waits in
  // either direction comes undone in one pass.
  bool poll_waiting() {
    polled_.clear();
    polled_.swap(waiting_);
    std::reverse(polled_.begin(), polled_.end());
    bool progress = false;
    for (Worker *worker : polled_)
      progress |= step(worker);
    steps_since_poll_ = 0;
    return progress;
  }

  void run_cooperative() {
    admit(usual_residents());
    for (u32 steps = 1; !launch.cancelled; ++steps) {
      if (steps % 64 == 0)
        pause_if_due();
      // Waiting programs get as many steps as the others do together, and no more.
      if (!ready_.empty() && steps_since_poll_ <= waiting_.size()) {
        Worker *worker = ready_.front();
        if (launch.runs_ahead && !worker->awaits_turn)
          run_ahead();
        ready_.pop_front();
        step(worker);
        ++steps_since_poll_;
        stalled_iterations_ = stalled_polls_ = 0;
      } else if (poll_waiting() || !ready_.empty() || admit(std::max(residents(), usual_residents()))) {
        stalled_iterations_ = stalled_polls_ = 0;
      } else if (waiting_.empty()) {
        break;
      } else if ((stalled_iterations_ += waiting_.size()) > kIdleIterationsBeforeStall && ++stalled_polls_ > 3) {
        AllChecks::on_stall(launch, waiting_);
        break;
      }
    }
    ready_.clear();
    waiting_.clear();
  }

  Fiber own_;
  i64 deadline_ = 0;
  Pool pool_;
  std::vector<std::unique_ptr<CheckedWorker>> workers_;
  std::size_t used_ = 0;
  std::deque<Worker *> ready_;
  std::vector<Worker *> waiting_, polled_, spare_, ahead_;
  std::atomic<std::size_t> next_ahead_{0};
  std::size_t steps_since_poll_ = 0;
  i64 stalled_iterations_ = 0, stalled_polls_ = 0;
};

// Never destroyed: the pool's threads outlive static destructors.
Scheduler *scheduler = nullptr;
Options options{1, 0, 0};
Status status = Status::Clean;
std::string answer;

void Scheduler::help(i64 number) {
  _mm_setcsr(kDefaultFloatControl);
  scheduler->workers_[number + 1]->run_turns();
}

void Scheduler::help_ahead(i64) {
  _mm_setcsr(kDefaultFloatControl);
  while (scheduler->run_one_ahead(true)) {
  }
}

__attribute__((constructor)) void forget_threads_after_fork() {
  pthread_atfork(nullptr, nullptr, [] {
    scheduler = nullptr;
    status = Status::Clean;
  });
}

} // namespace

const Launch &current_launch() { return scheduler->launch; }
void pause_if_due() { scheduler->pause_if_due(); }
void pause_now() { scheduler->pause_now(); }

bool has_too_many_residents() { return scheduler->residents() > scheduler->usual_residents(); }

TRITON_SAN_EXPORT void triton_san_configure(const Options *chosen) { options = *chosen; }

// After Paused, call resume. After Faulty, read the faults and call release.
TRITON_SAN_EXPORT Status triton_san_launch(const LaunchHeader *header) {
  if (!scheduler)
    scheduler = new Scheduler;
  return status = scheduler->start(*header, options);
}

TRITON_SAN_EXPORT Status triton_san_resume() { return status = scheduler->resume(); }

TRITON_SAN_EXPORT Status triton_san_status() { return status; }

TRITON_SAN_EXPORT void triton_san_cancel() { scheduler->launch.cancelled = true; }

TRITON_SAN_EXPORT void triton_san_release() {
  scheduler->release();
  status = Status::Clean;
}

TRITON_SAN_EXPORT i64 triton_san_programs_started() {
  return std::min<i64>(scheduler->launch.next_turn, scheduler->launch.programs);
}

TRITON_SAN_EXPORT const char *triton_san_find_standing() {
  answer = scheduler->find_standing();
  return answer.c_str();
}

TRITON_SAN_EXPORT const char *triton_san_take_faults() {
  answer = scheduler->launch.faults.take();
  return answer.c_str();
}

} // namespace triton_san
