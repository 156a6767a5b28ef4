#pragma once

#include <map>
#include <string_view>

#include "graph/adapters.h"
#include "models/adapters/adapters.h"

namespace snug {

// An adapter is trained on transformers' layout. This knows where llama.cpp's converter departs from that.
// Modules are given by common_name(). Borrows its arguments.
class GgufOrder {
 public:
  GgufOrder(const ModelDescription& model, const AdapterBase& base) : model_(model), base_(base) {}

  Order outputs_of(std::string_view module, uint32_t outputs);
  Order inputs_of(std::string_view module, uint32_t inputs);
  // Whether the file does not tell if the module's outputs were reordered.
  [[nodiscard]] bool is_unknown(std::string_view module) const;
  // How to read an adapter's copy of a norm's scale.
  [[nodiscard]] VectorForm form_of(std::string_view module, const Weight& scale) const;

 private:
  [[nodiscard]] bool has(std::string_view flag) const {
    return base_.is_gguf && base_.config.flag(flag, false);
  }
  [[nodiscard]] uint32_t head_width() const;
  // From `first` on, the adapter has blocks of `rows` by `columns` runs, and the file has each transposed.
  Order transposed(uint32_t count, uint32_t first, uint32_t rows, uint32_t columns, uint32_t run);
  Order value_heads(uint32_t count, uint32_t run);

  const ModelDescription& model_;
  const AdapterBase& base_;
  std::map<std::array<uint32_t, 5>, Order> orders_;
};

}  // namespace snug
