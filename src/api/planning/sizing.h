#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "chat/chat_options.h"
#include "models/narrowing.h"
#include "plan/plan.h"
#include "text/tokenizer.h"

namespace snug {

inline constexpr uint32_t kUsualNewTokens = 512;
// What a chat's text may take for each token of its context.
inline constexpr uint64_t kChatBytesPerToken = 16;

enum class DeviceChoice { automatic, cpu, gpu };

// Requests that are all known at the start, and of which only the total time matters.
struct Backlog {
  uint64_t requests = 1;
  uint32_t prompt_tokens = 1;  // Of a typical one.
  uint32_t new_tokens = 1;
  uint32_t longest_tokens = 0;             // A bound on any prompt and its answer together.
  uint32_t usual_new_tokens = UINT32_MAX;  // The longest answer to a request that sets no limit.
  uint64_t bytes_each = 0;                 // What the caller holds for each sequence that runs at once.
  bool chooses_concurrency = true;
  uint64_t held_bytes = 0;  // What the caller holds whatever the concurrency.
};
// Whether a model's vision tower is loaded. `if_room` means only where that costs text nothing.
enum class ImageUse { none, if_room, required };

// A PEFT adapter, named as a model is.
struct AdapterOption {
  std::string name;  // By which requests choose it. Without one, it serves all that choose no other.
  std::string path;
  bool is_optional = false;  // It was found, not asked for, and is left out if it does not fit the model.
};

struct ModelOptions {
  std::string model;  // A folder, a weights file or a Hub id.
  std::optional<uint64_t> ram_bytes;
  std::optional<uint32_t> threads;
  std::optional<uint32_t> context_tokens;
  std::optional<uint32_t> prefill_chunk;
  bool lowers_context = false;  // To the model's limit, instead of refusing more.
  bool has_q8_cache = false;
  std::optional<uint64_t> swap_bytes;  // See GpuRequest.
  std::optional<bool> packs;           // By default, where that is faster.
  uint32_t concurrency = 1;
  bool raises_concurrency = false;  // For a server, as far as its GPUs have room.
  DeviceChoice device = DeviceChoice::automatic;
  std::vector<uint64_t> vram_bytes;  // None, one for all the GPUs, or one for each.
  std::optional<double> vram_share;  // Of each GPU's whole memory, where no size is given.
  Overflow overflow = Overflow::automatic;
  Narrowing narrowing;
  Speculate speculate = Speculate::automatic;
  std::optional<std::string> draft;  // A smaller model, named as the first is.
  ChatOptions chat;
  std::optional<Backlog> backlog;  // A Service is then planned and scheduled for throughput.
  ImageUse images = ImageUse::none;
  std::optional<uint32_t> image_tokens;  // Images are scaled down to so many. 0 turns them off.
  bool pools = false;                    // It is to embed or rerank, even if it could generate.
  bool is_side_model = false;            // It runs on the processor, within a share of another's budget.
  // Further models that a server holds within the same budget, named as the first is.
  std::optional<std::string> embedder;
  std::optional<std::string> reranker;
  std::vector<AdapterOption> adapters;
  std::optional<uint32_t> tp;  // How many GPUs work on each layer together. By default the plan chooses.
};

// What a server holds for its clients, if its context has so many tokens.
using ClientBytes = std::function<uint64_t(uint32_t context_tokens)>;

// Turns what a user asks for into what the planner is asked for, with all that lies outside the arenas.
struct Sizing {
  const ModelDescription& model;
  const ModelOptions& options;
  uint32_t threads = 1;
  bool uses_hub = false;
  bool downloads_weights = false;
  TokenizerMemory tokenizer;
  GpuRequest gpus;
  const ModelDescription* draft = nullptr;
  uint32_t image_tokens = 0;  // See Workload.

  [[nodiscard]] uint32_t longest_context() const {
    return options.context_tokens.value_or(model.context_limit);
  }

  // The context is the prompt and its answer, whatever the budget, so that memory cannot cut an answer short.
  [[nodiscard]] PlanRequest for_prompt(size_t prompt_tokens, uint64_t prompt_bytes,
                                       std::optional<uint32_t> new_tokens) const;
  // While weights stream, the default context shrinks until its cache takes a tenth of the budget.
  [[nodiscard]] PlanRequest for_chat(std::optional<uint32_t> new_tokens, uint64_t budget_bytes) const;
  // The pool, and then a default context, shrink until all the weights fit or the cache takes a tenth.
  [[nodiscard]] PlanRequest for_serving(const ClientBytes& client_bytes, uint64_t budget_bytes) const;
  // The context is one window of a text. Its rows get logits in as few passes as a tenth of the budget
  // allows.
  [[nodiscard]] PlanRequest for_scoring(uint64_t budget_bytes) const;
};

}  // namespace snug
