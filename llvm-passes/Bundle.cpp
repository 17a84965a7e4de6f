#include "Bundle.h"

#include "lld/Common/Driver.h"
#include "llvm/DebugInfo/Symbolize/DIPrinter.h"
#include "llvm/DebugInfo/Symbolize/Symbolize.h"
#include "llvm/Support/raw_ostream.h"
#if __has_include("llvm/Plugins/PassPlugin.h")
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

#include <iostream>

using namespace llvm;

LLD_HAS_DRIVER(elf)

// LLD's link-time optimiser, which kernels never use, refers to every target and extension that LLVM was built with.
// Bundle.cmake points the other targets at this function, so that their code stays out of the wheel.
extern "C" void triton_san_absent_target() {}
#define HANDLE_EXTENSION(Name)                                                                                         \
  PassPluginLibraryInfo get##Name##PluginInfo() { return {}; }
#include "llvm/Support/Extension.def"

namespace {

// Answers a sanitizer runtime as llvm-symbolizer does. A request is a line: CODE, DATA or FRAME, "MODULE", OFFSET.
int serve_symbols() {
  symbolize::LLVMSymbolizer symbolizer;
  symbolize::PrinterConfig config{};
  config.PrintFunctions = true;
  symbolize::LLVMPrinter printer(outs(), [](const ErrorInfoBase &, StringRef) {}, config);
  for (std::string line; std::getline(std::cin, line); outs().flush()) {
    const auto [what, rest] = StringRef(line).split(" \"");
    const auto [module, number] = rest.rsplit("\" ");
    object::SectionedAddress offset;
    number.getAsInteger(0, offset.Address);
    const symbolize::Request request{module, offset.Address, {}};
    // A module that can't be read has no symbols, and the runtime then shows its name and the offset.
    const auto print = [&](auto found) {
      using Answer = typename decltype(found)::value_type;
      printer.print(request, expectedToOptional(std::move(found)).value_or(Answer()));
    };
    if (what == "DATA")
      print(symbolizer.symbolizeData(module.str(), offset));
    else if (what == "FRAME")
      print(symbolizer.symbolizeFrame(module.str(), offset));
    else
      print(symbolizer.symbolizeInlinedCode(module.str(), offset));
  }
  return 0;
}

} // namespace

std::optional<int> triton_san::run_bundled_tool(int argc, char **argv) {
  if (StringRef(argv[0]) == kLinkerName)
    return lld::lldMain({argv, argv + argc}, outs(), errs(), {{lld::Gnu, &lld::elf::link}}).retCode;
  if (argc > 1 && StringRef(argv[1]) == "symbolize")
    return serve_symbols();
  return std::nullopt;
}
