#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/sampling/sampler.h"
#include "engine/scheduling/job.h"

namespace snug {

// Keeps the likeliest few beginnings of an answer, one in each of its jobs. At each step every beam offers
// its next tokens, in any order and in as many passes as memory needs, and then the search advances. At the
// end the first jobs get the results, best first. Only the constructor allocates.
class BeamSearch {
 public:
  static uint64_t bytes_for_each_beam(const JobOrder& order);

  explicit BeamSearch(std::span<const std::shared_ptr<Job>> beams);

  [[nodiscard]] size_t size() const { return beams_.size(); }
  // Whether the search waits for this beam's offer. At first, and wherever few tokens are allowed, some beams
  // are empty and make none.
  [[nodiscard]] bool needs(size_t beam) const { return beams_[beam].is_needed; }
  // Changes `logits`. Throws if they are not finite.
  void offer(size_t beam, std::span<float> logits, const Query& query, const JobRules& rules,
             Sampler& sampler);

  [[nodiscard]] bool can_advance() const;
  // Gives each beam that goes on one more token, or ends all the jobs.
  void advance();
  // The beam whose tokens this one had before its last. A beam that is any other's parent is its own too.
  [[nodiscard]] size_t parent_of(size_t beam) const { return beams_[beam].parent; }
  // How many of its answer's tokens a beam that took over another's already had.
  [[nodiscard]] size_t kept_by(size_t beam) const { return beams_[beam].kept_tokens; }
  // For a job that was cancelled or has failed.
  void end_like(const Job& job);

 private:
  static constexpr size_t kNoParent = SIZE_MAX;

  struct Beam {
    std::shared_ptr<Job> job;
    float score = 0;  // The sum of its tokens' steered log-probabilities.
    bool is_needed = false;
    size_t parent = kNoParent;
    size_t kept_tokens = 0;
    std::vector<uint32_t> common_tokens;  // By beam: where their answers part.
  };

  struct Candidate {
    double key;  // What it competes with: its score and, when sampling, noise.
    float score;
    uint32_t beam;
    Choice choice;
  };

  struct Result {
    double score = 0;  // With the length penalty.
    Ending ending = Ending::none;
    std::vector<Choice> answer;
  };

  // Enough that, whichever of them end the answer, every beam can go on.
  static size_t candidate_count(const JobOrder& order);
  [[nodiscard]] const JobOrder& order() const { return beams_[0].job->order(); }
  [[nodiscard]] double with_length_penalty(float score, size_t length) const;
  void keep_result(const Candidate& candidate, Ending ending);
  [[nodiscard]] bool is_done() const;
  void branch(size_t parent, size_t beam);
  void move_beams();

  std::vector<Beam> beams_;
  std::vector<Candidate> candidates_;  // The best of this step so far, best first.
  std::vector<Result> results_;        // Best first. Those with no ending are unused.
  size_t length_ = 1;                  // Of an answer that ends at this step.
};

}  // namespace snug
