#include "health/job_status.h"

#include "support/text.h"

namespace tutti {

std::string JobStatus::host_of(int rank) const {
  const auto found = host_names.find(rank);
  return found == host_names.end() ? "?" : found->second;
}

std::string JobStatus::describe(std::span<const int> ranks) const {
  const auto is_beside_first = [&](int rank) { return host_of(rank) == host_of(ranks[0]); };
  const bool share_a_host = !ranks.empty() && std::ranges::all_of(ranks, is_beside_first);
  return format_ranks(ranks) + (share_a_host ? " (" + host_of(ranks[0]) + ")" : "");
}

void put_job_status(Writer& writer, const JobStatus& status) {
  put_job_report(writer, status.job);
  writer.put(status.size).put(status.summary).put(status.counters).put(status.host_names);
}

JobStatus get_job_status(Reader& reader) {
  return {get_job_report(reader), reader.get<int>(), reader.get<Summary>(), reader.get<decltype(JobStatus::counters)>(),
          reader.get<decltype(JobStatus::host_names)>()};
}

}  // namespace tutti
