#include "models/adapters/gguf_order.h"

#include <numeric>

#include "base/error.h"

namespace snug {
namespace {

constexpr uint32_t kMostReordered = 65536;  // A row of them passes through a thread's workspace.

bool is_queries_or_keys(std::string_view module) {
  return module.ends_with(".q_proj") || module.ends_with(".k_proj");
}

}  // namespace

uint32_t GgufOrder::head_width() const {
  const auto kind = std::ranges::find(model_.states, false, &StateKind::is_recurrent);
  return kind != model_.states.end() ? kind->head_width : 0;
}

Order GgufOrder::transposed(uint32_t count, uint32_t first, uint32_t rows, uint32_t columns, uint32_t run) {
  const uint64_t block = uint64_t{rows} * columns * run;
  if (count > kMostReordered || block == 0 || first > count || (count - first) % block != 0) {
    refuse(
        "{}: snug cannot match an adapter with a layer of {} rows in this file. Use the model's safetensors.",
        base_.config.path(), count);
  }
  Order& known = orders_[{count, first, rows, columns, run}];
  if (known) return known;
  std::vector<uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (uint32_t place = first; place < count; ++place) {
    const auto within = static_cast<uint32_t>((place - first) % block);
    const uint32_t runs_before = within / run;
    order[place] = place - within + (runs_before % rows * columns + runs_before / rows) * run + within % run;
  }
  return known = std::make_shared<const std::vector<uint32_t>>(std::move(order));
}

// They are the last of the `count`.
Order GgufOrder::value_heads(uint32_t count, uint32_t run) {
  const uint32_t key_heads = base_.config.size("linear_num_key_heads");
  const uint32_t heads = base_.config.size("linear_num_value_heads");
  return transposed(count, count - heads * run, key_heads, heads / key_heads, run);
}

Order GgufOrder::outputs_of(std::string_view module, uint32_t outputs) {
  if (has("rope_pairs_neighbours") && is_queries_or_keys(module))
    return transposed(outputs, 0, 2, head_width() / 2, 1);
  if (has("qkv_in_thirds") && module.ends_with(".query_key_value"))
    return transposed(outputs, 0, outputs / 3 / head_width(), 3, head_width());
  if (!has("linear_keys_take_turns")) return nullptr;
  if (module.ends_with(".in_proj_a") || module.ends_with(".in_proj_b")) return value_heads(outputs, 1);
  if (module.ends_with(".in_proj_qkv") || module.ends_with(".in_proj_z"))
    return value_heads(outputs, base_.config.size("linear_value_head_dim"));
  return nullptr;
}

Order GgufOrder::inputs_of(std::string_view module, uint32_t inputs) {
  if (!has("linear_keys_take_turns") || !module.ends_with("linear_attn.out_proj")) return nullptr;
  return value_heads(inputs, base_.config.size("linear_value_head_dim"));
}

// Without RoPE the order makes no difference to the model itself, so nothing records it.
bool GgufOrder::is_unknown(std::string_view module) const {
  return base_.is_gguf && !has("rope_pairs_neighbours") && is_queries_or_keys(module) &&
         (model_.architecture.starts_with("granite") || model_.architecture.starts_with("nemotron"));
}

VectorForm GgufOrder::form_of(std::string_view module, const Weight& scale) const {
  return has("norms_include_one") && !module.ends_with("linear_attn.norm") ? VectorForm::plus_one
                                                                           : scale.form;
}

}  // namespace snug
