#include "health/call_text.h"

#include "support/error.h"
#include "support/types.h"

namespace tutti {
namespace {

struct Difference {
  std::string first;
  std::string second;
  std::string remedy;
};

template <typename Value>
Difference passed(const char* what, const Value& first, const Value& second) {
  return {fmt::format("passed {} {}", what, first), fmt::format("passed {}", second),
          fmt::format("Every rank must pass the same {}.", what)};
}

Difference first_difference(const Signature& a, const Signature& b) {
  constexpr const char* same_order = "Every rank must make the same calls in the same order.";
  const bool all_know_counts = has(a.kind, CallTraits::shared_counts);
  if (a.sequence != b.sequence) {
    return {fmt::format("is at {} #{}", name_of(a.kind), a.sequence),
            fmt::format("is at {} #{}", name_of(b.kind), b.sequence),
            std::string(same_order) + " A call that was refused counts too."};
  }
  if (a.refusals != b.refusals) {
    const bool has_more = (a.refusals - b.refusals + 128) % 128 < 64;
    return {has_more ? "had more calls refused before it" : "had fewer calls refused before it",
            has_more ? "had fewer" : "had more", same_order};
  }
  if (a.on_device != b.on_device) {
    const auto place = [](const Signature& call) {
      return call.on_device != 0 ? "used a GPU stream" : "used host buffers";
    };
    return {place(a), place(b), "Every rank must use the same kind of buffer."};
  }
  if (a.kind != b.kind)
    return {fmt::format("called {}", name_of(a.kind)), fmt::format("called {}", name_of(b.kind)), same_order};
  if (a.type != b.type) return passed("type", describe_type(a), describe_type(b));
  if (a.op != b.op && without_wire(a.op) == without_wire(b.op))
    return passed("wire format", wire_names[wire_of(a.op)], wire_names[wire_of(b.op)]);
  if (a.op != b.op) return passed("operator", op_name(a.op), op_name(b.op));
  if (all_know_counts) {
    return {fmt::format("passed counts that add up to {}", a.count),
            fmt::format("passed other counts, which add up to {}", b.count), "Every rank must pass the same counts."};
  }
  if (a.root() != b.root()) return passed("root", a.root(), b.root());
  if (a.detail != b.detail)
    return {"passed an operator with one size of item", "with another", "Every rank must pass the same operator."};
  Difference difference = passed("count", a.count, b.count);
  if (has(a.kind, CallTraits::private_counts))
    difference.remedy = "A receiver must expect exactly what its sender sends.";
  return difference;
}

std::string describe_tag(const Signature& call) {
  const auto tag = static_cast<int>(call.detail);
  if (call.kind != CallKind::transfer || tag == 0) return "";
  return tag == TUTTI_ANY_TAG ? " with any tag" : fmt::format(" with tag {}", tag);
}

}  // namespace

std::string describe_type(const Signature& call) {
  const char* name = type_name(call.plain_type());
  return call.label() == 0 ? name : fmt::format("{} with label {}", name, call.label());
}

std::string describe_call(const Signature& call, const std::string& group) {
  return fmt::format("{} #{}{} on group \"{}\"", name_of(call.kind), call.sequence, describe_tag(call), group);
}

std::string describe_wait(const Signature& call, bool is_send, const std::string& group) {
  if (call.kind != CallKind::transfer) return describe_call(call, group);
  return fmt::format("{} #{}{} on group \"{}\"", is_send ? "send" : "recv", call.sequence, describe_tag(call), group);
}

std::string describe_record(const CallRecord& record, const std::string& group) {
  if (record.peer == TUTTI_NO_RANK) return describe_call(record.signature, group);
  return fmt::format("{} #{}{} {} {} on group \"{}\"", record.is_send != 0 ? "send" : "recv", record.signature.sequence,
                     describe_tag(record.signature), record.is_send != 0 ? "to" : "from",
                     record.peer < 0 ? "any rank" : fmt::format("rank {}", record.peer), group);
}

std::string describe_failure(const std::string& group, int rank, std::string_view sentence) {
  return fmt::format("Group \"{}\", rank {}: {}", group, rank, sentence);
}

std::string describe_refusal(const char* call, const std::string& group, int rank, std::string_view reason) {
  return fmt::format("{} on group \"{}\", rank {}: {}", call, group, rank, reason);
}

std::string describe_mismatch(const std::string& group, int rank, const Signature& call, int other_rank,
                              const Signature& other_call) {
  const Difference difference = first_difference(call, other_call);
  return fmt::format("{}: rank {} {}, but rank {} {}. {}",
                     describe_call(call.sequence <= other_call.sequence ? call : other_call, group), rank,
                     difference.first, other_rank, difference.second, difference.remedy);
}

}  // namespace tutti
