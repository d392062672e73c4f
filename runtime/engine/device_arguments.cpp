#include "engine/device_arguments.h"

#include <algorithm>
#include <limits>

#include "health/call_text.h"

namespace tutti {
namespace {

class DeviceArguments {
 public:
  DeviceArguments(const device::Device& device, const Membership& group, CallKind kind, tutti_type_t type)
      : device_(device), group_(group), kind_(kind), type_(type) {
    if (type == TUTTI_LONG_DOUBLE) refuse("a GPU has no long double. Use float64, or host buffers.");
  }

  // The call uses the elements from `first` up to `end`. A buffer that this rank does not use is null.
  void check_buffer(const char* role, const void* buffer, size_t first, size_t end) const {
    if (buffer == nullptr || first >= end) return;
    const auto* bytes = static_cast<const std::byte*>(buffer);
    const size_t element_bytes = type_bytes(type_);
    if (!device_.can_reach(bytes + first * element_bytes)) {
      refuse(fmt::format("the {} GPU cannot reach the {} at {}. Pass its own or pinned memory, or a host stream.",
                         device_.backend(), role, buffer));
    }
    if (!device_.can_reach(bytes + end * element_bytes - 1)) {
      refuse(fmt::format("the {} at {} ends before its {} elements do. Check the count.", role, buffer, end));
    }
    if (reinterpret_cast<uintptr_t>(buffer) % element_bytes != 0) {
      refuse(fmt::format("the {} at {} is misaligned. On a GPU, {} must be aligned to {} bytes.", role, buffer,
                         type_name(type_), element_bytes));
    }
  }

  // `count` is that of the whole buffer, where it has no uneven blocks.
  void check_buffer(const char* role, const void* buffer, std::span<const Block> blocks, size_t count) const {
    if (blocks.empty()) return check_buffer(role, buffer, 0, count);
    size_t first = std::numeric_limits<size_t>::max();
    size_t end = 0;
    for (const Block& block : blocks) {
      if (block.count == 0) continue;
      first = std::min(first, block.offset);
      end = std::max(end, block.offset + block.count);
    }
    check_buffer(role, buffer, first, end);
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const {
    fail(TUTTI_ERROR_ARGUMENT, "{} on group \"{}\", rank {}: {}", name_of(kind_), group_.name, group_.rank, reason);
  }

  const device::Device& device_;
  const Membership& group_;
  CallKind kind_;
  tutti_type_t type_;
};

}  // namespace

void check_for_device(const device::Device& device, const Membership& group, const Call& call) {
  using enum CallKind;
  const size_t all = call.count * group.world_ranks.size();
  const bool takes_all = call.kind == reduce_scatter || call.kind == all_to_all || call.kind == scatter;
  const bool gives_all = call.kind == all_gather || call.kind == all_to_all || call.kind == gather;
  const DeviceArguments arguments(device, group, call.kind, call.type);
  arguments.check_buffer("input", call.in, call.in_blocks, takes_all ? all : call.count);
  arguments.check_buffer("output", call.out, call.out_blocks, gives_all ? all : call.count);
}

void check_for_device(const device::Device& device, const Membership& group, std::span<const tutti_transfer_t> batch) {
  for (const tutti_transfer_t& transfer : batch) {
    DeviceArguments(device, group, CallKind::transfer, transfer.type)
        .check_buffer(transfer.direction == TUTTI_SEND ? "input" : "output", transfer.buffer, 0, transfer.count);
  }
}

}  // namespace tutti
