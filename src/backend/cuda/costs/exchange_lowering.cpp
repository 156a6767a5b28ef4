#include "backend/cuda/costs/lowerer.h"
#include "backend/cuda/kernels/exchange.h"
#include "base/arithmetic.h"
#include "graph/shard.h"

namespace snug::cuda {

void lower(Lowerer& lowerer, const AllGather& action) {
  ExchangeStep step{action.cut, lowerer.read(lowerer.input(0))};
  Lowerer::Id result = lowerer.id();
  step.addend = lowerer.take_addend(result);
  step.out = lowerer.define(result, lowerer.wanted_format(result));
  lowerer.emit(step);
}

BufferId gather_slots(Lowerer& lowerer, uint32_t index, BufferId own, BufferId pairs, Format format) {
  const Mixture& mixture = lowerer.model.mixtures[index];
  const uint32_t cut = lowerer.model.shard->inner_cuts[index];
  const BufferId out =
      lowerer.new_buffer(format, lowerer.model.shard->cuts[cut].width,
                         {mixture.routing.chosen, static_cast<uint32_t>(mixture.experts.size())});
  lowerer.emit(ExchangeStep{cut, lowerer.use(Lowerer::whole(own, mixture.inner_width)), lowerer.use(pairs),
                            std::nullopt, out});
  return out;
}

uint64_t inbox_bytes(const ModelDescription& model, RowLimits limits) {
  return kInboxHeaderBytes +
         2 * round_up(most_exchanged_bytes(model, limits.rows, limits.logit_rows), kAlignmentBytes);
}

}  // namespace snug::cuda
