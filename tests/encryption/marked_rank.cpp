// One of two ranks, which send a word of its own along each of Tutti's ways, for the wiretap to look for.
#include <cstdio>
#include <string>

#include "jobs/report.h"

using tutti::test::check;
using tutti::test::require;

namespace {

std::string repeated(const std::string& word, size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += word;
  return text;
}

}  // namespace

int main() {
  check(tutti_init(nullptr));
  int rank = 0;
  check(tutti_group_rank(tutti_world(), &rank));

  for (const size_t bytes : {10, 1'000'000}) {
    const std::string expected = repeated("MARK-DATA", bytes);
    std::string text = rank == 0 ? expected : std::string(expected.size(), ' ');
    check(tutti_broadcast(text.data(), text.data(), text.size(), TUTTI_UINT8, 0, tutti_world(), nullptr));
    require(text == expected ? "" : "the broadcast is wrong");
  }

  const std::string expected = repeated("MARK-REDUCER", 1'000'000);
  std::string text = rank == 1 ? expected : std::string(expected.size(), '\0');
  check(tutti_all_reduce(text.data(), text.data(), text.size(), TUTTI_UINT8, TUTTI_SUM, tutti_world(), nullptr));
  require(text == expected ? "" : "the sum is wrong");

  tutti_group_t pair = nullptr;
  check(tutti_group_split(tutti_world(), 0, 0, &pair));
  if (rank == 0) check(tutti_group_abort(pair, "MARK-CONTROL"));
  const bool has_failed = tutti_barrier(pair, nullptr) != TUTTI_SUCCESS;
  require(has_failed && std::string(tutti_last_error()).find("MARK-CONTROL") != std::string::npos ? ""
                                                                                                  : "no abort came");
  check(tutti_barrier(tutti_world(), nullptr));
  check(tutti_finalize());
  std::puts("passed");
}
