#pragma once

#include "backend/cuda/kernels/experts.h"

// How the members of a team exchange their parts of a value, within a pass's graph. Each writes its part into
// the inboxes, says that it has, and waits until all have said so. With peer access every member has an inbox
// in its VRAM. Without, they share one in pinned RAM.
namespace snug::cuda {

inline constexpr uint32_t kMostMembers = 32;

// An inbox starts with each member's count of the exchanges that it has written. Two halves follow, which are
// used in turn: nobody can be two exchanges ahead of one who is still reading.
inline constexpr uint64_t kInboxHeaderBytes = kAlignmentBytes;

// In each member's VRAM. A pass of no rows does not read it.
struct TeamState {
  uint32_t member, members;
  uint32_t exchanges;  // That have ended.
  uint32_t finished_blocks;
  uint32_t inbox_count, own_inbox;
  uint64_t half_bytes;
  // In pinned RAM. Once it is not 0 nobody waits, and results mean nothing. It names a member, counted
  // from 1.
  uint32_t* lost;
  std::byte* inboxes[kMostMembers];
};

// What travels: a row of `width` numbers for each of the pass's or, with `pairs`, for each of its experts.
struct Traffic {
  const uint32_t* rows;
  TeamState* team;
  const RoutedPair* pairs;
  uint32_t copies;
  uint32_t width;
  uint32_t is_bf16;  // Where its readers would round it to that anyway.
};

struct SendArguments {
  Traffic traffic;
  Source x;
  uint32_t first_read, first_written, count;  // Columns.
  const uint32_t* tokens;                     // If not null, only rows with a token in this range are sent.
  uint32_t first_token, end_token;
};

struct ReceiveArguments {
  Traffic traffic;
  Source addend;  // Its data may be null.
  Target out;
};

inline constexpr uint32_t kSentColumns = 1024;
inline constexpr uint32_t kReceivedColumns = 4096;
// Rows and their copies, by blocks of columns.
Kernel<SendArguments> send_kernel();
// The same, but a staged row has one block.
Kernel<ReceiveArguments> receive_kernel();

}  // namespace snug::cuda
