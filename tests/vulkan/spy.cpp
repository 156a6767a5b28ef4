// Preloaded, it stands between snug and the device, to watch it and to make it misbehave.
// It prints "spy DEVICE BYTES" on stderr whenever what Vulkan has allocated on a device changes.
//
//   SPY_MOST_BYTES  an allocation fails if a device would then hold more than this
//   SPY_KIND        "discrete" or "integrated": what each device is said to be
//   SPY_TOTAL_BYTES the size of its memory, of which what is not allocated is free
//   SPY_TAX_BYTES   what else is missing from its free memory once anything is allocated
//   SPY_REFUSED_OP  the names of ggml operations that it cannot execute, with commas between
//   SPY_GARBLES     if set, all that is read from a device has a wrong first byte
//   SPY_ABORTS_ON   the name of a device, such as Vulkan0, that makes ggml abort when asked about it

#include <dlfcn.h>
#include <ggml-backend.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>

namespace {

using Function = void (*)();
using Lookup = Function (*)(void*, const char*);

// The start of VkMemoryAllocateInfo.
struct AllocateInfo {
  int type;
  const void* next;
  uint64_t bytes;
};
constexpr int kOutOfDeviceMemory = -2;

struct Ledger {
  Lookup real_device_lookup = nullptr;
  std::map<void*, size_t> numbers;
  std::map<void*, uint64_t> held;   // By device.
  std::map<void*, uint64_t> sizes;  // By allocation.

  void report(void* device) {
    const size_t number = numbers.emplace(device, numbers.size()).first->second;
    std::fprintf(stderr, "spy %zu %zu\n", number, static_cast<size_t>(held[device]));
  }
};

// Never destroyed, since ggml frees memory while the program exits.
Ledger& ledger() {
  static auto* const one = new Ledger;
  return *one;
}

std::string_view setting(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

uint64_t number_setting(const char* name, uint64_t fallback) {
  const char* const value = std::getenv(name);
  return value != nullptr ? std::strtoull(value, nullptr, 10) : fallback;
}

int allocate(void* device, const AllocateInfo* info, const void* callbacks, void** memory) {
  if (ledger().held[device] + info->bytes > number_setting("SPY_MOST_BYTES", UINT64_MAX))
    return kOutOfDeviceMemory;
  const auto real =
      reinterpret_cast<decltype(&allocate)>(ledger().real_device_lookup(device, "vkAllocateMemory"));
  const int result = real(device, info, callbacks, memory);
  if (result == 0) ledger().held[device] += ledger().sizes[*memory] = info->bytes;
  ledger().report(device);
  return result;
}

void release(void* device, void* memory, const void* callbacks) {
  reinterpret_cast<decltype(&release)>(ledger().real_device_lookup(device, "vkFreeMemory"))(device, memory,
                                                                                            callbacks);
  ledger().held[device] -= ledger().sizes[memory];
  ledger().sizes.erase(memory);
  ledger().report(device);
}

Function wrap(std::string_view name, Function real);

Function look_up_on_device(void* device, const char* name) {
  return wrap(name, ledger().real_device_lookup(device, name));
}

Function wrap(std::string_view name, Function real) {
  if (name == "vkAllocateMemory") return reinterpret_cast<Function>(allocate);
  if (name == "vkFreeMemory") return reinterpret_cast<Function>(release);
  if (name != "vkGetDeviceProcAddr") return real;
  if (ledger().real_device_lookup == nullptr) ledger().real_device_lookup = reinterpret_cast<Lookup>(real);
  return reinterpret_cast<Function>(look_up_on_device);
}

template <typename Pointer>
Pointer next(Pointer /*own*/, const char* name) {
  return reinterpret_cast<Pointer>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): Vulkan's name.
extern "C" Function vkGetInstanceProcAddr(void* instance, const char* name) {
  static const auto real = reinterpret_cast<Lookup>(
      dlsym(dlopen("libvulkan.so.1", RTLD_NOW | RTLD_NOLOAD), "vkGetInstanceProcAddr"));
  return wrap(name, real(instance, name));
}

void ggml_backend_dev_memory(ggml_backend_dev_t device, size_t* free, size_t* total) {
  next(ggml_backend_dev_memory, __func__)(device, free, total);
  if (setting("SPY_TOTAL_BYTES").empty()) return;
  uint64_t held_bytes = 0;
  for (const auto& entry : ledger().held) held_bytes += entry.second;
  *total = number_setting("SPY_TOTAL_BYTES", 0);
  *free = *total - held_bytes - (held_bytes > 0 ? number_setting("SPY_TAX_BYTES", 0) : 0);
}

void ggml_backend_dev_get_props(ggml_backend_dev_t device, ggml_backend_dev_props* props) {
  if (setting("SPY_ABORTS_ON") == ggml_backend_dev_name(device)) ggml_abort("driver.cu", 1, "out of memory");
  next(ggml_backend_dev_get_props, __func__)(device, props);
  ggml_backend_dev_memory(device, &props->memory_free, &props->memory_total);
  if (setting("SPY_KIND").empty()) return;
  props->description = "Disguised GPU";
  props->type =
      setting("SPY_KIND") == "integrated" ? GGML_BACKEND_DEVICE_TYPE_IGPU : GGML_BACKEND_DEVICE_TYPE_GPU;
}

void ggml_backend_tensor_get(const ggml_tensor* tensor, void* data, size_t offset, size_t size) {
  next(ggml_backend_tensor_get, __func__)(tensor, data, offset, size);
  if (!setting("SPY_GARBLES").empty()) ++*static_cast<unsigned char*>(data);
}

bool ggml_backend_dev_supports_op(ggml_backend_dev_t device, const ggml_tensor* op) {
  const auto fenced = [](std::string_view names) { return std::string(",").append(names).append(","); };
  return fenced(setting("SPY_REFUSED_OP")).find(fenced(ggml_op_name(op->op))) == std::string::npos &&
         next(ggml_backend_dev_supports_op, __func__)(device, op);
}
