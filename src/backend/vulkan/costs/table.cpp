#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "backend/vulkan/costs/costs.h"
#include "base/string_util.h"
#include "graph/adapters.h"
#include "graph/distinct_weights.h"

namespace snug::ggml_costs {

Pass Table::pass_of(const GpuPlan& plan) const {
  return {plan.pass_rows,        plan.workload.all_logit_rows(), trust_, plan.stream_site != kHost,
          plan.may_hold_experts, plan.workload.concurrency};
}

bool Table::has_operation(const Operation::Action& action) const {
  if (const auto* const lookup = std::get_if<Lookup>(&action)) return !lookup->needs_whole_text();
  if (std::holds_alternative<Adapt>(action)) return suits_gpus(action);
  if (const auto* const activate = std::get_if<Activate>(&action)) return activate->limit == 0;
  if (const auto* const rope = std::get_if<RoPE>(&action)) return rope->is_plain();
  if (const auto* const convolve = std::get_if<Convolve>(&action))
    return convolve->first_float == 0 && convolve->dilation == 1;
  if (const auto* const rule = std::get_if<DeltaRule>(&action))
    return !rule->decays_by_key && rule->least_exponent == 0;
  return is_any_of<Lookup, Linear, LinearByHead, MixtureOfExperts, Norm, Gate, Cap, Add, Scale, Select, Join,
                   KvWrite, Attend, Affine, Clamp, WritePatches, ReadPatches, ReadFeatures>(action);
}

bool Table::takes_experts(const ModelDescription& model, const Mixture& mixture) const {
  if (mixture.routing.table || mixture.adapted) return false;
  return std::ranges::all_of(kExpertMatrices, [&](const auto matrix) {
    const auto form = [&](const Expert& expert) { return form_of(model.weights[expert.*matrix], trust_); };
    return std::ranges::count(mixture.experts, form(mixture.experts[0]), form) == std::ssize(mixture.experts);
  });
}

std::vector<uint64_t> Table::bytes_by_weight(const ModelDescription& model) const {
  std::vector<uint64_t> bytes(model.weights.size());
  for (const Mixture& mixture : model.mixtures) {
    for (const auto matrix : kExpertMatrices) {
      const Weight& first = model.weights[mixture.experts[0].*matrix];
      bytes[mixture.experts[0].*matrix] =
          matrix_bytes(form_of(first, trust_), mixture.experts.size() * first.outputs, first.inputs);
    }
  }
  for_each_action<LinearByHead>(model, [&](const LinearByHead& action, const Operation& /*operation*/) {
    bytes[action.weight] += by_head_bytes(model.weights[action.weight], action);
  });
  for_each_adapted_layer(model, [&](const AdaptedLayer& layer, const Operation& /*operation*/) {
    for (const WeightId id : layer.weights())
      bytes[id] = float_bytes(model.weights[id].outputs, model.weights[id].inputs);
  });
  for (WeightId id = 0; id < bytes.size(); id = next_past_experts(model, id)) {
    if (bytes[id] == 0 && !model.weights[id].mixture) bytes[id] = weight_bytes(model.weights[id], trust_);
  }
  return bytes;
}

std::vector<uint64_t> Table::layer_state_bytes(const ModelDescription& model, const Workload& workload,
                                               uint32_t rows) const {
  std::vector<uint64_t> bytes;
  for (const Cells& cells : lay_out_cells(model, workload, rows))
    bytes.push_back(cells.array_count * cells.array_bytes + cells.patch_bytes);
  return bytes;
}

void Table::add_buffers(const ModelDescription& model, std::span<const GpuBudget> gpus, GpuPlan& plan) const {
  const Pass pass = pass_of(plan);
  const std::vector<Cells> cells = lay_out_cells(model, plan.workload, plan.pass_rows);
  const Scratch scratch = scratch_for(model, cells, pass);
  plan.staging_bytes = staging_bytes(model, cells, plan.pass_rows);
  // On a software device, the driver's own staging buffer is in the same memory.
  const uint64_t read_bytes = std::min(plan.staging_bytes, scratch.value_bytes);
  for (size_t site = 0; site < gpus.size(); ++site) {
    const GpuBudget& gpu = gpus[site];
    const uint64_t bare_bytes = bare_context_bytes(gpu.api, gpu.kind);
    GpuShare& share = plan.gpus[site];
    share.scratch_bytes = scratch.total_bytes();
    share.pool_bytes =
        pool_bytes(model, cells, pass, gpu.api, gpu.kind) + (gpu.kind == GpuKind::software ? read_bytes : 0);
    share.context_bytes =
        context_bytes(gpu.api, gpu.kind) + std::max(gpu.context_bytes, bare_bytes) - bare_bytes;
  }
  if (!pass.streams) return;
  plan.stream_buffer_bytes = aligned(std::min(plan.staging_bytes, gpus[plan.stream_site].bytes / 64));
  for (WeightId id = 0; id < model.weights.size(); id = next_past_experts(model, id)) {
    const Weight& weight = model.weights[id];
    if (weight.role != WeightRole::matrix || weight.mixture || weight.is_copy) continue;
    // Its bias passes through the buffer too.
    plan.stream_buffer_bytes = std::max({plan.stream_buffer_bytes, aligned(weight.outputs * sizeof(float)),
                                         smallest_upload_bytes(weight, streamed_form(weight, false))});
  }
  plan.gpus[plan.stream_site].scratch_bytes += plan.stream_buffer_bytes;
}

uint64_t Table::slice_bytes(const Weight& head, uint32_t rows) const {
  return matrix_bytes(form_of(head, trust_), rows, head.inputs);
}

GpuCosts::Sending Table::sending(const Weight& matrix) const {
  const Form form = streamed_form(matrix, !matrix.groups || !matrix.groups->said_reordered);
  const double weight_seconds = !matrix.groups ? 0.4e-9 : is_blocks(form) ? 0.8e-9 : 4e-9;
  return {matrix_bytes(form, matrix.outputs, matrix.inputs), weight_seconds * matrix.outputs * matrix.inputs};
}

uint64_t Table::gather_bytes(const Weight& matrix) const {
  return matrix.input_major ? weight_bytes(matrix, trust_) : 0;
}

// Empty if the GPU holds its weights as the checkpoint does.
std::string Table::weights_note(const ModelDescription& model, const GpuPlan& plan, Site site) const {
  std::set<std::string> forms;
  uint64_t stored_bytes = 0;
  for (WeightId id = 0; id < model.weights.size(); ++id) {
    const Weight& weight = model.weights[id];
    if (id == plan.sliced_head) stored_bytes += plan.gpus[site].head_rows * weight.line_bytes();
    if (plan.site_of(id) != site) continue;
    stored_bytes += weight.stored_bytes();
    if (weight.groups) forms.emplace(form_of(weight, trust_)->name);
  }
  if (forms.empty()) return "";
  return fmt::format(" ({} in the checkpoint, widened to {})", format_byte_size(stored_bytes),
                     join({forms.begin(), forms.end()}, " and "));
}

// Empty unless 8 bits were asked for, and the GPU keeps some keys in more.
std::string Table::cache_note(const ModelDescription& model, const GpuPlan& plan, Site site) const {
  const std::vector<Cells> cells = lay_out_cells(model, plan.workload, plan.pass_rows);
  for (size_t kind = 0; model.has_q8_cache && kind < cells.size(); ++kind) {
    const Form form = cells[kind].form;
    if (!model.states[kind].is_recurrent() && !model.states[kind].is_of_tower() && form != &kQ80 &&
        std::ranges::count(plan.state_sites[kind], site) > 0)
      return fmt::format(" (in {}: a GPU has no 8-bit attention for this model)", form->name);
  }
  return "";
}

}  // namespace snug::ggml_costs
