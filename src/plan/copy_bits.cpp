#include "plan/copy_bits.h"

#include <algorithm>
#include <cmath>

namespace snug {
namespace {

// After a norm with a bias, as in GPT-2, a few of the head's inputs are a hundred times the rest. They
// magnify its rounding so much that even eight bits lose one token in twenty.
constexpr double kOutlierWeighting = 200;

bool has_biased_last_norm(const ModelDescription& model) {
  return std::ranges::any_of(model.stages.back().operations(), [](const Operation& operation) {
    const auto* const norm = std::get_if<Norm>(&operation.action);
    return norm != nullptr && norm->bias;
  });
}

uint64_t count_of(const Weight& matrix) { return uint64_t{matrix.outputs} * matrix.inputs; }

double rounding_variance(const Encoding& encoding) { return std::pow(4.0, -1.0 * encoding.bits); }

// One copy's step to the next wider format.
struct Widening {
  size_t copy;
  const Encoding* from;
  const Encoding* to;
  uint64_t bytes;
  double worth;
};

}  // namespace

uint64_t bytes_of(const ModelDescription& model, std::span<const MatrixCopy> copies) {
  uint64_t bytes = 0;
  for (const auto& [original, encoding] : copies)
    bytes += encoding->bytes_for(count_of(model.weights[original]));
  return bytes;
}

std::vector<MatrixCopy> choose_copy_bits(const ModelDescription& model, std::span<const WeightId> matrices,
                                         uint64_t bytes, bool is_for_gpu) {
  std::vector<MatrixCopy> copies;
  std::vector<Widening> steps;
  for (const WeightId id : matrices) {
    const Weight& matrix = model.weights[id];
    const uint64_t count = count_of(matrix);
    const Encoding* from = can_copy_as(matrix, kQ40) ? &kQ40 : matrix.encoding;
    copies.push_back({id, from});
    const bool is_head = model.makes_logits(id);
    const bool has_outliers = is_head && has_biased_last_norm(model);
    // Errors in the head go straight into the logits. Elsewhere, small matrices gain the most from a byte.
    const double weighting = has_outliers ? kOutlierWeighting : is_head ? 1 : 2048 / std::sqrt(count);
    const auto widen = [&](const Encoding* to) {
      const double gain = (rounding_variance(*from) - rounding_variance(*to)) / (to->bits - from->bits);
      steps.push_back(
          {copies.size() - 1, from, to, to->bytes_for(count) - from->bytes_for(count), gain * weighting});
      from = to;
    };
    for (const Encoding* const to : {&kQ50, &kQ60, &kQ80}) {
      if (can_copy_as(matrix, *to) && (!is_for_gpu || ggml_type_of(*to))) widen(to);
    }
    if (has_outliers && from == &kQ80 && matrix.encoding->bits >= 16)
      widen(matrix.encoding == &kF32 ? &kF16 : matrix.encoding);
  }
  std::ranges::stable_sort(steps, std::greater(), &Widening::worth);
  uint64_t taken_bytes = bytes_of(model, copies);
  for (const Widening& step : steps) {
    if (copies[step.copy].encoding != step.from || taken_bytes + step.bytes > bytes) continue;
    copies[step.copy].encoding = step.to;
    taken_bytes += step.bytes;
  }
  return copies;
}

std::vector<MatrixCopy> even_copies(const ModelDescription& model, const Encoding& encoding) {
  std::vector<MatrixCopy> copies;
  uint64_t true_bytes = 0;
  for (const WeightId id : copyable_matrices(model)) {
    const Weight& matrix = model.weights[id];
    const bool has_outliers = model.makes_logits(id) && has_biased_last_norm(model);
    const bool is_rounded = can_requantise_as(matrix, encoding) && !has_outliers;
    if (!is_rounded && matrix.groups) return {};  // Its scales are the true matrix's.
    copies.push_back({id, is_rounded ? &encoding : matrix.encoding});
    true_bytes += matrix.encoded_bytes(matrix.line_count());
  }
  return bytes_of(model, copies) <= true_bytes / 4 * 3 ? copies : std::vector<MatrixCopy>();
}

CopySize size_of_copy(const ModelDescription& model) {
  uint64_t bytes = 0;
  uint64_t count = 0;
  for (const Weight& weight : model.weights) {
    if (!weight.is_copy) continue;
    bytes += weight.encoded_bytes(weight.line_count());
    count += count_of(weight);
  }
  return {bytes, count == 0 ? 0 : 8.0 * static_cast<double>(bytes) / static_cast<double>(count)};
}

}  // namespace snug
