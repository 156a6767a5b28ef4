#include "explain/calibration.h"

#include <algorithm>
#include <cmath>

#include "explain/usual_share.h"

namespace snug::explain {
namespace {

using advise::DeviceUse;
using advise::Estimate;
using advise::Verdict;

// Without a figure to go by, a plan is stretched by at most this share of the GPU to fail as the run did.
constexpr double kMostUnexplainedShare = 0.25;
constexpr double kLeastReliefBytes = 0.5 * kGiBs;

// Of the GPU that has least. It may be negative.
double free_bytes(const Estimate& estimate) {
  double least = INFINITY;
  for (const DeviceUse& device : estimate.devices) {
    if (device.kind == DeviceUse::Kind::gpu && device.weights_bytes > 0)
      least = std::min(least,
                       static_cast<double>(device.capacity_bytes) - static_cast<double>(device.used_bytes()));
  }
  return least;
}

class Calibration {
 public:
  Calibration(advise::Setup setup, const Inquiry& inquiry, advise::Advisor& advisor)
      : setup_(std::move(setup)),
        crash_(inquiry.crash),
        cause_(inquiry.findings[0].cause),
        advisor_(advisor),
        plain_(advisor.estimate(setup_)) {}

  std::optional<advise::Setup> run() {
    if (plain_.devices[0].kind != DeviceUse::Kind::gpu) return setup_;
    capacity_bytes_ = static_cast<double>(plain_.devices[0].capacity_bytes);
    if (!agrees_on_cache_size()) return std::nullopt;
    const Figure weights = crash_.figure(Sign::weights_size);
    const auto planned_bytes = static_cast<double>(plain_.devices[0].weights_bytes);
    if (weights && (weights.value < 0.75 * planned_bytes || weights.value > capacity_bytes_))
      return std::nullopt;
    if (plain_.cache_room_bytes && match_cache_room()) {
      // More room than the logged weights would leave means that the GPU is not the one that was named.
      if (weights && static_cast<double>(setup_.extra_bytes) < weights.value - planned_bytes - 2 * kGiBs)
        return std::nullopt;
      return setup_;
    }
    allow_for_known_bytes();
    if (!is_shortage() || fails(advisor_.estimate(setup_))) return setup_;
    const std::optional<int64_t> needed = least_extra_bytes(fails);
    if (!needed ||
        static_cast<double>(*needed - setup_.extra_bytes) > kMostUnexplainedShare * capacity_bytes_)
      return std::nullopt;
    setup_.extra_bytes = *needed;
    return setup_;
  }

 private:
  // The other causes are mended by a particular setting, which mends_of() asks for.
  [[nodiscard]] bool is_shortage() const {
    if (setup_.training.method || crash_.runs_ggml()) return true;
    // A device map moves weights to RAM instead of failing, so more memory in use would not show in its plan.
    if (!crash_.has_pool()) return false;
    return cause_ == Cause::weights_too_big || cause_ == Cause::single_gpu_used ||
           cause_ == Cause::fp32_default_dtype || cause_ == Cause::kv_cache_too_small ||
           cause_ == Cause::memory_fraction_too_low || cause_ == Cause::uneven_gpus;
  }

  static bool fails(const Estimate& estimate) { return estimate.verdict == Verdict::does_not_fit; }

  // A token that takes more of the cache in the log than in the plan means another model, or other settings.
  [[nodiscard]] bool agrees_on_cache_size() const {
    if (!crash_.failed_by(Sign::cache_short_of_bytes) || !setup_.options.context_tokens) return true;
    const DeviceUse& gpu = plain_.devices[0];
    return crash_.failure->numbers[0] <=
           1.1 * static_cast<double>(gpu.kv_cache_bytes - gpu.spare_kv_bytes) + 0.01 * kGiBs;
  }

  // The least, in whole MiB, with which `holds` does. It must go on holding with any more.
  template <typename Predicate>
  std::optional<int64_t> least_extra_bytes(const Predicate& holds) {
    advise::Setup trial = setup_;
    const auto holds_at = [&](int64_t mib) {
      trial.extra_bytes = mib * static_cast<int64_t>(kMiB);
      return holds(advisor_.estimate(trial));
    };
    auto high = static_cast<int64_t>(capacity_bytes_ / kMiBs);
    int64_t low = -high;
    if (!holds_at(high) || holds_at(low)) return std::nullopt;
    while (high - low > 1) {
      const int64_t middle = low + (high - low) / 2;
      (holds_at(middle) ? high : low) = middle;
    }
    return high * static_cast<int64_t>(kMiB);
  }

  // A server says what it had left for its cache, in bytes or in tokens. The worse of them counts.
  bool match_cache_room() {
    std::optional<int64_t> extra_bytes;
    const Figure room = crash_.failed_by(Sign::cache_short_of_bytes) ? Figure(crash_.failure, 1)
                                                                     : crash_.figure(Sign::kv_size);
    if (room && room.value > 0)
      extra_bytes = least_extra_bytes(
          [&](const Estimate& estimate) { return estimate.cache_room_bytes <= room.value; });
    if (const double tokens = crash_.figure(Sign::fitting_context).value; tokens > 0)
      extra_bytes = std::max(extra_bytes, least_extra_bytes([&](const Estimate& estimate) {
                               return estimate.longest_context <= tokens;
                             }));
    const Figure pool = crash_.failed_by(Sign::cache_short_of_tokens) ? Figure(crash_.failure, 1)
                                                                      : crash_.figure(Sign::kv_tokens);
    if (pool.value > 0)
      extra_bytes = std::max(extra_bytes, least_extra_bytes([&](const Estimate& estimate) {
                               return static_cast<double>(estimate.kv_tokens) <= pool.value;
                             }));
    if (!extra_bytes) return false;
    setup_.extra_bytes = *extra_bytes;
    setup_.is_calibrated = true;
    return true;
  }

  // What the log shows beyond the plan: larger weights, and other processes.
  void allow_for_known_bytes() {
    double bytes = std::max(
        crash_.figure(Sign::weights_size).value - static_cast<double>(plain_.devices[0].weights_bytes), 0.0);
    if (cause_ != Cause::multiple_model_copies && crash_.message.others_bytes() >= kGiBs)
      bytes += crash_.message.others_bytes();
    if (const Figure free = crash_.figure(Sign::ggml_free); free && crash_.runs_ggml())
      bytes +=
          std::max(capacity_bytes_ - free.value - static_cast<double>(plain_.devices[0].overhead_bytes), 0.0);
    setup_.extra_bytes =
        static_cast<int64_t>(std::floor(std::min(bytes, capacity_bytes_) / (64 * kMiBs)) * 64 * kMiBs);
  }

  advise::Setup setup_;
  const Crash& crash_;
  Cause cause_;
  advise::Advisor& advisor_;
  Estimate plain_;
  double capacity_bytes_ = 0;
};

// The longest context that the log says would have started; 0 if it does not say.
double fitting_context(const Crash& crash) {
  return crash.failed_by(Sign::cache_short_of_tokens) ? crash.failure->numbers[1]
                                                      : crash.figure(Sign::fitting_context).value;
}

}  // namespace

std::optional<advise::Setup> calibrate(advise::Setup setup, const Inquiry& inquiry,
                                       advise::Advisor& advisor) {
  return Calibration(std::move(setup), inquiry, advisor).run();
}

advise::Advisor::Mends mends_of(const Inquiry& inquiry) {
  return [&crash = inquiry.crash, cause = inquiry.findings[0].cause](const Estimate& failed,
                                                                     const Estimate& changed) {
    const advise::Setup& before = failed.settings;
    const advise::Setup& after = changed.settings;
    const bool is_laid_out_anew =
        after.tp != before.tp || after.pp != before.pp || after.version != before.version;
    if (cause == Cause::tp_not_dividing_heads) return is_laid_out_anew;
    // What could not be split one way cannot be split that way over fewer GPUs either.
    if (cause == Cause::sharding_unsupported || (cause == Cause::mixed_devices && crash.has_pool()))
      return after.version != before.version ||
             (before.pp > 1U ? after.pp <= 1U : before.tp > 1U && after.tp == 1U);
    if (!crash.has_pool()) return true;
    if (crash.failed_by(Sign::startup_shortfall))
      return after.utilisation.value_or(1) * crash.failure->numbers[1] < crash.failure->numbers[0] * kGiBs;

    // No log shows that more than the usual share is free.
    const bool has_larger_share = after.utilisation > before.utilisation && after.utilisation <= kUsualShare;
    const bool has_same_room = !is_laid_out_anew && !has_larger_share && after.quantise == before.quantise &&
                               after.kv_dtype == before.kv_dtype && after.dtype == before.dtype;
    if (const double tokens = fitting_context(crash);
        tokens > 0 && has_same_room && after.options.context_tokens > tokens)
      return false;

    // The pool takes what a setting saves inside the engine's share, so only memory outside it is relief.
    const double shortfall_bytes =
        std::max(crash.message.requested.value - crash.message.free.value, kLeastReliefBytes);
    const bool is_relieved = free_bytes(changed) >= free_bytes(failed) + shortfall_bytes;
    if (cause == Cause::cuda_graph_capture || cause == Cause::memory_fraction_too_high)
      return is_relieved || (cause == Cause::cuda_graph_capture && after.is_eager && !before.is_eager &&
                             after.utilisation <= before.utilisation);
    if (cause != Cause::batch_too_large || failed.verdict == Verdict::does_not_fit) return true;
    const bool is_smaller = crash.phase == Phase::sampler || crash.near(Sign::sampler_oom) != nullptr
                                ? after.max_sequences < before.max_sequences
                                : after.batch_tokens < before.batch_tokens;
    return after.utilisation <= before.utilisation &&
           (is_smaller || (is_relieved && crash.phase >= Phase::cache));
  };
}

}  // namespace snug::explain
