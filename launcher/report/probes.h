// What runs in a probe's child process. These load foreign code, so the report's own process calls none of them.
//
// A part is loaded and used once: a plugin lists its devices, a GPU module loads its kernels, and a binding gives its
// version. ib, ucx, cuda and hip fail only on a host that has their hardware, unless they crash, hang or have the wrong
// ABI. Another's plugin that loads but does not open gets a warning, and so does a slow import of PyTorch.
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
