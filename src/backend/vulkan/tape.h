#pragma once

#include <ggml-backend.h>
#include <ggml.h>

#include <utility>

#include "backend/vulkan/memory.h"

namespace snug::gpu {

// Records ggml operations, each with the address of its result, and plays them on one GPU in that order.
// A tensor must not be used after the submit() that follows it.
class Tape {
 public:
  // Throws std::runtime_error if the device does not start.
  Tape(ggml_backend_dev_t device, const Memory& memory);
  ~Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  [[nodiscard]] ggml_context* context() const { return context_; }
  // What is, or by then will be, at an address.
  ggml_tensor* at(Address address, ggml_type type, size_t width, size_t rows = 1);
  ggml_tensor* at(Address address, ggml_type type, size_t width, size_t rows, size_t planes);
  ggml_tensor* record(ggml_tensor* operation, Address result);
  // For one that writes into an operand.
  ggml_tensor* record(ggml_tensor* operation);
  void record_copy(Address from, Address to, size_t floats);
  // Records nothing.
  [[nodiscard]] bool can_play(const ggml_tensor* operation) const;

  // Starts what was recorded, once what came before is done. Throws std::runtime_error if the device fails.
  void submit();
  void wait();
  // Whether to submit() and rewind() before recording a few dozen more.
  [[nodiscard]] bool is_nearly_full() const;
  // Forgets what was recorded and not submitted.
  void rewind();

  // While dry, submit() runs nothing, and only asks the device whether it could.
  void set_dry(bool is_dry) { is_dry_ = is_dry; }
  [[nodiscard]] bool is_dry() const { return is_dry_; }
  void refuse() { was_refused_ = true; }
  // Since the last call.
  bool take_refusal() { return std::exchange(was_refused_, false); }

 private:
  ggml_backend_dev_t device_;
  const Memory& memory_;
  ggml_backend_t backend_;
  ggml_context* context_ = nullptr;
  ggml_context* graph_context_ = nullptr;
  ggml_cgraph* graph_ = nullptr;
  bool is_running_ = false;
  bool is_dry_ = false;
  bool was_refused_ = false;
};

}  // namespace snug::gpu
