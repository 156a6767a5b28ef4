#include "engine/weights/weight_store.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "backend/cpu/linear.h"
#include "backend/cpu/tile_view.h"
#include "base/stopwatch.h"
#include "engine/weights/small_experts.h"

namespace snug {
namespace {

constexpr float kLeastRightShare = 0.5F;

void apply_form(VectorForm form, std::span<float> values) {
  if (form == VectorForm::plain) return;
  for (float& value : values) value = form == VectorForm::plus_one ? value + 1 : -std::exp(value);
}

}  // namespace

WeightStore::WeightStore(const ModelDescription& model, const ModelPlan& plan, WeightFiles files,
                         Arena& arena)
    : model_(model),
      plan_(plan),
      placements_(plan.placements),
      files_(std::move(files)),
      resident_(arena.take_untouched(plan.resident_bytes)),
      blocks_(model.weights.size()),
      spill_reserve_(plan.spill_reserve_bytes),
      expert_slots_(arena.take_bytes(plan.expert_cache_bytes())),
      expert_cache_(model, plan.expert_slots),
      line_buffer_(arena.take_bytes(plan.line_buffer_bytes)),
      ring_(model, plan, files_, arena) {
  // Vectors lie together, so that the rest stays untouched while GPUs load.
  std::byte* next = resident_.data();
  for (const bool vectors : {true, false}) {
    for (WeightId id = 0; id < model.weights.size(); ++id) {
      const Weight& weight = model.weights[id];
      if ((weight.role == WeightRole::vector) != vectors) continue;
      blocks_[id] = next;
      if (weight.form == VectorForm::ones) {
        std::fill_n(reinterpret_cast<float*>(next), weight.inputs, 1.0F);
      } else if (vectors) {
        auto* const values = reinterpret_cast<float*>(next);
        weight.encoding->decode(read_line(weight, 0), weight.inputs, values);
        apply_form(weight.form, {values, weight.inputs});
      }
      next += cpu_costs::block_bytes(weight, plan.placements[id], plan.placements[id].resident_lines());
    }
  }
  spill_ = resident_.subspan(next - resident_.data());
}

void WeightStore::begin_upload() {
  for (size_t id = upload_placements_.size(); id < model_.weights.size(); ++id)
    upload_placements_.push_back({model_.weights[id].line_count(), plan_.placements[id].tile_lines});
  placements_ = upload_placements_;
  forget_prefetches();
}

void WeightStore::load(cpu::Device& device, Reporter& reporter) {
  device_ = &device;
  placements_ = plan_.placements;
  ring_.restart(TileRing::Wanted::resident, placements_);
  cpu::SpillRoom room;
  room.add(spill_);
  room.add(spill_reserve_.take_untouched(plan_.spill_reserve_bytes));
  uint64_t done_bytes = 0;
  uint64_t all_bytes = 0;
  for (WeightId id = 0; id < model_.weights.size(); ++id) {
    if (model_.weights[id].form == VectorForm::ones) continue;
    all_bytes += placements_[id].resident_lines() * model_.weights[id].line_bytes();
    if (model_.weights[id].role == WeightRole::vector) done_bytes += model_.weights[id].stored_bytes();
  }
  std::vector<bool> is_loaded(model_.weights.size());
  read_small_experts(model_, placements_, files_, [&](WeightId id, const std::byte* data) {
    const Weight& weight = model_.weights[id];
    const Tile read{0, placements_[id].line_count, data};
    if (!placements_[id].is_packed) {
      cpu::make_resident(device, weight, read, blocks_[id], 0, read.lines);
    } else if (!cpu::pack_tile(device, weight, read, blocks_[id], room)) {
      return;  // It is tried again below, and dropped there.
    }
    is_loaded[id] = true;
    done_bytes += read.lines * weight.line_bytes();
    reporter.progress("loading", done_bytes, all_bytes);
  });
  for (WeightId id = 0; id < model_.weights.size(); ++id) {
    if (!is_loaded[id] && model_.weights[id].role != WeightRole::vector) ring_.prefetch(id);
  }
  for (WeightId id = 0; id < model_.weights.size(); ++id) {
    const Weight& weight = model_.weights[id];
    const Placement& placement = placements_[id];
    for (uint32_t tile = 0; weight.role != WeightRole::vector && tile < placement.tile_count(); ++tile) {
      if (is_loaded[id] || !placement.is_resident(tile)) continue;
      if (placement.is_packed) {
        pack_tile(id, tile, room);
      } else {
        relay_tile(id, placement, tile);
      }
      done_bytes += placement.lines_in(tile) * weight.line_bytes();
      reporter.progress("loading", done_bytes, all_bytes);
    }
  }
  overrun_.reserve_bytes =
      std::min(plan_.spill_reserve_bytes, room.taken_bytes() - std::min(room.taken_bytes(), spill_.size()));
  if (!dropped_.empty()) {
    loaded_placements_ = plan_.placements;
    for (const auto& [id, tiles] : dropped_) loaded_placements_[id].dropped = &tiles;
    placements_ = loaded_placements_;
  }
  forget_prefetches();
}

void WeightStore::pack_tile(WeightId id, uint32_t tile, cpu::SpillRoom& room) {
  const Weight& weight = model_.weights[id];
  const Placement& placement = placements_[id];
  const Tile read{placement.first_line(tile), placement.lines_in(tile), ring_.acquire(id, tile)};
  const uint32_t lines_before = placement.resident_before(tile) * placement.tile_lines;
  const std::span place(blocks_[id] + cpu_costs::block_bytes(weight, placement, lines_before),
                        cpu_costs::block_bytes(weight, placement, read.lines));
  const bool fits = cpu::pack_tile(*device_, weight, read, place.data(), room);
  ring_.release(id, tile);
  if (fits) return;
  room.add(place);
  dropped_.try_emplace(id, placement.tile_count()).first->second[tile] = true;
  const uint64_t bytes = read.lines * weight.line_bytes();
  overrun_.dropped_bytes += bytes;
  if (!weight.in_encoder) {
    overrun_.dropped_bytes_per_pass +=
        static_cast<uint64_t>(std::ceil(static_cast<double>(bytes) * model_.chance_of_use(weight)));
  }
}

void WeightStore::relay_tile(WeightId id, const Placement& placement, uint32_t tile) {
  const Tile read{placement.first_line(tile), placement.lines_in(tile), ring_.acquire(id, tile)};
  cpu::make_resident(*device_, model_.weights[id], read, blocks_[id],
                     placement.resident_before(tile) * placement.tile_lines, placement.resident_lines());
  ring_.release(id, tile);
}

std::span<const WeightFiles::value_type> WeightStore::files_in_use() const {
  const uint64_t disk_bytes = plan_.streamed_bytes_per_pass + plan_.streamed_encoder_bytes +
                              plan_.table_bytes_on_disk + plan_.expert_bytes_on_disk + overrun_.dropped_bytes;
  return std::span(files_).first(disk_bytes > 0 ? files_.size() : 0);
}

bool WeightStore::is_resident(const Mixture& mixture) const {
  return plan_.placements[mixture.experts[0].gate].is_all_resident();
}

void WeightStore::expect_experts(uint32_t mixture, std::span<const uint32_t> row_counts) {
  cached_expert_ = nullptr;
  settle_likely_experts(mixture, row_counts);
  if (is_resident(model_.mixtures[mixture])) return;
  expert_cache_.count_uses(
      mixture, row_counts,
      std::accumulate(row_counts.begin(), row_counts.end(), 0U) / model_.mixtures[mixture].routing.chosen);
  for (uint32_t index = 0; index < row_counts.size(); ++index) {
    const Expert& expert = model_.mixtures[mixture].experts[index];
    const ExpertCache::Entry& entry = expert_cache_.entry(mixture, index);
    if (row_counts[index] == 0 || entry.is_filled) continue;
    ++expert_counts_.reads;
    if (entry.slot != ExpertCache::kNone) {
      for (WeightId id = expert.first_weight; id < expert.end_weight; ++id) ring_.prefetch(id);
    } else {
      for (const WeightId id : {expert.gate, expert.up, expert.down}) cpu::prefetch_matrix(model_, id, *this);
    }
  }
  read_likely_experts();
}

void WeightStore::read_likely_experts() {
  const LikelyExperts likely = std::exchange(likely_, {});
  early_ = {likely.mixture};
  if (likely.count == 0 || is_resident(model_.mixtures[likely.mixture])) return;
  uint32_t room_tiles = plan_.early_slots;
  for (const uint32_t index : std::span(likely.experts).first(likely.count)) {
    if (expert_cache_.entry(likely.mixture, index).is_filled) continue;
    const Expert& expert = model_.mixtures[likely.mixture].experts[index];
    for (WeightId id = expert.first_weight; id < expert.end_weight; ++id) {
      if (placements_[id].tile_count() > room_tiles) return;
      room_tiles -= placements_[id].tile_count();
      if (id == expert.first_weight) early_.experts[early_.count++] = index;
      // A wrong read holds up the right ones, so guesses that mostly fail are only kept count of.
      if (right_share_ >= kLeastRightShare) ring_.prefetch(id);
    }
  }
}

void WeightStore::settle_likely_experts(uint32_t mixture, std::span<const uint32_t> row_counts) {
  const LikelyExperts early = std::exchange(early_, {});
  const bool were_read = right_share_ >= kLeastRightShare;
  for (const uint32_t index : std::span(early.experts).first(early.count)) {
    const bool is_right = early.mixture == mixture && row_counts[index] > 0;
    right_share_ += ((is_right ? 1.0F : 0.0F) - right_share_) / 32;
    expert_counts_.early_reads += were_read ? 1 : 0;
    expert_counts_.right_early_reads += were_read && is_right ? 1 : 0;
    const Expert& expert = model_.mixtures[early.mixture].experts[index];
    for (WeightId id = expert.first_weight; !is_right && id < expert.end_weight; ++id) ring_.cancel(id);
  }
}

void WeightStore::begin_expert(uint32_t mixture, uint32_t expert) {
  cached_expert_ = nullptr;
  ++expert_counts_.uses;
  ExpertCache::Entry& entry = expert_cache_.entry(mixture, expert);
  if (entry.slot == ExpertCache::kNone) return;
  const Expert& weights = model_.mixtures[mixture].experts[expert];
  std::byte* next = expert_slots_.data() + entry.slot * plan_.expert_slot_bytes;
  for (WeightId id = weights.first_weight; !entry.is_filled && id < weights.end_weight; ++id) {
    Placement whole = placements_[id];
    whole.resident_tiles = whole.tile_count();
    blocks_[id] = next;
    next += cpu_costs::resident_bytes(model_.weights[id], whole.line_count);
    for (uint32_t tile = 0; tile < whole.tile_count(); ++tile) relay_tile(id, whole, tile);
  }
  entry.is_filled = true;
  cached_expert_ = &weights;
}

const std::byte* WeightStore::read_line(const Weight& weight, uint32_t line) {
  const FileRange range = weight.range_of(line, 1);
  return files_[range.file]->read(range.offset_bytes, range.size_bytes, line_buffer_);
}

const float* WeightStore::vector(WeightId weight) const {
  return reinterpret_cast<const float*>(blocks_[weight]);
}

bool WeightStore::holds_whole(WeightId weight) const {
  return placements_[weight].line_count > 0 && placements_[weight].is_all_resident();
}

void WeightStore::prefetch(WeightId weight) {
  if (!placements_[weight].is_all_resident()) ring_.prefetch(weight);
}

Tile WeightStore::resident_tile(WeightId weight, uint32_t first_line, uint32_t lines) const {
  const Placement& placement = placements_[weight];
  const uint32_t tiles_before = placement.resident_before(first_line / placement.tile_lines);
  return {first_line,
          lines,
          blocks_[weight],
          tiles_before * placement.tile_lines + first_line % placement.tile_lines,
          placement.resident_lines(),
          placement.is_packed};
}

Tile WeightStore::acquire(WeightId weight, uint32_t first_line) {
  const Placement& placement = placements_[weight];
  if (cached_expert_ != nullptr && weight >= cached_expert_->first_weight &&
      weight < cached_expert_->end_weight)
    return {first_line, placement.line_count - first_line, blocks_[weight], first_line, placement.line_count};
  if (placement.is_all_resident())
    return resident_tile(weight, first_line, placement.line_count - first_line);
  uint32_t tile = first_line / placement.tile_lines;
  if (!placement.is_resident(tile))
    return {placement.first_line(tile), placement.lines_in(tile), ring_.acquire(weight, tile)};
  // Resident neighbours make one tile, which the threads share more evenly.
  uint32_t lines = 0;
  for (; tile < placement.tile_count() && placement.is_resident(tile); ++tile)
    lines += placement.lines_in(tile);
  return resident_tile(weight, first_line, lines);
}

void WeightStore::release(WeightId weight, const Tile& tile) {
  if (!tile.is_resident()) ring_.release(weight, tile.first_line / placements_[weight].tile_lines);
}

Tile WeightStore::line(WeightId weight, uint32_t line) {
  const Placement& placement = placements_[weight];
  if (line < placement.line_count && placement.is_resident(line / placement.tile_lines))
    return resident_tile(weight, line, 1);
  return {line, 1, read_line(model_.weights[weight], line)};
}

double WeightStore::measure_disk_bytes_per_second(double seconds) {
  const bool resident = plan_.streamed_bytes_per_pass == 0;
  ring_.restart(resident ? TileRing::Wanted::resident : TileRing::Wanted::streamed, placements_);
  const Stopwatch stopwatch;
  // Queueing every tensor of hundreds of adapters would take longer than the reading.
  constexpr size_t kMostAdapterWeights = 1024;
  WeightId end = 0;
  for (size_t queued = 0; end < model_.weights.size() && queued < kMostAdapterWeights; ++end) {
    const Weight& weight = model_.weights[end];
    if (!weight.is_read_whole() || (!resident && placements_[end].is_all_resident())) continue;
    ring_.prefetch(end);
    if (weight.adapter) ++queued;
  }
  uint64_t bytes = 0;
  for (WeightId id = 0; id < end; ++id) {
    const Placement& placement = placements_[id];
    for (uint32_t tile = 0; model_.weights[id].is_read_whole() && tile < placement.tile_count(); ++tile) {
      if (bytes > 0 && stopwatch.seconds() > seconds) break;
      if (placement.is_resident(tile) != resident) continue;
      ring_.acquire(id, tile);
      ring_.release(id, tile);
      bytes += placement.lines_in(tile) * model_.weights[id].line_bytes();
    }
  }
  const double speed = static_cast<double>(bytes) / stopwatch.seconds();
  forget_prefetches();
  return speed;
}

}  // namespace snug
