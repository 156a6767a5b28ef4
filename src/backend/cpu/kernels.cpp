#include "backend/cpu/kernels.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"

namespace snug::cpu {
namespace {

std::vector<Kernels> detect() {
  std::vector<Kernels> paths = {portable_kernels()};
#if defined(__x86_64__)
  // Every processor with these two has F16C as well.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return paths;
  paths.push_back(avx2_kernels());
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return paths;
  }
  paths.push_back(avx512_kernels());
  if (!__builtin_cpu_supports("avx512vnni")) return paths;
  paths.push_back(avx512_vnni_kernels());
#ifndef SNUG_EMULATE_BF16
  if (!__builtin_cpu_supports("avx512bf16")) return paths;
#endif
  paths.push_back(avx512_bf16_kernels());
#endif
  return paths;
}

}  // namespace

const MatrixKernels& Kernels::for_weights(const Encoding& encoding) const {
  if (&encoding == &kBf16) return bf16;
  if (&encoding == &kF16) return f16;
  SNUG_CHECK(&encoding == &kF32);
  return f32;
}

std::vector<const Kernels*> usable_kernels() {
  static const std::vector<Kernels> paths = detect();
  std::vector<const Kernels*> usable;
  usable.reserve(paths.size());
  for (const Kernels& path : paths) usable.push_back(&path);
  return usable;
}

const Kernels& kernels_for_model(const Kernels& chosen, const ModelDescription& model) {
  const bool is_touchy =
      !model.mixtures.empty() || std::ranges::any_of(model.states, &StateKind::is_recurrent);
  const std::vector<const Kernels*> usable = usable_kernels();
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): every Kernels is static.
  return is_touchy && chosen.name == std::string_view("avx512_bf16") ? *usable[usable.size() - 2] : chosen;
}

const Kernels& choose_kernels() {
  const std::vector<const Kernels*> usable = usable_kernels();
  const std::optional<std::string> wanted = environment_variable("SNUG_CPU");
  if (!wanted) return *usable.back();
  std::vector<std::string> names;
  for (const Kernels* path : usable) {
    if (path->name == to_lower(trim(*wanted))) return *path;
    names.emplace_back(path->name);
  }
  refuse(
      "SNUG_CPU is '{}', which is not a kernel path that this processor can run. Unset it, or use one of: "
      "{}.",
      printable(*wanted), join(names, ", "));
}

}  // namespace snug::cpu
