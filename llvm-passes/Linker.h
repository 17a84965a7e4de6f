#pragma once

#include "llvm/ADT/SmallString.h"

namespace triton_san {

// Replaces an object file by a shared object, or, returning false, by what the linker had to say.
bool link_shared_object(llvm::StringRef linker, llvm::SmallString<0> &bytes);

} // namespace triton_san
