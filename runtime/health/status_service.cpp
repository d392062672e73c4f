#include "health/status_service.h"

#include "support/mapping.h"

namespace tutti {
namespace {

constexpr size_t most_askers = 8;
constexpr uint64_t calls_shown = 8;

// None where the name is taken.
std::vector<Descriptor> listen_for_askers(const Roster& roster) {
  std::vector<Descriptor> listeners;
  if (Descriptor socket = listen_on_name(status_socket_name(geteuid(), roster.job_id(), roster.own_rank)))
    listeners.push_back(std::move(socket));
  return listeners;
}

}  // namespace

StatusService::StatusService(const Roster& roster, Census& census, Meter& meter)
    : roster_(roster),
      census_(census),
      meter_(meter),
      acceptor_(listen_for_askers(roster),
                {.greet = [](Descriptor socket) { return std::make_unique<Descriptor>(std::move(socket)); },
                 .interview = std::bind_front(&StatusService::admit, this),
                 .most_visitors = most_askers,
                 .shortest_visit = 200ms}) {}

void StatusService::advance(std::vector<pollfd>& events) {
  if (count_askers() < most_askers) acceptor_.advance();
  if (count_askers() < most_askers) acceptor_.watch(events);
}

size_t StatusService::count_askers() const {
  size_t count = 0;
  for (const auto& [wish, askers] : askers_) count += askers.size();
  return count;
}

CensusRequest StatusService::request_for(StatusWish wish) const {
  CensusRequest request{.summary_window_ms = std::max<int64_t>(meter_.longest_window() / 1ms, 1)};
  if (wish == StatusWish::all_reports) request.reports = ReportRequest{.depth = calls_shown};
  const bool is_small = roster_.size() <= most_ranks_of_a_small_job;
  if (wish == StatusWish::overview && is_small) request.reports = ReportRequest{};
  if (wish == StatusWish::counters)
    request.counters_of_host = is_small ? CensusRequest::all_hosts : roster_.of(roster_.own_rank).host;
  return request;
}

void StatusService::admit(std::unique_ptr<Descriptor>& visitor) {
  if (peer_of(*visitor).uid != geteuid()) return visitor.reset();
  char byte = 0;
  const ssize_t received = receive_with(visitor->get(), {&byte, 1}, nullptr);
  if (received < 0 && errno == EAGAIN) return;
  const std::unique_ptr<Descriptor> asker = std::move(visitor);
  if (received != 1) return;
  const auto wish = static_cast<StatusWish>(byte);
  std::vector<Descriptor>& askers = askers_[wish];
  askers.reserve(askers.size() + 1);
  if (askers.empty()) census_.begin(request_for(wish), std::bind_front(&StatusService::answer, this, wish));
  askers.push_back(std::move(*asker));
}

// A file, so that an asker that never reads costs nothing.
void StatusService::answer(StatusWish wish, const JobStatus& status) {
  const std::vector<Descriptor> askers = std::exchange(askers_[wish], {});
  Writer writer;
  put_job_status(writer, status);
  const Descriptor file = create_memory_file("tutti-status", writer.bytes().size());
  writer.bytes().copy(
      reinterpret_cast<char*>(Mapping::shared(file, 0, writer.bytes().size(), Mapping::Access::read_write).data()),
      writer.bytes().size());
  for (const Descriptor& asker : askers) send_with(asker, "!", file.get());
}

}  // namespace tutti
