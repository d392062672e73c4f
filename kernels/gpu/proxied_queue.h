// One thread's use of a queue that the host's proxy serves. See Ask in gpu/status.h.
#pragma once

#include "gpu/slice.h"

namespace tutti::kernels::gpu {

template <class Block>
class ProxiedQueue {
 public:
  TUTTI_DEVICE ProxiedQueue(const Frame<Block>& frame, const Flow& flow, uint32_t channel)
      : frame_(frame), flow_(flow), channel_(channel) {}

  // It also publishes what the block wrote before its last barrier. After an abort it may do nothing.
  TUTTI_DEVICE void ask(Ask what, const Slice& slice) const {
    const uint64_t number = add_to_word(frame_.ledger().requests, 1);
    // First, or after an abort the answer to the slice before would pass for this one's.
    write_line(answer(), 0, 0);
    if (!await_room(number)) return;
    ProxyRequest& request = frame_.status().requests[number % request_slots];
    write_word(request.what, ProxyRequest::peer().put(flow_.route.peer) | ProxyRequest::channel().put(channel_) |
                                 ProxyRequest::is_send().put(flow_.is_send) |
                                 ProxyRequest::ask().put(static_cast<uint64_t>(what)));
    if (what < Ask::filled) {
      TUTTI_UNROLL
      for (uint32_t word = 0; word < Stamp::word_count; ++word)
        write_word(request.stamp.words[word], slice.stamp.words[word]);
      write_word(request.from, address(slice.from));
      write_word(request.from_registration, slice.from_registration);
      write_word(request.to, address(slice.to));
      write_word(request.to_registration, slice.to_registration);
    }
    release_word(request.label, number + 1);
  }

  TUTTI_DEVICE bool is_answered(uint8_t*& data) const {
    uint64_t word = 0;
    const bool has_come = read_line(answer(), answer_flag, word);
    data = pointer_in(word);
    return has_come;
  }

 private:
  TUTTI_DEVICE Line& answer() const { return frame_.page_of(flow_.route.peer).queues[flow_.is_send][channel_].answer; }

  // The proxy takes every request at once, so this is short. Its count is far away, and is read only when needed.
  TUTTI_DEVICE bool await_room(uint64_t number) const {
    uint64_t& seen = frame_.ledger().taken_requests;
    return frame_.wait(
        [&] {
          if (number - read_word(seen) < request_slots) return true;
          write_word(seen, read_word(frame_.status().taken_requests));
          return false;
        },
        [] {});
  }

  const Frame<Block>& frame_;
  const Flow& flow_;
  uint32_t channel_;
};

}  // namespace tutti::kernels::gpu
