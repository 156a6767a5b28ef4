// How jobs are admitted, and passes made up, when only the total time matters.

#include <algorithm>
#include <utility>

#include "engine/scheduling/scheduler.h"

namespace snug {
namespace {

// Prefixes nest, so a job may wait for several others in turn. But some turn out not to be reusable, and all
// their jobs would then start one after another.
constexpr uint32_t kMostAwaited = 4;

// In whole pages.
size_t shared_tokens(const Entry& entry, const Entry& other) {
  const JobOrder& own = entry.job->order();
  const JobOrder& theirs = other.job->order();
  if (own.decoder_start || own.cache_salt != theirs.cache_salt || own.adapter != theirs.adapter) return 0;
  const std::span<const TokenId> reusable = entry.reusable();
  size_t count = std::ranges::mismatch(reusable, other.known()).in1 - reusable.begin();
  const auto is_same = [](const PromptImage& one, const PromptImage& another) {
    return one.image->digest == another.image->digest;
  };
  const auto differing = std::ranges::mismatch(own.images, theirs.images, is_same).in1;
  if (differing != own.images.end()) count = std::min<size_t>(count, differing->first_token);
  return round_down(count, kPageTokens);
}

}  // namespace

size_t Roster::awaited_tokens(Entry& entry) const {
  for (const Entry& other : running_) {
    if (other.unseen() <= 1) continue;
    const size_t shared = shared_tokens(entry, other);
    if (shared <= other.sequence().tokens().size()) continue;
    if (std::exchange(entry.awaited, other.job.get()) != other.job.get()) ++entry.awaited_count;
    return entry.awaited_count <= kMostAwaited ? shared : 0;
  }
  return 0;
}

size_t Roster::expected_tokens(const Job& job) const {
  const size_t usual = std::max<size_t>(static_cast<size_t>(usual_answer_tokens_), job.made() + kPageTokens);
  return std::min<size_t>(job.order().most_new_tokens, usual);
}

size_t Roster::answer_pages(const Entry& entry) const {
  const Job& job = *entry.job;
  return ceil_div(job.answer_start() + expected_tokens(job), kPageTokens) -
         ceil_div(job.known().size(), kPageTokens);
}

// A long answer holds its pages for longer, so it counts for more.
void Roster::learn_answer_length(const Job& job) {
  const double tokens = job.made();
  usual_answer_tokens_ += (tokens - usual_answer_tokens_) * tokens / (tokens + 8 * usual_answer_tokens_);
}

void Roster::admit_in_order() {
  size_t promised_slots = 0;  // To those that wait for a prefix, which later jobs pass.
  size_t promised_pages = 0;
  for (const Entry& entry : running_) promised_pages += answer_pages(entry);
  for (auto next = waiting_.begin(); next != waiting_.end() && spare_slots_.size() > promised_slots;) {
    const auto entry = next++;
    if (entry->search && (entry->search->slots > 0 || entry->is_parked())) continue;
    if (spare_slots_.size() < slots_to_start(*entry) || !fits_encoder_pass(*entry)) break;
    const size_t awaited = entry->search ? 0 : awaited_tokens(*entry);
    promised_pages += answer_pages(*entry);
    if (awaited > 0) {
      ++promised_slots;
      promised_pages += ceil_div(entry->known().size() - awaited, kPageTokens);
      continue;
    }
    kept_pages_ = promised_pages;
    const bool has_started = start(entry);
    kept_pages_ = 0;
    if (!has_started) break;
    if (!entry->search) continue;
    admit_beams();
    return admit_in_order();  // Its beams have left the queue too.
  }
}

// Not on a GPU, where ggml rounds by the size of the pass, which must therefore not depend on a clock.
void Scheduler::prepare_to_pace() {
  constexpr double kProbeSeconds = 0.1;
  roster_.favour_throughput();
  const ModelPlan& plan = runner_.plan();
  if (plan.streamed_bytes_per_pass == 0 || plan.gpu.is_used()) return;
  const auto bytes = static_cast<double>(plan.streamed_bytes_per_pass + plan.uncached_expert_bytes);
  const double bytes_per_second = runner_.weights().measure_disk_bytes_per_second(kProbeSeconds);
  if (bytes_per_second > 0) disk_seconds_ = bytes / bytes_per_second;
}

void Scheduler::note_pass(size_t rows, double seconds) {
  if (disk_seconds_ == 0) return;
  rows_per_second_ = std::max(rows_per_second_, static_cast<double>(rows) / seconds);
}

// Jobs that start together also end together, and between their prompts come passes with too few rows to
// hide the disk. So while more are waiting, prompts are spread out: a pass takes enough to outlast its reads,
// and to replace the jobs as fast as they end.
size_t Scheduler::paced_rows(size_t answer_rows) const {
  constexpr double kMargin = 1.25;
  if (disk_seconds_ == 0 || roster_.waiting_count() == 0) return SIZE_MAX;
  double steady_rows = 1;
  for (const Entry& entry : running_) {
    const Job& job = *entry.job;
    steady_rows +=
        static_cast<double>(job.answer_start() - std::min<size_t>(job.answer_start(), job.cached_tokens)) /
        static_cast<double>(std::max<size_t>(1, roster_.expected_tokens(job)));
  }
  const double hidden_rows = kMargin * disk_seconds_ * rows_per_second_ - static_cast<double>(answer_rows);
  return static_cast<size_t>(std::max(steady_rows, hidden_rows));
}

}  // namespace snug
