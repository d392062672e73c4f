// Times contenders against each other, and words the outcome.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "gpu_kit/patterns.h"

namespace tutti::gpu_kit {

struct Contender {
  std::string name;
  std::function<void()> enqueue;  // One call.
  Elements result;
  std::function<bool()> is_right;
};

// Each contender's median microseconds for a call, by the host's clock, in batches of `calls` that end with a wait for
// the stream. They take turns in every round. Then each runs once more onto an erased result, which must be right.
// All the lane's threads call it together.
std::vector<double> race(const Lane& lane, int calls, const std::vector<Contender>& contenders);

std::string size_text(size_t bytes);

// The lines that the kit's script gathers. `format` words the figure, as for printf.
void report_target(const char* target, bool is_met, const char* format, double figure);
void report_unmeasured(const char* target, const std::string& reason);

}  // namespace tutti::gpu_kit
