// What runs in a probe's child process. These load foreign code, so the report's own process calls none of them.
#pragma once

#include <string>
#include <vector>

#include "support/module.h"

namespace tutti::report {

// The words are a kind, a name and a file. A part's probe answers "status" (OKAY, WARNING, FAIL or "absent") and
// "detail". Any probe may answer "version NAME".
[[noreturn]] void run_probe(const std::vector<std::string>& words);

std::vector<std::string> versioned_software();
// Empty where it is not installed.
std::string find_version(const std::string& software);

// Null where the module did not load, or lacks it.
template <typename Function>
Function* function_in(const Module& module, const char* name) {
  return module ? reinterpret_cast<Function*>(const_cast<void*>(module.symbol(name))) : nullptr;
}

}  // namespace tutti::report
