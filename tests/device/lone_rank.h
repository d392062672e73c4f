// Rank 0 of two, whose kernels run in one block on the test's thread. The test plays the host and the peer.
#pragma once

#include <cstring>

#include "emulated_kernel.h"
#include "emulated_weak_memory.h"
#include "on_device.h"

namespace tutti::emulated::lone_rank {

using namespace kernels::gpu;

// Too long for a cell.
constexpr uint32_t float_count = 256;
using Floats = std::array<float, float_count>;

struct Status {
  StatusPage page;
  PeerPage peers[2];
};
struct Accounts {
  Ledger ledger;
  Turnstile turnstiles[2][2];
};
struct Inboxes {
  Queue queues[channel_count];
  Floats slots[channel_count][queue_slots];
};

class LoneRank {
 protected:
  static constexpr uint32_t channel = collective_channels;

  void clear() const {
    status.clear();
    accounts.clear();
    receipt.clear();
    buffer.clear();
    proxy_slot.clear();
    for (const auto& memory : inboxes) memory.clear();
    for (const auto& arena : arenas) arena.clear(offsetof(Arena, staging) + sizeof(Floats));
  }

  GroupView group() const { return {status.as<StatusPage>(), accounts.as<Ledger>(), 0, 2}; }
  FloatOutput output() const { return {buffer.address, float_count, TUTTI_FLOAT32}; }
  Queue& queue(uint32_t owner) const { return inboxes[owner]->queues[channel]; }
  Floats& first_slot(uint32_t owner) const { return inboxes[owner]->slots[channel][0]; }
  Channel& fused_channel(uint32_t owner) const { return arenas[owner]->channels[0]; }
  Floats& staging(uint32_t owner) const { return *reinterpret_cast<Floats*>(arenas[owner]->staging); }

  // A batch that sends or receives the buffer.
  Argument transfer(bool is_send, bool is_proxied = false) const {
    struct alignas(16) Tables {
      Round round;
      Flow flow;
      BatchStep step;
      FloatOutput output;
    };
    const Route route{is_proxied ? proxy_route : address(inboxes[1].address), proxy_slot.as(), 1};
    const Tables tables{{.flow_count = 1},
                        {.route = route, .end_step = 1, .flow_count = 1, .channel = channel, .is_send = is_send},
                        {is_send ? buffer.as() : nullptr, is_send ? nullptr : buffer.as(), sizeof(Floats)},
                        output()};
    BatchCall call{.group = group(),
                   .queues = {inboxes[0].as(), {offsetof(Inboxes, slots), sizeof(Floats)}, sizeof(Floats)},
                   .program = {nullptr, sizeof tables, offsetof(Tables, flow), offsetof(Tables, step),
                               offsetof(Tables, output), 1, 1},
                   .output_count = 1,
                   .receipt = receipt.address};
    std::memcpy(call.inline_program, &tables, sizeof tables);
    return {.kernel = Kernel::batch, .batch = call};
  }

  // The peer's slice with this number, whose data is in the slot.
  void publish(uint64_t number, uint64_t count_word = 0) const {
    const Stamp stamp{{Stamp::bytes().put(sizeof(Floats)), count_word}};
    for (uint32_t word = 0; word < Stamp::word_count; ++word)
      write_line(queue(0).cells[number % queue_cells].stamp[word], stamp.words[word], flag_for(number));
  }

  // The group's first call, through staging memory. The peer has begun it.
  Argument broadcast(uint32_t root) const {
    for (uint32_t word = 0; word < header_words; ++word)
      write_line(fused_channel(0).inboxes[1][1].header[word], word == 0 ? Stamp::order_word(1, 0, 0) : 0, flag_for(1));
    return {.kernel = Kernel::fused,
            .fused = {.group = group(),
                      .arenas = {arenas[0].address, arenas[1].address},
                      .in = buffer.as(),
                      .out = buffer.as(),
                      .float_outputs = {output()},
                      .senders = 1U << root,
                      .receivers = 3,
                      .segment_bytes = sizeof(Floats),
                      .block_bytes = sizeof(Floats)}};
  }

  static void run(const Argument& argument, std::function<void()> look) {
    const Observer observer(std::move(look));
    run_launch(0, 1, argument);
  }

  OnDevice<Status> status;
  OnDevice<Accounts> accounts;
  OnDevice<Receipt> receipt;
  OnDevice<Floats> buffer;
  OnDevice<Floats> proxy_slot;
  OnDevice<Inboxes> inboxes[2];
  OnDevice<Arena> arenas[2];
};

}  // namespace tutti::emulated::lone_rank
