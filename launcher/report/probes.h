// What runs in a probe's child process. These load foreign code, so the report's own process calls none of them.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace tutti::report {

// The words are a kind, a name and a file. A part's probe answers "status" (OKAY, WARNING, FAIL or "absent") and
// "detail". Any probe may answer "version NAME".
[[noreturn]] void run_probe(const std::vector<std::string>& words);

// Each finder gives an empty text where its software is not installed.
struct VersionFinder {
  const char* software;
  std::string (*find)();
};
std::span<const VersionFinder> version_finders();

}  // namespace tutti::report
