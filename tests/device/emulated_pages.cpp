#include "emulated_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "emulated_fault.h"

namespace tutti::emulated {
namespace {

// A whole number of pages on any machine.
constexpr size_t header_bytes = size_t{64} << 10;

struct Store {
  std::mutex mutex;
  Pages::Place next;
  std::map<off_t, std::weak_ptr<Pages>> pages;
};
Store& store = *new Store;

ino_t inode_of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

size_t mapped_bytes(size_t bytes) { return (bytes + 2 * header_bytes - 1) / header_bytes * header_bytes; }

}  // namespace

struct Pages::Header {
  std::atomic<int> mappings;
  std::atomic<bool> is_owned;
  std::atomic<pid_t> attachers[1000];
};

Pages::Pages(const Place& place, int descriptor)
    : place_(place),
      header_(static_cast<Header*>(mmap(nullptr, mapped_bytes(place.bytes), PROT_READ | PROT_WRITE,
                                        descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED,
                                        descriptor, place.offset))) {
  if (header_ == MAP_FAILED) fault("out of memory", nullptr, place.bytes);
  ++header_->mappings;
}

Pages::~Pages() {
  if (--header_->mappings == 0 && place_.file >= 0) madvise(header_, mapped_bytes(place_.bytes), MADV_REMOVE);
  munmap(header_, mapped_bytes(place_.bytes));
}

std::byte* Pages::data() const { return reinterpret_cast<std::byte*>(header_) + header_bytes; }

std::shared_ptr<Pages> Pages::make_private(size_t bytes) { return std::make_shared<Pages>(Place{.bytes = bytes}, -1); }

std::shared_ptr<Pages> Pages::make_sharable(size_t bytes) {
  const std::lock_guard lock(store.mutex);
  if (store.next.pid != getpid()) {
    const int file = memfd_create("emulated-gpu", MFD_CLOEXEC);
    store.next = {getpid(), file, inode_of(file)};
    store.pages.clear();
  }
  Place place = store.next;
  place.bytes = bytes;
  store.next.offset += static_cast<off_t>(mapped_bytes(bytes));
  if (ftruncate(place.file, store.next.offset) != 0) fault("out of memory", nullptr, bytes);
  auto pages = std::make_shared<Pages>(place, place.file);
  pages->header_->is_owned = true;
  store.pages[place.offset] = pages;
  return pages;
}

int Pages::open_descriptor(const Place& place) {
  const std::string process = place.pid == getpid() ? "self" : std::to_string(place.pid);
  const int descriptor = ::open(("/proc/" + process + "/fd/" + std::to_string(place.file)).c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor >= 0) lseek(descriptor, place.offset, SEEK_SET);
  return descriptor;
}

bool Pages::is_descriptor_of(const Place& place, int descriptor) {
  return inode_of(descriptor) == place.inode && lseek(descriptor, 0, SEEK_CUR) == place.offset;
}

std::shared_ptr<Pages> Pages::open(const Place& place, int descriptor) {
  const std::lock_guard lock(store.mutex);
  if (place.pid == getpid()) {
    if (auto pages = store.pages[place.offset].lock()) return pages;
  }
  return std::make_shared<Pages>(place, descriptor);
}

void Pages::note_attachment(bool begins) {
  for (std::atomic<pid_t>& attacher : header_->attachers) {
    pid_t expected = begins ? 0 : getpid();
    if (attacher.compare_exchange_strong(expected, begins ? getpid() : 0)) return;
  }
  if (begins) fault("too many attachments");
}

void Pages::note_freed() { header_->is_owned = false; }
bool Pages::is_freed() const { return !header_->is_owned; }

bool Pages::is_attached() const {
  return std::ranges::any_of(header_->attachers, [](pid_t pid) {
    // A process that has ended has no program, even before it is reaped.
    return pid != 0 && access(("/proc/" + std::to_string(pid) + "/exe").c_str(), F_OK) == 0;
  });
}

}  // namespace tutti::emulated
