#include "health/trace_file.h"

#include <fcntl.h>
#include <sys/file.h>

#include <array>
#include <filesystem>
#include <thread>

#include "support/quiet_writes.h"

namespace tutti {
namespace {

// Perfetto knows the format only by a first item. All ranks write the same one, so they need not take turns.
constexpr std::string_view first_line = R"([{"args":{},"name":"tutti","ph":"M","pid":0})"
                                        "\n";
constexpr int most_links_followed = 8;

[[noreturn]] void refuse_trace_file(const std::string& path, std::string_view cause) {
  fail(TUTTI_ERROR_SETTING, "Cannot open {}, which TUTTI_TRACE_FILE names: {}.", path, cause);
}

// In a shared folder another user could aim a link at one of this user's files.
std::string follow_own_links(const std::string& path) {
  std::string target = path;
  struct stat link {};
  for (int count = 0; count < most_links_followed && lstat(target.c_str(), &link) == 0 && S_ISLNK(link.st_mode);
       ++count) {
    if (link.st_uid != geteuid() && link.st_uid != 0)
      refuse_trace_file(path, "it is another user's link. Name another file");
    const std::string next = std::filesystem::read_symlink(target);
    target.replace(next.starts_with('/') ? 0 : target.rfind('/') + 1, std::string::npos, next);
  }
  return target;
}

}  // namespace

TraceFile::TraceFile(const std::string& path) {
  const std::string target = follow_own_links(path);
  file_ = open_descriptor(
      [&] { return open(target.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600); });
  if (!file_ || fstat(file_.get(), &facts_) != 0) refuse_trace_file(path, describe_errno(errno));
  // A child would keep the lock of a rank that died with it.
  hide_from_children(file_.get());
  if (S_ISCHR(facts_.st_mode)) return;
  if (!S_ISREG(facts_.st_mode)) refuse_trace_file(path, "it is no regular file. Name another one");
  if (facts_.st_uid != geteuid()) refuse_trace_file(path, "it is another user's file. Name another one");
  if (facts_.st_nlink > 1) refuse_trace_file(path, "the file has a second name. Remove it, or name another one");
  fchmod(file_.get(), 0600);
}

int TraceFile::write_at(off_t start, std::string_view text) noexcept {
  while (!text.empty()) {
    const ssize_t written = pwrite(file_.get(), text.data(), text.size(), start);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return written < 0 ? errno : ENOSPC;
    start += written;
    text.remove_prefix(static_cast<size_t>(written));
  }
  return 0;
}

int TraceFile::write_at(off_t start, Ending ending) noexcept {
  const char byte = static_cast<char>(ending);
  return write_at(start, {&byte, 1});
}

// A device cannot be cut.
int TraceFile::cut_at(off_t end) noexcept { return ftruncate(file_.get(), end) == 0 || errno == EINVAL ? 0 : errno; }

bool TraceFile::is_empty() const { return lseek(file_.get(), 0, SEEK_END) == 0; }

int TraceFile::start_over() noexcept {
  const QuietWrites quiet;
  // In this order, so that an earlier trace stays where nothing can be written.
  if (const int problem = write_at(0, first_line)) return problem;
  if (const int problem = cut_at(first_line.size())) return problem;
  return write_at(first_line.size(), Ending::open);
}

// Never blocks in the kernel, since the holder may have been stopped. Some file systems have no locks.
bool TraceFile::lock(Duration patience, Duration limit) noexcept {
  Stopwatch in_all, unchanged;
  for (off_t last_end = -1; flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;) {
    if (const off_t end = lseek(file_.get(), 0, SEEK_END); std::exchange(last_end, end) != end) unchanged.reset();
    if (unchanged.lap() >= patience || in_all.lap() >= limit) return false;
    std::this_thread::sleep_for(1ms + in_all.lap() / 16);
  }
  return true;
}

// Where it starts, or -1 with errno.
off_t TraceFile::find_last_line(off_t end) const noexcept {
  std::array<char, 512> block{};
  while (end > 0) {
    const off_t start = std::max<off_t>(end - std::ssize(block), 0);
    const ssize_t count = pread(file_.get(), block.data(), static_cast<size_t>(end - start), start);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return -1;
    const size_t newline = std::string_view(block.data(), static_cast<size_t>(count)).rfind('\n');
    if (newline != std::string_view::npos) return start + static_cast<off_t>(newline) + 1;
    end = start;
  }
  return 0;
}

// Perfetto opens what each step leaves, and any part of a step.
int TraceFile::add_locked(std::string_view lines, Ending ending) noexcept {
  const off_t end = lseek(file_.get(), 0, SEEK_END);
  off_t last_line = find_last_line(end);
  if (last_line < 0) return errno;
  if (const int problem = end > last_line + 1 ? cut_at(last_line + 1) : 0) return problem;
  // Somebody has emptied the file.
  if (last_line == 0) {
    if (const int problem = write_at(0, first_line)) return problem;
    last_line = first_line.size();
  }
  if (lines.empty()) return write_at(last_line, ending);
  if (const int problem = write_at(last_line, Ending::open)) return problem;
  int problem = write_at(last_line + 1, lines);
  if (problem == 0) problem = write_at(last_line + 1 + std::ssize(lines), ending);
  if (problem != 0 && cut_at(last_line + 1) == 0) write_at(last_line, Ending::closed);
  return problem;
}

int TraceFile::add(std::string_view lines, Ending ending, Duration patience, Duration limit) noexcept {
  // After the program has closed the file, its number may be that of shared memory or a socket.
  struct stat facts {};
  if (fstat(file_.get(), &facts) != 0 || facts.st_dev != facts_.st_dev || facts.st_ino != facts_.st_ino) return EBADF;
  if (!lock(patience, limit)) return EWOULDBLOCK;
  const QuietWrites quiet;
  const int problem = add_locked(lines, ending);
  flock(file_.get(), LOCK_UN);
  return problem;
}

}  // namespace tutti
