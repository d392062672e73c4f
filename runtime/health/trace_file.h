// A JSON array in a file that is the user's alone, and to which several ranks add. One thread at a time may call.
//
// Perfetto opens an array that is cut off anywhere, but not one with text after its closing bracket. So the array stays
// open while ranks add to it, and a copy that is made meanwhile is the beginning of the later file. Each item has a
// line. The last line is one byte: the bracket, or a space that keeps room for it on a disk that fills.
#pragma once

#include <sys/stat.h>

#include <string>
#include <string_view>

#include "support/clock.h"
#include "support/descriptor.h"

namespace tutti {

class TraceFile {
 public:
  enum class Ending : char { open = ' ', closed = ']' };

  // Throws a setting error where the path cannot be opened, or leads to another user's link or file.
  explicit TraceFile(const std::string& path);

  bool is_empty() const;

  // Each of these gives 0 or an errno value, and needs no memory.

  // Only while no rank adds.
  int start_over() noexcept;
  // Each of `lines` is a comma, an item and a newline. They replace a line that a killed rank left unfinished. Where
  // they do not fit, the array is closed without them. EWOULDBLOCK where another rank keeps the lock: for `patience`
  // without writing, or for `limit` in all.
  int add(std::string_view lines, Ending ending, Duration patience, Duration limit) noexcept;

 private:
  bool lock(Duration patience, Duration limit) noexcept;
  int add_locked(std::string_view lines, Ending ending) noexcept;
  off_t find_last_line(off_t end) const noexcept;
  int write_at(off_t start, std::string_view text) noexcept;
  int write_at(off_t start, Ending ending) noexcept;
  int cut_at(off_t end) noexcept;

  Descriptor file_;
  struct stat facts_ {};  // As it was opened.
};

}  // namespace tutti
