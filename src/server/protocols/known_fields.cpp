#include "server/protocols/known_fields.h"

#include <algorithm>
#include <map>

#include "base/string_util.h"

namespace snug::server {
namespace {

struct Group {
  std::string_view neutral;  // The values that do nothing, as JSON. Null and empty ones never do anything.
  std::string_view names;
};

// Fields that cannot change a response are left out: ids, priorities, hints about caching, and the details of
// features that are refused here. tests/e2e/request_fields.py has them all.
constexpr Group kGroups[] = {
    {"[]",
     // Lengths and stops.
     "max_tokens max_completion_tokens max_new_tokens max_length max_time stop stop_sequence stop_sequences "
     "stop_strings stop_token_ids stop_regex eos_token_id repetition_detection "
     // The prompt.
     "truncate truncate_prompt_tokens truncation_side suffix prefix input_ids prompt_embeds chat_template "
     "documents tool_prompt generation_prompt task session_params doc_split_options "
     // Sampling.
     "temperature top_h logit_bias sequence_bias bad_words bad_words_ids allowed_token_ids suppress_tokens "
     "begin_suppress_tokens forced_bos_token_id forced_eos_token_id force_words_ids constraints "
     "exponential_decay_length_penalty dola_layers watermarking_config samplers logits_processors "
     "custom_logit_processor custom_params vllm_xargs nvext sampling_params parameters "
     // The answer's form.
     "grammar ebnf regex json_schema structured_outputs structural_tag guided_json guided_regex "
     "guided_choice guided_grammar guided_whitespace_pattern grammar_triggers preserved_tokens chat_format "
     "chat_parser tools functions "
     // Reasoning.
     "reasoning_effort thinking reasoning_budget_message reasoning_budget_start_tag "
     "reasoning_budget_end_tag reasoning_budget_end_tags "
     // Adapters, other services, and more in the response.
     "adapter_id lora lora_path lora_request audio moderation kv_transfer_params ec_transfer_params "
     "bootstrap_host bootstrap_port bootstrap_room cache_salt extra_key prompt_logprobs logprob_token_ids "
     "response_fields"},
    {"[false]",
     "stream echo details decoder_input_details return_full_text ignore_eos truncation add_special_tokens "
     "continue_final_message include_stop_str_in_output no_stop_trim use_beam_search early_stopping "
     "renormalize_logits token_healing watermark watermarking grammar_lazy reasoning_control logprobs "
     "post_sampling_probs return_tokens return_token_ids return_tokens_as_token_ids return_prompt_token_ids "
     "return_prompt_text return_hidden_states return_routed_experts return_weight_versions "
     "return_meta_info return_cached_tokens_details return_spec_tokens_details return_input_ids_in_sglext "
     "return_output_ids_in_sglext return_sampling_mask return_flat_raw_output_top_logprobs "
     "return_flat_raw_sampling_mask clean_up_tokenization_spaces"},
    {"[true]",
     "do_sample skip_special_tokens add_generation_prompt include_reasoning separate_reasoning "
     "stream_reasoning parse_tool_calls cache_prompt"},
    {"[0]",
     "min_tokens min_new_tokens min_length min_p presence_penalty frequency_penalty no_repeat_ngram_size "
     "encoder_no_repeat_ngram_size penalty_alpha diversity_penalty epsilon_cutoff eta_cutoff top_logprobs "
     "top_n_tokens n_probs n_indent mirostat dry_multiplier xtc_probability dynatemp_range"},
    {"[1]",
     "n n_cmpl best_of num_return_sequences num_beams num_beam_groups length_penalty top_p typical_p tfs_z "
     "repetition_penalty repeat_penalty encoder_repetition_penalty guidance_scale"},
    {"[-1]",
     "seed n_predict thinking_token_budget thinking_budget_tokens reasoning_budget_tokens adaptive_target"},
    {"[0, -1]", "top_k top_n_sigma t_max_predict_ms"},
    {"[0, 1]", "min_keep"},
    {R"(["none", "auto"])", "tool_choice function_call"},
    {R"(["auto", "deepseek"])", "reasoning_format"},
    {R"(["medium"])", "verbosity"},
    {R"([["text"]])", "modalities"},
    {R"([{"type": "text"}])", "response_format"}};

const std::map<std::string_view, Json::Array>& neutral_values() {
  static const auto by_name = [] {
    std::map<std::string_view, Json::Array> all;
    for (const Group& group : kGroups) {
      for (const std::string_view name : split(group.names, ' '))
        all[name] = Json::parse(group.neutral, "a table").array();
    }
    return all;
  }();
  return by_name;
}

}  // namespace

void reject_unimplemented(const Fields& fields, std::initializer_list<std::string_view> implements) {
  // With this one, even an empty object asks for something.
  if (fields.has("web_search_options"))
    reject_field("web_search_options", "is not supported here. Leave it out");
  for (const auto& [name, neutral] : neutral_values()) {
    const auto has_name = [wanted = name](std::string_view names) {
      return std::ranges::count(split(names, ' '), wanted) > 0;
    };
    if (fields.has(name) && std::ranges::none_of(implements, has_name)) fields.reject_unless(name, neutral);
  }
}

}  // namespace snug::server
