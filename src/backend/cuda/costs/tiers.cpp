#include "backend/cuda/costs/tiers.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"

namespace snug::cuda {
namespace {

// Even a gated product then makes whole steps of the next one's inputs.
constexpr uint32_t kPieceUnitTiles = 2 * kStepInputs / kTileRows;

// A stack's table names the places of all its members, so it is never cut.
uint32_t least_piece_tiles(const FusedMatrix& matrix) {
  return std::min(matrix.shape().tiles, matrix.members > 0 ? UINT32_MAX : kPieceUnitTiles);
}

}  // namespace

std::array<std::byte*, kPlanes> addresses_of(const Matrix& planes) {
  const auto address = [](void* plane) { return static_cast<std::byte*>(plane); };
  return {address(planes.high), address(planes.low), address(planes.extra), address(planes.tops),
          address(planes.fixes)};
}

std::array<uint64_t, kPlanes> plane_bytes_of(const FusedMatrix& matrix, uint32_t tiles) {
  const std::array<uint64_t, FusedMatrix::kBuffers> whole = matrix.buffer_bytes();
  std::array<uint64_t, kPlanes> bytes{};
  for (size_t plane = 0; plane < kPlanes; ++plane) bytes[plane] = whole[plane] / matrix.shape().tiles * tiles;
  if (is_coded(matrix.form)) bytes[kFixesPlane] = 0;
  return bytes;
}

FusedMatrix as_held_in(Tier tier, FusedMatrix matrix) {
  if (tier == Tier::disk && matrix.form == Form::packed) matrix.form = Form::bf16;
  return matrix;
}

std::array<uint64_t, kPlanes> away_plane_bytes(const FusedMatrix& matrix, Tier tier, uint32_t tiles) {
  if (tier == Tier::vram) return {};
  std::array<uint64_t, kPlanes> bytes = plane_bytes_of(matrix, tiles);
  if (tier == Tier::split) bytes[kHighPlane] = bytes[kTopsPlane] = 0;
  return bytes;
}

uint64_t away_bytes(const FusedMatrix& matrix, Tier tier, uint32_t tiles) {
  uint64_t total = 0;
  for (const uint64_t bytes : away_plane_bytes(matrix, tier, tiles))
    total += round_up(bytes, kAlignmentBytes);
  return total;
}

std::array<uint64_t, FusedMatrix::kBuffers> staying_bytes(const FusedMatrix& matrix, Tier tier) {
  std::array<uint64_t, FusedMatrix::kBuffers> bytes = matrix.buffer_bytes();
  const std::array<uint64_t, kPlanes> away = away_plane_bytes(matrix, tier, matrix.shape().tiles);
  for (size_t plane = 0; plane < kPlanes; ++plane) bytes[plane] -= away[plane];
  return bytes;
}

Matrix moved_to(std::byte* start, const FusedMatrix& matrix, Tier tier, Matrix planes) {
  const std::array<uint64_t, kPlanes> bytes = away_plane_bytes(matrix, tier, planes.tiles);
  size_t plane = 0;
  const auto move = [&]<typename Item>(Item*& address) {
    if (bytes[plane] > 0) address = reinterpret_cast<Item*>(start);
    start += round_up(bytes[plane++], kAlignmentBytes);
  };
  move(planes.high);
  move(planes.low);
  move(planes.extra);
  move(planes.tops);
  move(planes.fixes);
  return planes;
}

uint64_t least_piece_bytes(const FusedMatrix& matrix, Tier tier) {
  return away_bytes(matrix, tier, least_piece_tiles(matrix));
}

uint32_t piece_tiles(const FusedMatrix& matrix, Tier tier, uint64_t room_bytes) {
  const uint32_t tiles = matrix.shape().tiles;
  if (away_bytes(matrix, tier, tiles) <= room_bytes) return tiles;
  const uint64_t most_units = room_bytes / least_piece_bytes(matrix, tier);
  SNUG_CHECK(most_units > 0);
  // Equal pieces, since a short last one would leave most of the GPU idle.
  const uint64_t units = ceil_div(tiles, kPieceUnitTiles);
  return static_cast<uint32_t>(ceil_div(units, ceil_div(units, most_units)) * kPieceUnitTiles);
}

}  // namespace snug::cuda
