#include "library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <mutex>

namespace tutti::ucx {

Library ucp;

namespace {

// Gives a variable that the user has not set a value for a while. Child processes do not inherit it afterwards.
class TemporaryDefault {
 public:
  TemporaryDefault(const char* name, const char* value) : name_(std::getenv(name) ? nullptr : name) {
    if (name_) setenv(name_, value, 0);
  }
  TemporaryDefault(const TemporaryDefault&) = delete;
  ~TemporaryDefault() {
    if (name_) unsetenv(name_);
  }

 private:
  const char* name_;
};

void* open_without_signal_handlers() {
  constexpr char library_name[] = "libucp.so.0";
  if (void* loaded = dlopen(library_name, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  // libucs reads these once, in its constructor.
  const TemporaryDefault no_error_signals("UCX_HANDLE_ERRORS", "none"), no_debug_signal("UCX_DEBUG_SIGNO", "0");
  if (void* loaded = dlopen(library_name, RTLD_NOW | RTLD_NODELETE)) return loaded;
  throw Failure(std::string("cannot load UCX: ") + dlerror() + ". Install it, or add its folder to LD_LIBRARY_PATH");
}

template <typename Function>
void find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (!function) throw Failure(std::string("this UCX lacks ") + name + ". Install UCX 1.13 or later");
}

}  // namespace

void load_library() {
  static std::mutex mutex;
  static bool is_loaded = false;
  const std::lock_guard lock(mutex);
  if (is_loaded) return;
  void* library = open_without_signal_handlers();
#define TUTTI_UCP_FIND(name) find(library, "ucp_" #name, ucp.name);
  TUTTI_UCP_FUNCTIONS(TUTTI_UCP_FIND)
#undef TUTTI_UCP_FIND
  find(library, "ucs_status_string", ucp.status_string);
  unsigned major = 0, minor = 0, release = 0;
  ucp.get_version(&major, &minor, &release);
  if (major == 1 && minor < 13) {
    throw Failure(std::string("UCX ") + ucp.get_version_string() + " is too old. Install UCX 1.13 or later");
  }
  is_loaded = true;
}

void require(ucs_status_t status, const std::string& action, const char* remedy) {
  if (status != UCS_OK) throw Failure("UCX cannot " + action + ": " + ucp.status_string(status) + remedy);
}

}  // namespace tutti::ucx
