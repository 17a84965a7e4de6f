#include "core/scheduler.h"

#include "core/pool.h"
#include "core/program.h"
#include "memory/atomics.h"
#include "races/races.h"
#include "races/replay.h"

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
// Several times what the largest GPU holds at once, so a kernel that needs more hangs there too.
constexpr std::size_t kMostResidents = 1 << 16;
constexpr std::size_t kArenaBytesKept = 16 << 20;
constexpr unsigned kDefaultFloatControl = 0x1f80;

class Scheduler {
public:
  Status start(const i64 *words, const Options &options) {
    launch.prepare(words, options);
    own_.start([](void *self) { static_cast<Scheduler *>(self)->run(); }, this);
    return resume();
  }

  Status resume() {
    // torch.set_flush_denormal must not change a kernel's numbers.
    const unsigned float_control = _mm_getcsr();
    _mm_setcsr(kDefaultFloatControl);
    deadline_ = nanoseconds() + kPauseInterval;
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

  void release() {
    Log::drop_unused();
    for (std::size_t i = 0; i < used_; ++i) {
      programs_[i]->footprint.clear();
      if (programs_[i]->arena.size() > kArenaBytesKept)
        programs_[i]->arena = {};
    }
    programs_.resize(std::min(programs_.size(), std::max<std::size_t>(kUsualResidents, launch.options.threads)));
    used_ = 0;
    spare_.clear();
    launch.faults.clear();
    launch.ordering.clear();
    launch.mappings.clear();
  }

  std::size_t residents() const { return used_ - spare_.size(); }

  Launch launch;

private:
  static void help(i64 number);

  void run() {
    const bool watched_live = launch.instrumented && launch.checks_races();
    if (watched_live)
      open_live_fibers();
    if (launch.cooperative)
      run_cooperative();
    else
      run_independent();
    if (watched_live)
      close_live_fibers();

    std::vector<Footprint *> footprints;
    for (std::size_t i = 0; i < used_; ++i) {
      merge_counts(*programs_[i]);
      if (launch.tracks_races)
        footprints.push_back(&programs_[i]->footprint);
    }
    if (launch.tracks_races)
      find_races(launch, footprints);
  }

  Program &fresh_program() {
    if (used_ == programs_.size())
      programs_.push_back(std::make_unique<Program>());
    Program &program = *programs_[used_++];
    program.launch = &launch;
    program.access = {};
    program.is_helper = program.retiring = false;
    program.heap_block = {};
    program.sanitizer_fiber = nullptr;
    return program;
  }

  void run_independent() {
    for (i64 thread = 0; thread < launch.threads; ++thread)
      fresh_program().is_helper = thread > 0;
    if (launch.threads > 1)
      pool_.open(launch.threads - 1, help);
    programs_[0]->run_turns();
    while (launch.threads > 1 && !pool_.close(kPauseInterval))
      own_.yield();
  }

  // Starts up to `count` more programs. False if there is none to start, or no room.
  bool admit(std::size_t count) {
    const std::size_t unstarted = std::max<i64>(launch.programs - launch.next_turn, 0);
    count = std::min({count, unstarted, kMostResidents - residents()});
    for (std::size_t i = 0; i < count; ++i) {
      Program *program = spare_.empty() ? &fresh_program() : spare_.back();
      if (!spare_.empty())
        spare_.pop_back();
      program->retiring = false;
      program->fiber.start([](void *self) { static_cast<Program *>(self)->run_turns(); }, program);
      ready_.push_back(program);
    }
    return count;
  }

  // Runs a program to its next yield, and files it. False if it only waited.
  bool step(Program *program) {
    program->fiber.resume();
    if (program->fiber.finished()) {
      spare_.push_back(program);
      return true;
    }
    if (program->idle_iterations)
      waiting_.push_back(program);
    else
      ready_.push_back(program);
    return !program->idle_iterations;
  }

  // Lets each waiting program look again. The order flips every time, so that a chain of waits in
  // either direction comes undone in one pass.
  bool poll_waiting() {
    polled_.clear();
    polled_.swap(waiting_);
    std::reverse(polled_.begin(), polled_.end());
    bool progress = false;
    for (Program *program : polled_)
      progress |= step(program);
    steps_since_poll_ = 0;
    return progress;
  }

  void run_cooperative() {
    admit(kUsualResidents);
    for (u32 steps = 1; !launch.cancelled; ++steps) {
      if (steps % 64 == 0)
        pause_if_due();
      // Waiting programs get as many steps as the others do together, and no more.
      if (!ready_.empty() && steps_since_poll_ <= waiting_.size()) {
        Program *program = ready_.front();
        ready_.pop_front();
        step(program);
        ++steps_since_poll_;
        stalled_iterations_ = stalled_polls_ = 0;
      } else if (poll_waiting() || !ready_.empty() || admit(std::max(residents(), kUsualResidents))) {
        stalled_iterations_ = stalled_polls_ = 0;
      } else if (waiting_.empty()) {
        break;
      } else if ((stalled_iterations_ += waiting_.size()) > kIdleIterationsBeforeDeadlock && ++stalled_polls_ > 3) {
        report_deadlock();
        break;
      }
    }
    ready_.clear();
    waiting_.clear();
  }

  void report_deadlock() {
    if (launch.has_stopped_program) // they wait for one that a failed assertion ended
      return;
    std::sort(waiting_.begin(), waiting_.end(), [](Program *a, Program *b) { return a->index < b->index; });
    std::map<i64, std::vector<Program *>> by_site;
    for (Program *program : waiting_)
      by_site[program->wait.site].push_back(program);
    for (auto &[site, programs] : by_site)
      programs.front()->report_deadlock(programs);
  }

  Fiber own_;
  i64 deadline_ = 0;
  Pool pool_;
  std::vector<std::unique_ptr<Program>> programs_;
  std::size_t used_ = 0;
  std::deque<Program *> ready_;
  std::vector<Program *> waiting_, polled_, spare_;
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
  scheduler->programs_[number + 1]->run_turns();
}

__attribute__((constructor)) void forget_threads_after_fork() {
  pthread_atfork(nullptr, nullptr, [] {
    scheduler = nullptr;
    status = Status::Clean;
  });
}

} // namespace

void pause_if_due() { scheduler->pause_if_due(); }

bool has_too_many_residents() { return scheduler->residents() > kUsualResidents; }

TRITON_SAN_EXPORT void triton_san_configure(const Options *chosen) { options = *chosen; }

// After Paused, call resume. After Faulty, read the faults and call release.
TRITON_SAN_EXPORT Status triton_san_launch(const i64 *words) {
  if (!scheduler)
    scheduler = new Scheduler;
  return status = scheduler->start(words, options);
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

TRITON_SAN_EXPORT const char *triton_san_take_faults() {
  answer = scheduler->launch.faults.take();
  return answer.c_str();
}

TRITON_SAN_EXPORT void triton_san_replay_race(const Replay *replay) { replay_race(scheduler->launch, *replay); }

} // namespace triton_san
