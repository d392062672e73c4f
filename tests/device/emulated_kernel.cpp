#include "emulated_kernel.h"

#include <condition_variable>
#include <cstring>
#include <mutex>

#include "emulated_block.h"
#include "emulated_grid.h"
#include "gpu/run.h"

namespace tutti::emulated {
namespace {

using namespace kernels::gpu;

// Holds one of a GPU's multiprocessors. Blocks take them one by one, so a launch may be resident in part.
class Residence {
 public:
  explicit Residence(int gpu) : pool_(pool_of(gpu)) {
    std::unique_lock lock(pool_.mutex);
    pool_.has_room.wait(lock, [&] { return pool_.taken < multiprocessors; });
    ++pool_.taken;
  }
  ~Residence() {
    const std::lock_guard lock(pool_.mutex);
    --pool_.taken;
    pool_.has_room.notify_one();
  }
  Residence(const Residence&) = delete;
  Residence& operator=(const Residence&) = delete;

 private:
  struct Pool {
    std::mutex mutex;
    std::condition_variable has_room;
    uint32_t taken = 0;
  };
  static Pool& pool_of(int gpu) {
    static auto* const pools = new Pool[test::emulated_gpus];
    return pools[gpu];
  }

  Pool& pool_;
};

}  // namespace

void run_launch(int gpu, uint32_t blocks, const Argument& argument) {
  const uint32_t resident = argument.kernel == Kernel::local ? 1 : blocks;
  if (blocks == 0) fault("a launch without blocks");
  if (resident > multiprocessors) fault("more blocks than can be resident", nullptr, blocks);
  run_side_by_side(resident, [&](uint32_t first) {
    const Residence residence(gpu);
    for (uint32_t index = first; index < blocks; index += resident) {
      alignas(Room) std::byte room[sizeof(Room)];
      std::memset(room, garbage, sizeof room);
      run_block(gpu, index, blocks,
                [&](const Block& block) { run_kernel(block, *reinterpret_cast<Room*>(room), argument); });
    }
  });
}

}  // namespace tutti::emulated
