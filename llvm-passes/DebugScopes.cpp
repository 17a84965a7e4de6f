#include "Passes.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/DebugProgramInstruction.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"

using namespace llvm;

namespace {

bool is_real(const DISubprogram &subprogram) { return subprogram.isDefinition() && subprogram.getUnit(); }

StringRef symbol_of(const DISubprogram &subprogram) {
  return subprogram.getLinkageName().empty() ? subprogram.getName() : subprogram.getLinkageName();
}

// The subprogram or lexical block that directly holds a local node, or null if the node isn't local.
DILocalScope *scope_of(MDNode *node) {
  if (auto *block = dyn_cast<DILexicalBlockBase>(node))
    return block->getScope();
  if (auto *variable = dyn_cast<DILocalVariable>(node))
    return variable->getScope();
  if (auto *label = dyn_cast<DILabel>(node))
    return label->getScope();
  auto *import = dyn_cast<DIImportedEntity>(node);
  return import ? dyn_cast_or_null<DILocalScope>(import->getScope()) : nullptr;
}

class Repairer {
public:
  explicit Repairer(Module &module) {
    for (Function &function : module) {
      if (function.isDeclaration() || !function.getSubprogram())
        continue;
      note(function.getSubprogram());
      for (Instruction &instruction : instructions(function))
        for (DILocation *place = instruction.getDebugLoc(); place; place = place->getInlinedAt())
          note(place->getScope()->getSubprogram());
    }
  }

  void repair(Function &function) {
    DISubprogram *own = function.getSubprogram();
    for (Instruction &instruction : instructions(function)) {
      instruction.setDebugLoc(move(instruction.getDebugLoc(), own));
      updateLoopMetadataDebugLocations(instruction, [&](Metadata *operand) -> Metadata * {
        auto *place = dyn_cast_or_null<DILocation>(operand);
        return place ? move(place, own) : operand;
      });
      for (DbgRecord &record : instruction.getDbgRecordRange()) {
        DILocation *place = move(record.getDebugLoc(), own);
        if (!place)
          continue;
        record.setDebugLoc(place);
        DISubprogram *owner = place->getScope()->getSubprogram(); // a helper's, where one was inlined
        if (auto *variable = dyn_cast<DbgVariableRecord>(&record))
          variable->setVariable(cast<DILocalVariable>(adopt(variable->getVariable(), owner)));
        else if (auto *label = dyn_cast<DbgLabelRecord>(&record))
          label->setLabel(cast<DILabel>(adopt(label->getLabel(), owner)));
      }
    }
  }

  void repair_retained_nodes() {
    for (DISubprogram *subprogram : real_) {
      auto *retained = cast_or_null<MDTuple>(subprogram->getRawRetainedNodes());
      if (!retained)
        continue;
      SmallSetVector<Metadata *, 8> nodes;
      for (Metadata *node : retained->operands())
        nodes.insert(adopt(cast<MDNode>(node), subprogram));
      subprogram->replaceRetainedNodes(MDTuple::get(subprogram->getContext(), nodes.getArrayRef()));
    }
  }

private:
  void note(DISubprogram *subprogram) {
    if (is_real(*subprogram) && real_.insert(subprogram))
      by_name_.try_emplace({subprogram->getFile(), symbol_of(*subprogram)}, subprogram);
  }

  // The definition that an inlined placeholder stands for. If its function has gone, one is made.
  DISubprogram *definition_of(DISubprogram *helper, DICompileUnit *unit) {
    if (is_real(*helper))
      return helper;
    DISubprogram *&known = by_name_[{helper->getFile(), symbol_of(*helper)}];
    if (!known) {
      known = DISubprogram::getDistinct(helper->getContext(), helper->getScope(), helper->getName(),
                                        helper->getLinkageName(), helper->getFile(), helper->getLine(),
                                        helper->getType(), helper->getScopeLine(), nullptr, 0, 0, helper->getFlags(),
                                        helper->getSPFlags() | DISubprogram::SPFlagDefinition, unit);
    }
    return known;
  }

  // The same node under `owner`. A stale node is copied, since several functions may share it.
  MDNode *adopt(MDNode *node, DISubprogram *owner) {
    if (isa<DISubprogram>(node))
      return owner;
    DILocalScope *scope = scope_of(node);
    if (!scope || scope->getSubprogram() == owner)
      return node;
    if (MDNode *known = copies_.lookup({node, owner}))
      return known;
    TempMDNode copy = node->clone();
    copy->replaceOperandWith(isa<DILexicalBlockBase>(node) ? 1 : 0, adopt(scope, owner));
    return copies_[{node, owner}] = node->isDistinct() ? MDNode::replaceWithDistinct(std::move(copy))
                                                       : MDNode::replaceWithUniqued(std::move(copy));
  }

  // The same place inside the function that has the subprogram `own`.
  DILocation *move(DILocation *place, DISubprogram *own) {
    if (!place)
      return nullptr;
    if (DILocation *known = moved_.lookup({place, own}))
      return known;
    DILocation *caller = move(place->getInlinedAt(), own);
    DISubprogram *owner = caller ? definition_of(place->getScope()->getSubprogram(), own->getUnit()) : own;
    MDNode *scope = adopt(place->getScope(), owner);
    DILocation *result = place;
    if (scope != place->getScope() || caller != place->getInlinedAt()) {
      // Distinct call sites tell apart two calls on one line and column.
      LLVMContext &context = place->getContext();
      result = place->isDistinct()
                   ? DILocation::getDistinct(context, place->getLine(), place->getColumn(), scope, caller)
                   : DILocation::get(context, place->getLine(), place->getColumn(), scope, caller);
    }
    return moved_[{place, own}] = result;
  }

  SetVector<DISubprogram *> real_;
  DenseMap<std::pair<DIFile *, StringRef>, DISubprogram *> by_name_;
  DenseMap<std::pair<MDNode *, DISubprogram *>, MDNode *> copies_;
  DenseMap<std::pair<DILocation *, DISubprogram *>, DILocation *> moved_;
};

} // namespace

PreservedAnalyses triton_san::DebugScopesPass::run(Module &module, ModuleAnalysisManager &) {
  Repairer repairer(module);
  for (Function &function : module)
    if (!function.isDeclaration() && function.getSubprogram())
      repairer.repair(function);
  repairer.repair_retained_nodes();
  return PreservedAnalyses::all();
}
