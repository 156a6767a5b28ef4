#include "backend/vulkan/library.h"

#include <dlfcn.h>

#include <climits>
#include <cstdlib>

#include "base/file.h"
#include "base/string_util.h"

namespace snug::gpu::library {
namespace {

void keep_complaint(ggml_log_level level, const char* text, void* /*context*/) {
  constexpr size_t kMostBytes = 1000;
  if (level != GGML_LOG_LEVEL_ERROR) return;
  complaints().append(complaints().empty() ? "" : "; ").append(trim(text));
  complaints().erase(0, complaints().size() - std::min(complaints().size(), kMostBytes));
}

// It lies near the libggml-base that we run with, wherever that has been installed or moved to.
std::string back_end_path() {
  Dl_info base{};
  dladdr(reinterpret_cast<void*>(&ggml_time_us), &base);
  char resolved[PATH_MAX];
  const std::string path = realpath(base.dli_fname, resolved) != nullptr ? resolved : base.dli_fname;
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  const char* const name = api() == GpuApi::cuda ? "libggml-cuda.so" : "libggml-vulkan.so";
  for (const char* const place : {"", "ggml/", "../bin/"}) {
    if (is_file(folder + place + name)) return folder + place + name;
  }
  return folder + name;
}

ggml_backend_reg_t load() {
  ggml_log_set(keep_complaint, nullptr);
  const std::string path = back_end_path();
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr && api() == GpuApi::vulkan) {
    // An installed snug has a Vulkan loader to spare, for a system without one.
    dlopen("$ORIGIN/../lib/snug/spare/libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
    library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  if (library == nullptr) {
    complaints() = dlerror();
    return nullptr;
  }
  void* const entry = dlsym(library, api() == GpuApi::cuda ? "ggml_backend_cuda_reg" : "ggml_backend_vk_reg");
  return entry != nullptr ? reinterpret_cast<ggml_backend_reg_t (*)()>(entry)() : nullptr;
}

ggml_backend_reg_t registry() {
  static ggml_backend_reg* const loaded = load();
  return loaded;
}

}  // namespace

GpuApi api() { return std::string_view(SNUG_GGML_API) == "CUDA" ? GpuApi::cuda : GpuApi::vulkan; }

size_t device_count() { return registry() != nullptr ? ggml_backend_reg_dev_count(registry()) : 0; }

ggml_backend_dev_t device(size_t number) { return ggml_backend_reg_dev_get(registry(), number); }

std::string& complaints() {
  static std::string text;
  return text;
}

}  // namespace snug::gpu::library
