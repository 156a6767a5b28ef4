// One setup's estimate: its engine's own, and the checks that hold for every engine.

#include <algorithm>

#include "advise/advisor.h"
#include "advise/engines/ggml/ggml.h"
#include "advise/engines/transformers/transformers.h"
#include "advise/support/support.h"
#include "base/error.h"

namespace snug::advise {
namespace {

// A setting that an engine does not have would otherwise seem to have been counted.
void refuse_foreign_settings(const Setup& setup) {
  using enum Engine;
  const auto only_for = [&](bool is_set, std::string_view option, std::initializer_list<Engine> engines) {
    if (is_set && std::ranges::find(engines, setup.engine) == engines.end())
      refuse("{}: {} has no such setting. Leave it out, or pass --engine {}.", option, title_of(setup.engine),
             name_of(*engines.begin()));
  };
  only_for(setup.pp > 1, "--pp", {vllm, nim, sglang});
  only_for(setup.workers > 1, "--workers", {transformers, snug});
  only_for(setup.device_map.has_value(), "--device-map", {transformers});
  only_for(setup.max_memory_bytes.has_value(), "--max-memory", {transformers});
  only_for(setup.attention.has_value(), "--attention", {transformers});
  only_for(setup.batch.has_value(), "--batch", {transformers});
  only_for(setup.training.method.has_value(), "--train", {transformers});
  only_for(setup.utilisation.has_value(), "--gpu-memory-utilization", {vllm, tgi, nim, sglang, snug});
  only_for(setup.max_sequences.has_value(), "--max-sequences", {vllm, tgi, nim, sglang});
  only_for(setup.is_eager, "--enforce-eager", {vllm, nim, sglang});
  only_for(setup.kv_dtype.has_value(), "--kv-dtype", {vllm, tgi, nim, sglang, llama_cpp, ollama, snug});
  only_for(setup.kv_dtype == "q4", "--kv-dtype q4", {llama_cpp, ollama});
  only_for(setup.batch_tokens.has_value(), "--prefill-chunk",
           {vllm, tgi, nim, sglang, llama_cpp, ollama, snug});
  only_for(setup.gpu_layers.has_value(), "--gpu-layers", {llama_cpp, ollama});
  only_for(setup.cpu_moe_layers.has_value(), "--cpu-moe-layers", {llama_cpp});
  only_for(setup.flash_attention.has_value(), "--flash-attn", {llama_cpp, ollama});
  only_for(setup.extra_bytes != 0, "--extra-memory",
           {vllm, tgi, nim, sglang, llama_cpp, ollama, transformers});
  only_for(!setup.options.vram_bytes.empty(), "--vram", {snug});
  only_for(setup.options.embedder.has_value(), "--embedder", {snug});
  only_for(setup.options.reranker.has_value(), "--reranker", {snug});
  only_for(setup.options.pools, "--runner", {snug});
  const bool is_gguf_type = setup.quantise && *setup.quantise != "fp8" && !setup.quantise->starts_with("int");
  only_for(is_gguf_type, "--quantize with a GGUF type", {llama_cpp, ollama});
}

// What lies on the GPU and what lies in RAM come out of the same memory.
void check_unified_memory(const Case& at) {
  const std::vector<DeviceUse>& devices = at.estimate.devices;
  const auto ram = std::ranges::find(devices, DeviceUse::Kind::ram, &DeviceUse::kind);
  if (at.is_ruled_out() || ram == devices.end() || ram == devices.begin()) return;
  const auto needed = static_cast<double>(devices[0].used_bytes() + ram->used_bytes());
  const auto room = static_cast<double>(at.target.free_unified_bytes());
  const Verdict verdict = Estimate::judge(needed, room, 0.01 * static_cast<double>(at.target.ram_bytes));
  if (verdict == Verdict::fits) return;
  at.estimate.conclude(verdict, fmt::format("The GPU and the processor share one memory. Together they take "
                                            "{}, and the system leaves about {}.",
                                            gib(needed), gib(room)));
  if (at.is_ruled_out()) at.estimate.tokens_per_second = 0;
}

// Figures that rest on a layout which is not understood prove nothing, either way.
void withhold_verdict(const Case& at) {
  Estimate& estimate = at.estimate;
  const auto overflows = [](const DeviceUse& device) {
    return device.capacity_bytes > 0 && device.weights_bytes > device.capacity_bytes;
  };
  const bool knows_weights = at.model.source == ModelFacts::Source::headers;
  if (at.is_ruled_out() && knows_weights && std::ranges::any_of(estimate.devices, overflows)) return;
  estimate.verdict = Verdict::unknown;
  estimate.reasons = at.model.unexplained;
  estimate.reasons.emplace_back(knows_weights ? "The weights are known, but the other figures are a guess."
                                              : "The figures are a guess. With the checkpoint's folder or "
                                                "its Hub id, the weights would be known.");
  estimate.error_band.clear();
  estimate.is_band_measured = false;
  estimate.missed_deadlines.clear();
  estimate.tokens_per_second = 0;
  estimate.kv_tokens = estimate.longest_context = estimate.most_sequences = 0;
}

}  // namespace

Target Advisor::target_of(const Setup& setup, std::vector<std::string>& notes) {
  if (setup.gpu || setup.instance) return Target::named(setup, catalogue_, notes);
  if (!machine_) machine_ = ThisMachine::probe(model_, setup.options, catalogue_, reporter_);
  return Target::here(setup, *machine_);
}

Estimate Advisor::estimate(const Setup& setup, bool is_thorough) {
  refuse_foreign_settings(setup);
  Estimate estimate{.settings = setup};
  const Target target = target_of(setup, estimate.assumptions);
  estimate.hardware = target.name;
  estimate.assumptions.insert(estimate.assumptions.end(), model_.assumptions.begin(),
                              model_.assumptions.end());
  if (model_.is_approximate()) {
    estimate.assumptions.push_back(fmt::format(
        "This is approximate: snug does not know this model's layout, and goes by {}.",
        model_.source == ModelFacts::Source::headers ? "its tensors' names" : "the config's usual fields"));
  }
  const Case at{model_, target, estimate};
  switch (setup.engine) {
    case Engine::snug:
      if (setup.workers)
        estimate.assumptions.emplace_back(
            "snug holds one copy across all the GPUs, whatever --workers says.");
      estimate_snug(at, client_bytes_, is_thorough);
      break;
    case Engine::vllm:
      estimate_vllm(at);
      break;
    case Engine::tgi:
      estimate_tgi(at);
      break;
    case Engine::nim:
      estimate_nim(at);
      break;
    case Engine::transformers:
      estimate_transformers(at);
      break;
    case Engine::sglang:
      estimate_sglang(at);
      break;
    case Engine::llama_cpp:
    case Engine::ollama:
      estimate_ggml(at, is_thorough);
  }
  if (setup.engine == Engine::snug) return estimate;
  if (target.is_unified()) check_unified_memory(at);
  if (model_.is_unexplained(setup.engine == Engine::snug)) withhold_verdict(at);
  // One that was seen to start needs no table to say so.
  if (!setup.is_calibrated || setup.kv_dtype) check_support(at);
  return estimate;
}

}  // namespace snug::advise
