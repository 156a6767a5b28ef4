#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Each target gives one input to one of our parsers, and to what uses its result. It may refuse the input
// with an Error. tests/e2e/fuzz_seeds.py makes the first inputs.
namespace snug::fuzz {

void fuzz_safetensors(std::string_view input);
void fuzz_pytorch(std::string_view input);
void fuzz_gguf(std::string_view input);
void fuzz_adapter(std::string_view input);
void fuzz_config(std::string_view input);
void fuzz_pooling(std::string_view input);
void fuzz_tokenizer(std::string_view input);
void fuzz_jinja(std::string_view input);
void fuzz_schema(std::string_view input);
void fuzz_answer(std::string_view input);
void fuzz_request(std::string_view input);
void fuzz_batch(std::string_view input);
void fuzz_image(std::string_view input);
void fuzz_log(std::string_view input);

// This process's own, which is emptied before each input.
const std::string& scratch_folder();
// Returns its path. Zeros follow the content, and take no room.
std::string write_file(std::string_view name, std::string_view content, uint64_t zero_bytes = 0);

}  // namespace snug::fuzz
