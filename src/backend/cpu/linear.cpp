#include "backend/cpu/linear.h"

#include <array>
#include <optional>
#include <utility>
#include <variant>

#include "backend/cpu/amx_multiplier.h"
#include "backend/cpu/multipliers.h"
#include "backend/cpu/sharing.h"

namespace snug::cpu {
namespace {

// For a few tokens there are several shares for each thread, so that none waits long for the last.
size_t strips_for_few_tokens(const Weight& weight, bool is_streamed_across, size_t strips, size_t most_strips,
                             size_t threads) {
  const size_t group = std::min<size_t>(4, most_strips);  // What the widest kernel takes at once.
  const size_t wanted_shares = threads == 1 ? 1 : 4 * threads;
  // Blocks are read as one long stream, which takes a while to get up to speed.
  if (weight.encoding->blocks != nullptr) return std::min(ceil_div(strips, wanted_shares), most_strips);
  // Where the file's lines run across the strips, a wider share reads longer pieces of them.
  if (is_streamed_across && strips >= most_strips * wanted_shares) return most_strips;
  // Codes' scales run across the strips too, but their table should stay in the L1 cache.
  if (weight.groups && strips >= most_strips * wanted_shares) return std::min(most_strips, 2 * group);
  return strips >= group * threads ? group : 1;
}

using Multiplier = std::variant<BlockMultiplier, CodeMultiplier, AmxMultiplier, FloatMultiplier>;

Multiplier choose_multiplier(const Kernels& kernels, const Weight& matrix, const Companions& companions,
                             size_t tokens) {
  if (matrix.encoding->blocks != nullptr) return BlockMultiplier(kernels, matrix, companions, tokens);
  if (matrix.groups) return CodeMultiplier(kernels, matrix, companions);
  if (AmxMultiplier::suits(kernels, matrix, tokens)) return AmxMultiplier(kernels, matrix);
  return FloatMultiplier(kernels, matrix);
}

void stage(const Multiplier& multiplier, const float* x, std::byte* staged) {
  std::visit([&](const auto& own) { own.stage(x, staged); }, multiplier);
}

template <typename Own>
Sharing share_out(const Own& multiplier, const Weight& weight, const TileView& tile, size_t strips,
                  size_t tokens, const Kernels& kernels, size_t threads) {
  const bool is_streamed_across = weight.input_major && !tile.is_resident();
  ShareRules rules{multiplier.most_strips(tokens)};
  if (tokens <= kTokensInOneRun)
    return {strips_for_few_tokens(weight, is_streamed_across, strips, rules.most_strips, threads), tokens};
  // Each share prefetches the next, which must still be in the cache when its turn comes.
  if (tokens < kTokensToWiden && !weight.groups && weight.encoding->blocks == nullptr && !is_streamed_across)
    rules.most_strips = std::min(kernels.strips_at_once, rules.most_strips);
  return share_evenly(rules, strips, tokens, threads);
}

Sharing share_out(const AmxMultiplier& /*multiplier*/, const Weight& /*weight*/, const TileView& /*tile*/,
                  size_t strips, size_t tokens, const Kernels& /*kernels*/, size_t threads) {
  return share_evenly(AmxMultiplier::kRules, strips, tokens, threads);
}

// Some of a tile's strips, by inputs that are staged, as items of a job.
class Items {
 public:
  Items(const Multiplier& multiplier, const Kernels& kernels, size_t threads, const Weight& weight,
        const TileView& tile, Range strips, const std::byte* staging, const Rows& out)
      : multiplier_(multiplier),
        tile_(tile),
        strips_(strips),
        staging_(staging),
        x_stride_bytes_(cpu_costs::staged_row_bytes(weight.inputs)),
        out_(out),
        sharing_(std::visit(
            [&](const auto& own) {
              return share_out(own, weight, tile, strips.count, out.count, kernels, threads);
            },
            multiplier)),
        token_pieces_(ceil_div(out.count, sharing_.tokens)) {}

  [[nodiscard]] size_t count() const { return ceil_div(strips_.count, sharing_.strips) * token_pieces_; }

  void multiply(size_t item, std::byte* workspace) const {
    Range strips = piece(item / token_pieces_, sharing_.strips, strips_.count);
    strips.first += strips_.first;
    const Range tokens = piece(item % token_pieces_, sharing_.tokens, out_.count);
    const Product product{
        .x = staging_ + tokens.first * x_stride_bytes_,
        .x_stride_bytes = x_stride_bytes_,
        .tokens = tokens.count,
        .out = out_[tokens.first] + tile_.outputs().first + strips.first * cpu_costs::kStripRows,
        .out_stride = out_.stride};
    std::visit([&](const auto& own) { own.multiply({tile_, strips, product, workspace}); }, multiplier_);
  }

 private:
  const Multiplier& multiplier_;
  const TileView& tile_;
  Range strips_;
  const std::byte* staging_;
  size_t x_stride_bytes_;
  Rows out_;
  Sharing sharing_;
  size_t token_pieces_;
};

// A term whose matrix is one resident tile.
struct HeldTerm {
  HeldTerm(const Kernels& kernels, const ModelDescription& model, const Term& own, WeightSource& source)
      : term(own),
        matrix(model.weights[own.weight]),
        companions(model, matrix, source),
        held(source, own.weight, 0),
        tile(matrix, held.tile()),
        multiplier(choose_multiplier(kernels, matrix, companions.get(), own.x.count)) {}

  // Codes are staged as their groups' order allows, which differs from one matrix to the next.
  [[nodiscard]] bool stages_as(const HeldTerm& other) const {
    return term.x.data == other.term.x.data && term.x.count == other.term.x.count &&
           matrix.inputs == other.matrix.inputs && matrix.encoding == other.matrix.encoding &&
           multiplier.index() == other.multiplier.index() &&
           !std::holds_alternative<CodeMultiplier>(multiplier);
  }

  const Term& term;
  const Weight& matrix;
  HeldCompanions companions;
  HeldTile held;
  TileView tile;
  Multiplier multiplier;
  std::byte* staged = nullptr;
  std::optional<Items> items;
  // Among those of all the terms.
  size_t end_row = 0;
  size_t end_item = 0;
};

bool is_resident(const ModelDescription& model, WeightId id, const WeightSource& source) {
  const auto is_held = [&](std::optional<WeightId> own) { return !own || source.holds_whole(*own); };
  const std::optional<Groups>& groups = model.weights[id].groups;
  return is_held(id) && (!groups || std::ranges::all_of(groups->companions(), is_held));
}

// As many of the first terms as are resident and have room to be staged. Returns how many.
size_t multiply_resident(Device& device, const ModelDescription& model, std::span<const Term> terms,
                         WeightSource& source, std::span<std::byte> staging) {
  std::array<std::optional<HeldTerm>, kMostTerms> places;
  std::array<HeldTerm*, kMostTerms> list{};
  size_t count = 0;
  size_t rows = 0;
  for (; count < std::min(terms.size(), kMostTerms) && is_resident(model, terms[count].weight, source);
       ++count) {
    HeldTerm& own = places[count].emplace(device.kernels(), model, terms[count], source);
    if (count > 0 && own.stages_as(*list[count - 1])) {
      own.staged = list[count - 1]->staged;
    } else {
      const size_t bytes = own.term.x.count * cpu_costs::staged_row_bytes(own.matrix.inputs);
      if (bytes > staging.size()) break;
      own.staged = std::exchange(staging, staging.subspan(bytes)).data();
      rows += own.term.x.count;
    }
    own.end_row = rows;
    list[count] = &own;
  }
  if (count == 0) return 0;
  const std::span<HeldTerm*> held = std::span(list).first(count);
  device.for_each_row(rows, held[0]->matrix.inputs, [&](size_t row) {
    const HeldTerm& own = **std::ranges::upper_bound(held, row, {}, &HeldTerm::end_row);
    row -= own.end_row - own.term.x.count;
    stage(own.multiplier, own.term.x[row], own.staged + row * cpu_costs::staged_row_bytes(own.matrix.inputs));
  });

  // Each is cut for its part of the threads, and for two at least, so that none waits long for the last.
  const size_t all_threads = device.pool().thread_count();
  const size_t threads = std::min(all_threads, std::max<size_t>(2, ceil_div(2 * all_threads, count)));
  size_t items = 0;
  for (HeldTerm* const own : held) {
    items += own->items
                 .emplace(own->multiplier, device.kernels(), threads, own->matrix, own->tile,
                          Range{0, own->tile.strip_count()}, own->staged, own->term.out)
                 .count();
    own->end_item = items;
  }
  device.pool().for_each(items, [&](size_t item, size_t thread) {
    const HeldTerm& own = **std::ranges::upper_bound(held, item, {}, &HeldTerm::end_item);
    own.items->multiply(item - (own.end_item - own.items->count()), device.workspace(thread));
  });
  return count;
}

}  // namespace

void prefetch_matrix(const ModelDescription& model, WeightId weight, WeightSource& source) {
  if (const std::optional<Groups>& groups = model.weights[weight].groups) {
    for (const std::optional<WeightId> companion : groups->companions()) {
      if (companion) source.prefetch(*companion);
    }
  }
  source.prefetch(weight);
}

void multiply(Device& device, const ModelDescription& model, WeightId weight, WeightSource& source,
              const Rows& x, std::byte* staging, const Rows& out) {
  const Weight& matrix = model.weights[weight];
  const HeldCompanions companions(model, matrix, source);
  const Multiplier multiplier = choose_multiplier(device.kernels(), matrix, companions.get(), x.count);
  const size_t x_stride_bytes = cpu_costs::staged_row_bytes(matrix.inputs);
  const size_t group_strips = ceil_div(matrix.outputs, cpu_costs::kStripRows) / (x.width / matrix.inputs);
  size_t next_group = 0;
  for (uint32_t line = 0; line < (matrix.input_major ? matrix.inputs : out.width);) {
    const HeldTile held(source, weight, line);
    line += held.tile().lines;
    const TileView tile(matrix, held.tile());
    const size_t first = tile.outputs().first / cpu_costs::kStripRows;
    for (size_t done = 0; done < tile.strip_count();) {
      if (first + done == next_group * group_strips) {
        device.for_each_row(x.count, matrix.inputs, [&](size_t row) {
          stage(multiplier, x[row] + next_group * matrix.inputs, staging + row * x_stride_bytes);
        });
        ++next_group;
      }
      const size_t end = std::min(tile.strip_count(), next_group * group_strips - first);
      const Items items(multiplier, device.kernels(), device.pool().thread_count(), matrix, tile,
                        {done, end - done}, staging, out);
      device.pool().for_each(
          items.count(), [&](size_t item, size_t thread) { items.multiply(item, device.workspace(thread)); });
      done = end;
    }
  }
}

void multiply_together(Device& device, const ModelDescription& model, std::span<const Term> terms,
                       WeightSource& source, std::span<std::byte> staging) {
  while (!terms.empty()) {
    const size_t done = multiply_resident(device, model, terms, source, staging);
    if (done == 0) multiply(device, model, terms[0].weight, source, terms[0].x, staging.data(), terms[0].out);
    terms = terms.subspan(std::max<size_t>(done, 1));
  }
}

}  // namespace snug::cpu
