// Getting a GPU ready: asking what it can do, making its buffers, rehearsing and loading.

#include <numeric>

#include "backend/cpu/linear.h"
#include "backend/vulkan/converter.h"
#include "backend/vulkan/executor.h"
#include "base/error.h"
#include "base/stopwatch.h"

namespace snug::gpu {

void Executor::run_own_part(size_t stage, const std::vector<Site>& sites) {
  for (size_t step = 0; step < sites.size(); ++step) {
    const Operation& operation = model_.stage(stage).operations()[step];
    if (sites[step] == site_ || is_sliced_head(operation)) run(operation);
  }
}

template <typename AfterStage>
void Executor::run_made_up_tower(const AfterStage& after_stage) {
  const VisionTower& tower = *model_.vision;
  const uint32_t token_count = plan_.workload.image_tokens;
  const uint32_t patch_count = token_count * tower.patches_per_token();
  const Image image{token_count * tower.token_side(), tower.token_side()};
  std::vector<PageTable> pages(model_.states.size());
  pages.back().resize(ceil_div(patch_count, kPageTokens));
  std::iota(pages.back().begin(), pages.back().end(), 0);
  const std::vector<TokenId> tokens(plan_.pass_rows);
  const Route routes[] = {make_route(model_, plan_, false), make_route(model_, plan_, true)};
  for (size_t index = 0; index < tower.stages.size(); ++index) {
    const uint32_t rows = std::min(tower.chunk_rows(index, plan_.pass_rows),
                                   tower.stages[index].has_token_rows ? token_count : patch_count);
    const Segment segment{.tokens = std::span(tokens).first(rows),
                          .pages = pages,
                          .encoded_tokens = patch_count,
                          .tower_image = &image};
    begin_pass({.part = Part::encoder, .segments = {&segment, 1}, .rows = rows});
    begin_stage(index, rows);
    run_own_part(index, routes[rows >= plan_.stream_from_rows ? 1 : 0][index]);
    end_pass();
    after_stage(index);
  }
}

template <typename AfterStage>
void Executor::run_made_up_pass(uint32_t rows, Part part, const AfterStage& after_stage) {
  const bool of_encoder = part == Part::encoder;
  const Workload& workload = plan_.workload;
  // The last page comes first, so that attention reads every cell.
  std::vector<PageTable> pages;
  uint32_t longest = UINT32_MAX;
  for (const uint32_t count : workload.state_pages(model_, plan_.pass_rows)) {
    if (pages.size() == model_.states.size()) break;
    const StateKind& kind = model_.states[pages.size()];
    if (kind.of_encoder == of_encoder || model_.pooling)
      longest = std::min(longest, workload.tokens_of(model_, kind));
    PageTable& table = pages.emplace_back(kind.is_recurrent() ? 0 : count);
    std::iota(table.rbegin(), table.rend(), 0);
  }
  const std::vector<TokenId> tokens(std::min(rows, longest));
  std::vector<Segment> segments;
  for (uint32_t first = 0; first < rows && segments.size() < workload.concurrency; first += longest)
    segments.push_back(
        {std::span(tokens).first(std::min(rows - first, longest)), 0, 0, pages, 1, false, {.to_page = 0}});
  Pass pass{.part = part, .segments = segments};
  for (const Segment& segment : segments) pass.rows += segment.tokens.size();
  begin_pass(pass);

  const Route routes[] = {make_route(model_, plan_, false), make_route(model_, plan_, true)};
  const auto [first_stage, end_stage] = model_.stages_of(part);
  for (size_t index = first_stage; index < end_stage; ++index) {
    if (model_.is_head(index)) set_rows(std::min<uint32_t>(row_count_, workload.all_logit_rows()));
    begin_stage(index, row_count_);
    const std::vector<Site>& sites = routes[row_count_ >= plan_.stream_from_rows ? 1 : 0][index];
    run_own_part(index, sites);
    if (sites.back() == site_ && index + 1 < end_stage) {
      carry(model_.stage(index).result());
    } else {
      submit();
    }
    after_stage(index);
  }
  end_pass();
}

template <typename AfterStage>
void Executor::run_extreme_passes(const AfterStage& after_stage) {
  if (model_.vision) run_made_up_tower(after_stage);
  if (model_.has_encoder()) run_made_up_pass(plan_.pass_rows, Part::encoder, after_stage);
  // A decoder with an encoder starts from one token.
  const uint32_t most_rows = model_.has_encoder() ? plan_.workload.all_logit_rows() : plan_.pass_rows;
  if (most_rows > 1) run_made_up_pass(most_rows, Part::decoder, after_stage);
  run_made_up_pass(1, Part::decoder, after_stage);
  if (model_.draft_stages.empty()) return;
  if (plan_.workload.concurrency > 1) run_made_up_pass(plan_.workload.concurrency, Part::draft, after_stage);
  run_made_up_pass(1, Part::draft, after_stage);
}

Refusals Executor::find_refusals() {
  std::set<size_t> stages;
  tape_.set_dry(true);
  run_extreme_passes([&](size_t stage) {
    submit();
    if (tape_.take_refusal()) stages.insert(stage);
  });
  tape_.set_dry(false);
  return {stages, refused_mixtures_};
}

bool Executor::allocate() {
  const uint64_t kernel_bytes =
      ggml_costs::context_bytes(gpu_.api, gpu_.kind) - ggml_costs::bare_context_bytes(gpu_.api, gpu_.kind);
  if (!memory_.allocate(plan_.gpus[site_].pool_bytes + kernel_bytes, gpu_.kind == GpuKind::discrete))
    return false;
  const auto write_divisors = [&](Address to, std::vector<float> frequencies) {
    for (float& number : frequencies) number = 1 / number;
    memory_.write(to, frequencies.data(), frequencies.size() * sizeof(float));
  };
  for (size_t index = 0; index < model_.ropes.size(); ++index) {
    write_divisors(rope_divisors_[index].usual, model_.ropes[index].frequencies);
    write_divisors(rope_divisors_[index].when_long, model_.ropes[index].long_frequencies);
    const Rope& rope = model_.ropes[index];
    for (size_t axis = 0; axis < ggml_costs::kAxes && !rope.axes.empty(); ++axis) {
      std::vector<float> frequencies = rope.frequencies;
      for (size_t pair = 0; pair < frequencies.size(); ++pair)
        frequencies[pair] *= rope.axes[pair] == axis ? 1 : 0;
      write_divisors(rope_divisors_[index].by_axis[axis], std::move(frequencies));
    }
  }
  return true;
}

bool Executor::rehearse() {
  try {
    run_extreme_passes([](size_t /*stage*/) {});
    // Vulkan makes a staging buffer of its own at the first read, where it cannot use ours.
    memory_.read_staged(values_, std::min(plan_.staging_bytes, scratch_.value_bytes));
  } catch (const std::runtime_error&) {
    return false;
  }
  memory_.clear(Memory::Use::state);
  return true;
}

double Executor::measure_pass_seconds(uint32_t rows) {
  WeightSource* const source = std::exchange(source_, nullptr);
  const Stopwatch stopwatch;
  run_made_up_pass(rows, Part::decoder, [](size_t /*stage*/) {});
  const double seconds = stopwatch.seconds();
  source_ = source;
  // The pass ran on uninitialised inputs and may have left NaNs in the KV cache, which a mask does not hide.
  memory_.clear(Memory::Use::state);
  return seconds;
}

uint64_t Executor::peak_bytes() {
  uint64_t bytes = memory_.reserved_bytes() + ggml_costs::bare_context_bytes(gpu_.api, gpu_.kind);
  if (gpu_.kind == GpuKind::discrete) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    ggml_backend_dev_memory(device_, &free_bytes, &total_bytes);
    bytes = std::max<uint64_t>(bytes, gpu_.free_bytes - std::min<uint64_t>(gpu_.free_bytes, free_bytes));
  }
  peak_bytes_ = std::max(peak_bytes_, bytes);
  return peak_bytes_;
}

void Executor::load_vectors() {
  const auto write_vector = [&](Address to, WeightId id) {
    memory_.write(to, source_->vector(id), model_.weights[id].inputs * sizeof(float));
  };
  for (size_t index = 0; index < model_.position_biases.size(); ++index) {
    if (const std::optional<WeightId> table = model_.position_biases[index].table)
      write_vector(bias_tables_[index], *table);
  }
  for (WeightId id = 0; id < model_.weights.size(); ++id) {
    if (plan_.site_of(id) == site_ && model_.weights[id].role == WeightRole::vector)
      write_vector(weights_[id].address, id);
  }
  // Here they lie as [tap][column].
  for_each_action<Convolve>(model_, [&](const Convolve& action, const Operation& operation) {
    if (plan_.site_of(action.weights) != site_) return;
    const float* const factors = source_->vector(action.weights);
    const size_t width = operation.output.width;
    memory_.write_rows(weights_[action.weights].address, action.taps, width * sizeof(float),
                       [&](size_t tap, std::byte* to) {
                         for (size_t column = 0; column < width; ++column)
                           reinterpret_cast<float*>(to)[column] = factors[column * action.taps + tap];
                       });
  });
}

void Executor::load(cpu::Device& host, WeightSource& weights, std::span<std::byte> gather,
                    Reporter& reporter) {
  host_ = &host;
  source_ = &weights;
  load_vectors();
  std::set<WeightId> loaded;
  load_adapters(loaded);
  for (const auto& [key, held] : by_head_) {
    load_by_head(held);
    loaded.insert(key.first);
  }
  std::vector<WeightId> matrices;
  for (WeightId id = 0; id < model_.weights.size(); ++id) {
    const WeightRole role = model_.weights[id].role;
    if (plan_.site_of(id) == site_ && role != WeightRole::companion && role != WeightRole::vector &&
        !loaded.contains(id))
      matrices.push_back(id);
  }
  for (const WeightId id : matrices) cpu::prefetch_matrix(model_, id, weights);
  // Last, since the disk reads on past its end.
  if (plan_.gpus[site_].head_rows > 0) matrices.push_back(*plan_.sliced_head);
  const auto bytes_of = [&](WeightId id) {
    return model_.weights[id].encoding->bytes_for(outputs_of(id).count * model_.weights[id].inputs);
  };
  uint64_t total_bytes = 0;
  for (const WeightId id : matrices) total_bytes += bytes_of(id);
  const std::string task = fmt::format("loading GPU {}", site_);
  uint64_t done_bytes = 0;
  for (const WeightId id : matrices) {
    load_matrix(id, gather);
    done_bytes += bytes_of(id);
    reporter.progress(task, done_bytes, total_bytes);
  }
}

void Executor::load_matrix(WeightId id, std::span<std::byte> gather) {
  const Weight& weight = model_.weights[id];
  HeldWeight& held = weights_[id];
  const ggml_costs::Form form = ggml_costs::form_of(weight, trust_);
  const cpu::HeldCompanions companions(model_, weight, *source_);
  const std::vector<int32_t> order = sort_inputs(weight, form, companions.get());
  if (order.empty()) held.order.reset();
  if (!order.empty() && weight.mixture) {
    throw misplaced_trust(
        fmt::format("the inputs of '{}' are reordered, though its config does not say so", weight.name),
        ggml_costs::Trust::nothing);
  }
  if (held.order) memory_.write(*held.order, order.data(), order.size() * sizeof(int32_t));
  const Converter converter(*host_, weight, form, companions.get(), order);

  const bool uses_gather = weight.input_major && !gather.empty();
  const std::span<std::byte> buffer = uses_gather ? gather : memory_.staging();
  const uint64_t row_bytes = ggml_costs::row_bytes(form, weight.inputs);
  const size_t most_rows = buffer.size() / row_bytes >= weight.outputs
                               ? weight.outputs
                               : round_down(buffer.size() / row_bytes, cpu_costs::kStripRows);
  const cpu::Range wanted = outputs_of(id);
  const auto send = [&](cpu::Range rows) {
    const Address to = held.address + (rows.first - wanted.first) * row_bytes;
    if (uses_gather) {
      memory_.write(to, gather.data(), rows.count * row_bytes);
    } else {
      memory_.write_staged(to, rows.count * row_bytes);
    }
  };
  const cpu::Range inputs{0, weight.inputs};

  if (weight.input_major) {
    // Every tile has a part of every row, so the matrix is read once for each bufferful.
    for (size_t index = 0; index * most_rows < weight.outputs; ++index) {
      const cpu::Range rows = cpu::piece(index, most_rows, weight.outputs);
      for (uint32_t line = 0; line < weight.inputs;) {
        const HeldTile tile(*source_, id, line);
        line += tile.tile().lines;
        converter.convert(tile.tile(), rows, inputs, buffer.data());
      }
      send(rows);
    }
    return;
  }
  for (size_t row = wanted.first; row < wanted.first + wanted.count;) {
    const HeldTile tile(*source_, id, static_cast<uint32_t>(row));
    const size_t end =
        std::min<size_t>(tile.tile().first_line + tile.tile().lines, wanted.first + wanted.count);
    while (row < end) {
      const cpu::Range rows{row, std::min(most_rows, end - row)};
      converter.convert(tile.tile(), rows, inputs, buffer.data());
      send(rows);
      row += rows.count;
    }
  }
}

}  // namespace snug::gpu
