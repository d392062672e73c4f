// The output of `tutti plan`, as text and as JSON.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "context/tuning_file.h"
#include "plan/layout.h"
#include "question.h"
#include "words.h"

namespace tutti::launcher {
namespace {

using PlanJson = nlohmann::ordered_json;
using plan::Action;

constexpr const char* action_names[] = {"send", "recv", "recv_reduce", "copy", "reduce", "network_reduce"};
constexpr const char* buffer_names[] = {"input", "output", "scratch", "wire"};
constexpr size_t steps_at_each_end = 20;
constexpr size_t operands_shown = 4;

// Calls show(round, step) for each step that is not abridged, and skip(count) where the others would be.
void for_shown_steps(const PlanQuestion& question, const plan::Plan& plan, auto show, auto skip) {
  const size_t count = plan.steps.size();
  const size_t skipped = question.shows_all_steps || count <= 3 * steps_at_each_end ? 0 : count - 2 * steps_at_each_end;
  for (size_t index = 0, round = 0; index < count; ++index) {
    if (index == steps_at_each_end && skipped > 0) {
      skip(skipped);
      index += skipped;
    }
    while (plan.round_ends[round] <= index) ++round;
    show(round, plan.steps[index]);
  }
}

std::span<const plan::Operand> operands_of(const plan::Plan& plan, const plan::Step& step) {
  return std::span(plan.operands).subspan(step.first_operand, step.operand_count);
}

std::string duration_text(double ns) {
  if (ns < 1e6) return fmt::format("{:.2f} us", ns / 1e3);
  return ns < 1e9 ? fmt::format("{:.2f} ms", ns / 1e6) : fmt::format("{:.2f} s", ns / 1e9);
}

std::string step_text(const PlanQuestion& question, const plan::Plan& plan, const plan::Step& step) {
  const auto run = [&](plan::Chunk chunk) {
    const uint32_t first = chunk.index;
    const char* buffer = buffer_names[static_cast<size_t>(chunk.buffer)];
    return step.run == 1 ? fmt::format("{}[{}]", buffer, first)
                         : fmt::format("{}[{}..{}]", buffer, first, first + step.run - 1);
  };
  const std::string peer = fmt::format("rank {}", int{step.peer}), from = run(step.from), to = run(step.to);
  const bool is_send = step.action == Action::send;
  if (question.query.collective == plan::Collective::barrier) return (is_send ? "to " : "from ") + peer;
  if (is_send) return from + " to " + peer;
  if (step.action == Action::recv) return to + " from " + peer;
  if (step.action == Action::recv_reduce) return to + " = " + from + " + message from " + peer;
  if (step.action == Action::copy) return to + " = " + from;
  if (step.action == Action::network_reduce) return to + " = " + from + " of every host's leader";
  std::vector<std::string> terms;
  for (const plan::Operand& operand : operands_of(plan, step)) {
    if (terms.size() == operands_shown && !question.shows_all_steps) {
      terms.push_back(fmt::format("{} more", step.operand_count - operands_shown));
      break;
    }
    terms.push_back(run(operand.chunk));
  }
  return fmt::format("{} = {}", to, fmt::join(terms, " + "));
}

// What became of the tuning table: a word for programs, and a sentence.
struct TuningOutcome {
  const char* word;
  std::string sentence;
};

TuningOutcome outcome_of(const plan::TuningTable& table, const PlanQuestion& question, const PlanAnswer& answer) {
  if (const plan::JobShape job = plan::job_shape_of(question.shape); job != table.job) {
    return {"other_shape", fmt::format("The tuning table is passed over: it was made for {}, and this job has {}.",
                                       describe(table.job), describe(job))};
  }
  if (!answer.tuned) return {"no_rule", "The tuning table has no rule for this call."};
  const std::string names = fmt::format("The tuning table names {}", plan::name(*answer.tuned));
  if (answer.tuned == answer.choice.algorithm) return {"taken", names + "."};
  if (question.query.forced) return {"overridden", names + ", but --algo comes first."};
  if (answer.choice.algorithm == plan::Algorithm::compressed)
    return {"overridden", names + ", but compression comes first."};
  return {"cannot_serve", names + ", which cannot serve this call, so the cost model chooses."};
}

PlanJson tuning_json(const PlanQuestion& question, const PlanAnswer& answer) {
  if (!question.tuning) return nullptr;
  return {{"outcome", outcome_of(*question.tuning, question, answer).word},
          {"algorithm", answer.tuned ? PlanJson(plan::name(*answer.tuned)) : PlanJson()}};
}

// One kernel walks every window of a plan, however many there are.
constexpr int gpu_launches = 1;

std::string gpu_text(const PlanQuestion& question, const PlanAnswer& answer, const GpuAnswer& gpu) {
  const bool is_fused = answer.executor->executor == Executor::fused_kernel;
  std::string text = is_fused ? "That kernel needs no plan. What follows holds where an algorithm is forced.\n" : "";
  text += fmt::format("It is {} launch of {}, with windows of {} bytes", gpu_launches,
                      counted(gpu.chosen.blocks, "block"), gpu.chosen.window_bytes);
  text += gpu.chosen.stagger_bytes > 0 ? fmt::format(", staggered by {}.\n", gpu.chosen.stagger_bytes) : ".\n";
  const std::string slice = counted(gpu.traffic.slice_bytes, "byte");
  if (question.shape.host_count() == 1) return text + fmt::format("The median slice has {}.\n", slice);
  return text + fmt::format("The median slice between hosts has {}, and the busiest adapter sends {}.\n", slice,
                            counted(gpu.traffic.busiest_adapter_bytes, "byte"));
}

PlanJson gpu_json(const GpuAnswer& gpu) {
  return {{"launches", gpu_launches},
          {"blocks", gpu.chosen.blocks},
          {"window_bytes", gpu.chosen.window_bytes},
          {"stagger_bytes", gpu.chosen.stagger_bytes},
          {"slice_bytes", gpu.traffic.slice_bytes},
          {"busiest_adapter_bytes", gpu.traffic.busiest_adapter_bytes}};
}

PlanJson chunk_json(plan::Chunk chunk) {
  return {{"buffer", buffer_names[static_cast<size_t>(chunk.buffer)]}, {"index", uint32_t{chunk.index}}};
}

PlanJson step_json(const PlanQuestion& question, const plan::Plan& plan, size_t round, const plan::Step& step) {
  PlanJson json = {{"round", round}, {"action", action_names[static_cast<size_t>(step.action)]}};
  if (step.peer >= 0) json["peer"] = int{step.peer};
  if (question.query.collective == plan::Collective::barrier) return json;
  json["chunks"] = step.run;
  if (step.action == Action::reduce) {
    for (const plan::Operand& operand : operands_of(plan, step)) json["operands"].push_back(chunk_json(operand.chunk));
  } else if (step.action != Action::recv) {
    json["from"] = chunk_json(step.from);
  }
  if (step.action != Action::send) json["to"] = chunk_json(step.to);
  return json;
}

}  // namespace

std::string plan_text(const PlanQuestion& question, const PlanAnswer& answer) {
  const plan::Plan& plan = answer.plan;
  std::string text = fmt::format("{} of {}, on {} and {}, takes {}.\n", plan::name(question.query.collective),
                                 counted(question.query.bytes, "byte"), counted(question.shape.size(), "rank"),
                                 counted(question.shape.host_count(), "host"), plan::name(answer.choice.algorithm));
  if (question.tuning) text += outcome_of(*question.tuning, question, answer).sentence + "\n";
  text += fmt::format("On {} buffers, rank {}'s executor is {}: {}.\n", answer.gpu ? "GPU" : "host", question.role.rank,
                      answer.executor->name, answer.executor->description);
  if (answer.gpu) text += gpu_text(question, answer, *answer.gpu);
  text += fmt::format("\n  {:<20}{:>14}\n", "Algorithm", "Predicted");
  for (const plan::Choice& choice : answer.candidates) {
    text += fmt::format("{} {:<20}{:>14}{}\n", choice.algorithm == answer.choice.algorithm ? '*' : ' ',
                        plan::name(choice.algorithm), duration_text(choice.predicted_ns),
                        choice.steps > plan::most_preferred_steps ? "  too many steps" : "");
  }
  text += fmt::format("\nRank {} has {} in {}, with {} of scratch{}.\n", question.role.rank,
                      counted(plan.steps.size(), "step"), counted(plan.round_ends.size(), "round"),
                      counted(plan.scratch_chunks, "chunk"),
                      plan.wire_chunks == 0 ? "" : fmt::format(" and {} in the wire format", plan.wire_chunks));
  text += fmt::format("Its plan took {} to build and holds {} bytes, beside {} of the group's shape.\n\n",
                      duration_text(answer.build_ns), plan.table_bytes(), question.shape.table_bytes());
  text += "  Round  Step\n";
  for_shown_steps(
      question, plan,
      [&](size_t round, const plan::Step& step) {
        text += fmt::format("{:>7}  {:<15}{}\n", round, action_names[static_cast<size_t>(step.action)],
                            step_text(question, plan, step));
      },
      [&](size_t count) { text += fmt::format("         ... {} more steps, which --all-steps shows\n", count); });
  if (answer.fault) return text + "\nThe verifier found a fault. " + *answer.fault + "\n";
  return question.verifies ? text + "\nThe verifier proved the plans of all ranks.\n" : text;
}

std::string plan_json(const PlanQuestion& question, const PlanAnswer& answer) {
  const plan::Plan& plan = answer.plan;
  PlanJson candidates = PlanJson::array(), steps = PlanJson::array();
  for (const plan::Choice& choice : answer.candidates) {
    candidates.push_back({{"algorithm", plan::name(choice.algorithm)},
                          {"predicted_ns", choice.predicted_ns},
                          {"pipeline_depth", choice.pipeline_depth},
                          {"too_many_steps", choice.steps > plan::most_preferred_steps}});
  }
  size_t omitted = 0;
  for_shown_steps(
      question, plan,
      [&](size_t round, const plan::Step& step) { steps.push_back(step_json(question, plan, round, step)); },
      [&](size_t count) { omitted = count; });
  PlanJson document = {
      {"format_version", 1},
      {"collective", plan::name(question.query.collective)},
      {"bytes", question.query.bytes},
      {"ranks", question.shape.size()},
      {"hosts", question.shape.host_count()},
      {"root", question.role.root},
      {"in_place", question.role.in_place},
      {"reproducible", question.query.reproducible},
      {"operator", plan::reduces(question.query.collective)
                       ? PlanJson(operator_names[static_cast<size_t>(question.query.op)])
                       : PlanJson()},
      {"algorithm", plan::name(answer.choice.algorithm)},
      {"executor", answer.executor->name},
      {"tuning", tuning_json(question, answer)},
      {"candidates", candidates},
      {"rank", question.role.rank},
      {"chunk_count", plan.chunk_count},
      {"scratch_chunks", plan.scratch_chunks},
      {"wire_chunks", plan.wire_chunks},
      {"round_count", plan.round_ends.size()},
      {"step_count", plan.steps.size()},
      {"plan_bytes", plan.table_bytes()},
      {"shape_bytes", question.shape.table_bytes()},
      {"build_ns", answer.build_ns},
      {"verified", question.verifies ? PlanJson(!answer.fault) : PlanJson()},
      {"fault", answer.fault ? PlanJson(*answer.fault) : PlanJson()},
      {"omitted_steps", omitted},
      {"steps", steps},
  };
  if (answer.gpu) document.update(gpu_json(*answer.gpu));
  return document.dump(2) + "\n";
}

}  // namespace tutti::launcher
