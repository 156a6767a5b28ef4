#include "models/family.h"

#include "models/deepseek/family.h"
#include "models/early/family.h"
#include "models/encoders/family.h"
#include "models/gemma/family.h"
#include "models/hybrid/family.h"
#include "models/llama/family.h"
#include "models/qwen/family.h"

namespace snug {

std::span<const Family> families() {
  static const Family kFamilies[] = {deepseek_family(), early_family(), encoder_family(), gemma_family(),
                                     hybrid_family(),   llama_family(), qwen_family()};
  return kFamilies;
}

}  // namespace snug
