// Asynchronous calls: each bucket is averaged on a stream while the next one is computed.
#include <cmath>
#include <cstdio>
#include <tutti/tutti.hpp>
#include <vector>

namespace {

constexpr size_t bucket_count = 8;
constexpr size_t bucket_size = 100'000;

double compute(size_t index, double rank) { return std::sqrt(static_cast<double>(index)) + rank; }

}  // namespace

int main() {
  const tutti::Session session;
  const tutti::Group world = tutti::world();
  const int rank = world.rank();
  std::vector<double> values(bucket_count * bucket_size);
  const tutti::Stream stream;

  for (size_t first = 0; first < values.size(); first += bucket_size) {
    for (size_t i = first; i < first + bucket_size; ++i) values[i] = compute(i, rank);
    // Returns at once. The bucket belongs to Tutti until the wait.
    world.all_reduce(std::span(values).subspan(first, bucket_size), TUTTI_AVG, stream);
  }
  stream.wait();

  const double mean_rank = (world.size() - 1) / 2.0;
  size_t wrong = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!(std::abs(values[i] - compute(i, mean_rank)) < 1e-9)) ++wrong;
  }
  std::printf("rank %d: %zu of %zu averages are wrong\n", rank, wrong, values.size());
  return wrong == 0 ? 0 : 1;
}
