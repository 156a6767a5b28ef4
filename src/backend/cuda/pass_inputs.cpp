#include "backend/cuda/pass_inputs.h"

#include <cfloat>
#include <cmath>

#include "backend/cuda/kernels/recurrent_kernels.h"
#include "backend/noise.h"
#include "base/arithmetic.h"
#include "graph/image_geometry.h"

namespace snug::cuda {
namespace {

// Lists, one after another, in memory that is then copied to the GPU as a whole.
class ListWriter {
 public:
  ListWriter(std::span<std::byte> pinned, const std::byte* device) : pinned_(pinned), device_(device) {}

  template <typename Item>
  std::span<Item> take(size_t count) {
    std::byte* const start = pinned_.data() + used_bytes_;
    used_bytes_ += round_up(count * sizeof(Item), 16);
    SNUG_CHECK(used_bytes_ <= pinned_.size());
    return {reinterpret_cast<Item*>(start), count};
  }

  template <typename Item>
  [[nodiscard]] const Item* on_device(std::span<Item> list) const {
    return reinterpret_cast<const Item*>(device_ +
                                         (reinterpret_cast<const std::byte*>(list.data()) - pinned_.data()));
  }

  template <typename Item>
  const Item* copy(std::span<const Item> items) {
    const std::span<Item> list = take<Item>(items.size());
    std::ranges::copy(items, list.begin());
    return on_device(list);
  }

  // `for_each` is called twice, with a function that takes each item.
  template <typename ForEach>
  ItemList list(const ForEach& for_each) {
    uint32_t count = 0;
    for_each([&](const AttentionItem& /*item*/) { ++count; });
    const std::span<AttentionItem> items = take<AttentionItem>(count);
    for_each([next = items.begin()](const AttentionItem& item) mutable { *next++ = item; });
    return {on_device(items), count};
  }

  [[nodiscard]] uint64_t used_bytes() const { return used_bytes_; }

 private:
  std::span<std::byte> pinned_;
  const std::byte* device_;
  uint64_t used_bytes_ = 0;
};

float finite_float(double value) { return static_cast<float>(std::clamp<double>(value, FLT_MIN, FLT_MAX)); }

bool is_penalised(const Query& query) {
  return is_sampled(query) && query.kind != Query::Kind::score &&
         penalises(query.sampling, query.steering.penalties);
}

// The lists of one sequence's queries, which differ only in how much of the history they have.
struct SharedLists {
  const RowCount* counted = nullptr;
  const uint32_t* history = nullptr;  // After the tokens that are counted.
  const RowBias* biases = nullptr;
  const uint32_t* banned = nullptr;

  SharedLists(std::span<const Query> queries, ListWriter& writer) {
    for (auto query = queries.rbegin(); query != queries.rend(); ++query) {
      const Steering& steering = query->steering;
      if (history == nullptr && is_penalised(*query)) {
        const std::span<RowCount> list = writer.take<RowCount>(steering.counts.size());
        std::ranges::transform(steering.counts, list.begin(),
                               [](TokenCount count) { return RowCount{count.token, count.in_answer}; });
        counted = writer.on_device(list);
        history = writer.copy(query->history.subspan(steering.counted_tokens));
      }
      if (banned == nullptr && !steering.banned.empty()) banned = writer.copy(steering.banned);
      if (biases != nullptr || steering.biases.empty()) continue;
      const std::span<RowBias> list = writer.take<RowBias>(steering.biases.size());
      std::ranges::transform(steering.biases, list.begin(),
                             [](TokenBias bias) { return RowBias{bias.token, bias.bias}; });
      biases = writer.on_device(list);
    }
  }
};

RowQuery row_query(const Query& query, uint32_t logit_row, uint32_t own_row, const SharedLists& lists) {
  SNUG_CHECK(query.top.size() <= kMostTopTokens);
  const Sampling& sampling = query.sampling;
  const Steering& steering = query.steering;
  const size_t answer_tokens = std::max<size_t>(query.history.size() - steering.answer_start, 1);
  const bool is_guess = query.kind == Query::Kind::guess;
  return {.kind = query.kind == Query::Kind::score ? RowQuery::Kind::score
                  : is_guess                       ? RowQuery::Kind::guess
                                                   : RowQuery::Kind::choice,
          .logit_row = logit_row,
          .token = is_guess ? query.token_limit : query.token,
          .top_count = static_cast<uint32_t>(query.top.size()),
          .noise_key = noise_key(sampling.seed, query.history.size()),
          .inverse_temperature = sampling.temperature == 0 ? 0 : finite_float(1 / sampling.temperature),
          .top_k = sampling.top_k,
          .top_p = static_cast<float>(sampling.top_p),
          .least_gap = sampling.min_p > 0 ? static_cast<float>(std::max<double>(
                                                sampling.temperature * std::log(sampling.min_p), -FLT_MAX))
                                          : -INFINITY,
          .repetition_penalty = finite_float(sampling.repetition_penalty),
          .presence_penalty = static_cast<float>(steering.penalties.presence),
          .frequency_penalty = static_cast<float>(
              steering.penalties.frequency /
              (steering.penalties.frequency_is_share ? static_cast<double>(answer_tokens) : 1)),
          .counted_length = is_penalised(query) ? static_cast<uint32_t>(steering.counts.size()) : 0,
          .history_length =
              is_penalised(query) ? static_cast<uint32_t>(query.history.size() - steering.counted_tokens) : 0,
          .answer_start = static_cast<uint32_t>(steering.answer_start -
                                                std::min(steering.answer_start, steering.counted_tokens)),
          .own_row = own_row,
          .bias_count = static_cast<uint32_t>(steering.biases.size()),
          .banned_count = static_cast<uint32_t>(steering.banned.size()),
          .counted = lists.counted,
          .history = lists.history,
          .biases = lists.biases,
          .banned = lists.banned};
}

void write_rows(const ModelDescription& model, const Pass& pass, bool samples, ListWriter& writer,
                PassHeader& header) {
  const std::span<RowInfo> infos = writer.take<RowInfo>(pass.rows);
  const std::span<uint32_t> logit_rows = writer.take<uint32_t>(pass.logit_rows);
  const std::span<RowQuery> queries = writer.take<RowQuery>(samples ? pass.queries.size() : 0);
  header = {.sequences = static_cast<uint32_t>(pass.segments.size()),
            .row_infos = writer.on_device(infos),
            .logit_row_numbers = writer.on_device(logit_rows),
            .queries = writer.on_device(queries)};
  for (uint32_t sequence = 0; sequence < pass.segments.size(); ++sequence) {
    const Segment& segment = pass.segments[sequence];
    const SharedLists lists(queries.empty() ? std::span<const Query>()
                                            : pass.queries.subspan(header.logit_rows, segment.logit_rows),
                            writer);
    for (uint32_t i = 0; i < segment.tokens.size(); ++i, ++header.rows) {
      const uint32_t position = segment.first_position + i;
      RowInfo& info = infos[header.rows] = {looked_up_token(model, segment, position),
                                            segment.chosen_by.value_or(kNone),
                                            position,
                                            sequence,
                                            segment.is_long ? 1U : 0U,
                                            segment.adapter};
      std::ranges::copy(coordinates_of(model, segment, position), info.coordinates);
      info.is_image = image_at(segment.images, position) != nullptr ? 1 : 0;
      if (i + segment.logit_rows < segment.tokens.size()) continue;
      const uint32_t logit_row = header.logit_rows++;
      logit_rows[logit_row] = header.rows;
      if (!queries.empty() && is_sampled(pass.queries[logit_row]))
        queries[header.query_count++] = row_query(pass.queries[logit_row], logit_row, header.rows, lists);
    }
  }
}

AttentionWork write_attention(const Residence& residence, uint32_t index, const Pass& pass,
                              ListWriter& writer) {
  const StateKind& kind = residence.model.states[index];
  const AttentionLayout& layout = residence.layout.attention[index];
  const uint32_t group = layout.group;
  const std::span<Sight> sights = writer.take<Sight>(pass.segments.size());
  const std::span<Seen> all_seen = writer.take<Seen>(pass.rows);
  uint32_t row = 0;
  uint64_t slot = 0;
  for (size_t sequence = 0; sequence < pass.segments.size(); ++sequence) {
    const Segment& segment = pass.segments[sequence];
    const auto tokens = static_cast<uint32_t>(segment.tokens.size());
    const std::span<Seen> seen = all_seen.subspan(row, tokens);
    for (uint32_t token = 0; token < tokens; ++token) {
      const Span span = seen_from(kind, segment, segment.first_position + token);
      seen[token] = {span.first, span.end};
    }
    const uint32_t first = seen.front().first;
    const uint32_t last = seen.back().end - 1;
    Sight& sight = sights[sequence] = {.first_row = row,
                                       .tokens = tokens,
                                       .first_position = segment.first_position,
                                       .first_span = first / layout.span_cells,
                                       .spans = last / layout.span_cells + 1 - first / layout.span_cells,
                                       .first_slot = kNone,
                                       .first_page = first / kPageCells,
                                       .last_page = last / kPageCells,
                                       .seen = writer.on_device(seen)};
    const std::span<uint32_t> frames = writer.take<uint32_t>(sight.last_page + 1 - sight.first_page);
    for (size_t i = 0; i < frames.size(); ++i)
      frames[i] = residence.state.frame_of(index, segment.pages[index][sight.first_page + i]);
    sight.pages = writer.on_device(frames);
    row += tokens;
    if (tokens > kMostSplitTokens || slot + uint64_t{tokens} * sight.spans > layout.split_slots) continue;
    sight.first_slot = static_cast<uint32_t>(slot);
    slot += uint64_t{tokens} * sight.spans;
  }
  if (group == 0) return {writer.on_device(sights)};

  const auto for_each_sequence = [&](bool is_split, const auto& visit) {
    for (uint32_t sequence = 0; sequence < sights.size(); ++sequence) {
      if ((sights[sequence].first_slot != kNone) == is_split) visit(sequence, sights[sequence]);
    }
  };
  const auto whole = [&](auto take) {
    for_each_sequence(false, [&](uint32_t sequence, const Sight& sight) {
      // Late tokens take longest, so they go first.
      for (auto block = static_cast<uint32_t>(ceil_div(uint64_t{sight.tokens} * group, layout.whole_queries));
           block-- > 0;)
        take({sequence, block * layout.whole_queries, 0});
    });
  };
  const auto split = [&](auto take) {
    for_each_sequence(true, [&](uint32_t sequence, const Sight& sight) {
      for (uint32_t span = sight.first_span; span < sight.first_span + sight.spans; ++span) {
        for (uint32_t query = 0; query < sight.tokens * group; query += layout.split_queries)
          take({sequence, query, span});
      }
    });
  };
  const auto merge = [&](auto take) {
    for_each_sequence(true, [&](uint32_t sequence, const Sight& sight) {
      for (uint32_t token = 0; token < sight.tokens; ++token) take({sequence, token, 0});
    });
  };
  return {writer.on_device(sights), writer.list(whole), writer.list(split), writer.list(merge)};
}

const RecurrentSegment* write_recurrence(const StateStore& state, uint32_t kind,
                                         std::span<const Segment> segments, ListWriter& writer) {
  static_assert(kNoPage == kNone);
  const std::span<RecurrentSegment> list = writer.take<RecurrentSegment>(segments.size());
  uint32_t row = 0;
  for (size_t sequence = 0; sequence < segments.size(); ++sequence) {
    const auto tokens = static_cast<uint32_t>(segments[sequence].tokens.size());
    const Recurrence& pages = segments[sequence].recurrence;
    list[sequence] = {row,
                      tokens,
                      state.frame_of(kind, pages.from_page),
                      state.frame_of(kind, pages.to_page),
                      state.frame_of(kind, pages.snapshot_page),
                      pages.snapshot_after};
    row += tokens;
  }
  return writer.on_device(list);
}

}  // namespace

bool is_sampled(const Query& query) {
  return query.kind != Query::Kind::later && query.kind != Query::Kind::values;
}

uint64_t write_inputs(const Residence& residence, const Pass& pass, std::span<std::byte> pinned) {
  ListWriter writer(pinned, residence.parts[PassLayout::inputs]);
  PassHeader& header = writer.take<PassHeader>(1)[0];
  write_rows(residence.model, pass, residence.layout.bytes[PassLayout::results] > 0, writer, header);
  for (uint32_t index = 0; index < residence.model.states.size(); ++index) {
    const StateKind& kind = residence.model.states[index];
    if (!uses_kind(pass.part, kind)) continue;
    if (kind.is_recurrent()) {
      header.recurrent = write_recurrence(residence.state, index, pass.segments, writer);
      continue;
    }
    header.attention[index] = write_attention(residence, index, pass, writer);
    header.attention[index].gathered = writer.copy(residence.state.gathered(index));
    header.attention[index].gathered_count = static_cast<uint32_t>(residence.state.gathered(index).size());
    SNUG_CHECK(pass.rows > kAlwaysSplitRows || header.attention[index].whole.count == 0);
  }
  return writer.used_bytes();
}

uint64_t write_late_inputs(const Residence& residence, uint32_t first_row, std::span<const Query> queries,
                           std::span<std::byte> pinned, const std::byte* device) {
  ListWriter writer(pinned, device);
  PassHeader& header = writer.take<PassHeader>(1)[0];
  const std::span<RowQuery> all = writer.take<RowQuery>(std::ranges::count_if(queries, is_sampled));
  header = {.queries = writer.on_device(all)};
  for (uint32_t index = 0; index < queries.size(); ++index) {
    const Query& query = queries[index];
    if (!is_sampled(query)) continue;
    RowQuery& own = all[header.query_count++] =
        row_query(query, first_row + index, kNone, SharedLists({&query, 1}, writer));
    if (query.steering.allowed.empty()) continue;
    SNUG_CHECK(query.steering.allowed.size() == ceil_div(residence.model.vocabulary_size, 64));
    own.allowed = writer.copy(query.steering.allowed);
  }
  return writer.used_bytes();
}

}  // namespace snug::cuda
