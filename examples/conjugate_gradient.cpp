// Conjugate gradients for Poisson's equation on a rectangle, whose points a grid of ranks shares out in blocks.
// Each rank then solves the whole problem by itself, and compares.
#include <cmath>
#include <cstdio>
#include <span>
#include <tutti/tutti.hpp>
#include <utility>
#include <vector>

namespace {

constexpr int total_rows = 23;
constexpr int total_columns = 17;
constexpr int most_steps = 500;

// The rows or the columns of one block.
struct Extent {
  int first;
  int count;
};

// A block's values, within a halo of its neighbours' values. At the rectangle's edge the halo stays zero.
struct Field {
  double& operator()(int i, int j) { return values[(i + 1) * (columns.count + 2) + j + 1]; }
  std::span<double> row(int i) { return {&(*this)(i, 0), static_cast<size_t>(columns.count)}; }
  void for_each(auto visit) const {
    for (int i = 0; i < rows.count; ++i) {
      for (int j = 0; j < columns.count; ++j) visit(i, j);
    }
  }

  Extent rows;
  Extent columns;
  std::vector<double> values = std::vector<double>((rows.count + 2) * (columns.count + 2));
};

// The method itself knows nothing of ranks: `exchange` fills a halo, and `sum` adds a number up over all blocks.
Field solve(Extent rows, Extent columns, auto exchange, auto sum) {
  Field x{rows, columns}, residual = x, product = x;
  x.for_each([&](int i, int j) { residual(i, j) = std::sin(0.3 * (rows.first + i)) + 0.1 * (columns.first + j); });
  const auto dot = [&](Field& a, Field& b) {
    double own = 0;
    a.for_each([&](int i, int j) { own += a(i, j) * b(i, j); });
    return sum(own);
  };

  Field p = residual;
  double squared = dot(residual, residual);
  // All ranks get the same bits from a sum, so all stop at the same step.
  for (int step = 0; step < most_steps && squared > 1e-22; ++step) {
    exchange(p);
    p.for_each(
        [&](int i, int j) { product(i, j) = 4 * p(i, j) - p(i - 1, j) - p(i + 1, j) - p(i, j - 1) - p(i, j + 1); });
    const double alpha = squared / dot(p, product);
    p.for_each([&](int i, int j) {
      x(i, j) += alpha * p(i, j);
      residual(i, j) -= alpha * product(i, j);
    });
    const double before = std::exchange(squared, dot(residual, residual));
    p.for_each([&](int i, int j) { p(i, j) = residual(i, j) + squared / before * p(i, j); });
  }
  return x;
}

// The ranks of a column of the grid exchange rows of points, and those of a row exchange columns.
void exchange_halo(Field& field, const tutti::Group& row, const tutti::Group& column) {
  const int height = field.rows.count, width = field.columns.count;
  std::vector<double> left(height), right(height), from_left(height), from_right(height);
  for (int i = 0; i < height; ++i) {
    left[i] = field(i, 0);
    right[i] = field(i, width - 1);
  }

  std::vector<tutti::Request> requests;
  const auto swap_with = [&](const tutti::Group& group, int distance, tutti::Input edge, tutti::Output halo) {
    const int peer = group.rank() + distance;
    if (peer < 0 || peer >= group.size()) return;
    requests.push_back(group.irecv(halo, peer));
    requests.push_back(group.isend(edge, peer));
  };
  swap_with(column, -1, field.row(0), field.row(-1));
  swap_with(column, +1, field.row(height - 1), field.row(height));
  swap_with(row, -1, left, from_left);
  swap_with(row, +1, right, from_right);
  tutti::wait_all(requests);

  for (int i = 0; i < height; ++i) {
    field(i, -1) = from_left[i];
    field(i, width) = from_right[i];
  }
}

// Where the ranks do not divide the total, the first ones take one more.
Extent share(int total, const tutti::Group& group) {
  const int count = total / group.size() + (group.rank() < total % group.size() ? 1 : 0);
  return {group.exclusive_scan(count, TUTTI_SUM).value_or(0), count};
}

}  // namespace

int main() {
  const tutti::Session session;
  const tutti::Group world = tutti::world();
  int grid_width = static_cast<int>(std::sqrt(world.size()));
  while (world.size() % grid_width != 0) --grid_width;
  const tutti::SubGroup row = world.split(world.rank() / grid_width).value();
  const tutti::SubGroup column = world.split(world.rank() % grid_width).value();

  const Extent rows = share(total_rows, column), columns = share(total_columns, row);
  if (world.all_reduce(rows.count == 0 || columns.count == 0, TUTTI_BOR)) {
    if (world.rank() == 0) std::fprintf(stderr, "Some ranks would have no points. Use fewer.\n");
    return 1;
  }
  Field parallel = solve(
      rows, columns, [&](Field& field) { exchange_halo(field, row, column); },
      [&](double own) { return world.all_reduce(own, TUTTI_SUM); });
  Field serial = solve(
      {0, total_rows}, {0, total_columns}, [](Field&) {}, [](double own) { return own; });

  double difference = 0;
  parallel.for_each([&](int i, int j) {
    const double here = std::abs(parallel(i, j) - serial(rows.first + i, columns.first + j));
    if (here > difference || std::isnan(here)) difference = here;
  });
  const auto [worst, worst_rank] = world.all_reduce(tutti::Located{difference, world.rank()}, TUTTI_MAX);
  if (world.rank() == 0) {
    std::printf("%d x %d ranks: the largest difference from the serial run is %.1e, on rank %d\n", column.size(),
                row.size(), worst, worst_rank);
  }
  return worst < 1e-9 ? 0 : 1;
}
