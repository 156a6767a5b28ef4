#include "backend/cuda/kernels/wide_product.h"

namespace snug::cuda {
namespace {

template <Form kForm>
ProductKernel fast_kernel(Tiling tiling) {
  if (tiling <= Tiling::split_2x8) return product_kernel<kForm, true, true, 1, 1, 4>();
  if (tiling == Tiling::split_2x16) return product_kernel<kForm, true, true, 2, 2, 2>();
  if (tiling == Tiling::split_2x32) return product_kernel<kForm, true, true, 2, 4, 2>();
  return tiling == Tiling::wide ? wide_product_kernel<kForm>()
                                : product_kernel<kForm, true, false, 2, 8, 1>();
}

// Decoding takes most of its time and of its code, so a kernel has one copy of that, for many tokens.
ProductKernel general_kernel(Tiling tiling) {
  if (tiling <= Tiling::split_2x8) return product_kernel<Form::general, true, true, 1, 1, 1>();
  return tiling == Tiling::wide ? wide_product_kernel<Form::general>()
                                : product_kernel<Form::general, true, true, 1, 8, 1>();
}

}  // namespace

ProductKernel coded_product_kernel(Form form, Tiling tiling) {
  return form == Form::nibbles  ? fast_kernel<Form::nibbles>(tiling)
         : form == Form::levels ? fast_kernel<Form::levels>(tiling)
         : form == Form::bytes  ? fast_kernel<Form::bytes>(tiling)
                                : general_kernel(tiling);
}

}  // namespace snug::cuda
