#pragma once

#include <string>
#include <vector>

#include "base/reporter.h"
#include "models/narrowing.h"
#include "plan/plan.h"
#include "plan/speed.h"

// --quantize and --dtype: applying them, and telling those whose weights stream what they would bring.
namespace snug {

// Says what it did, and warns of an option that changes nothing.
void apply_lossy_options(ModelDescription& model, const Narrowing& narrowing, Reporter& reporter);

class LossyOffers {
 public:
  LossyOffers() = default;
  // Plans the request with each option that would shrink the model further. `model` is the request's first,
  // and is left as it was.
  LossyOffers(ModelDescription& model, const Narrowing& chosen, const PlanRequest& request,
              uint64_t budget_bytes);

  // Empty if there is no such option.
  [[nodiscard]] std::string line(const Bandwidths& measured) const;

 private:
  struct Offer {
    std::string_view option;
    ModelPlan plan;
  };

  std::vector<Offer> offers_;
};

}  // namespace snug
