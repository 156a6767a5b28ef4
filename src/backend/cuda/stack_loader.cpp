#include "backend/cuda/stack_loader.h"

#include "backend/cpu/routing.h"
#include "backend/cpu/weight_reader.h"
#include "backend/cuda/adapted_experts.h"
#include "backend/cuda/costs/stacks.h"

namespace snug::cuda {
namespace {

constexpr size_t kMostPieceFloats = 16384;

}  // namespace

void send_as_floats(Courier& courier, const Residence& residence, WeightSource& source, WeightId id,
                    const std::function<void(uint32_t line, std::span<float> numbers)>& visit) {
  const Weight& weight = residence.model.weights[id];
  std::vector<float> piece;
  float* place = residence.vectors[id];
  for (uint32_t line = 0; line < weight.outputs;) {
    const HeldTile held(source, id, line);
    for (uint32_t index = 0; index < held.tile().lines; ++index, ++line) {
      piece.resize(piece.size() + weight.inputs);
      const std::span<float> numbers = std::span(piece).last(weight.inputs);
      weight.encoding->decode(held.tile().data + index * weight.line_stride_bytes(), weight.inputs,
                              numbers.data());
      visit(line, numbers);
      if (piece.size() < kMostPieceFloats && line + 1 < weight.outputs) continue;
      courier.send(place, piece.data(), piece.size() * sizeof(float));
      place += piece.size();
      piece.clear();
    }
  }
}

void load_transposed(Device& device, Courier& courier, const Residence& residence, WeightSource& source,
                     const FusedMatrix& matrix, const Matrix& planes) {
  const WeightId id = matrix.bands[0].weight;
  const Weight& weight = residence.model.weights[id];
  const cpu::HeldCompanions companions(residence.model, weight, source);
  const cpu::WeightReader reader(*cpu::usable_kernels().front(), weight, companions.get());
  // Not on the heap, since a stack that lies on the disk is loaded in every pass.
  cpu::WeightReader::Workspace workspace;
  std::array<float, kMostPieceFloats> floats;
  const std::span<float> piece =
      std::span(floats).first(std::min<size_t>(kMostPieceFloats, courier.most_bytes() / sizeof(float)));
  std::byte* const transfer = residence.parts[PassLayout::transfer];

  // The ranges are the weight's.
  const auto lay_out = [&](const Band& band, cpu::Range outputs, cpu::Range inputs) {
    courier.send(transfer, piece.data(), outputs.count * inputs.count * sizeof(float));
    const LayOutArguments part{
        .matrix = planes,
        .form = matrix.form,
        .stored_form = Form::f32,
        .stored = transfer,
        .first_output = static_cast<uint32_t>(inputs.first),
        .outputs = static_cast<uint32_t>(inputs.count),
        .output_stride = 1,
        .first_input = static_cast<uint32_t>(outputs.first - band.first_output),
        .inputs = static_cast<uint32_t>(outputs.count),
        .input_stride = static_cast<uint32_t>(inputs.count),
        .first_row = band.first_row,
        .first_tile = static_cast<uint32_t>(band.first_row + inputs.first) / kTileRows};
    if (matrix.form != Form::f16) device.launch({measure_kernel(), part.outputs, 1, part});
    device.launch({lay_out_kernel(), ceil_div(inputs.first % kTileRows + inputs.count, kTileRows),
                   planes.slices, part});
  };
  for (uint32_t line = 0; line < weight.line_count();) {
    const HeldTile held(source, id, line);
    line += held.tile().lines;
    const cpu::TileView tile(weight, held.tile());
    for (size_t index = 0; index * cpu::WeightReader::kMostInputs < tile.inputs().count; ++index) {
      cpu::Range inputs = cpu::piece(index, cpu::WeightReader::kMostInputs, tile.inputs().count);
      inputs.first += tile.inputs().first;
      const size_t most_outputs = piece.size() / inputs.count;
      for (const Band& band : matrix.bands) {
        const size_t end =
            std::min<size_t>(band.first_output + band.outputs, tile.outputs().first + tile.outputs().count);
        for (size_t first = std::max<size_t>(band.first_output, tile.outputs().first); first < end;
             first += most_outputs) {
          const cpu::Range outputs{first, std::min(most_outputs, end - first)};
          reader.read(tile, outputs, inputs, workspace, piece.data());
          lay_out(band, outputs, inputs);
        }
      }
    }
  }
}

void load_tables(Courier& courier, const Residence& residence, WeightSource& source) {
  for (size_t index = 0; index < residence.held.size(); ++index) {
    const FusedMatrix& matrix = residence.matrices.all[index];
    const Residence::HeldMatrix& held = residence.held[index];
    if (held.table == nullptr) continue;
    std::vector<Matrix> table(matrix.members);
    for (uint32_t member = 0; member < matrix.members; ++member)
      table[member] = member_of(matrix, held.planes, member);
    courier.send(held.table, table.data(), table_bytes(matrix));
  }
  for (const Mixture& mixture : residence.model.mixtures) {
    const std::optional<WeightId> table = mixture.routing.table;
    if (!table || residence.vectors[*table] == nullptr) continue;
    send_as_floats(courier, residence, source, *table, [&](uint32_t line, std::span<float> numbers) {
      cpu::check_listed_experts(residence.model.weights[*table], line, numbers, mixture.experts.size());
    });
  }
  load_expert_adapters(courier, residence, source);
}

}  // namespace snug::cuda
