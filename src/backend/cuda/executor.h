#pragma once

#include <atomic>

#include "backend/cuda/courier.h"
#include "backend/cuda/script.h"
#include "backend/cuda/tuning.h"
#include "backend/driver.h"

namespace snug::cuda {

// One GPU's share of a model, on snug's own kernels. A run is one graph, unless weights must be brought to
// it. Two passes may be under way, and each has its own half of the pinned RAM. Borrows the model.
class Executor : public gpu::Accelerator {
 public:
  Executor(std::unique_ptr<Device> device, const Properties& properties, gpu::FoundGpu found,
           const ModelDescription& model, GpuPlan plan, Site site);

  void prepare(const Programs& programs) override;
  bool allocate() override;
  bool rehearse() override;
  void load(cpu::Device& host, WeightSource& weights, std::span<std::byte> gather,
            Reporter& reporter) override;
  uint64_t peak_bytes() override;
  double measure_pass_seconds(uint32_t rows) override;
  [[nodiscard]] gpu::PageTraffic page_traffic() const override { return home_->state.traffic(); }
  [[nodiscard]] bool has_failed() const override { return has_failed_; }

  void begin_pass(const Pass& pass) override;
  void execute(const Run& run, const HostValues& ram) override;
  Result result(PassId pass, uint32_t row, const Query& query) override;

 protected:
  // The graphs of one run, from the smallest passes up.
  struct SizedRecording {
    RowLimits most;
    Recording recording;
  };

  // Of one of the last two passes.
  struct Answers {
    PassId pass = 0;
    bool has_arrived = false;
    std::vector<bool> is_answered;  // By logit row.
  };

  // Turns a DeviceError into one for the user, and remembers it.
  template <typename Work>
  auto guarded(const Work& work);
  // The same, but false if the GPU is only out of memory.
  template <typename Work>
  bool fits(const Work& work);
  void guard(const std::function<void()>& work);  // As guarded(), for a subclass.

  // Among the lowered runs.
  [[nodiscard]] size_t number_of(const Run& run) const;
  void record();
  void send_inputs(const Pass& pass);
  void send_features(const Pass& pass);
  void replay(size_t run_number, const Pass& pass);
  void finish();
  Result late_result(uint32_t row, const Query& query);

  std::unique_ptr<Device> device_;
  Tuning tuning_;
  gpu::FoundGpu found_;
  const ModelDescription& model_;
  GpuPlan plan_;
  Site site_;
  std::optional<Residence> home_;
  std::optional<Courier> courier_;
  WeightSource* weights_ = nullptr;                      // From load() on.
  std::vector<std::vector<SizedRecording>> recordings_;  // By lowered run.
  const SampleStep* sampling_ = nullptr;                 // Null unless the logits end here.
  uint64_t peak_bytes_ = 0;
  std::string failure_;
  std::atomic<bool> has_failed_ = false;

  Pass pass_;
  uint32_t half_ = 0;  // That it uses.
  Answers answers_[2];
};

}  // namespace snug::cuda
