#include "backend/vulkan/tape.h"

#include <stdexcept>

namespace snug::gpu {
namespace {

// Enough for a hundred layers, so that CUDA sees the same graph for every token and can replay it.
constexpr size_t kMostTensors = 8192;
constexpr size_t kSpareTensors = 128;

}  // namespace

Tape::Tape(ggml_backend_dev_t device, const Memory& memory)
    : device_(device), memory_(memory), backend_(ggml_backend_dev_init(device, nullptr)) {
  if (backend_ == nullptr) throw std::runtime_error("its driver did not start");
  context_ = ggml_init({kMostTensors * ggml_tensor_overhead(), nullptr, true});
  graph_context_ = ggml_init({ggml_graph_overhead_custom(kMostTensors, false), nullptr, true});
  graph_ = ggml_new_graph_custom(graph_context_, kMostTensors, false);
}

Tape::~Tape() {
  ggml_backend_free(backend_);
  ggml_free(graph_context_);
  ggml_free(context_);
}

ggml_tensor* Tape::at(Address address, ggml_type type, size_t width, size_t rows) {
  return at(address, type, width, rows, 1);
}

ggml_tensor* Tape::at(Address address, ggml_type type, size_t width, size_t rows, size_t planes) {
  ggml_tensor* const tensor = ggml_new_tensor_3d(context_, type, static_cast<int64_t>(width),
                                                 static_cast<int64_t>(rows), static_cast<int64_t>(planes));
  memory_.bind(tensor, address);
  return tensor;
}

ggml_tensor* Tape::record(ggml_tensor* operation, Address result) {
  memory_.bind(operation, result);
  return record(operation);
}

ggml_tensor* Tape::record(ggml_tensor* operation) {
  ggml_build_forward_expand(graph_, operation);
  return operation;
}

void Tape::record_copy(Address from, Address to, size_t floats) {
  if (floats > 0 && from != to) record(ggml_cont(context_, at(from, GGML_TYPE_F32, floats)), to);
}

bool Tape::can_play(const ggml_tensor* operation) const {
  return ggml_backend_dev_supports_op(device_, operation);
}

void Tape::submit() {
  const int count = ggml_graph_n_nodes(graph_);
  if (count == 0) return;
  for (int index = 0; index < count; ++index) {
    ggml_tensor* const node = ggml_graph_node(graph_, index);
    if (node->view_src != nullptr) node->buffer = node->view_src->buffer;
    if (is_dry_ && !can_play(node)) refuse();
  }
  if (!is_dry_) {
    wait();
    is_running_ = true;
    const ggml_status status = ggml_backend_graph_compute_async(backend_, graph_);
    if (status != GGML_STATUS_SUCCESS) throw std::runtime_error(ggml_status_to_string(status));
  }
  ggml_graph_clear(graph_);
}

void Tape::wait() {
  if (std::exchange(is_running_, false)) ggml_backend_synchronize(backend_);
}

bool Tape::is_nearly_full() const {
  return ggml_used_mem(context_) > (kMostTensors - kSpareTensors) * ggml_tensor_overhead();
}

void Tape::rewind() {
  wait();
  ggml_graph_clear(graph_);
  ggml_reset(context_);
}

}  // namespace snug::gpu
