#include "link/net/connector.h"

#include <algorithm>

#include "support/text.h"

namespace tutti::net {
namespace {

constexpr Duration setup_interval = 200us;
constexpr Duration pause_between_attempts = 100ms;
// A message that is lost while its sender computes is found after two of these.
constexpr Duration look_interval = 250ms;
constexpr Duration busy_look_interval = 2ms;
constexpr Duration time_to_answer_in = 1s;
// From when both ends have the other's handle. A job's first connections are made by the hundred.
constexpr Duration time_to_connect_in = 1s;
constexpr Duration time_to_connect_in_at_first = 5s;
// An attempt that gets no answer may only be slow, or meet a port that is coming back.
constexpr Duration patience_with_silence = 60s;
// What stops a first connection is most likely a setting, which the user should hear of soon.
constexpr Duration futile_time_worth_a_warning = 1s;

// A plugin that registers no memory moves it through the kernel's sockets.
bool uses_only_sockets(const Plugin& plugin) { return plugin.api().register_memory == nullptr; }

// RDMA has checksums from end to end, as has the cipher, and the CPU cannot read a GPU's memory.
Circuit::Care care_for(const Connector::Surroundings& around, int world_rank, bool is_for_gpu) {
  if (around.roster.is_local(world_rank)) return Circuit::Care::none;
  if (around.plugin.is_encrypted()) return Circuit::Care::resending;
  if (uses_only_sockets(around.plugin)) return Circuit::Care::mutual_checksums;
  return is_for_gpu || around.has_rdma ? Circuit::Care::resending : Circuit::Care::own_checksums;
}

// Empty where there is none.
std::string interface_of(const Descriptor* socket) try {
  if (socket == nullptr) return {};
  const IpAddress address = local_address_of(*socket);
  for (const Interface& interface : list_interfaces()) {
    if (interface.address.same_ip(address)) return interface.name;
  }
  return {};
} catch (const Error&) {
  return {};
}

// Whether the control plane has left that address for an interface which is one of the plugin's devices too.
bool has_moved_to_a_device(const Plugin& plugin, const Descriptor* socket, const std::string& old_ip) {
  const std::string interface = interface_of(socket);
  const auto is_it = [&](const tutti_net_properties_t& one) { return one.name != nullptr && one.name == interface; };
  return !interface.empty() && local_address_of(*socket).text() != old_ip &&
         std::ranges::any_of(plugin.devices_with_spares(), is_it);
}

}  // namespace

Connector::Connector(Surroundings& around, int world_rank, bool is_for_gpu)
    : around_(around),
      world_rank_(world_rank),
      is_for_gpu_(is_for_gpu),
      care_(care_for(around, world_rank, is_for_gpu)),
      can_review_(has_rail_members(around.plugin.api()) && around.plugin.api().review != nullptr),
      supervises_(care_ != Circuit::Care::none && !can_review_),
      multiplexer_(around.plugin, care_, around.control, around.slice_buffers, world_rank),
      detours_(around.plugin, is_for_gpu) {}

const std::vector<Traffic>& Connector::read_traffic() {
  if (has_ever_connected())
    traffic_.update(connections_made_, multiplexer_.read_traffic(), around_.plugin.name_of(device_));
  return traffic_.totals();
}

void Connector::hear_handle(Reader& body) { its_offer_ = body.get<Offer>(); }

void Connector::hear_question(Reader& body) {
  asked_for_ = body.get<Circuit::Number>();
  multiplexer_.note_acknowledged(body.get<Circuit::Number>());
  open_question_ = body.get<uint64_t>();
  if (asked_for_ != 0) answer_until_ = Clock::now() + time_to_answer_in;
}

void Connector::hear_answer(Reader& body) {
  const auto question = body.get<uint64_t>();
  const auto arrived_there = body.get<Circuit::Number>();
  const bool is_held_up_there = body.get_flag();
  if (phase_ != Phase::connected) return;
  const bool is_held_up = is_held_up_there || multiplexer_.holds_up_messages();
  stall_watch_.note_answer(question, multiplexer_.progress() + arrived_there, is_held_up);
  pause_between_questions_ = look_interval;
  next_question_ = {};
}

Instant Connector::advance(const std::vector<int>& devices, Instant now) {
  if (phase_ == Phase::fencing && multiplexer_.disconnect(false) && close_half_open()) {
    read_traffic();
    phase_ = Phase::connecting;
  }
  if (phase_ == Phase::connecting && now >= retry_at_ && !problem_) set_up(devices, now);
  if (problem_) report_problem(*problem_);
  switch (phase_) {
    case Phase::fencing:
      return now + setup_interval;
    case Phase::connecting:
      // Until the peer's handle has come there is nothing to poll: its message wakes the thread.
      return now < retry_at_ ? retry_at_ : has_its_offer() ? now + setup_interval : Instant::max();
    case Phase::connected:
      return care_ == Circuit::Care::none ? Instant::max() : std::min(look_after(now), time_to_return());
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
  reserve_standard_descriptors();
  // What a rank has sent before it left can only be read from this connection.
  is_review_wanted_ = !around_.control.departure_of(world_rank_) && !multiplexer_.review();
}

void Connector::notice_changes(const std::vector<int>& devices, Instant now) {
  if (care_ == Circuit::Care::none || phase_ == Phase::given_up || problem_) return;
  if (supervises_ && !has_sought_detours_) detours_.find_beside(devices);
  has_sought_detours_ = true;
  if (can_review_ && phase_ == Phase::connected) review(now);
  // Sockets fall silent together with the control plane's, which has by now found a way that works.
  const int repairs = around_.control.repairs_of(world_rank_);
  const bool is_repaired = std::exchange(control_repairs_, repairs) != repairs && !local_ip_.empty();
  const bool has_new_way = is_repaired && uses_only_sockets(around_.plugin);
  if (const std::optional<ConnectionLost> loss = multiplexer_.take_loss(); loss && phase_ == Phase::connected) {
    has_seen_damage_ |= loss->is_damage;
    // A firewall may reset an idle connection any number of times.
    if (now > connected_at_ + patience_with_refusals) futile_time_ = {};
    // One loss may be a reset, which says nothing against the way.
    if (multiplexer_.progress() == progress_at_connection_) move_on();
    retry(loss->reason, now);
  } else if (is_repaired && detours_.exist() &&
             has_moved_to_a_device(around_.plugin, around_.control.socket_to(world_rank_), local_ip_)) {
    move_on();
    begin_generation();
  } else if (has_new_way || (its_offer_ && its_offer_->generation > generation_)) {
    begin_generation();
  } else if (phase_ == Phase::connected && stall_watch_.take_stall(now)) {
    move_on();
    retry({TUTTI_ERROR_NETWORK, "it carried nothing, although both ranks were reading it"}, now);
  } else if (phase_ == Phase::connected && now >= time_to_return()) {
    begin_generation();
    detours_.return_to_usual();
  }
}

// What a rank has sent before it left can only be read from this connection.
Instant Connector::time_to_return() const {
  const Instant time = detours_.time_to_return();
  const bool decides = time != Instant::max() && around_.roster.own_rank < world_rank_;
  return decides && !around_.control.departure_of(world_rank_) ? time : Instant::max();
}

bool Connector::move_on() {
  note_progress();
  return detours_.exist() && detours_.move_on(interface_of(around_.control.socket_to(world_rank_)));
}

void Connector::note_progress() {
  const uint64_t progress = multiplexer_.progress();
  if (std::exchange(progress_at_connection_, progress) != progress) detours_.note_progress();
}

void Connector::warn_of_failure(const std::string& from, const std::string& to) {
  if (!around_.warned_of_failure.insert(around_.roster.of(world_rank_).host).second) return;
  around_.log.write(Level::warn, Subsystem::net, "The link from {} to {} has failed. Its traffic now leaves from {}.",
                    from, around_.roster.host_name_of(world_rank_), to);
}

// A plugin that was offered several addresses does not say which carried what.
std::string Connector::own_end() const {
  const Roster& roster = around_.roster;
  std::vector<std::string> ips{local_ip_};
  if (!can_review_ || around_.plugin.api().offer_addresses == nullptr) return local_ip_;
  const std::vector<IpAddress> its = roster.addresses_of(world_rank_);
  for (const IpAddress& own : roster.addresses_of(roster.own_rank)) {
    const std::string ip = own.text();
    if (ip != local_ip_ && std::ranges::count(its, ip, &IpAddress::text) == 0) ips.push_back(ip);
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
  const bool is_silent = silent_time_ >= patience_with_silence;
  if (problem_ || (futile_time_ < patience_with_refusals && !is_silent)) return;
  problem_.emplace(
      TUTTI_ERROR_NETWORK,
      has_seen_damage_
          ? fmt::format("{} keeps changing the bytes that it carries. Check its adapters, cables and switches",
                        describe_link())
          : fmt::format("on {}, each new connection has failed for {} s: {}", describe_link(),
                        to_seconds(is_silent ? patience_with_silence : patience_with_refusals), reason.what()));
}

std::string Connector::describe_link() const {
  const Roster& roster = around_.roster;
  return fmt::format("the link from {} ({}) to {}", roster.host_name_of(roster.own_rank), own_end(),
                     roster.host_name_of(world_rank_));
}

void Connector::begin_generation() {
  note_progress();
  if (its_offer_ && its_offer_->generation > generation_ && its_offer_->way.moves >= detours_.way().moves)
    detours_.follow(its_offer_->way);
  generation_ = std::max(generation_ + 1, its_offer_ ? its_offer_->generation : 0);
  phase_ = Phase::fencing;
  unsent_handle_.reset();
  attempt_.reset();
}

void Connector::set_up(const std::vector<int>& devices, Instant now) try {
  const tutti_net_v1_t& api = around_.plugin.api();
  reserve_standard_descriptors();
  const Descriptor* control_socket = around_.control.socket_to(world_rank_);
  if (half_open_ == nullptr && control_socket != nullptr) listen(devices, *control_socket);
  if (unsent_handle_) {
    const Offer offer{generation_, multiplexer_.arrived(), has_seen_damage_, detours_.way(), *unsent_handle_};
    around_.control.post(world_rank_, Topic::net_handle, Writer().put(is_for_gpu_).put(offer));
    unsent_handle_.reset();
  }
  if (half_open_ != nullptr) settle_way();
  const bool has_both_handles = half_open_ != nullptr && its_offer_ && has_its_offer();
  if (has_both_handles) {
    attempt_.lap();
    has_seen_damage_ |= its_offer_->follows_damage;
    const auto step = around_.roster.own_rank < world_rank_ ? api.connect : api.accept;
    const tutti_net_status_t status = step(half_open_, its_offer_->handle.data(), its_offer_->handle.size());
    if (status != TUTTI_NET_OK && status != TUTTI_NET_AGAIN) throw around_.plugin.last_error();
    if (status == TUTTI_NET_OK) {
      multiplexer_.adopt(std::exchange(half_open_, nullptr), its_offer_->arrived);
      return note_connected(devices);
    }
    if (supervises_) check_time_of_attempt();
  }
  // A peer that has finalized may have connected and sent first, so its handle is still worth trying.
  const std::optional<Departure> departure = around_.control.departure_of(world_rank_);
  if (departure && !(departure->kind == Departure::Kind::finalized && has_both_handles)) phase_ = Phase::given_up;
} catch (const Error& error) {
  note_failed_attempt(error, now);
}

// Both ends may have begun the generation at once, and chosen differently. One begins the next with the other's way.
void Connector::settle_way() {
  if (!its_offer_ || !has_its_offer() || its_offer_->way == detours_.way()) return;
  const Way its = its_offer_->way;
  its_offer_.reset();
  if (std::pair(detours_.way().moves, world_rank_) > std::pair(its.moves, around_.roster.own_rank)) return;
  begin_generation();
  detours_.follow(its);
}

// A library may wait for minutes on a silent adapter.
void Connector::check_time_of_attempt() {
  if (!has_ever_connected() && !detours_.exist()) return;
  const Duration limit =
      (has_ever_connected() ? time_to_connect_in : time_to_connect_in_at_first) * (1 + attempts_timed_out_ / 2);
  if (attempt_.lap() < limit) return;
  ++attempts_timed_out_;
  silent_time_ += limit;
  attempt_.reset();
  fail(TUTTI_ERROR_NETWORK, "the {} plugin has not connected within {} s", around_.plugin.api().name,
       to_seconds(limit));
}

void Connector::note_failed_attempt(const Error& error, Instant now) {
  const bool has_untried_way = move_on();
  futile_time_ += attempt_.lap();
  if (!has_ever_connected() && has_untried_way) return begin_generation();
  // A library that cannot even listen has not met the network, so waiting will not help.
  const bool is_own_fault = half_open_ == nullptr && !uses_only_sockets(around_.plugin);
  if (!has_ever_connected() && (care_ == Circuit::Care::none || is_own_fault)) {
    problem_ = error;
    return;
  }
  retry(error, now);
  const bool is_worth_a_warning = has_ever_connected() ? silent_time_ >= patience_with_refusals
                                                       : futile_time_ + silent_time_ >= futile_time_worth_a_warning;
  if (is_worth_a_warning && !problem_ &&
      around_.warned_of_attempts.insert(around_.roster.of(world_rank_).host).second) {
    around_.log.write(Level::warn, Subsystem::net, "Still trying to connect to {}: {}.",
                      around_.roster.describe(world_rank_), error.what());
  }
}

void Connector::listen(const std::vector<int>& devices, const Descriptor& control_socket) {
  const Roster& roster = around_.roster;
  const std::string last_ip =
      std::exchange(local_ip_, roster.is_local(world_rank_) ? "127.0.0.1" : local_address_of(control_socket).text());
  // A plugin that reviews its links names them itself.
  if (supervises_ && !detours_.exist() && uses_only_sockets(around_.plugin) && has_ever_connected() &&
      last_ip != local_ip_)
    warn_of_failure(last_ip, local_ip_);
  const std::optional<int> detour = detours_.own_device();
  const std::vector<int> taken = detour ? std::vector{*detour} : devices;
  const std::string peer_name = roster.describe(world_rank_);
  const tutti_net_route_t route{taken.data(), static_cast<int>(taken.size()), roster.own_rank < world_rank_ ? 1 : 0,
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

void Connector::note_connected(const std::vector<int>& devices) {
  phase_ = Phase::connected;
  connected_at_ = Clock::now();
  its_offer_.reset();
  next_look_ = next_question_ = next_review_ = {};
  ++connections_made_;
  device_ = detours_.own_device().value_or(devices.front());
  is_review_wanted_ = can_review_;
  attempts_timed_out_ = 0;
  silent_time_ = {};
  stall_watch_.forget();
  detours_.note_connected(connected_at_);
  const Roster& roster = around_.roster;
  const Plugin& plugin = around_.plugin;
  const std::optional<int> detour = detours_.own_device();
  around_.log.write(Level::info, Subsystem::net, "Connected {}to {} through {}{}.", generation_ == 0 ? "" : "again ",
                    roster.describe(world_rank_), plugin.api().name, detour ? ", on " + plugin.name_of(*detour) : "");
  if (detour && roster.own_rank < world_rank_)
    warn_of_failure(plugin.name_of(devices.front()), plugin.name_of(*detour));
  if (has_seen_damage_ && around_.warned_of_damage.insert(roster.of(world_rank_).host).second) {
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

void Connector::ask_for(Circuit::Number number, uint64_t question) {
  around_.control.post(
      world_rank_, Topic::net_question,
      Writer().put(Question::acknowledgement).put(is_for_gpu_).put(number).put(multiplexer_.arrived()).put(question));
}

void Connector::answer(Instant now) {
  if (now < answer_until_ && multiplexer_.answer(asked_for_)) answer_until_ = {};
  if (open_question_ == 0) return;
  const bool is_held_up = multiplexer_.holds_up_messages();
  Writer reading = Writer().put(Question::reading).put(is_for_gpu_).put(open_question_);
  around_.control.post(world_rank_, Topic::net_question, reading.put(multiplexer_.arrived()).put(is_held_up));
  open_question_ = 0;
}

void Connector::say_farewell() {
  if (care_ != Circuit::Care::none && multiplexer_.arrived() != 0) ask_for(0, 0);
}

Instant Connector::look_after(Instant now) {
  answer(now);
  const bool is_urged = multiplexer_.take_urge();
  if (multiplexer_.needs_looking_after() && (is_urged || now >= next_look_)) {
    const Multiplexer::Findings findings = multiplexer_.look_after();
    next_look_ = now + (findings.is_resending ? busy_look_interval : look_interval);
    if (findings.has_moved || findings.unacknowledged == 0) stall_watch_.forget();
    if (findings.has_moved) {
      pause_between_questions_ = look_interval;
      next_question_ = now + look_interval;
    }
    // Questions pile up at a peer that is stopped.
    if (findings.unacknowledged != 0 && (is_urged || now >= next_question_)) {
      ask_for(findings.unacknowledged, supervises_ ? stall_watch_.note_question(now) : 0);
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
