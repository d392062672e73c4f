#include "emulated_weak_memory.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>

namespace tutti::emulated {
namespace {

using kernels::gpu::emulation::Scope;
using Place = KernelView::Place;

constexpr uint32_t whole_line = 0xffff;

thread_local WeakMemory* current = nullptr;
thread_local Observer* observer = nullptr;

const bool is_strong = [] {
  const char* setting = std::getenv("TUTTI_TEST_STRONG_MEMORY");
  return setting != nullptr && std::string_view(setting) == "1";
}();

// A read that the kernel did not ask for, and that may therefore race.
__attribute__((no_sanitize("thread"))) uint64_t prefetch(const std::byte* address) {
  return *reinterpret_cast<const volatile uint64_t*>(address);
}

std::byte* bytes_at(const void* address) { return static_cast<std::byte*>(const_cast<void*>(address)); }

void copy_bytes(void* to, const void* from, size_t bytes) {
  // With a constant length it is one instruction.
  bytes == 16 ? std::memcpy(to, from, 16) : std::memcpy(to, from, bytes);
}

void copy_masked(std::byte* to, const std::byte* from, uint32_t mask) {
  if (mask == whole_line) return copy_bytes(to, from, 16);
  for (; mask != 0; mask &= mask - 1) to[std::countr_zero(mask)] = from[std::countr_zero(mask)];
}

void check_alignment(const void* address, size_t bytes) {
  if ((reinterpret_cast<size_t>(address) & (bytes - 1)) != 0) fault("misaligned address", address, bytes);
}

}  // namespace

Observer::Observer(std::function<void()> look) : look_(std::move(look)) { observer = this; }
Observer::~Observer() { observer = nullptr; }

void Observer::call() {
  if (observer == nullptr) return;
  WeakMemory* const memory = std::exchange(current, nullptr);
  observer->look_();
  current = memory;
}

// ---- The block's course ----

void WeakMemory::begin_block(KernelView& view) {
  view_ = &view;
  if (!is_strong) current = this;
  refresh(Scope::system);
}

void WeakMemory::end_block() {
  leak_words(2);
  if (one_in(8)) std::this_thread::yield();
  commit_in_any_order(true);
  current = nullptr;
}

void WeakMemory::pass_barrier() {
  ++barriers_;
  leak_words(4);
}

void WeakMemory::fence(Scope scope) {
  commit_in_any_order(false);
  refresh(scope);
}

// ---- Writes ----

void WeakMemory::hold(Write& write, std::byte* address, std::vector<Write*>& listed) {
  if (write.address != address) commit(write);
  const bool is_mixed = write.mask != 0 && (write.lane != lane_ || write.barriers != barriers_);
  write.address = address;
  write.lane = is_mixed ? any_lane : lane_;
  write.barriers = barriers_;
  if (!std::exchange(write.is_listed, true)) listed.push_back(&write);
}

void WeakMemory::commit(Write& write) {
  const uint32_t mask = std::exchange(write.mask, 0);
  if (mask == 0 || view_->place_of(write.address) == Place::behind_broken_link) return;
  Copy& read = write.is_word ? words_.read_for(write.address) : data_.read_for(write.address);
  if (read.address == write.address) copy_masked(read.bytes(), write.bytes(), mask);
  if (write.is_word) {
    // It releases, and a read acquires, since ThreadSanitizer does not follow fences.
    __atomic_store_n(reinterpret_cast<uint64_t*>(write.address), write.words[0], __ATOMIC_RELEASE);
  } else {
    copy_masked(write.address, write.bytes(), mask);
  }
  Observer::call();
}

void WeakMemory::leak_words(uint32_t odds) {
  std::ranges::shuffle(words_.listed, random_);
  std::erase_if(words_.listed, [&](Write* write) {
    if (one_in(odds)) commit(*write);
    return !(write->is_listed = write->mask != 0);
  });
}

void WeakMemory::commit_in_any_order(bool of_all_lanes) {
  due_.clear();
  for (std::vector<Write*>* listed : {&words_.listed, &data_.listed}) {
    std::erase_if(*listed, [&](Write* write) {
      const bool is_due =
          of_all_lanes || write->lane == lane_ || write->lane == any_lane || write->barriers != barriers_;
      if (is_due) due_.push_back(write);
      return !(write->is_listed = !is_due);
    });
  }
  std::ranges::shuffle(due_, random_);
  for (Write* write : due_) commit(*write);
}

void WeakMemory::store(void* to, const void* value, size_t bytes) {
  if (view_->place_of(to) == Place::within_block) return copy_bytes(to, value, bytes);
  const size_t offset = reinterpret_cast<size_t>(to) % line_bytes;
  Write& write = data_.write_for(to);
  hold(write, bytes_at(to) - offset, data_.listed);
  copy_bytes(write.bytes() + offset, value, bytes);
  write.mask |= ((1U << bytes) - 1) << offset;
}

void WeakMemory::write_word(uint64_t& word, uint64_t value) {
  Observer::call();
  if (view_->place_of(&word) == Place::within_block) fault("a signal in a block's own memory", &word, sizeof word);
  Write& write = words_.write_for(&word);
  hold(write, bytes_at(&word), words_.listed);
  write.words[0] = value;
  write.mask = (1U << sizeof word) - 1;
  write.is_word = true;
  if (one_in(2)) commit(write);
}

void WeakMemory::settle(uint64_t& word) {
  Observer::call();
  view_->place_of(&word);
  if (Write& write = words_.write_for(&word); write.address == bytes_at(&word)) commit(write);
  if (Copy& read = words_.read_for(&word); read.address == bytes_at(&word)) read.address = nullptr;
}

// ---- Reads ----

// Reading ahead, and not just forgetting, keeps an earlier fence from standing in for a missing one.
void WeakMemory::refresh(Scope scope) {
  while_nothing_is_unmapped([&](uint64_t unmappings) {
    if (std::exchange(unmappings_, unmappings) != unmappings) {
      words_.reads = {};
      data_.reads = {};
    }
    for (Copy& read : words_.reads) {
      if (read.address != nullptr) read.words[0] = prefetch(read.address);
    }
    if (scope != Scope::system) return;
    // Some make room. The rest stay, or a long slice would push out all that the next use of its slot could find.
    for (size_t i = random_() / 16 % 16; i < data_.reads.size(); i += 16) data_.reads[i].address = nullptr;
    for (Copy& read : data_.reads) {
      if (read.address != nullptr) read.words = {prefetch(read.address), prefetch(read.address + sizeof(uint64_t))};
    }
  });
}

void WeakMemory::load(void* value, const void* from, size_t bytes) {
  const Place place = view_->place_of(from);
  // Always, for the sanitizers.
  copy_bytes(value, from, bytes);
  if (place == Place::within_block) return;
  const size_t offset = reinterpret_cast<size_t>(from) % line_bytes;
  std::byte* const line = bytes_at(from) - offset;
  Copy& read = data_.read_for(line);
  if (read.address == nullptr) read = {line, {prefetch(line), prefetch(line + sizeof(uint64_t))}};
  if (read.address == line) copy_bytes(value, read.bytes() + offset, bytes);
  if (Write& write = data_.write_for(line); write.address == line)
    copy_masked(bytes_at(value), write.bytes() + offset, write.mask >> offset & ((1U << bytes) - 1));
}

uint64_t WeakMemory::read_word(const uint64_t& word) {
  Observer::call();
  if (view_->place_of(&word) == Place::within_block) fault("a signal in a block's own memory", &word, sizeof word);
  if (const Write& write = words_.write_for(&word); write.address == bytes_at(&word) && write.mask != 0)
    return write.words[0];
  const uint64_t fresh = __atomic_load_n(&word, __ATOMIC_ACQUIRE);
  const Copy before = std::exchange(words_.read_for(&word), {bytes_at(&word), {fresh}});
  if (before.address != bytes_at(&word) || before.words[0] == fresh) return fresh;
  has_caught_up_ = true;
  return one_in(2) ? before.words[0] : fresh;
}

}  // namespace tutti::emulated

namespace tutti::kernels::gpu::emulation {

using emulated::current;

void fence(Scope scope) {
  if (current != nullptr) current->fence(scope);
}

void load(void* value, const void* from, size_t bytes) {
  emulated::check_alignment(from, bytes);
  current != nullptr ? current->load(value, from, bytes) : emulated::copy_bytes(value, from, bytes);
}

void store(void* to, const void* value, size_t bytes) {
  emulated::check_alignment(to, bytes);
  current != nullptr ? current->store(to, value, bytes) : emulated::copy_bytes(to, value, bytes);
}

uint64_t read_word(const uint64_t& word) {
  return current != nullptr ? current->read_word(word) : __atomic_load_n(&word, __ATOMIC_ACQUIRE);
}

void write_word(uint64_t& word, uint64_t value) {
  current != nullptr ? current->write_word(word, value) : __atomic_store_n(&word, value, __ATOMIC_RELEASE);
}

void settle(uint64_t& word) {
  if (current != nullptr) current->settle(word);
}

}  // namespace tutti::kernels::gpu::emulation
