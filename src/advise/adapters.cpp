#include "advise/adapters.h"

#include "api/opening/adapters.h"
#include "base/error.h"

namespace snug::advise {

void add_adapters(ModelFacts& facts, const std::vector<AdapterOption>& options, Reporter& reporter) {
  OpenedAdapters adapters(options, facts.adapter, reporter);
  if (adapters.files().empty()) return;
  for (std::shared_ptr<const ModelDescription>* const description : {&facts.description, &facts.with_tower}) {
    if (*description == nullptr) continue;
    auto model = std::make_shared<ModelDescription>(**description);
    std::vector<StampedPath> files;
    Reporter silent;
    adapters.add_to(*model, *facts.text_config, facts.is_gguf, files, silent);
    *description = std::move(model);
  }
  Tensors all{.name = "adapters", .inputs = 0};
  for (const AdapterFiles& files : adapters.files()) {
    for (const auto& [name, tensor] : files.checkpoint.tensors) {
      all.stored_bytes += tensor.size_bytes;
      all.inputs += tensor.encoding != nullptr ? tensor.size_bytes * 8 / tensor.encoding->bits : 0;
    }
  }
  const size_t count = adapters.files().size();
  facts.assumptions.push_back(
      fmt::format("The weights include {} {} ({} as stored), unmerged and all held at once.", count,
                  count == 1 ? "adapter" : "adapters", format_byte_size(all.stored_bytes)));
  facts.tensors.push_back(std::move(all));
}

}  // namespace snug::advise
