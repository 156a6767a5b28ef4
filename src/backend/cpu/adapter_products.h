#pragma once

#include "backend/cpu/costs/adapter_costs.h"
#include "backend/cpu/tile_view.h"

namespace snug::cpu {

// Products by adapters' matrices, each for the rows of one adapter. A matrix is read once for all of those,
// wherever they lie in the pass, and a row's sums do not depend on the others. Borrows its arguments.
class AdapterProducts {
 public:
  // `room` holds `sizes` for each of so many rows.
  AdapterProducts(Device& device, const ModelDescription& model, WeightSource& source, std::byte* staging,
                  std::byte* room, const cpu_costs::AdapterRoom& sizes, size_t rows);

  // By row. For the caller to fill in.
  [[nodiscard]] std::span<AdapterId> adapters() const { return adapters_; }
  // Leaves only the first rows.
  void set_rows(size_t rows) { adapters_ = {adapters_.data(), inner_.count = deltas_.count = rows}; }
  [[nodiscard]] const Rows& inner() const { return inner_; }
  [[nodiscard]] const Rows& deltas() const { return deltas_; }

  // Calls visit(adapter) for each that has rows, in order. All that follows is for its rows alone.
  template <typename Visit>
  void for_each_adapter(const Visit& visit) {
    for (AdapterId least = 0;; least = chosen_ + 1) {
      chosen_ = kNone;
      for (const AdapterId adapter : adapters_)
        chosen_ = adapter >= least ? std::min(chosen_, adapter) : chosen_;
      if (chosen_ == kNone) return;
      visit(chosen_);
    }
  }

  // Calls visit(row, a thread's workspace), on several threads where there is enough work to pay for that.
  template <typename Visit>
  void for_each_row(size_t width, const Visit& visit) const {
    const size_t rows_per_item = ceil_div(kFloatsPerItem, width);
    device_.pool().for_each(ceil_div(adapters_.size(), rows_per_item), [&](size_t item, size_t thread) {
      const Range rows = piece(item, rows_per_item, adapters_.size());
      for (size_t row = rows.first; row < rows.first + rows.count; ++row) {
        if (is_chosen(row)) visit(row, reinterpret_cast<float*>(device_.workspace(thread)));
      }
    });
  }
  [[nodiscard]] bool is_chosen(size_t row) const { return adapters_[row] == chosen_; }

  // out = x times the matrix's transpose.
  void multiply(WeightId matrix, const Rows& x, const Rows& out, const Order& inputs = {},
                const Order& outputs = {});
  // y += low_rank(x).
  void add(const LowRank& low_rank, const Rows& x, const Rows& y, const Order& inputs = {},
           const Order& outputs = {});
  // Its second half, where inner() starts with down(x).
  void add_from_inner(const LowRank& low_rank, const Rows& y);

 private:
  static constexpr AdapterId kNone = UINT32_MAX;
  static constexpr size_t kFloatsPerItem = 16384;

  void stage(WeightId matrix, const Rows& x, const Order& inputs);
  void reorder(const Rows& rows, const Order& order, bool to_adapters);
  // Calls visit(tile, strips, slice, product, workspace) for each share of the matrix and run of rows.
  template <typename Visit>
  void share_out(WeightId matrix, size_t most_strips, size_t slices, const Rows& out, const Visit& visit);
  // Each slice of the inputs has outputs of its own, one after another.
  void multiply_staged(WeightId matrix, size_t slice_inputs, bool accumulates, const Rows& out);
  void add_columns(const LowRank& low_rank, const Rows& y);

  Device& device_;
  const ModelDescription& model_;
  WeightSource& source_;
  std::byte* staging_;
  size_t staged_bytes_;  // Of a row.
  std::span<AdapterId> adapters_;
  Rows inner_;
  Rows deltas_;
  AdapterId chosen_ = kNone;
};

}  // namespace snug::cpu
