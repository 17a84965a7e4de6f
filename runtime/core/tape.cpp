// A record is a `RecordHeader` and its bytes. A marker's record follows those of the tiles that it speaks of.
//
// For a debugger, every program's records are held back until that program reaches a breakpoint, and are dropped if it
// ends first. So Python spends no time on the programs that nobody looks at.
#include "core/tape.h"

#include "core/scheduler.h"
#include "core/worker.h"

#include <unordered_map>

namespace triton_san {
namespace {

constexpr std::size_t kMostUnread = 4 << 20, kMostHeld = 64 << 20;

struct Tape {
  struct Program {
    std::string held;
    bool is_released = false;
  };

  // Returns whether Python should read the tape now.
  bool add(const RecordHeader &header, Urgency urgency, const void *data) {
    const bool is_wanted = urgency >= Urgency::Shown || header.program == options.watched;
    if (!is_wanted && !options.holds)
      return false;
    std::lock_guard<SpinLock> guard(lock);
    Program *program = options.holds ? &programs[header.program] : nullptr;
    if (program && (is_wanted || is_stepping || program->held.size() > kMostHeld) && !program->is_released) {
      unread += program->held;
      *program = {{}, true};
    }
    std::string &bytes = program && !program->is_released ? program->held : unread;
    bytes.append(reinterpret_cast<const char *>(&header), sizeof header);
    bytes.append(static_cast<const char *>(data), header.bytes);
    if (urgency == Urgency::End)
      programs.erase(header.program);
    const bool stops = urgency == Urgency::Stop || (is_stepping && urgency >= Urgency::Line);
    return (options.holds && header.is_marker && stops) || unread.size() > kMostUnread;
  }

  bool is_open = false, is_stepping = false;
  TapeOptions options{};
  SpinLock lock;
  std::unordered_map<i64, Program> programs;
  std::string unread, taken;
} tape;

void add(Worker *worker, const i64 *words, bool is_marker, const void *data) {
  if (tape.is_open && tape.add({worker->program, is_marker, words[1]}, Urgency(words[0]), data) && !worker->is_helper)
    pause_now();
}

} // namespace

bool tape_is_open() { return tape.is_open; }
bool tape_needs_one_thread() { return tape.is_open && tape.options.one_thread; }

// `words` has an `Urgency` and a count of bytes. A marker's text follows them.
TRITON_SAN_EXPORT void triton_san_record_tile(Worker *worker, i64, const void *tile, const i64 *words) {
  add(worker, words, false, tile);
}

TRITON_SAN_EXPORT void triton_san_record_marker(Worker *worker, i64, const i64 *words) {
  add(worker, words, true, words + 2);
}

// Null closes the tape.
TRITON_SAN_EXPORT void triton_san_open_tape(const TapeOptions *options) {
  tape.is_open = options;
  tape.is_stepping = false;
  tape.options = options ? *options : TapeOptions{};
  tape.programs.clear();
  tape.unread = tape.taken = std::string();
}

// While a debugger steps, the launch pauses before each line.
TRITON_SAN_EXPORT void triton_san_step_tape(i64 is_stepping) { tape.is_stepping = is_stepping; }

// The bytes are valid until the next call.
TRITON_SAN_EXPORT const char *triton_san_take_tape(i64 *size) {
  std::lock_guard<SpinLock> guard(tape.lock);
  tape.taken.clear();
  tape.taken.swap(tape.unread);
  *size = tape.taken.size();
  return tape.taken.data();
}

} // namespace triton_san
