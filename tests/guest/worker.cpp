// A rank that sums, prints meanwhile, and says how it fared. Usage: guest_worker [early|late DESCRIPTORS | all FOLDER]
// It closes those descriptors before or after init, or all from 3 on after init, and then opens files in the folder.
// A wrong sum or a file that Tutti has touched gives the exit status 1.
#include <fcntl.h>
#include <sys/syscall.h>
#include <tutti/tutti.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <tuple>

namespace {

constexpr int count = 20'000;
constexpr std::string_view stray_line = "a line that must go nowhere\n";

// Null where all went well.
const char* sum_and_print(std::string_view closed) {
  int rank = 0, size = 0;
  int* values = nullptr;
  tutti_group_t copy = nullptr;
  if (tutti_group_rank(tutti_world(), &rank) != TUTTI_SUCCESS ||
      tutti_group_size(tutti_world(), &size) != TUTTI_SUCCESS ||
      tutti_mem_alloc(reinterpret_cast<void**>(&values), count * sizeof(int)) != TUTTI_SUCCESS ||
      tutti_group_split(tutti_world(), 0, rank, &copy) != TUTTI_SUCCESS)
    return tutti_last_error();
  for (const int length : {1, 1000, count}) {
    std::fill_n(values, length, rank + 1);
    // Not dprintf(), whose buffer leaks in glibc 2.36 when the write fails.
    for (const char digit : closed) std::ignore = write(digit - '0', stray_line.data(), stray_line.size());
    if (tutti_all_reduce(values, values, length, TUTTI_INT32, TUTTI_SUM, copy, nullptr) != TUTTI_SUCCESS)
      return tutti_last_error();
    if (std::count(values, values + length, size * (size + 1) / 2) != length) _exit(1);
  }
  return nullptr;
}

// It can be neither read nor written, and no file that a thread opens can get its number.
bool has_placeholder(char digit) { return fcntl(digit - '0', F_GETFL) == O_PATH; }

int sum_after_closing_all(const char* folder) {
  if (tutti_init(nullptr) != TUTTI_SUCCESS) return 1;
  const char* rank = getenv("RANK");
  if (rank != nullptr && rank[0] == '1') closefrom(3);
  std::array<int, 100> files{};
  for (int& file : files) file = open(folder, O_TMPFILE | O_RDWR, 0600);
  const char* problem = sum_and_print("");
  std::printf("%s: %s\n", problem == nullptr ? "passed" : "failed", problem == nullptr ? "" : problem);
  tutti_finalize();
  return std::ranges::all_of(files, [](int file) { return lseek(file, 0, SEEK_END) == 0; }) ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 2 && std::string_view(argv[1]) == "all") return sum_after_closing_all(argv[2]);
  const std::string_view moment = argc > 2 ? argv[1] : "", closed = argc > 2 ? argv[2] : "";
  const int verdicts = closed.empty() ? STDOUT_FILENO : fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
  const auto close_if = [&](std::string_view now) {
    // Not close(), in which ThreadSanitizer would see the race with the log that this test is about.
    for (const char digit : moment == now ? closed : "") syscall(SYS_close, digit - '0');
  };
  close_if("early");
  const bool has_begun = tutti_init(nullptr) == TUTTI_SUCCESS;
  close_if("late");
  const char* problem = has_begun ? sum_and_print(closed) : tutti_last_error();
  if (!std::ranges::all_of(closed, has_placeholder)) problem = "a standard descriptor is free or was taken";
  dprintf(verdicts, "%s: %s\n", problem == nullptr ? "passed" : "failed", problem == nullptr ? "" : problem);
  if (has_begun) tutti_finalize();
  return 0;
}
