#pragma once

#include "backend/cuda/costs/buffers.h"

namespace snug::cuda {

struct SparseWriteStep {
  StateSlot state;
  View keys;
  std::optional<View> values;
};

struct CompressStep {
  Compress action;
};

struct ChooseKeysStep {
  StateSlot state;
  View queries;
  std::optional<View> weights;
  BufferId out = 0;
};

struct AttendSparselyStep {
  AttendSparsely action;
  View queries;
  std::optional<View> choices;
  BufferId out = 0;
};

using SparseSteps = std::tuple<SparseWriteStep, CompressStep, ChooseKeysStep, AttendSparselyStep>;

// For a KvWrite to a sparse kind.
void lower_sparse_write(Lowerer& lowerer, StateSlot state);
void lower(Lowerer& lowerer, const Compress& action);
void lower(Lowerer& lowerer, const ChooseKeys& action);
void lower(Lowerer& lowerer, const AttendSparsely& action);

// What the model needs of this family that it lacks, or nothing.
std::string why_not_sparse(const ModelDescription& model);

}  // namespace snug::cuda
