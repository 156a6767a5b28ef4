#include "backend/cuda/costs/lowering.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/costs/lowerer.h"
#include "backend/cuda/kernels/experts.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace snug::cuda {
namespace {

template <typename Action>
concept Lowerable = requires(Lowerer& lowerer, const Action& action) { lower(lowerer, action); };

}  // namespace

uint32_t RowLimits::of(const Buffer& buffer) const {
  const uint32_t copies = (buffer.is_narrow ? logit_rows : rows) * buffer.slots.copies;
  // Each member's slots start on a multiple of 8, and a product reads on past the last.
  return buffer.slots.members == 0 ? copies
                                   : copies + 7 * std::min(copies, buffer.slots.members) + kMostGroupRows;
}

void Lowerer::add(const Program& program, Site site, uint32_t tower_stage) {
  flow_.emplace(model, program, site);
  held_.assign(flow_->nodes.size(), {});
  for (id_ = 0; id_ < held_.size(); ++id_) {
    if (id_ == 0 || node().run != flow_->nodes[id_ - 1].run)
      result_.runs.push_back({program.part, node().run, tower_stage, id_ == 0});
    if (!held_[id_].is_made) lower_node();
  }
}

Lowered Lowerer::finish(RowLimits limits) && {
  std::vector<size_t> busy_until;
  std::vector<uint64_t>& sizes = result_.slot_bytes;
  for (size_t index = 0; index < lifetimes_.size(); ++index) {
    Buffer& buffer = result_.buffers[index];
    const uint64_t bytes = buffer.format == Format::floats
                               ? uint64_t{limits.of(buffer)} * buffer.width * sizeof(float)
                               : staged_plane_count(buffer.format) * staged_plane_halves(buffer, limits) * 2 +
                                     round_up(limits.of(buffer), kWideTokens) * sizeof(float);
    // Of the slots that are free, the smallest that holds it, or else the largest.
    const auto rank = [&](size_t slot) {
      return std::pair(bytes - std::min(bytes, sizes[slot]), sizes[slot]);
    };
    buffer.slot = static_cast<uint32_t>(sizes.size());
    for (uint32_t slot = 0; slot < sizes.size(); ++slot) {
      if (busy_until[slot] < lifetimes_[index].first &&
          (buffer.slot == sizes.size() || rank(slot) < rank(buffer.slot)))
        buffer.slot = slot;
    }
    sizes.resize(std::max<size_t>(sizes.size(), buffer.slot + 1));
    busy_until.resize(sizes.size());
    sizes[buffer.slot] = std::max(sizes[buffer.slot], bytes);
    busy_until[buffer.slot] = lifetimes_[index].last;
  }
  return std::move(result_);
}

Format Lowerer::wanted_format(Id value) const {
  std::optional<Format> wanted;
  for (const Id reader : flow_->nodes[value].readers) {
    const auto* const linear = action_at<Linear>(reader);
    if (linear == nullptr) return Format::floats;
    const Format format = format_for(matrices.all[matrices.by_weight[linear->weight]], has_bf16);
    if (wanted.value_or(format) != format) return Format::floats;
    wanted = format;
  }
  return wanted.value_or(Format::floats);
}

Format Lowerer::piecewise_format(Id value) const {
  return wanted_format(value) == Format::bf16 && flow_->nodes[value].width % kStepInputs == 0
             ? Format::bf16
             : Format::floats;
}

BufferId Lowerer::new_buffer(Format format, uint32_t width, Slots slots) {
  // All of a draft's rows are logit rows.
  result_.buffers.push_back({format, width, node().is_narrow || run().part == Part::draft, slots});
  lifetimes_.push_back({now_, now_});
  return static_cast<BufferId>(lifetimes_.size() - 1);
}

BufferId Lowerer::define(Id value, Format format) {
  const uint32_t width = flow_->nodes[value].width;
  const BufferId buffer = new_buffer(format, width);
  held_[value].is_made = true;
  if (format == Format::floats) {
    held_[value].floats = whole(buffer, width);
  } else {
    held_[value].staged[format] = buffer;
  }
  return buffer;
}

BufferId Lowerer::use(BufferId buffer) {
  lifetimes_[buffer].last = now_;
  return buffer;
}

View Lowerer::use(const View& view) {
  use(view.buffer);
  return view;
}

void Lowerer::take_back_last_step() {
  run().steps.pop_back();
  --now_;
}

View Lowerer::without_gaps(Id value) {
  if (held_[value].floats->has_gaps()) {
    // The copy has all the value's rows, even if its reader keeps only the logit rows.
    const Id reader = std::exchange(id_, value);
    emit(MapStep{Scale{1}, read(value), std::nullopt, define(value, Format::floats)});
    id_ = reader;
  }
  return *held_[value].floats;
}

BufferId Lowerer::staged(Id value, Format format) {
  if (!held_[value].staged.contains(format))
    emit(NormStep{.x = use(without_gaps(value)), .out = define(value, format)});
  return held_[value].staged.at(format);
}

std::optional<View> Lowerer::take_addend(Id& result) {
  const std::optional<Id> reader = flow_->only_reader(result);
  if (action_at<Add>(reader) == nullptr) return std::nullopt;
  const std::vector<Id>& terms = flow_->nodes[*reader].inputs;
  const std::optional<View>& other = held_[terms[0] == result ? terms[1] : terms[0]].floats;
  if (!other || other->has_gaps()) return std::nullopt;
  result = *reader;
  return use(*other);
}

void Lowerer::lower_node() {
  switch (node().kind) {
    case Node::Kind::operation:
      return std::visit(
          [&]<typename Action>(const Action& action) {
            SNUG_CHECK(Lowerable<Action>);
            if constexpr (Lowerable<Action>) lower(*this, action);
          },
          node().operation->action);
    case Node::Kind::input:
      run().inputs.push_back(whole(define(id_, Format::floats), node().width));
      return;
    case Node::Kind::output:
      run().outputs.push_back(use(without_gaps(node().inputs[0])));
      // Outputs are read when the run has ended.
      for (const View& output : run().outputs) use(output);
      ++now_;
      return;
    case Node::Kind::gather:
      return emit(NormStep{
          .x = use(without_gaps(node().inputs[0])), .gathers = true, .out = define(id_, wanted_format(id_))});
    case Node::Kind::sample:
      return emit(SampleStep{use(without_gaps(node().inputs[0]))});
  }
}

bool can_lower(const Operation::Action& action) {
  return std::visit([]<typename Action>(const Action& /*action*/) { return Lowerable<Action>; }, action);
}

uint64_t staged_plane_halves(const Buffer& buffer, RowLimits limits) {
  return round_up(limits.of(buffer), kWideTokens) * round_up(buffer.width, kStepInputs);
}

uint64_t staged_plane_count(Format format) { return format == Format::f16_pair ? 2 : 1; }

Lowered lower(const ModelDescription& model, const Matrices& matrices, const Programs& programs, Site site,
              RowLimits limits, bool has_bf16) {
  Lowerer lowerer(model, matrices, has_bf16);
  for (const Part part : {Part::encoder, Part::decoder, Part::draft})
    lowerer.add(programs.for_pass(part, 1, 1), site);
  for (uint32_t stage = 0; model.vision && stage < model.encoder_stages.size(); ++stage)
    lowerer.add(programs.for_tower(stage, 1), site, stage);
  return std::move(lowerer).finish(limits);
}

}  // namespace snug::cuda
