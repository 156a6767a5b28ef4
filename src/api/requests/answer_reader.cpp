#include "api/requests/answer_reader.h"

namespace snug {

std::span<const TokenId> text_context(const JobOrder& order) {
  constexpr size_t kMostTokens = 32;
  if (order.decoder_start) return {&*order.decoder_start, 1};
  return std::span(order.prompt).last(std::min(order.prompt.size(), kMostTokens));
}

AnswerReader::AnswerReader(const Job& job, const Tokenizer* tokenizer, std::vector<std::string> stops,
                           const Markers* markers)
    : job_(job),
      markers_(markers),
      filter_(markers != nullptr ? markers->with_marked(std::move(stops)) : std::move(stops)) {
  if (tokenizer != nullptr) stream_.emplace(*tokenizer, text_context(job.order()));
}

std::optional<AnswerReader::Piece> AnswerReader::next() {
  const Job::Progress progress = job_.progress();
  if (count_ == progress.new_tokens) return std::nullopt;
  const size_t position = job_.answer_start() + count_++;
  const Choice choice = job_.choice_at(position);
  const bool was_cut_off = progress.ending == Ending::cancelled || progress.ending == Ending::failed;
  const Ending ending = count_ == progress.new_tokens && !was_cut_off ? progress.ending : Ending::none;
  text_.clear();
  if (!stream_) return Piece{position, choice, text_, ending};
  if (ending != Ending::eos)
    text_ = markers_ != nullptr ? markers_->push(*stream_, choice.token) : stream_->push(choice.token);
  if (count_ > job_.order().stopless_tokens) text_ = filter_.push(text_);
  if (ending != Ending::none) {
    text_ += filter_.push(stream_->finish());
    text_ += filter_.finish();
  }
  return Piece{position, choice, text_, ending};
}

bool AnswerReader::is_done() const {
  const Job::Progress progress = job_.progress();
  return progress.ending != Ending::none && count_ == progress.new_tokens;
}

}  // namespace snug
