#include "health/report.h"

#include <algorithm>

namespace tutti {
namespace {

void check_rank(int64_t rank, int64_t size) {
  if (rank < 0 || rank >= size) fail(TUTTI_ERROR_NETWORK, "A report names rank {} of {}.", rank, size);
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

RankReport get_report(Reader& reader, int world_size) {
  auto report = reader.get<RankReport>();
  report.presence = std::min(report.presence, Presence::gone);
  check_rank(report.rank, world_size);
  for (const GroupReport& group : report.groups) {
    check_rank(int64_t{group.size} - 1, world_size);
    check_rank(group.rank, group.size);
  }
  for (const Stall& stall : report.stalls) {
    for (const Awaited& awaited : stall.awaited) check_rank(awaited.world_rank, world_size);
  }
  return report;
}

void put_job_report(Writer& writer, const JobReport& job) {
  writer.put(protocol_version).put(job.job_id).put(job.ranks);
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
