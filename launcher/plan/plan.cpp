// `tutti plan`: what the planner does for a call on a described cluster.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "plan/layout.h"
#include "plan/verifier.h"
#include "question.h"

namespace tutti::launcher {
namespace {

// A job passes over a TUTTI_ALGO that cannot serve a call, but here it is what was asked for.
void require_forced(const PlanQuestion& question, const PlanAnswer& answer) {
  if (!question.query.forced || answer.choice.algorithm == *question.query.forced) return;
  std::vector<std::string_view> names;
  for (const plan::Choice& choice : answer.candidates) names.push_back(plan::name(choice.algorithm));
  throw UsageError(fmt::format("{} cannot serve this call. Choose from: {}.", plan::name(*question.query.forced),
                               fmt::join(names, ", ")));
}

void list_candidates(const PlanQuestion& question, PlanAnswer& answer) {
  if (question.gpus) {
    for (const plan::GpuChoice& one : plan::candidates_for_gpu(question.query, question.shape, *question.gpus))
      answer.candidates.push_back(one.choice);
    return;
  }
  answer.candidates = plan::candidates(question.query, question.shape, question.machine);
  // It is no candidate on the host unless it is forced.
  if (answer.choice.algorithm == plan::Algorithm::rails) answer.candidates.push_back(answer.choice);
}

void choose_algorithm(const PlanQuestion& question, PlanAnswer& answer) {
  if (question.gpus) {
    answer.gpu = {plan::choose_for_gpu(question.query, question.shape, *question.gpus)};
    answer.choice = answer.gpu->chosen.choice;
    return;
  }
  const plan::TuningTable table = question.tuning.value_or(plan::TuningTable{});
  answer.tuned = table.find(question.query, question.shape);
  answer.choice = table.choose(question.query, question.shape, question.machine);
}

// Counting builds the plan of every rank, and adds up 64-bit lengths.
void require_room_to_count(const PlanQuestion& question, const PlanAnswer& answer) {
  constexpr double most_steps = 1e9, most_bytes = 1e18;
  const plan::Collective collective = question.query.collective;
  const bool only_root_is_busy = collective == plan::Collective::gather || collective == plan::Collective::scatter;
  const double ranks = question.shape.size(), steps = only_root_is_busy ? 2 * ranks : ranks * answer.choice.steps;
  if (steps > most_steps) {
    throw UsageError(
        fmt::format("--gpu would count {:.1f} billion steps for this call, and allows {}. Give fewer ranks.",
                    steps / 1e9, most_steps / 1e9));
  }
  if (static_cast<double>(question.query.bytes) * ranks * question.shape.most_on_a_host() > most_bytes)
    throw UsageError("--gpu cannot count the bytes of so long a call. Give a smaller size.");
}

const ExecutorRow& executor_of(const PlanQuestion& question, const PlanAnswer& answer) {
  // The table has each collective's even form first.
  const auto traits = std::find_if(call_traits.begin(), call_traits.end(),
                                   [&](const CallTraits& row) { return row.collective == question.query.collective; });
  constexpr int most_fused_ranks = 8;
  const bool may_fuse =
      question.shape.host_count() == 1 && question.shape.size() <= most_fused_ranks && !question.query.forced;
  return select_executor({.kind = static_cast<CallKind>(traits - call_traits.begin()),
                          .bytes = question.query.bytes,
                          .is_plain = question.query.op == plan::Operator::built_in,
                          .ranks = question.shape.size(),
                          .is_on_gpu = question.gpus.has_value(),
                          .gpus_map_each_other = may_fuse,
                          .shape = &question.shape,
                          .machine = &question.machine,
                          .choice = &answer.choice,
                          .plan = &answer.plan});
}

// The verifier holds every rank's steps and a symbol for each of its chunks.
void require_room_to_verify(const PlanQuestion& question, const PlanAnswer& answer) {
  constexpr double bytes_per_step = 64, bytes_per_chunk = 16, most_gibibytes = 4;
  const double ranks = question.shape.size();
  const double chunks = plan::cuts_buffers(question.query.collective) ? answer.plan.chunk_count : ranks;
  const double gibibytes = ranks * (answer.choice.steps * bytes_per_step + chunks * bytes_per_chunk) / (1 << 30);
  if (gibibytes <= most_gibibytes) return;
  throw UsageError(fmt::format("--verify may need {:.1f} GiB for this call, and allows {}. Give fewer ranks.",
                               gibibytes, most_gibibytes));
}

std::optional<std::string> verify_group(const PlanQuestion& question, const plan::Choice& choice) {
  std::vector<plan::Role> roles(question.shape.size(), question.role);
  std::vector<plan::Plan> plans;
  for (int rank = 0; rank < question.shape.size(); ++rank) {
    roles[rank].rank = rank;
    plans.push_back(plan::build(question.query.collective, choice, question.shape, roles[rank]));
  }
  return plan::verify(question.query, choice, roles, plans);
}

}  // namespace

ExitCode run_plan(const Arguments& arguments) {
  const std::optional<PlanQuestion> question = read_plan_question(arguments);
  if (!question) return exit_success;

  PlanAnswer answer;
  const auto start = std::chrono::steady_clock::now();
  choose_algorithm(*question, answer);
  answer.plan = plan::build(question->query.collective, answer.choice, question->shape, question->role);
  answer.build_ns = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
  list_candidates(*question, answer);
  require_forced(*question, answer);
  answer.executor = &executor_of(*question, answer);
  if (question->gpus && answer.gpu) {
    require_room_to_count(*question, answer);
    answer.gpu->traffic =
        plan::count_traffic(question->query, answer.gpu->chosen, question->shape, *question->gpus, question->role.root);
  }

  if (question->verifies) {
    require_room_to_verify(*question, answer);
    answer.fault = verify_group(*question, answer.choice);
  }
  fmt::print("{}", question->prints_json ? plan_json(*question, answer) : plan_text(*question, answer));
  return answer.fault ? wrong_result : exit_success;
}

}  // namespace tutti::launcher
