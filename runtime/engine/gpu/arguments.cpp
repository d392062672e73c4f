#include "engine/gpu/arguments.h"

#include <algorithm>
#include <limits>

#include "engine/gpu/rank_gpu.h"
#include "health/call_text.h"

namespace tutti {
namespace {

using device::Allocation;

class DeviceArguments {
 public:
  DeviceArguments(const device::Device& device, const Membership& group, bool is_captured)
      : device_(device), shares_(is_captured && device.gpu().has_graph_hooks && group.size() > 1) {}

  void set_type(tutti_type_t type) {
    if (unlabeled(type) == TUTTI_LONG_DOUBLE)
      fail(TUTTI_ERROR_ARGUMENT, "a GPU has no long double. Use float64, or host buffers.");
    type_ = type;
  }

  // The call uses the elements from `first` up to `end`. A buffer that this rank does not use is null.
  // Gives the device allocation that holds them all, if one does.
  Allocation check(const char* role, const void* buffer, size_t first, size_t end) {
    if (buffer == nullptr || first >= end) return {};
    const size_t element_bytes = type_bytes(type_);
    const std::byte* last = static_cast<const std::byte*>(buffer) + end * element_bytes - 1;
    const Allocation allocation = locate(static_cast<const std::byte*>(buffer) + first * element_bytes);
    if (allocation.kind == Allocation::Kind::foreign) {
      fail(TUTTI_ERROR_ARGUMENT, "{} cannot reach the {} at {}. Pass its own or pinned memory, or a host stream.",
           device_.name(), role, buffer);
    }
    if (allocation.kind == Allocation::Kind::device && allocation.ordinal != device_.gpu().ordinal) {
      fail(TUTTI_ERROR_ARGUMENT, "the {} at {} is on GPU {}, but the stream is on {}. Pass a buffer of that GPU.", role,
           buffer, allocation.ordinal, device_.name());
    }
    // Virtual memory may put several allocations side by side.
    const bool fits = holds(allocation, last);
    if (!fits && device_.locate(last).kind != allocation.kind)
      fail(TUTTI_ERROR_ARGUMENT, "the {} at {} ends before its {} elements do. Check the count.", role, buffer, end);
    if (reinterpret_cast<uintptr_t>(buffer) % element_bytes != 0) {
      fail(TUTTI_ERROR_ARGUMENT, "the {} at {} is misaligned. On a GPU, {} must be aligned to {} bytes.", role, buffer,
           type_name(type_), element_bytes);
    }
    return fits ? allocation : Allocation{};
  }

  void add(const char* role, const void* buffer, size_t first, size_t end) {
    const size_t index = added_++;
    const Allocation allocation = check(role, buffer, first, end);
    if (allocation.kind != Allocation::Kind::device) return;
    // Without an id, nothing would show that the program has freed the buffer before its graph.
    device::BufferHold shared = shares_ && allocation.id != 0 ? device::SharedBuffer::obtain(device_, allocation)
                                                              : device::SharedBuffer::find(allocation);
    if (shared) buffers_.add(index, std::move(shared));
  }

  // `count` is that of the whole buffer, where it has no uneven blocks.
  void add(const char* role, const void* buffer, std::span<const Block> blocks, size_t count) {
    if (blocks.empty()) return add(role, buffer, 0, count);
    size_t first = std::numeric_limits<size_t>::max();
    size_t end = 0;
    for (const Block& block : blocks) {
      if (block.count == 0) continue;
      first = std::min(first, block.offset);
      end = std::max(end, block.offset + block.count);
    }
    add(role, buffer, first, end);
  }

  CallBuffers take_buffers() { return std::move(buffers_); }

 private:
  static bool holds(const Allocation& allocation, const std::byte* address) {
    return allocation.kind == Allocation::Kind::device && address >= allocation.base &&
           address < allocation.base + allocation.bytes;
  }

  // A call's buffers often lie in one allocation, and each question to the driver slows the launch.
  Allocation locate(const std::byte* address) {
    return holds(last_, address) ? last_ : last_ = device_.locate(address);
  }

  const device::Device& device_;
  const bool shares_;
  tutti_type_t type_ = TUTTI_UINT8;
  Allocation last_;
  CallBuffers buffers_;
  size_t added_ = 0;
};

template <typename Describe>
CallBuffers check(const device::Device& device, Communicator& communicator, bool is_captured, Describe describe) {
  communicator.services().gpu.bind(device);
  DeviceArguments arguments(device, communicator.group(), is_captured);
  describe(arguments);
  return arguments.take_buffers();
}

}  // namespace

device::BufferHold CallBuffers::find(size_t index) const {
  const auto found = buffers_.find(index);
  return found == buffers_.end() ? nullptr : found->second;
}

uint64_t CallBuffers::registration_of(size_t index, net::Transport& network,
                                      std::vector<std::shared_ptr<const void>>& held) const {
  device::BufferHold buffer = find(index);
  tutti_net_memory_t* registration = buffer ? buffer->registration_with(network) : nullptr;
  if (registration != nullptr) held.push_back(std::move(buffer));
  return reinterpret_cast<uint64_t>(registration);
}

CallBuffers check_for_device(const device::Device& device, Communicator& communicator, const Call& call,
                             bool is_captured) {
  if (call.reduction.is_users())
    fail(TUTTI_ERROR_ARGUMENT, "an operator of tutti_op_create needs host buffers. Use a built-in one on a GPU.");
  const size_t all = call.count * communicator.group().world_ranks.size();
  return check(device, communicator, is_captured, [&](DeviceArguments& arguments) {
    arguments.set_type(call.type);
    arguments.add("input", call.in, call.in_blocks, has(call.kind, CallTraits::takes_all) ? all : call.count);
    arguments.add("output", call.out, call.out_blocks, has(call.kind, CallTraits::gives_all) ? all : call.count);
    arguments.check("operator's scalar", call.reduction.scalar_at, 0, 1);
  });
}

CallBuffers check_for_device(const device::Device& device, Communicator& communicator,
                             std::span<const tutti_transfer_t> batch, bool is_captured) {
  return check(device, communicator, is_captured, [&](DeviceArguments& arguments) {
    for (const tutti_transfer_t& transfer : batch) {
      arguments.set_type(transfer.type);
      arguments.add(transfer.direction == TUTTI_SEND ? "input" : "output", transfer.buffer, 0, transfer.count);
    }
  });
}

Error error_for_late_replay() {
  return {TUTTI_ERROR_STALE_HANDLE,
          "A graph replayed a call on a group that was destroyed. Let its replays end before destroying a group."};
}

Error error_for_late_kernel(const Communicator& communicator) {
  const std::string sentence = fmt::format(
      "The GPU did not reach a call in {} s. Check the work before it on its stream, or raise TUTTI_TIMEOUT.",
      to_seconds(communicator.monitor().timeout()));
  return {TUTTI_ERROR_TIMEOUT, describe_failure(communicator.group().name, communicator.group().rank, sentence)};
}

}  // namespace tutti
