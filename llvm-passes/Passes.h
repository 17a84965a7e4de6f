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

// triton-san-scopes
//
// Makes every location, lexical block, variable, label and retained node resolve to the real subprogram
// of its own function, inlined or not. A front end that describes them before it has that subprogram
// leaves them under a placeholder, which the verifier rejects and the code generator crashes on.
// Declarations and globals are left alone.
struct DebugScopesPass : llvm::PassInfoMixin<DebugScopesPass> {
  llvm::PreservedAnalyses run(llvm::Module &module, llvm::ModuleAnalysisManager &);
  static bool isRequired() { return true; }
};

// triton-san-variables
//
// Gives a DILocalVariable, in the scope of its own location, to each alloca that is tagged
//   !triton_san.variable !{!"name", !"element type", i64 argument number or 0, i64 extent...}
// With extents the variable is a tile, and the alloca holds its address.
struct DebugVariablesPass : llvm::PassInfoMixin<DebugVariablesPass> {
  llvm::PreservedAnalyses run(llvm::Module &module, llvm::ModuleAnalysisManager &);
  static bool isRequired() { return true; }
};

// Makes the passes known by name in a pipeline.
void register_passes(llvm::PassBuilder &builder);

} // namespace triton_san
