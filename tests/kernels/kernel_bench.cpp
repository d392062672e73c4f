// Times the CPU kernels against memcpy. The two take turns, so that both meet the same noise, and speed is bytes read
// plus bytes written per second, from the median round.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <vector>

#include "cpu/reduce.h"
#include "kernels/reference.h"

namespace tutti::kernels {
namespace {

constexpr int round_count = 15;
constexpr size_t in_cache_bytes = 8 << 10, out_of_cache_bytes = 128 << 20;

struct Row {
  tutti_type_t type;
  tutti_op_t op;
  size_t operand_count;
};

constexpr Row all_rows[] = {{TUTTI_FLOAT32, TUTTI_SUM, 2},     {TUTTI_BFLOAT16, TUTTI_SUM, 2},
                            {TUTTI_FLOAT16, TUTTI_SUM, 2},     {TUTTI_FLOAT8_E4M3, TUTTI_SUM, 2},
                            {TUTTI_FLOAT8_E5M2, TUTTI_SUM, 2}, {TUTTI_FLOAT32, TUTTI_MAX, 2},
                            {TUTTI_FLOAT32, TUTTI_AVG, 2},     {TUTTI_INT32, TUTTI_AVG, 2},
                            {TUTTI_FLOAT32, TUTTI_SUM, 4},     {TUTTI_BFLOAT16, TUTTI_SUM, 4}};

// Starts on a cache line, and repeats a short run of ordinary values.
class Buffer {
 public:
  Buffer(tutti_type_t type, size_t bytes) : lines_(bytes / sizeof(Line)) {
    std::mt19937_64 random(1);
    const auto values = reference::random_elements(type, sizeof(Line), random, 0);
    for (Line& line : lines_) std::memcpy(&line, values.data(), sizeof line);
  }
  void* data() { return lines_.data(); }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  std::vector<Line> lines_;
};

template <class Work>
double seconds_per_call(size_t calls, Work work) {
  const auto start = std::chrono::steady_clock::now();
  for (size_t i = 0; i < calls; ++i) {
    work();
    asm volatile("" ::: "memory");  // Keeps repeated copies from being merged.
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

void compare_with_memcpy(const Row& row, size_t bytes) {
  Buffer out(row.type, bytes);
  std::vector<Buffer> inputs(row.operand_count, out);
  std::vector<Operand> operands;
  for (Buffer& input : inputs) operands.push_back({input.data(), 1});
  const Reduce reduce = find_reduce(row.type, row.op);
  const size_t count = bytes / reference::element_bytes(row.type);
  const size_t calls = std::max<size_t>(1, (16 << 20) / bytes);
  std::vector<double> copy_seconds, reduce_seconds;
  for (int round = 0; round < round_count; ++round) {
    copy_seconds.push_back(seconds_per_call(calls, [&] { std::memcpy(out.data(), inputs[0].data(), bytes); }));
    reduce_seconds.push_back(seconds_per_call(calls, [&] { reduce(out.data(), operands, count, operands.size()); }));
  }
  const double copy_rate = 2 * bytes / median(copy_seconds);
  const double reduce_rate = (operands.size() + 1) * bytes / median(reduce_seconds);
  std::printf("%-12s %-4s %8zu %10zu %8.1f %12.1f %6.2f\n", reference::type_name(row.type), reference::op_name(row.op),
              operands.size(), bytes >> 10, reduce_rate / 1e9, copy_rate / 1e9, reduce_rate / copy_rate);
}

void print_latency(size_t operand_count, size_t count) {
  Buffer in(TUTTI_FLOAT32, 1024), out = in;
  const std::vector<Operand> operands(operand_count, {in.data(), 1});
  const Reduce reduce = find_reduce(TUTTI_FLOAT32, TUTTI_SUM);
  std::vector<double> seconds;
  for (int round = 0; round < round_count; ++round) {
    seconds.push_back(seconds_per_call(20000, [&] { reduce(out.data(), operands, count, operand_count); }));
  }
  std::printf("float32 sum of %zu operands, %3zu elements: %5.1f ns\n", operand_count, count, median(seconds) * 1e9);
}

}  // namespace
}  // namespace tutti::kernels

int main() {
  using namespace tutti::kernels;
  std::printf("SIMD target: %s\n\n", simd_target());
  std::printf("%-12s %-4s %8s %10s %8s %12s %6s\n", "type", "op", "operands", "KiB each", "GB/s", "memcpy GB/s",
              "ratio");
  for (const size_t bytes : {in_cache_bytes, 16 * in_cache_bytes, out_of_cache_bytes}) {
    for (const Row& row : all_rows) compare_with_memcpy(row, bytes);
    std::printf("\n");
  }
  for (const size_t operand_count : {2, 4}) {
    for (const size_t count : {0, 1, 2, 4, 8, 32, 250}) print_latency(operand_count, count);
  }
}
