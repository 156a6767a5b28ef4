#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "encoding/encoding.h"

namespace snug {

// One way in which a checkpoint's layers are quantised.
struct Scheme {
  const Encoding* encoding = nullptr;
  std::optional<uint32_t> group_size;             // Empty for one group.
  std::optional<uint32_t> outputs_per_scale = 1;  // Empty for all of them.
  bool reorders_inputs = false;                   // Act-order.
  bool is_symmetric = false;                      // Every zero is the middle code.
  bool nests_scales = false;                      // bitsandbytes' double quantisation.
};

struct Quantisation {
  enum class Method { gptq_or_awq, fp8, compressed_tensors, mxfp4, bitsandbytes };

  Method method = Method::gptq_or_awq;
  // At least one. A layer's tensors tell which is its own; with no checkpoint, the first is.
  std::vector<Scheme> schemes;
  bool varies_by_layer = false;      // Then each layer's tensors tell its own width and group size.
  std::vector<std::string> skipped;  // Patterns for layers that are said to be stored plainly.
  std::string source;                // The file that said so.
  std::optional<Scheme> of_experts;  // If routed experts have a scheme of their own.

  // A guess, for when there is no checkpoint to tell.
  [[nodiscard]] bool skips(std::string_view layer) const;
};

// That which a `quantization_config` names, in lower case, or else that which its keys point to.
std::string quantisation_method(const Config& settings);

// From the config's `quantization_config`, or quantize_config.json or quant_config.json beside it.
// Refuses by name whatever we lack.
std::optional<Quantisation> read_quantisation(const Config& config);

// Whether a layer chooses among experts or weighs streams. These are tiny, and a small error changes the
// choice.
bool is_router(std::string_view layer);

}  // namespace snug
