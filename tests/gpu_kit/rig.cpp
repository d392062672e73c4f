#include "gpu_kit/rig.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <thread>

namespace tutti::gpu_kit {
namespace {

constexpr Effort full_effort{.largest_bytes = size_t{256} << 20, .rounds = 15, .most_calls = 200};
constexpr Effort token_effort{.largest_bytes = size_t{64} << 10, .rounds = 1, .most_calls = 2};

std::string library_folder() {
  std::string program(4096, '\0');
  program.resize(std::max<ssize_t>(readlink("/proc/self/exe", program.data(), program.size()), 0));
  return program.substr(0, program.rfind('/')) + "/../lib";
}

const void* load(const std::string& file, const char* symbol) {
  void* library = dlopen((library_folder() + "/" + file).c_str(), RTLD_NOW);
  const void* found = library == nullptr ? nullptr : dlsym(library, symbol);
  if (found == nullptr) give_up(dlerror());
  return found;
}

// It spins, since the time that a sleeping thread takes to wake would count as part of a batch.
class Meeting {
 public:
  explicit Meeting(int size) : size_(size) {}

  void meet() {
    // The increment releases this thread's work to the others' acquire.
    const uint64_t everyone = (arrivals_.fetch_add(1, std::memory_order_acq_rel) / size_ + 1) * size_;
    while (arrivals_.load(std::memory_order_acquire) < everyone) std::this_thread::yield();
  }

 private:
  const uint64_t size_;
  std::atomic<uint64_t> arrivals_ = 0;
};

void join_job(const std::string& job, int rank, int size, bool are_apart) {
  const std::string host = "TUTTI_HOST_ID=" + std::to_string(are_apart ? rank : 0);
  const char* settings[] = {host.c_str(), "TUTTI_NET_PLUGIN=socket", "TUTTI_SOCKET_IFNAME=lo", "TUTTI_TIMEOUT=20",
                            nullptr};
  const tutti_config_t config{sizeof config, TUTTI_BOOTSTRAP_THREADS, job.c_str(), rank, size, settings};
  must(tutti_init(&config));
}

}  // namespace

void give_up(const std::string& reason) {
  std::printf("FAILED: %s\n", reason.c_str());
  std::fflush(stdout);
  std::_Exit(1);  // Other ranks may be waiting for this one.
}

void must(tutti_result_t result) {
  if (result != TUTTI_SUCCESS) give_up(tutti_last_error());
}

void must(const char* problem) {
  if (problem != nullptr) give_up(problem);
}

int Effort::calls_for(size_t bytes) const {
  return static_cast<int>(std::min<size_t>(most_calls, std::max<size_t>(4 * largest_bytes / bytes, 8)));
}

Rig::Rig(std::string backend_name) : backend(std::move(backend_name)) {
  const bool is_emulated = backend == "emulated";
  effort = is_emulated ? token_effort : full_effort;
  const std::string module_file = (is_emulated ? "tutti-test" : "tutti") + ("/libtutti-device-" + backend + ".so");
  const std::string driver_file = is_emulated ? module_file : "tutti-test/libtutti-test-driver-" + backend + ".so";
  if (is_emulated) setenv("TUTTI_PLUGIN_PATH", (library_folder() + "/tutti-test").c_str(), 1);
  module = static_cast<const device::ModuleTable*>(load(module_file, device::module_symbol));
  driver = static_cast<const test::TestDriver*>(load(driver_file, "tutti_test_driver"));
  must(module->open(&gpu));
  must(module->load_kernels(gpu));
}

Buffer plain_buffer(const Rig& rig, size_t bytes) {
  return {static_cast<std::byte*>(rig.driver->allocate(bytes)), rig.driver->release};
}

Buffer tutti_buffer(const Rig& rig, size_t bytes) {
  void* memory = nullptr;
  must(tutti_device_alloc(rig.backend.c_str(), &memory, bytes));
  return {static_cast<std::byte*>(memory), [](void* own) { must(tutti_mem_free(own)); }};
}

void run_ranks(const Rig& rig, int size, bool are_apart, const std::function<void(const Rank&)>& body) {
  static int jobs = 0;
  const std::string job = "gpu_bench " + std::to_string(++jobs);
  Meeting meeting(size);
  const auto run_rank = [&](int rank) {
    join_job(job, rank, size, are_apart);
    Rank own{{rig, rig.driver->create_stream(), [&] { meeting.meet(); }}, rank, size, tutti_world(), nullptr};
    must(tutti_stream_wrap(rig.backend.c_str(), own.native, &own.stream));
    must(tutti_group_prepare(own.world, own.stream));
    own.meet();
    body(own);
    own.meet();
    must(tutti_stream_destroy(own.stream));
    must(tutti_finalize());
    rig.driver->destroy_stream(own.native);
  };
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < size; ++rank) threads.emplace_back(run_rank, rank);
}

}  // namespace tutti::gpu_kit
