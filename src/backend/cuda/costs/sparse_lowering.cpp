#include "backend/cuda/costs/lowerer.h"
#include "backend/cuda/kernels/sparse_kernels.h"

namespace snug::cuda {

void lower_sparse_write(Lowerer& lowerer, StateSlot state) {
  lowerer.emit(SparseWriteStep{state, lowerer.read(lowerer.input(0)), lowerer.read_if_given(1)});
}

void lower(Lowerer& lowerer, const Compress& action) { lowerer.emit(CompressStep{action}); }

void lower(Lowerer& lowerer, const ChooseKeys& action) {
  lowerer.emit(ChooseKeysStep{action.state, lowerer.use(lowerer.without_gaps(lowerer.input(0))),
                              lowerer.read_if_given(1), lowerer.define(lowerer.id(), Format::floats)});
}

void lower(Lowerer& lowerer, const AttendSparsely& action) {
  lowerer.emit(AttendSparselyStep{action, lowerer.use(lowerer.without_gaps(lowerer.input(0))),
                                  lowerer.read_if_given(1),
                                  lowerer.define(lowerer.id(), lowerer.piecewise_format(lowerer.id()))});
}

std::string why_not_sparse(const ModelDescription& model) {
  // A grid may have two blocks for each head.
  constexpr uint32_t kMostHeads = 65535 / 2;
  std::string why;
  for_each_action<AttendSparsely>(model, [&](const AttendSparsely& action, const Operation& operation) {
    const StateKind& kind = model.states[action.state.kind];
    if (operation.inputs[0].width / kind.head_width > kMostHeads)
      why = "its sparse attention has too many heads for them";
  });
  for (const StateKind& kind : model.states) {
    if (kind.is_sparse && kind.head_width > kMostSparseWidth)
      why = "its sparse attention has heads that are too wide for them";
  }
  return why;
}

}  // namespace snug::cuda
