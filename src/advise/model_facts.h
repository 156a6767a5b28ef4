#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/opening/locate.h"
#include "graph/description.h"

namespace snug::advise {

// How tensor parallelism treats a tensor.
enum class Part { embedding, head, keys_or_values, split, expert, replicated, vision };

// One tensor, or the same one of each of a layer's experts.
struct Tensors {
  std::string name;  // As in "layers.0.mlp.up_proj.weight". An expert's number is left out.
  Part part = Part::replicated;
  std::optional<uint32_t> layer;  // An encoder's come first.
  uint64_t outputs = 1;           // Of one, before any packing.
  uint64_t inputs = 1;
  uint64_t count = 1;
  uint64_t stored_bytes = 0;  // Of them all, with any scales and zeros.
  bool is_quantised = false;

  [[nodiscard]] uint64_t parameters() const { return outputs * inputs * count; }
};

// What an estimate for any engine needs to know of a model, even one that snug cannot run.
struct ModelFacts {
  enum class Source { headers, config, built_in };

  std::string name;  // As the user gave it.
  std::string architecture;
  Source source = Source::config;
  // Null where snug cannot run it. The rest is then approximate.
  std::shared_ptr<const ModelDescription> description;
  std::shared_ptr<const ModelDescription> draft;  // For snug, if --draft is to be used.
  std::string why_unsupported;
  std::optional<ModelLocation> location;  // If its files are on this machine.
  std::vector<std::string> files;         // Of weights, likewise.
  bool is_pickle = false;
  uint64_t largest_file_bytes = 0;  // 0 if unknown.

  std::string dtype;         // Of most of its weights: "bf16", "gptq4".
  std::string float_dtype;   // Of those that are not quantised.
  std::string quantisation;  // The config's method, in lower case. Empty for none.
  uint32_t group_size = 0;   // 0 for none.
  uint32_t width = 0;
  uint32_t mlp_width = 0;  // 0 if there are only experts.
  uint32_t layers = 0;
  uint32_t heads = 0;
  uint32_t vocabulary_size = 0;
  uint32_t context_limit = 0;
  uint32_t rotary_columns = 0;
  uint32_t experts = 0;
  uint32_t chosen_experts = 0;
  uint32_t expert_width = 0;
  std::vector<StateKind> states;
  std::vector<Tensors> tensors;  // A tied head is left out.

  [[nodiscard]] bool is_approximate() const { return description == nullptr; }
  [[nodiscard]] bool has(Part part) const;
  [[nodiscard]] bool has_encoder() const;
  // Of keys; 0 if no layer has any.
  [[nodiscard]] uint32_t kv_heads() const;
  [[nodiscard]] uint64_t parameters(bool with_vision) const;
  [[nodiscard]] uint64_t stored_bytes(bool with_vision) const;
};

// `checkpoint` may be null. Refuses a config that lacks a field that is needed, by its name.
ModelFacts gather_facts(const Config& config, const Checkpoint* checkpoint);

// `name` is a folder, a file in one, a config by any name, or a Hub id. Of that, it takes a copy in the
// cache, or a shape that is built in, or else fetches the config and the tensors' headers, and writes
// nothing.
ModelFacts inspect_model(const std::string& name, Reporter& reporter, bool is_offline = false);

}  // namespace snug::advise
