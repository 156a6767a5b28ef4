#include "api/generator.h"

#include "api/requests/answer_reader.h"
#include "api/requests/job_order.h"
#include "chat/answer_parser.h"
#include "engine/scheduling/scheduler.h"

namespace snug {

Generator::Generator(Model& model)
    : model_(model),
      scheduler_(
          std::make_unique<Scheduler>(model.engine().runner(),
                                      Scheduler::Settings{.concurrency = model.beam_slots(),
                                                          .keeps_last_sequence = model.beam_slots() == 1},
                                      model.engine().speculator())) {}

Generator::~Generator() = default;

void Generator::finish(const Jobs& jobs, const std::function<void()>& after_pass) {
  const std::shared_ptr<Job>& job = jobs[0];
  scheduler_->add(jobs);
  try {
    while (!scheduler_->is_idle()) {
      scheduler_->step();
      if (after_pass) after_pass();
    }
  } catch (...) {
    job->cancel();
    throw;
  }
  if (job->progress().ending == Ending::failed) throw Error(job->failure_kind, job->failure);
}

Answer Generator::generate(const Request& request, std::vector<TokenId> prompt, const OnToken& on_token) {
  model_.check_prompt(prompt, request, model_.context_tokens());
  const Jobs jobs = make_jobs(make_order(model_, request, std::move(prompt)), 1);
  const std::shared_ptr<Job>& job = jobs[0];
  const JobOrder& order = job->order();
  const Tokenizer* const tokenizer = model_.makes_text() ? &model_.encoder().tokenizer() : nullptr;
  const ChatFormat& format = model_.encoder().format_for(request.prompt);
  const AnswerPlan plan{&format,
                        tokenizer != nullptr
                            ? format.thought_after(job->tokens_before(job->answer_start()), *tokenizer)
                            : Thought::impossible};
  AnswerParser parser(plan);
  AnswerReader reader(*job, tokenizer, request.stops, &format.markers);

  Answer answer{.prompt_tokens = order.prompt};
  finish(jobs, [&] {
    while (const std::optional<AnswerReader::Piece> piece = reader.next()) {
      answer.tokens.push_back(piece->choice.token);
      answer.logprobs.push_back(piece->choice.logprob);
      answer.text += format.markers.unmarked(piece->text);
      const size_t known_bytes = answer.content.size();
      for (const AnswerParser::Part& part : parser.push(piece->text, piece->ending != Ending::none)) {
        const bool is_reasoning = part.kind == AnswerParser::Part::Kind::reasoning;
        (is_reasoning ? answer.reasoning : answer.content) += part.text;
        if (is_reasoning && request.on_reasoning) request.on_reasoning(part.text);
      }
      on_token(std::string_view(answer.content).substr(known_bytes), piece->choice.token);
    }
  });
  on_token("", std::nullopt);
  const Ending ending = job->progress().ending;
  answer.finish_reason = ending == Ending::eos    ? FinishReason::eos
                         : ending == Ending::stop ? FinishReason::stop
                                                  : FinishReason::length;
  answer.prefill_seconds = job->first_token_seconds;
  answer.decode_seconds = job->ended_seconds - job->first_token_seconds;
  return answer;
}

}  // namespace snug
