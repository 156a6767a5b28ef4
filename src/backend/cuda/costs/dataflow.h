#pragma once

#include <vector>

#include "plan/program.h"

namespace snug::cuda {

// One site's part of a program as a single list, in which every value is written once.
struct Dataflow {
  using ValueId = uint32_t;

  struct Node {
    enum class Kind { operation, input, output, gather, sample };

    Kind kind = Kind::operation;
    const Operation* operation = nullptr;
    std::vector<ValueId> inputs;
    uint32_t width = 0;  // Of its value, which is numbered as the node is.
    uint32_t run = 0;    // In the program.
    bool is_narrow = false;
    std::vector<ValueId> readers;
  };

  Dataflow(const ModelDescription& model, const Program& program, Site site);

  // The node that reads a value, if it is the only one and an operation of the same run.
  [[nodiscard]] std::optional<ValueId> only_reader(ValueId value) const;
  // The node, at or after this one, that makes another value of its stage.
  [[nodiscard]] ValueId sibling(ValueId node, uint32_t value_in_stage) const;

  std::vector<Node> nodes;
};

}  // namespace snug::cuda
