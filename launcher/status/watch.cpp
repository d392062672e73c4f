// The live view. It only moves the cursor and clears, so the terminal needs no mending however the command ends.
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <thread>

#include "jobs.h"
#include "support/text.h"
#include "views.h"

namespace tutti::status {
namespace {

constexpr Duration refresh_interval = 1s;

void draw(const Answers& answers) {
  winsize size{};
  const bool is_terminal = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0;
  // The last line and column stay free, since writing there scrolls or wraps.
  const size_t columns = size.ws_col > 1 ? size.ws_col - 1 : 119, rows = size.ws_row > 1 ? size.ws_row - 1 : 39;
  std::vector<std::string> lines;
  for (const std::string& problem : answers.problems) lines.push_back(printable(problem).substr(0, columns));
  for (const JobStatus& job : answers.jobs) {
    if (!lines.empty()) lines.emplace_back();
    const auto jobs_left = static_cast<size_t>(answers.jobs.data() + answers.jobs.size() - &job);
    std::ranges::move(screen_of(job, columns, (rows - std::min(rows, lines.size())) / jobs_left),
                      std::back_inserter(lines));
  }
  lines.resize(std::min(lines.size(), rows));
  is_terminal ? fmt::print("\x1b[H{}\x1b[K\n\x1b[J", join(lines, "\x1b[K\n")) : fmt::print("{}\n\n", join(lines, "\n"));
  if (std::fflush(stdout) != 0) fail_system("write the view");
}

}  // namespace

void watch_jobs(std::string_view prefix, Answers first) {
  for (Answers answers = std::move(first); !answers.jobs.empty() || !answers.problems.empty();) {
    draw(answers);
    std::this_thread::sleep_for(refresh_interval);
    answers = ask_jobs(prefix, StatusWish::overview);
  }
  fmt::print("The job has ended.\n");
}

}  // namespace tutti::status
