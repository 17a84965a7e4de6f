// The linker is started from here because a process under a sanitizer is slow to fork.
#include "Linker.h"

#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/raw_ostream.h"

#include <sys/mman.h>
#include <unistd.h>

using namespace llvm;

namespace {

// A child inherits it, and nothing is left on disk however this process ends.
struct MemoryFile {
  const int descriptor = memfd_create("triton-san", 0);
  const std::string path = "/proc/self/fd/" + std::to_string(descriptor);

  ~MemoryFile() { close(descriptor); }
};

} // namespace

bool triton_san::link_shared_object(StringRef linker, SmallString<0> &bytes) {
  const MemoryFile object, library, messages;
  raw_fd_ostream(object.descriptor, /*shouldClose=*/false) << bytes;
  const StringRef command[] = {linker, "-shared",    "--eh-frame-hdr", "-znoexecstack", "-znoseparate-code",
                               "-o",   library.path, object.path};
  const std::optional<StringRef> streams[] = {"", messages.path, messages.path};
  std::string failure;
  const bool linked = sys::ExecuteAndWait(linker, command, std::nullopt, streams, 0, 0, &failure) == 0;
  const auto result = MemoryBuffer::getFile((linked ? library : messages).path);
  bytes = failure + (result ? (*result)->getBuffer().str() : result.getError().message());
  return linked && result;
}
