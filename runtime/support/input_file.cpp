#include "support/input_file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>

#include "support/descriptor.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr std::chrono::seconds pipe_time(10);
constexpr int first_writer_milliseconds = 500;

[[noreturn]] void refuse_input(const std::string& path, std::string_view what, std::string_view cause) {
  fail(TUTTI_ERROR_SETTING, "Cannot read {} {}: {}.", what, printable(path), cause);
}

std::string larger_than(size_t bytes) {
  const std::string limit =
      bytes % (1 << 20) == 0 ? fmt::format("{} MiB", bytes >> 20) : fmt::format("{} bytes", bytes);
  return fmt::format("it is larger than the limit of {}", limit);
}

}  // namespace

std::string read_input_bytes(const std::string& path, std::string_view what, size_t limit_bytes) {
  const Descriptor file =
      open_descriptor([&] { return open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC); });
  struct stat facts {};
  if (!file || fstat(file.get(), &facts) != 0) refuse_input(path, what, describe_errno(errno));
  const size_t stated_bytes = S_ISREG(facts.st_mode) ? static_cast<size_t>(facts.st_size) : 0;
  if (stated_bytes > limit_bytes) refuse_input(path, what, larger_than(limit_bytes));

  pollfd event{.fd = file.get(), .events = POLLIN, .revents = 0};
  // A named pipe reads as empty until its writer has opened it.
  if (S_ISFIFO(facts.st_mode)) poll(&event, 1, first_writer_milliseconds);
  const auto deadline = std::chrono::steady_clock::now() + pipe_time;
  std::string bytes(stated_bytes + 1, '\0');
  for (size_t filled = 0; filled <= limit_bytes;) {
    if (filled == bytes.size()) bytes.resize(std::min(2 * filled + 4096, limit_bytes + 1));
    const ssize_t count = read(file.get(), &bytes[filled], bytes.size() - filled);
    if (count == 0) {
      bytes.resize(filled);
      return bytes;
    }
    if (count > 0) {
      filled += static_cast<size_t>(count);
    } else if (errno != EAGAIN && errno != EINTR) {
      refuse_input(path, what, describe_errno(errno));
    } else if (std::chrono::steady_clock::now() > deadline) {
      refuse_input(path, what, fmt::format("it has not ended after {} s. Save it as a file first", pipe_time.count()));
    } else {
      poll(&event, 1, 100);
    }
  }
  refuse_input(path, what, larger_than(limit_bytes));
}

std::string read_input_file(const std::string& path, std::string_view what, size_t limit_bytes) {
  std::string text = read_input_bytes(path, what, limit_bytes);
  if (text.find('\0') != std::string::npos)
    refuse_input(path, what, "it is UTF-16, or no text at all. Save it as UTF-8");
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  return text;
}

}  // namespace tutti
