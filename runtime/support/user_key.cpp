#include "support/user_key.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "support/descriptor.h"
#include "support/environment.h"
#include "support/input_file.h"
#include "support/quiet_writes.h"
#include "support/secret.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr size_t most_key_bytes = 4096;
constexpr size_t least_key_bytes = 16;

std::string user_key_folder() { return variable("HOME") + "/.tutti"; }
std::string user_key_path() { return user_key_folder() + "/key"; }

[[noreturn]] void fail_to_make_key(std::string_view cause) {
  fail(TUTTI_ERROR_SETTING,
       "TUTTI_SECRET is unset on {}, and the key file ~/.tutti/key cannot be made in its place: {}. Give every "
       "process of the job the same TUTTI_SECRET, such as the output of `openssl rand -hex 16`.",
       host_name(), cause);
}

// The file gets its name only when it is whole, and link(2) lets just one process give it, on NFS too.
void make_user_key() {
  const std::string text = to_hex(random_value<Secret>()) + '\n';
  const std::string path = user_key_path();
  const std::string draft = fmt::format("{}.{:016x}", path, random_value<uint64_t>());
  if (mkdir(user_key_folder().c_str(), 0700) != 0 && errno != EEXIST) fail_to_make_key(describe_errno(errno));
  const Descriptor file =
      open_descriptor([&] { return open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600); });
  if (!file) fail_to_make_key(describe_errno(errno));
  const QuietWrites quiet;
  errno = ENOSPC;  // A short write sets none.
  const bool is_made = write(file.get(), text.data(), text.size()) == std::ssize(text) && fsync(file.get()) == 0 &&
                       (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int problem = errno;
  unlink(draft.c_str());
  if (!is_made) fail_to_make_key(describe_errno(problem));
}

void check_privacy_of_key(const std::string& path) {
  struct stat facts {};
  if (stat(path.c_str(), &facts) != 0) fail_to_make_key(describe_errno(errno));
  const char* flaw = !S_ISREG(facts.st_mode)      ? "is no plain file"
                     : facts.st_uid != geteuid()  ? "belongs to another user"
                     : (facts.st_mode & 077) != 0 ? "is open to other users, and needs mode 0600"
                                                  : nullptr;
  if (flaw == nullptr) return;
  fail(TUTTI_ERROR_SETTING, "The key file {} on {} {}. Delete it, so that a new one is made, or set TUTTI_SECRET.",
       printable(path), host_name(), flaw);
}

}  // namespace

bool has_user_key() { return variable("HOME").starts_with('/') && access(user_key_path().c_str(), F_OK) == 0; }

std::string user_key() {
  if (!variable("HOME").starts_with('/')) fail_to_make_key("HOME is unset, or no absolute path");
  if (!has_user_key()) make_user_key();
  const std::string path = user_key_path();
  check_privacy_of_key(path);
  std::string key(trim(read_input_file(path, "the key file", most_key_bytes)));
  if (key.size() < least_key_bytes) {
    fail(TUTTI_ERROR_SETTING,
         "The key file {} on {} has fewer than {} characters. Delete it, so that a new one is made.", printable(path),
         host_name(), least_key_bytes);
  }
  return key;
}

}  // namespace tutti
