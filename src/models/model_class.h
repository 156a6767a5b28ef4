#pragma once

#include <string>
#include <string_view>

#include "checkpoint/config.h"

// What a model was made for, which its class tells and its model_type does not.
namespace snug {

// The first of `architectures`, or empty.
std::string class_of(const Config& config);

// Whether the class has a head that predicts tokens. A bare one, such as GPT2Model, has none of its own.
bool has_generating_class(const Config& config);

// Refuses a tagger, a model that picks out answers, and their like.
void refuse_other_tasks(const Config& config, bool is_encoder);

// Refuses `auto_map` unless the code that it names is a copy of transformers' own class, here in lower case.
void refuse_own_code(const Config& config, std::string_view standard_class);

}  // namespace snug
