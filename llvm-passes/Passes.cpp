#include "Passes.h"

#include "llvm/Passes/PassBuilder.h"

using namespace llvm;

void triton_san::register_passes(PassBuilder &builder) {
  builder.registerPipelineParsingCallback(
      [](StringRef name, ModulePassManager &passes, ArrayRef<PassBuilder::PipelineElement>) {
        if (name == "triton-san-marks<address>")
          passes.addPass(SanitizerMarksPass(Attribute::SanitizeAddress));
        else if (name == "triton-san-marks<thread>")
          passes.addPass(SanitizerMarksPass(Attribute::SanitizeThread));
        else if (name == "triton-san-scopes")
          passes.addPass(DebugScopesPass());
        else if (name == "triton-san-variables")
          passes.addPass(DebugVariablesPass());
        else
          return false;
        return true;
      });
}
