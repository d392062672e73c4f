// What `tutti plan` is asked, and what it finds.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command.h"
#include "engine/select.h"
#include "plan/gpu_traffic.h"
#include "plan/tuning.h"

namespace tutti::launcher {

// In the order of plan::Operator.
inline constexpr const char* operator_names[] = {"built_in", "commutative", "ordered"};

struct PlanQuestion {
  plan::Query query;
  plan::Shape shape;
  plan::Machine machine;
  std::optional<plan::GpuMachine> gpus;  // For a call on GPU buffers.
  plan::Role role;
  std::optional<plan::TuningTable> tuning;
  bool verifies = false;
  bool shows_all_steps = false;
  bool prints_json = false;
};

struct GpuAnswer {
  plan::GpuChoice chosen;
  plan::GpuTraffic traffic;
};

struct PlanAnswer {
  std::vector<plan::Choice> candidates;
  plan::Choice choice;
  std::optional<plan::Algorithm> tuned;  // What the table names for the call.
  plan::Plan plan;
  const ExecutorRow* executor = nullptr;
  std::optional<GpuAnswer> gpu;
  double build_ns = 0;
  std::optional<std::string> fault;
};

// Empty where --help was given. Throws UsageError, and the errors of read_tuning_file.
std::optional<PlanQuestion> read_plan_question(const Arguments& arguments);

std::string plan_text(const PlanQuestion& question, const PlanAnswer& answer);
std::string plan_json(const PlanQuestion& question, const PlanAnswer& answer);

}  // namespace tutti::launcher
