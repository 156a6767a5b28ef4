#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "api/planning/budget.h"
#include "api/planning/sizing.h"
#include "backend/survey.h"

namespace snug {

// The RAM that a driver is allowed before it has been measured.
uint64_t driver_allowance_bytes(GpuApi api, size_t gpu_count);

// The GPUs that one model may use, and what has been learnt about them. Borrows its arguments.
class GpuSet {
 public:
  GpuSet(const ModelOptions& options, Reporter& reporter) : options_(options), reporter_(reporter) {}

  // Finds the GPUs and sets their budgets, once, under the first back end that can run the model, if one is
  // given. Warns of any that cannot be used.
  void open(const Budget& ram, const ModelDescription* model);
  [[nodiscard]] const GpuRequest& request() const { return request_; }

  // For when RAM is too short for the driver. Changes request(). False if it is too late, or the user
  // insists.
  bool give_up(const Budget& ram);

  // Makes the plan's buffers and rehearses, unless that has been done. False if request() has changed, and
  // the plan must be made again.
  [[nodiscard]] bool start(const ModelDescription& model, const GpuPlan& plan);
  // The same for a draft model, afterwards.
  [[nodiscard]] bool start_draft(const ModelDescription& draft, const GpuPlan& plan);
  // Changes request() too.
  void widen(const gpu::WiderThanPlanned& finding);
  void warn_of_unused(const GpuPlan& plan) const;

  // Of the back end in use.
  [[nodiscard]] gpu::Driver::Facts facts() const { return driver_->facts(); }
  // For any thread, once started.
  [[nodiscard]] bool has_failed() const;

  // By site, as are the request's.
  [[nodiscard]] const std::vector<gpu::FoundGpu>& found() const { return found_; }
  // The same; null for one that is not used.
  [[nodiscard]] std::span<gpu::Accelerator* const> accelerators() const { return borrowed_; }
  [[nodiscard]] std::span<gpu::Accelerator* const> draft_accelerators() const { return draft_borrowed_; }

 private:
  // Unless it `is_last`, nothing is refused.
  void open_with(const gpu::Driver& driver, const std::vector<PresentGpu>& present, const Budget& ram,
                 bool is_last);
  void add(const gpu::SurveyedGpu& gpu, std::optional<uint64_t> asked_bytes);
  [[nodiscard]] bool start_one(const ModelDescription& model, const GpuPlan& plan, Site site);
  // Otherwise it warns, and counts the excess in request().
  [[nodiscard]] bool keeps_budget(const GpuShare& share, Site site);
  void stop();
  // Adds to the driver's RAM what the process grows by meanwhile.
  template <typename Work>
  auto charged_to_driver(const Work& work);

  const ModelOptions& options_;
  Reporter& reporter_;
  bool is_open_ = false;
  const gpu::Driver* driver_ = nullptr;
  GpuRequest request_;
  std::vector<gpu::FoundGpu> found_;
  bool has_driver_ = false;  // In this process.
  bool is_driver_measured_ = false;
  uint64_t seen_driver_bytes_ = 0;

  std::optional<GpuPlan> started_;
  const ModelDescription* started_model_ = nullptr;
  std::vector<std::unique_ptr<gpu::Accelerator>> owned_;
  std::vector<gpu::Accelerator*> borrowed_;
  std::vector<gpu::Accelerator*> draft_borrowed_;
};

}  // namespace snug
