#include "models/narrowing.h"

#include "graph/mtp.h"
#include "models/quantisation.h"

namespace snug {
namespace {

const Encoding& narrowed_encoding(const ModelDescription& model, const Weight& weight, bool makes_logits,
                                  const Narrowing& narrowing) {
  const Encoding& stored = weight.stored_encoding();
  const bool is_table = weight.role == WeightRole::table;
  if (stored.bits < 16 || weight.adapter || (weight.role != WeightRole::matrix && !is_table)) return stored;
  if (narrowing.quantise != nullptr && weight.inputs % narrowing.quantise->block_inputs() == 0 &&
      !is_router(weight.name) && !model.is_in_tower(weight)) {
    // Four bits cost the most accuracy where tokens go in and come out.
    return is_table || makes_logits ? kQ80 : *narrowing.quantise;
  }
  return narrowing.dtype != nullptr && &stored == &kF32 ? *narrowing.dtype : stored;
}

}  // namespace

size_t narrow(ModelDescription& model, const Narrowing& narrowing) {
  size_t count = 0;
  const auto narrow_one = [&](Weight& weight, bool makes_logits) {
    const Encoding* const stored = &weight.stored_encoding();
    weight.encoding = &narrowed_encoding(model, weight, makes_logits, narrowing);
    weight.narrowed_from = weight.encoding != stored ? stored : nullptr;
    return weight.narrowed_from != nullptr;
  };
  for (WeightId id = 0; id < model.weights.size(); ++id)
    count += narrow_one(model.weights[id], model.makes_logits(id)) ? 1 : 0;
  if (model.mtp) {
    auto layer = std::make_shared<MtpLayer>(*model.mtp);
    for (Weight& weight : layer->weights) narrow_one(weight, false);
    model.mtp = std::move(layer);
  }
  return count;
}

}  // namespace snug
