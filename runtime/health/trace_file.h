// A JSON array in a file that is the user's alone, and to which several ranks add. It is whole after every write, also
// after one that found the disk full. One thread at a time may call.
#pragma once

#include <string>
#include <string_view>

#include "support/clock.h"
#include "support/descriptor.h"

namespace tutti {

class TraceFile {
 public:
  static constexpr std::string_view ending = "\n]\n";

  // Throws a setting error where the path cannot be opened, or leads to another user's link or file.
  explicit TraceFile(const std::string& path);

  bool is_empty() const;

  // Each of these gives 0 or an errno value, and needs no memory.

  // Only while no rank adds.
  int start_over() noexcept;
  // `items` each follow a comma, and `ending` follows them. EWOULDBLOCK where another rank keeps the lock: for
  // `patience` without writing, or for `limit` in all.
  int add(std::string_view items, Duration patience, Duration limit) noexcept;

 private:
  bool lock(Duration patience, Duration limit) noexcept;
  int write_at(off_t start, std::string_view text) noexcept;

  Descriptor file_;
};

}  // namespace tutti
