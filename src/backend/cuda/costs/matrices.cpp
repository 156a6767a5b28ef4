#include "backend/cuda/costs/matrices.h"

#include <algorithm>

#include "backend/cuda/costs/stacks.h"
#include "base/arithmetic.h"
#include "graph/shard.h"

namespace snug::cuda {
namespace {

// Queries, keys and values. More would need more scratch than they save.
constexpr size_t kMostBands = 3;
constexpr uint64_t kNestedLevels = 256;

// After the last of these, a pass goes on with only its logit rows.
bool reads_state(const Operation::Action& action) {
  return slot_of(action).has_value() && !is_any_of<KvWrite, Compress>(action);
}

class StageFuser {
 public:
  StageFuser(const ModelDescription& model, const Graph& stage, const std::vector<uint32_t>& weight_uses)
      : model_(model),
        operations_(stage.operations()),
        weight_uses_(weight_uses),
        value_uses_(stage.value_count()) {
    for (const Operation& operation : operations_) {
      for (const Value& input : operation.inputs) ++value_uses_[input.id];
    }
  }

  // A gated activation whose two inputs are all that some products make.
  [[nodiscard]] std::optional<FusedMatrix> gate_at(uint32_t step) const {
    const Operation& operation = operations_[step];
    if (!std::holds_alternative<Activate>(operation.action) || operation.inputs.size() != 2)
      return std::nullopt;
    FusedMatrix matrix{.gate_step = step};
    const Operation* products[2] = {};
    for (const uint32_t side : {0, 1}) {
      Value value = operation.inputs[side];
      if (value.id == 0 || value_uses_[value.id] != 1) return std::nullopt;
      const auto* const select = std::get_if<Select>(&maker(value).action);
      if (select != nullptr) value = maker(value).inputs[0];
      if (!is_fusable(value)) return std::nullopt;
      if (select != nullptr &&
          (value_uses_[value.id] != 2 || select->period != value.width || 2 * select->count != value.width))
        return std::nullopt;
      products[side] = &maker(value);
      matrix.bands.push_back(band_of(maker(value), 8 * side));
      if (select == nullptr) continue;
      matrix.bands.back().first_output = select->first;
      matrix.bands.back().outputs = select->count;
    }
    const bool are_halves = matrix.bands[0].outputs < products[0]->output.width ||
                            matrix.bands[1].outputs < products[1]->output.width;
    if (!are_alike(*products[0], *products[1]) || (are_halves && products[0] != products[1]))
      return std::nullopt;
    matrix.rows = static_cast<uint32_t>(2 * round_up(operation.output.width, 8));
    return matrix;
  }

  // That product, and those of the same input that follow it before any state is read and are not yet taken.
  [[nodiscard]] FusedMatrix stack_from(uint32_t step, const std::vector<uint32_t>& taken) const {
    const Operation& first = operations_[step];
    FusedMatrix matrix{.bands = {band_of(first, 0)}, .rows = first.output.width};
    for (++step; step < operations_.size() && !reads_state(operations_[step].action) &&
                 matrix.bands.size() < kMostBands;
         ++step) {
      const Operation& next = operations_[step];
      if (!is_fusable(first.output) || !is_fusable(next.output) || !are_alike(first, next) ||
          taken[weight_of(next)] != kNone)
        continue;
      matrix.bands.push_back(band_of(next, matrix.rows));
      matrix.rows += next.output.width;
    }
    return matrix;
  }

 private:
  [[nodiscard]] const Operation& maker(Value value) const { return operations_[value.id - 1]; }
  static WeightId weight_of(const Operation& product) { return std::get<Linear>(product.action).weight; }

  [[nodiscard]] bool is_fusable(Value value) const {
    return value.id > 0 && std::holds_alternative<Linear>(maker(value).action) &&
           weight_uses_[weight_of(maker(value))] == 1;
  }
  [[nodiscard]] bool are_alike(const Operation& first, const Operation& second) const {
    return first.inputs[0].id == second.inputs[0].id && can_fuse(model_, weight_of(first), weight_of(second));
  }
  [[nodiscard]] Band band_of(const Operation& product, uint32_t first_row) const {
    return {weight_of(product),
            std::get<Linear>(product.action).bias,
            outputs_held(model_, weight_of(product)).first,
            product.output.width,
            first_row,
            product.output.id};
  }

  const ModelDescription& model_;
  const std::vector<Operation>& operations_;
  const std::vector<uint32_t>& weight_uses_;
  std::vector<uint32_t> value_uses_;
};

}  // namespace

std::optional<Form> form_of(const Encoding& encoding) {
  if (&encoding == &kBf16) return Form::bf16;
  if (&encoding == &kF16) return Form::f16;
  return &encoding == &kF32 ? std::optional(Form::f32) : std::nullopt;
}

bool can_fuse(const ModelDescription& model, WeightId first, WeightId second) {
  const Weight& one = model.weights[first];
  const Weight& other = model.weights[second];
  const auto group_size = [](const Weight& weight) { return weight.groups ? weight.groups->size : 0; };
  return one.encoding == other.encoding && one.inputs == other.inputs &&
         group_size(one) == group_size(other) && coded_form_of(one) == coded_form_of(other);
}

Format input_format(Form form, bool has_bf16) {
  if (form == Form::f32) return Format::f16_pair;
  return has_bf16 && (form == Form::packed || form == Form::bf16) ? Format::bf16 : Format::f16;
}

Matrix tiles_of(const FusedMatrix& matrix, const Matrix& planes, uint32_t first_tile, uint32_t tiles) {
  const std::array<uint64_t, FusedMatrix::kBuffers> bytes = matrix.buffer_bytes();
  Matrix part = planes;
  const auto skip = [&]<typename Item>(Item*& plane, size_t buffer) {
    const uint64_t items = bytes[buffer] / planes.tiles * first_tile / sizeof(Item);
    plane += items;
  };
  skip(part.high, 0);
  skip(part.low, 1);
  skip(part.extra, 2);
  skip(part.tops, 3);
  if (!is_coded(matrix.form)) skip(part.fixes, 4);
  part.tiles = tiles;
  return part;
}

std::vector<WeightId> FusedMatrix::weights() const {
  std::vector<WeightId> ids;
  for (const Band& band : bands) {
    if (ids.empty() || ids.back() != band.weight) ids.push_back(band.weight);
  }
  return ids;
}

Matrix FusedMatrix::shape() const {
  const auto steps = static_cast<uint32_t>(ceil_div(inputs, kStepInputs));
  const auto slice_steps = static_cast<uint32_t>(round_up(ceil_div(steps, kMostSlices), 2));
  return {.tiles = static_cast<uint32_t>(ceil_div(rows, kTileRows)),
          .steps = steps,
          .slice_steps = slice_steps,
          .slices = static_cast<uint32_t>(ceil_div(steps, slice_steps)),
          .coding = coded.coding};
}

uint64_t FusedMatrix::plane_bytes() const {
  return uint64_t{shape().tiles} * shape().steps * 32 * sizeof(Vector);
}

std::array<uint64_t, FusedMatrix::kBuffers> FusedMatrix::buffer_bytes() const {
  const bool is_packed = form == Form::packed;
  const uint64_t row_words = uint64_t{shape().tiles} * kTileRows * sizeof(uint32_t);
  const bool has_bias = std::ranges::any_of(bands, [](const Band& band) { return band.bias.has_value(); });
  if (is_coded(form)) {
    const Coding& coding = coded.coding;
    const uint64_t all_rows = uint64_t{shape().tiles} * kTileRows;
    const uint64_t steps = shape().steps;
    return {
        all_rows * (coding.kind == Coding::Kind::blocks ? steps / 4 * coding.block_words * sizeof(uint32_t)
                                                        : steps * kStepInputs * coding.bits / 8),
        all_rows * coding.units.groups * coding.units.parts * sizeof(uint16_t),
        all_rows * coding.factors.groups * coding.factors.parts,
        row_words,
        table_words * sizeof(uint32_t) +
            (coded.has_lists ? bands.size() * steps * kStepInputs * sizeof(uint16_t) : 0),
        has_bias ? row_words : 0};
  }
  return {(form == Form::f32 ? 6 : 2) * plane_bytes(),
          plane_bytes(),
          is_packed ? 0 : plane_bytes(),
          row_words,
          is_packed ? uint64_t{shape().tiles} * shape().slices * kFixesPerSlice * sizeof(uint32_t) : 0,
          has_bias ? row_words : 0};
}

void Matrices::add(const ModelDescription& model, const Packable& packable, FusedMatrix matrix) {
  const Weight& first = model.weights[matrix.bands[0].weight];
  if (matrix.is_transposed) {
    matrix.inputs = matrix.bands[0].outputs;
    matrix.form = form_of(*first.encoding).value_or(Form::f32);
    return all.push_back(std::move(matrix));
  }
  matrix.inputs = first.inputs;
  if (const std::optional<CodedForm> coded = coded_form_of(first)) {
    matrix.coded = *coded;
    matrix.table_words =
        std::max<uint64_t>(table_words(*first.encoding), coded->has_lists ? kLevelWords : 0) +
        (coded->is_nested ? kNestedLevels : 0);
  }
  const bool is_reordered = matrix.coded.has_lists && first.groups->said_reordered;
  matrix.may_sort = matrix.may_sort && is_reordered && matrix.coded.form != Form::general &&
                    first.inputs % first.groups->size == 0 && first.inputs <= kMostListed;
  matrix.is_sorted = matrix.may_sort;
  matrix.form =
      form_of(*first.encoding).value_or(is_reordered && !matrix.may_sort ? Form::general : matrix.coded.form);
  // Packing needs a whole row at a time, to know its highest exponent.
  const bool can_pack = matrix.form == Form::bf16 && matrix.inputs % kStepInputs == 0 &&
                        matrix.shape().slice_steps <= kMostPackedSliceSteps &&
                        std::ranges::none_of(matrix.bands, [&](const Band& band) {
                          return model.weights[band.weight].input_major;
                        });
  if (can_pack && packable.any && !packable.except.contains(matrix.bands[0].weight))
    matrix.form = Form::packed;
  for (const Band& band : matrix.bands) by_weight[band.weight] = static_cast<uint32_t>(all.size());
  all.push_back(std::move(matrix));
}

Matrices::Matrices(const ModelDescription& model, const Packable& packable)
    : by_weight(model.weights.size(), kNone) {
  std::vector<uint32_t> uses(model.weights.size());
  // A draft from top bytes reads the decoder's matrices, fused as they are there.
  const size_t stage_count = model.drafts_from_top_bytes ? model.first_draft_stage() : model.stage_count();
  for (size_t index = 0; index < stage_count; ++index) {
    for (const Operation& operation : model.stage(index).operations()) {
      if (const auto* const linear = std::get_if<Linear>(&operation.action)) ++uses[linear->weight];
      if (const auto* const lookup = std::get_if<Lookup>(&operation.action)) ++uses[lookup->table];
    }
  }

  const auto add_dense = [&](FusedMatrix matrix) {
    matrix.may_sort = true;
    add(model, packable, std::move(matrix));
  };
  for (size_t index = 0; index < stage_count; ++index) {
    const std::vector<Operation>& operations = model.stage(index).operations();
    const StageFuser fuser(model, model.stage(index), uses);
    for (uint32_t step = 0; step < operations.size(); ++step) {
      if (std::optional<FusedMatrix> gated = fuser.gate_at(step)) add_dense(std::move(*gated));
    }
    for (uint32_t step = 0; step < operations.size(); ++step) {
      const auto* const linear = std::get_if<Linear>(&operations[step].action);
      if (linear != nullptr && by_weight[linear->weight] == kNone)
        add_dense(fuser.stack_from(step, by_weight));
    }
  }
  for (FusedMatrix& stack : make_stacks(model)) add(model, packable, std::move(stack));
  for (WeightId id = 0; id < model.weights.size(); ++id) {
    if (uses[id] == 0 || by_weight[id] != kNone) continue;
    const auto [first, rows] = outputs_held(model, id);
    add(model, packable, {.bands = {{.weight = id, .first_output = first, .outputs = rows}}, .rows = rows});
  }
}

}  // namespace snug::cuda
