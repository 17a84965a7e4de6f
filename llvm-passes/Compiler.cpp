// triton-san-compile: runs a pass pipeline and LLVM's code generator on one module after another.
//
// Starting clang takes longer than compiling a small kernel, so this process stays until its input
// closes. A request is a line "CPU LEVEL PIPELINE BYTES" and then that much LLVM IR.
// The answer is a line "ok BYTES" and an object file, or "error BYTES" and a message. With
// --linker=PATH, it is a shared object instead.
#include "Bundle.h"
#include "Linker.h"
#include "Passes.h"

#include "llvm/AsmParser/LLParser.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Instrumentation/AddressSanitizer.h"

#include <csignal>
#include <iostream>
#include <map>

using namespace llvm;

namespace {

#if LLVM_VERSION_MAJOR >= 21
const Triple kTriple("x86_64-unknown-linux-gnu");
#else
const std::string kTriple = "x86_64-unknown-linux-gnu";
#endif

TargetMachine &machine_for(const std::string &cpu, int level) {
  static std::map<std::pair<std::string, int>, std::unique_ptr<TargetMachine>> machines;
  std::unique_ptr<TargetMachine> &machine = machines[{cpu, level}];
  if (!machine) {
    std::string error;
    machine.reset(TargetRegistry::lookupTarget(kTriple, error)
                      ->createTargetMachine(kTriple, cpu, "", TargetOptions(), Reloc::PIC_, std::nullopt,
                                            *CodeGenOpt::getLevel(level)));
  }
  return *machine;
}

Error optimise(Module &module, TargetMachine &machine, StringRef pipeline) {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  triton_san::register_passes(builder);
  // LLVM's pipeline syntax has no way to ask for recovery.
  builder.registerPipelineParsingCallback(
      [](StringRef name, ModulePassManager &passes, ArrayRef<PassBuilder::PipelineElement>) {
        AddressSanitizerOptions options;
        options.Recover = true;
        if (name == "asan-recover")
          passes.addPass(AddressSanitizerPass(options));
        return name == "asan-recover";
      });
  ModulePassManager passes;
  if (Error error = builder.parsePassPipeline(passes, pipeline))
    return error;
  passes.run(module, modules);
  return Error::success();
}

// Writes the object file, or else the reason, to `out`.
bool compile(const std::string &text, TargetMachine &machine, StringRef pipeline, raw_svector_ostream &out) {
  LLVMContext context;
  SMDiagnostic diagnostic;
  SourceMgr sources;
  sources.AddNewSourceBuffer(MemoryBuffer::getMemBuffer(text), SMLoc());
  const auto module = std::make_unique<Module>("kernel", context);
  // LLVM's usual entry point would strip all debug information if any of it were stale.
  if (LLParser(text, sources, diagnostic, module.get(), nullptr, context).Run(/*UpgradeDebugInfo=*/false)) {
    diagnostic.print("triton-san-compile", out, false);
    return false;
  }
  module->setTargetTriple(kTriple);
  module->setDataLayout(machine.createDataLayout());
  // Debug information is judged after the pipeline, which repairs it.
  bool broken_debug_information = false;
  SmallString<0> complaints;
  raw_svector_ostream complain(complaints);
  if (verifyModule(*module, &complain, &broken_debug_information)) {
    out << complaints;
    return false;
  }
  if (Error error = optimise(*module, machine, pipeline)) {
    out << toString(std::move(error));
    return false;
  }
  if (broken_debug_information && verifyModule(*module, &out))
    return false;
  legacy::PassManager generator;
  if (machine.addPassesToEmitFile(generator, out, nullptr, CodeGenFileType::ObjectFile)) {
    out << "this LLVM cannot write x86-64 object files";
    return false;
  }
  generator.run(*module);
  return true;
}

} // namespace

int main(int argc, char **argv) {
  std::signal(SIGINT, SIG_IGN); // Ctrl-C is the program's to handle
  if constexpr (triton_san::kIsBundled)
    if (const std::optional<int> status = triton_san::run_bundled_tool(argc, argv))
      return *status;
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  static cl::opt<std::string> linker("linker", cl::desc("Link each object file with this program"));
  cl::ParseCommandLineOptions(argc, argv);

  std::ios::sync_with_stdio(false);
  std::string cpu, pipeline;
  int level;
  for (std::size_t bytes; std::cin >> cpu >> level >> pipeline >> bytes && std::cin.ignore();) {
    std::string text(bytes, '\0');
    if (!std::cin.read(text.data(), bytes))
      break;
    SmallString<0> answer;
    raw_svector_ostream out(answer);
    const bool ok = compile(text, machine_for(cpu, level), pipeline, out) &&
                    (linker.empty() || triton_san::link_shared_object(linker, answer));
    std::cout << (ok ? "ok " : "error ") << answer.size() << '\n';
    std::cout.write(answer.data(), answer.size()).flush();
  }
}
