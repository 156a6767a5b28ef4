#include "models/narrowing.h"

#include "models/quantisation.h"

namespace snug {
namespace {

const Encoding& narrowed_encoding(const ModelDescription& model, WeightId id, const Narrowing& narrowing) {
  const Weight& weight = model.weights[id];
  const Encoding& stored = weight.stored_encoding();
  const bool is_table = weight.role == WeightRole::table;
  if (stored.bits < 16 || weight.adapter || (weight.role != WeightRole::matrix && !is_table)) return stored;
  if (narrowing.quantise != nullptr && weight.inputs % narrowing.quantise->block_inputs() == 0 &&
      !is_router(weight.name) && !model.is_in_tower(weight)) {
    // Four bits cost the most accuracy where tokens go in and come out.
    return is_table || model.makes_logits(id) ? kQ80 : *narrowing.quantise;
  }
  return narrowing.dtype != nullptr && &stored == &kF32 ? *narrowing.dtype : stored;
}

}  // namespace

size_t narrow(ModelDescription& model, const Narrowing& narrowing) {
  size_t count = 0;
  for (WeightId id = 0; id < model.weights.size(); ++id) {
    Weight& weight = model.weights[id];
    const Encoding* const stored = &weight.stored_encoding();
    weight.encoding = &narrowed_encoding(model, id, narrowing);
    weight.narrowed_from = weight.encoding != stored ? stored : nullptr;
    if (weight.narrowed_from != nullptr) ++count;
  }
  return count;
}

}  // namespace snug
