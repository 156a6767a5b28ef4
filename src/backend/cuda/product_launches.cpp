#include "backend/cuda/product_launches.h"

#include "backend/cuda/row_launches.h"
#include "base/arithmetic.h"

namespace snug::cuda {

void launch(Launcher& launcher, const LookupStep& step) {
  const uint32_t index = launcher.home.matrices.by_weight[step.action.table];
  const Matrix& table = launcher.home.held[index].planes;
  launcher.add(
      lookup_kernel(launcher.home.matrices.all[index].form), launcher.rows(), table.slices,
      LookupArguments{
          launcher.pass,
          step.action.key == Lookup::Key::token ? launcher.home.part<uint32_t>(PassLayout::tokens) : nullptr,
          table, launcher.model.weights[step.action.table].outputs - 1, launcher.width_of(step.out),
          launcher.target(step.out)});
}

void launch(Launcher& launcher, const ProductStep& step) {
  const FusedMatrix& matrix = launcher.home.matrices.all[step.matrix];
  const Residence::HeldMatrix& held = launcher.home.held[step.matrix];
  const Tiling tiling = launcher.tuning.tiling_for(launcher.rows());
  const ProductKernel product =
      matrix.form == Form::packed ? packed_product_kernel(tiling, !launcher.tuning.has_bf16)
      : matrix.form == Form::bf16 ? bf16_product_kernel(tiling, !launcher.tuning.has_bf16)
      : matrix.form == Form::f16  ? f16_product_kernel(tiling)
                                  : f32_product_kernel(tiling);
  launcher.add(
      product.kernel, ceil_div(launcher.rows(), product.tokens), ceil_div(held.planes.tiles, product.tiles),
      ProductArguments{launcher.row_count(), held.planes, launcher.target(step.x), held.bias,
                       curve_of(step.activation), matrix.gate_step ? 1U : 0U, launcher.source(step.addend),
                       launcher.width_of(step.out), launcher.target(step.out)});
}

}  // namespace snug::cuda
