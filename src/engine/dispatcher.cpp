#include "engine/dispatcher.h"

#include "backend/cpu/linear.h"
#include "base/error.h"
#include "engine/gpu_chain.h"

namespace snug {

Dispatcher::Dispatcher(const ModelDescription& model, const ModelPlan& plan, Backend& host,
                       HostValues& values, std::span<gpu::Accelerator* const> gpus, WeightSource& weights)
    : model_(model),
      plan_(plan),
      host_(host),
      values_(values),
      gpus_(gpus),
      used_{&host},
      weights_(weights),
      programs_(model, plan.gpu),
      last_stateful_(last_stateful_operation(model)) {
  for (gpu::Accelerator* const gpu : gpus) {
    if (gpu != nullptr) used_.push_back(gpu);
  }
  host.prepare(programs_);
  // A pass that reads the disk holds the host up, and may fail halfway.
  if (!plan.gpu.reads_disk())
    most_passes_ = can_run_ahead() ? 2 : chain_gpus(programs_.for_pass(Part::decoder, 1, 1), gpus);
  for (WeightId id = 0; id < model.weights.size(); ++id)
    streams_adapters_ =
        streams_adapters_ || (model.weights[id].adapter && !plan.placements[id].is_all_resident());
  for (auto* const list : {&adapters_, &narrow_adapters_, &last_adapters_})
    list->reserve(model.adapters.size());
}

bool Dispatcher::can_run_ahead(Part part) const {
  const std::vector<Run>& runs = programs_.for_pass(part, 1, 1).runs;
  return runs.size() == 1 && runs[0].site != kHost &&
         plan_.streamed_bytes_per_pass + plan_.table_bytes_on_disk + plan_.expert_bytes_on_disk == 0;
}

gpu::PageTraffic Dispatcher::page_traffic() const {
  gpu::PageTraffic all;
  for (const gpu::Accelerator* const gpu : gpus_) {
    if (gpu == nullptr) continue;
    all.in_bytes += gpu->page_traffic().in_bytes;
    all.out_bytes += gpu->page_traffic().out_bytes;
  }
  return all;
}

Backend* Dispatcher::run(const Pass& pass) {
  SNUG_CHECK(pass.rows <= plan_.pass_rows && pass.logit_rows <= plan_.logit_rows);
  SNUG_CHECK(pass.part != Part::draft || pass.logit_rows == pass.rows);
  const bool is_of_tower = pass.part == Part::encoder && model_.vision;
  const auto [first, end] = is_of_tower ? std::pair<size_t, size_t>(pass.tower_stage, pass.tower_stage + 1)
                                        : model_.stages_of(pass.part);
  const OperationId start{static_cast<uint32_t>(first), 0};
  const bool stops_early = pass.logit_rows == 0;
  const bool uses_disk = !can_run_ahead() || pass.part == Part::encoder;
  values_.begin_pass(pass.rows, pass.logit_rows);
  for (Backend* const backend : used_) backend->begin_pass(pass);
  // A draft prefetches nothing: the ring stays filled for the true pass that follows.
  if (uses_disk && pass.part != Part::draft) prefetch(start, end, stops_early);

  const Program& program = is_of_tower ? programs_.for_tower(first, pass.rows)
                                       : programs_.for_pass(pass.part, pass.rows, pass.logit_rows);
  for (const Run& run : program.runs) {
    if (values_.rows_at_start(run) == 0) break;
    (run.site == kHost ? host_ : *gpus_[run.site]).execute(run, values_);
    if (!run.operations.empty() && pauses_prefetching(run.operations.back()))
      prefetch({run.operations.back().stage, run.operations.back().step + 1}, end, stops_early);
    if (!run.narrows_in_ram) continue;
    for (const StageValue& value : run.narrowed) values_.move_logit_rows_first(value, pass.segments);
  }
  for (Backend* const backend : used_) backend->end_pass();

  // The disk starts on the next pass while the caller samples.
  if (uses_disk && pass.part == Part::decoder) prefetch(start, used_.size() > 1 ? end : first + 2, true);
  const Site last = program.runs.back().site;
  return last == kHost ? nullptr : gpus_[last];
}

void Dispatcher::prefetch(OperationId first, size_t end_stage, bool stops_early) {
  for (OperationId id = first; id.stage < end_stage; id = {id.stage + 1, 0}) {
    const std::vector<Operation>& operations = model_.stage(id.stage).operations();
    for (; id.step < operations.size(); ++id.step) {
      if (stops_early && id == last_stateful_) return;
      const Operation::Action& action = operations[id.step].action;
      if (const auto* const linear = std::get_if<Linear>(&action))
        cpu::prefetch_matrix(model_, linear->weight, weights_);
      if (const auto* const by_head = std::get_if<LinearByHead>(&action))
        cpu::prefetch_matrix(model_, by_head->weight, weights_);
      if (const auto* const adapt = std::get_if<Adapt>(&action)) prefetch(*adapt, id > last_stateful_);
      if (pauses_prefetching(id)) return;
    }
  }
}

// Experts' reads are not known beforehand. A matrix that is multiplied by head comes twice, and the queue
// holds it only once.
bool Dispatcher::pauses_prefetching(OperationId id) const {
  const Operation::Action& action = model_.stage(id.stage).operations()[id.step].action;
  if (const auto* const by_head = std::get_if<LinearByHead>(&action))
    return !plan_.placements[by_head->weight].is_all_resident();
  return plan_.expert_bytes_on_disk > 0 && std::holds_alternative<MixtureOfExperts>(action);
}

}  // namespace snug
