#include "death_reporter.h"

#include <algorithm>

#include "../process.h"
#include "peers/caller.h"
#include "peers/departure.h"
#include "support/wire.h"

namespace tutti::launcher {
namespace {

constexpr Duration pause_between_deliveries = 250ms;
// The launcher learns of the rank's end only from that of the shim.
constexpr Duration time_for_last_deliveries = 2s;

}  // namespace

void DeathReporter::open() {
  const std::string name = fmt::format("tutti-launcher-{:x}", random_value<uint64_t>());
  listener_ = listen_on_name(name);
  if (!listener_) fail_system("listen on a Unix socket");
  setenv("TUTTI_LAUNCHER_SOCKET", name.c_str(), 1);
}

Instant DeathReporter::advance(std::vector<pollfd>& events) {
  if (!listener_) return Instant::max();
  while (Descriptor socket = accept_on(listener_)) {
    if (peer_of(socket).uid == geteuid()) clients_.push_back({std::move(socket)});
  }
  // Without a descriptor to accept with, the listener would stay ready.
  Instant until = errno == EAGAIN ? Instant::max() : Clock::now() + pause_between_deliveries;
  if (until == Instant::max()) events.push_back({listener_.get(), POLLIN, 0});
  clients_.remove_if([&](Client& client) {
    const bool is_over = has_ended(client);
    if (!is_over) events.push_back({client.socket.get(), POLLIN, 0});
    if (is_over && client.report_file) deliver(client.report_file);
    return is_over;
  });
  deliveries_.remove_if([&](Delivery& delivery) {
    const std::optional<Instant> next = delivery.advance(events);
    until = std::min(until, next.value_or(until));
    return !next;
  });
  return until;
}

// Nothing but the socket's end counts, since the rank trusts that no report has left while its socket is open.
bool DeathReporter::has_ended(Client& client) {
  std::array<char, 1> byte{};
  ssize_t received = 0;
  while ((received = receive_with(client.socket.get(), byte, &client.report_file)) > 0) continue;
  return received == 0;
}

void DeathReporter::deliver(const Descriptor& report_file) try {
  const Mapping memory = Mapping::shared(report_file, 0, sizeof(DeathReport), Mapping::Access::read);
  const auto& report = *reinterpret_cast<const DeathReport*>(memory.data());
  if (report.version != protocol_version) return;
  // Acquire: pairs with the release in DeathReportWriter::add_recipient().
  const size_t count = report.recipient_count.load(std::memory_order_acquire);
  for (size_t index = 0; index < std::min(count, report.recipients.size()); ++index)
    deliveries_.emplace_back(report, report.recipients[index]);
} catch (const Error&) {
  // It is from another version of the library. The others then do as they would without a launcher.
}

void DeathReporter::finish() {
  for (const Instant end = Clock::now() + time_for_last_deliveries; Clock::now() < end;) {
    std::vector<pollfd> events;
    const Instant next = advance(events);
    if (std::ranges::all_of(deliveries_, &Delivery::has_failed_everywhere)) return;
    wait_for_events(events, std::min(next, end));
  }
}

DeathReporter::Delivery::Delivery(const DeathReport& report, const DeathReport::Recipient& recipient)
    : Dialer(Pace{}),
      secret_(report.secret),
      // Relaxed: see DeathReport.
      own_name_(name_in_handshake(recipient.was_left_out.load(std::memory_order_relaxed)
                                      ? Caller::launcher_of_one_that_left_it_out
                                      : Caller::launcher,
                                  report.world_rank, report.world_size)),
      recipient_(recipient.world_rank) {
  for (const IpAddress& address : recipient.addresses) {
    if (address.port != 0) add(address);
  }
}

std::optional<Instant> DeathReporter::Delivery::advance(std::vector<pollfd>& events) {
  const Duration now = Clock::now() - begun_;
  if (now >= patience_with_refusals || Dialer::advance(now) != nullptr) return {};
  return begun_ + std::min(watch(events), patience_with_refusals);
}

bool DeathReporter::Delivery::has_failed_everywhere() const {
  return std::ranges::all_of(targets(), [](const Target& target) { return target.failures > 0; });
}

std::optional<Handshake> DeathReporter::Delivery::handshake_with(Target& /*target*/) {
  return Handshake::as_dialer(secret_, own_name_, recipient_);
}

Duration DeathReporter::Delivery::pause_after_failure(Target& /*target*/, Duration /*now*/) {
  return pause_between_deliveries;
}

// The last proof is the report.
bool DeathReporter::Delivery::shake_hands(Connection& connection) {
  connection.shake_hands();
  connection.flush();
  return connection.is_proven() && !connection.has_output();
}

}  // namespace tutti::launcher
