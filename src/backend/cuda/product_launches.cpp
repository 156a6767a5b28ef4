#include "backend/cuda/product_launches.h"

#include "backend/cuda/kernels/code_kernels.h"
#include "backend/cuda/row_launches.h"
#include "base/arithmetic.h"

namespace snug::cuda {

void launch(Launcher& launcher, const LookupStep& step) {
  const uint32_t index = launcher.home.matrices.by_weight[step.action.table];
  const Matrix& table = launcher.home.held[index].planes;
  launcher.add(
      lookup_kernel(), launcher.rows(), table.slices,
      LookupArguments{
          launcher.pass,
          step.action.key == Lookup::Key::token ? launcher.home.part<uint32_t>(PassLayout::tokens) : nullptr,
          table, launcher.home.matrices.all[index].form,
          launcher.model.weights[step.action.table].outputs - 1, launcher.width_of(step.out),
          launcher.target(step.out)});
}

void launch(Launcher& launcher, const ProductStep& step) {
  const FusedMatrix& matrix = launcher.home.matrices.all[step.matrix];
  const Residence::HeldMatrix& held = launcher.home.held[step.matrix];
  const Target x = launcher.target(matrix.is_sorted ? step.sorted_x.value() : step.x);
  if (matrix.is_sorted) {
    launcher.add(reorder_kernel(), launcher.rows(), ceil_div(x.stride * kStepInputs, kReorderColumns),
                 ReorderArguments{launcher.row_count(), positions_in(held.planes), matrix.inputs,
                                  launcher.target(step.x), x});
  }
  const ProductKernel product =
      product_kernel(matrix.form, launcher.tuning.tiling_for(launcher.rows()), !launcher.tuning.has_bf16);
  launcher.add(product.kernel, ceil_div(launcher.rows(), product.tokens),
               ceil_div(held.planes.tiles, product.tiles),
               ProductArguments{launcher.row_count(), held.planes, x, held.bias, curve_of(step.activation),
                                matrix.gate_step ? 1U : 0U, launcher.source(step.addend),
                                launcher.width_of(step.out), launcher.target(step.out)});
}

}  // namespace snug::cuda
