// triton-san's LLVM passes. `opt` loads them as a plugin; triton-san-compile links them in.
#pragma once

#include "llvm/IR/Attributes.h"
#include "llvm/IR/PassManager.h"

namespace llvm {
class PassBuilder;
}

namespace triton_san {

// triton-san-marks<address> and triton-san-marks<thread>
//
// Turns a sanitizer on for the functions that touch tensors, and off for every access in them but
// those tagged !triton_san.tensor. Tiles live in a private arena and are never instrumented.
class SanitizerMarksPass : public llvm::PassInfoMixin<SanitizerMarksPass> {
public:
  explicit SanitizerMarksPass(llvm::Attribute::AttrKind sanitizer) : sanitizer_(sanitizer) {}
  llvm::PreservedAnalyses run(llvm::Module &module, llvm::ModuleAnalysisManager &);
  static bool isRequired() { return true; }

private:
  llvm::Attribute::AttrKind sanitizer_;
};

// Makes the passes known by name in a pipeline.
void register_passes(llvm::PassBuilder &builder);

} // namespace triton_san
