// tl.device_print, in the layout that a GPU prints.
#include "core/worker.h"

#include <cinttypes>
#include <cstdio>

namespace triton_san {
namespace {

template <class... Values> void append(std::string &text, const char *format, Values... values) {
  char buffer[400]; // the largest double takes 316 characters
  text.append(buffer, std::snprintf(buffer, sizeof buffer, format, values...));
}

void append_value(std::string &text, PrintStyle style, u64 bits, i64 size) {
  if (style == PrintStyle::Signed)
    append(text, "%" PRIi64, sign_extend(bits, 8 * size));
  else if (style == PrintStyle::Unsigned)
    append(text, "%" PRIu64, bits);
  else if (style == PrintStyle::Double)
    append(text, "%f", read_as<double>(&bits));
  else
    append(text, "0x%0*" PRIx64, style == PrintStyle::Pointer ? 1 : int(2 * size), bits);
}

} // namespace

// `facts` holds the style, the element size and the rank, then the shape.
TRITON_SAN_EXPORT void triton_san_print(Worker *worker, const char *prefix, const void *values, const i64 *facts) {
  if (worker->launch->is_repeat)
    return;
  const PrintStyle style = static_cast<PrintStyle>(facts[0]);
  const i64 size = facts[1], rank = facts[2], *shape = facts + 3;
  const auto [x, y, z] = worker->launch->grid;
  i64 lanes = 1;
  for (i64 dimension = 0; dimension < rank; ++dimension)
    lanes *= shape[dimension];

  std::string text;
  for (i64 lane = 0; lane < lanes; ++lane) {
    append(text, "pid (%" PRIi64 ", %" PRIi64 ", %" PRIi64 ")", worker->program % x, worker->program / x % y,
           worker->program / x / y);
    if (style != PrintStyle::Nothing) {
      text += " idx (";
      for (i64 dimension = 0, stride = lanes; dimension < rank; ++dimension) {
        stride /= shape[dimension];
        const int digits = std::to_string(shape[dimension] - 1).size();
        append(text, "%s%*" PRIi64, dimension ? ", " : "", digits, lane / stride % shape[dimension]);
      }
      text += ")";
    }
    text += prefix;
    if (style != PrintStyle::Nothing)
      append_value(text, style, read_word(values, lane, size), size);
    text += '\n';
  }
  static SpinLock lock;
  std::lock_guard<SpinLock> guard(lock);
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

} // namespace triton_san
