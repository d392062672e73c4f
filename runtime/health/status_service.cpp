#include "health/status_service.h"

#include "health/status_address.h"
#include "support/mapping.h"

namespace tutti {
namespace {

constexpr size_t most_askers = 8;
constexpr uint64_t calls_shown = 8;

}  // namespace

StatusService::StatusService(const Roster& roster, const Control& control, Census& census)
    : control_(control),
      census_(census),
      listener_(listen_on_name(status_socket_name(geteuid(), roster.job_id(), roster.own_rank))) {}

void StatusService::advance(std::vector<pollfd>& events) {
  if (!listener_ || askers_.size() == most_askers) return;
  const bool may_have_asker = !is_watching_ || control_.is_ready(listener_);
  Descriptor asker = may_have_asker ? accept_on(listener_) : Descriptor();
  // Without a descriptor to spare the listener would stay ready for ever.
  is_watching_ = !may_have_asker || asker || errno == EAGAIN;
  if (is_watching_) events.push_back({listener_.get(), POLLIN, 0});
  if (!asker || peer_of(asker).uid != geteuid()) return;
  if (askers_.empty()) census_.begin({.depth = calls_shown}, [this](const JobReport& job) { answer(job); });
  askers_.push_back(std::move(asker));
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
