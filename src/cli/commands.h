#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "advise/setup.h"
#include "api/model.h"
#include "cli/terminal.h"
#include "explain/hints.h"
#include "server/deployment/deployment.h"

namespace snug::cli {

struct RunCommand {
  ModelOptions model;
  Json::Object settings;  // For GenerationSettings, under transformers' names.
  Request request;        // All but its prompt.
  std::optional<std::string> prompt;
  std::optional<std::vector<TokenId>> token_ids;
  std::optional<std::string> system;
  bool raw = false;
  std::vector<std::string> image_files;
  std::vector<std::string> documents;      // For a reranker, whose query is the prompt.
  std::optional<std::string> prompt_name;  // One of sentence-transformers' prompts.
};

struct TokenizeCommand {
  std::string model;
  std::optional<std::string> text;
  std::optional<std::string> messages_file;
  ChatOptions chat;
};

struct BenchCommand {
  ModelOptions model;
  std::optional<uint32_t> prompt_tokens;
  std::optional<uint32_t> new_tokens;
};

struct PerplexityCommand {
  ModelOptions model;
  std::string file;
  std::optional<uint32_t> most_windows;
};

struct ServeCommand {
  server::Settings settings;
  server::Flags flags;
  std::optional<uint32_t> parent;  // The id of the process that embeds the server.
};

struct BatchCommand {
  ServeCommand serve;
  std::string input;
  std::string output;
  std::optional<uint32_t> most_new_tokens;
};

struct PlanCommand {
  std::string model;
  advise::Setup setup;
  std::optional<std::string> cloud;
  std::optional<std::string> html_file;
};

struct ExplainCommand {
  std::optional<std::string> log;
  explain::Hints hints;
};

struct DevicesCommand {};

struct PullCommand {
  std::string model;
};

struct ListCommand {};

struct RemoveCommand {
  std::vector<std::string> models;
};

// Help, the version, or a shell's completions.
struct PrintCommand {
  std::string text;
};

using Command = std::variant<RunCommand, TokenizeCommand, BenchCommand, PerplexityCommand, ServeCommand,
                             BatchCommand, PlanCommand, ExplainCommand, DevicesCommand, PullCommand,
                             ListCommand, RemoveCommand, PrintCommand>;

// Tells `terminal` about --json and --quiet first, so that a refusal is printed in the form asked for.
Command parse_arguments(const std::vector<std::string>& arguments, Terminal& terminal);

void execute(const RunCommand& command, Terminal& terminal);
void execute(const TokenizeCommand& command, Terminal& terminal);
void execute(const BenchCommand& command, Terminal& terminal);
void execute(const PerplexityCommand& command, Terminal& terminal);
void execute(const ServeCommand& command, Terminal& terminal);
void execute(const BatchCommand& command, Terminal& terminal);
void execute(const PlanCommand& command, Terminal& terminal);
void execute(const ExplainCommand& command, Terminal& terminal);
void execute(const DevicesCommand& command, Terminal& terminal);
void execute(const PullCommand& command, Terminal& terminal);
void execute(const ListCommand& command, Terminal& terminal);
void execute(const RemoveCommand& command, Terminal& terminal);
inline void execute(const PrintCommand& command, Terminal& /*terminal*/) { Terminal::print(command.text); }

// What `snug serve` holds for its clients, by default.
uint64_t server_client_bytes(uint32_t context_tokens, uint32_t concurrency, uint32_t vocabulary_size);

// `snug run` on a terminal with no prompt.
// `settings` is each turn's request, but for its prompt.
void chat(const RunCommand& command, const Request& settings, Model& model, Terminal& terminal);

}  // namespace snug::cli
