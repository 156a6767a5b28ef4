// What weights and the driver take on a GPU.

#include "backend/vulkan/costs/costs.h"

#include <algorithm>

#include "backend/cpu/costs/costs.h"

namespace snug::ggml_costs {

Form form_of(const Weight& matrix, Trust trust) {
  if (!matrix.groups) return matrix.encoding;
  if (matrix.encoding->blocks != nullptr) return matrix.encoding == &kMxfp4Split ? &kMxfp4 : &kF16;
  const Groups& groups = *matrix.groups;
  const bool fills_blocks =
      matrix.inputs % kBlockInputs == 0 && (groups.count == 1 || groups.size % kBlockInputs == 0);
  // All the experts of a stack get their inputs in one order.
  const bool defies_sorting = matrix.mixture && groups.said_reordered && groups.count > 1;
  if (!fills_blocks || defies_sorting || trust == Trust::nothing) return &kF16;
  const bool is_symmetric = groups.said_symmetric && trust == Trust::symmetry;
  if (matrix.encoding->bits == 8) return is_symmetric ? &kQ80 : &kF16;
  return is_symmetric ? &kQ40 : &kQ41;
}

Form streamed_form(const Weight& matrix, bool is_ordered) {
  return form_of(matrix, is_ordered ? Trust::even_groups : Trust::nothing);
}

uint64_t row_bytes(Form form, uint64_t inputs) { return form->bytes_for(inputs); }

uint64_t matrix_bytes(Form form, uint64_t outputs, uint64_t inputs) {
  // The CUDA kernels read blocks in runs of 512 inputs, past the end of the last row.
  const uint64_t overrun_inputs = is_blocks(form) ? round_up(inputs, 512) - inputs : 0;
  return aligned(outputs * row_bytes(form, inputs) + row_bytes(form, overrun_inputs));
}

bool may_be_permuted(const Weight& matrix, Form form) {
  return is_blocks(form) && !matrix.mixture && matrix.groups && matrix.groups->indices &&
         matrix.groups->count > 1;
}

uint64_t weight_bytes(const Weight& weight, Trust trust) {
  if (weight.role == WeightRole::companion) return 0;
  if (weight.role == WeightRole::vector) return float_bytes(1, weight.inputs);
  const Form form = form_of(weight, trust);
  return matrix_bytes(form, weight.outputs, weight.inputs) +
         (may_be_permuted(weight, form) ? aligned(weight.inputs * sizeof(int32_t)) : 0);
}

Form by_head_form(const Weight& matrix) { return matrix.encoding == &kF32 ? &kF32 : &kF16; }

uint64_t by_head_bytes(const Weight& matrix, const LinearByHead& action) {
  return matrix_bytes(by_head_form(matrix), uint64_t{action.heads} * action.rows, matrix.inputs);
}

uint64_t smallest_upload_bytes(const Weight& matrix, Form form) {
  return matrix_bytes(form, cpu_costs::kStripRows, matrix.inputs);
}

uint64_t bare_context_bytes(GpuApi api, GpuKind kind) {
  if (kind == GpuKind::software) return 0;
  return api == GpuApi::cuda ? 320 * kMiB : 64 * kMiB;
}

uint64_t context_bytes(GpuApi api, GpuKind kind) {
  if (kind == GpuKind::software) return 0;
  return bare_context_bytes(api, kind) + (api == GpuApi::cuda ? 160 * kMiB : 64 * kMiB);
}

}  // namespace snug::ggml_costs
