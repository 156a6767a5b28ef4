#include "backend/vulkan/memory.h"

#include <cstring>

#include "backend/vulkan/costs/costs.h"
#include "base/error.h"

namespace snug::gpu {

Memory::Memory(ggml_backend_dev_t device, uint64_t staging_bytes)
    : device_(device), type_(ggml_backend_dev_buffer_type(device)), staging_bytes_(staging_bytes) {}

Memory::~Memory() {
  for (const Buffer& buffer : buffers_) ggml_backend_buffer_free(buffer.handle);
  ggml_backend_buffer_free(pinned_);
}

Address Memory::reserve(Use use, uint64_t bytes) {
  if (bytes == 0) return {};
  bytes = ggml_costs::aligned(bytes);
  const uint64_t most_bytes = ggml_backend_buft_get_max_size(type_);
  auto buffer = std::ranges::find_if(
      buffers_, [&](const Buffer& other) { return other.use == use && other.bytes + bytes <= most_bytes; });
  if (buffer == buffers_.end()) buffer = buffers_.insert(buffer, {use});
  buffer->bytes += bytes;
  return {static_cast<size_t>(buffer - buffers_.begin()), buffer->bytes - bytes};
}

uint64_t Memory::reserved_bytes() const {
  uint64_t bytes = 0;
  for (const Buffer& buffer : buffers_) bytes += buffer.bytes;
  return bytes;
}

bool Memory::allocate(uint64_t spare_bytes, bool pins_staging) {
  for (Buffer& buffer : buffers_) {
    buffer.handle = ggml_backend_buft_alloc_buffer(type_, buffer.bytes);
    if (buffer.handle == nullptr) return false;
    // So told, the CUDA back end clears what its kernels read past the end of a streamed matrix.
    if (buffer.use == Use::scratch)
      ggml_backend_buffer_set_usage(buffer.handle, GGML_BACKEND_BUFFER_USAGE_COMPUTE);
    ggml_backend_buffer_clear(buffer.handle, 0);
  }
  // ggml aborts if its pool cannot grow, so find out now.
  ggml_backend_buffer_t spare = ggml_backend_buft_alloc_buffer(
      type_, std::min<uint64_t>(spare_bytes, ggml_backend_buft_get_max_size(type_)));
  if (spare == nullptr) return false;
  ggml_backend_buffer_free(spare);

  ggml_backend_buffer_type_t pinned_type =
      pins_staging ? ggml_backend_dev_host_buffer_type(device_) : nullptr;
  if (pinned_type != nullptr) pinned_ = ggml_backend_buft_alloc_buffer(pinned_type, staging_bytes_);
  if (pinned_ != nullptr) {
    staging_ = {static_cast<std::byte*>(ggml_backend_buffer_get_base(pinned_)), staging_bytes_};
  } else {
    unpinned_ = std::make_unique<Arena>(staging_bytes_);
    staging_ = unpinned_->take_bytes(staging_bytes_);
  }
  return true;
}

void Memory::clear(Use use) {
  for (const Buffer& buffer : buffers_) {
    if (buffer.use == use) ggml_backend_buffer_clear(buffer.handle, 0);
  }
}

void Memory::bind(ggml_tensor* tensor, Address address) const {
  const Buffer& buffer = buffers_[address.buffer];
  SNUG_CHECK(address.offset_bytes + ggml_nbytes(tensor) <= buffer.bytes);
  if (buffer.handle == nullptr) return;
  tensor->buffer = buffer.handle;
  tensor->data = static_cast<std::byte*>(ggml_backend_buffer_get_base(buffer.handle)) + address.offset_bytes;
}

ggml_tensor Memory::bytes_at(Address address, uint64_t bytes) const {
  SNUG_CHECK(bytes <= staging_.size());
  ggml_tensor tensor{
      .type = GGML_TYPE_I8, .ne = {static_cast<int64_t>(bytes), 1, 1, 1}, .nb = {1, bytes, bytes, bytes}};
  bind(&tensor, address);
  return tensor;
}

void Memory::write_staged(Address to, uint64_t bytes, uint64_t skipped_bytes) {
  ggml_tensor tensor = bytes_at(to, bytes);
  ggml_backend_tensor_set(&tensor, &staging_[skipped_bytes], 0, bytes);
}

void Memory::read_staged(Address from, uint64_t bytes) {
  const ggml_tensor tensor = bytes_at(from, bytes);
  ggml_backend_tensor_get(&tensor, staging_.data(), 0, bytes);
}

void Memory::write(Address to, const void* from, uint64_t bytes) {
  for (uint64_t done = 0; done < bytes; done += staging_.size()) {
    const uint64_t count = std::min<uint64_t>(staging_.size(), bytes - done);
    std::memcpy(staging_.data(), static_cast<const std::byte*>(from) + done, count);
    write_staged(to + done, count);
  }
}

}  // namespace snug::gpu
