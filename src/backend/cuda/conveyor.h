#pragma once

#include <array>
#include <memory>
#include <vector>

#include "backend/cuda/matrix_loader.h"
#include "backend/cuda/script.h"

namespace snug::cuda {

// Takes one run's matrices through the ring, a piece at a time, for the kernels that cannot read them where
// they lie. The copy stream brings those in pinned RAM, as far ahead as the ring has room. The host brings
// the others when they are needed, while the source reads ahead. Borrows the residence.
class Conveyor : public std::enable_shared_from_this<Conveyor> {
 public:
  struct Order {
    uint32_t matrix = 0;
    bool is_narrow = false;   // Then a pass without logits has no use for it.
    bool only_lends = false;  // Nothing is brought: the whole ring is the caller's, as one piece.
  };

  // Called for each piece, which lasts for the kernels that are launched next.
  using Use = std::function<void(const HostContext& host, const Matrix& planes, uint32_t first_tile)>;

  explicit Conveyor(const Residence& residence) : home_(residence) {}

  // While the run is written. Returns the step that brings the order, which must be played in its turn.
  HostStep add(const Order& order, Use use);
  // Another step may read the disk here, so nothing is read ahead past this point.
  void pause() { pauses_.push_back(orders_.size()); }

 private:
  struct Piece {
    size_t order = 0;
    uint32_t first_tile = 0;
    Matrix planes{};
    bool is_last = false;  // Of its order.
    uint64_t start_bytes = 0;
    uint64_t end_bytes = 0;
  };

  void restart(Device& device);
  void deliver(const HostContext& host, size_t number, const Use& use);
  Piece take(const HostContext& host, MatrixLoader& loader);
  void send_ahead(const HostContext& host);
  [[nodiscard]] Piece next_piece() const;
  [[nodiscard]] bool is_wanted(const Pass& pass, size_t number) const;
  [[nodiscard]] bool goes_by_stream(size_t number) const;
  // Calls visit(copy) for those that bring it from RAM.
  template <typename Visit>
  void for_each_copy(const Piece& piece, const Visit& visit) const;

  const Residence& home_;
  std::vector<Order> orders_;
  std::vector<size_t> pauses_;  // The orders that follow them.

  // Pieces from number `taken_` up to `placed_` have their places in the ring, and never overlap.
  std::array<Piece, AwayMemory::kMostPiecesAhead> pieces_;
  size_t taken_ = 0;
  size_t placed_ = 0;
  size_t next_order_ = 0;  // These three say where the next piece starts, in the run and in the ring.
  uint32_t next_tile_ = 0;
  uint64_t next_start_bytes_ = 0;
};

}  // namespace snug::cuda
