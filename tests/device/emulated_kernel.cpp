#include "emulated_kernel.h"

#include <cstring>

#include "emulated_block.h"
#include "emulated_grid.h"
#include "gpu/run.h"

namespace tutti::emulated {

using namespace kernels::gpu;

void run_launch(int gpu, uint32_t blocks, const Argument& argument) {
  const uint32_t resident = argument.kernel == Kernel::local ? 1 : blocks;
  if (blocks == 0) fault("a launch without blocks");
  if (resident > multiprocessors) fault("more blocks than can be resident", nullptr, blocks);
  run_side_by_side(resident, [&](uint32_t first) {
    for (uint32_t index = first; index < blocks; index += resident) {
      alignas(Room) std::byte room[sizeof(Room)];
      std::memset(room, garbage, sizeof room);
      run_block(gpu, index, blocks,
                [&](const Block& block) { run_kernel(block, *reinterpret_cast<Room*>(room), argument); });
    }
  });
}

}  // namespace tutti::emulated
