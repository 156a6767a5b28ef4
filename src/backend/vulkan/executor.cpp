// Where things lie on a GPU, and the course of a pass.

#include "backend/vulkan/executor.h"

#include <cstring>

#include "base/error.h"
#include "graph/image_geometry.h"

namespace snug::gpu {

ggml_type type_of(ggml_costs::Form form) { return static_cast<ggml_type>(*ggml_type_of(*form)); }

Executor::Executor(ggml_backend_dev_t device, FoundGpu gpu, const ModelDescription& model, GpuPlan plan,
                   Site site)
    : device_(device),
      gpu_(std::move(gpu)),
      model_(model),
      plan_(std::move(plan)),
      site_(site),
      trust_(ggml_costs::Table::of(plan_).trust()),
      cells_(ggml_costs::lay_out_cells(model, plan_.workload, plan_.pass_rows)),
      scratch_(ggml_costs::scratch_for(model, cells_, ggml_costs::Table::of(plan_).pass_of(plan_))),
      memory_(device, plan_.staging_bytes),
      tape_(device, memory_),
      weights_(model.weights.size()) {
  for (size_t index = 0; index < model.stage_count(); ++index) {
    layouts_.push_back(lay_out_scratch(model.stage(index)));
    tensors_.resize(std::max(tensors_.size(), model.stage(index).value_count()));
  }
  lay_out_weights();
  lay_out_scratch_and_state();
  const GpuShare& share = plan_.gpus[site_];
  SNUG_CHECK(memory_.reserved_bytes() == share.weight_bytes + share.state_bytes + share.scratch_bytes);
}

void Executor::lay_out_weights() {
  using Use = Memory::Use;
  std::vector<uint64_t> bytes = plan_.costs->bytes_by_weight(model_);
  for_each_action<LinearByHead>(model_, [&](const LinearByHead& action, const Operation& /*operation*/) {
    if (plan_.site_of(action.weight) != site_) return;
    bytes[action.weight] = 0;
    by_head_[{action.weight, action.first_row}] = {
        action,
        memory_.reserve(Use::weights, ggml_costs::by_head_bytes(model_.weights[action.weight], action))};
  });
  for (WeightId id = 0; id < model_.weights.size(); ++id) {
    const Weight& weight = model_.weights[id];
    const ggml_costs::Form form = ggml_costs::form_of(weight, trust_);
    if (has_slice_of(id))
      weights_[id].address =
          memory_.reserve(Use::weights, ggml_costs::matrix_bytes(form, outputs_of(id).count, weight.inputs));
    if (plan_.site_of(id) != site_) continue;
    weights_[id].address = memory_.reserve(Use::weights, bytes[id]);
    if (ggml_costs::may_be_permuted(weight, form))
      weights_[id].order =
          weights_[id].address + ggml_costs::matrix_bytes(form, weight.outputs, weight.inputs);
  }
  for (const Mixture& mixture : model_.mixtures) {
    if (plan_.site_of(mixture) != site_) continue;
    for (const auto matrix : ggml_costs::kExpertMatrices) {
      const Weight& first = model_.weights[mixture.experts[0].*matrix];
      const uint64_t step_bytes =
          first.outputs * ggml_costs::row_bytes(ggml_costs::form_of(first, trust_), first.inputs);
      for (size_t index = 1; index < mixture.experts.size(); ++index)
        weights_[mixture.experts[index].*matrix].address =
            weights_[mixture.experts[index - 1].*matrix].address + step_bytes;
    }
  }
}

void Executor::lay_out_scratch_and_state() {
  using Use = Memory::Use;
  const auto scratch = [&](uint64_t bytes) { return memory_.reserve(Use::scratch, bytes); };
  const uint64_t rows = plan_.pass_rows;
  values_ = scratch(scratch_.value_bytes);
  temporaries_ = scratch(scratch_.temporary_bytes);
  if (plan_.stream_site == site_) stream_buffer_ = scratch(plan_.stream_buffer_bytes);
  for (Address& numbers : std::span(row_numbers_).first(ggml_costs::row_number_lists(model_)))
    numbers = scratch(rows * sizeof(int32_t));
  for (const Rope& rope : model_.ropes) {
    rope_divisors_.push_back({scratch(rope.frequencies.size() * sizeof(float)),
                              scratch(rope.long_frequencies.size() * sizeof(float))});
    for (Address& divisors : rope_divisors_.back().by_axis)
      divisors = scratch(rope.axes.size() * sizeof(float));
  }
  for (const PositionBias& bias : model_.position_biases)
    bias_tables_.push_back(scratch(bias.table ? model_.weights[*bias.table].inputs * sizeof(float) : 0));

  for (uint32_t kind = 0; kind < model_.states.size(); ++kind) {
    const ggml_costs::Cells& cells = cells_[kind];
    Cache& cache = caches_.emplace_back();
    cache.row_cells = scratch(rows * sizeof(int64_t));
    cache.zero_page = scratch(cells.recurrent_page_bytes);
    cache.mask = scratch(cells.mask_bytes(rows));
    cache.buckets = scratch(cells.has_bias_table ? rows * cells.count * sizeof(int32_t) : 0);
    for (uint32_t layer = 0; layer < model_.states[kind].layer_count; ++layer) {
      const uint64_t bytes = plan_.site_of(StateSlot{kind, layer}) == site_ ? cells.array_bytes : 0;
      cache.keys.push_back(memory_.reserve(Use::state, bytes));
      cache.values.push_back(memory_.reserve(Use::state, cells.array_count > 1 ? bytes : 0));
      if (cells.patch_bytes > 0 && bytes > 0) cache.patches = memory_.reserve(Use::state, cells.patch_bytes);
    }
  }
}

bool Executor::has_slice_of(WeightId weight) const {
  return weight == plan_.sliced_head && plan_.gpus[site_].head_rows > 0;
}

cpu::Range Executor::outputs_of(WeightId matrix) const {
  const GpuShare& share = plan_.gpus[site_];
  return has_slice_of(matrix) ? cpu::Range{share.first_head_row, share.head_rows}
                              : cpu::Range{0, model_.weights[matrix].outputs};
}

void Executor::begin_pass(const Pass& pass) {
  leave_stage();
  tape_.rewind();
  std::ranges::fill(tensors_, nullptr);
  std::ranges::fill(has_row_numbers_, false);
  for (Cache& cache : caches_) cache.has_row_cells = cache.has_mask = false;
  part_ = pass.part;
  segments_ = pass.segments;
  row_count_ = pass.rows;
  features_ = pass.features;
  has_image_rows_ = part_ == Part::encoder && model_.vision;
  for_each_image_run(segments_, row_count_,
                     [&](size_t /*row*/, size_t /*token*/, size_t /*count*/) { has_image_rows_ = true; });
}

bool Executor::is_sliced_head(const Operation& operation) const {
  const auto* const linear = std::get_if<Linear>(&operation.action);
  return linear != nullptr && has_slice_of(linear->weight);
}

void Executor::execute(const Run& run, const HostValues& ram) {
  interpret(model_, part_, run, ram);
  if (run.operations.empty()) return;
  // The processor makes its own logits meanwhile.
  const auto [stage, step] = run.operations.back();
  if (is_sliced_head(model_.stage(stage).operations()[step])) submit();
}

void Executor::begin_stage(uint32_t stage, uint32_t room_rows) {
  stage_ = stage;
  row_room_ = ggml_costs::row_room(room_rows);
  // Only what carry() left lives on.
  std::fill(tensors_.begin() + 1, tensors_.end(), nullptr);
}

void Executor::run(const Operation& operation) {
  make_room_on_tape();
  temporary_bytes_ = 0;
  std::visit([&](const auto& action) { run(action, operation); }, operation.action);
}

void Executor::put(Value value, const Rows& from) {
  // An operation that is still to run may be using this room.
  finish();
  const size_t row_bytes = value.width * sizeof(float);
  memory_.write_rows(address_of(value), from.count, row_bytes,
                     [&](size_t row, std::byte* to) { std::memcpy(to, from[row], row_bytes); });
}

void Executor::get(Value value, const Rows& to) {
  finish();
  size_t first_column = 0;
  if (value.id > 0 && is_sliced_head(model_.stage(stage_).operations()[value.id - 1])) {
    first_column = plan_.gpus[site_].first_head_row;
    value.width = plan_.gpus[site_].head_rows;
  }
  const size_t row_bytes = value.width * sizeof(float);
  const size_t most_rows = memory_.staging().size() / row_bytes;
  for (size_t first = 0; first < to.count; first += most_rows) {
    const size_t count = std::min(most_rows, to.count - first);
    memory_.read_staged(address_of(value) + first * row_bytes, count * row_bytes);
    for (size_t row = 0; row < count; ++row)
      std::memcpy(to[first + row] + first_column, &memory_.staging()[row * row_bytes], row_bytes);
  }
}

void Executor::carry(Value result) {
  make_room_on_tape();
  temporary_bytes_ = 0;
  ggml_tensor* tensor = tensor_of(result);
  const uint64_t offset = layouts_[stage_].offsets[result.id];
  if (offset > 0 && offset < result.width)
    tensor = tape_.record(ggml_cont(tape_.context(), tensor), take_temporary(ggml_nbytes(tensor)));
  tensors_[0] = offset > 0 ? tape_.record(ggml_cont(tape_.context(), tensor), values_) : tensor;
}

void Executor::set_rows(uint32_t rows) {
  if (rows != row_count_) submit();
  row_count_ = rows;
}

Address Executor::address_of(Value value) const {
  return values_ + layouts_[stage_].offsets[value.id] * row_room_ * sizeof(float);
}

ggml_tensor* Executor::tensor_of(Value value) {
  ggml_tensor*& tensor = tensors_[value.id];
  if (tensor == nullptr) tensor = tape_.at(address_of(value), GGML_TYPE_F32, value.width, row_count_);
  return tensor;
}

ggml_tensor* Executor::vector_of(WeightId weight) {
  return tape_.at(weights_[weight].address, GGML_TYPE_F32, model_.weights[weight].inputs);
}

ggml_tensor* Executor::selected(ggml_tensor* x, Select columns) {
  return ggml_cont(tape_.context(),
                   ggml_view_3d(tape_.context(), x, columns.count, x->ne[0] / columns.period, ggml_nrows(x),
                                columns.period * sizeof(float), x->nb[1], columns.first * sizeof(float)));
}

void Executor::define(Value value, ggml_tensor* operation) {
  tape_.record(operation, address_of(value));
  const auto rows = static_cast<int64_t>(row_count_);
  const bool is_flat = operation->ne[0] == value.width && operation->ne[1] == rows;
  tensors_[value.id] = is_flat ? operation : ggml_reshape_2d(tape_.context(), operation, value.width, rows);
}

Address Executor::take_temporary(uint64_t bytes) {
  const Address address = temporaries_ + temporary_bytes_;
  temporary_bytes_ += ggml_costs::aligned(bytes);
  SNUG_CHECK(temporary_bytes_ <= scratch_.temporary_bytes);
  return address;
}

void Executor::submit() {
  // A back end that fuses two steps skips writing what passes between them, unless that is an output.
  for (ggml_tensor*& tensor : tensors_) {
    if (tensor != nullptr) ggml_set_output(tensor->view_src != nullptr ? tensor->view_src : tensor);
    tensor = nullptr;
  }
  try {
    tape_.submit();
  } catch (const std::runtime_error& error) {
    fail("{} failed: {}. Try again, or pass --device cpu.", gpu_.name, error.what());
  }
}

void Executor::finish() {
  submit();
  tape_.wait();
}

void Executor::make_room_on_tape() {
  if (!tape_.is_nearly_full()) return;
  submit();
  tape_.rewind();
}

}  // namespace snug::gpu
