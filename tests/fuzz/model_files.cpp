// The files of a model. Where a target needs several, its input has them one after another.

#include <algorithm>
#include <array>

#include "api/generator.h"
#include "api/pooling/input_encoder.h"
#include "base/error.h"
#include "base/string_util.h"
#include "cli/commands.h"
#include "engine/pooling/pooler.h"
#include "fuzz/targets.h"
#include "text/text_stream.h"

namespace snug::fuzz {
namespace {

constexpr std::string_view kDivider = "\n====\n";

// Any that the input lacks are empty.
template <size_t kCount>
std::array<std::string_view, kCount> parts_of(std::string_view input) {
  std::array<std::string_view, kCount> parts;
  for (std::string_view& part : parts) {
    part = input.substr(0, input.find(kDivider));
    input.remove_prefix(std::min(input.size(), part.size() + kDivider.size()));
  }
  return parts;
}

void write_unless_empty(std::string_view name, std::string_view content) {
  if (!content.empty()) write_file(name, content);
}

void run_model(const std::string& path, const Prompt& prompt) {
  Reporter silent;
  Model model({.model = path, .ram_bytes = 48 * kMiB, .threads = 1, .device = DeviceChoice::cpu}, silent);
  const Request request{.prompt = prompt, .max_new_tokens = 2};
  // Sparse files can hold a model that would take hours.
  if (model.description().parameter_count() > 4'000'000) return;
  std::vector<TokenId> tokens = model.load_for(request);
  Generator(model).generate(request, std::move(tokens), [](auto /*text*/, auto /*token*/) {});
}

uint64_t largest_number_in(std::string_view text) {
  uint64_t largest = 0;
  uint64_t number = 0;
  for (const char letter : text) {
    number = letter >= '0' && letter <= '9' ? (number * 10 + (letter - '0')) % (64 * kGiB) : 0;
    largest = std::max(largest, number);
  }
  return largest;
}

// The file is made to end where its last tensor does, or hardly any would be valid.
void write_safetensors(std::string_view name, std::string_view header) {
  const uint64_t length = header.size();
  write_file(name, std::string(reinterpret_cast<const char*>(&length), sizeof(length)).append(header),
             largest_number_in(header));
}

}  // namespace

// A config and a header.
void fuzz_safetensors(std::string_view input) {
  const auto [config, header] = parts_of<2>(input);
  write_file("config.json", config);
  write_safetensors("model.safetensors", header);
  run_model(scratch_folder(), std::vector<TokenId>{1, 2, 3});
}

// An adapter's config and header, and then those of the model that it lies beside.
void fuzz_adapter(std::string_view input) {
  const auto [config, header] = parts_of<2>(input);
  write_file("adapter_config.json", config);
  write_safetensors("adapter_model.safetensors", header);
  fuzz_safetensors(input.substr(std::min(input.size(), config.size() + header.size() + 2 * kDivider.size())));
}

void fuzz_pytorch(std::string_view input) {
  for (const auto& [name, tensor] : read_checkpoint(write_file("pytorch_model.bin", input)).tensors)
    SNUG_CHECK(tensor.offset_bytes <= input.size() &&
               tensor.size_bytes <= input.size() - tensor.offset_bytes);
}

// Only the header: the weights are zeros.
void fuzz_gguf(std::string_view input) {
  run_model(write_file("model.gguf", input, 4 * kMiB), RawText{"ab c"});
}

void fuzz_config(std::string_view input) {
  static cli::Terminal terminal;
  static const std::vector<cli::PlanCommand> commands = [] {
    std::vector<cli::PlanCommand> all;
    for (const std::string_view engine : advise::kEngineNames) {
      all.push_back(std::get<cli::PlanCommand>(cli::parse_arguments(
          {"plan", scratch_folder(), "--instance", "g5.12xlarge", "--engine", std::string(engine)},
          terminal)));
    }
    return all;
  }();
  write_file("config.json", input);
  execute(commands[input.size() % commands.size()], terminal);
}

// A text, a header, and the other files of an embedder or a reranker.
void fuzz_pooling(std::string_view input) {
  constexpr std::string_view kNames[] = {"config.json",
                                         "tokenizer.json",
                                         "vocab.txt",
                                         "tokenizer_config.json",
                                         "modules.json",
                                         "sentence_bert_config.json",
                                         "config_sentence_transformers.json",
                                         "1_Pooling/config.json"};
  const auto parts = parts_of<std::size(kNames) + 2>(input);
  for (size_t index = 0; index < std::size(kNames); ++index)
    write_unless_empty(kNames[index], parts[index + 2]);
  write_safetensors("model.safetensors", parts[1]);
  Reporter silent;
  Model model({.model = scratch_folder(),
               .ram_bytes = 48 * kMiB,
               .threads = 1,
               .device = DeviceChoice::cpu,
               .pools = true},
              silent);
  if (model.description().parameter_count() > 4'000'000) return;
  std::vector<PoolingInput> inputs;
  model.load_for_pooling(2 * parts[0].size(), 2, [&] {
    InputEncoder encoder(model, {.most_tokens = 64});
    inputs = {encoder.encode(parts[0], "a text"), encoder.encode_pair("a", parts[0], "a pair")};
    return static_cast<uint32_t>(std::max(inputs[0].tokens.size(), inputs[1].tokens.size()));
  });
  Pooler pooler(model.engine().runner(), model.engine().device().kernels());
  pooler.add(std::make_shared<PoolingJob>(std::move(inputs), model.description().pooling->width, false));
  while (pooler.step()) {
  }
}

void fuzz_tokenizer(std::string_view input) {
  const auto [text, whole, settings, pieces, vocabulary, merges, tekken, ranks] = parts_of<8>(input);
  write_unless_empty("tokenizer.json", whole);
  write_unless_empty("tokenizer_config.json", settings);
  write_unless_empty("tokenizer.model", pieces);
  write_unless_empty("vocab.json", vocabulary);
  write_unless_empty("merges.txt", merges);
  write_unless_empty("tekken.json", tekken);
  write_unless_empty("tiktoken.model", ranks);
  Tokenizer::measure(scratch_folder());
  const Tokenizer tokenizer = Tokenizer::load(scratch_folder());
  TextStream stream(tokenizer, {});
  for (const TokenId token : tokenizer.encode(text, true)) stream.push(token);
  for (const char byte : text) stream.push(static_cast<uint8_t>(byte));
  stream.finish();
}

}  // namespace snug::fuzz
