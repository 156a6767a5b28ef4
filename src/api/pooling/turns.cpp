#include "api/pooling/turns.h"

#include <algorithm>

namespace snug {
namespace {

// How far one may get ahead. Each change of turn costs a wake-up and cold caches.
constexpr double kLeadSeconds = 0.01;

}  // namespace

void Turns::pass_to_least_served() {
  holder_ = busy_.empty() ? nullptr : *std::ranges::min_element(busy_, {}, &Taker::used_seconds_);
  has_changed_.notify_all();
}

void Turns::Taker::count_time() {
  used_seconds_ += since_counted_.seconds();
  since_counted_ = {};
}

void Turns::Taker::work() {
  if (turns_ == nullptr) return;
  std::unique_lock lock(turns_->mutex_);
  std::vector<Taker*>& busy = turns_->busy_;
  const auto least_seconds = [&] { return std::ranges::min(busy, {}, &Taker::used_seconds_)->used_seconds_; };
  if (turns_->holder_ == this) {
    count_time();
    if (used_seconds_ <= least_seconds() + kLeadSeconds) return;
    turns_->pass_to_least_served();
  } else {
    // Resting earns it no more than the next turn, and what it used while alone does not count.
    if (!busy.empty())
      used_seconds_ =
          std::clamp(used_seconds_, least_seconds() - kLeadSeconds, least_seconds() + kLeadSeconds);
    busy.push_back(this);
    if (turns_->holder_ == nullptr) turns_->holder_ = this;
  }
  turns_->has_changed_.wait(lock, [&] { return turns_->holder_ == this; });
  since_counted_ = {};
}

void Turns::Taker::rest() {
  if (turns_ == nullptr) return;
  const std::lock_guard lock(turns_->mutex_);
  if (turns_->holder_ != this) return;
  count_time();
  std::erase(turns_->busy_, this);
  turns_->pass_to_least_served();
}

}  // namespace snug
