#include "engine/p2p/mailbox.h"

#include "engine/p2p/transfer_call.h"
#include "health/call_text.h"
#include "support/float_mode.h"

namespace tutti {
namespace {

constexpr uint32_t generation_count = 1 << 24;
static_assert(uint64_t{generation_count} * TransferProtocol::most_requests == uint64_t{1} << Mailbox::handle_bits);

// After this long without a message, open receives are looked at less often.
constexpr Duration time_to_fall_quiet = 200ms;
// A program that leaves a request of this size open for this long computes meanwhile, and will presumably do so again.
constexpr size_t least_overlapped_bytes = 64 << 10;
constexpr Duration least_overlapped_time = 500us;

}  // namespace

// Generations start anywhere, so that a handle of a destroyed group is none of the next.
Mailbox::Mailbox(Monitor& monitor, Links& links, MailboxDirectory& directory)
    : monitor_(monitor),
      directory_(directory),
      protocol_(monitor.group, links, directory),
      generation_(static_cast<uint32_t>(Clock::now().time_since_epoch().count())) {}

// ---- Requests ----

Mailbox::Handle Mailbox::open(const tutti_transfer_t& transfer, int tag) {
  const std::lock_guard lock(mutex_);
  if (is_closing_) return 0;
  Request& request = protocol_.make(transfer, tag);
  request.has_handle = true;
  ++open_handles_;
  request.generation = generation_ = generation_ % (generation_count - 1) + 1;
  Timeline* const timeline = monitor_.health.timeline();
  request.began_ns = timeline != nullptr ? timeline->begin_call(request.signature, monitor_.group) : 0;
  if (request.bytes >= least_overlapped_bytes) long_one_opened_at_ = Clock::now();
  // Starting a short one is not timed, since that would cost an exchange of 8 B a few percent.
  const bool is_timed = request.bytes >= CallTimer::least_long_bytes;
  if (is_timed) enter(request.bytes);
  attempt([&] {
    protocol_.start(request);
    if (!is_listed_ && (!request.has_ended() || protocol_.has_data_under_way())) stay_in_progress();
  });
  if (is_timed) leave();
  tell_waiters();
  return uint64_t{request.generation} * TransferProtocol::most_requests + request.index;
}

Request& Mailbox::find(Handle handle) {
  Request* request = protocol_.find(static_cast<uint32_t>(handle % TransferProtocol::most_requests));
  if (request == nullptr || !request->has_handle || request->generation != handle / TransferProtocol::most_requests)
    fail_for_stale_request();
  return *request;
}

void Mailbox::end(Request& request, tutti_message_t* info) {
  const Request::State state = request.state;
  protocol_.recycle(request);
  --open_handles_;
  if (state == Request::State::cancelled) {
    fail(TUTTI_ERROR_ABORTED, "{} was cancelled.", describe_wait(request.signature, false, monitor_.group.name));
  }
  if (state != Request::State::done) monitor_.group.throw_cause();
  if (info != nullptr) *info = {request.peer, request.tag()};
  if (request.began_ns != 0) [[unlikely]]
    monitor_.health.timeline()->add_call(request.signature, monitor_.group.name, request.began_ns);
}

bool Mailbox::test(Handle handle, tutti_message_t* info) {
  const std::lock_guard lock(mutex_);
  Request& request = find(handle);
  if (!request.has_ended()) {
    enter(request.bytes);
    sweep(&request);
    leave();
  }
  if (request.is_awaited || !is_over(request)) return false;
  end(request, info);
  return true;
}

void Mailbox::wait(Handle handle, tutti_message_t* info) {
  std::unique_lock lock(mutex_);
  Request& request = find(handle);
  if (request.is_awaited) fail(TUTTI_ERROR_ARGUMENT, "Another thread waits for the request. Only one may.");
  if (request.bytes >= least_overlapped_bytes && long_one_opened_at_)
    overlaps_ = Clock::now() - *std::exchange(long_one_opened_at_, {}) > least_overlapped_time;
  if (request.has_ended()) return end(request, info);
  enter(request.bytes);
  if (!request.is_send && request.peer >= 0 && monitor_.progress.pace.caller_may_spin)
    attempt([&] {
      protocol_.poll_cell(request);
      if (protocol_.active_peers().size() == 1) was_visited_.store(true, std::memory_order_relaxed);
    });
  // Without the lock's cost between them, while a reply is likely to come soon.
  for (int polls = monitor_.progress.pace.caller_may_spin && waiters_ == 0 ? 64 : 1; polls > 0 && !is_over(request);
       --polls)
    sweep(&request);
  if (!is_over(request)) {
    const DefaultFloatMode float_mode;
    request.is_awaited = true;
    lock.unlock();
    TransferCall call(*this, &request, TransferCall::Kind::request);
    finish(call, Runner::caller);
    lock.lock();
  }
  leave();
  end(request, info);
}

void Mailbox::cancel(Handle handle) {
  const std::lock_guard lock(mutex_);
  Request& request = find(handle);
  if (monitor_.group.has_failed()) sweep(nullptr);
  const bool has_nothing = has_failed_ ? !request.is_send && request.state != Request::State::done
                                       : request.state == Request::State::cancelled || protocol_.cancel(request);
  if (!has_nothing) {
    fail(TUTTI_ERROR_ARGUMENT, "{} cannot be cancelled, since {}. Wait for it.",
         describe_wait(request.signature, request.is_send, monitor_.group.name),
         request.is_send ? "its peer may have it" : "its message has come");
  }
  if (request.began_ns != 0) monitor_.health.timeline()->drop_call(request.began_ns, "cancelled");
  if (request.is_awaited) return tell_waiters();
  protocol_.recycle(request);
  --open_handles_;
}

Request& Mailbox::hold(std::span<const tutti_transfer_t> batch) {
  const std::lock_guard lock(mutex_);
  Request* first = nullptr;
  Request** last = &first;
  for (const tutti_transfer_t& transfer : batch) {
    Request& request = protocol_.make(transfer, 0);
    if (transfer.peer != monitor_.group.rank) attempt([&] { protocol_.queue(request); });
    *std::exchange(last, &request.next_in_call) = &request;
  }
  return *first;
}

void Mailbox::note_gpu_transfer(const Signature& call, int peer, bool is_send) {
  const std::lock_guard lock(mutex_);
  monitor_.group.note_transfer(call, peer, is_send);
}

// ---- Progress ----

bool Mailbox::sweep(const Request* goal) noexcept {
  bool has_moved = false;
  was_visited_.store(true, std::memory_order_relaxed);
  attempt([&] {
    has_moved = protocol_.sweep(goal);
    if (has_moved && is_closing_) refuse_offers();
  });
  return has_moved;
}

// Another thread may have ended what they wait for.
void Mailbox::tell_waiters() const {
  if (waiters_ != 0) monitor_.progress.doorbell.ring();
}

void Mailbox::stay_in_progress() {
  if (!is_listed_.exchange(true)) monitor_.progress.add(shared_from_this());
}

// Sequentially consistent: either this sees a receive from any rank, or whoever sweeps for that sees the news.
void Mailbox::note_news(bool is_urgent) noexcept try {
  has_news_ = true;
  monitor_.progress.doorbell.ring();
  if (is_urgent || protocol_.receives_from_any_rank != 0) stay_in_progress();
} catch (const std::exception&) {
  // The messages then wait for this rank's next call.
  is_listed_ = false;
}

void Mailbox::take_news() {
  has_news_ = false;
  for (const MailboxDirectory::News& news : directory_.take_news(monitor_.group.id)) protocol_.note(news);
}

ProgressThread::Task::State Mailbox::serve(ProgressThread& thread) noexcept {
  const Instant now = Clock::now();
  const bool was_visited = was_visited_.exchange(false, std::memory_order_relaxed);
  // Looking every millisecond took 4% from a program that exchanges without a pause.
  const State left_to_program = overlaps_ ? State::attended : State::listening;
  if (was_visited && overlaps_ && now < next_look_) return left_to_program;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return left_to_program;
  if (is_closed_) return State::empty;
  const bool has_moved = waiters_ == 0 && sweep(nullptr);
  was_visited_.store(false, std::memory_order_relaxed);
  attempt([&] {
    protocol_.look_for_stuck_sends();
    if (now < next_look_) return;
    next_look_ = now + check_interval_of_waits;
    look_for_departures();
  });
  if (waiters_ > 0 || (was_visited && !has_moved)) return left_to_program;
  if (std::exchange(generation_seen_, generation_) != generation_ || has_moved) last_used_ = now;
  if (has_moved) return State::moved;
  if (protocol_.active_peers().empty()) {
    is_listed_ = false;
    return has_news_ && !is_listed_.exchange(true) && !has_failed_ ? State::moved : State::empty;
  }
  if (protocol_.has_data_under_way()) return State::waiting;
  const bool is_quiet = now - last_used_ > time_to_fall_quiet && !thread.is_hurried();
  return is_quiet ? State::listening : State::attended;
}

void Mailbox::prepare_to_sleep(ProgressThread& /*thread*/, WakeSources& sources) {
  const std::lock_guard lock(mutex_);
  if (!is_closed_) protocol_.prepare_to_sleep(sources);
}

// For requests that the program only tests. A thread that waits is quicker, and names its request. A receive from a
// rank that has finalized may yet be cancelled.
void Mailbox::look_for_departures() {
  for (const TransferProtocol::Peer* peer : protocol_.active_peers()) {
    const bool is_owed_something = peer->has_data_under_way() || peer->open_offers != 0;
    if (!is_owed_something && peer->open_receives == 0 && protocol_.receives_from_any_rank == 0) continue;
    const std::optional<Departure> departure = monitor_.departure_of(peer->rank);
    if (!departure || (!is_owed_something && departure->kind != Departure::Kind::died)) continue;
    if (!gone_since_ || gone_since_->second != peer->moves) gone_since_.emplace(Clock::now(), peer->moves);
    if (Clock::now() - gone_since_->first >= 2 * grace_for_the_gone)
      monitor_.fail_for_departure(fmt::format("A request on group \"{}\"", monitor_.group.name), peer->rank,
                                  *departure);
    return;
  }
  gone_since_.reset();
}

// ---- The group's end ----

void Mailbox::end_requests() noexcept {
  std::unique_lock lock(mutex_);
  is_closing_ = true;
  attempt([&] {
    for (uint32_t index = 0; Request* request = protocol_.find(index); ++index) {
      if (request->has_handle) protocol_.cancel(*request);
    }
    had_work_left_ |= find_unfinished() != nullptr || protocol_.find_unanswered_offer() != nullptr;
    refuse_offers();
  });
  tell_waiters();
  lock.unlock();
  TransferCall call(*this, nullptr, TransferCall::Kind::closing);
  finish(call, Runner::caller);
}

// Giving up an unexpected message halfway could close a connection that other groups share.
Request* Mailbox::find_unfinished() {
  for (; Request* request = protocol_.find(first_unfinished_); ++first_unfinished_) {
    if (request->has_handle && !request->has_ended()) return request;
  }
  return is_closed_ ? protocol_.find_halfway_message() : nullptr;
}

// Or two ranks that each have a send left would wait for each other.
void Mailbox::refuse_offers() {
  if (const Request* offer = protocol_.find_unanswered_offer()) {
    monitor_.fail(
        {TUTTI_ERROR_MISMATCH,
         fmt::format("{}: rank {} has destroyed the group without receiving this message from rank {}.",
                     describe_wait(offer->signature, true, monitor_.group.name), monitor_.group.rank, offer->peer)});
  }
}

bool Mailbox::close() noexcept {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_closed_, true)) return true;
  lock.unlock();
  end_requests();
  directory_.remove(monitor_.group.id);
  return !had_work_left_ || !monitor_.group.has_failed();
}

void fail_for_stale_request() {
  fail(TUTTI_ERROR_STALE_HANDLE,
       "The request handle is stale: the request has ended or was cancelled, or its group was destroyed.");
}

}  // namespace tutti
