#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/reporter.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/config.h"
#include "graph/weight.h"
#include "models/family.h"
#include "models/quantisation.h"

namespace snug {

// Finds each weight that a config calls for in the checkpoint, and refuses where the two disagree.
// With no checkpoint, it takes every weight to be there, stored as the config says.
// Names are given without the optional prefix. Each bind function appends to `weights`.
class WeightBinder {
 public:
  WeightBinder(const Config& config, const Checkpoint* checkpoint, TensorNaming naming,
               std::vector<Weight>& weights);

  // False with no checkpoint.
  [[nodiscard]] bool has(std::string_view name) const { return find(name) != nullptr; }
  // Two names for the very same bytes, as PyTorch saves tied weights.
  [[nodiscard]] bool are_one_tensor(std::string_view first, std::string_view second) const;
  // For a tensor that may be there and is rightly left unread.
  void pass_over(std::string_view name) { used_.insert(find(name)); }
  void pass_over_all_under(std::string_view prefix);
  [[nodiscard]] bool has_any_under(std::string_view prefix) const;

  // A tensor of this shape, as one row.
  WeightId bind_vector(std::string name, const std::vector<uint64_t>& shape);
  // `weight.name` is the layer's. A matrix may turn out to be quantised, and then has companions.
  WeightId bind_layer(Weight weight);
  // A matrix or table that is the whole of the tensor `weight.name`, with some of its axes run together.
  WeightId bind_flattened(Weight weight, const std::vector<uint64_t>& shape) {
    return add(std::move(weight), shape);
  }
  // The tensor `weight.name`, of 32- or 64-bit integers.
  WeightId bind_indices(Weight weight);
  // One of the `count` matrices that the tensor `weight.name` holds along its first axis.
  WeightId bind_slice(Weight weight, uint32_t index, uint32_t count);
  // A table that may be in FP8, without its scale.
  WeightId bind_unscaled_table(Weight weight);
  // Empty if the tensor is not there.
  std::vector<uint64_t> read_integers(const std::string& name, uint32_t count);

  // Refuses tensors that no weight came from, but for further parts of a model whose class generates text,
  // such as a value head.
  void check_leftovers(Reporter& reporter) const;

 private:
  using Entry = std::pair<const std::string, StoredTensor>;
  struct Slice {
    uint32_t index;
    uint32_t count;
  };

  [[nodiscard]] std::string_view mismatch_advice() const;
  [[nodiscard]] const Entry* find(std::string_view name) const;
  // By its full name.
  [[nodiscard]] bool is_in_used_layer(std::string_view name) const;
  const StoredTensor& take(const Weight& weight, const std::vector<uint64_t>& shape);
  [[noreturn]] void refuse_tensor(const StoredTensor& tensor, std::string_view name,
                                  std::string_view complaint) const;
  // A weight that comes with an encoding must be of `dtype`. Any other takes the tensor's.
  WeightId add(Weight weight, const std::vector<uint64_t>& shape, std::string_view dtype = "");
  // The shape is that of one slice.
  WeightId add_slice(Weight weight, std::vector<uint64_t> shape, std::string_view dtype,
                     std::optional<Slice> slice);
  void follow_strides(const StoredTensor& tensor, Weight& weight) const;

  // These are in quantised_layers.cpp.
  std::optional<WeightId> bind_if_quantised(const Weight& layer);
  std::optional<WeightId> bind_slice_if_quantised(const Weight& tensor, Slice slice);
  // The settings, which the presence of this tensor calls for.
  [[nodiscard]] const Quantisation& settings_for(const std::string& tensor,
                                                 std::initializer_list<Quantisation::Method> methods) const;
  // The name of the tensor that has a layer's scales.
  [[nodiscard]] std::string scales_of(const std::string& layer) const;
  [[nodiscard]] const Scheme& scheme_for(const Weight& layer) const;
  [[noreturn]] void refuse_packing(const Weight& layer, const Encoding& encoding, uint32_t group_size) const;
  WeightId add_companion(std::string name, const std::vector<uint64_t>& shape,
                         const Encoding* encoding = nullptr, std::string_view dtype = "",
                         std::optional<Slice> slice = std::nullopt);
  Groups bind_scale_grid(const Weight& layer, const std::string& name, Scheme scheme,
                         std::optional<Slice> slice);
  WeightId bind_bytes(Weight weight, const std::string& scales, const Scheme& scheme,
                      std::optional<Slice> slice);
  WeightId bind_packed_rows(Weight weight, const Scheme& scheme);
  WeightId bind_mxfp4(Weight weight, Slice slice);
  WeightId bind_fp4(Weight weight, const Scheme& scheme);
  WeightId bind_fp4_experts(Weight weight, const std::string& scales, std::optional<Slice> slice);
  WeightId bind_bitsandbytes(Weight weight);
  WeightId bind_bitsandbytes_int8(Weight weight);
  // The JSON that bitsandbytes keeps in a tensor.
  Config read_state(const std::string& name);
  WeightId bind_gptq_or_awq(Weight weight);
  // Returns whether the group size is only a guess, so that the layer's g_idx must say.
  bool fit_to_tensors(const Weight& weight, const Encoding*& encoding, uint32_t& group_size) const;

  const Config& config_;
  const Checkpoint* checkpoint_;
  TensorNaming naming_;
  std::string_view part_prefix_;  // What a multimodal checkpoint puts before even the output layer's name.
  std::vector<Weight>& weights_;
  std::optional<Quantisation> quantisation_;
  std::set<const Entry*> used_;
};

}  // namespace snug
