// A self-contained wheel has one program with LLVM linked in, which is also its linker and its symbolizer.
#pragma once

#include <optional>

namespace triton_san {

#ifdef TRITON_SAN_BUNDLE
constexpr bool kIsBundled = true;
#else
constexpr bool kIsBundled = false;
#endif

constexpr char kLinkerName[] = "ld.lld";

// Runs the linker if the program was started under its name, or the symbolizer if the first argument is "symbolize",
// and gives the exit status.
std::optional<int> run_bundled_tool(int argc, char **argv);

} // namespace triton_san
