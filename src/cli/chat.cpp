#include <algorithm>
#include <cstdio>

#include "api/generator.h"
#include "api/requests/conversation.h"
#include "api/requests/prompt_images.h"
#include "base/string_util.h"
#include "base/utf8.h"
#include "chat/message_adapter.h"
#include "cli/commands.h"

namespace snug::cli {
namespace {

// One line, or several where each but the last ends in a backslash. Empty at the end of input.
std::optional<std::string> read_message(size_t most_bytes) {
  std::fputs("> ", stderr);
  std::string message;
  for (int byte = std::getchar(); byte != EOF; byte = std::getchar()) {
    if (byte != '\n') {
      if (message.size() <= most_bytes) message += static_cast<char>(byte);
    } else if (message.ends_with('\\')) {
      message.back() = '\n';
      std::fputs(". ", stderr);
    } else {
      return message;
    }
  }
  std::fputs("\n", stderr);
  return std::nullopt;
}

// Drops the oldest turns until the answer has room.
Messages fit_to_context(Conversation& conversation, std::string_view question, Model& model,
                        std::optional<uint32_t> new_tokens, Terminal& terminal) {
  const uint32_t answer_room = new_tokens.value_or(std::min(512U, model.context_tokens() / 4));
  const auto fits = [&](const Prompt& prompt) {
    return PromptEncoder::size_bytes(prompt) <= model.most_chat_bytes() &&
           model.encoder().encode(prompt).size() + answer_room <= model.context_tokens();
  };
  size_t dropped = 0;
  while (!fits(conversation.prompt_with(question)) && conversation.drop_oldest_turn()) ++dropped;
  if (dropped > 0) {
    terminal.warn(fmt::format("dropping the oldest {} to stay within the context of {} tokens.",
                              dropped == 1 ? "turn" : fmt::format("{} turns", dropped),
                              model.context_tokens()));
  }
  return conversation.prompt_with(question);
}

}  // namespace

void chat(const RunCommand& command, const Request& settings, Model& model, Terminal& terminal) {
  const bool has_turns = !command.raw && (command.system || model.encoder().has_template());
  const InputImages& images = images_of(settings.prompt);
  Conversation conversation(
      command.system, images,
      has_turns && model.encoder().has_template() && needs_parts(*model.encoder().chat_template()));
  // A system prompt that the template refuses should not wait for the weights to load.
  if (has_turns) model.encoder().text_of(conversation.prompt_with("Hello"));
  model.load_for_chat(settings);
  Generator generator(model);
  terminal.note(
      has_turns ? "Type a message; end a line with \\ to go on. /clear starts afresh, /exit or Ctrl-D leaves."
                : "With no chat template, each line is continued by itself. /exit or Ctrl-D leaves.");

  while (const std::optional<std::string> question = read_message(model.most_chat_bytes())) {
    const std::string word = to_lower(trim(*question));
    if (word == "/exit" || word == "/quit") return;
    if (word == "/clear") conversation.clear();
    if (word.empty() || word == "/clear") continue;
    try {
      if (question->size() > model.most_chat_bytes()) {
        refuse("the message is too long for a context of {} tokens. Shorten it, or raise --context.",
               model.context_tokens());
      }
      Request request = settings;
      const std::string text = decode_text(*question, "the message");
      request.prompt = RawText{text, true, images};
      // A message that is refused must not cost the history.
      Conversation kept = conversation;
      if (has_turns) request.prompt = fit_to_context(kept, text, model, request.max_new_tokens, terminal);
      request.on_reasoning = [&](std::string_view piece) { terminal.show_reasoning(piece); };
      Answer answer = generator.generate(request, model.encoder().encode(request.prompt),
                                         [&](std::string_view piece, std::optional<TokenId> token) {
                                           if (!piece.empty() || !token) terminal.end_reasoning();
                                           Terminal::print(piece);
                                         });
      Terminal::print("\n");
      if (answer.finish_reason == FinishReason::length && !request.max_new_tokens) {
        terminal.note("The answer stops here because the context is full.");
      }
      // Models are trained on histories without their reasoning.
      if (has_turns) kept.add_turn(text, std::move(answer.content));
      conversation = std::move(kept);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::bad_input) throw;
      terminal.report(error);
    }
  }
}

}  // namespace snug::cli
