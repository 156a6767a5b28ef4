#pragma once

#include "api/pooling/input_encoder.h"
#include "api/pooling/pooling_service.h"
#include "server/served_models.h"

namespace snug::server {

// One request to an embedder or a classifier. Its job is cancelled when it ends.
class PoolingWork {
 public:
  static constexpr size_t kMostInputs = 16384;

  // Chooses the model, and reads the fields about prompts and truncation. Like all that comes before the
  // reply, it throws Rejection, BadField or Error.
  PoolingWork(const Context& context, const Fields& body, ServedModel::Kind kind);
  ~PoolingWork();
  PoolingWork(const PoolingWork&) = delete;
  PoolingWork& operator=(const PoolingWork&) = delete;

  [[nodiscard]] const std::string& model_name() const { return served_.name; }
  [[nodiscard]] const Pooling& pooling() const { return worker_.pooling(); }
  [[nodiscard]] uint32_t hidden_width() const;

  // `name` is the field's, with any index.
  void add_text(const std::string& text, const std::string& name);
  void add_pair(const std::string& first, const std::string& second, const std::string& name);
  void add_tokens(const Json& list, const std::string& name);
  // For what else the response holds.
  void charge(uint64_t bytes);
  void submit(bool gives_tokens = false);

  [[nodiscard]] size_t size() const { return job_->inputs().size(); }
  // Waits for as many results as the job can hold, so that most failures come before the response begins.
  Reply until_begun() const { return until_finished(std::min(size(), job_->room()) - 1); }
  // Lets go of the results before this one, and waits for it. Throws Rejection if the job fails.
  Reply advance_to(size_t index) const;
  [[nodiscard]] std::span<float> result(size_t index) const { return job_->result(index); }
  [[nodiscard]] Json usage() const;

 private:
  void add(PoolingInput input);
  void count_text(uint64_t bytes);
  Reply until_finished(size_t index) const;

  const Context& context_;
  ServedModel served_;
  PoolingWorker& worker_;
  std::optional<InputEncoder> encoder_;  // Until it is submitted.
  std::shared_ptr<Ledger::Lease> lease_;
  std::vector<PoolingInput> inputs_;
  uint64_t prompt_bytes_ = 0;
  uint64_t text_bytes_ = 0;
  uint64_t tokens_ = 0;
  std::shared_ptr<PoolingJob> job_;
};

// Appends the server's embedders and rerankers.
void add_pooling_models(const Context& context, std::vector<ServedModel>& models);
// The one of those that the body names, or else the first model if it is one. Otherwise null.
Model* find_pooling_model(const Context& context, const Fields& body);

}  // namespace snug::server
