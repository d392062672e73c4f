#include "engine/gpu/batch_calls.h"

#include <algorithm>

#include "engine/gpu/outputs.h"
#include "engine/gpu/program_tables.h"
#include "engine/gpu/set_up.h"

namespace tutti {

using namespace kernels::gpu;

namespace {

// A block that moves less than this spends its time in flags.
constexpr size_t least_part_bytes = 64 << 10;

size_t bytes_in(const tutti_transfer_t& transfer) { return transfer.count * type_bytes(transfer.type); }

// Calls visit(part, offset, bytes). Both ends cut alike, whatever their blocks. Even an empty message has a part.
template <typename Visit>
void for_each_part(size_t bytes, Visit visit) {
  const size_t share = std::max(least_part_bytes, (bytes / transfer_channels + 128) / 128 * 128);
  for (uint32_t part = 0; part == 0 || part * share < bytes; ++part)
    visit(part, part * share, std::min(share, bytes - part * share));
}

Signature signature_of_transfer(const tutti_transfer_t& transfer, uint64_t sequence) {
  return {.sequence = sequence,
          .count = transfer.count,
          .kind = CallKind::transfer,
          .type = Signature::packed(transfer.type),
          .on_device = 1};
}

// Without a set-up, any member in this process or on this host may be on the same GPU.
uint32_t count_possible_sharers(const Communicator& communicator) {
  const std::vector<int>& members = communicator.group().world_ranks;
  const auto on_this_host = static_cast<uint32_t>(std::count_if(members.begin(), members.end(), [&](int world_rank) {
    return communicator.services().roster.is_local(world_rank);
  }));
  return std::max({on_this_host, std::min(RankGpu::ranks_in_process(), static_cast<uint32_t>(members.size())), 1U});
}

}  // namespace

BatchCalls::BatchCalls(Communicator& communicator, const GroupMemory& memory, PeerRoutes& routes,
                       const GroupProxy& proxy)
    : communicator_(communicator),
      memory_(memory),
      routes_(routes),
      proxy_(proxy),
      most_blocks_(
          std::min(communicator.services().gpu.settings().most_blocks,
                   share_of_blocks(memory.device.gpu().multiprocessors, count_possible_sharers(communicator)))) {}

class BatchCalls::Builder {
 public:
  Builder(BatchCalls& calls, std::span<const tutti_transfer_t> batch, const CallBuffers& buffers, Described& described)
      : calls_(calls),
        rank_(calls.communicator_.group().rank),
        batch_(batch),
        buffers_(buffers),
        launch_(described.launch),
        locks_(described.locks) {
    for (const tutti_transfer_t& transfer : batch) {
      if (transfer.peer != rank_) messages_.push_back(&transfer);
    }
    // Each rank begins with the peer after it, so that no rank is everyone's first.
    const int size = calls.communicator_.group().size();
    std::stable_sort(messages_.begin(), messages_.end(), [&](const tutti_transfer_t* a, const tutti_transfer_t* b) {
      const auto key = [&](const tutti_transfer_t& transfer) {
        const int distance = transfer.direction == TUTTI_SEND ? transfer.peer - rank_ : rank_ - transfer.peer;
        return std::pair((distance + size) % size, transfer.direction);
      };
      return key(*a) < key(*b);
    });
  }

  ProgramTables<BatchStep, FloatOutput> tables;

  // Gives the number of rounds for each block.
  uint32_t build(bool is_captured) {
    for (auto first = messages_.begin(); first != messages_.end();) {
      const auto end = std::find_if(first, messages_.end(), [&](const tutti_transfer_t* next) {
        return next->peer != (*first)->peer || next->direction != (*first)->direction;
      });
      add_direction({first, end}, is_captured);
      first = end;
    }
    tables.extras = float_outputs_of(batch_, rank_);
    const std::vector<BatchStep> copies = find_own_copies();
    if (!is_any_source_overwritten(copies)) return deal_out(copies), 1;
    // One block then makes the copies in their order, before anything is received.
    tables.rounds.push_back({0, 0, next_step(), next_step() + static_cast<uint32_t>(copies.size())});
    tables.rounds.push_back({0, static_cast<uint32_t>(tables.flows.size())});
    tables.steps.insert(tables.steps.end(), copies.begin(), copies.end());
    return 2;
  }

 private:
  uint32_t next_step() const { return static_cast<uint32_t>(tables.steps.size()); }

  void add_direction(std::span<const tutti_transfer_t* const> messages, bool is_captured) {
    const int peer = messages[0]->peer;
    const bool is_send = messages[0]->direction == TUTTI_SEND;
    Flow flow{.route = calls_.routes_.route_to(peer, true),
              .ticket = is_captured ? 0 : take_ticket(messages, peer, is_send),
              .message_count = static_cast<uint32_t>(messages.size()),
              .is_send = is_send,
              .uses_buffers_in_place = calls_.proxy_.memory().is_on_device(peer)};
    std::array<std::vector<BatchStep>, transfer_channels> parts;
    for (const tutti_transfer_t* message : messages) {
      const Stamp stamp = stamp_of(signature_of_transfer(*message, 0));
      const uint64_t registration =
          flow.uses_buffers_in_place
              ? buffers_.registration_of(message - batch_.data(), *calls_.communicator_.services().gpu.network(),
                                         launch_.held)
              : 0;
      for_each_part(bytes_in(*message), [&](uint32_t part, size_t offset, size_t bytes) {
        uint8_t* data = static_cast<uint8_t*>(message->buffer) + offset;
        parts[part].push_back(
            {is_send ? data : nullptr, is_send ? nullptr : data, bytes, registration, stamp.words[1], stamp.words[2]});
        flow.flow_count = std::max<uint8_t>(flow.flow_count, part + 1);
      });
    }
    for (uint32_t part = 0; part < flow.flow_count; ++part) {
      flow.channel = static_cast<uint8_t>(collective_channels + part);
      flow.first_step = next_step();
      tables.steps.insert(tables.steps.end(), parts[part].begin(), parts[part].end());
      flow.end_step = next_step();
      tables.flows.push_back(flow);
    }
  }

  uint64_t take_ticket(std::span<const tutti_transfer_t* const> messages, int peer, bool is_send) {
    std::unique_lock lock(calls_.mutex_);
    Made& made = calls_.made_[{peer, is_send}];
    lock.unlock();
    // All batches take them in one order.
    locks_.emplace_back(made.mutex);
    for (const tutti_transfer_t* message : messages)
      calls_.communicator_.mailbox().note_gpu_transfer(signature_of_transfer(*message, ++made.messages), peer, is_send);
    return ++made.batches;
  }

  // A rank's sends to itself pair with its receives in order.
  std::vector<BatchStep> find_own_copies() const {
    std::vector<BatchStep> copies;
    auto receive = batch_.begin();
    for (const tutti_transfer_t& send : batch_) {
      if (send.peer != rank_ || send.direction != TUTTI_SEND) continue;
      receive = std::find_if(receive, batch_.end(), [&](const tutti_transfer_t& other) {
        return other.peer == rank_ && other.direction == TUTTI_RECV;
      });
      auto* to = static_cast<uint8_t*>((receive++)->buffer);
      if (send.count != 0 && to != send.buffer)
        copies.push_back({static_cast<uint8_t*>(send.buffer), to, bytes_in(send)});
    }
    return copies;
  }

  // Receives do not overlap each other, so the last one to begin before a source ends is the only candidate.
  bool is_any_source_overwritten(std::span<const BatchStep> copies) const {
    std::map<const uint8_t*, size_t> written;
    for (const tutti_transfer_t& transfer : copies.empty() ? batch_.first(0) : batch_) {
      if (transfer.direction == TUTTI_RECV && transfer.count != 0)
        written.emplace(static_cast<uint8_t*>(transfer.buffer), bytes_in(transfer));
    }
    return std::any_of(copies.begin(), copies.end(), [&](const BatchStep& copy) {
      const auto after = written.lower_bound(copy.from + copy.bytes);
      return after != written.begin() && std::prev(after)->first + std::prev(after)->second > copy.from;
    });
  }

  void deal_out(std::span<const BatchStep> copies) {
    std::vector<BatchStep> parts;
    for (const BatchStep& copy : copies) {
      for_each_part(copy.bytes, [&](uint32_t, size_t offset, size_t bytes) {
        parts.push_back({copy.from + offset, copy.to + offset, bytes});
      });
    }
    size_t bytes = 0;
    for (const tutti_transfer_t& transfer : batch_) bytes += bytes_in(transfer);
    const size_t wanted = std::max(bytes / least_part_bytes, tables.flows.size() / tending_lanes);
    const size_t most = std::min<size_t>(std::max(tables.flows.size(), parts.size()), calls_.most_blocks_);
    launch_.blocks = static_cast<uint32_t>(std::max<size_t>(std::min(wanted, most), 1));

    const std::vector<Flow> flows = std::exchange(tables.flows, {});
    for (uint32_t block = 0; block < launch_.blocks; ++block) {
      Round round{static_cast<uint32_t>(tables.flows.size()), 0, next_step()};
      for (size_t index = block; index < flows.size(); index += launch_.blocks, ++round.flow_count)
        tables.flows.push_back(flows[index]);
      for (size_t index = block; index < parts.size(); index += launch_.blocks) tables.steps.push_back(parts[index]);
      round.end_local = next_step();
      tables.rounds.push_back(round);
    }
  }

  BatchCalls& calls_;
  int rank_;
  std::span<const tutti_transfer_t> batch_;
  const CallBuffers& buffers_;
  Launch& launch_;
  std::vector<std::unique_lock<std::mutex>>& locks_;
  std::vector<const tutti_transfer_t*> messages_;  // To and from other ranks, by peer and direction.
};

BatchCalls::Described BatchCalls::describe(std::span<const tutti_transfer_t> batch, const CallBuffers& buffers,
                                           bool is_captured) {
  Described described{{{.kernel = Kernel::batch, .batch = {}}}};
  Launch& launch = described.launch = {
      {.kernel = Kernel::batch,
       .batch = {.group = memory_.view(), .queues = routes_.queue_view(), .is_replay = is_captured}}};
  Builder builder(*this, batch, buffers, described);
  BatchCall& argument = launch.argument.batch;
  Program& program = argument.program = builder.tables.lay_out(builder.build(is_captured));
  argument.output_count = static_cast<uint32_t>(builder.tables.extras.size());

  const bool is_inline = program.bytes <= BatchCall::inline_bytes;
  const auto own = std::make_shared<device::PinnedMemory>(
      memory_.device, sizeof(Receipt) + (is_inline ? 0 : program.bytes + cursor_bytes(program, launch.blocks)));
  launch.held.push_back(own);
  argument.receipt = reinterpret_cast<Receipt*>(own->for_device());
  builder.tables.write(program,
                       is_inline ? static_cast<void*>(argument.inline_program) : own->for_host() + sizeof(Receipt));
  if (!is_inline) {
    program.data = reinterpret_cast<const uint8_t*>(argument.receipt + 1);
    program.cursors = reinterpret_cast<Cursor*>(own->for_device() + sizeof(Receipt) + program.bytes);
  }
  described.receipt = new (own->for_host()) Receipt{};
  return described;
}

}  // namespace tutti
