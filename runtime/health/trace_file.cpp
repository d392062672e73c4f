#include "health/trace_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "support/quiet_writes.h"

namespace tutti {
namespace {

constexpr std::string_view empty_trace = "[\n]\n";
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
      [&] { return open(target.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600); });
  struct stat facts {};
  if (!file_ || fstat(file_.get(), &facts) != 0) refuse_trace_file(path, describe_errno(errno));
  // A child would keep the lock of a rank that died with it.
  hide_from_children(file_.get());
  if (S_ISCHR(facts.st_mode)) return;
  if (!S_ISREG(facts.st_mode)) refuse_trace_file(path, "it is no regular file. Name another one");
  if (facts.st_uid != geteuid()) refuse_trace_file(path, "it is another user's file. Name another one");
  if (facts.st_nlink > 1) refuse_trace_file(path, "the file has a second name. Remove it, or name another one");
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

bool TraceFile::is_empty() const { return lseek(file_.get(), 0, SEEK_END) == 0; }

int TraceFile::start_over() noexcept {
  const QuietWrites quiet;
  // In this order, so that an earlier trace stays where nothing can be written.
  if (const int problem = write_at(0, empty_trace)) return problem;
  return ftruncate(file_.get(), empty_trace.size()) == 0 || errno == EINVAL ? 0 : errno;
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

int TraceFile::add(std::string_view items, Duration patience, Duration limit) noexcept {
  // After the program has closed the file, its number may be that of shared memory or a socket.
  if ((fcntl(file_.get(), F_GETFL) & O_ACCMODE) != O_WRONLY) return EBADF;
  if (!lock(patience, limit)) return EWOULDBLOCK;
  const QuietWrites quiet;
  const off_t end = lseek(file_.get(), 0, SEEK_END);
  const off_t start = std::max<off_t>(end - std::ssize(ending), 0);
  const int problem = write_at(start, items.substr(end <= std::ssize(empty_trace) ? 1 : 0));
  if (problem != 0 && ftruncate(file_.get(), end) == 0) write_at(start, ending);
  flock(file_.get(), LOCK_UN);
  return problem;
}

}  // namespace tutti
