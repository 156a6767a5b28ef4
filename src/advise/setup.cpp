#include "advise/setup.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/string_util.h"

namespace snug::advise {
namespace {

std::string exact_size(uint64_t bytes) {
  if (bytes % kGiB == 0) return fmt::format("{}GiB", bytes / kGiB);
  if (bytes % 1'000'000'000 == 0) return fmt::format("{}GB", bytes / 1'000'000'000);
  return bytes % kMiB == 0 ? fmt::format("{}MiB", bytes / kMiB) : std::to_string(bytes);
}

}  // namespace

std::string_view name_of(Engine engine) { return kEngineNames[static_cast<size_t>(engine)]; }

std::string_view title_of(Engine engine) {
  constexpr std::string_view kTitles[] = {"snug",         "vLLM",   "TGI",       "NIM",
                                          "transformers", "SGLang", "llama.cpp", "Ollama"};
  return kTitles[static_cast<size_t>(engine)];
}

std::optional<Version> Version::parse(std::string_view text) {
  Version version{.is_build = text.starts_with('b')};
  if (text.starts_with('v') || text.starts_with('V') || version.is_build) text.remove_prefix(1);
  const std::vector<std::string_view> steps = split(text, '.');
  for (size_t i = 0; i < std::min<size_t>(steps.size(), 3); ++i) {
    const std::optional<uint64_t> number =
        parse_unsigned(steps[i].substr(0, steps[i].find_first_not_of("0123456789")));
    if (i == 0 && !number) return std::nullopt;
    version.numbers[i] = static_cast<uint32_t>(std::min<uint64_t>(number.value_or(0), 999'999));
  }
  return version;
}

std::string Version::text() const {
  return is_build ? fmt::format("b{}", numbers[0])
                  : fmt::format("{}.{}.{}", numbers[0], numbers[1], numbers[2]);
}

bool Version::is_before(uint32_t first, uint32_t second, uint32_t third) const {
  return std::to_array(numbers) < std::array{first, second, third};
}

void Setup::choose_engine(std::string_view text) {
  const size_t at = text.find('@');
  std::string name = to_lower(trim(text.substr(0, at)));
  if (name == "llamacpp" || name == "llama-cpp" || name == "llama_cpp") name = "llama.cpp";
  const auto* const found = std::ranges::find(kEngineNames, name);
  version = at == std::string_view::npos ? std::nullopt : Version::parse(trim(text.substr(at + 1)));
  if (found == std::end(kEngineNames) || (at != std::string_view::npos && !version))
    refuse("--engine is '{}', but must be one of {}, with a version if you like: vllm@0.19.0.",
           printable(text), fmt::join(kEngineNames, ", "));
  engine = static_cast<Engine>(found - std::begin(kEngineNames));
}

std::vector<std::string> Setup::arguments() const {
  std::vector<std::string> words = {
      "--engine", fmt::format("{}{}", name_of(engine), version ? "@" + version->text() : "")};
  const auto add = [&](const char* option, const auto& value) {
    if (value) words.insert(words.end(), {option, fmt::format("{}", *value)});
  };
  const auto add_size = [&](const char* option, std::optional<uint64_t> bytes) {
    if (bytes) words.insert(words.end(), {option, exact_size(*bytes)});
  };
  add("--catalogue", catalogue);
  add("--gpu", gpu);
  add("--instance", instance);
  add_size("--ram", options.ram_bytes);
  add_size("--disk", disk_bytes);
  add("--tp", tp);
  add("--pp", pp);
  add("--workers", workers);
  add("--dtype", dtype);
  add("--kv-dtype", kv_dtype);
  add("--quantize", quantise);
  add("--gpu-memory-utilization", utilisation);
  add("--context", options.context_tokens);
  add("--concurrency", concurrency);
  add("--max-sequences", max_sequences);
  add("--batch", batch);
  add("--prefill-chunk", batch_tokens);
  add("--attention", attention);
  add("--gpu-layers", gpu_layers);
  add("--cpu-moe-layers", cpu_moe_layers);
  if (flash_attention) words.insert(words.end(), {"--flash-attn", *flash_attention ? "on" : "off"});
  add("--train", training.method);
  add("--gradient-accumulation", training.accumulation_steps);
  add("--lora-rank", training.lora_rank);
  add("--optimizer", training.optimizer);
  add("--sharding", training.sharding);
  add("--offload", training.offload);
  if (training.checkpoints_gradients) words.emplace_back("--gradient-checkpointing");
  if (training.fuses_loss) words.emplace_back("--fused-loss");
  if (extra_bytes != 0)
    words.push_back(
        fmt::format("--extra-memory={}{}", extra_bytes < 0 ? "-" : "", exact_size(std::abs(extra_bytes))));
  if (is_calibrated) words.emplace_back("--calibrated");
  add("--prompt-tokens", prompt_tokens);
  add("--device-map", device_map);
  add_size("--max-memory", max_memory_bytes);
  add("--startup-timeout", startup_seconds);
  add("--threads", options.threads);
  if (is_eager) words.emplace_back("--enforce-eager");
  if (serves) words.emplace_back("--serve");
  if (options.device != DeviceChoice::automatic)
    words.insert(words.end(), {"--device", options.device == DeviceChoice::cpu ? "cpu" : "gpu"});
  if (options.overflow != Overflow::automatic)
    words.insert(words.end(), {"--overflow", options.overflow == Overflow::cpu ? "cpu" : "stream"});
  if (options.speculate != Speculate::automatic) {
    constexpr const char* kWishes[] = {"auto", "off", "lookup", "self"};
    words.insert(words.end(), {"--speculate", kWishes[static_cast<int>(options.speculate)]});
  }
  add("--draft", options.draft);
  add("--max-image-tokens", options.image_tokens);
  add("--embedder", options.embedder);
  add("--reranker", options.reranker);
  if (options.pools) words.insert(words.end(), {"--runner", "pooling"});
  for (const AdapterOption& adapter : options.adapters)
    words.insert(words.end(),
                 {"--lora", adapter.name.empty() ? adapter.path : adapter.name + "=" + adapter.path});
  std::vector<std::string> sizes(options.vram_bytes.size());
  std::ranges::transform(options.vram_bytes, sizes.begin(), exact_size);
  if (!sizes.empty()) words.insert(words.end(), {"--vram", join(sizes, ",")});
  return words;
}

}  // namespace snug::advise
