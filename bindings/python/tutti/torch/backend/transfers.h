// Sends and receives with tags, on Tutti's, which match in order and have none. Any thread may call.
//
// A message is an envelope and then its bytes. Each direction to each peer has a host stream, so no transfer waits for
// one with another peer or in the other direction. While a receive from a peer is open, that peer's messages are read
// in order: into the receive that wants one, or else into memory where it waits for its receive.
#pragma once

#include <condition_variable>
#include <list>

#include "gpu.h"

namespace tutti::pytorch {

class Transfers {
 public:
  Transfers(const Peers& peers, HostStream& callbacks, Milliseconds timeout)
      : peers_(peers),
        callbacks_(callbacks),
        timeout_(timeout),
        receiving_(peers.describe("recv")),
        channels_(peers.size) {}

  WorkPointer send(const at::Tensor& tensor, int peer, int tag) {
    require_dense(tensor);
    const auto sent = open({"send", c10d::OpType::SEND}, tensor, peer, tag);
    WorkPointer work = sent->work;
    const bool is_own = peer == peers_.rank;
    if (is_own || !is_usable(tensor)) sent->bytes = empty_on_host(tensor).copy_(tensor);
    Channel& channel = channels_[peer];
    if (is_own) {
      count_in();
      arrive(channel, sent);
      HostWork::complete(sent->work, nullptr, callbacks_);
      count_out();
      return work;
    }
    tutti_stream_t stream = channel.out.handle();
    count_in();
    const std::lock_guard lock(channel.sending);
    tutti_result_t result = tutti_send(&sent->envelope, Envelope::words, TUTTI_INT64, peer, peers_.group, stream);
    if (result == TUTTI_SUCCESS)
      result = tutti_send(sent->bytes.const_data_ptr(), sent->envelope.bytes, TUTTI_UINT8, peer, peers_.group, stream);
    channel.out.then(peers_.group,
                     [this, message = sent, refusal = failure_of(result)](const std::exception_ptr& failure) mutable {
                       end(std::move(message), failure ? failure : refusal);
                     });
    return work;
  }

  WorkPointer receive(const at::Tensor& tensor, int peer, int tag) {
    require_writable(tensor);
    const auto wanted = open({"recv", c10d::OpType::RECV}, tensor, peer, tag);
    WorkPointer work = wanted->work;
    wanted->work->set_source(peer);
    wanted->destination = tensor;
    if (!is_usable(tensor)) wanted->bytes = empty_on_host(tensor);
    if (!tensor.is_cpu()) {
      wanted->gpu_stream = pooled_stream(tensor.device());
      order_after(*wanted->gpu_stream, current_stream(tensor.device()));
    }
    count_in();
    Channel& channel = channels_[peer];
    std::unique_lock lock(channel.matching);
    if (const MessagePointer early = take(channel.early, tag)) {
      lock.unlock();
      hand_over(*early, wanted);
      return work;
    }
    channel.wanted.push_back(wanted);
    const bool must_start = peer != peers_.rank && !std::exchange(channel.is_reading, true);
    lock.unlock();
    if (must_start) read_envelope(peer);
    return work;
  }

  // A transfer that nobody answers cannot be taken back, so after a short wait it fails the group.
  void close() {
    constexpr std::chrono::seconds grace(2);
    std::unique_lock lock(counting_);
    const bool is_idle = none_open_.wait_for(lock, grace, [&] { return open_count_ == 0; });
    lock.unlock();
    if (!is_idle) tutti_group_abort(peers_.group, "Its process group was destroyed with a send or receive open.");
    for (Channel& channel : channels_) {
      channel.out.close();
      channel.in.close();
      fail_wanted(channel, nullptr);
    }
  }

 private:
  struct Envelope {
    static constexpr size_t words = 2;
    int64_t tag;
    int64_t bytes;
  };

  // A send, a receive, or a message that came before its receive.
  struct Message {
    Envelope envelope{};
    at::Tensor bytes;  // Plain and on the host.
    at::Tensor destination;
    std::optional<c10::Stream> gpu_stream;
    c10::intrusive_ptr<HostWork> work;
  };
  using MessagePointer = std::shared_ptr<Message>;

  struct Channel {
    std::mutex sending;
    std::mutex matching;
    std::list<MessagePointer> wanted;
    std::list<MessagePointer> early;
    bool is_reading = false;
    Envelope next{};
    HostStream out;
    HostStream in;
  };

  static bool is_usable(const at::Tensor& tensor) { return tensor.is_cpu() && is_plain(tensor); }
  static at::Tensor empty_on_host(const at::Tensor& like) {
    return at::empty(like.sizes(), at::TensorOptions(like.scalar_type()));
  }

  static std::list<MessagePointer>::iterator find(std::list<MessagePointer>& messages, int64_t tag) {
    return std::find_if(messages.begin(), messages.end(),
                        [&](const MessagePointer& message) { return message->envelope.tag == tag; });
  }

  static MessagePointer take(std::list<MessagePointer>& messages, int64_t tag) {
    const auto found = find(messages, tag);
    if (found == messages.end()) return nullptr;
    MessagePointer message = std::move(*found);
    messages.erase(found);
    return message;
  }

  MessagePointer open(CallName name, const at::Tensor& tensor, int peer, int tag) const {
    check(tutti_group_status(peers_.group));
    auto message = std::make_shared<Message>();
    message->envelope = {tag, static_cast<int64_t>(tensor.nbytes())};
    message->bytes = tensor;
    // Tutti times every other wait.
    const Milliseconds timeout = peer == peers_.rank ? timeout_ : kNoTimeout;
    message->work = c10::make_intrusive<HostWork>(peers_, name, Tensors{tensor}, Tensors{tensor}, timeout);
    return message;
  }

  void count_in() {
    const std::lock_guard lock(counting_);
    ++open_count_;
  }

  void count_out() {
    const std::lock_guard lock(counting_);
    if (--open_count_ == 0) none_open_.notify_all();
  }

  void end(MessagePointer message, const std::exception_ptr& failure) {
    c10::intrusive_ptr<HostWork> work = message->work;
    HostWork::complete(std::move(work), failure, callbacks_, std::move(message));
    count_out();
  }

  void end_receive(MessagePointer wanted) {
    std::exception_ptr failure;
    try {
      const at::AutoDispatchBelowADInplaceOrView without_autograd;
      const c10::OptionalStreamGuard on_stream(wanted->gpu_stream);
      if (!wanted->destination.is_same(wanted->bytes)) wanted->destination.copy_(wanted->bytes);
    } catch (...) {
      failure = std::current_exception();
    }
    end(std::move(wanted), failure);
  }

  void hand_over(const Message& early, const MessagePointer& wanted) {
    const int64_t bytes = early.envelope.bytes;
    if (bytes != wanted->envelope.bytes) {
      return end(wanted, backend_error(receiving_, "rank ", wanted->work->sourceRank(), " sent ", bytes,
                                       " bytes with tag ", early.envelope.tag, ", but the tensor holds ",
                                       wanted->envelope.bytes, ". Both must have the same size."));
    }
    if (bytes != 0) std::memcpy(wanted->bytes.mutable_data_ptr(), early.bytes.const_data_ptr(), bytes);
    end_receive(wanted);
  }

  void arrive(Channel& channel, const MessagePointer& message) {
    std::unique_lock lock(channel.matching);
    const MessagePointer wanted = take(channel.wanted, message->envelope.tag);
    if (!wanted) return channel.early.push_back(message);
    lock.unlock();
    hand_over(*message, wanted);
  }

  // A null failure stands for the group's end.
  void fail_wanted(Channel& channel, const std::exception_ptr& failure) {
    std::unique_lock lock(channel.matching);
    const std::list<MessagePointer> wanted = std::exchange(channel.wanted, {});
    channel.is_reading = false;
    lock.unlock();
    for (const MessagePointer& message : wanted)
      end(message, failure ? failure : backend_error(receiving_, "the process group was destroyed."));
  }

  template <typename Sequel>
  void read(int peer, void* to, size_t count, tutti_type_t type, Sequel sequel) {
    HostStream& stream = channels_[peer].in;
    std::exception_ptr refusal;
    try {
      refusal = failure_of(tutti_recv(to, count, type, peer, peers_.group, stream.handle()));
    } catch (const std::exception&) {
      refusal = std::current_exception();
      tutti_group_abort(peers_.group,
                        "A receive could not start: there was no thread for it, or its group was destroyed.");
    }
    refusal ? sequel(refusal) : stream.then(peers_.group, std::move(sequel));
  }

  void read_envelope(int peer) {
    read(peer, &channels_[peer].next, Envelope::words, TUTTI_INT64, [this, peer](const std::exception_ptr& failure) {
      if (failure) return fail_wanted(channels_[peer], failure);
      try {
        read_bytes(peer);
      } catch (const std::exception&) {
        lose_message(channels_[peer]);
      }
    });
  }

  // In a catch block. The next message with its tag would pass for it.
  void lose_message(Channel& channel) {
    tutti_group_abort(peers_.group, "There was no memory for a message that came before its receive.");
    fail_wanted(channel, std::current_exception());
  }

  void read_bytes(int peer) {
    Channel& channel = channels_[peer];
    std::unique_lock lock(channel.matching);
    const auto first = find(channel.wanted, channel.next.tag);
    // One of another size fails once the bytes are out of the way.
    const bool fits = first != channel.wanted.end() && (*first)->envelope.bytes == channel.next.bytes;
    MessagePointer message = fits ? take(channel.wanted, channel.next.tag) : nullptr;
    lock.unlock();
    if (!message)
      message = std::make_shared<Message>(Message{channel.next, at::empty({channel.next.bytes}, at::kByte)});
    void* to = message->bytes.mutable_data_ptr();
    read(peer, to, channel.next.bytes, TUTTI_UINT8,
         [this, peer, filled = std::move(message)](const std::exception_ptr& failure) mutable {
           after_bytes(peer, std::move(filled), failure);
         });
  }

  void after_bytes(int peer, MessagePointer message, const std::exception_ptr& failure) {
    Channel& channel = channels_[peer];
    if (failure) {
      if (message->work) end(std::move(message), failure);
      return fail_wanted(channel, failure);
    }
    try {
      message->work ? end_receive(std::move(message)) : arrive(channel, message);
    } catch (const std::exception&) {
      return lose_message(channel);
    }
    std::unique_lock lock(channel.matching);
    channel.is_reading = !channel.wanted.empty();
    if (!channel.is_reading) return;
    lock.unlock();
    read_envelope(peer);
  }

  const Peers& peers_;
  HostStream& callbacks_;
  Milliseconds timeout_;
  std::string receiving_;  // How a receive's errors begin. A stream's thread may have no memory to make it.
  std::mutex counting_;
  std::condition_variable none_open_;
  int open_count_ = 0;
  std::vector<Channel> channels_;
};

}  // namespace tutti::pytorch
