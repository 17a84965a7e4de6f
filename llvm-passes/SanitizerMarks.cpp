#include "Passes.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Module.h"

using namespace llvm;

PreservedAnalyses triton_san::SanitizerMarksPass::run(Module &module, ModuleAnalysisManager &) {
  LLVMContext &context = module.getContext();
  const unsigned tensor = context.getMDKindID("triton_san.tensor");
  for (Function &function : module) {
    if (function.isDeclaration())
      continue;
    if (none_of(instructions(function), [&](Instruction &instruction) { return instruction.hasMetadata(tensor); })) {
      // Otherwise TSan would still trace the function's entry and exit.
      function.addFnAttr(Attribute::DisableSanitizerInstrumentation);
      continue;
    }
    function.addFnAttr(sanitizer_);
    for (Instruction &instruction : instructions(function))
      if (instruction.mayReadOrWriteMemory() && !instruction.hasMetadata(tensor))
        instruction.setMetadata(LLVMContext::MD_nosanitize, MDNode::get(context, {}));
  }
  return PreservedAnalyses::none();
}
