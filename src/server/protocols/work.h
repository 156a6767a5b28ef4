#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "api/requests/answer_reader.h"
#include "api/service.h"
#include "chat/message_adapter.h"
#include "server/http/exchange.h"
#include "server/limits.h"
#include "server/protocols/body.h"
#include "server/settings.h"

namespace snug::server {

class ResponseStore;

// What a protocol has to work with, once the model is ready.
struct Context {
  const Settings& settings;
  Service& service;
  Limits limits;
  Ledger& ledger;
  std::string model_name;
  bool has_chat_template;
  MessageAdapter adapter;
  Json task_settings;  // The config's task_specific_params for the server's task. An object, or null.
  ResponseStore* responses = nullptr;  // Null if none are stored.
  AdapterId lora = 0;
  std::vector<Context> loras;  // The same again for each named adapter, in the model's own context only.

  // Use these, not the service's: an adapter may have its own.
  [[nodiscard]] PromptEncoder& encoder() const { return service.model().encoder(lora); }
  [[nodiscard]] const Tokenizer& tokenizer() const { return service.tokenizer(lora); }
  [[nodiscard]] const ChatFormat& format() const { return service.format(lora); }
};

// One request's jobs, and all else that is kept while it is answered. They are cancelled when it ends.
class Work {
 public:
  Work(const Context& context, Dialect dialect);
  ~Work();
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;

  struct Fit {
    std::optional<uint32_t> most_tokens;  // The prompt is cut to so many,
    bool leaves_room = false;             // or to leave room for the answer.
    bool cuts_end = false;                // Otherwise its start goes.
    bool keeps_special_tokens = true;     // Those that the tokenizer put around it.
    // Sees the prompt's length, once that is known to fit, and may set the answer's.
    std::function<void(uint32_t, Request&)> adjust;
  };
  // Adds `count` answers to one prompt, with successive seeds or from one search. Its text is kept if it is
  // to be echoed. These are slow, and throw Rejection or BadField.
  void add(Request request, uint32_t count, bool keeps_text, const Fit& fit);
  // The same for a prompt that has been encoded.
  void add(Request request, std::vector<TokenId> prompt, uint32_t count, bool keeps_text, const Fit& fit);
  void submit();
  // For what else the response holds. Throws Rejection.
  void charge(uint64_t bytes);

  // Waits for every job. Throws Rejection if one failed.
  Reply until_ended() const;
  void throw_if_failed() const;
  // Grows whenever a job gains a token or ends.
  [[nodiscard]] uint64_t progress_count() const;

  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] const Tokenizer& tokenizer() const { return context_.tokenizer(); }
  [[nodiscard]] size_t size() const { return jobs_.size(); }
  [[nodiscard]] const Job& job(size_t index) const { return *jobs_[index]; }
  [[nodiscard]] size_t answers_each() const { return jobs_.size() / texts_.size(); }
  [[nodiscard]] const std::string& prompt_text(size_t index) const { return texts_[index / answers_each()]; }
  [[nodiscard]] AnswerReader reader(size_t index, bool keeps_stop, const Markers* markers = nullptr) const;

 private:
  void cut(const Request& request, std::vector<TokenId>& prompt, uint32_t kept, const Fit& fit) const;
  void fit_to_context(Request& request, std::vector<TokenId>& prompt, const Fit& fit) const;

  const Context& context_;
  Dialect dialect_;
  std::shared_ptr<Ledger::Lease> lease_;
  Jobs jobs_;                       // One for each answer.
  Jobs all_jobs_;                   // With the beams that give none.
  std::vector<std::string> texts_;  // By prompt.
  std::vector<std::string> stops_;
  const TokenRules* rules_ = nullptr;  // That have been charged for.
};

// Both throw Rejection.
void check_prompt_size(const Context& context, uint64_t bytes);
std::vector<TokenId> encode(const Context& context, const Prompt& prompt);

}  // namespace snug::server
