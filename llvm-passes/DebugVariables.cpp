#include "Passes.h"

#include "llvm/IR/Constants.h"
#include "llvm/IR/DIBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Module.h"

using namespace llvm;

namespace {

// Takes MLIR's name for a type, with a `*` in front for a pointer. Gives null for any other name.
DIType *element_type(DIBuilder &builder, StringRef name) {
  if (name.consume_front("*"))
    return builder.createPointerType(element_type(builder, name), 64);
  if (name == "i1")
    return builder.createBasicType("bool", 8, dwarf::DW_ATE_boolean);
  if (name == "bf16") // gdb tells it from IEEE's half by this name
    return builder.createBasicType("__bf16", 16, dwarf::DW_ATE_float);
  if (name.starts_with("f8")) // debuggers know no such format, so they show the bits
    return builder.createBasicType(name, 8, dwarf::DW_ATE_unsigned);
  unsigned bits;
  const bool is_float = name.consume_front("f");
  if (!(is_float || name.consume_front("i")) || name.getAsInteger(10, bits))
    return nullptr;
  return builder.createBasicType(((is_float ? "float" : "int") + name).str(), bits,
                                 is_float ? dwarf::DW_ATE_float : dwarf::DW_ATE_signed);
}

// Describes a tagged slot, and gives null if the tag is malformed.
DILocalVariable *declare(DIBuilder &builder, Instruction &slot, const MDNode &tag) {
  const DILocation *place = slot.getDebugLoc();
  if (!isa<AllocaInst>(slot) || !place || tag.getNumOperands() < 3)
    return nullptr;
  const auto *name = dyn_cast_or_null<MDString>(tag.getOperand(0));
  const auto *element = dyn_cast_or_null<MDString>(tag.getOperand(1));
  DIType *type = element ? element_type(builder, element->getString()) : nullptr;
  SmallVector<std::int64_t> numbers;
  for (const MDOperand &operand : drop_begin(tag.operands(), 2))
    if (const auto *number = mdconst::dyn_extract_or_null<ConstantInt>(operand))
      numbers.push_back(number->getSExtValue());
  if (!name || !type || numbers.size() != tag.getNumOperands() - 2)
    return nullptr;

  SmallVector<std::uint64_t> steps;
  if (numbers.size() > 1) {
    SmallVector<Metadata *> ranges;
    std::uint64_t bits = type->getSizeInBits();
    for (const std::int64_t extent : drop_begin(numbers)) {
      ranges.push_back(builder.getOrCreateSubrange(0, extent));
      bits *= extent;
    }
    type = builder.createArrayType(bits, 0, type, builder.getOrCreateArray(ranges));
    steps.push_back(dwarf::DW_OP_deref);
  }
  DILocalVariable *variable =
      numbers[0]
          ? builder.createParameterVariable(place->getScope(), name->getString(), numbers[0], place->getFile(),
                                            place->getLine(), type)
          : builder.createAutoVariable(place->getScope(), name->getString(), place->getFile(), place->getLine(), type);
  slot.getParent()->insertDbgRecordAfter(
      DbgVariableRecord::createDVRDeclare(&slot, variable, builder.createExpression(steps), place), &slot);
  return variable;
}

void retain(DILocalVariable *variable) {
  DISubprogram *subprogram = variable->getScope()->getSubprogram();
  SmallVector<Metadata *> nodes;
  if (const auto *retained = cast_or_null<MDTuple>(subprogram->getRawRetainedNodes()))
    nodes.append(retained->op_begin(), retained->op_end());
  if (!is_contained(nodes, variable))
    nodes.push_back(variable);
  subprogram->replaceRetainedNodes(MDTuple::get(variable->getContext(), nodes));
}

} // namespace

PreservedAnalyses triton_san::DebugVariablesPass::run(Module &module, ModuleAnalysisManager &) {
  const unsigned kind = module.getContext().getMDKindID("triton_san.variable");
  DIBuilder builder(module);
  for (Function &function : module) {
    if (!function.getSubprogram())
      continue;
    for (Instruction &instruction : instructions(function)) {
      const MDNode *tag = instruction.getMetadata(kind);
      if (!tag)
        continue;
      if (DILocalVariable *variable = declare(builder, instruction, *tag))
        retain(variable);
      else
        module.getContext().emitError("malformed !triton_san.variable in " + function.getName());
      instruction.setMetadata(kind, nullptr);
      instruction.setDebugLoc({}); // or a breakpoint on the variable's line would stop in the prologue
    }
  }
  return PreservedAnalyses::all();
}
