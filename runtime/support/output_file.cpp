#include "support/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <optional>

#include "support/descriptor.h"
#include "support/quiet_writes.h"
#include "support/secret.h"

namespace tutti {
namespace {

std::error_code last_problem() { return {errno, std::generic_category()}; }

std::error_code write_whole(const Descriptor& file, std::string_view text) {
  if (!file) return last_problem();
  const QuietWrites quiet;
  while (!text.empty()) {
    const ssize_t written = write(file.get(), text.data(), text.size());
    if (written < 0 && errno != EINTR) return last_problem();
    if (written > 0) text.remove_prefix(static_cast<size_t>(written));
  }
  // A network file system tells of a full disk when any descriptor of the file is closed.
  const int copy = fcntl(file.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  return copy >= 0 && close(copy) != 0 ? last_problem() : std::error_code();
}

// Without a mode the umask decides. Without a text the draft is only made and removed.
std::error_code write_through_draft(const std::string& path, std::optional<std::string_view> text,
                                    std::optional<mode_t> mode) {
  // Not std::filesystem::path, whose appending corrupts the heap in libstdc++ where an allocation fails.
  const std::string draft =
      fmt::format("{}.tutti-draft-{:016x}", path.substr(0, path.rfind('/') + 1), random_value<uint64_t>());
  const Descriptor file = open_descriptor(
      [&] { return open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode.value_or(0666)); });
  if (!file) return last_problem();
  if (mode) fchmod(file.get(), *mode);
  std::error_code problem = write_whole(file, text.value_or(""));
  if (text && !problem && rename(draft.c_str(), path.c_str()) != 0) problem = last_problem();
  if (!text || problem) unlink(draft.c_str());
  return problem;
}

std::error_code write_chosen_path(const std::string& path, std::optional<std::string_view> text) {
  struct stat earlier {};
  if (stat(path.c_str(), &earlier) != 0) return write_through_draft(path, text, std::nullopt);
  if (S_ISDIR(earlier.st_mode)) return std::make_error_code(std::errc::is_a_directory);
  if (access(path.c_str(), W_OK) != 0) return last_problem();
  if (!S_ISREG(earlier.st_mode)) {
    if (!text) return {};
    return write_whole(open_descriptor([&] { return open(path.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC); }), *text);
  }
  std::error_code problem;
  const std::string target = std::filesystem::canonical(path, problem);
  return problem ? problem : write_through_draft(target, text, earlier.st_mode & 0777);
}

}  // namespace

std::error_code replace_file(const std::string& path, std::string_view text) { return write_chosen_path(path, text); }

std::error_code try_replacing_file(const std::string& path) { return write_chosen_path(path, std::nullopt); }

std::error_code replace_private_file(const std::string& path, std::string_view text) {
  return write_through_draft(path, text, 0600);
}

// Not fs::create_directories, which corrupts the heap in libstdc++ where an allocation fails.
int make_folders(const std::string& path) {
  int problem = 0;
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    if (mkdir(path.substr(0, end).c_str(), 0777) != 0 && errno != EEXIST && problem == 0) problem = errno;
  }
  return problem;
}

}  // namespace tutti
