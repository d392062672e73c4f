// A send or receive of host buffers, or a message that has come before its receive. Its mailbox's lock guards it.
#pragma once

#include <boost/intrusive/list.hpp>
#include <vector>

#include "call/signature.h"

namespace tutti {

// What a message between two mailboxes is. It travels as its signature's operator, and the tag as its detail.
enum class Form : uint8_t {
  whole,    // With its data. The receiver has promised room for it.
  offer,    // Without. The data follows as a payload,
  grant,    // once this says that the receive has come.
  payload,  // In the order of the grants.
  credit,   // Promises room again, as many bytes as its count.
};

struct Request {
  enum class State : uint8_t {
    held,     // Not begun. A send may be behind one that is queued on a stream.
    waiting,  // For the peer's call.
    moving,
    done,
    cancelled,
  };
  using Hook = boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  Signature signature;
  int peer = 0;
  std::byte* data = nullptr;
  size_t bytes = 0;
  bool is_send = false;
  State state = State::held;
  Form form = Form::whole;  // Of its next message. An unexpected message keeps the one that it came in.

  Hook hook;                    // For the one list that it waits in.
  uint64_t key = 0;             // Where that is a RequestTable.
  uint64_t age = 0;             // Of a waiting receive: the lowest comes first.
  bool is_queued = false;       // On a stream, so its buffer is not to be used yet.
  Request* reserved = nullptr;  // The message that a queued receive will take.
  Request* next_in_call = nullptr;

  // Of an unexpected message.
  Hook arrival_hook;
  std::vector<std::byte> copy;
  Request* partner = nullptr;  // The receive that takes it once it is whole, or this rank's own send.

  // Of its handle.
  uint32_t index = 0;
  uint32_t generation = 0;
  bool has_handle = false;
  bool is_awaited = false;
  int64_t began_ns = 0;  // Where a timeline is written.

  int tag() const { return static_cast<int>(signature.detail); }
  bool has_ended() const { return state >= State::done; }
};

template <Request::Hook Request::*Member>
using ListOfRequests = boost::intrusive::list<Request, boost::intrusive::member_hook<Request, Request::Hook, Member>,
                                              boost::intrusive::constant_time_size<false>>;
using RequestList = ListOfRequests<&Request::hook>;

// First in, first out for each pair of a peer and a number. It allocates only to grow.
class RequestTable {
 public:
  void add(Request& request, int peer, uint32_t number) {
    if (count_ >= buckets_.size()) [[unlikely]]
      grow();
    request.key = key_of(peer, number);
    bucket_of(request.key).push_back(request);
    ++count_;
  }

  Request* find(int peer, uint32_t number) {
    if (count_ == 0) return nullptr;
    const uint64_t key = key_of(peer, number);
    for (Request& request : bucket_of(key)) {
      if (request.key == key) return &request;
    }
    return nullptr;
  }

  void remove(Request& request) {
    request.hook.unlink();
    --count_;
  }

 private:
  static uint64_t key_of(int peer, uint32_t number) { return uint64_t{static_cast<uint32_t>(peer)} << 32 | number; }
  RequestList& bucket_of(uint64_t key) {
    return buckets_[((key ^ key >> 21) * 0x9e3779b97f4a7c15 >> 32) & (buckets_.size() - 1)];
  }

  void grow() {
    std::vector<RequestList> old(std::max<size_t>(4 * buckets_.size(), 16));
    buckets_.swap(old);
    for (RequestList& bucket : old) {
      while (!bucket.empty()) {
        RequestList& to = bucket_of(bucket.front().key);
        to.splice(to.end(), bucket, bucket.begin());
      }
    }
  }

  std::vector<RequestList> buckets_;  // A power of two.
  size_t count_ = 0;
};

}  // namespace tutti
