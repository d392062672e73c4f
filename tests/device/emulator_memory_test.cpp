// How long the emulated device's memory lasts, and who can reach it.
#include <sys/wait.h>

#include <filesystem>

#include "emulated_block.h"
#include "emulator_test.h"

namespace tutti::test {
namespace {

using EmulatedMemory = EmulatorTest;

struct Offer {
  explicit Offer(int ordinal) : gpu(open_gpu(ordinal)) {
    table.allocate(gpu, sizeof(uint64_t), false, &memory);
    EXPECT_EQ(table.share(gpu, table.locate(gpu, memory), &share, &descriptor), nullptr);
  }
  ~Offer() {
    if (descriptor >= 0) close(descriptor);
  }
  Offer(const Offer&) = delete;
  Offer& operator=(const Offer&) = delete;

  void* attach(const device::Gpu& to) const {
    void* view = nullptr;
    return table.attach(to, share, descriptor, &view) == nullptr ? view : nullptr;
  }

  device::Gpu gpu;
  void* memory = nullptr;
  device::Share share{};
  int descriptor = -1;
};

void put(const device::Gpu& gpu, void* word, uint64_t value) { table.transfer(gpu, word, &value, sizeof value); }
uint64_t get(const device::Gpu& gpu, const void* word) {
  uint64_t value = 1;
  table.transfer(gpu, &value, word, sizeof value);
  return value;
}

TEST_F(EmulatedMemory, VirtualMemoryLastsUntilItsLastMappingEnds) {
  const size_t before = probe.allocated_bytes();
  const Offer offer(0);
  EXPECT_EQ(probe.allocated_bytes(), before + sizeof(uint64_t));
  const device::Gpu peer = open_gpu(1);
  void* view = offer.attach(peer);
  put(offer.gpu, offer.memory, 7);
  table.release(offer.gpu, offer.memory);
  EXPECT_EQ(probe.allocated_bytes(), before);
  EXPECT_EQ(get(peer, view), 7U);
  table.detach(peer, offer.share, view);
}

TEST_F(EmulatedMemory, AnotherProcessSeesTheSameBytes) {
  for (const int ordinal : {0, gpu_like_old_hip}) {
    const Offer offer(ordinal);
    const pid_t child = fork();
    if (child == 0) {
      put(offer.gpu, offer.attach(offer.gpu), 7);
      _exit(0);
    }
    waitpid(child, nullptr, 0);
    EXPECT_EQ(get(offer.gpu, offer.memory), 7U);
    // The attachment has ended with its process.
    table.release(offer.gpu, offer.memory);
  }
}

TEST_F(EmulatedMemory, OtherMemoryMustOutlastItsAttachments) {
  const Offer offer(gpu_like_old_hip);
  EXPECT_EQ(offer.descriptor, -1);
  void* view = offer.attach(offer.gpu);
  EXPECT_DEATH(table.release(offer.gpu, offer.memory), "still attached");
  table.detach(offer.gpu, offer.share, view);
  table.release(offer.gpu, offer.memory);
  EXPECT_EQ(offer.attach(offer.gpu), nullptr);
}

TEST_F(EmulatedMemory, AKernelFaultsOnMemoryThatWasUnmappedWhileItRan) {
  const Offer offer(0);
  void* view = offer.attach(offer.gpu);
  const auto body = [&](const emulated::Block& block) {
    block.reach(view, 1);
    block.any(false);
    if (block.lane() == 0) table.detach(offer.gpu, offer.share, view);
    block.any(false);
    block.reach(view, 1);
  };
  EXPECT_DEATH(emulated::run_block(0, 0, 1, body), "illegal address");
}

TEST_F(EmulatedMemory, AnApplicationSharesOnlyVirtualMemoryAndHoldsNoDescriptors) {
  const device::Gpu gpu = open_gpu(0);
  const auto descriptors = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); };
  driver.release(driver.allocate_virtual(1));
  const auto before = descriptors();
  void *plain = driver.allocate(1), *mapped = driver.allocate_virtual(1);
  EXPECT_EQ(descriptors(), before);
  device::Share share{};
  int descriptor = -1;
  EXPECT_NE(table.share(gpu, table.locate(gpu, plain), &share, &descriptor), nullptr);
  EXPECT_EQ(table.share(gpu, table.locate(gpu, mapped), &share, &descriptor), nullptr);
  close(descriptor);
  driver.release(plain);
  driver.release(mapped);
}

TEST_F(EmulatedMemory, ABrokenLinkLosesWritesAndAMissingOneRefuses) {
  const Offer offer(0);
  EXPECT_EQ(offer.attach(open_gpu(gpu_without_links)), nullptr);
  const device::Gpu peer = open_gpu(gpu_with_broken_links);
  void* view = offer.attach(peer);
  put(offer.gpu, offer.memory, 7);
  put(peer, view, 8);
  emulated::run_block(peer.ordinal, 0, 1, [&](const emulated::Block& block) {
    kernels::gpu::write_word(*block.reach(static_cast<uint64_t*>(view), sizeof(uint64_t)), 9);
  });
  EXPECT_EQ(get(peer, view), 0U);
  EXPECT_EQ(get(offer.gpu, offer.memory), 7U);
}

}  // namespace
}  // namespace tutti::test
