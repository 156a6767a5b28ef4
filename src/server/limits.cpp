#include "server/limits.h"

#include <algorithm>

#include "api/requests/grammar_enforcer.h"
#include "api/requests/mask_threads.h"
#include "api/requests/prompt_encoder.h"

namespace snug::server {
namespace {

constexpr size_t kSpareConnections = 48;  // For health checks, and clients that are being refused.
// The kernel doubles the size of a socket's two buffers. We hold input, headers and output.
constexpr uint64_t kConnectionBytes = 4 * kPieceBytes + 2 * kMostHeaderBytes + 2 * kPieceBytes;
// A member's key and value, in a list that has just doubled, and a copy.
constexpr uint64_t kJsonValueBytes = 256;
constexpr uint64_t kRequestBytes = 28 * kKiB;  // What a usual one is charged, besides its tokens.
constexpr uint64_t kWaitingBodies = 2;         // Of the longest, in the ledger.
constexpr uint64_t kParsedCopies = 4;          // The parser holds a long string a few times over.
// A long body may be all text, which is copied further before its length is refused.
constexpr uint64_t kLongBodyCopies = 8;
constexpr uint64_t kThreadBytes = 4 * kMiB;  // Two stacks, one of them deep, and the server's own code.

}  // namespace

Limits::Limits(uint32_t context_tokens, uint32_t concurrency, uint32_t most_waiting)
    : connections(size_t{concurrency} + most_waiting + kSpareConnections),
      text_bytes(std::clamp(uint64_t{context_tokens} * 16, 128 * kKiB, kMostPromptBytes)),
      // JSON may spell a character in six bytes. SageMaker's own limit is the upper one.
      body_bytes(std::clamp(4 * text_bytes, 2 * kMiB, 6400 * kKiB)),
      json_values(size_t{context_tokens} + 32768),
      ledger_bytes(std::max(4 * kMiB, kRequestBytes * (uint64_t{concurrency} + most_waiting)) +
                   kWaitingBodies * body_bytes +
                   uint64_t{context_tokens} * (12 * (concurrency + most_waiting) + 8 * kMostTopLogprobs)),
      stored_bytes(std::clamp(4 * text_bytes, kMiB, 16 * kMiB)),
      mask_threads(most_mask_threads(concurrency)) {}

Limits Limits::with_images(uint64_t bytes) const {
  const uint64_t longer_bytes = bytes / 2 / (kWaitingBodies + kLongBodyCopies);
  Limits limits = *this;
  limits.body_bytes += longer_bytes;
  limits.ledger_bytes += bytes - kLongBodyCopies * longer_bytes;
  return limits;
}

uint64_t Limits::total_bytes(uint32_t vocabulary_size) const {
  // One request at a time is parsed, tokenized, and then has its grammar made.
  const uint64_t parsing_bytes = kParsedCopies * body_bytes + json_values * kJsonValueBytes;
  return kThreadBytes + connections * kConnectionBytes + ledger_bytes + stored_bytes + parsing_bytes +
         std::max(PromptEncoder::working_bytes(text_bytes), grammar::kMostCompilingBytes) +
         GrammarEnforcer::most_bytes(vocabulary_size) + (mask_threads - 1) * grammar::Matcher::kBytes;
}

}  // namespace snug::server
