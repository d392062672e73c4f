#include "rail.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <thread>

#include "diagnosis.h"
#include "memory.h"

namespace tutti::ib {
namespace {

constexpr int most_event_waits = 10;
constexpr std::chrono::milliseconds event_wait{1};

}  // namespace

Rail::Rail(Port& port, const Settings& settings, Mailbox& mailbox, uint32_t nonce)
    : port_(port),
      settings_(settings),
      nonce_(nonce),
      mailbox_region_(register_host_memory(port, &mailbox, sizeof mailbox, writable)),
      wakeups_(port.own(ibv_create_comp_channel(port.context()), "make a completion channel")),
      completions_(
          port.own(ibv_create_cq(port.context(), completions_for(settings.queue_pairs), &fault_, wakeups_.get(), 0),
                   "make a completion queue")) {
  port.read_events();
  times_down_before_ = port.times_down();
  if (fcntl(wakeups_->fd, F_SETFL, O_NONBLOCK) != 0) port.check(errno, "watch for completions");
  const ibv_sge discard{reinterpret_cast<uintptr_t>(mailbox.discard), sizeof mailbox.discard, mailbox_region_->lkey};
  greeter_ = std::make_unique<Greeter>(port, discard, nonce);
  own_ = {.gid = port.gid().value,
          .lid = port.attributes().lid,
          .rail = port.rail(),
          .fabric = port.gid().fabric,
          .is_routable = port.gid().is_routable,
          .subnet_bits = port.subnet_bits(),
          .mtu = static_cast<uint8_t>(port.mtu()),
          .needs_global_route = (port.attributes().flags & IBV_QPF_GRH_REQUIRED) != 0,
          .max_write_bytes = port.attributes().max_msg_sz,
          .mailbox_key = mailbox_region_->rkey,
          .greeter = greeter_->number()};
  port.name().copy(own_.name, sizeof own_.name - 1);
  // With room for the loopback, lanes never move.
  lanes_.reserve(settings.queue_pairs + 1);
  for (uint16_t index = 0; index < settings.queue_pairs; ++index) {
    lanes_.emplace_back(port, completions_.get(), index, index == 0 ? control_receives : stripe_receives);
    own_.lanes[index] = lanes_.back().number();
  }
}

void Rail::pair_with(const PortAddress& peer, size_t lane_count, bool leads) {
  peer_ = peer;
  while (lanes_.size() > lane_count) lanes_.pop_back();
  for (size_t index = 0; index < lane_count; ++index) {
    lanes_[index].post_receives(leads && index == 0 ? control_receives : stripe_receives);
  }
  if (!leads) dismiss_greeter();
}

void Rail::connect(uint32_t peer_nonce) {
  for (size_t index = 0; index < lanes_.size(); ++index) {
    lanes_[index].connect(peer_, peer_.lanes[index], nonce_, peer_nonce, settings_);
  }
}

Lane& Rail::loopback() {
  if (!has_loopback_) {
    Lane lane(port_, completions_.get(), lanes_.size(), 1);
    lane.connect(own_, lane.number(), nonce_, nonce_, settings_);
    lanes_.push_back(std::move(lane));
    has_loopback_ = true;
  }
  return lanes_.back();
}

std::optional<Event> Rail::poll() {
  ibv_wc completion;
  const int count = ibv_poll_cq(completions_.get(), 1, &completion);
  if (count == 0) return std::nullopt;
  if (count < 0) port_.check(EIO, "poll for completions");
  if (completion.status != IBV_WC_SUCCESS) fail(completion.status);
  const auto id = std::bit_cast<WorkId>(completion.wr_id);
  if (!id.is_receive) {
    lanes_[id.lane].retire(id.sends_covered);
    has_heard_peer_ |= !has_loopback_ || id.lane + size_t{1} != lanes_.size();
    return Event{std::nullopt, id.ticket == WorkId::sounding_ticket ? WorkId::no_ticket : id.ticket};
  }
  lanes_[id.lane].post_receives(1);
  return Event{std::bit_cast<Notice>(completion.imm_data), WorkId::no_ticket};
}

std::optional<std::chrono::steady_clock::duration> Rail::sound() {
  const auto now = std::chrono::steady_clock::now();
  if (!sounded_at_) {
    // A full lane has completions to come anyway.
    if (lanes_[0].has_room()) lanes_[0].post({.ticket = WorkId::sounding_ticket});
    sounded_at_ = now;
    has_heard_peer_ = false;
  }
  if (!has_heard_peer_) return now - *sounded_at_;
  sounded_at_.reset();
  return std::nullopt;
}

// A port that is down ends nothing by itself, since the lanes send again for longer than a link takes to come back.
std::optional<ibv_event_type> Rail::read_fault() {
  port_.read_events();
  port_.require_adapter();
  return fault_.load(std::memory_order_relaxed);
}

void Rail::check_events() {
  if (const auto event = read_fault()) throw Failure(describe() + explain_event(*event));
}

void Rail::fail(ibv_wc_status status) {
  // A flushed request has no cause of its own, and polling sees it before an interrupt has brought the event.
  for (int waits = 0; status == IBV_WC_WR_FLUSH_ERR && waits < most_event_waits; ++waits) {
    check_events();
    std::this_thread::sleep_for(event_wait);
  }
  if (status == IBV_WC_RETRY_EXC_ERR) note_unanswered();
  std::string sentence = describe() + explain_completion(status);
  if (const auto event = read_fault()) sentence += ". Besides, " + explain_event(*event);
  if (port_.times_down() != times_down_before_ || !port_.is_active()) {
    sentence += ". " + port_.name() + " has gone down since the connection was made. Check its cable, its switch " +
                "port and dmesg, or leave it out with TUTTI_IB_HCA";
  } else if (status == IBV_WC_RETRY_EXC_ERR && own_.rail != peer_.rail) {
    sentence += ". These ports are on different rails; if the fabric does not join those, set TUTTI_CROSS_NIC=0";
  }
  throw Failure(sentence);
}

void Rail::arm() {
  ibv_cq* queue = nullptr;
  void* unused = nullptr;
  while (ibv_get_cq_event(wakeups_.get(), &queue, &unused) == 0) ibv_ack_cq_events(queue, 1);
  port_.check(ibv_req_notify_cq(completions_.get(), 0), "ask for a wake-up");
}

}  // namespace tutti::ib
