#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "api/model.h"
#include "engine/scheduling/job.h"

namespace snug {

class Scheduler;

// Answers one request at a time, on the caller's thread. What a request shares with the start of the one
// before it is not computed again. Borrows the model, which has been loaded.
class Generator {
 public:
  // Gets each piece of text as it is made, and the token behind it.
  using OnToken = std::function<void(std::string_view text, std::optional<TokenId> token)>;

  explicit Generator(Model& model);
  ~Generator();

  // `prompt` is the request's, encoded.
  Answer generate(const Request& request, std::vector<TokenId> prompt, const OnToken& on_token);
  // Runs a job, or a search's jobs, to the end. Throws if that fails.
  void finish(const Jobs& jobs, const std::function<void()>& after_pass = nullptr);

 private:
  Model& model_;
  std::unique_ptr<Scheduler> scheduler_;
};

}  // namespace snug
