#pragma once

#include "plan/speed.h"

namespace snug {

// About how long one pass takes, by its number of rows, reckoned from typical rates. It decides whether to
// speculate and, until passes have been timed, how far.
class PassCost {
 public:
  PassCost(double seconds, double row_seconds) : fixed_seconds_(seconds), gpu_row_seconds_(row_seconds) {}
  // `gpus` are those that the plan was made for, and bring their own bandwidth.
  PassCost(const ModelDescription& model, Part part, const ModelPlan& plan, const GpuRequest& gpus,
           uint32_t threads, const Bandwidths& bandwidths);

  [[nodiscard]] double seconds(size_t rows) const;

 private:
  struct Reading {
    double vram_seconds = 0;
    double ram_seconds = 0;
    double disk_seconds = 0;
    double link_seconds = 0;
  };

  double fixed_seconds_ = 0;
  double gpu_row_seconds_ = 0;
  double host_row_seconds_ = 0;
  Reading dense_;
  Reading experts_;           // Of them all.
  double expert_chance_ = 0;  // That a row uses any one.
  uint32_t send_from_rows_ = GpuPlan::kNever;
  double sending_seconds_ = 0;  // Of the host's matrices, to a GPU.
  double sent_row_seconds_ = 0;
};

}  // namespace snug
