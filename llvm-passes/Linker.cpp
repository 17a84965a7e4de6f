// The linker is started from here because a process under a sanitizer is slow to fork.
#include "Linker.h"
#include "Bundle.h"

#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/raw_ostream.h"

#include <unistd.h>

using namespace llvm;

namespace {

constexpr long kMemfdCreate = 319; // the oldest glibc that a wheel serves has neither the function nor its number

// A child inherits it, and nothing is left on disk however this process ends.
struct MemoryFile {
  const int descriptor = syscall(kMemfdCreate, "triton-san", 0);
  const std::string path = "/proc/self/fd/" + std::to_string(descriptor);

  ~MemoryFile() { close(descriptor); }
};

} // namespace

bool triton_san::link_shared_object(StringRef linker, SmallString<0> &bytes) {
  const MemoryFile object, library, messages;
  raw_fd_ostream(object.descriptor, /*shouldClose=*/false) << bytes;
  // LLD would want to make a temporary file beside its output, and GNU's ld can't write to a stream.
  const StringRef name = kIsBundled ? kLinkerName : linker, output = kIsBundled ? StringRef("-") : library.path;
  SmallVector<StringRef> command = {name, "-shared", "--eh-frame-hdr", "-znoexecstack", "-znoseparate-code"};
  command.append({"-o", output, object.path});
  if (kIsBundled)
    command.push_back("--threads=1");
  const std::optional<StringRef> streams[] = {"", (kIsBundled ? library : messages).path, messages.path};
  std::string failure;
  const bool linked = sys::ExecuteAndWait(linker, command, std::nullopt, streams, 0, 0, &failure) == 0;
  const auto result = MemoryBuffer::getFile((linked ? library : messages).path);
  bytes = failure + (result ? (*result)->getBuffer().str() : result.getError().message());
  return linked && result;
}
