// Sends and receives, as Tutti's requests. A tensor that is not plain, or is on a GPU and has a tag, goes through a
// copy on the host. Whoever first asks for a transfer's end learns of it, and copies the data into place. Any thread
// may call.
#pragma once

#include <c10/util/ScopeExit.h>

#include <atomic>
#include <climits>

#include "gpu.h"
#include "poller.h"

namespace tutti::pytorch {

// Only a signal handler finds it set.
inline thread_local bool is_in_request_wait = false;

class Transfer;
using TransferList = std::list<c10::intrusive_ptr<Transfer>>;

// What a group's transfers share.
struct OpenTransfers {
  explicit OpenTransfers(int size) : callbacks(size) {}

  c10::Stream stream_for_copies(at::Device device) {
    const std::lock_guard lock(mutex);
    if (!copies || copies->device() != device) copies = pooled_stream(device, /*is_urgent=*/false);
    return *copies;
  }

  std::optional<c10::Stream> copies;
  std::atomic<Milliseconds> timeout;
  std::vector<HostStream> callbacks;  // By peer, so that one which blocks holds up no other peer's.
  std::mutex mutex;
  TransferList list;  // Holds their tensors until they have ended and their futures are told.
  // Twice the fewest that were open since the last sweep, so that many do not make each new one slow.
  size_t next_sweep = 0;
};

class Transfer final : public HostWork {
 public:
  Transfer(const Peers& peers, const Ticket& ticket, const at::Tensor& tensor, int peer,
           std::shared_ptr<OpenTransfers> open)
      : HostWork(peers, ticket, {tensor}),
        output_(ticket.name.type == c10d::OpType::SEND ? std::nullopt : std::optional<WatchedOutput>(tensor)),
        tensor_(held(tensor)),
        bytes_(tensor.is_cpu() && is_plain(tensor) ? tensor_ : at::empty(tensor.sizes(), tensor.scalar_type())),
        peer_(peer),
        open_(std::move(open)) {}

  // PyTorch has twice as many tags as Tutti. A negative one becomes a number that no program is likely to choose, and
  // its type gets another label, so that a clash fails the group and never delivers the wrong message.
  void start(int given_tag) {
    const int tag = given_tag < 0 ? (given_tag & INT_MAX) ^ 0x2b5ac3e7 : given_tag;
    const Elements elements(bytes_, given_tag < 0 ? 8 : 0);
    const size_t count = elements.count(bytes_);
    TransferList entry{self()};
    if (opType_ == c10d::OpType::SEND) {
      if (!bytes_.is_same(tensor_)) bytes_.copy_(tensor_);
      check(tutti_isend(bytes_.const_data_ptr(), count, elements.type, peer_, tag, peers_.group, &request_));
    } else {
      if (!tensor_.is_cpu())
        order_after(gpu_stream_.emplace(open_->stream_for_copies(tensor_.device())), current_stream(tensor_.device()));
      check(tutti_irecv(bytes_.mutable_data_ptr(), count, elements.type, peer_, tag, peers_.group, &request_));
    }
    const std::lock_guard lock(open_->mutex);
    entry_ = entry.begin();
    open_->list.splice(open_->list.end(), entry);
  }

  // Whether it has ended. Its data is then in place.
  bool settle(bool may_wait = false) {
    if (!ask(may_wait)) return false;
    std::call_once(concluding_, [&] {
      if (opType_ == c10d::OpType::RECVANYSOURCE) Recorder::of_process().set_peer(ticket_.record, peer_);
      conclude(failure_ ? failure_ : write_back());
      if (!is_future_owed()) release();
    });
    return true;
  }

  // Only a receive that has no message can be taken back. For any other transfer the group must fail.
  void give_up() {
    is_given_up_ = true;
    if (!has_ended_ && tutti_request_cancel(request_) != TUTTI_SUCCESS && !settle())
      tutti_group_abort(peers_.group, "Its process group was destroyed with a send or receive open.");
  }

  int sourceRank() const override { return peer_; }

  bool isCompleted() override {
    const WithoutGil asking;
    return settle() && HostWork::isCompleted();
  }

  // It polls where Tutti has no wait: with a limit, and beside another thread's.
  bool wait(Milliseconds timeout) override {
    const WithoutGil waiting;
    for (Patience patience(timeout); !settle(timeout <= kNoTimeout); serve_program()) {
      if (patience.has_run_out()) time_out(peers_, ticket_.name.text, timeout);
      std::this_thread::sleep_for(Patience::pause_after(patience.waited()));
    }
    if (failure_) run_signal_handlers();
    return HostWork::wait(timeout);
  }

 private:
  c10::intrusive_ptr<Transfer> self() { return c10::intrusive_ptr<Transfer>::reclaim_copy(this); }

  // Whether the request has ended. One thread at a time asks Tutti, which tells that only once.
  bool ask(bool may_wait) {
    if (has_ended_ || is_asked_.exchange(true)) return has_ended_;
    const auto on_return = c10::make_scope_exit([&, was_in_wait = std::exchange(is_in_request_wait, may_wait)] {
      is_in_request_wait = was_in_wait;
      is_asked_ = false;
    });
    if (has_ended_) return true;
    int is_done = 1;
    tutti_message_t message{};
    failure_ = failure_of(may_wait ? tutti_request_wait(request_, &message)
                                   : tutti_request_test(request_, &is_done, &message));
    if (!failure_ && is_done == 0) return false;
    if (!failure_) peer_ = message.peer;
    if (failure_ && is_given_up_)
      failure_ = backend_error("The process group was destroyed with this ", ticket_.name.text, " open.");
    has_ended_ = true;
    return true;
  }

  std::exception_ptr write_back() try {
    if (output_) output_->require_unmoved();
    if (!output_ || bytes_.is_same(tensor_)) return nullptr;
    const at::AutoDispatchBelowADInplaceOrView without_autograd;
    const c10::OptionalStreamGuard on_stream(gpu_stream_);
    tensor_.copy_(std::exchange(bytes_, {}));
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }

  void release() {
    TransferList released;  // Letting go of tensors can take the GIL, so it comes after the lock's end.
    const std::lock_guard lock(open_->mutex);
    released.splice(released.end(), open_->list, entry_);
    open_->next_sweep = std::min(open_->next_sweep, 2 * open_->list.size());
  }

  // The program may wait for a future unseen, so the group's timeout counts from here.
  void on_future_owed() override {
    try {
      Poller::add([work = self(), patience = Patience(open_->timeout)]() mutable { return look(work, patience); });
    } catch (const std::exception&) {
      tutti_group_abort(peers_.group, "There was no memory or no thread for the future of a send or receive.");
      const WithoutGil waiting;
      Patience endless(kNoTimeout);
      for (auto work = self(); !look(work, endless);) std::this_thread::yield();
    }
  }

  // It passes the work on to a callback, so that the poller neither copies data nor lets go of tensors.
  static bool look(c10::intrusive_ptr<Transfer>& work, Patience& patience) {
    if (!work->ask(false)) {
      if (patience.has_run_out())
        tutti_group_abort(work->peers_.group, "The future of a send or receive reached the group's timeout.");
      return false;
    }
    const std::shared_ptr<OpenTransfers> open = work->open_;
    HostStream& callbacks = open->callbacks[work->peer_ == TUTTI_ANY_RANK ? work->peers_.rank : work->peer_.load()];
    callbacks.then(nullptr, [ended = std::move(work)](const std::exception_ptr&) {
      ended->settle();
      ended->tell_future();
      ended->release();
    });
    return true;
  }

  std::optional<WatchedOutput> output_;
  at::Tensor tensor_;
  at::Tensor bytes_;  // Plain and on the host.
  std::optional<c10::Stream> gpu_stream_;
  std::atomic<int> peer_;
  std::shared_ptr<OpenTransfers> open_;
  TransferList::iterator entry_;
  tutti_request_t request_ = nullptr;
  std::atomic<bool> is_given_up_{false};
  std::atomic<bool> is_asked_{false};
  std::atomic<bool> has_ended_{false};  // Publishes the failure.
  std::exception_ptr failure_;
  std::once_flag concluding_;
};

class Transfers {
 public:
  explicit Transfers(const Peers& peers) : peers_(peers), open_(std::make_shared<OpenTransfers>(peers.size)) {}

  void set_timeout(Milliseconds timeout) { open_->timeout = timeout; }

  c10::intrusive_ptr<Transfer> start(const Ticket& ticket, const at::Tensor& tensor, int peer, int tag) {
    release_dropped();
    auto work = c10::make_intrusive<Transfer>(peers_, ticket, tensor, peer, open_);
    work->start(tag);
    return work;
  }

  // Open transfers get 2 s. Receives without a message are then cancelled, and any other fails the group. Callbacks may
  // need the GIL meanwhile.
  void close() {
    Patience patience(std::chrono::seconds(2));
    for (TransferList open; !(open = all_open()).empty();
         std::this_thread::sleep_for(Patience::pause_after(patience.waited()))) {
      const bool is_late = patience.has_run_out();
      for (const auto& transfer : open) {
        if (!transfer->settle() && is_late) transfer->give_up();
      }
    }
    for (HostStream& stream : open_->callbacks) stream.close();
  }

 private:
  TransferList all_open() const {
    const std::lock_guard lock(open_->mutex);
    return open_->list;
  }

  // Nobody else would ask for the end of a transfer whose work the program has dropped.
  void release_dropped() {
    TransferList dropped;
    {
      const std::lock_guard lock(open_->mutex);
      if (open_->list.size() < open_->next_sweep) return;
      open_->next_sweep = 2 * open_->list.size();
      std::ranges::copy_if(open_->list, std::back_inserter(dropped), [](const auto& one) { return one.unique(); });
    }
    for (const auto& transfer : dropped) transfer->settle();
  }

  const Peers& peers_;
  std::shared_ptr<OpenTransfers> open_;
};

}  // namespace tutti::pytorch
