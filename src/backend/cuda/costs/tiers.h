#pragma once

#include "backend/cuda/costs/matrices.h"

// What a matrix takes in each tier. Its planes that are not in VRAM are *away*. They pass through a ring in
// VRAM in *pieces*, which are runs of tiles.
namespace snug::cuda {

// A matrix's buffers but its bias, in the order of FusedMatrix::buffer_bytes().
enum Plane : size_t { kHighPlane, kLowPlane, kExtraPlane, kTopsPlane, kFixesPlane, kPlanes };
std::array<std::byte*, kPlanes> addresses_of(const Matrix& planes);
// Of so many tiles. 0 for a quantised matrix's tables, which belong to no tile and stay in VRAM.
std::array<uint64_t, kPlanes> plane_bytes_of(const FusedMatrix& matrix, uint32_t tiles);

inline bool is_expert_stack(const ModelDescription& model, const FusedMatrix& matrix) {
  return model.weights[matrix.bands[0].weight].mixture.has_value();
}

// One that comes from the disk is laid out in every pass, when it is too late to find that it packs badly.
FusedMatrix as_held_in(Tier tier, FusedMatrix matrix);

// These take a matrix as it is held in the tier.
std::array<uint64_t, kPlanes> away_plane_bytes(const FusedMatrix& matrix, Tier tier, uint32_t tiles);
uint64_t away_bytes(const FusedMatrix& matrix, Tier tier, uint32_t tiles);
// Of each of its buffers, what stays.
std::array<uint64_t, FusedMatrix::kBuffers> staying_bytes(const FusedMatrix& matrix, Tier tier);
// The same tiles, with the planes that are away laid end to end from `start`.
Matrix moved_to(std::byte* start, const FusedMatrix& matrix, Tier tier, Matrix planes);

// The room for its smallest piece.
uint64_t least_piece_bytes(const FusedMatrix& matrix, Tier tier);
// Of each piece but the last, if none may take more than `room_bytes`.
uint32_t piece_tiles(const FusedMatrix& matrix, Tier tier, uint64_t room_bytes);

}  // namespace snug::cuda
