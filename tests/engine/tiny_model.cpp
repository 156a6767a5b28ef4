#include "engine/tiny_model.h"

#include <cmath>

#include "base/error.h"
#include "plan/residency.h"
#include "support/shapes.h"
#include "support/stored_numbers.h"

namespace snug {
namespace {

class MemoryFile final : public BlockSource {
 public:
  MemoryFile(TinyModel& model, size_t file) : model_(model), bytes_(model.files[file]) {}

  const std::byte* read(uint64_t offset_bytes, uint64_t bytes, std::span<std::byte> buffer) const override {
    SNUG_CHECK(reinterpret_cast<uintptr_t>(buffer.data()) % kBlockBytes == 0);
    SNUG_CHECK(buffer.size() >= buffer_bytes(bytes) && offset_bytes + bytes <= bytes_.size());
    // A tile that was still in use would now be NaN.
    std::memset(buffer.data(), 0xff, buffer_bytes(bytes));
    constexpr auto kRelaxed = std::memory_order_relaxed;  // So as to hide no race from ThreadSanitizer.
    const uint64_t number = model_.read_count.fetch_add(1, kRelaxed);
    model_.read_bytes.fetch_add(bytes, kRelaxed);
    if (number >= model_.first_failing_read.load(kRelaxed) &&
        number < model_.end_of_failing_reads.load(kRelaxed)) {
      fail("the disk let us down");
    }
    std::byte* const start = buffer.data() + offset_bytes % kBlockBytes;
    std::memcpy(start, &bytes_[offset_bytes], bytes);
    return start;
  }

 private:
  TinyModel& model_;
  const std::vector<std::byte>& bytes_;
};

void fill_at_random(const Weight& weight, std::byte* stored, Random& random) {
  if (weight.form == VectorForm::ones) return;
  if (weight.encoding->decode == nullptr || weight.stored_encoding().blocks != nullptr) {
    for (size_t i = 0; i < weight.stored_bytes(); ++i) stored[i] = static_cast<std::byte>(random.below(256));
    return;
  }
  float limit = weight.role == WeightRole::companion ? 0.05F : 1;
  if (weight.role == WeightRole::matrix) limit = 2 / std::sqrt(static_cast<float>(weight.inputs));
  for (size_t i = 0; i < size_t{weight.outputs} * weight.inputs; ++i) {
    store_number(*weight.encoding, random.within(limit), stored + weight.encoding->bytes_for(i));
  }
}

}  // namespace

TinyModel::TinyModel(std::string_view shape) : TinyModel(describe_shape(shape), shape.size()) {}

TinyModel::TinyModel(ModelDescription model, uint64_t seed) : description(std::move(model)) {
  Random random(seed);
  for (Weight& weight : description.weights) {
    weight.file = random.below(2);
    std::vector<std::byte>& file = files[weight.file];
    weight.offset_bytes = file.size() + random.below(8);
    file.resize(weight.offset_bytes + weight.stored_bytes());
    fill_at_random(weight, file.data() + weight.offset_bytes, random);
  }
  for (const Weight& weight : description.weights) {
    if (!weight.groups || !weight.groups->indices) continue;
    std::vector<uint32_t> groups = random.permutation(weight.inputs);
    for (uint32_t& group : groups) group /= weight.groups->size;
    const Weight& indices = description.weights[*weight.groups->indices];
    std::memcpy(&files[indices.file][indices.offset_bytes], groups.data(), indices.stored_bytes());
  }
}

WeightFiles TinyModel::open() {
  WeightFiles opened;
  for (const size_t file : {0, 1}) opened.push_back(std::make_unique<MemoryFile>(*this, file));
  return opened;
}

ModelPlan TinyModel::plan(uint32_t resident_percent, const Workload& workload, Packing packing) const {
  ModelPlan plan = make_plan({.models = {{&description, workload}}, .packing = packing}, kGiB)->models[0];
  const uint64_t wanted_bytes = Arena::block_bytes(plan.resident_bytes) * resident_percent / 100;
  plan.placements.clear();
  plan.slot_bytes = 0;
  const DistinctWeights weights(description);
  cut_into_tiles(weights, 1, plan);
  make_resident(weights, plan.arena_bytes() + wanted_bytes, plan);
  plan.placements = weights.spread(plan.placements);
  return plan;
}

std::vector<TokenId> TinyModel::random_tokens(size_t count, Random& random) const {
  std::vector<TokenId> tokens(count);
  for (TokenId& token : tokens) token = random.below(description.vocabulary_size);
  return tokens;
}

}  // namespace snug
