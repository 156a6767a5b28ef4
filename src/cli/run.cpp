#include <unistd.h>

#include "api/generator.h"
#include "api/requests/conversation.h"
#include "api/requests/prompt_images.h"
#include "base/footprint.h"
#include "base/string_util.h"
#include "chat/message_adapter.h"
#include "cli/commands.h"
#include "cli/pooled_run.h"
#include "cli/reports.h"
#include "engine/speculation/speculator.h"

namespace snug::cli {
namespace {

const char* name_of(FinishReason reason) {
  return reason == FinishReason::eos ? "eos" : reason == FinishReason::stop ? "stop" : "length";
}

InputImages open_images(const RunCommand& command, Model& model) {
  InputImages images;
  for (const std::string& path : command.image_files) {
    // What comes from a pipe is held, in a string that doubles as it grows.
    const uint64_t taken_bytes = kProgramBytes + ImageTotals(images).file_bytes;
    const uint64_t room_bytes = std::max(model.budget_bytes(), taken_bytes + 2 * kMiB) - taken_bytes;
    images.push_back(std::make_shared<InputImage>(model, ImageFile::open(path, room_bytes / 2)));
  }
  return images;
}

ModelOptions options_for(const RunCommand& command) {
  ModelOptions options = command.model;
  options.pools = options.pools || !command.documents.empty() || command.prompt_name;
  if (command.image_files.empty()) return options;
  if (options.image_tokens == 0U)
    refuse("--max-image-tokens 0 turns images off. Leave it out, or leave out --image.");
  if (command.image_files.size() > kMostImages)
    refuse("--image is given {} times, and the limit is {}. Give fewer.", command.image_files.size(),
           kMostImages);
  // A wrong name should not wait for a download.
  for (const std::string& path : command.image_files) {
    if (path.starts_with("http://") || path.starts_with("https://"))
      refuse("--image: snug fetches no images. Download '{}', and give the file.", printable(path));
    if (is_file(path))
      read_image_header(ImageFile::open(path, 0));
    else if (access(path.c_str(), F_OK) != 0)
      open_to_read(path);
  }
  options.images = ImageUse::required;
  return options;
}

Prompt make_prompt(const RunCommand& command, Model& model, InputImages images) {
  if (command.token_ids) return *command.token_ids;
  std::string text = argument_or_stdin(command.prompt);
  if (text.empty() && images.empty())
    refuse("the prompt is empty. Give some text after the model's name, or on standard input.");
  if (command.raw || (!command.system && !model.encoder().has_template()))
    return RawText{std::move(text), true, std::move(images)};
  const std::optional<ChatTemplate>& chat_template = model.encoder().chat_template();
  return Conversation(command.system, std::move(images), chat_template && needs_parts(*chat_template))
      .prompt_with(text);
}

void print_as_it_comes(Model& model, Request request, std::vector<TokenId> prompt, Terminal& terminal) {
  request.on_reasoning = [&](std::string_view text) { terminal.show_reasoning(text); };
  const char* separator = "";
  const Answer answer = Generator(model).generate(
      request, std::move(prompt), [&](std::string_view text, std::optional<TokenId> token) {
        if (!text.empty() || !token) terminal.end_reasoning();
        Terminal::print(text);
        if (!model.makes_text() && token)
          Terminal::print(fmt::format("{}{}", std::exchange(separator, ","), *token));
      });
  if (!answer.content.ends_with('\n')) Terminal::print("\n");
  if (answer.content.empty() && !answer.reasoning.empty() && answer.finish_reason == FinishReason::length)
    terminal.warn("the model was still reasoning when it reached the limit. Raise --max-new-tokens.");
  std::string summary =
      fmt::format("done   {} prompt tokens in {:.2f} s, {} new", answer.prompt_tokens.size(),
                  answer.prefill_seconds, answer.tokens.size());
  if (answer.tokens.size() > 1) {
    summary += fmt::format(" at {:.2f} tokens/s",
                           static_cast<double>(answer.tokens.size() - 1) / answer.decode_seconds);
  }
  if (answer.finish_reason == FinishReason::length) summary += " (the limit)";
  if (model.engine().speculator() != nullptr && model.engine().speculator()->counts().guessed > 0) {
    const GuessCounts counts = model.engine().speculator()->counts();
    summary += fmt::format("; {} of {} guesses were right", counts.accepted, counts.guessed);
  }
  terminal.note(fmt::format("{}; peak RAM {}", summary, format_byte_size(peak_resident_bytes())));
}

}  // namespace

void execute(const RunCommand& command, Terminal& terminal) {
  Model model(options_for(command), terminal);
  if (model.description().pooling) return run_pooling_model(command, model, terminal);
  Request request = command.request;
  request.generation = model.defaults().settings();
  request.generation->take(Fields(command.settings, "the options"), model.description().vocabulary_size);
  InputImages images = open_images(command, model);
  if (!command.prompt && !command.token_ids && !terminal.wants_json && isatty(STDIN_FILENO) != 0) {
    request.prompt = RawText{.images = std::move(images)};
    chat(command, request, model, terminal);
    return;
  }
  request.prompt = make_prompt(command, model, std::move(images));
  const Stopwatch loading;
  std::vector<TokenId> prompt = model.load_for(request);
  const double load_seconds = loading.seconds();
  if (!terminal.wants_json) {
    print_as_it_comes(model, std::move(request), std::move(prompt), terminal);
    return;
  }
  const Answer answer =
      Generator(model).generate(request, std::move(prompt), [](std::string_view, std::optional<TokenId>) {});
  Json::Object result;
  result.emplace_back("text", answer.text);
  if (answer.content != answer.text) {
    result.emplace_back("reasoning", answer.reasoning);
    result.emplace_back("content", answer.content);
  }
  result.emplace_back("prompt_tokens", json_list(answer.prompt_tokens));
  result.emplace_back("tokens", json_list(answer.tokens));
  result.emplace_back("logprobs", json_list(answer.logprobs));
  result.emplace_back("finish_reason", name_of(answer.finish_reason));
  result.emplace_back("seconds", Json::Object{{"load", load_seconds},
                                              {"prefill", answer.prefill_seconds},
                                              {"decode", answer.decode_seconds}});
  result.emplace_back("speculation", speculation_report(model));
  result.emplace_back("memory", memory_report(model));
  Terminal::print_json(std::move(result));
}

}  // namespace snug::cli
