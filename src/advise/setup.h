#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/planning/sizing.h"

namespace snug::advise {

enum class Engine { snug, vllm, tgi, nim, transformers };
inline constexpr std::string_view kEngineNames[] = {"snug", "vllm", "tgi", "nim", "transformers"};
std::string_view name_of(Engine engine);
// As it is written in a sentence.
std::string_view title_of(Engine engine);

struct Version {
  uint32_t numbers[3] = {};

  // "0.4", "v2.2.0", "0.6.3.post1". Empty if it is nothing like those.
  static std::optional<Version> parse(std::string_view text);
  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool is_before(uint32_t first, uint32_t second = 0, uint32_t third = 0) const;
};

// An engine, its hardware and its settings. What is left out takes that engine's default.
struct Setup {
  Engine engine = Engine::snug;
  std::optional<Version> version;

  // With neither of the first two, this machine.
  std::optional<std::string> gpu;
  std::optional<std::string> instance;
  std::optional<uint64_t> disk_bytes;
  std::optional<std::string> catalogue;
  std::optional<uint32_t> startup_seconds;

  std::optional<uint32_t> tp;
  std::optional<uint32_t> pp;
  std::optional<uint32_t> workers;
  std::optional<uint32_t> concurrency;
  std::optional<uint32_t> batch_tokens;   // Of prompts, in one pass.
  std::optional<uint32_t> prompt_tokens;  // For snug: plan one `run`.
  std::optional<double> utilisation;
  std::optional<std::string> dtype;       // f32, f16 or bf16.
  std::optional<std::string> kv_dtype;    // fp8 or q8.
  std::optional<std::string> quantise;    // fp8, int8 or int4.
  std::optional<std::string> device_map;  // auto, sequential or none.
  std::optional<uint64_t> max_memory_bytes;
  bool is_eager = false;
  bool serves = false;  // For snug: plan `serve`.
  // Its RAM and context hold for every engine, and the rest for snug. Its other fields are not used.
  ModelOptions options;

  // NAME[@VERSION]
  void choose_engine(std::string_view text);
  // The options of `snug plan` that mean this.
  [[nodiscard]] std::vector<std::string> arguments() const;
};

}  // namespace snug::advise
