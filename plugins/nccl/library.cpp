#include "library.h"

#include <dlfcn.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

namespace tutti::nccl {
namespace {

thread_local const tutti_net_host_t* current_host = nullptr;
// A result code says little. The cause is in the warnings before it, mostly in the first.
thread_local char warnings[512];

// Ranks may be threads, and NCCL never initialises or finalizes a plugin from two at once.
std::mutex lifetime_mutex;

std::string name_of(abi::Result result) {
  static const char* const names[] = {"success",           "a CUDA error",        "a system error",
                                      "an internal error", "an invalid argument", "invalid usage",
                                      "a remote error",    "\"in progress\"",     "a timeout"};
  const auto index = static_cast<size_t>(result);
  return index < std::size(names) ? names[index] : "result " + std::to_string(result);
}

template <typename Older>
abi::PropertiesV9<8> widened(const Older& given) {
  abi::PropertiesV9<8> properties{.name = given.name,
                                  .pci_path = given.pci_path,
                                  .pointer_kinds = given.pointer_kinds,
                                  .megabits_per_second = given.megabits_per_second,
                                  .latency_us = given.latency_us,
                                  .device_type = given.device_type};
  if constexpr (requires { given.max_p2p_bytes; }) {
    properties.max_p2p_bytes = given.max_p2p_bytes;
    properties.max_collective_bytes = given.max_collective_bytes;
  }
  return properties;
}

}  // namespace

LogScope::LogScope(const tutti_net_host_t& host) {
  current_host = &host;
  warnings[0] = '\0';
}

LogScope::~LogScope() { current_host = nullptr; }

void log(int level, unsigned long, const char*, int, const char* format, ...) {
  if (current_host == nullptr || level == abi::log_trace) return;
  char text[sizeof warnings];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  const bool is_warning = level == abi::log_warn || level == abi::log_abort;
  if (is_warning) {
    const size_t used = std::strlen(warnings);
    std::snprintf(warnings + used, sizeof warnings - used, used == 0 ? "%s" : "; %s", text);
  }
  // Plugins also warn of a peer's orderly exit. A warning that matters becomes part of an error.
  current_host->log(current_host->user, is_warning ? TUTTI_NET_LOG_INFO : TUTTI_NET_LOG_DEBUG, text);
}

Table::Table(const std::string& path, const std::string& symbol, const char* remedy) : path_(path) {
  // Never closed: older plugins have no way to stop their threads.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) throw Failure(std::string("cannot load the NCCL plugin: ") + dlerror());
  for (version_ = abi::newest_version; version_ >= abi::oldest_version; --version_) {
    address_ = dlsym(library, (symbol + "_v" + std::to_string(version_)).c_str());
    if (address_ != nullptr) return;
  }
  throw Failure(path + " exports none of " + symbol + "_v8 to " + symbol + "_v12" + remedy);
}

void Table::read_name() {
  const char* name = as<abi::V8>().name;
  description_ =
      std::string("\"") + (name != nullptr ? name : "") + "\" (" + path_ + ", ABI v" + std::to_string(version_) + ")";
}

void Table::require(std::initializer_list<std::pair<const char*, bool>> members) const {
  for (const auto& [name, is_set] : members) {
    if (!is_set) throw Failure(description_ + " leaves `" + name + "` null in its table, and NCCL requires it");
  }
}

void Table::check(abi::Result result, const char* call) const {
  if (result == abi::success) return;
  std::string sentence = std::string(call) + " of " + description_ + " gave " + name_of(result);
  if (warnings[0] != '\0') sentence += std::string(": ") + warnings;
  warnings[0] = '\0';
  if (sentence.ends_with('.')) sentence.pop_back();
  throw Failure(sentence, result == abi::remote);
}

void Table::initialise(const std::function<abi::Result(uint64_t)>& init) {
  const std::lock_guard lock(lifetime_mutex);
  read_name();
  require({{"init", as<abi::V8>().init != nullptr}});
  call_init(init);
  read_name();
}

void Table::call_init(const std::function<abi::Result(uint64_t)>& init) const {
  warnings[0] = '\0';
  static uint64_t context_count = 0;
  if (version_ >= 11) return check(init(++context_count), "init");
  static std::map<const void*, std::optional<Failure>> outcomes;
  const auto [outcome, is_first] = outcomes.try_emplace(address_);
  try {
    if (is_first) check(init(0), "init");
  } catch (const Failure& failure) {
    outcome->second = failure;
  }
  if (outcome->second) throw Failure(*outcome->second);
}

void Table::finalize(abi::Result (*call)(abi::P), abi::P context) const noexcept {
  const std::lock_guard lock(lifetime_mutex);
  if (call != nullptr) call(context);
}

abi::PropertiesV9<8> Table::read_properties(abi::Result (*call)(int, void*), int device) const {
  const auto read = [&](auto given) {
    check(call(device, &given), "getProperties");
    return widened(given);
  };
  if (version_ == 8) return read(abi::PropertiesV8{});
  return version_ <= 11 ? read(abi::PropertiesV9<4>{}) : read(abi::PropertiesV9<8>{});
}

}  // namespace tutti::nccl
