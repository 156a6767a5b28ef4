#include "text/space_cleaner.h"

#include <algorithm>

namespace snug {

std::string SpaceCleaner::push(std::string_view text, bool is_last) {
  constexpr std::string_view kRuns[] = {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"};
  held_ += text;
  std::string cleaned;
  std::string_view rest = held_;
  const auto may_become = [&](std::string_view run) {
    return run.size() > rest.size() && run.starts_with(rest);
  };
  while (!rest.empty() && (is_last || std::ranges::none_of(kRuns, may_become))) {
    const auto* const run =
        std::ranges::find_if(kRuns, [&](std::string_view one) { return rest.starts_with(one); });
    const bool is_run = run != std::end(kRuns);
    cleaned += is_run ? run->substr(1, run->find_last_not_of(' ')) : rest.substr(0, 1);
    rest.remove_prefix(is_run ? run->size() : 1);
  }
  held_.erase(0, held_.size() - rest.size());
  return cleaned;
}

}  // namespace snug
