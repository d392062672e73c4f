// The bytes behind a device allocation, as one process maps them.
//
// Those that can be shared lie in one file for each process, so that an allocation holds no descriptor. They last until
// no process maps them.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <memory>

namespace tutti::emulated {

class Pages {
 public:
  struct Place {
    pid_t pid = 0;
    int file = -1;
    ino_t inode = 0;
    off_t offset = 0;
    size_t bytes = 0;
  };

  // They start as zeros.
  static std::shared_ptr<Pages> make_private(size_t bytes);
  static std::shared_ptr<Pages> make_sharable(size_t bytes);
  // A new descriptor that stands for these pages alone, or -1 where their owner has gone.
  static int open_descriptor(const Place& place);
  static bool is_descriptor_of(const Place& place, int descriptor);
  // In the owner's process it gives the owner's object while there is one, so that ThreadSanitizer sees one address.
  static std::shared_ptr<Pages> open(const Place& place, int descriptor);

  Pages(const Place& place, int descriptor);
  ~Pages();
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  std::byte* data() const;
  const Place& place() const { return place_; }

  // For memory that must outlast its attachments. Those of a process that has died do not count.
  void note_attachment(bool begins);
  bool is_attached() const;
  void note_freed();
  bool is_freed() const;

 private:
  struct Header;

  Place place_;
  Header* header_;
};

}  // namespace tutti::emulated
