#include <fmt/core.h>

#include "report.h"

namespace tutti::bench {

void ProgressReport::add(const Row& row) {
  const auto now = std::chrono::steady_clock::now();
  if (++measured == row_count || now - last_line < interval) return;
  last_line = now;
  fmt::print(file, "tutti bench: {} of {} measured after {:.0f} s, up to {} of {}\n", measured, row_count,
             std::chrono::duration<double>(now - start).count(), row.series.collective.name, size_text(row.bytes));
}

}  // namespace tutti::bench
