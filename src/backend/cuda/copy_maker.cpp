#include "backend/cuda/copy_maker.h"

#include "backend/cuda/kernels/code_kernels.h"
#include "backend/cuda/kernels/draft_kernels.h"
#include "backend/cuda/matrix_loader.h"
#include "base/arithmetic.h"
#include "plan/gpu_drafts.h"

namespace snug::cuda {

CopyMaker::CopyMaker(Device& device, const Residence& residence) : device_(device), home_(residence) {
  if (!home_.plan.holds_copy) return;
  originals_.assign(home_.model.weights.size(), kNone);
  for (const DraftMatrix matrix : matrices_of_draft(home_.model)) {
    if (is_rounded_on_gpu(home_.model, home_.plan, matrix)) originals_[matrix.in_draft] = matrix.original;
  }
}

bool CopyMaker::makes(const FusedMatrix& matrix) const {
  return !originals_.empty() && std::ranges::all_of(matrix.bands, [&](const Band& band) {
    return originals_[band.weight] != kNone;
  });
}

void CopyMaker::make(const FusedMatrix& copy, const Matrix& planes) {
  clear_planes(device_, copy, planes);
  for (uint32_t band = 0; band < copy.bands.size(); ++band) make_band(copy, planes, band);
}

// As many outputs at a time as the transfer buffer holds. The two matrices may be fused differently.
void CopyMaker::make_band(const FusedMatrix& copy, const Matrix& planes, uint32_t band_number) {
  const Band& band = copy.bands[band_number];
  const WeightId original = originals_[band.weight];
  const FusedMatrix& matrix = home_.matrices.all[home_.matrices.by_weight[original]];
  const Matrix& true_planes = home_.held[home_.matrices.by_weight[original]].planes;
  const auto line_bytes = static_cast<uint32_t>(copy.inputs * sizeof(float));
  const auto most_outputs = static_cast<uint32_t>(home_.layout.bytes[PassLayout::transfer] / line_bytes);
  for (const Band& from : matrix.bands) {
    if (from.weight != original) continue;
    const auto tile_of = [&](uint32_t output) {
      return row_of(matrix, from, output - from.first_output) / kTileRows;
    };
    const uint32_t end = std::min(band.first_output + band.outputs, from.first_output + from.outputs);
    for (uint32_t first = std::max(band.first_output, from.first_output); first < end;
         first += most_outputs) {
      const uint32_t outputs = std::min(most_outputs, end - first);
      device_.launch({expand_kernel(), tile_of(first + outputs - 1) + 1 - tile_of(first), true_planes.slices,
                      ExpandArguments{true_planes, matrix.form, tile_of(first), from.first_row,
                                      matrix.gate_step ? 1U : 0U, first - from.first_output, outputs,
                                      copy.inputs, home_.part<float>(PassLayout::transfer)}});
      for (const Work work : {Work::measure, Work::lay_out}) {
        device_.launch(
            {codes_kernel(),
             ceil_div(uint64_t{outputs} * (copy.inputs / kCodeRunInputs), codes_kernel().threads), 1,
             CodeArguments{.matrix = planes,
                           .work = work,
                           .piece = {first, outputs, 0, copy.inputs, band_number, band.first_output,
                                     band.first_row, copy.gate_step ? 1U : 0U, 0},
                           .stored = {home_.parts[PassLayout::transfer], 0, first, outputs, line_bytes},
                           .source = CodeArguments::Source::floats,
                           .float_form = Form::f32}});
      }
    }
  }
}

}  // namespace snug::cuda
