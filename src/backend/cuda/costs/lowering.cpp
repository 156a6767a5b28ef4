#include "backend/cuda/costs/lowering.h"

#include <algorithm>
#include <map>

#include "backend/cuda/costs/dataflow.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace snug::cuda {
namespace {

using Id = Dataflow::ValueId;
using Node = Dataflow::Node;
using Use = HeadStream::Use;

// When a buffer is written and last read, counted in steps.
struct Lifetime {
  size_t first = 0;
  size_t last = 0;
};

class Lowerer {
 public:
  Lowerer(const ModelDescription& model, const Matrices& matrices, bool has_bf16)
      : model_(model), matrices_(matrices), has_bf16_(has_bf16) {}

  void add(const Program& program, Site site) {
    flow_.emplace(model_, program, site);
    held_.assign(flow_->nodes.size(), {});
    for (id_ = 0; id_ < held_.size(); ++id_) {
      if (id_ == 0 || node().run != flow_->nodes[id_ - 1].run)
        result_.runs.push_back({program.part, node().run, id_ == 0});
      if (!held_[id_].is_made) lower_node();
    }
  }

  Lowered finish(RowLimits limits) && {
    std::vector<size_t> busy_until;
    std::vector<uint64_t>& sizes = result_.slot_bytes;
    for (size_t index = 0; index < lifetimes_.size(); ++index) {
      Buffer& buffer = result_.buffers[index];
      const uint64_t bytes =
          buffer.format == Format::floats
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

 private:
  // What there is of a value.
  struct Held {
    bool is_made = false;
    std::optional<View> floats;
    std::map<Format, BufferId> staged;
    std::optional<Heads> pending;  // Left to the step that writes the cache or prepares the queries.
  };

  [[nodiscard]] const Node& node() const { return flow_->nodes[id_]; }
  [[nodiscard]] LoweredRun& run() { return result_.runs.back(); }

  template <typename Action>
  [[nodiscard]] const Action* action_at(std::optional<Id> id) const {
    return id && flow_->nodes[*id].operation != nullptr
               ? std::get_if<Action>(&flow_->nodes[*id].operation->action)
               : nullptr;
  }

  [[nodiscard]] Format format_for(const FusedMatrix& matrix) const {
    return matrix.form == Form::f32                 ? Format::f16_pair
           : matrix.form == Form::f16 || !has_bf16_ ? Format::f16
                                                    : Format::bf16;
  }

  // Floats, unless only products read it, and all of them alike.
  [[nodiscard]] Format wanted_format(Id value) const {
    std::optional<Format> wanted;
    for (const Id reader : flow_->nodes[value].readers) {
      const auto* const linear = action_at<Linear>(reader);
      if (linear == nullptr) return Format::floats;
      const Format format = format_for(matrices_.all[matrices_.by_weight[linear->weight]]);
      if (wanted.value_or(format) != format) return Format::floats;
      wanted = format;
    }
    return wanted.value_or(Format::floats);
  }

  // For a kernel that never sees a whole row, and so can neither scale nor pad it.
  [[nodiscard]] Format piecewise_format(Id value) const {
    return wanted_format(value) == Format::bf16 && flow_->nodes[value].width % kStepInputs == 0
               ? Format::bf16
               : Format::floats;
  }

  // For the step that is emitted next.
  BufferId new_buffer(Format format, uint32_t width) {
    result_.buffers.push_back({format, width, node().is_narrow});
    lifetimes_.push_back({now_, now_});
    return static_cast<BufferId>(lifetimes_.size() - 1);
  }

  static View whole(BufferId buffer, uint32_t width) { return {buffer, width, 0, width, width}; }

  BufferId define(Id value, Format format) {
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

  BufferId use(BufferId buffer) {
    lifetimes_[buffer].last = now_;
    return buffer;
  }
  View use(const View& view) {
    use(view.buffer);
    return view;
  }
  View read(Id value) { return use(held_[value].floats.value()); }

  template <typename Kernel>
  void emit(Kernel kernel) {
    run().steps.push_back({std::move(kernel), node().is_narrow});
    ++now_;
  }

  View without_gaps(Id value) {
    if (held_[value].floats->has_gaps())
      emit(MapStep{Scale{1}, read(value), std::nullopt, define(value, Format::floats)});
    return *held_[value].floats;
  }

  BufferId staged(Id value, Format format) {
    if (!held_[value].staged.contains(format))
      emit(NormStep{.x = use(without_gaps(value)), .out = define(value, format)});
    return held_[value].staged.at(format);
  }

  // If all that happens to the result is that a finished value is added to it, gives that. `result` is then
  // the sum.
  std::optional<View> take_addend(Id& result) {
    const std::optional<Id> reader = flow_->only_reader(result);
    if (action_at<Add>(reader) == nullptr) return std::nullopt;
    const std::vector<Id>& terms = flow_->nodes[*reader].inputs;
    const std::optional<View>& other = held_[terms[0] == result ? terms[1] : terms[0]].floats;
    if (!other || other->has_gaps()) return std::nullopt;
    result = *reader;
    return use(*other);
  }

  void lower_node() {
    switch (node().kind) {
      case Node::Kind::operation:
        return std::visit([&](const auto& action) { lower(action); }, node().operation->action);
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
        return emit(NormStep{.x = use(without_gaps(node().inputs[0])),
                             .gathers = true,
                             .out = define(id_, wanted_format(id_))});
      case Node::Kind::sample:
        return emit(SampleStep{use(without_gaps(node().inputs[0]))});
    }
  }

  void lower(const Lookup& action) { emit(LookupStep{action, define(id_, Format::floats)}); }

  void lower(const Linear& action) {
    ProductStep step{.matrix = matrices_.by_weight[action.weight]};
    const FusedMatrix& matrix = matrices_.all[step.matrix];
    step.x = use(staged(node().inputs[0], format_for(matrix)));
    Id result = id_;
    if (matrix.gate_step) {
      result = flow_->sibling(id_, *matrix.gate_step + 1);
      for (const Band& band : matrix.bands) held_[flow_->sibling(id_, band.value)].is_made = true;
      for (const Id input : flow_->nodes[result].inputs) held_[input].is_made = true;
    } else if (matrix.bands.size() > 1) {
      step.out = new_buffer(Format::floats, matrix.rows);
      for (const Band& band : matrix.bands)
        held_[flow_->sibling(id_, band.value)] = {
            true, View{step.out, band.outputs, band.first_row, band.outputs, band.outputs}};
      return emit(step);
    } else if (const std::optional<Id> reader = flow_->only_reader(id_);
               action_at<Activate>(reader) != nullptr && flow_->nodes[*reader].inputs.size() == 1) {
      result = *reader;
    } else {
      step.addend = take_addend(result);
    }
    if (const auto* const activate = action_at<Activate>(result)) step.activation = activate->function;
    step.out = define(result, piecewise_format(result));
    emit(step);
  }

  void lower(const Adapt& action) {
    AdaptStep step{action.layer.get(), read(node().inputs[0])};
    if (action.layer->highest_rank > 0) {
      step.x = read(node().inputs[1]);
      step.inner = new_buffer(Format::floats, action.layer->highest_rank);
    }
    step.out = define(id_, piecewise_format(id_));
    emit(step);
  }

  [[nodiscard]] bool goes_to_attention(Id value) const {
    const std::optional<Id> reader = flow_->only_reader(value);
    return action_at<KvWrite>(reader) != nullptr || action_at<Attend>(reader) != nullptr;
  }

  [[nodiscard]] Heads heads_of(Id value) const {
    return held_[value].pending ? *held_[value].pending : Heads{held_[value].floats.value()};
  }

  void lower(const Norm& action) {
    const uint32_t width = model_.weights[action.scale].inputs;
    const auto* const rope = action_at<RoPE>(flow_->only_reader(id_));
    if (rope != nullptr && rope->head_width == width && !action.centred && !action.bias) {
      held_[id_].pending = {held_[node().inputs[0]].floats.value(), action};
      return;
    }
    NormStep step{.x = use(without_gaps(node().inputs[0])), .norm = action};
    Id result = id_;
    step.addend = take_addend(result);
    step.out = define(result, width == node().width ? wanted_format(result) : Format::floats);
    emit(step);
  }

  void lower(const RoPE& action) {
    Heads heads = heads_of(node().inputs[0]);
    heads.rope = action;
    if (goes_to_attention(id_)) {
      held_[id_].pending = heads;
      return;
    }
    use(heads.x);
    heads.out = define(id_, Format::floats);
    emit(HeadsStep{std::nullopt, action.head_width, {heads}});
  }

  void lower(const KvWrite& action) {
    HeadsStep step{action.state,
                   model_.states[action.state.kind].head_width,
                   {heads_of(node().inputs[0]), heads_of(node().inputs[1])}};
    step.streams[0].use = Use::keys;
    step.streams[1].use = Use::values;
    for (const Heads& heads : step.streams) use(heads.x);
    emit(step);
  }

  void lower(const Attend& action) {
    const uint32_t width = model_.states[action.state.kind].head_width;
    HeadsStep step{action.state, width};
    // The queries join the step that has just written the cache.
    auto* const last = run().steps.empty() ? nullptr : std::get_if<HeadsStep>(&run().steps.back().kernel);
    if (last != nullptr && last->state == action.state) {
      step = std::move(*last);
      run().steps.pop_back();
      --now_;
    }
    Heads& queries = step.streams.emplace_back(heads_of(node().inputs[0]));
    use(queries.x);
    const uint32_t head_floats = model_.cache_type() == CacheType::f32 ? width : round_up(width, 16) / 2;
    queries.use = Use::queries;
    const BufferId prepared = queries.out = new_buffer(Format::floats, node().width / width * head_floats);
    emit(std::move(step));
    emit(AttendStep{action, use(prepared), define(id_, piecewise_format(id_))});
  }

  void lower(const Select& action) {
    const View x = without_gaps(node().inputs[0]);
    held_[id_].floats = {x.buffer, node().width, x.first + action.first, action.count, action.period};
  }

  template <typename Action>
  void lower(const Action& action) {
    if constexpr (std::is_constructible_v<decltype(MapStep::action), Action>) {
      const std::vector<Id>& inputs = node().inputs;
      emit(MapStep{action, read(inputs[0]), inputs.size() > 1 ? std::optional(read(inputs[1])) : std::nullopt,
                   define(id_, piecewise_format(id_))});
    } else {
      abort_on_bug("a model with this operation is refused", __FILE__, __LINE__);
    }
  }

  const ModelDescription& model_;
  const Matrices& matrices_;
  bool has_bf16_;
  Lowered result_;
  std::vector<Lifetime> lifetimes_;  // By buffer, and so in the order in which they start.
  size_t now_ = 0;

  // The program under way.
  std::optional<Dataflow> flow_;
  std::vector<Held> held_;
  Id id_ = 0;
};

}  // namespace

uint64_t staged_plane_halves(const Buffer& buffer, RowLimits limits) {
  return round_up(limits.of(buffer), kWideTokens) * round_up(buffer.width, kStepInputs);
}

uint64_t staged_plane_count(Format format) { return format == Format::f16_pair ? 2 : 1; }

Lowered lower(const ModelDescription& model, const Matrices& matrices, const Programs& programs, Site site,
              RowLimits limits, bool has_bf16) {
  Lowerer lowerer(model, matrices, has_bf16);
  for (const Part part : {Part::encoder, Part::decoder}) lowerer.add(programs.for_pass(part, 1, 1), site);
  return std::move(lowerer).finish(limits);
}

}  // namespace snug::cuda
