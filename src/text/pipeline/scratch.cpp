#include "text/pipeline/scratch.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/error.h"

namespace snug {
namespace {

constexpr size_t kLargeBlockBytes = 16 * kKiB;
constexpr size_t kBlockHeaderBytes = 32;

uint64_t whole_pages(uint64_t bytes) { return round_up(bytes, static_cast<uint64_t>(sysconf(_SC_PAGESIZE))); }

}  // namespace

void Scratch::charge(uint64_t bytes) {
  if (bytes > left_bytes_) {
    refuse("The tokenizer expands this text too much for the memory set aside for it. Use a shorter text.");
  }
  left_bytes_ -= bytes;
}

void* Scratch::do_allocate(size_t bytes, size_t /*alignment*/) {
  if (bytes < kLargeBlockBytes) {
    charge(bytes + kBlockHeaderBytes);
    return operator new(bytes);
  }
  charge(whole_pages(bytes));
  void* const block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) {
    fail("Tokenizing needs {} more memory: {}. Use a shorter text.", format_byte_size(bytes),
         describe_errno(errno));
  }
  return block;
}

void Scratch::do_deallocate(void* block, size_t bytes, size_t /*alignment*/) {
  if (bytes < kLargeBlockBytes) {
    operator delete(block);
    return;
  }
  munmap(block, bytes);
  left_bytes_ += whole_pages(bytes);
}

}  // namespace snug
