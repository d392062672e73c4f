// Tells on standard error how far a long run has come, where its rows do not show on a terminal as they are measured.
#include <fmt/core.h>

#include <chrono>

#include "report.h"

namespace tutti::bench {
namespace {

class ProgressReport final : public Report {
 public:
  ProgressReport(size_t row_count, std::chrono::milliseconds interval, std::FILE* file)
      : row_count_(row_count), interval_(interval), file_(file) {}

  void add(const Row& row) override {
    ++measured_;
    const auto now = std::chrono::steady_clock::now();
    if (now - last_line_ < interval_ || measured_ == row_count_) return;
    last_line_ = now;
    fmt::print(file_, "tutti bench: {} of {} measured after {:.0f} s, up to {} of {}\n", measured_, row_count_,
               std::chrono::duration<double>(now - start_).count(), row.series.collective.name, size_text(row.bytes));
  }

  void finish(const Results& /*results*/) override {}

 private:
  size_t row_count_;
  std::chrono::milliseconds interval_;
  std::FILE* file_;
  size_t measured_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point last_line_ = start_;
};

}  // namespace

std::unique_ptr<Report> make_progress_report(size_t row_count, std::chrono::milliseconds interval, std::FILE* file) {
  return std::make_unique<ProgressReport>(row_count, interval, file);
}

}  // namespace tutti::bench
