// AMX for a processor that lacks it, after Intel's manual. Each instruction raises SIGILL, and is decoded and
// carried out here, so the tests run the very machine code that ships. What would fault on a Xeon aborts.

#include <immintrin.h>
#include <ucontext.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "backend/cpu/amx.h"

namespace snug::cpu {
namespace {

constexpr size_t kTiles = 8;
constexpr size_t kRows = 16;
constexpr size_t kRowBytes = 64;

struct TileRegister {
  alignas(kRowBytes) uint32_t words[kRows][kRowBytes / 4];
  size_t rows;
  size_t row_bytes;
};

struct State {
  TileRegister tiles[kTiles];
  bool is_configured;
};

thread_local State state;

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "AMX fault: %s\n", rule);
  std::abort();
}

TileRegister& tile(size_t number) {
  require(state.is_configured, "tiles are not configured");
  require(number < kTiles && state.tiles[number].rows > 0, "the tile has no shape");
  require(state.tiles[number].row_bytes % 4 == 0, "a row is not whole words");
  return state.tiles[number];
}

void configure(const uint8_t* config) {
  require(config[0] == 1, "the palette is not 1");
  require(std::count(config + 1, config + 16, 0) == 15, "the start row or a reserved byte is set");
  state = {};
  for (size_t number = 0; number < 2 * kTiles; ++number) {
    const size_t row_bytes = config[16 + 2 * number] + size_t{256} * config[17 + 2 * number];
    const size_t rows = config[48 + number];
    require(rows <= kRows && row_bytes <= kRowBytes && (rows == 0) == (row_bytes == 0), "a shape is invalid");
    if (rows == 0) continue;
    require(number < kTiles, "there are only eight tiles");
    state.tiles[number].rows = rows;
    state.tiles[number].row_bytes = row_bytes;
  }
  state.is_configured = true;
}

// Even and odd inputs are summed apart, from zero, and only then added to the output. So the bits depend on
// where blocks of inputs begin, as they do on the hardware.
[[gnu::target("avx512f")]] void multiply(TileRegister& sums, const TileRegister& left,
                                         const TileRegister& right) {
  using Words = uint32_t __attribute__((vector_size(kRowBytes)));
  require(&sums != &left && &sums != &right && &left != &right, "two operands are the same tile");
  require(sums.rows == left.rows && sums.row_bytes == right.row_bytes && left.row_bytes == 4 * right.rows,
          "the shapes do not match");
  // Subnormal numbers count as zero. The thread gets its own setting back when the handler returns.
  constexpr uint32_t kFlushSubnormals = 0x9fc0;
  _mm_setcsr(kFlushSubnormals);
  for (size_t m = 0; m < sums.rows; ++m) {
    __m512 even{};
    __m512 odd{};
    for (size_t k = 0; k < right.rows; ++k) {
      const Words a = Words{} + left.words[m][k];
      const auto b = __builtin_bit_cast(Words, right.words[k]);
      even = _mm512_fmadd_ps(__builtin_bit_cast(__m512, a << 16), __builtin_bit_cast(__m512, b << 16), even);
      odd = _mm512_fmadd_ps(__builtin_bit_cast(__m512, a & 0xffff0000U),
                            __builtin_bit_cast(__m512, b & 0xffff0000U), odd);
    }
    const __m512 row = __builtin_bit_cast(__m512, sums.words[m]) + (even + odd);
    std::memcpy(sums.words[m], &row, sums.row_bytes);
  }
}

// One with a three-byte VEX prefix, in the map 0F38.
struct Instruction {
  enum Prefix { none, x66, xf3, xf2 };

  Instruction(const uint8_t* code, const greg_t* registers)
      : prefix(static_cast<Prefix>(code[2] & 3)),
        opcode(code[3]),
        reg((code[4] >> 3 & 7) | (~code[1] >> 4 & 8)),
        rm((code[4] & 7) | (~code[1] >> 2 & 8)),
        vvvv(~code[2] >> 3 & 15),
        has_address(code[4] >> 6 != 3),
        has_index(has_address && (code[4] & 7) == 4) {
    static constexpr int kByNumber[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                        REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                        REG_R12, REG_R13, REG_R14, REG_R15};
    if (!has_address) return;
    size_t base = rm;
    if (has_index) {
      const uint8_t sib = code[bytes++];
      base = (rm & 8) | (sib & 7);
      const size_t index = (sib >> 3 & 7) | (~code[1] >> 3 & 8);
      if (index != 4) stride_bytes = registers[kByNumber[index]] << (sib >> 6);
    }
    const int mode = code[4] >> 6;
    require(mode == 1 || (mode == 0 && base % 8 != 5), "the model has no 32-bit displacements");
    std::memcpy(static_cast<void*>(&address), &registers[kByNumber[base]], sizeof(address));
    if (mode == 1) address += static_cast<int8_t>(code[bytes++]);
  }

  static bool starts_at(const uint8_t* code) {
    return code[0] == 0xc4 && (code[1] & 31) == 2 && (code[2] & 0x84) == 0 &&
           (code[3] == 0x49 || code[3] == 0x4b || code[3] == 0x5c);
  }

  Prefix prefix;
  uint8_t opcode;
  size_t reg;
  size_t rm;
  size_t vvvv;
  bool has_address;
  bool has_index;
  uint8_t* address = nullptr;
  ptrdiff_t stride_bytes = 0;
  greg_t bytes = 5;
};

void move_rows(const Instruction& move) {
  require(move.has_index && move.prefix != Instruction::none, "no such load or store");
  TileRegister& own = tile(move.reg);
  for (size_t row = 0; row < own.rows; ++row) {
    uint8_t* const at = move.address + static_cast<ptrdiff_t>(row) * move.stride_bytes;
    if (move.prefix == Instruction::xf3) {
      std::memcpy(at, own.words[row], own.row_bytes);
    } else {
      std::memcpy(own.words[row], at, own.row_bytes);
    }
  }
}

void carry_out(const Instruction& instruction) {
  if (instruction.opcode == 0x5c) {
    require(instruction.prefix == Instruction::xf3 && !instruction.has_address, "no such product");
    return multiply(tile(instruction.reg), tile(instruction.rm), tile(instruction.vvvv));
  }
  require(instruction.vvvv == 0, "an unused operand is set");
  if (instruction.opcode == 0x4b) return move_rows(instruction);
  if (instruction.prefix == Instruction::xf2 && !instruction.has_address) {
    std::memset(tile(instruction.reg).words, 0, kRows * kRowBytes);
    return;
  }
  require(instruction.prefix == Instruction::none && instruction.reg == 0, "no such instruction");
  if (instruction.has_address) return configure(instruction.address);
  state.is_configured = false;
}

void handle(int /*signal*/, siginfo_t* info, void* context) {
  greg_t* const registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const auto* code = static_cast<const uint8_t*>(info->si_addr);
  // Any other illegal instruction is tried again, and then ends the process.
  if (!Instruction::starts_at(code)) std::signal(SIGILL, SIG_DFL);
  while (Instruction::starts_at(code)) {
    const Instruction instruction(code, registers);
    carry_out(instruction);
    code += instruction.bytes;
    registers[REG_RIP] += instruction.bytes;
  }
}

[[gnu::constructor]] void install() {
  if (has_amx()) return;
  struct sigaction action{};
  action.sa_sigaction = handle;
  action.sa_flags = SA_SIGINFO;
  is_amx_emulated = sigaction(SIGILL, &action, nullptr) == 0;
}

}  // namespace
}  // namespace snug::cpu
