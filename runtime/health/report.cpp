#include "health/report.h"

#include <algorithm>

namespace tutti {
namespace {

void check_rank(int64_t rank, int64_t size) {
  if (rank < 0 || rank >= size) fail(TUTTI_ERROR_NETWORK, "A report names rank {} of {}.", rank, size);
}

void put_group(Writer& writer, const GroupReport& group) {
  writer.put(group.id)
      .put_text(group.name)
      .put(group.rank)
      .put(group.size)
      .put(group.begun)
      .put(group.completed)
      .put(group.refused);
  writer.put_text(group.failure).put_list(group.collectives).put_list(group.transfers).put_list(group.transfer_counts);
  writer.put(group.refused_before).put_text(group.refusal);
}

GroupReport get_group(Reader& reader, int world_size) {
  GroupReport group{reader.get<uint64_t>(),
                    reader.get_text(),
                    reader.get<int>(),
                    reader.get<int>(),
                    reader.get<uint64_t>(),
                    reader.get<uint64_t>(),
                    reader.get<uint64_t>(),
                    reader.get_text(),
                    reader.get_list<CallRecord>(),
                    reader.get_list<CallRecord>(),
                    reader.get_list<TransferCounts>(),
                    reader.get<uint64_t>(),
                    reader.get_text()};
  check_rank(int64_t{group.size} - 1, world_size);
  check_rank(group.rank, group.size);
  return group;
}

}  // namespace

const CallRecord* GroupReport::find_collective(uint64_t sequence) const {
  const auto found = std::find_if(collectives.begin(), collectives.end(),
                                  [&](const CallRecord& call) { return call.signature.sequence == sequence; });
  return found == collectives.end() ? nullptr : &*found;
}

std::string GroupReport::describe_refusal() const {
  return refusal.empty() ? "had this call refused" : fmt::format("had this call refused ({})", refusal);
}

const GroupReport* RankReport::find_group(uint64_t id) const {
  const auto found =
      std::find_if(groups.begin(), groups.end(), [&](const GroupReport& group) { return group.id == id; });
  return found == groups.end() ? nullptr : &*found;
}

void put_report(Writer& writer, const RankReport& report) {
  writer.put(report.rank).put(report.presence).put_text(report.host).put(report.pid).put_flag(report.is_blocked);
  writer.put(static_cast<uint32_t>(report.groups.size()));
  for (const GroupReport& group : report.groups) put_group(writer, group);
  writer.put(static_cast<uint32_t>(report.stalls.size()));
  for (const Stall& stall : report.stalls)
    writer.put(stall.id).put(stall.group_id).put(stall.call).put(stall.waited_ms).put_list(stall.awaited);
}

RankReport get_report(Reader& reader, int world_size) {
  RankReport report{reader.get<int>(), std::min(reader.get<Presence>(), Presence::gone), reader.get_text(),
                    reader.get<int>(), reader.get_flag()};
  check_rank(report.rank, world_size);
  for (auto count = reader.get<uint32_t>(); count > 0; --count) report.groups.push_back(get_group(reader, world_size));
  for (auto count = reader.get<uint32_t>(); count > 0; --count) {
    report.stalls.push_back({reader.get<uint64_t>(), reader.get<uint64_t>(), reader.get<Signature>(),
                             reader.get<int64_t>(), reader.get_list<Awaited>()});
    for (const Awaited& awaited : report.stalls.back().awaited) check_rank(awaited.world_rank, world_size);
  }
  return report;
}

void put_job_report(Writer& writer, const JobReport& job) {
  writer.put(protocol_version).put(job.job_id).put(static_cast<int>(job.ranks.size()));
  for (const RankReport& rank : job.ranks) put_report(writer, rank);
}

JobReport get_job_report(Reader& reader) {
  if (const auto version = reader.get<uint32_t>(); version != protocol_version) {
    fail(TUTTI_ERROR_NETWORK, "The job speaks protocol version {}, but this Tutti {}. Use the job's own Tutti.",
         version, protocol_version);
  }
  JobReport job{reader.get<uint64_t>()};
  const int size = reader.get<int>();
  for (int rank = 0; rank < size; ++rank) {
    job.ranks.push_back(get_report(reader, size));
    if (job.ranks.back().rank != rank) fail(TUTTI_ERROR_NETWORK, "The job's reports are out of order.");
  }
  return job;
}

}  // namespace tutti
