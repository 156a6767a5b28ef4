#include "engine/scheduling/beam_search.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "backend/noise.h"

namespace snug {

size_t BeamSearch::candidate_count(const JobOrder& order) {
  return std::max<size_t>(2, 1 + order.end_tokens.size()) * order.beams.count;
}

uint64_t BeamSearch::bytes_for_each_beam(const JobOrder& order) {
  return sizeof(BeamSearch) + sizeof(Beam) + sizeof(Result) + order.most_new_tokens * sizeof(Choice) +
         order.beams.count * sizeof(uint32_t) +
         (candidate_count(order) / order.beams.count + 1) * sizeof(Candidate);
}

BeamSearch::BeamSearch(std::span<const std::shared_ptr<Job>> beams) : results_(beams.size()) {
  for (const std::shared_ptr<Job>& job : beams)
    beams_.push_back(
        {.job = job, .is_needed = beams_.empty(), .common_tokens = std::vector<uint32_t>(beams.size())});
  candidates_.reserve(candidate_count(order()) + 1);
  for (Result& result : results_) result.answer.reserve(order().most_new_tokens);
}

void BeamSearch::offer(size_t beam, std::span<float> logits, const Query& query, const JobRules& rules,
                       Sampler& sampler) {
  const size_t wanted = candidate_count(order());
  const std::span<const float> logprobs = sampler.score_for_beams(logits, query, rules, wanted / size());
  const uint64_t key = noise_key(mix_bits(query.sampling.seed) + beam, query.history.size());
  // Ties are settled by place, so that the order of the offers does not matter.
  const auto is_better = [](const Candidate& left, const Candidate& right) {
    return std::tie(right.key, left.beam, left.choice.token) <
           std::tie(left.key, right.beam, right.choice.token);
  };
  for (TokenId token = 0; token < logits.size(); ++token) {
    // The rules may ban every token. Like greedy search, it then takes the first.
    const bool is_banned = logits[token] <= kBannedLogit;
    if (is_banned && token > 0) continue;
    const float score = is_banned ? kBannedLogit : std::max(beams_[beam].score + logits[token], kBannedLogit);
    const double noise = query.sampling.temperature == 0 ? 0 : gumbel_noise(noise_bits(key, token));
    const Candidate candidate{score + noise, score, static_cast<uint32_t>(beam), {token, logprobs[token]}};
    if (candidates_.size() == wanted && !is_better(candidate, candidates_.back())) continue;
    candidates_.insert(std::ranges::upper_bound(candidates_, candidate, is_better), candidate);
    if (candidates_.size() > wanted) candidates_.pop_back();
  }
  beams_[beam].is_needed = false;
}

bool BeamSearch::can_advance() const {
  return std::ranges::none_of(beams_,
                              [](const Beam& beam) { return beam.is_needed || beam.job->has_ended(); });
}

double BeamSearch::with_length_penalty(float score, size_t length) const {
  return score / std::pow(static_cast<double>(length), order().beams.length_penalty);
}

void BeamSearch::keep_result(const Candidate& candidate, Ending ending) {
  const double score = with_length_penalty(candidate.score, length_);
  const auto place = std::ranges::find_if(
      results_, [&](const Result& result) { return result.ending == Ending::none || result.score < score; });
  if (place == results_.end()) return;
  std::rotate(place, results_.end() - 1, results_.end());
  place->score = score;
  place->ending = ending;
  place->answer.clear();
  const Job& job = *beams_[candidate.beam].job;
  for (size_t position = job.answer_start(); position < job.known().size(); ++position)
    place->answer.push_back(job.choice_at(position));
  place->answer.push_back(candidate.choice);
}

// The candidates are those that would go on.
bool BeamSearch::is_done() const {
  if (candidates_.empty()) return true;
  if (results_.back().ending == Ending::none) return false;
  const Beams& settings = order().beams;
  const bool longest_is_best =
      settings.stopping == Beams::Stopping::if_hopeless && settings.length_penalty > 0;
  return settings.stopping == Beams::Stopping::early ||
         with_length_penalty(candidates_[0].score, longest_is_best ? order().most_new_tokens : length_) <=
             results_.back().score;
}

void BeamSearch::advance() {
  std::ranges::sort(candidates_, [](const Candidate& left, const Candidate& right) {
    return std::tie(right.score, left.beam, left.choice.token) <
           std::tie(left.score, right.beam, right.choice.token);
  });
  size_t going_on = 0;
  for (size_t rank = 0; rank < candidates_.size() && going_on < size(); ++rank) {
    const Candidate candidate = candidates_[rank];
    if (rank > 0 && candidate.score <= kBannedLogit) break;
    const Ending ending = beams_[candidate.beam].job->ending_at(candidate.choice.token);
    if (ending == Ending::none) {
      candidates_[going_on++] = candidate;
    } else if (rank < size()) {
      keep_result(candidate, ending);
    }
  }
  candidates_.resize(going_on);
  if (!is_done()) return move_beams();
  for (size_t beam = 0; beam < size(); ++beam) {
    // Where the rules leave fewer answers than were asked for, the best is repeated.
    const Result& result = results_[results_[beam].ending == Ending::none ? 0 : beam];
    beams_[beam].job->end_with(result.answer, result.ending);
  }
}

void BeamSearch::branch(size_t parent, size_t beam) {
  Beam& child = beams_[beam];
  child.parent = parent;
  child.kept_tokens = child.common_tokens[parent];
  child.job->take_answer_of(*beams_[parent].job, child.kept_tokens);
  for (size_t other = 0; other < size(); ++other) {
    child.common_tokens[other] = beams_[other].common_tokens[beam] =
        other == parent ? child.job->made() : beams_[parent].common_tokens[other];
  }
}

// A beam's best child stays in it, so that only the others need their state made again.
void BeamSearch::move_beams() {
  for (Beam& beam : beams_) beam.parent = kNoParent;
  for (const Candidate& candidate : candidates_) beams_[candidate.beam].parent = candidate.beam;
  for (Candidate& candidate : candidates_) {
    if (beams_[candidate.beam].is_needed) {
      const auto unused =
          static_cast<uint32_t>(std::ranges::find(beams_, kNoParent, &Beam::parent) - beams_.begin());
      branch(std::exchange(candidate.beam, unused), unused);
    }
    beams_[candidate.beam].is_needed = true;
    beams_[candidate.beam].score = candidate.score;
  }
  for (const Candidate& candidate : candidates_) beams_[candidate.beam].job->push(candidate.choice);
  candidates_.clear();
  ++length_;
}

void BeamSearch::end_like(const Job& job) {
  for (const Beam& beam : beams_) {
    if (beam.job->has_ended()) continue;
    if (job.progress().ending == Ending::failed) {
      beam.job->failed_with_pass = job.failed_with_pass;
      beam.job->fail(job.failure, job.failure_kind);
    } else {
      beam.job->end(Ending::cancelled);
    }
  }
}

}  // namespace snug
