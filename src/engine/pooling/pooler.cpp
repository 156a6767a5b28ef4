#include "engine/pooling/pooler.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace snug {
namespace {

using Mode = Pooling::Mode;

}  // namespace

uint64_t Pooler::bytes_for(const ModelDescription& model, uint32_t concurrency) {
  return HeadRunner::bytes_for(*model.pooling, concurrency) +
         uint64_t{concurrency} * model.pooling->widest * sizeof(float);
}

Pooler::Slot::Slot(Runner& runner, size_t pooled_width)
    : sequence(runner.new_sequence()), pooled(pooled_width) {}

Pooler::Pooler(Runner& runner, const cpu::Kernels& kernels)
    : runner_(runner),
      pooling_(*runner.model().pooling),
      hidden_width_(runner.model().stages.back().result().width),
      usual_rows_(runner.plan().workload.prompt_tokens),
      head_(runner.model(), runner.weights(), kernels, runner.plan().workload.concurrency) {
  while (slots_.size() < runner.plan().workload.concurrency)
    spare_.push_back(&slots_.emplace_back(runner, pooling_.modes.size() * hidden_width_));
  running_.reserve(slots_.size());
  steps_.reserve(slots_.size());
}

void Pooler::add_step(Slot& slot) {
  const size_t rows = pooling_.looks_both_ways ? slot.unseen() : std::min(slot.unseen(), usual_rows_ - rows_);
  steps_.push_back({.sequence = &slot.sequence,
                    .tokens = std::span(slot.input().tokens).subspan(slot.sequence.tokens().size(), rows),
                    .logit_rows = static_cast<uint32_t>(rows),
                    .second_text_start = slot.input().second_text_start});
  rows_ += rows;
}

bool Pooler::start_next(const std::shared_ptr<PoolingJob>& job) {
  const std::vector<TokenId>& tokens = job->inputs()[job->started].tokens;
  const size_t least_rows = pooling_.looks_both_ways ? tokens.size() : 1;
  if (spare_.empty() || (rows_ > 0 && rows_ + least_rows > usual_rows_)) return false;
  Slot& slot = *spare_.back();
  const bool has_pages = slot.sequence.restart_for_encoder(tokens.size());
  if (!pooling_.looks_both_ways) slot.sequence.aim_at(tokens.size());
  if (!has_pages || !slot.sequence.make_room(tokens.size())) {
    SNUG_CHECK(rows_ > 0);
    slot.sequence.clear();
    return false;
  }
  spare_.pop_back();
  running_.push_back(&slot);
  slot.job = job;
  slot.index = job->started++;
  slot.last_pooled = tokens.size() - 1;
  while (slot.last_pooled > 0 && tokens[slot.last_pooled] == pooling_.padding_token) --slot.last_pooled;
  std::ranges::fill(slot.pooled, 0);
  add_step(slot);
  return true;
}

void Pooler::fill_pass() {
  steps_.clear();
  rows_ = 0;
  for (Slot* const slot : running_) add_step(*slot);
  for (size_t passed_over = 0; passed_over < jobs_.size(); jobs_.splice(jobs_.end(), jobs_, jobs_.begin())) {
    const bool is_ready = jobs_.front()->can_start_next();
    if (is_ready && !start_next(jobs_.front())) return;
    passed_over = is_ready ? 0 : passed_over + 1;
  }
}

// In the order of the tokens, so that chunks do not change a sum.
void Pooler::take_row(Slot& slot, size_t position, std::span<const float> row) {
  if (slot.job->gives_tokens()) {
    std::ranges::copy(row, &slot.job->result(slot.index)[position * row.size()]);
    return;
  }
  const size_t first = slot.input().first_pooled;
  float* pooled = slot.pooled.data();
  for (const Mode mode : std::span(pooling_.modes).first(position < first ? 0 : pooling_.modes.size())) {
    if (mode == Mode::first || mode == Mode::last) {
      if (position == (mode == Mode::first ? first : slot.last_pooled)) std::ranges::copy(row, pooled);
    } else if (mode == Mode::max) {
      for (size_t i = 0; i < row.size(); ++i)
        pooled[i] = position == first ? row[i] : std::max(pooled[i], row[i]);
    } else {
      const float weight = mode == Mode::weighted_mean ? static_cast<float>(position + 1) : 1;
      for (size_t i = 0; i < row.size(); ++i) pooled[i] += weight * row[i];
    }
    pooled += row.size();
  }
}

void Pooler::write_pooled(const Slot& slot, float* to) const {
  const auto first = static_cast<double>(slot.input().first_pooled);
  const auto end = static_cast<double>(slot.input().tokens.size());
  const float* from = slot.pooled.data();
  for (const Mode mode : pooling_.modes) {
    const double divisor = mode == Mode::mean            ? end - first
                           : mode == Mode::sum_over_root ? std::sqrt(end - first)
                           : mode == Mode::weighted_mean ? (end - first) * (first + end + 1) / 2
                                                         : 1;
    for (size_t i = 0; i < hidden_width_; ++i) *to++ = *from++ / static_cast<float>(divisor);
  }
}

void Pooler::run_pass() {
  runner_.forward(steps_);
  const Rows hidden = runner_.outputs(rows_);
  size_t row = 0;
  size_t whole = 0;
  for (size_t index = 0; index < running_.size(); ++index) {
    Slot& slot = *running_[index];
    const size_t end = slot.sequence.tokens().size();
    for (size_t position = end - steps_[index].tokens.size(); position < end; ++position)
      take_row(slot, position, {hidden[row++], hidden.width});
    if (slot.unseen() == 0) write_pooled(slot, head_.row(whole++));
  }
  if (whole > 0) head_.run(whole, static_cast<uint32_t>(pooling_.modes.size()) * hidden_width_);
  for (size_t index = 0; index < whole; ++index) {
    PoolingJob& job = *running_[index]->job;
    const std::span<float> result = job.result(running_[index]->index);
    if (!job.gives_tokens()) std::copy_n(head_.row(index), result.size(), result.begin());
    if (!std::ranges::all_of(result, [](float x) { return std::isfinite(x); }))
      job.fail("the model's result is not a finite number. Its weights may be damaged; get them again.");
    if (!job.is_over()) job.finish_next();
  }
}

void Pooler::free_slots() {
  std::erase_if(running_, [&](Slot* slot) {
    if (!slot->job->is_over() && slot->unseen() > 0) return false;
    slot->sequence.clear();
    slot->job.reset();
    spare_.push_back(slot);
    return true;
  });
  std::erase_if(jobs_, [](const auto& job) { return job->is_over(); });
}

bool Pooler::step() {
  free_slots();
  fill_pass();
  if (steps_.empty()) return false;
  try {
    run_pass();
  } catch (const Error& error) {
    for (Slot* const slot : running_) slot->job->fail(error.what(), true);
  }
  free_slots();
  return true;
}

}  // namespace snug
