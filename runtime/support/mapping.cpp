#include "support/mapping.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "support/quiet_writes.h"

namespace tutti {

size_t page_bytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

Descriptor create_memory_file(const char* label, size_t bytes) {
  Descriptor file = open_descriptor([&] { return memfd_create(label, MFD_CLOEXEC); });
  if (!file) fail_system("create shared memory");
  resize_memory_file(file, bytes);
  return file;
}

void resize_memory_file(const Descriptor& file, size_t bytes) {
  const QuietWrites quiet;
  if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) fail_system("size shared memory");
}

Mapping::Mapping(void* data, size_t bytes) : data_(static_cast<std::byte*>(data)), bytes_(bytes) {
  if (data == MAP_FAILED) {
    const int number = errno;
    fail_system(fmt::format("map {} bytes", bytes), number);
  }
}

Mapping Mapping::anonymous(size_t bytes) {
  return {mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), bytes};
}

Mapping Mapping::shared(const Descriptor& file, size_t offset, size_t bytes, Access access) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0) fail_system("inspect shared memory");
  const auto file_bytes = static_cast<size_t>(status.st_size);
  if (offset > file_bytes || bytes > file_bytes - offset) {
    fail(TUTTI_ERROR_INTERNAL, "Shared memory of {} bytes cannot hold {} bytes at {}.", file_bytes, bytes, offset);
  }
  const int protection = access == Access::read ? PROT_READ : PROT_READ | PROT_WRITE;
  return {mmap(nullptr, bytes, protection, MAP_SHARED, file.get(), static_cast<off_t>(offset)), bytes};
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, bytes_);
}

}  // namespace tutti
