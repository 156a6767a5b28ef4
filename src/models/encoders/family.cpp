#include "models/encoders/family.h"

namespace snug {

Family encoder_family() {
  static constexpr Architecture kArchitectures[] = {
      {"bert", "bertmodel", {"bert.", "encoder.layer."}, build_bert},
      {"camembert", "camembertmodel", {"roberta.", "encoder.layer."}, build_roberta},
      {"distilbert", "distilbertmodel", {"distilbert.", "transformer.layer."}, build_distilbert},
      {"modernbert", "modernbertmodel", kUsualNaming, build_modernbert},
      {"mpnet", "mpnetmodel", {"mpnet.", "encoder.layer."}, build_mpnet},
      {"roberta", "robertamodel", {"roberta.", "encoder.layer."}, build_roberta},
      {"xlm-roberta", "xlmrobertamodel", {"roberta.", "encoder.layer."}, build_roberta},
  };
  return {kArchitectures, {}};
}

Classifier find_classifier(std::string_view model_type) {
  for (const Architecture& architecture : encoder_family().architectures) {
    if (architecture.model_type != model_type) continue;
    return architecture.build == build_bert         ? classify_bert
           : architecture.build == build_distilbert ? classify_distilbert
           : architecture.build == build_modernbert ? classify_modernbert
                                                    : classify_roberta;
  }
  return nullptr;
}

}  // namespace snug
