#include "backend/cuda/exchange_launches.h"

#include "backend/cuda/kernels/exchange.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "graph/shard.h"

namespace snug::cuda {

void launch(Launcher& launcher, const ExchangeStep& step) {
  const Residence& home = launcher.home;
  const Buffer& out = home.lowered.buffers[step.out];
  const Traffic traffic{
      .rows = launcher.row_count(),
      .team = home.part<TeamState>(PassLayout::team),
      .pairs = step.pairs ? reinterpret_cast<const RoutedPair*>(launcher.floats(*step.pairs)) : nullptr,
      .copies = out.slots.copies,
      .width = out.width,
      .is_bf16 = out.format == Format::bf16 && !step.addend ? 1U : 0U};
  const uint64_t rows = uint64_t{launcher.rows()} * traffic.copies;
  SNUG_CHECK(kInboxHeaderBytes + 2 * rows * out.width * sizeof(float) <=
             inbox_bytes(launcher.model, home.layout.limits));

  const ValueCut& cut = launcher.model.shard->cuts[step.cut];
  const auto [held, sent] = launcher.model.shard->piece_of(step.cut);
  SendArguments sending{traffic, launcher.source(step.x), sent.first - held.first, sent.first, sent.count};
  if (cut.is_by_token) {
    // Tokens that an adapter has added get the table's last line.
    sending = {.traffic = traffic,
               .x = sending.x,
               .count = out.width,
               .tokens = home.part<uint32_t>(PassLayout::tokens),
               .first_token = sent.first,
               .end_token = sent.count > 0 && sent.end() == cut.width ? kNone : sent.end()};
  }
  launcher.add(send_kernel(), rows, std::max<uint64_t>(ceil_div(sending.count, kSentColumns), 1), sending);
  launcher.add(receive_kernel(), rows,
               out.format == Format::floats ? ceil_div(out.width, kReceivedColumns) : 1,
               ReceiveArguments{traffic, launcher.source(step.addend), launcher.target(step.out)});
}

}  // namespace snug::cuda
