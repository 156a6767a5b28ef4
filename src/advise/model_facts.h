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

// What some layers remember. A layer may have more than one kind.
struct CacheKind {
  uint32_t heads = 0;  // Of keys, and as many of values.
  uint32_t head_width = 0;
  bool of_encoder = false;  // Of the tokens that an encoder has read, not of the sequence's own.
  uint32_t layer_count = 0;
  uint32_t window = 0;            // If not 0, a token sees at most so many, itself included.
  uint32_t latent_width = 0;      // If not 0, only keys are kept, and their first columns are the values.
  uint32_t recurrent_floats = 0;  // If not 0, a layer keeps no keys, but so many floats for a sequence.

  uint32_t convolution_floats = 0;  // Of `recurrent_floats`, those that are a convolution's last inputs.
  bool has_f32_state = false;       // The model asks for the others to be kept in f32.
  uint32_t value_head_width = 0;    // 0 if it is that of the keys.
  uint32_t index_width = 0;         // Of the one more key that sparse attention's indexer keeps.
  uint32_t compression = 1;         // So many tokens make one entry.
  bool is_chunked = false;          // The window does not slide, but starts afresh at each multiple.

  [[nodiscard]] bool is_recurrent() const { return recurrent_floats > 0; }
  [[nodiscard]] uint32_t value_width() const;
  // For one layer and token, on one of `tp` ranks; 0 if recurrent. Servers keep an indexer's keys in FP8.
  [[nodiscard]] double token_bytes(double element_bytes, uint32_t tp = 1, bool has_fp8_index = true) const;
  // For one layer and sequence, likewise; 0 unless recurrent. `float_bytes` is that of the model's own type.
  [[nodiscard]] double sequence_bytes(double float_bytes, uint32_t tp = 1) const;
  bool operator==(const CacheKind&) const = default;
};

// What an estimate for any engine needs to know of a model, even one that snug cannot run.
struct ModelFacts {
  enum class Source { headers, config, built_in };

  std::string name;  // As the user gave it.
  std::string architecture;
  std::string model_type;   // The config's outer one. For GGUF, general.architecture.
  std::string model_class;  // The first of the config's `architectures`. May be empty.
  Source source = Source::config;
  std::shared_ptr<const Config> text_config;  // Never null. It is the whole config if that has no such part.
  // What bears on the size and is not understood, a sentence each. With any, no verdict can be given.
  std::vector<std::string> unexplained;
  std::vector<std::string> assumptions;  // Sentences for a plan to print.
  // Null where snug cannot run it.
  std::shared_ptr<const ModelDescription> description;
  std::shared_ptr<const ModelDescription> draft;       // For snug, if --draft is to be used.
  std::shared_ptr<const ModelDescription> with_tower;  // For snug. Null if it would take no images.
  std::string why_unsupported;
  std::vector<ModelFacts> side_models;    // For snug: --embedder and --reranker.
  std::optional<ModelLocation> location;  // If its files are on this machine.
  std::string adapter;                    // One that comes with it, named as a model is. May be empty.
  std::vector<std::string> files;         // Of weights, likewise.
  bool is_pickle = false;
  bool is_gguf = false;
  bool has_remote_code = false;  // Its config names classes of its own.
  bool is_typical = false;       // Only its size was given, so its shape is that of another model.
  // "Q4_K_M", where the name is Ollama's. The tensors are then those of the model before it was quantised.
  std::string gguf_label;
  uint64_t largest_file_bytes = 0;  // 0 if unknown.

  // Of most of its weights: "bf16", "fp8", "nvfp4", "mxfp4", "int4", "int8", "nf4", "gptq4", "awq4", "q4_k".
  std::string dtype;
  std::string float_dtype;  // Of those that are not quantised.
  // The format: "gptq", "awq", "fp8", "fbgemm_fp8", "modelopt", "compressed-tensors", "bitsandbytes",
  // "mxfp4", "mlx", or else the config's own word in lower case. Empty for none, and for GGUF.
  std::string quantisation;
  uint32_t group_size = 0;  // 0 for none.
  std::string kv_dtype;     // "fp8" if the checkpoint declares it. Otherwise empty.
  uint32_t width = 0;
  uint32_t mlp_width = 0;  // 0 if there are only experts.
  uint32_t layers = 0;
  uint32_t heads = 0;
  uint32_t head_width = 0;  // Of a query, in the layers where it is widest.
  uint32_t vocabulary_size = 0;
  uint32_t context_limit = 0;
  uint32_t rotary_columns = 0;
  uint32_t experts = 0;
  uint32_t chosen_experts = 0;
  uint32_t expert_width = 0;
  std::vector<CacheKind> caches;
  std::vector<Tensors> tensors;  // A tied head is left out, and so are layers for multi-token prediction.
  uint64_t mtp_bytes = 0;        // Of those layers. They are downloaded, but loaded only to speculate.

  [[nodiscard]] bool is_approximate() const { return description == nullptr || is_typical; }
  // Whether there is no verdict. snug's own needs nothing but the description of a pooling model.
  [[nodiscard]] bool is_unexplained(bool for_snug) const {
    return !unexplained.empty() && !(for_snug && description && description->pooling);
  }
  [[nodiscard]] bool has(Part part) const;
  [[nodiscard]] bool has_encoder() const;
  // Of keys; 0 if no layer has any.
  [[nodiscard]] uint32_t kv_heads() const;
  [[nodiscard]] uint64_t parameters(bool with_vision) const;
  [[nodiscard]] uint64_t stored_bytes(bool with_vision) const;
};

// `checkpoint` may be null. Refuses a config that lacks a field that is needed, by its name.
ModelFacts gather_facts(const Config& config, const Checkpoint* checkpoint);

// Of GGUF files whose headers have been read, be it of an architecture or in encodings that snug lacks.
ModelFacts gather_gguf_facts(const Checkpoint& checkpoint, bool is_on_disk);

// `name` is a folder, a file in one, a config by any name, a size, a name of NIM's or Ollama's, or a Hub id.
// Of that, it takes a copy in the cache, or a shape that is built in, or else fetches the config and the
// tensors' headers, and writes nothing.
ModelFacts inspect_model(const std::string& name, Reporter& reporter, bool is_offline = false);

}  // namespace snug::advise
