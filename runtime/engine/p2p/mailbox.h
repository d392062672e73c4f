// A group's sends and receives of host buffers: the program's requests, and the transfers of its blocking and queued
// calls. Any thread may call, and whichever does moves them all. Arguments have been checked. Any failure of a transfer
// fails the group.
#pragma once

#include "engine/operation.h"
#include "engine/p2p/protocol.h"
#include "support/home_thread.h"

namespace tutti {

class Mailbox final : public ProgressThread::Task, public std::enable_shared_from_this<Mailbox> {
 public:
  // An index and a generation.
  using Handle = uint64_t;
  static constexpr int handle_bits = 44;

  Mailbox(Monitor& monitor, Links& links, MailboxDirectory& directory);

  // 0 where the group is being destroyed.
  Handle open(const tutti_transfer_t& transfer, int tag);
  // These end the request where it is done or has failed, which they throw. `info` may be null.
  bool test(Handle handle, tutti_message_t* info);
  void wait(Handle handle, tutti_message_t* info);
  void cancel(Handle handle);

  // Gives a batch its place in the order of tag 0. A TransferCall must follow, unless the group fails. A rank's sends
  // to itself pair with its receives in the batch.
  Request& hold(std::span<const tutti_transfer_t> batch);

  // The group is about to be destroyed: takes no more requests, cancels the open receives and completes the other
  // requests. Their handles must last until then, since a stale one tells the program that its buffer is free.
  void end_requests() noexcept;
  // Once no call is left. Lets go of the group. False where a request has failed since end_requests() began.
  bool close() noexcept;

  // For the history alone, which has one writer at a time.
  void note_gpu_transfer(const Signature& call, int peer, bool is_send);

  // For the directory.
  void note_news(bool is_urgent) noexcept;

 private:
  friend class TransferCall;

  State serve(ProgressThread& thread) noexcept override;
  void prepare_to_sleep(ProgressThread& thread, WakeSources& sources) override;

  void stay_in_progress();

  // These need the lock.
  template <typename Work>
  void attempt(Work work) noexcept;
  bool sweep(const Request* goal) noexcept;
  bool is_over(const Request& request) const { return request.has_ended() || has_failed_; }
  Request& find(Handle handle);
  void end(Request& request, tutti_message_t* info);
  void take_news();
  void look_for_departures();
  Request* find_unfinished();
  void refuse_offers();
  void tell_waiters() const;
  // The group's time for transfers runs while any thread is between these two.
  void enter(size_t bytes) {
    if (threads_inside_++ == 0) timer_.begin(tally(), ++visits_, bytes);
  }
  void leave() {
    if (--threads_inside_ == 0 && timer_.is_running()) [[unlikely]]
      timer_.end(nullptr);
  }
  Tally& tally() const { return monitor_.group.counters.of(CallKind::transfer); }

  Monitor& monitor_;
  MailboxDirectory& directory_;
  std::atomic<bool> has_news_{false};
  std::atomic<bool> is_listed_{false};  // With the progress thread.
  // Swept by the program, since the progress thread last looked. Relaxed: only a hint.
  std::atomic<bool> was_visited_{false};
  std::atomic<bool> overlaps_{false};  // The program computes while long requests are open.
  // The progress thread's own.
  uint32_t generation_seen_ = 0;
  Instant last_used_{};
  Instant next_look_{};

  HomeMutex mutex_;
  TransferProtocol protocol_;
  uint32_t generation_;
  size_t open_handles_ = 0;
  std::optional<Instant> long_one_opened_at_;
  int waiters_ = 0;
  int threads_inside_ = 0;
  uint64_t visits_ = 0;
  CallTimer timer_;
  bool has_failed_ = false;  // And no buffer is in use any more.
  bool is_closing_ = false;
  bool is_closed_ = false;
  bool had_work_left_ = false;
  uint32_t first_unfinished_ = 0;                           // An index, while it is closing.
  std::optional<std::pair<Instant, uint64_t>> gone_since_;  // With the moves of the peer that has gone.
};

[[noreturn]] void fail_for_stale_request();

// Where the group has failed or fails now, it frees all buffers instead.
template <typename Work>
[[gnu::always_inline]] inline void Mailbox::attempt(Work work) noexcept {
  if (!monitor_.group.has_failed()) [[likely]] {
    try {
      if (has_news_) [[unlikely]]
        take_news();
      return work();
    } catch (...) {
      monitor_.give_up(protocol_.subject());
    }
  }
  if (!std::exchange(has_failed_, true)) protocol_.abandon();
}

}  // namespace tutti
