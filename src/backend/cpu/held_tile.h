#pragma once

#include <array>
#include <optional>

#include "graph/description.h"
#include "graph/pass.h"

namespace snug::cpu {

// A quantised matrix's companions, in memory.
struct Companions {
  const Encoding* scale_encoding = nullptr;
  const std::byte* scales = nullptr;
  // Each may be null.
  const std::byte* zeros = nullptr;
  const std::byte* indices = nullptr;
  const std::byte* nested_levels = nullptr;
  const std::byte* nested_scales = nullptr;

  // The plain references, for any layout.
  [[nodiscard]] float scale_of(const Weight& matrix, size_t output, size_t group) const;
  [[nodiscard]] uint32_t zero_of(const Weight& matrix, size_t output, size_t group) const;

  // From the indices.
  [[nodiscard]] uint32_t group_of(size_t input) const;
  // Whether each group is a run of inputs. Refuses indices that are out of range.
  [[nodiscard]] bool is_ordered(const Weight& matrix) const;
};

// Holds nothing for a matrix that is not quantised.
class HeldCompanions {
 public:
  HeldCompanions(const ModelDescription& model, const Weight& matrix, WeightSource& source);

  [[nodiscard]] const Companions& get() const { return companions_; }

 private:
  std::array<std::optional<HeldTile>, 3> tiles_;
  Companions companions_;
};

}  // namespace snug::cpu
