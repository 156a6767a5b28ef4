#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "encoding/encoding.h"

namespace snug {

// Indexes ModelDescription::weights.
using WeightId = uint32_t;

// Indexes ModelDescription::adapters. 0 is the model as its own name serves it, with or without an adapter.
using AdapterId = uint32_t;

enum class WeightRole {
  vector,     // A norm's scale or a bias: small, and always in memory.
  matrix,     // Read whole in a pass. It may serve as a table too.
  companion,  // Needed whole, as the file has it, for as long as a quantised matrix is being read.
  table,      // Read a row at a time.
};

// What a vector's stored numbers become as they are read. `ones` is stored nowhere, and is no parameter.
enum class VectorForm { plain, plus_one, minus_exponential, ones };

struct FileRange {
  uint32_t file = 0;
  uint64_t offset_bytes = 0;
  uint64_t size_bytes = 0;
};

// bitsandbytes' scales, quantised in their turn: levels[byte] * scales[its index / size] + offset.
struct NestedScales {
  WeightId levels = 0;
  WeightId scales = 0;
  uint32_t size = 0;
  float offset = 0;
};

// What turns a quantised matrix's codes into weights. Scales and zeros lie as the matrix does: if it is
// input-major they have a row for each group of inputs, and otherwise a column.
struct Groups {
  static constexpr uint32_t kMostUnordered = 1024;

  uint32_t size = 0;
  uint32_t count = 0;
  WeightId scales = 0;
  std::optional<WeightId> zeros;    // Without it, every zero is the middle code.
  std::optional<WeightId> indices;  // Each input's group. Without it, groups are runs of `size`.
  std::optional<NestedScales> nested;
  uint32_t outputs_per_scale = 1;
  uint32_t groups_per_scale = 1;  // In a series that runs on from one row into the next.
  // The config's word, which is good enough to plan by. Answers depend on the tensors alone.
  bool said_symmetric = false;
  bool said_reordered = false;

  // In the order in which they are read.
  [[nodiscard]] std::array<std::optional<WeightId>, 3> companions() const {
    if (nested) return {scales, nested->levels, nested->scales};
    return {scales, zeros, indices};
  }
};

// A weight of `outputs` rows and `inputs` columns; a vector or companion is one row. The file holds it as a
// run of lines, which are its rows or, if `input_major`, its columns. A tile is a run of lines.
struct Weight {
  std::string name;
  WeightRole role = WeightRole::matrix;
  uint32_t outputs = 0;
  uint32_t inputs = 0;
  bool input_major = false;
  bool in_encoder = false;  // Read once for a prompt, not for every token.
  const Encoding* encoding = nullptr;
  std::optional<Groups> groups;
  uint32_t file = 0;
  uint64_t offset_bytes = 0;
  uint64_t line_gap_bytes = 0;  // Between lines, in a view of a wider tensor.
  VectorForm form = VectorForm::plain;
  std::optional<uint32_t>
      mixture;  // For an expert's matrix or companion. Indexes ModelDescription::mixtures.

  // What the file holds, if the user has asked for the narrower `encoding`. Lines are always the file's.
  const Encoding* narrowed_from = nullptr;
  // A second, narrower reading of a matrix, for ModelDescription::draft_stages. Never left on disk.
  bool is_copy = false;
  std::optional<AdapterId> adapter;  // If it is read only for that adapter's rows.
  bool in_mtp = false;               // Of the multi-token prediction layer, which only guesses.

  [[nodiscard]] const Encoding& stored_encoding() const {
    return narrowed_from != nullptr ? *narrowed_from : *encoding;
  }
  [[nodiscard]] uint32_t line_count() const { return input_major ? inputs : outputs; }
  [[nodiscard]] uint64_t line_bytes() const {
    return stored_encoding().bytes_for(input_major ? outputs : inputs);
  }
  // What so many lines take in the weight's own encoding.
  [[nodiscard]] uint64_t encoded_bytes(uint32_t lines) const {
    return narrowed_from == nullptr ? lines * line_bytes()
                                    : encoding->bytes_for(uint64_t{lines} * (input_major ? outputs : inputs));
  }
  [[nodiscard]] uint64_t line_stride_bytes() const { return line_bytes() + line_gap_bytes; }
  [[nodiscard]] uint64_t stored_bytes() const {
    return form == VectorForm::ones ? 0 : line_count() * line_bytes();
  }
  [[nodiscard]] bool is_read_whole() const {
    return role == WeightRole::matrix || role == WeightRole::companion;
  }
  // Codes can be cut only at multiples of 32 lines.
  [[nodiscard]] FileRange range_of(uint32_t first_line, uint32_t lines) const {
    return {file, offset_bytes + first_line * line_stride_bytes(),
            lines * line_stride_bytes() - line_gap_bytes};
  }
};

}  // namespace snug
