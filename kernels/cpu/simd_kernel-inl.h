// The loops of a SIMD reduction. Compiled once for each Highway target. Each piece of the output is stored only after
// that piece of every operand has been loaded, so the output may be an operand.
#if defined(TUTTI_SIMD_KERNEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_SIMD_KERNEL_INL_H
#undef TUTTI_SIMD_KERNEL_INL_H
#else
#define TUTTI_SIMD_KERNEL_INL_H
#endif

#include <hwy/highway.h>

#include <cstring>

#include "cpu/reduce.h"
#include "cpu/scalar_kernel.h"
#include "cpu/simd_formats-inl.h"
#include "cpu/simd_rules-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::HWY_NAMESPACE {

// Holds the last bytes of a buffer, padded with zeros, so that whole vectors can be used without touching the memory
// beyond it.
template <size_t capacity>
class Tail {
 public:
  HWY_NOINLINE const uint8_t* fill(const uint8_t* from, size_t bytes) {
#if HWY_MEM_OPS_MIGHT_FAULT
    std::memset(bytes_, 0, capacity);
    std::memcpy(bytes_, from, bytes);
#else
    const Tag<uint8_t> d;
    for (size_t at = 0; at < capacity; at += kVectorBytes) {
      hn::Store(at < bytes ? hn::MaskedLoad(first_bytes(bytes - at), d, from + at) : hn::Zero(d), d, bytes_ + at);
    }
#endif
    return bytes_;
  }

  HWY_NOINLINE void drain(uint8_t* to, size_t bytes) const { std::memcpy(to, bytes_, bytes); }

  uint8_t* data() { return bytes_; }

 private:
  static HWY_INLINE auto first_bytes(size_t bytes) { return hn::FirstN(Tag<uint8_t>(), HWY_MIN(bytes, kVectorBytes)); }

  alignas(kVectorBytes) uint8_t bytes_[HWY_MAX(capacity, kVectorBytes)];
};

template <class Format, tutti_op_t op>
class SimdKernel {
 public:
  static void run(void* out, std::span<const Operand> operands, size_t count, uint32_t total_terms) {
    if (count <= kScalarCount) return ScalarKernel<Format, op>::run(out, operands, count, total_terms);
    const size_t bytes = count * sizeof(typename Format::Bits);
    if (operands.size() == 2) return pair(static_cast<uint8_t*>(out), operands[0], operands[1], bytes);
    tree(static_cast<uint8_t*>(out), operands, bytes);
  }

 private:
  using T = typename Format::Wide;
  using Join = Rule<T, op>;

  // Up to here, padding a vector takes longer than the scalar loop.
  static constexpr size_t kScalarCount = 4;
  static constexpr size_t kBlock = kBlockBytes<Format>;

  static HWY_INLINE const uint8_t* start(const Operand& operand) { return static_cast<const uint8_t*>(operand.data); }

  static HWY_NOINLINE void pair(uint8_t* out, Operand a, Operand b, size_t bytes) {
    const Join rule(a.terms, b.terms);
    size_t at = 0;
    for (; at + kBlock <= bytes; at += kBlock) {
      Codec<Format>::store(rule(Codec<Format>::load(start(a) + at), Codec<Format>::load(start(b) + at)), out + at);
    }
    if (at == bytes) return;
    Tail<kBlock> a_tail, b_tail;
    a_tail.fill(start(a) + at, bytes - at);
    b_tail.fill(start(b) + at, bytes - at);
    Codec<Format>::store(rule(Codec<Format>::load(a_tail.data()), Codec<Format>::load(b_tail.data())), a_tail.data());
    a_tail.drain(out + at, bytes - at);
  }

  // The tree is walked once for each tile. Two blocks share the cost of the walk and still stay in registers.
  struct Tile {
    Block<T> first, second;
    uint32_t terms;
  };
  static constexpr size_t kTile = 2 * kBlock;

  static HWY_INLINE Tile load_tile(const Operand& operand, size_t at, size_t bytes_left, Tail<kTile>& tail) {
    const uint8_t* from = start(operand) + at;
    if (HWY_UNLIKELY(bytes_left < kTile)) from = tail.fill(from, bytes_left);
    return {Codec<Format>::load(from), Codec<Format>::load(from + kBlock), operand.terms};
  }

  static HWY_INLINE Tile join_tiles(const Tile& a, const Tile& b) {
    const Join rule(a.terms, b.terms);
    return {rule(a.first, b.first), rule(a.second, b.second), a.terms + b.terms};
  }

  // The walk of fold_tree, which cannot be used itself: code built for the baseline CPU cannot hold these vectors.
  static HWY_NOINLINE void tree(uint8_t* out, std::span<const Operand> operands, size_t bytes) {
    Tile stack[kMaxTreeDepth];
    Tail<kTile> tail;
    for (size_t at = 0; at < bytes; at += kTile) {
      const size_t left = bytes - at;
      int stacked = 0;
      Tile tile;
      for (size_t first = 0;; first += 2) {
        tile = load_tile(operands[first], at, left, tail);
        if (first + 1 < operands.size()) tile = join_tiles(tile, load_tile(operands[first + 1], at, left, tail));
        for (int n = subtrees_to_join(first, operands.size(), stacked); n > 0; --n) {
          tile = join_tiles(stack[--stacked], tile);
        }
        if (first + 2 >= operands.size()) break;
        stack[stacked++] = tile;
      }
      uint8_t* to = left < kTile ? tail.data() : out + at;
      Codec<Format>::store(tile.first, to);
      Codec<Format>::store(tile.second, to + kBlock);
      if (left < kTile) tail.drain(out + at, left);
    }
  }
};

}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
