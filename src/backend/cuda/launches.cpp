#include "backend/cuda/launches.h"

#include "backend/cpu/costs/state_costs.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace snug::cuda {
namespace {

static_assert(kPageCells == kPageTokens && kQ8Columns == state_costs::kQ8RunColumns);

// So many warps of attention fit a multiprocessor.
constexpr uint32_t kSplitBlocksEach = 8;

ActivationCurve curve_of(std::optional<Activation> activation) {
  using Kind = ActivationCurve::Kind;
  if (!activation) return {Kind::none};
  SNUG_CHECK(activation != Activation::clamped_swiglu);
  if (activation == Activation::gelu_tanh) return {Kind::logistic, 1.5957691216F, 0.0713548163F};
  if (activation == Activation::silu || activation == Activation::quick_gelu)
    return {Kind::logistic, activation == Activation::silu ? 1 : 1.702F, 0};
  return {activation == Activation::gelu ? Kind::gelu : Kind::relu};
}

class Launcher {
 public:
  Launcher(const Residence& residence, const Tuning& tuning, RowLimits most)
      : home_(residence),
        model_(residence.model),
        tuning_(tuning),
        most_(most),
        pass_(residence.part<PassHeader>(PassLayout::inputs)) {}

  std::vector<Launch> write(const LoweredRun& run) && {
    if (run.is_first) {
      launches_.emplace_back(
          begin_kernel(), most_.rows, 1,
          BeginArguments{pass_, home_.part<uint32_t>(PassLayout::chosen),
                         home_.part<uint32_t>(PassLayout::tokens),
                         home_.part<RopePair>(PassLayout::constants), home_.layout.rope_pairs,
                         home_.part<Rotation>(PassLayout::rotations)});
    }
    for (const KernelStep& step : run.steps) {
      is_narrow_ = step.is_narrow;
      rows_ = step.is_narrow ? most_.logit_rows : most_.rows;
      // Only addresses on the GPU are worked out here.
      row_count_ = reinterpret_cast<const uint32_t*>(
          home_.parts[PassLayout::inputs] +
          (step.is_narrow ? offsetof(PassHeader, logit_rows) : offsetof(PassHeader, rows)));
      std::visit([&](const auto& kernel) { add(kernel); }, step.kernel);
    }
    return std::move(launches_);
  }

 private:
  [[nodiscard]] Source source(const std::optional<View>& view) const {
    if (!view) return {};
    return {home_.floats_of(*view), home_.lowered.buffers[view->buffer].width, view->count, view->period};
  }

  [[nodiscard]] Target target(BufferId id) const {
    const Buffer& buffer = home_.lowered.buffers[id];
    std::byte* const data = home_.slots[buffer.slot];
    if (buffer.format == Format::floats) return {data, nullptr, buffer.width, Format::floats};
    const uint64_t halves = staged_plane_halves(buffer, home_.layout.limits);
    const bool is_wide =
        tuning_.tiling_for(most_.of(buffer)) == Tiling::wide && buffer.format != Format::f16_pair;
    return {data,
            reinterpret_cast<float*>(data + 2 * halves * staged_plane_count(buffer.format)),
            static_cast<uint32_t>(ceil_div(buffer.width, kStepInputs)),
            buffer.format,
            is_wide ? 1U : 0U,
            halves};
  }

  [[nodiscard]] uint32_t width_of(BufferId id) const { return home_.lowered.buffers[id].width; }
  [[nodiscard]] const float* vector(std::optional<WeightId> id) const {
    return id ? home_.vectors[*id] : nullptr;
  }

  [[nodiscard]] Cache cache(StateSlot slot) const {
    const StateKind& kind = model_.states[slot.kind];
    const CacheType type = model_.cache_type();
    return {home_.caches[slot.kind][slot.layer],
            type == CacheType::f32   ? CacheForm::f32
            : type == CacheType::f16 ? CacheForm::f16
                                     : CacheForm::q8,
            slot.kind,
            kind.heads,
            kind.head_width,
            home_.page_counts[slot.kind],
            static_cast<uint32_t>(state_costs::head_page_bytes(kind, type))};
  }

  void add(const LookupStep& step) {
    const uint32_t index = home_.matrices.by_weight[step.action.table];
    const Matrix& table = home_.held[index].planes;
    launches_.emplace_back(
        lookup_kernel(home_.matrices.all[index].form), rows_, table.slices,
        LookupArguments{
            pass_, step.action.key == Lookup::Key::token ? home_.part<uint32_t>(PassLayout::tokens) : nullptr,
            table, model_.weights[step.action.table].outputs - 1, width_of(step.out), target(step.out)});
  }

  void add(const NormStep& step) {
    NormArguments arguments{.rows = row_count_,
                            .gathers = step.gathers ? pass_ : nullptr,
                            .x = source(step.x),
                            .width = step.x.width,
                            .addend = source(step.addend),
                            .out = target(step.out)};
    if (step.norm) {
      arguments.width = model_.weights[step.norm->scale].inputs;
      arguments.scale = vector(step.norm->scale);
      arguments.bias = vector(step.norm->bias);
      arguments.epsilon = step.norm->epsilon;
      arguments.is_centred = step.norm->centred ? 1 : 0;
    }
    launches_.emplace_back(norm_kernel(), rows_, step.x.width / arguments.width, arguments);
  }

  void add(const MapStep& step) {
    using Kind = MapArguments::Kind;
    MapArguments arguments{.rows = row_count_,
                           .kind = Kind::add,
                           .x = source(step.x),
                           .y = source(step.y),
                           .width = step.x.width,
                           .out = target(step.out)};
    if (const auto* const scale = std::get_if<Scale>(&step.action)) {
      arguments.kind = Kind::scale;
      arguments.number = scale->factor;
    } else if (const auto* const cap = std::get_if<Cap>(&step.action)) {
      arguments.kind = Kind::cap;
      arguments.number = cap->limit;
    } else if (const auto* const activate = std::get_if<Activate>(&step.action)) {
      arguments.kind = Kind::activate;
      arguments.curve = curve_of(activate->function);
    }
    launches_.emplace_back(map_kernel(), rows_, ceil_div(step.x.width, kMapColumns), arguments);
  }

  void add(const ProductStep& step) {
    const FusedMatrix& matrix = home_.matrices.all[step.matrix];
    const Residence::HeldMatrix& held = home_.held[step.matrix];
    const Tiling tiling = tuning_.tiling_for(rows_);
    const ProductKernel product = matrix.form == Form::packed
                                      ? packed_product_kernel(tiling, !tuning_.has_bf16)
                                  : matrix.form == Form::bf16 ? bf16_product_kernel(tiling, !tuning_.has_bf16)
                                  : matrix.form == Form::f16  ? f16_product_kernel(tiling)
                                                              : f32_product_kernel(tiling);
    launches_.emplace_back(product.kernel, ceil_div(rows_, product.tokens),
                           ceil_div(held.planes.tiles, product.tiles),
                           ProductArguments{row_count_, held.planes, target(step.x), held.bias,
                                            curve_of(step.activation), matrix.gate_step ? 1U : 0U,
                                            source(step.addend), width_of(step.out), target(step.out)});
  }

  void add(const AdaptStep& step) {
    const AdaptArguments arguments{
        .rows = row_count_,
        .pass = pass_,
        .is_narrow = is_narrow_ ? 1U : 0U,
        .changes = home_.changes_of(*step.layer),
        .x = source(step.x),
        .y = source(step.y),
        .inputs = step.x ? step.x->width : 0,
        .highest_rank = step.layer->highest_rank,
        .width = step.y.width,
        .inner = step.inner ? static_cast<float*>(target(*step.inner).data) : nullptr,
        .out = target(step.out)};
    if (step.x) launches_.emplace_back(project_down_kernel(), rows_, arguments.highest_rank, arguments);
    launches_.emplace_back(adapt_kernel(), rows_, ceil_div(step.y.width, kAdaptColumns), arguments);
  }

  void add(const HeadsStep& step) {
    HeadsArguments arguments{pass_, home_.part<Rotation>(PassLayout::rotations), home_.layout.rope_pairs,
                             step.state ? cache(*step.state) : Cache{.width = step.head_width}};
    uint32_t all_heads = 0;
    for (size_t index = 0; index < step.streams.size(); ++index) {
      const Heads& heads = step.streams[index];
      const bool is_cached = heads.use == HeadStream::Use::keys || heads.use == HeadStream::Use::values;
      HeadStream& stream = arguments.streams[index] = {.use = heads.use,
                                                       .x = source(heads.x),
                                                       .heads = heads.x.width / step.head_width,
                                                       .out = is_cached ? nullptr : target(heads.out).data};
      SNUG_CHECK(stream.x.count % step.head_width == 0);
      all_heads += stream.heads;
      if (heads.norm) {
        stream.norm_scale = vector(heads.norm->scale);
        stream.epsilon = heads.norm->epsilon;
      }
      if (!heads.rope) continue;
      const Rope& rope = model_.ropes[heads.rope->rope];
      stream.first_pair = home_.constants.first_pairs[heads.rope->rope];
      stream.pairs = static_cast<uint32_t>(rope.frequencies.size());
      stream.pairs_neighbours = rope.pairs_neighbours ? 1 : 0;
    }
    launches_.emplace_back(heads_kernel(), rows_, ceil_div(all_heads, kHeadsPerBlock), arguments);
  }

  void add(const AttendStep& step) {
    const Attend& action = step.action;
    const uint32_t group = home_.layout.groups[action.state.kind];
    AttentionArguments arguments{.pass = pass_,
                                 .cache = cache(action.state),
                                 .queries = target(step.queries).data,
                                 .group = group,
                                 .window = model_.states[action.state.kind].window,
                                 .scale = action.scale,
                                 .cap = action.cap,
                                 .partials = home_.part<float>(PassLayout::partials),
                                 .out = target(step.out)};
    if (action.position_bias) {
      const PositionBias& bias = model_.position_biases[*action.position_bias];
      (bias.table ? arguments.bias_table : arguments.slopes) =
          home_.part<float>(PassLayout::constants) + home_.constants.bias_starts[*action.position_bias];
      arguments.buckets =
          home_.part<uint32_t>(PassLayout::constants) + home_.constants.bucket_starts[*action.position_bias];
      arguments.farthest = static_cast<uint32_t>(bias.buckets.size() / 2);
    }
    const Cache& held = arguments.cache;
    const uint64_t head_pieces = held.heads * ceil_div(held.width, kPieceColumns);
    const uint64_t sequences = std::min(rows_, home_.layout.sequences);
    if (rows_ > kAlwaysSplitRows) {
      // Even an idle block takes a whole multiprocessor, so a crowd, which seldom has such work, gets one
      // wave.
      const uint64_t full_blocks = uint64_t{rows_} * group / kBlockQueries;
      launches_.emplace_back(
          attention_kernel(arguments, false),
          std::clamp(tuning_.multiprocessors / head_pieces, full_blocks + 1, full_blocks + sequences),
          head_pieces, arguments);
    }
    const uint64_t most_items = home_.layout.split_slots * ceil_div(group, kTileQueries);
    launches_.emplace_back(
        attention_kernel(arguments, true),
        std::min(most_items, ceil_div(kSplitBlocksEach * tuning_.multiprocessors, head_pieces)), head_pieces,
        arguments);
    launches_.emplace_back(merge_kernel(),
                           std::min<uint64_t>(rows_, std::max<uint64_t>(sequences, kAlwaysSplitRows)),
                           held.heads * group, arguments);
  }

  void add(const SampleStep& step) { launches_.push_back(sampling_launch(home_, step, pass_, rows_)); }

  const Residence& home_;
  const ModelDescription& model_;
  const Tuning& tuning_;
  RowLimits most_;
  const PassHeader* pass_;
  std::vector<Launch> launches_;
  // Of the step under way: the most rows, and where the GPU finds how many there are.
  bool is_narrow_ = false;
  uint32_t rows_ = 0;
  const uint32_t* row_count_ = nullptr;
};

}  // namespace

std::vector<Launch> make_launches(const Residence& residence, const Tuning& tuning, const LoweredRun& run,
                                  RowLimits most) {
  return Launcher(residence, tuning, most).write(run);
}

Launch sampling_launch(const Residence& residence, const SampleStep& step, const PassHeader* pass,
                       uint32_t most_queries) {
  SNUG_CHECK(residence.lowered.buffers[step.logits.buffer].width == step.logits.width);
  return {sample_kernel(), most_queries, 1,
          SampleArguments{
              pass, residence.floats_of(step.logits), step.logits.width,
              residence.part<uint32_t>(PassLayout::tokens), residence.part<float>(PassLayout::steered),
              residence.part<uint32_t>(PassLayout::chosen), residence.part<RowResult>(PassLayout::results)}};
}

}  // namespace snug::cuda
