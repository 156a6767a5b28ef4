#include "backend/cuda/loader.h"

#include "backend/accelerator.h"
#include "backend/cuda/code_loader.h"
#include "backend/cuda/stack_loader.h"
#include "backend/low_rank_factors.h"

namespace snug::cuda {
namespace {

class Loader {
 public:
  Loader(Device& device, Courier& courier, Residence& residence, WeightSource& source, Reporter& reporter)
      : device_(device),
        courier_(courier),
        residence_(residence),
        model_(residence.model),
        source_(source),
        reporter_(reporter),
        task_(fmt::format("loading GPU {}", residence.site)) {}

  void load_all() {
    load_vectors();
    for_each_adapted_layer(model_, [&](const AdaptedLayer& layer, const Operation& operation) {
      if (suits_gpus(operation.action) && residence_.vectors[layer.weights()[0]] != nullptr)
        load_changes(layer);
    });
    std::vector<size_t> own;
    for (size_t index = 0; index < residence_.held.size(); ++index) {
      if (residence_.holds(residence_.matrices.all[index])) own.push_back(index);
    }
    std::vector<size_t> bad = load(own);
    Packable packable = Table::of(residence_.plan).packable();
    uint64_t needed_bytes = 0;
    for (const size_t index : bad) {
      packable.except.insert(residence_.matrices.all[index].bands[0].weight);
      needed_bytes += residence_.matrices.all[index].plane_bytes();
    }
    if (needed_bytes > residence_.spare.size()) {
      throw gpu::WiderThanPlanned(
          fmt::format("the values of {} {}, such as '{}', do not pack into 12 bits", bad.size(),
                      bad.size() == 1 ? "matrix" : "matrices",
                      model_.weights[residence_.matrices.all[bad[0]].bands[0].weight].name),
          std::make_shared<Table>(packable));
    }
    for (const size_t index : bad) {
      FusedMatrix& matrix = residence_.matrices.all[index];
      matrix.form = Form::bf16;
      residence_.held[index].planes.extra = reinterpret_cast<Vector*>(residence_.spare.data());
      residence_.spare = residence_.spare.subspan(matrix.plane_bytes());
    }
    load(bad);
    load_tables(courier_, residence_, source_);
  }

 private:
  void load_vectors() {
    for (WeightId id = 0; id < model_.weights.size(); ++id) {
      if (residence_.vectors[id] != nullptr && model_.weights[id].role == WeightRole::vector)
        courier_.send(residence_.vectors[id], source_.vector(id), model_.weights[id].inputs * sizeof(float));
    }
    const std::vector<uint32_t> words = Constants(model_, &source_).words;
    courier_.send(residence_.parts[PassLayout::constants], words.data(), words.size() * sizeof(uint32_t));
  }

  void load_changes(const AdaptedLayer& layer) {
    const std::vector<float*>& places = residence_.vectors;
    std::vector<RowChange> changes(model_.adapters.size());
    for (const Change& change : layer.changes) {
      RowChange& own = changes[change.adapter];
      own.width = own.period = change.width;
      if (change.gains) own.period = model_.weights[*change.gains].inputs;
      own.gains = change.gains ? places[*change.gains] : nullptr;
      own.shifts = change.shifts ? places[*change.shifts] : nullptr;
      if (!change.low_rank) continue;
      const LowRankFactors factors(model_, change, source_);
      const LowRank& low_rank = *change.low_rank;
      courier_.send(places[low_rank.down], factors.down.data(), plain_bytes(model_.weights[low_rank.down]));
      courier_.send(places[low_rank.up], factors.up.data(), plain_bytes(model_.weights[low_rank.up]));
      own.down = places[low_rank.down];
      own.up = places[low_rank.up];
      own.rank = low_rank.rank;
    }
    courier_.send(residence_.changes_of(layer), changes.data(), changes.size() * sizeof(RowChange));
  }

  // Returns those that did not pack.
  std::vector<size_t> load(const std::vector<size_t>& indices) {
    done_bytes_ = total_bytes_ = 0;
    for (const size_t index : indices) {
      const FusedMatrix& matrix = residence_.matrices.all[index];
      CodeLoader::prefetch(model_, matrix, source_);
      for (const WeightId id : matrix.weights()) total_bytes_ += model_.weights[id].stored_bytes();
    }
    std::vector<size_t> bad;
    for (const size_t index : indices) {
      if (!load_matrix(residence_.matrices.all[index], residence_.held[index])) bad.push_back(index);
    }
    return bad;
  }

  bool load_matrix(FusedMatrix& matrix, const Residence::HeldMatrix& held) {
    const Matrix& planes = held.planes;
    const std::array<void*, FusedMatrix::kBuffers> buffers = {planes.high, planes.low,   planes.extra,
                                                              planes.tops, planes.fixes, nullptr};
    for (size_t index = 0; index < buffers.size(); ++index) {
      const uint64_t bytes = matrix.buffer_bytes()[index];
      if (buffers[index] != nullptr && bytes > 0)
        device_.clear(static_cast<std::byte*>(buffers[index]), bytes);
    }
    std::byte* const flag = residence_.parts[PassLayout::flag];
    device_.clear(flag, sizeof(uint32_t));
    if (held.bias != nullptr) load_bias(matrix, held);

    if (matrix.is_transposed) {
      load_transposed(device_, courier_, residence_, source_, matrix, planes);
      report(model_.weights[matrix.bands[0].weight].stored_bytes());
      return true;
    }
    if (is_coded(matrix.form)) {
      CodeLoader codes(device_, courier_, residence_, source_, matrix, planes);
      for (const WeightId id : matrix.weights()) codes.load(id, [&](uint64_t bytes) { report(bytes); });
      return true;
    }
    for (const WeightId id : matrix.weights()) {
      const Weight& weight = model_.weights[id];
      const auto most_lines = static_cast<uint32_t>(courier_.most_bytes() / weight.line_bytes());
      for (uint32_t line = 0; line < weight.line_count();) {
        const HeldTile read(source_, id, line);
        const Tile& tile = read.tile();
        for (uint32_t lines = 0; line < tile.first_line + tile.lines; line += lines) {
          lines = std::min(most_lines, tile.first_line + tile.lines - line);
          courier_.send(residence_.parts[PassLayout::transfer],
                        tile.data + (line - tile.first_line) * weight.line_stride_bytes(),
                        weight.line_stride_bytes(), weight.line_bytes(), lines);
          for (const Band& band : matrix.bands) {
            if (band.weight == id) lay_out(matrix, planes, band, line, lines);
          }
        }
        report(tile.lines * weight.line_bytes());
      }
    }
    uint32_t has_overflowed = 0;
    courier_.fetch(reinterpret_cast<std::byte*>(&has_overflowed), 0, flag, sizeof(uint32_t), sizeof(uint32_t),
                   1);
    return has_overflowed == 0;
  }

  void report(uint64_t bytes) {
    done_bytes_ += bytes;
    reporter_.progress(task_, done_bytes_, total_bytes_);
  }

  static uint32_t row_of(const FusedMatrix& matrix, const Band& band, uint32_t output) {
    return band.first_row + (matrix.gate_step ? output / 8 * kTileRows + output % 8 : output);
  }

  void load_bias(const FusedMatrix& matrix, const Residence::HeldMatrix& held) {
    std::vector<float> biases(size_t{held.planes.tiles} * kTileRows);
    for (const Band& band : matrix.bands) {
      for (uint32_t output = 0; band.bias && output < band.outputs; ++output)
        biases[row_of(matrix, band, output)] = source_.vector(*band.bias)[band.first_output + output];
    }
    courier_.send(held.bias, biases.data(), biases.size() * sizeof(float));
  }

  // The band's share of the lines that have just been sent.
  void lay_out(const FusedMatrix& matrix, const Matrix& planes, const Band& band, uint32_t first_line,
               uint32_t lines) {
    const Weight& weight = model_.weights[band.weight];
    const bool is_turned = weight.input_major;
    const uint32_t sent_first = is_turned ? 0 : first_line;
    const uint32_t first = std::max(sent_first, band.first_output);
    const uint32_t end =
        std::min(is_turned ? weight.outputs : first_line + lines, band.first_output + band.outputs);
    if (first >= end) return;
    const uint32_t output_stride = is_turned ? 1 : weight.inputs;
    const LayOutArguments part{
        .matrix = planes,
        .form = matrix.form,
        .stored_form = form_of(weight.stored_encoding()).value(),
        .stored = residence_.parts[PassLayout::transfer] +
                  weight.stored_encoding().bytes_for(uint64_t{first - sent_first} * output_stride),
        .first_output = first - band.first_output,
        .outputs = end - first,
        .output_stride = output_stride,
        .first_input = is_turned ? first_line : 0,
        .inputs = is_turned ? lines : weight.inputs,
        .input_stride = is_turned ? weight.outputs : 1,
        .first_row = band.first_row,
        .is_interleaved = matrix.gate_step ? 1U : 0U,
        .first_tile = row_of(matrix, band, first - band.first_output) / kTileRows,
        .has_overflowed = residence_.part<uint32_t>(PassLayout::flag)};
    // f16 is never scaled.
    if (matrix.form != Form::f16) device_.launch({measure_kernel(), part.outputs, 1, part});
    device_.launch({lay_out_kernel(),
                    row_of(matrix, band, end - 1 - band.first_output) / kTileRows + 1 - part.first_tile,
                    planes.slices, part});
  }

  Device& device_;
  Courier& courier_;
  Residence& residence_;
  const ModelDescription& model_;
  WeightSource& source_;
  Reporter& reporter_;
  std::string task_;
  uint64_t done_bytes_ = 0;
  uint64_t total_bytes_ = 0;
};

}  // namespace

bool load_weights(Device& device, Courier& courier, Residence& residence, WeightSource& source,
                  Reporter& reporter) {
  const std::vector<FusedMatrix> planned = residence.matrices.all;
  Loader(device, courier, residence, source, reporter).load_all();
  return !std::ranges::equal(planned, residence.matrices.all,
                             [](const FusedMatrix& before, const FusedMatrix& after) {
                               return before.form == after.form && before.is_sorted == after.is_sorted;
                             });
}

}  // namespace snug::cuda
