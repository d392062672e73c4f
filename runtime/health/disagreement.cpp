// Ranks that made different calls under one sequence number.
#include <algorithm>
#include <functional>

#include "health/call_text.h"
#include "health/diagnosis.h"
#include "support/text.h"
#include "support/types.h"

namespace tutti {
namespace {

constexpr size_t most_camps_named = 4;

// The ranks that did the same.
struct Camp {
  std::optional<Signature> call;  // None: the call was refused.
  std::vector<int> ranks;         // In the group.
  std::string host;               // Of the first.
  std::string refusal;            // The first's, in words.
};

// What the camp did, in as far as it differs from any other.
std::string describe_deed(const Camp& camp, std::span<const Camp> camps) {
  if (!camp.call) return camp.refusal;
  const Signature& call = *camp.call;
  const auto differ = [&](auto field) {
    return std::any_of(camps.begin(), camps.end(), [&](const Camp& other) {
      return other.call && std::invoke(field, *other.call) != std::invoke(field, call);
    });
  };
  const bool all_know_counts = has(call.kind, CallTraits::shared_counts);
  const bool has_private_counts = has(call.kind, CallTraits::private_counts);
  if (differ(&Signature::kind) ||
      std::count_if(camps.begin(), camps.end(), [](const Camp& c) { return c.call.has_value(); }) == 1) {
    return fmt::format("called {}", name_of(call.kind));
  }
  if (differ([](const Signature& c) { return c.refusals; }))
    return fmt::format("had {} earlier calls refused", unsigned{call.refusals});
  if (differ([](const Signature& c) { return c.on_device; }))
    return call.on_device != 0 ? "used a GPU stream" : "used host buffers";
  std::vector<std::string> parts;
  if (all_know_counts && (differ(&Signature::detail) || differ(&Signature::count))) {
    parts.push_back(
        fmt::format("counts (checksum {:08x}) that add up to {} {}", call.detail, call.count, describe_type(call)));
  } else if (has_private_counts && differ(&Signature::type)) {
    parts.push_back(fmt::format("type {}", describe_type(call)));
  } else if (!has_private_counts && (differ(&Signature::count) || differ(&Signature::type))) {
    parts.push_back(fmt::format("{} {}", call.count, describe_type(call)));
  }
  if (differ([](const Signature& c) { return without_wire(c.op); }))
    parts.push_back(fmt::format("operator {}", op_name(without_wire(call.op))));
  if (differ([](const Signature& c) { return wire_of(c.op); }))
    parts.push_back(fmt::format("wire format {}", wire_names[wire_of(call.op)]));
  if (!all_know_counts && differ(&Signature::root)) parts.push_back(fmt::format("root {}", call.root()));
  if (parts.empty())
    parts.push_back(
        fmt::format("an operator whose item size has the checksum {}", call.detail >> Signature::root_bits));
  return "passed " + join(parts, " and ");
}

const char* remedy_for(std::span<const Camp> camps) {
  const std::optional<Signature>& first = camps[0].call;
  const std::optional<Signature>& second = camps[1].call;
  if (!first || !second || first->kind != second->kind || first->refusals != second->refusals)
    return "make the same calls in the same order";
  if (first->on_device != second->on_device) return "use the same kind of buffer";
  if (first->type != second->type) return "pass the same type";
  if (without_wire(first->op) != without_wire(second->op)) return "pass the same operator";
  if (first->op != second->op) return "pass the same wire format";
  if (has(first->kind, CallTraits::shared_counts)) return "pass the same counts";
  if (first->root() != second->root()) return "pass the same root";
  return first->detail != second->detail ? "pass the same operator" : "pass the same count";
}

}  // namespace

bool calls_conflict(const Signature& first, const Signature& second) {
  Signature comparable = second;
  // Where only the two ends of a block know its length, counts may differ.
  if (has(first.kind, CallTraits::private_counts)) comparable.count = first.count;
  return first != comparable;
}

bool have_all_called(const JobReport& job, uint64_t group_id, uint64_t sequence) {
  int called = 0;
  int size = 0;
  for (const RankReport& rank : job.ranks) {
    const GroupReport* group = rank.find_group(group_id);
    if (group == nullptr) continue;
    size = group->size;
    called += group->begun >= sequence || group->was_refused(sequence) ? 1 : 0;
  }
  return called >= size;
}

std::optional<std::string> find_disagreement(const JobReport& job, uint64_t group_id, uint64_t sequence) {
  std::vector<Camp> camps;
  const GroupReport* any = nullptr;
  int heard = 0;
  for (const RankReport& rank : job.ranks) {
    const GroupReport* group = rank.find_group(group_id);
    if (group == nullptr) continue;
    const CallRecord* record = group->find_collective(sequence);
    const bool was_refused = group->was_refused(sequence);
    if (record == nullptr && !was_refused) continue;
    auto camp = std::find_if(camps.begin(), camps.end(), [&](const Camp& c) {
      return record != nullptr ? c.call && !calls_conflict(*c.call, record->signature) : !c.call;
    });
    if (camp == camps.end())
      camp = camps.insert(camp, {record != nullptr ? std::optional(record->signature) : std::nullopt,
                                 {},
                                 rank.host,
                                 group->describe_refusal()});
    camp->ranks.push_back(group->rank);
    any = group;
    ++heard;
  }
  if (camps.size() < 2) return {};

  // The odd ones first. Of two equal camps, the one without the lowest rank counts as odd.
  for (Camp& camp : camps) std::sort(camp.ranks.begin(), camp.ranks.end());
  std::sort(camps.begin(), camps.end(), [](const Camp& a, const Camp& b) {
    return std::pair(a.ranks.size(), b.ranks[0]) < std::pair(b.ranks.size(), a.ranks[0]);
  });
  std::vector<std::string> deeds;
  for (const Camp& camp : camps) {
    if (deeds.size() == most_camps_named - 1 && &camp != &camps.back()) continue;
    deeds.push_back(fmt::format("{}{} {}", format_ranks(camp.ranks),
                                camp.ranks.size() == 1 ? " (" + camp.host + ")" : "", describe_deed(camp, camps)));
  }
  if (camps.size() > deeds.size())
    deeds.push_back(fmt::format("and there are {} more variants", camps.size() - deeds.size()));
  const Signature usual = camps.back().call ? *camps.back().call : *camps[camps.size() - 2].call;
  const std::string rest = heard < any->size ? fmt::format("; {} more had not made the call", any->size - heard) : "";
  return fmt::format("{}: {}{}. Every rank must {}.", describe_call(usual, any->name), join(deeds), rest,
                     remedy_for(camps));
}

}  // namespace tutti
