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
#include <new>

#include "cpu/prefetch.h"
#include "cpu/reduce.h"
#include "cpu/scalar_kernel.h"
#include "cpu/simd_formats-inl.h"
#include "cpu/simd_rules-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::HWY_NAMESPACE {

// Moves the last bytes of a buffer to and from whole vectors, without touching the memory beyond it.
template <size_t capacity>
struct Tail {
  static constexpr size_t padded_bytes = HWY_MAX(capacity, vector_bytes);
  alignas(vector_bytes) uint8_t padded[padded_bytes];

#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_NOINLINE void fill(const uint8_t* from, size_t bytes) {
    std::memset(padded, 0, capacity);
    std::memcpy(padded, from, bytes);
  }
  HWY_NOINLINE void drain(uint8_t* to, size_t bytes) const { std::memcpy(to, padded, bytes); }
#else
  // Inlined, these leave nothing but the masked accesses.
  HWY_INLINE void fill(const uint8_t* from, size_t bytes) {
    const Tag<uint8_t> d;
    hn::Store(hn::MaskedLoad(hn::FirstN(d, bytes), d, from), d, padded);
    if constexpr (capacity > vector_bytes) {
      auto second = hn::Zero(d);
      if (bytes > vector_bytes) second = hn::MaskedLoad(hn::FirstN(d, bytes - vector_bytes), d, from + vector_bytes);
      hn::Store(second, d, padded + vector_bytes);
    }
  }
  HWY_INLINE void drain(uint8_t* to, size_t bytes) const {
    const Tag<uint8_t> d;
    hn::BlendedStore(hn::Load(d, padded), hn::FirstN(d, bytes), d, to);
    if constexpr (capacity > vector_bytes) {
      if (bytes <= vector_bytes) return;
      hn::BlendedStore(hn::Load(d, padded + vector_bytes), hn::FirstN(d, bytes - vector_bytes), d, to + vector_bytes);
    }
  }
#endif
};

template <class Format, tutti_op_t op>
class SimdKernel {
 public:
  static void run(void* out, std::span<const Operand> operands, size_t count, uint32_t total_terms) {
    // Up to these counts, padding a vector takes longer than the scalar loop.
    if (count <= (operands.size() == 2 ? 4 : 1))
      return ScalarKernel<Format, op>::run(out, operands, count, total_terms);
    const size_t bytes = count * sizeof(typename Format::Bits);
    if (operands.size() == 2) return pair(static_cast<uint8_t*>(out), operands[0], operands[1], bytes);
    tree(static_cast<uint8_t*>(out), operands, bytes);
  }

 private:
  using T = typename Format::Wide;
  using Join = Rule<T, op>;
  using Coder = Codec<Format, op == TUTTI_PROD ? Arithmetic::any : Arithmetic::linear>;
  using PairCoder = std::conditional_t<op == TUTTI_SUM, Codec<Format, Arithmetic::sum_of_two>, Coder>;
  static constexpr size_t block_length = block_bytes<Format>;

  static HWY_INLINE const uint8_t* start(const Operand& operand) { return static_cast<const uint8_t*>(operand.data); }

  // Part of a subtree's result: up to one block, for the end of a buffer.
  struct Edge {
    Block<T> block;
    uint32_t terms;

    static HWY_INLINE Edge load(const Operand& operand, size_t at, size_t bytes) {
      Tail<block_length> tail;
      tail.fill(start(operand) + at, bytes);
      return {Coder::load(tail.padded), operand.terms};
    }
    HWY_INLINE Edge join(const Edge& other) const {
      return {Join(terms, other.terms)(block, other.block), terms + other.terms};
    }
    HWY_INLINE void store(uint8_t* to, size_t bytes) const {
      Tail<block_length> tail{};
      Coder::store(block, tail.padded);
      tail.drain(to, bytes);
    }
  };

  // Part of a subtree's result: two whole blocks, which share the cost of a walk and still stay in registers.
  struct Tile {
    Block<T> first, second;
    uint32_t terms;

    static HWY_INLINE Tile load(const Operand& operand, size_t at, size_t) {
      const uint8_t* from = start(operand) + at;
      return {Coder::load(from), Coder::load(from + block_length), operand.terms};
    }
    HWY_INLINE Tile join(const Tile& other) const {
      const Join rule(terms, other.terms);
      return {rule(first, other.first), rule(second, other.second), terms + other.terms};
    }
    HWY_INLINE void store(uint8_t* to, size_t) const {
      Coder::store(first, to);
      Coder::store(second, to + block_length);
    }
  };

  static HWY_NOINLINE void pair(uint8_t* out, Operand a, Operand b, size_t bytes) {
    const Join rule(a.terms, b.terms);
    size_t at = 0;
    // An operand that is also the output is asked for once, to be written.
    const uint8_t* first = start(a) == out ? start(b) : start(a);
    const uint8_t* second = start(b) == out ? first : start(b);
    const auto join_at = [&](size_t place) HWY_ATTR {
      return rule(PairCoder::load(start(a) + place), PairCoder::load(start(b) + place));
    };
    // One block is joined while the one before is stored. For float8 that is a fifth faster.
    if (bytes >= block_length) {
      Block<T> joined = join_at(0);
      for (; at + 2 * block_length <= bytes; at += block_length) {
        for (size_t line = 0; line < block_length && bytes >= least_prefetched_bytes; line += bytes_in_a_line) {
          prefetch_to_read(first + at + line + read_ahead_bytes);
          prefetch_to_read(second + at + line + read_ahead_bytes);
          prefetch_to_write(out + at + line + write_ahead_bytes);
        }
        const Block<T> next = join_at(at + block_length);
        PairCoder::store(joined, out + at);
        joined = next;
      }
      PairCoder::store(joined, out + at);
      at += block_length;
    }
    const size_t left = bytes - at;
    if (left > 0) Edge::load(a, at, left).join(Edge::load(b, at, left)).store(out + at, left);
  }

  static HWY_NOINLINE void tree(uint8_t* out, std::span<const Operand> operands, size_t bytes) {
    size_t at = 0;
    for (; at + 2 * block_length <= bytes; at += 2 * block_length) walk<Tile>(out, operands, at, 2 * block_length);
    for (; at < bytes; at += block_length) walk<Edge>(out, operands, at, HWY_MIN(block_length, bytes - at));
  }

  // The walk of fold_tree, which cannot be used itself: code built for the baseline CPU cannot hold these vectors.
  template <class Part>
  static HWY_INLINE void walk(uint8_t* out, std::span<const Operand> operands, size_t at, size_t bytes) {
    // Left unconstructed: GCC compiles an implicit constructor for the baseline CPU, and NEON's cannot be inlined
    // there.
    union Stack {
      HWY_INLINE Stack() {}
      Part parts[max_tree_depth];
    } stack;
    int stacked = 0;
    for (size_t first = 0;; first += 2) {
      Part part = Part::load(operands[first], at, bytes);
      if (first + 1 < operands.size()) part = part.join(Part::load(operands[first + 1], at, bytes));
      for (int n = subtrees_to_join(first, operands.size(), stacked); n > 0; --n)
        part = stack.parts[--stacked].join(part);
      if (first + 2 >= operands.size()) return part.store(out + at, bytes);
      new (&stack.parts[stacked++]) Part(part);
    }
  }
};

}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
