#include "emulated_kernel.h"

#include <numeric>
#include <random>
#include <vector>

#include "device/backoff.h"
#include "emulated_memory.h"
#include "gpu/stages.h"
#include "support/types.h"

namespace tutti::emulated {
namespace {

using namespace kernels::gpu;

constexpr size_t block_threads = 2;

void run_block(Stage stage, const Mailbox& mailbox, uint32_t block) {
  if (stage.kind == StageKind::end) return;
  const size_t bytes = stage.count * (stage.kind == StageKind::copy ? 1 : type_bytes(stage.type));
  const Operand* first = operands_of(stage, mailbox);
  std::vector<Operand> operands(first, first + stage.operand_count);
  for (Operand& operand : operands) operand.data = translate(operand.data, bytes);
  stage.out = translate(stage.out, bytes);
  for (size_t lane = block_threads; lane-- > 0;) {
    run_stage(stage, operands.data(), {block * block_threads + lane, blocks * block_threads});
  }
}

}  // namespace

void run_kernel(Launch launch) {
  launch.mailbox = static_cast<Mailbox*>(translate(launch.mailbox, sizeof(Mailbox)));
  launch.arrival_count = static_cast<uint32_t*>(translate(launch.arrival_count, sizeof(uint32_t)));
  announce(launch);

  thread_local std::minstd_rand random(1);
  std::vector<uint32_t> running(blocks);
  std::iota(running.begin(), running.end(), 0);
  device::Backoff backoff;
  for (uint32_t idle_polls = 0; !running.empty();) {
    const auto block = running.begin() + static_cast<ptrdiff_t>(random() % running.size());
    uint64_t finished = 0;
    const Poll found = poll(launch, *block, finished);
    if (found == Poll::nothing) {
      if (++idle_polls % (2 * blocks) == 0) backoff.pause();
      continue;
    }
    bool has_ended = found == Poll::aborted;
    if (found == Poll::stage) {
      const Stage stage = launch.mailbox->slots[finished % kStageSlots].stage;
      run_block(stage, *launch.mailbox, *block);
      acknowledge(launch, *block, finished);
      has_ended = stage.kind == StageKind::end;
    }
    if (has_ended) running.erase(block);
    backoff.note_progress();
  }
}

}  // namespace tutti::emulated
