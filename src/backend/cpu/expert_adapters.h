#pragma once

#include "backend/cpu/adapter_products.h"

namespace snug::cpu {

// Adds what each row's adapter changes in a mixture's experts, during one pass. Borrows its arguments.
class ExpertAdapters {
 public:
  // `room` has the pass's rows, and is where their cpu_costs::AdapterRoom starts.
  ExpertAdapters(Device& device, const ModelDescription& model, WeightSource& source, std::byte* staging,
                 const Rows& room, const Mixture& mixture, std::span<const Segment> segments);

  // For each expert in turn: say where its rows are gathered, and then call the other two.
  void gather(size_t row, size_t place) { gathered_[place] = by_row_[row]; }
  // `gate` has both if the mixture is fused.
  void add_to_gate_and_up(uint32_t expert, const Rows& x, const Rows& gate, const Rows& up);
  void add_to_down(uint32_t expert, const Rows& x, const Rows& out);

 private:
  const Mixture& mixture_;
  AdapterProducts products_;
  AdapterId* gathered_;
  AdapterId* by_row_;
};

}  // namespace snug::cpu
