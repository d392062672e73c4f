// The bodies of the stage kernel, which is the device's side of gpu/stage_page.h, and of the local kernel.
#pragma once

#include "gpu/average.h"
#include "gpu/launches.h"
#include "gpu/nan_fill.h"
#include "gpu/signals.h"

namespace tutti::kernels::gpu {

// A block's shared memory.
struct StageRoom {
  // Operands are looked up for every pack, which is too often to cross the bus.
  static constexpr uint32_t operand_capacity = 1024;
  Stage stage;
  Operand operands[operand_capacity];
};

struct LocalRoom {
  Operand operands[few_operands];
};

// `Work` is a Stage or a LocalWork. A buffer of limbs is longer.
template <class Work>
TUTTI_DEVICE size_t bytes_of(const Work& work) {
  return work.kind == StageKind::copy ? work.count : work.count * element_bytes(work.type);
}

// The operands are already in reach.
template <class Block, class Work>
TUTTI_DEVICE void run_work(const Block& block, const Work& work, const Operand* operands, uint32_t total_terms) {
  const Thread thread{size_t{block.index()} * block.lanes() + block.lane(), size_t{block.count()} * block.lanes()};
  void* out = block.reach(work.out, bytes_of(work));
  if (work.kind == StageKind::copy) return copy(out, operands[0].data, work.count, thread);
  if (work.kind == StageKind::reduce)
    return reduce({out, operands, work.operand_count, work.count, total_terms, work.type, work.op}, thread);
  if (work.kind != StageKind::scale)
    return convert_limbs(work.kind == StageKind::divide, work.type, total_terms, out, operands[0].data, work.count,
                         thread);
  scale(work.type, out, operands[0].data, {block.reach(work.scalar.address, 1), work.scalar.bits}, work.count, thread);
}

template <class Block>
TUTTI_DEVICE void fetch_operands(const Block& block, Operand* to, const Operand* from, uint32_t count, size_t bytes) {
  for (uint32_t i = block.lane(); i < count; i += block.lanes())
    to[i] = {block.reach(from[i].data, bytes), from[i].terms};
  block.any(false);
}

template <class Block>
TUTTI_DEVICE void run_local(const Block& block, LocalRoom& room, const LocalWork& work) {
  if (work.count == 0) return;
  fetch_operands(block, room.operands, work.operands, work.operand_count, bytes_of(work));
  run_work(block, work, room.operands, work.operand_count);
}

// Waits for the block's next stage, which is in the slot for `finished`. False after an abort.
template <class Block>
TUTTI_DEVICE bool await_stage(const Block& block, const StagePage& page, uint32_t call, uint64_t& finished) {
  for (bool is_aborted = false;; block.pause()) {
    // Read anew each time, since the kernel of another call may be moving it.
    finished = read_word(page.cursors[block.index()].finished_stages);
    if (read_word(page.slots[finished % stage_slots].label) == ((finished + 1) << label_shift | call)) {
      // Acquire: pairs with the host's release of the label.
      fence();
      return true;
    }
    if (is_aborted) return false;
    // One more look follows, since the call may have ended well just before the abort.
    is_aborted = read_word(page.aborted) != 0;
    if (is_aborted) fence();
  }
}

template <class Block>
TUTTI_DEVICE void run_stages(const Block& block, StageRoom& room, const StageLaunch& launch) {
  if (launch.page == nullptr) return;
  StagePage& page = *block.reach(launch.page, sizeof(StagePage));
  const bool leads = block.lane() == 0;
  // Whatever preceded the call on its stream has ended by now.
  if (launch.arrival_count != nullptr && leads && block.index() == 0) {
    const uint64_t earlier = add_to_word(*block.reach(launch.arrival_count, sizeof(uint64_t)), 1);
    release_word(page.arrivals[earlier % arrival_slots], (earlier + 1) << label_shift | launch.call);
  }
  for (bool has_ended = false; !has_ended;) {
    uint64_t finished = 0;
    const bool is_aborted = leads && !await_stage(block, page, launch.call, finished);
    if (leads && !is_aborted) room.stage = page.slots[finished % stage_slots].stage;
    const Stage& stage = room.stage;
    const bool leaves = block.any(is_aborted);
    if ((leaves || stage.kind == StageKind::fail) && launch.outputs[0].count != 0 &&
        block.any(leads && is_last_to_leave(*block.reach(launch.leaving_blocks, sizeof(uint64_t)), block.count()))) {
      fill_with_nan(block, launch.outputs, outputs_per_launch);
    }
    if (leaves) return;

    has_ended = stage.kind >= StageKind::end;
    if (!has_ended) {
      const Operand* operands = stage.operand_count <= inline_operands ? stage.operands : page.operands;
      if (stage.operand_count <= StageRoom::operand_capacity) {
        fetch_operands(block, room.operands, operands, stage.operand_count, bytes_of(stage));
        operands = room.operands;
      }
      run_work(block, stage, operands, stage.total_terms);
      // Every thread's results reach the host before the cursor does.
      fence();
    }
    block.any(false);
    if (leads) release_word(page.cursors[block.index()].finished_stages, finished + 1);
  }
}

}  // namespace tutti::kernels::gpu
