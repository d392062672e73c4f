#include "health/status_service.h"

#include "health/status_address.h"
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

StatusService::StatusService(const Roster& roster, Census& census)
    : census_(census),
      acceptor_(listen_for_askers(roster),
                {[](Descriptor socket) { return std::make_unique<Descriptor>(std::move(socket)); },
                 std::bind_front(&StatusService::admit, this)}) {}

void StatusService::advance(std::vector<pollfd>& events) {
  if (askers_.size() < most_askers) acceptor_.advance();
  if (askers_.size() < most_askers) acceptor_.watch(events);
}

void StatusService::admit(std::unique_ptr<Descriptor>& visitor) {
  const std::unique_ptr<Descriptor> asker = std::move(visitor);
  if (peer_of(*asker).uid != geteuid()) return;
  if (askers_.empty()) census_.begin({.depth = calls_shown}, [this](const JobReport& job) { answer(job); });
  askers_.push_back(std::move(*asker));
}

// A file, so that an asker that never reads costs nothing.
void StatusService::answer(const JobReport& job) {
  const std::vector<Descriptor> askers = std::exchange(askers_, {});
  Writer writer;
  put_job_report(writer, job);
  const Descriptor file = create_memory_file("tutti-status", writer.bytes().size());
  writer.bytes().copy(
      reinterpret_cast<char*>(Mapping::shared(file, 0, writer.bytes().size(), Mapping::Access::read_write).data()),
      writer.bytes().size());
  for (const Descriptor& asker : askers) send_with(asker, "!", file.get());
}

}  // namespace tutti
