#include "checkpoint/hub/late_library.h"

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <span>

#include "base/arithmetic.h"
#include "base/error.h"

namespace snug::hub {
namespace {

// How many objects the process had before the first late one; the loader lists them in order of loading.
std::atomic<size_t> early_objects = 0;

int count_object(dl_phdr_info* /*object*/, size_t /*size*/, void* count) {
  ++*static_cast<size_t*>(count);
  return 0;
}

int drop_code_pages(dl_phdr_info* object, size_t /*size*/, void* seen) {
  if (++*static_cast<size_t*>(seen) <= early_objects) return 0;
  const auto page_bytes = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
    const uint64_t start = object->dlpi_addr + segment.p_vaddr;
    const uint64_t first = round_up(start, page_bytes);
    const uint64_t end = round_down(start + segment.p_memsz, page_bytes);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
  }
  return 0;
}

}  // namespace

LateLibrary::LateLibrary(const char* file_name, const char* package, const char* users) {
  if (early_objects == 0) {
    size_t count = 0;
    dl_iterate_phdr(count_object, &count);
    early_objects = count;
  }
  handle_ = dlopen(file_name, RTLD_LAZY | RTLD_LOCAL);
  if (handle_ != nullptr) return;
  const std::string trouble = dlerror();
  // A wheel has libcurl and the image libraries to spare. The system's comes first, since it gets the
  // system's updates.
  handle_ = dlopen(fmt::format("$ORIGIN/../lib/snug/spare/{}", file_name).c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle_ == nullptr)
    fail("{} need {}, which did not load ({}). Install the package {}.", users, file_name, trouble, package);
}

void* LateLibrary::find_address(const char* name) const {
  void* const address = dlsym(handle_, name);
  if (address == nullptr) fail("A system library lacks the function {}. Update it, then try again.", name);
  return address;
}

// Not dlclose: OpenSSL cannot be unloaded, and libcurl may leave a name lookup running on a thread.
void shrink_late_libraries() {
  if (early_objects == 0) return;
  size_t seen = 0;
  dl_iterate_phdr(drop_code_pages, &seen);
  malloc_trim(0);
}

}  // namespace snug::hub
