#include "engine/dispatcher.h"

#include "backend/cpu/linear.h"
#include "base/error.h"

namespace snug {

Dispatcher::Dispatcher(const ModelDescription& model, const ModelPlan& plan, cpu::Executor& host,
                       std::span<gpu::Accelerator* const> gpus, WeightSource& weights)
    : model_(model),
      plan_(plan),
      host_(host),
      gpus_(gpus),
      weights_(weights),
      plain_route_(make_route(model, plan.gpu, false)),
      streaming_route_(make_route(model, plan.gpu, true)) {
  for (gpu::Accelerator* const gpu : gpus) {
    if (gpu != nullptr) used_gpus_.push_back(gpu);
  }
  for (size_t index = 0; index < model.stage_count(); ++index) {
    const Graph& stage = model.stage(index);
    layouts_.push_back(lay_out_scratch(stage));
    values_.resize(std::max(values_.size(), stage.value_count()));
    for (const Operation& operation : stage.operations()) {
      const bool is_stateful = std::holds_alternative<Attend>(operation.action) ||
                               std::holds_alternative<DeltaRule>(operation.action);
      if (is_stateful && index < model.first_draft_stage()) last_stateful_ = &operation;
    }
  }
  SNUG_CHECK(last_stateful_ != nullptr);
}

Logits Dispatcher::forward(std::span<const Segment> segments) {
  const auto [first, end] = model_.stages_of(Part::decoder);
  begin_pass(segments);
  prefetch(first, 0, end, logit_count_ == 0 ? last_stateful_ : nullptr);
  run_stages(first, end);
  // The disk starts on the next pass while the GPUs work and the caller samples.
  const bool has_gpus = !used_gpus_.empty();
  prefetch(first, 0, has_gpus ? end : first + 2, last_stateful_);
  return logit_count_ == 0 ? Logits{} : take_logits(model_.stages.back());
}

// It prefetches nothing: the ring stays filled for the true pass that follows.
Logits Dispatcher::draft(std::span<const Segment> segments) {
  const auto [first, end] = model_.stages_of(Part::draft);
  begin_pass(segments);
  SNUG_CHECK(first < end && row_count_ == segments.size() && logit_count_ == row_count_);
  run_stages(first, end);
  return take_logits(model_.draft_stages.back());
}

Logits Dispatcher::take_logits(const Graph& head) {
  const Value logits = head.result();
  bring(logits, kHost);
  const Rows rows = host_.rows_of(logits);
  return {rows.data, rows.stride, model_.vocabulary_size};
}

void Dispatcher::encode(std::span<const Segment> segments) {
  begin_pass(segments);
  prefetch(0, 0, model_.encoder_stages.size(), nullptr);
  run_stages(0, model_.encoder_stages.size());
}

void Dispatcher::begin_pass(std::span<const Segment> segments) {
  row_count_ = logit_count_ = 0;
  for (const Segment& segment : segments) {
    SNUG_CHECK(segment.logit_rows <= segment.tokens.size());
    row_count_ += segment.tokens.size();
    logit_count_ += segment.logit_rows;
  }
  SNUG_CHECK(row_count_ <= plan_.pass_rows && logit_count_ <= plan_.logit_rows);
  host_.begin_pass(segments);
  for (gpu::Accelerator* const gpu : used_gpus_) gpu->begin_pass(segments);
}

void Dispatcher::prefetch(size_t first_stage, size_t first_step, size_t end_stage, const Operation* last) {
  for (size_t index = first_stage; index < end_stage; ++index) {
    for (const Operation& operation :
         std::span(model_.stage(index).operations()).subspan(index == first_stage ? first_step : 0)) {
      if (&operation == last) return;
      if (const auto* const linear = std::get_if<Linear>(&operation.action))
        cpu::prefetch_matrix(model_, linear->weight, weights_);
      if (const auto* const by_head = std::get_if<LinearByHead>(&operation.action))
        cpu::prefetch_matrix(model_, by_head->weight, weights_);
      if (pauses_prefetching(operation)) return;
    }
  }
}

// Experts' reads are not known beforehand. A matrix that is multiplied by head comes twice, and the queue
// holds it only once.
bool Dispatcher::pauses_prefetching(const Operation& operation) const {
  if (const auto* const by_head = std::get_if<LinearByHead>(&operation.action))
    return !plan_.placements[by_head->weight].is_all_resident();
  return plan_.expert_bytes_on_disk > 0 && std::holds_alternative<MixtureOfExperts>(operation.action);
}

void Dispatcher::run_stages(size_t first, size_t end) {
  for (size_t index = first; index < end && row_count_ > 0; ++index) {
    if (index > first) carry(model_.stage(index - 1).result());
    host_.begin_stage(layouts_[index]);
    for (gpu::Accelerator* const gpu : used_gpus_) gpu->begin_stage(index);
    const std::vector<Operation>& operations = model_.stage(index).operations();
    for (size_t step = 0; step < operations.size() && row_count_ > 0; ++step) {
      const Route& route = row_count_ >= plan_.gpu.stream_from_rows ? streaming_route_ : plain_route_;
      run(operations[step], route[index][step]);
      if (pauses_prefetching(operations[step]))
        prefetch(index, step + 1, end, logit_count_ == 0 ? last_stateful_ : nullptr);
      if (&operations[step] == last_stateful_ && logit_count_ < row_count_) keep_logit_rows(index, step);
    }
  }
  for (gpu::Accelerator* const gpu : used_gpus_) gpu->end_pass();
}

void Dispatcher::run(const Operation& operation, Site site) {
  for (const Value& input : operation.inputs) bring(input, site);
  const auto* const linear = std::get_if<Linear>(&operation.action);
  if (linear != nullptr && linear->weight == plan_.gpu.sliced_head) {
    run_sliced_head(operation);
  } else if (site == kHost) {
    host_.run(operation);
  } else {
    gpus_[site]->run(operation);
  }
  values_[operation.output.id] = {.maker = site, .is_in_ram = site == kHost};
}

// The GPUs and the processor each make their own logits, at the same time.
void Dispatcher::run_sliced_head(const Operation& operation) {
  const std::vector<GpuShare>& shares = plan_.gpu.gpus;
  for (size_t site = 0; site < shares.size(); ++site) {
    if (shares[site].head_rows == 0) continue;
    bring(operation.inputs[0], static_cast<Site>(site));
    gpus_[site]->run(operation);
    gpus_[site]->submit();
  }
  host_.run(operation);
  for (size_t site = 0; site < shares.size(); ++site) {
    if (shares[site].head_rows == 0) continue;
    Rows slice = host_.rows_of(operation.output);
    slice.data += shares[site].first_head_row;
    gpus_[site]->get({operation.output.id, shares[site].head_rows}, slice);
  }
}

void Dispatcher::bring(Value value, Site site) {
  Whereabouts& where = values_[value.id];
  if (site != kHost && (site == where.maker || site == where.copy)) return;
  if (!where.is_in_ram) gpus_[where.maker]->get(value, host_.rows_of(value));
  where.is_in_ram = true;
  if (site == kHost) return;
  gpus_[site]->put(value, host_.rows_of(value));
  where.copy = site;
}

void Dispatcher::carry(Value result) {
  const Site maker = values_[result.id].maker;
  if (maker == kHost) {
    host_.carry(result);
  } else {
    gpus_[maker]->carry(result);
  }
  values_[0] = {.maker = maker, .is_in_ram = maker == kHost};
}

void Dispatcher::keep_logit_rows(size_t stage_index, size_t operation_index) {
  const Graph& stage = model_.stage(stage_index);
  const auto keep = [&](Value value) {
    if (layouts_[stage_index].last_use[value.id] <= operation_index && value.id != stage.result().id) return;
    bring(value, kHost);
    host_.move_logit_rows_first(value);
    values_[value.id] = {.is_in_ram = true};
  };
  if (logit_count_ > 0) {
    keep(stage.input());
    for (size_t step = 0; step <= operation_index; ++step) keep(stage.operations()[step].output);
  }
  row_count_ = logit_count_;
  host_.keep_first_rows(row_count_);
  for (gpu::Accelerator* const gpu : used_gpus_) gpu->keep_first_rows(row_count_);
}

}  // namespace snug
