#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "backend/cuda/kernels/arguments.h"
#include "graph/adapters.h"
#include "plan/program.h"

// A run as kernels: one step for each launch, or for the few that attention or an adapter takes.
namespace snug::cuda {

using BufferId = uint32_t;

// Rows that pass from one step to others.
struct Buffer {
  Format format = Format::floats;
  uint32_t width = 0;
  bool is_narrow = false;  // It has only the logit rows.
  uint32_t slot = 0;       // Of scratch memory, which buffers share if they are never needed at once.
};

// `width` columns of a buffer of floats: from `first` on, `count` of every `period`.
struct View {
  BufferId buffer = 0;
  uint32_t width = 0;
  uint32_t first = 0;
  uint32_t count = 0;
  uint32_t period = 0;

  [[nodiscard]] bool has_gaps() const { return count < width; }
};

struct LookupStep {
  Lookup action;
  BufferId out;
};

struct NormStep {
  View x;
  bool gathers = false;
  std::optional<Norm> norm;
  std::optional<View> addend;
  BufferId out = 0;
};

struct MapStep {
  std::variant<Scale, Cap, Add, Activate> action;
  View x;
  std::optional<View> y;
  BufferId out = 0;
};

struct ProductStep {
  uint32_t matrix = 0;
  BufferId x = 0;
  std::optional<Activation> activation;
  std::optional<View> addend;
  BufferId out = 0;
};

struct AdaptStep {
  const AdaptedLayer* layer = nullptr;
  View y;
  std::optional<View> x;  // These two only if any change has a low-rank product.
  std::optional<BufferId> inner;
  BufferId out = 0;
};

// Heads, with what is still to be done to them.
struct Heads {
  View x;
  std::optional<Norm> norm;
  std::optional<RoPE> rope;
  HeadStream::Use use = HeadStream::Use::floats;
  BufferId out = 0;  // Unless they go to the cache.
};

struct HeadsStep {
  std::optional<StateSlot> state;
  uint32_t head_width = 0;
  std::vector<Heads> streams;
};

struct AttendStep {
  Attend action;
  BufferId queries;
  BufferId out;
};

struct SampleStep {
  View logits;
};

struct KernelStep {
  std::variant<LookupStep, NormStep, MapStep, ProductStep, AdaptStep, HeadsStep, AttendStep, SampleStep>
      kernel;
  bool is_narrow = false;
};

struct LoweredRun {
  Part part = Part::decoder;
  uint32_t index = 0;        // In its program.
  bool is_first = false;     // Of its pass on this GPU.
  std::vector<View> inputs;  // As the run has them.
  std::vector<KernelStep> steps;
  std::vector<View> outputs;

  [[nodiscard]] const SampleStep* sampling() const {
    return steps.empty() ? nullptr : std::get_if<SampleStep>(&steps.back().kernel);
  }
};

// All that one GPU runs.
struct Lowered {
  std::vector<LoweredRun> runs;
  std::vector<Buffer> buffers;
  std::vector<uint64_t> slot_bytes;
};

}  // namespace snug::cuda
