#pragma once

#include <cstddef>
#include <cstdint>

#include "base/byte_size.h"

namespace snug::server {

inline constexpr size_t kMostHeaderBytes = 16 * kKiB;
// What is read or formatted at a time for one connection, and the size of each of its socket's buffers.
inline constexpr size_t kPieceBytes = 16 * kKiB;
inline constexpr size_t kMostSequences = 128;  // Of one request: its prompts times its answers to each.
inline constexpr uint32_t kMostTopLogprobs = 20;
inline constexpr size_t kMostShownTokens = 128;  // Whose log-probabilities are asked for by id.
inline constexpr double kMostIdleSeconds = 75;   // Between requests.
// For a whole body to arrive, or any of a response to be taken.
inline constexpr double kMostStalledSeconds = 60;

// All that clients can make us hold.
struct Limits {
  Limits(uint32_t context_tokens, uint32_t concurrency, uint32_t most_waiting);
  // Shares so many more bytes between longer bodies and the ledger, which holds the pixels.
  [[nodiscard]] Limits with_images(uint64_t bytes) const;

  size_t connections;
  uint64_t text_bytes;  // Of one prompt, or one list of messages.
  uint64_t body_bytes;
  size_t json_values;
  uint64_t ledger_bytes;  // Bodies that are arriving or waiting, and accepted requests with their results.
  uint64_t stored_bytes;  // Responses that a later request may name.
  uint32_t mask_threads;

  [[nodiscard]] uint64_t total_bytes(uint32_t vocabulary_size) const;
};

}  // namespace snug::server
