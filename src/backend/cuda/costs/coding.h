#pragma once

#include <vector>

#include "backend/cuda/kernels/arguments.h"
#include "graph/description.h"

// What each quantised encoding becomes on the GPU.
namespace snug::cuda {

// So that a group's number, or an input's place, fits a list's 16 bits.
inline constexpr uint32_t kMostListed = 65536;

struct CodedForm {
  Form form = Form::general;  // If its groups are runs of inputs.
  Coding coding{};
  bool has_lists = false;  // Of each input's group: it has room for them, whether they are needed or not.
  bool is_nested = false;

  bool operator==(const CodedForm&) const = default;
};

// Empty for floats, and for what the kernels lack.
std::optional<CodedForm> coded_form_of(const Weight& weight);

// Its levels and its codebook, as a matrix's tables start. Empty if it has neither.
std::vector<uint32_t> tables_of(const Encoding& encoding);
uint64_t table_words(const Encoding& encoding);

}  // namespace snug::cuda
