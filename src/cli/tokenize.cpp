#include "cli/commands.h"
#include "cli/reports.h"

namespace snug::cli {

void execute(const TokenizeCommand& command, Terminal& terminal) {
  const ModelLocation location = locate_model(command.model, terminal, nullptr);
  PromptEncoder encoder(location.folder, command.chat);
  encoder.use_adapter(location.adapter);
  Prompt prompt;
  if (command.messages_file) {
    const std::string path = *command.messages_file == "-" ? "/dev/stdin" : *command.messages_file;
    Json list = Json::read_file(path, kMostPromptBytes);
    if (!list.is_array() || list.array().empty()) {
      refuse(
          R"({}: it should hold a list of messages. Write it like [{{"role": "user", "content": "Hello"}}].)",
          path);
    }
    prompt = Messages{std::move(list)};
  } else {
    prompt = RawText{argument_or_stdin(command.text)};
  }
  const std::vector<TokenId> tokens = encoder.encode(prompt);
  if (terminal.wants_json) {
    Terminal::print_json({{"text", encoder.text_of(prompt)}, {"tokens", json_list(tokens)}});
    return;
  }
  // In the form that --token-ids takes.
  std::string line;
  for (const TokenId token : tokens) line += fmt::format("{}{}", line.empty() ? "" : ",", token);
  Terminal::print(line + "\n");
}

}  // namespace snug::cli
