#include "gpu_kit/timing.h"

#include <algorithm>
#include <chrono>

namespace tutti::gpu_kit {
namespace {

// Until the slowest rank has ended.
double time_batch(const Lane& lane, int calls, const Contender& contender) {
  lane.meet();
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) contender.enqueue();
  lane.synchronize();
  lane.meet();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
}

void check_result(const Lane& lane, const Contender& contender) {
  erase(lane, contender.result);
  time_batch(lane, 1, contender);
  if (!contender.is_right()) {
    const size_t bytes = contender.result.count * tutti_type_size(contender.result.type);
    give_up(contender.name + " gave a wrong result of " + size_text(bytes));
  }
  lane.meet();
}

}  // namespace

std::vector<double> race(const Lane& lane, int calls, const std::vector<Contender>& contenders) {
  for (const Contender& contender : contenders) time_batch(lane, calls, contender);
  std::vector<std::vector<double>> times(contenders.size());
  for (int round = 0; round < lane.rig.effort.rounds; ++round) {
    for (size_t turn = 0; turn < contenders.size(); ++turn) {
      const size_t index = (round + turn) % contenders.size();
      times[index].push_back(time_batch(lane, calls, contenders[index]));
    }
  }
  for (const Contender& contender : contenders) check_result(lane, contender);

  std::vector<double> medians;
  for (std::vector<double>& own : times) {
    std::sort(own.begin(), own.end());
    medians.push_back(own[own.size() / 2]);
  }
  return medians;
}

std::string size_text(size_t bytes) {
  if (bytes % (1 << 20) == 0) return std::to_string(bytes >> 20) + " MiB";
  return bytes % 1024 == 0 ? std::to_string(bytes >> 10) + " KiB" : std::to_string(bytes) + " B";
}

void report_target(const char* target, bool is_met, const char* format, double figure) {
  std::printf("Target %s: %s: ", is_met ? "met" : "missed", target);
  std::printf(format, figure);
  std::printf("\n");
}

void report_unmeasured(const char* target, const std::string& reason) {
  std::printf("Target not measured: %s: %s\n", target, reason.c_str());
}

}  // namespace tutti::gpu_kit
