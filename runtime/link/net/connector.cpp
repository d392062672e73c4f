#include "link/net/connector.h"

#include <algorithm>

#include "support/system_files.h"
#include "support/text.h"

namespace tutti::net {
namespace {

constexpr Duration setup_interval = 200us;
constexpr Duration pause_between_attempts = 100ms;
// A message that is lost while its sender computes is found after two of these.
constexpr Duration look_interval = 250ms;
constexpr Duration busy_look_interval = 2ms;
constexpr Duration time_to_answer_in = 1s;

// A plugin that registers no memory moves it through the kernel's sockets.
bool uses_only_sockets(const Plugin& plugin) { return plugin.api().register_memory == nullptr; }

// RDMA has checksums from end to end, and the CPU cannot read a GPU's memory.
Circuit::Care care_for(const Connector::Surroundings& around, int world_rank, bool is_for_gpu) {
  if (around.roster.is_local(world_rank)) return Circuit::Care::none;
  return uses_only_sockets(around.plugin) || (!is_for_gpu && !has_rdma_hardware())
             ? Circuit::Care::resending_and_checksums
             : Circuit::Care::resending;
}

}  // namespace

Connector::Connector(Surroundings& around, int world_rank, bool is_for_gpu)
    : around_(around),
      world_rank_(world_rank),
      is_for_gpu_(is_for_gpu),
      care_(care_for(around, world_rank, is_for_gpu)),
      can_review_(has_rail_members(around.plugin.api()) && around.plugin.api().review != nullptr),
      multiplexer_(around.plugin, care_, around.control, around.slice_buffers, world_rank) {}

void Connector::hear_handle(Reader& body) { its_offer_ = body.get<Offer>(); }

void Connector::hear_question(Reader& body) {
  asked_for_ = body.get<Circuit::Number>();
  multiplexer_.note_acknowledged(body.get<Circuit::Number>());
  if (asked_for_ != 0) answer_until_ = Clock::now() + time_to_answer_in;
}

Instant Connector::advance(const std::vector<int>& devices, Instant now) {
  if (phase_ == Phase::fencing && multiplexer_.disconnect(false) && close_half_open()) phase_ = Phase::connecting;
  if (phase_ == Phase::connecting && now >= retry_at_ && !problem_) set_up(devices, now);
  if (problem_) report_problem(*problem_);
  switch (phase_) {
    case Phase::fencing:
      return now + setup_interval;
    case Phase::connecting:
      // Until the peer's handle has come there is nothing to poll: its message wakes the thread.
      return now < retry_at_ ? retry_at_ : has_its_offer() ? now + setup_interval : Instant::max();
    case Phase::connected:
      return care_ == Circuit::Care::none ? Instant::max() : look_after(now);
    default:
      return close_half_open() ? Instant::max() : now + setup_interval;
  }
}

// ---- Replacing a connection ----

void Connector::review(Instant now) {
  // The acknowledgement that the peer asks for may be what is stuck.
  is_review_wanted_ |= multiplexer_.needs_looking_after() || now < answer_until_;
  if (!is_review_wanted_ || now < next_review_) return;
  next_review_ = now + look_interval;
  const StandardDescriptorGuard guard;
  // What a rank has sent before it left can only be read from this connection.
  is_review_wanted_ = !around_.control.departure_of(world_rank_) && !multiplexer_.review();
}

void Connector::notice_changes(Instant now) {
  if (care_ == Circuit::Care::none || phase_ == Phase::given_up || problem_) return;
  if (can_review_ && phase_ == Phase::connected) review(now);
  // Sockets fall silent together with the control plane's, which has by now found a way that works.
  const int repairs = around_.control.repairs_of(world_rank_);
  const bool has_new_way =
      std::exchange(control_repairs_, repairs) != repairs && uses_only_sockets(around_.plugin) && !local_ip_.empty();
  if (const std::optional<ConnectionLost> loss = multiplexer_.take_loss(); loss && phase_ == Phase::connected) {
    has_seen_damage_ |= loss->is_damage;
    // A firewall may reset an idle connection any number of times.
    if (now > connected_at_ + patience_with_refusals) futile_time_ = {};
    retry(loss->reason, now);
  } else if (has_new_way || (its_offer_ && its_offer_->generation > generation_)) {
    begin_generation();
  }
}

// A plugin that was offered several addresses does not say which carried what.
std::string Connector::own_end() const {
  const Roster& roster = around_.roster;
  std::vector<std::string> ips{local_ip_};
  if (!can_review_ || around_.plugin.api().offer_addresses == nullptr) return local_ip_;
  const std::vector<IpAddress> its = roster.addresses_of(world_rank_);
  for (const IpAddress& own : roster.addresses_of(roster.own_rank)) {
    const bool is_its_too = std::ranges::any_of(its, [&](const IpAddress& address) { return address.same_ip(own); });
    if (!is_its_too && own.text() != local_ip_) ips.push_back(own.text());
  }
  return join(ips, " or ");
}

void Connector::retry(const Error& reason, Instant now) {
  const uint64_t progress = multiplexer_.progress();
  const bool is_futile = std::exchange(progress_at_last_loss_, progress) == progress;
  futile_time_ = is_futile ? futile_time_ + pause_between_attempts : Duration{};
  retry_at_ = is_futile ? now + pause_between_attempts : now;
  begin_generation();
  around_.log.write(Level::debug, Subsystem::net, "Lost the connection to {}: {}", around_.roster.describe(world_rank_),
                    reason.what());
  if (problem_ || futile_time_ < patience_with_refusals) return;
  const std::string link =
      fmt::format("the link from {} ({}) to {}", around_.roster.host_name_of(around_.roster.own_rank), own_end(),
                  around_.roster.host_name_of(world_rank_));
  problem_.emplace(
      TUTTI_ERROR_NETWORK,
      has_seen_damage_
          ? fmt::format("{} keeps changing the bytes that it carries. Check its adapters, cables and switches", link)
          : fmt::format("on {}, each new connection has failed for {} s: {}", link, to_seconds(patience_with_refusals),
                        reason.what()));
}

void Connector::begin_generation() {
  generation_ = std::max(generation_ + 1, its_offer_ ? its_offer_->generation : 0);
  phase_ = Phase::fencing;
  unsent_handle_.reset();
  attempt_.reset();
}

void Connector::set_up(const std::vector<int>& devices, Instant now) try {
  const tutti_net_v1_t& api = around_.plugin.api();
  const StandardDescriptorGuard guard;
  const Descriptor* control_socket = around_.control.socket_to(world_rank_);
  if (half_open_ == nullptr && control_socket != nullptr) listen(devices, *control_socket);
  if (unsent_handle_) {
    const Offer offer{generation_, multiplexer_.arrived(), has_seen_damage_, *unsent_handle_};
    around_.control.post(world_rank_, Topic::net_handle, Writer().put(is_for_gpu_).put(offer));
    unsent_handle_.reset();
  }
  const bool has_both_handles = half_open_ != nullptr && its_offer_ && has_its_offer();
  if (has_both_handles) {
    attempt_.lap();
    has_seen_damage_ |= its_offer_->follows_damage;
    const auto step = around_.roster.own_rank < world_rank_ ? api.connect : api.accept;
    const tutti_net_status_t status = step(half_open_, its_offer_->handle.data(), its_offer_->handle.size());
    if (status != TUTTI_NET_OK && status != TUTTI_NET_AGAIN) throw around_.plugin.last_error();
    if (status == TUTTI_NET_OK) {
      multiplexer_.adopt(std::exchange(half_open_, nullptr), its_offer_->arrived);
      return note_connected();
    }
  }
  // A peer that has finalized may have connected and sent first, so its handle is still worth trying.
  const std::optional<Departure> departure = around_.control.departure_of(world_rank_);
  if (departure && !(departure->kind == Departure::Kind::finalized && has_both_handles)) phase_ = Phase::given_up;
} catch (const Error& error) {
  if (!has_ever_connected_ && (care_ == Circuit::Care::none || !uses_only_sockets(around_.plugin))) {
    problem_ = error;
  } else {
    futile_time_ += attempt_.lap();
    retry(error, now);
  }
}

void Connector::listen(const std::vector<int>& devices, const Descriptor& control_socket) {
  const Roster& roster = around_.roster;
  const std::string last_ip =
      std::exchange(local_ip_, roster.is_local(world_rank_) ? "127.0.0.1" : local_address_of(control_socket).text());
  // A plugin that reviews its links names them itself. The complement keeps this warning apart from that of damage.
  if (!can_review_ && uses_only_sockets(around_.plugin) && has_ever_connected_ && last_ip != local_ip_ &&
      around_.damaging_hosts.insert(~roster.of(world_rank_).host).second) {
    around_.log.write(Level::warn, Subsystem::net, "The link from {} to {} has failed. Its traffic now leaves from {}.",
                      last_ip, roster.host_name_of(world_rank_), local_ip_);
  }
  const std::string peer_name = roster.describe(world_rank_);
  const tutti_net_route_t route{devices.data(), static_cast<int>(devices.size()), roster.own_rank < world_rank_ ? 1 : 0,
                                peer_name.c_str(), local_ip_.c_str()};
  std::string handle(TUTTI_NET_MAX_HANDLE_BYTES, '\0');
  size_t handle_bytes = 0;
  tutti_net_connection_t* connection = nullptr;
  const Plugin& plugin = around_.plugin;
  const tutti_net_v1_t& api = plugin.api();
  const bool has_own_call = is_for_gpu_ && plugin.has_gpu_members() && api.listen_for_gpu != nullptr;
  const auto start = has_own_call ? api.listen_for_gpu : api.listen;
  if (start(plugin.endpoint(), &route, &connection, handle.data(), &handle_bytes) != TUTTI_NET_OK)
    throw plugin.last_error();
  half_open_ = connection;
  handle.resize(std::min(handle_bytes, handle.size()));
  unsent_handle_ = std::move(handle);
}

void Connector::note_connected() {
  phase_ = Phase::connected;
  connected_at_ = Clock::now();
  its_offer_.reset();
  next_look_ = next_question_ = next_review_ = {};
  has_ever_connected_ = true;
  is_review_wanted_ = can_review_;
  const Roster& roster = around_.roster;
  around_.log.write(Level::info, Subsystem::net, "Connected {}to {} through {}.", generation_ == 0 ? "" : "again ",
                    roster.describe(world_rank_), around_.plugin.api().name);
  if (has_seen_damage_ && around_.damaging_hosts.insert(roster.of(world_rank_).host).second) {
    around_.log.write(Level::warn, Subsystem::net,
                      "The link from {} to {} has changed bytes that it carried. They were sent again.", own_end(),
                      roster.host_name_of(world_rank_));
  }
  if (futile_time_ == Duration{}) has_seen_damage_ = false;
}

void Connector::report_problem(const Error& problem) {
  Writer refusal;
  put_error(refusal, problem);
  around_.control.post(world_rank_, Topic::net_refusal, refusal);
  around_.control.note_unreachable(world_rank_, problem);
  phase_ = Phase::given_up;
  problem_.reset();
}

bool Connector::close_half_open() {
  if (half_open_ != nullptr && around_.plugin.api().disconnect(half_open_, 0) == TUTTI_NET_AGAIN) return false;
  half_open_ = nullptr;
  return true;
}

// ---- Acknowledgements ----

void Connector::ask_for(Circuit::Number number) {
  around_.control.post(world_rank_, Topic::net_question,
                       Writer().put(is_for_gpu_).put(number).put(multiplexer_.arrived()));
}

void Connector::say_farewell() {
  if (care_ != Circuit::Care::none && multiplexer_.arrived() != 0) ask_for(0);
}

Instant Connector::look_after(Instant now) {
  if (now < answer_until_ && multiplexer_.answer(asked_for_)) answer_until_ = {};
  const bool is_urged = multiplexer_.take_urge();
  if (multiplexer_.needs_looking_after() && (is_urged || now >= next_look_)) {
    const Multiplexer::Findings findings = multiplexer_.look_after();
    next_look_ = now + (findings.is_resending ? busy_look_interval : look_interval);
    if (findings.has_moved) {
      pause_between_questions_ = look_interval;
      next_question_ = now + look_interval;
    }
    // Questions pile up at a peer that is stopped.
    if (findings.unacknowledged != 0 && (is_urged || now >= next_question_)) {
      ask_for(findings.unacknowledged);
      pause_between_questions_ = std::clamp<Duration>(2 * pause_between_questions_, look_interval, 1min);
      next_question_ = now + pause_between_questions_;
    }
  }
  if (now < answer_until_) return now + busy_look_interval;
  return std::min(multiplexer_.needs_looking_after() ? next_look_ : Instant::max(),
                  is_review_wanted_ ? next_review_ : Instant::max());
}

bool Connector::has_delivered() {
  return care_ == Circuit::Care::none || phase_ == Phase::given_up || multiplexer_.has_delivered() ||
         around_.control.departure_of(world_rank_);
}

}  // namespace tutti::net
