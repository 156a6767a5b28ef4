#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "graph/adapters.h"
#include "models/adapters/adapters.h"

namespace snug {

// A module's name without the prefixes and spellings in which checkpoints of one model differ.
std::string common_name(std::string_view module);
// The same, of the module that a weight belongs to.
std::string module_of(const Weight& weight);

// Finds an adapter's tensors by the base model's modules, and refuses where the two disagree. Each bind
// function appends to `weights`. Borrows its arguments.
class AdapterBinder {
 public:
  using Tensor = const std::pair<const std::string, StoredTensor>*;

  // Any of the tensors may be null.
  struct Module {
    std::string name;  // In full.
    AdapterConfig::Scaling scaling{};
    Tensor down = nullptr;
    Tensor up = nullptr;
    Tensor up_bias = nullptr;
    Tensor magnitudes = nullptr;
    Tensor weight = nullptr;
    Tensor bias = nullptr;
    Tensor token_rows = nullptr;
  };

  // Its files are numbered from `first_file` on.
  AdapterBinder(const AdapterFiles& files, AdapterId id, uint32_t first_file, std::vector<Weight>& weights);

  [[nodiscard]] AdapterId id() const { return id_; }
  [[nodiscard]] const AdapterConfig& config() const { return files_.config; }
  // By common_name(). Null if it has none. The second of two matrices of one module has ".base_layer" added.
  [[nodiscard]] const Module* find(std::string_view name) const;
  [[nodiscard]] bool has_any_under(const std::string& prefix) const;

  // `base` is the weight that it stands beside.
  [[nodiscard]] Weight describe(Tensor tensor, WeightRole role, const std::vector<uint64_t>& shape,
                                const Weight& base);
  WeightId bind(Weight weight);
  WeightId bind_matrix(Tensor tensor, uint64_t outputs, uint64_t inputs, const Weight& base);
  std::optional<WeightId> bind_vector(Tensor tensor, uint64_t size, const Weight& base);
  // Empty if the module has neither matrix. With a `count`, it is for so many stacked experts.
  std::optional<LowRank> bind_low_rank(const Module& module, uint32_t outputs, uint32_t inputs,
                                       const Weight& base, uint32_t count = 1);
  std::optional<LowRank> bind_low_rank_table(const Module& module, uint32_t tokens, uint32_t width,
                                             const Weight& base);
  void pass_over(Tensor tensor) { used_.insert(tensor); }

  [[noreturn]] void refuse_tensor(Tensor tensor, std::string_view complaint) const;
  // Refuses tensors that nothing was bound to, but for those of towers that the model has left out.
  void check_leftovers(const ModelDescription& model, bool base_is_gguf) const;

 private:
  void add(Tensor tensor);
  void require_both(const Module& module) const;
  [[nodiscard]] std::string other_base_advice() const;

  const AdapterFiles& files_;
  AdapterId id_;
  uint32_t first_file_;
  std::vector<Weight>& weights_;
  std::map<std::string, Module, std::less<>> modules_;
  std::set<Tensor> used_;
};

}  // namespace snug
