// Recurrent state on a GPU. A page has the rows that Convolve keeps, and then for each head DeltaRule's
// matrix, as [value column][key column].

#include <cmath>
#include <tuple>

#include "backend/vulkan/executor.h"

namespace snug::gpu {
namespace {

constexpr size_t kFloatBytes = sizeof(float);

// Null where this ggml has no such function.
template <typename Tensor>
ggml_tensor* gated_delta_net(ggml_context* context, Tensor* q, Tensor* k, Tensor* v, Tensor* decays,
                             Tensor* strengths, Tensor* state) {
  if constexpr (requires { ggml_gated_delta_net(context, q, k, v, decays, strengths, state, 1); }) {
    // ggml 1.0 wants a matrix for each head, and how many of the last states to keep.
    Tensor* const matrices = ggml_reshape_3d(context, state, v->ne[0], v->ne[0], v->ne[1]);
    return ggml_gated_delta_net(context, q, k, v, decays, strengths, matrices, 1);
  } else if constexpr (requires { ggml_gated_delta_net(context, q, k, v, decays, strengths, state); }) {
    return ggml_gated_delta_net(context, q, k, v, decays, strengths, state);
  } else {
    std::ignore = std::tie(context, q, k, v, decays, strengths, state);
    return nullptr;
  }
}

// Where this ggml has none, the rehearsal finds that the stage must run on the processor.
template <typename Tensor>
ggml_tensor* softplus(Tape& tape, Tensor* x) {
  if constexpr (requires { ggml_softplus(tape.context(), x); }) {
    return ggml_softplus(tape.context(), x);
  } else {
    tape.refuse();
    return ggml_relu(tape.context(), x);
  }
}

}  // namespace

Address Executor::page_of(StateSlot slot, uint32_t page) const {
  const Cache& cache = caches_[slot.kind];
  return page == kNoPage ? cache.zero_page
                         : cache.keys[slot.layer] + page * cells_[slot.kind].recurrent_page_bytes;
}

// Each segment's rows are put after those that its state kept, and all are then summed together.
void Executor::run(const Convolve& action, const Operation& operation) {
  ggml_context* const context = tape_.context();
  const size_t width = operation.output.width;
  const size_t row_bytes = width * kFloatBytes;
  const size_t kept = action.taps - 1;
  const size_t all_rows = row_count_ + kept * segments_.size();
  const Address inputs = take_temporary(all_rows * row_bytes);
  const Address sums = take_temporary(all_rows * row_bytes);
  const Address terms = take_temporary(all_rows * row_bytes);
  // Calls visit(segment, where its rows start in a value, where its kept rows start here).
  const auto for_each_segment = [&](const auto& visit) {
    size_t row = 0;
    for (size_t index = 0; index < segments_.size(); row += segments_[index++].tokens.size()) {
      visit(segments_[index], row * row_bytes, (row + index * kept) * row_bytes);
      make_room_on_tape();
    }
  };

  for_each_segment([&](const Segment& segment, size_t there, size_t here) {
    tape_.record_copy(page_of(action.state, segment.recurrence.from_page), inputs + here, kept * width);
    tape_.record_copy(address_of(operation.inputs[0]) + there, inputs + here + kept * row_bytes,
                      segment.tokens.size() * width);
  });
  const auto rows_at = [&](Address address) {
    return tape_.at(address, GGML_TYPE_F32, width, all_rows - kept);
  };
  for (size_t tap = 0; tap <= kept; ++tap) {
    ggml_tensor* const factors =
        tape_.at(weights_[action.weights].address + tap * row_bytes, GGML_TYPE_F32, width);
    ggml_tensor* const term =
        tape_.record(ggml_mul(context, rows_at(inputs + tap * row_bytes), factors), tap == 0 ? sums : terms);
    if (tap > 0) tape_.record(ggml_add(context, rows_at(sums), term), sums);
    make_room_on_tape();
  }
  for_each_segment([&](const Segment& segment, size_t there, size_t here) {
    const Recurrence& pages = segment.recurrence;
    const auto keep = [&](size_t tokens, uint32_t page) {
      tape_.record_copy(inputs + here + tokens * row_bytes, page_of(action.state, page), kept * width);
    };
    tape_.record_copy(sums + here, address_of(operation.output) + there, segment.tokens.size() * width);
    keep(segment.tokens.size(), pages.to_page);
    if (pages.snapshot_page != kNoPage) keep(pages.snapshot_after, pages.snapshot_page);
  });
}

// One use of the gated delta rule. Its operands are [width, heads, rows], and are made for all rows at once.
class Executor::Delta {
 public:
  Delta(Executor& executor, const DeltaRule& action, const Operation& operation)
      : executor_(executor),
        tape_(executor.tape_),
        context_(tape_.context()),
        action_(action),
        all_{0, executor.row_count_},
        heads_(operation.inputs[1].width),
        key_width_(action.key_width),
        value_width_(operation.output.width / heads_),
        out_(executor.address_of(operation.output)),
        queries_(take(key_width_)),
        keys_(take(key_width_)),
        values_(take(value_width_)),
        decays_(take(1)),
        strengths_(take(1)),
        written_keys_(take(key_width_)),
        spread_decays_(take(key_width_)),
        erased_keys_(take(key_width_)),
        own_decays_(take(1)),
        own_strengths_(take(1)),
        result_(executor.take_temporary((all_.count + key_width_) * heads_ * value_width_ * kFloatBytes)),
        errors_(executor.take_temporary(heads_ * value_width_ * kFloatBytes)),
        kernel_(choose_kernel()) {
    prepare(operation);
  }

  // Takes the heads' matrices through some rows, perhaps none.
  void advance(cpu::Range rows, Address from, Address to) {
    if (rows.count == 0) {
      tape_.record_copy(from, to, matrix_floats());
    } else if (kernel_ == Kernel::steps) {
      for (size_t index = 0; index < rows.count; ++index)
        step({rows.first + index, 1}, index == 0 ? from : to, to);
    } else {
      // Both kernels give the rows' results, and after them the matrices.
      const size_t row_floats = heads_ * value_width_;
      tape_.record(fused(kernel_, rows, from), result_);
      tape_.record_copy(result_, out_ + rows.first * row_floats * kFloatBytes, rows.count * row_floats);
      tape_.record_copy(result_ + rows.count * row_floats * kFloatBytes, to, matrix_floats());
    }
    executor_.make_room_on_tape();
  }

 private:
  // The rule is a special case of RWKV 7's, whose kernel older ggmls have too.
  enum class Kernel { delta_net, rwkv, steps };

  Address take(size_t width) { return executor_.take_temporary(all_.count * heads_ * width * kFloatBytes); }
  [[nodiscard]] size_t matrix_floats() const { return heads_ * key_width_ * value_width_; }

  ggml_tensor* part(Address operand, size_t width, cpu::Range rows) {
    return tape_.at(operand + rows.first * heads_ * width * kFloatBytes, GGML_TYPE_F32, width, heads_,
                    rows.count);
  }

  // The kernels take only the widths that they were compiled for, and operands that are aligned.
  Kernel choose_kernel() {
    const size_t width = key_width_;
    if (width != value_width_ || heads_ * width * kFloatBytes % ggml_costs::kAlignmentBytes != 0)
      return Kernel::steps;
    const auto can_play = [&](Kernel kernel) {
      const ggml_tensor* const trial = fused(kernel, all_, executor_.page_of(action_.state, kNoPage));
      return trial != nullptr && tape_.can_play(trial);
    };
    if ((width == 32 || width == 64 || width == 128) && can_play(Kernel::delta_net)) return Kernel::delta_net;
    const bool has_rwkv = width == 64 || (width == 128 && executor_.gpu_.api == GpuApi::cuda);
    return has_rwkv && can_play(Kernel::rwkv) ? Kernel::rwkv : Kernel::steps;
  }

  // Gives each head of values its own copy of a head of queries or keys, with this length.
  void spread(ggml_tensor* x, uint32_t first_column, float length, Address to) {
    const auto width = static_cast<float>(key_width_);
    const int64_t few = action_.key_heads;
    const int64_t copies = static_cast<int64_t>(heads_) / few;
    const bool in_turns = action_.keys_take_turns;
    const Address room = written_keys_;
    const int64_t rows = x->ne[1];
    x = tape_.record(
        ggml_cont(context_, ggml_view_3d(context_, x, action_.key_width, few, rows, key_width_ * kFloatBytes,
                                         x->nb[1], first_column * kFloatBytes)),
        room);
    x = tape_.record(ggml_rms_norm(context_, x, 1e-6F / width), room);
    x = tape_.record(ggml_scale(context_, x, length / std::sqrt(width)), room);
    x = ggml_reshape_4d(context_, x, action_.key_width, in_turns ? few : 1, in_turns ? 1 : few, rows);
    tape_.record(ggml_repeat_4d(context_, x, action_.key_width, in_turns ? few : copies,
                                in_turns ? copies : few, rows),
                 to);
  }

  void prepare(const Operation& operation) {
    ggml_tensor* const x = executor_.tensor_of(operation.inputs[0]);
    const uint32_t all_keys_width = action_.key_heads * action_.key_width;
    // That kernel scales the queries, and takes the decays' logarithms.
    const bool is_raw = kernel_ == Kernel::delta_net;
    spread(x, 0, is_raw ? 1 : 1 / std::sqrt(static_cast<float>(key_width_)), queries_);
    spread(x, all_keys_width, 1, keys_);
    tape_.record(
        executor_.selected(x, {2 * all_keys_width, operation.output.width, operation.inputs[0].width}),
        values_);
    tape_.record(ggml_sigmoid(context_, executor_.tensor_of(operation.inputs[2])), strengths_);
    ggml_tensor* decays =
        ggml_add(context_, executor_.tensor_of(operation.inputs[1]), executor_.vector_of(action_.biases));
    decays = softplus(tape_, tape_.record(decays, decays_));
    decays = ggml_mul(context_, tape_.record(decays, decays_), executor_.vector_of(action_.rates));
    tape_.record(decays, decays_);
    if (is_raw) return;

    tape_.record(ggml_exp(context_, decays), decays_);
    ggml_tensor* const written = ggml_mul(context_, part(keys_, key_width_, all_), part(strengths_, 1, all_));
    tape_.record(written, written_keys_);
    if (kernel_ != Kernel::rwkv) return;
    decays = tape_.record(ggml_repeat(context_, part(decays_, 1, all_), written), spread_decays_);
    tape_.record(ggml_scale(context_, tape_.record(ggml_mul(context_, written, decays), erased_keys_), -1),
                 erased_keys_);
  }

  // The caller records it.
  ggml_tensor* fused(Kernel kernel, cpu::Range rows, Address from) {
    const auto wide = [&](Address operand) { return part(operand, key_width_, rows); };
    ggml_tensor* const state = tape_.at(from, GGML_TYPE_F32, matrix_floats());
    if (kernel == Kernel::rwkv) {
      return ggml_rwkv_wkv7(context_, wide(queries_), wide(spread_decays_), wide(written_keys_),
                            wide(values_), wide(keys_), wide(erased_keys_), state);
    }
    const auto narrow = [&](Address operand, Address aligned) {
      ggml_tensor* const numbers = part(operand, 1, rows);
      return rows.first == 0 ? numbers : tape_.record(ggml_cont(context_, numbers), aligned);
    };
    return gated_delta_net(context_, wide(queries_), wide(keys_), wide(values_), narrow(decays_, own_decays_),
                           narrow(strengths_, own_strengths_), state);
  }

  void step(cpu::Range row, Address from, Address to) {
    const auto by_key = [&](Address operand, size_t width) {
      return ggml_reshape_3d(context_, part(operand, width, row), static_cast<int64_t>(width), 1,
                             static_cast<int64_t>(heads_));
    };
    const auto matrices_at = [&](Address address) {
      return tape_.at(address, GGML_TYPE_F32, key_width_, value_width_, heads_);
    };
    const auto read = [&](Address operand, Address result) {
      ggml_tensor* const terms = ggml_mul(context_, matrices_at(to), by_key(operand, key_width_));
      return tape_.record(ggml_sum_rows(context_, tape_.record(terms, result_)), result);
    };
    tape_.record(ggml_mul(context_, matrices_at(from), by_key(decays_, 1)), to);
    ggml_tensor* errors = read(keys_, errors_);
    errors = tape_.record(
        ggml_sub(context_, ggml_reshape(context_, part(values_, value_width_, row), errors), errors),
        errors_);
    ggml_tensor* change =
        tape_.record(ggml_repeat(context_, by_key(written_keys_, key_width_), matrices_at(to)), result_);
    change = tape_.record(ggml_mul(context_, change, errors), result_);
    tape_.record(ggml_add(context_, matrices_at(to), change), to);
    read(queries_, out_ + row.first * heads_ * value_width_ * kFloatBytes);
    executor_.make_room_on_tape();
  }

  Executor& executor_;
  Tape& tape_;
  ggml_context* context_;
  const DeltaRule& action_;
  cpu::Range all_;
  size_t heads_;
  size_t key_width_;
  size_t value_width_;
  Address out_;
  Address queries_;
  Address keys_;
  Address values_;
  Address decays_;
  Address strengths_;
  Address written_keys_;   // Times their strengths.
  Address spread_decays_;  // Once for each column of a key.
  Address erased_keys_;    // The written ones, times minus their decays.
  Address own_decays_;     // Of the rows that a kernel is given.
  Address own_strengths_;
  Address result_;
  Address errors_;
  Kernel kernel_;
};

void Executor::run(const DeltaRule& action, const Operation& operation) {
  Delta delta(*this, action, operation);
  make_room_on_tape();
  const auto matrices_in = [&](uint32_t page) {
    return page_of(action.state, page) + action.first_float * kFloatBytes;
  };
  size_t first_row = 0;
  for (const Segment& segment : segments_) {
    const Recurrence& pages = segment.recurrence;
    const size_t early = pages.snapshot_page != kNoPage ? pages.snapshot_after : 0;
    const Address middle = matrices_in(early > 0 ? pages.snapshot_page : pages.from_page);
    delta.advance({first_row, early}, matrices_in(pages.from_page), middle);
    delta.advance({first_row + early, segment.tokens.size() - early}, middle, matrices_in(pages.to_page));
    first_row += segment.tokens.size();
  }
}

}  // namespace snug::gpu
