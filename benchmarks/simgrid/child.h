// SimGrid runs once in a process, so each simulation gets a child of its own.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

namespace tutti::plan {

// Calls `simulation` with a fresh engine, and returns its result. Throws, naming `what`, if it has none.
double simulate_in_child(std::string_view what, const std::function<std::optional<double>()>& simulation);

}  // namespace tutti::plan
