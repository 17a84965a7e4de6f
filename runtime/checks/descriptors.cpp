// How a kernel tells of a descriptor: each of its axes, and then that it is made or used.
#include "core/events.h"

namespace triton_san {

TRITON_SAN_EXPORT void triton_san_descriptor_axis(Worker *worker, i64, const i64 *extent, const i64 *stride,
                                                  const i64 *offset, const i64 *) {
  checks_of(*worker).get<Descriptors>().add_axis(*extent, *stride, *offset);
}

// `words` holds the size of an element.
TRITON_SAN_EXPORT void triton_san_descriptor_made(Worker *worker, i64 site, const u64 *base, const i64 *words) {
  checks_of(*worker).get<Descriptors>().made(*worker, site, *base, words[0]);
}

// `words` holds the origin, the size of an element, whether the access writes, and the block's shape.
TRITON_SAN_EXPORT void triton_san_descriptor_used(Worker *worker, i64 site, const i64 *words) {
  checks_of(*worker).get<Descriptors>().used(*worker, site, words[0], words[1], words[2], words + 3);
}

} // namespace triton_san
