// Ranks that an MPI launcher started.
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "bootstrap/bootstrap.h"
#include "bootstrap/mpi_module.h"
#include "support/environment.h"
#include "support/interrupt.h"
#include "support/module.h"
#include "support/secret.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr std::string_view roll_call = "tutti: who is there?";
constexpr std::string_view present = "tutti: here";
constexpr std::string_view verdict_prefix = "init: ";
constexpr std::string_view failure_prefix = "init failed ";
constexpr Duration roll_call_time = 500ms;

bool has_variable(const char* name) { return std::getenv(name) != nullptr; }

const char* mpi_name(bool is_mpich) { return is_mpich ? "MPICH" : "Open MPI"; }
bool linked_mpi_is_mpich() { return dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world") == nullptr; }

struct Launch {
  const char* launcher = "an MPI launcher";
  int size = 1;
};

// mpirun comes first, since it may run within a step of Slurm.
Launch read_launch() {
  if (const char* size = std::getenv("OMPI_COMM_WORLD_SIZE")) return {"Open MPI's mpirun", std::atoi(size)};
  const char* slurm_size = std::getenv("SLURM_STEP_NUM_TASKS");
  if (const char* size = std::getenv("PMI_SIZE")) {
    return {slurm_size != nullptr && !has_variable("MPI_LOCALNRANKS") ? "srun" : "MPICH's mpiexec", std::atoi(size)};
  }
  return slurm_size == nullptr ? Launch{} : Launch{"srun", std::atoi(slurm_size)};
}

// An MPI that does not understand its launcher makes each process a world of its own, and says nothing.
void refuse_wrong_launcher(int world_size) {
  const Launch launch = read_launch();
  if (world_size > 1 || launch.size <= 1) return;
  // The file tells two releases of one MPI apart. That of the module may be hidden from dlsym.
  Dl_info library{};
  const bool is_known = dladdr(dlsym(RTLD_DEFAULT, "MPI_Initialized"), &library) != 0;
  fail(TUTTI_ERROR_SETTING,
       "init: {} started {} ranks, but this process uses {}, which sees a world of one rank. This is the wrong "
       "launcher: use the mpirun that came with that library, or an srun --mpi= that it supports.",
       launch.launcher, launch.size,
       is_known ? fmt::format("{}'s {}", mpi_name(linked_mpi_is_mpich()), library.dli_fname)
                : "the MPI that Tutti was built with");
}

const MpiModule& load_module(const Settings& settings) {
  const std::vector<std::string> folders = split(settings.text("TUTTI_PLUGIN_PATH"), ':');
  const bool linked = dlsym(RTLD_DEFAULT, "MPI_Initialized") != nullptr;
  // A program that has an MPI must get the module of that one. Slurm starts either kind.
  const bool is_mpich = linked ? linked_mpi_is_mpich() : has_variable("MPI_LOCALNRANKS");
  Module module = Module::find(is_mpich ? "libtutti-mpi-mpich.so" : "libtutti-mpi-openmpi.so", folders);
  if (!module.exists() && !linked && !is_mpich && !has_variable("OMPI_COMM_WORLD_SIZE")) {
    module = Module::find("libtutti-mpi-mpich.so", folders);
  }
  const void* table = module ? module.symbol("tutti_mpi_module") : nullptr;
  if (table == nullptr) {
    if (linked && has_variable(is_mpich ? "OMPI_COMM_WORLD_SIZE" : "MPI_LOCALNRANKS")) refuse_wrong_launcher(1);
    const std::vector<std::string> built = list_modules("libtutti-mpi-", folders);
    if (!linked && !module.exists() && !built.empty()) {
      fail(TUTTI_ERROR_NOT_FOUND,
           "init: {0} started this job, but Tutti was built for {1}. This is the wrong launcher: start the program "
           "with the mpirun of {1}, or build Tutti where {2}'s headers are installed.",
           read_launch().launcher, mpi_name(!is_mpich), mpi_name(is_mpich));
    }
    fail(TUTTI_ERROR_NOT_FOUND, "This job runs under {0}, but {1}. Build Tutti where {0}'s headers are installed.",
         mpi_name(is_mpich), module ? module.path() + " is no MPI module" : module.problem());
  }
  return *static_cast<const MpiModule*>(table);
}

void check(const char* problem) {
  if (problem != nullptr) fail(TUTTI_ERROR_NETWORK, "init: cannot use MPI: {}.", problem);
}

// Stands for a rank's bytes in the first step of a gather.
struct Summary {
  uint32_t length = 0;
  std::array<char, 12> text{};  // The bytes themselves if they fit, and otherwise their hash.

  bool is_whole() const { return length <= text.size(); }
};

Summary summarize(const std::string& bytes) {
  Summary summary{static_cast<uint32_t>(bytes.size())};
  if (summary.is_whole()) {
    bytes.copy(summary.text.data(), bytes.size());
  } else {
    std::memcpy(summary.text.data(), prove(Secret{}, bytes).data(), summary.text.size());
  }
  return summary;
}

class MpiBootstrap final : public Bootstrap {
 public:
  explicit MpiBootstrap(const MpiModule& mpi) : mpi_(mpi), session_(nullptr, mpi.close) {
    MpiSession* session = nullptr;
    const char* problem = mpi_.open(&session, &rank_, &size_);
    session_.reset(session);
    check(problem);
    refuse_wrong_launcher(size_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  const char* name() const override { return "MPI"; }
  void end_gathers() override { mpi_.end_gathers(session_.get()); }
  void abandon(const std::string& sentence) override {
    for (int peer = 0; peer < size_; ++peer) mpi_.send_note(session_.get(), peer, sentence.c_str());
  }
  void note_lost_rank() override { mpi_.skip_finalize(); }

  // Summaries show which ranks have the same bytes, and only the first of those sends them.
  std::shared_ptr<const RankTable> all_gather(const std::string& mine, Duration timeout) override {
    const Summary own = summarize(mine);
    std::vector<Summary> summaries(static_cast<size_t>(size_));
    std::memcpy(static_cast<void*>(summaries.data()), gather(&own, sizeof own, nullptr, timeout),
                summaries.size() * sizeof own);
    std::vector<int> first_alike = RankTable::find_first_alike(
        size_, [&](int rank) { return std::string_view(reinterpret_cast<const char*>(&summaries[rank]), sizeof own); });
    const char* next = nullptr;
    if (!std::all_of(summaries.begin(), summaries.end(), std::mem_fn(&Summary::is_whole))) {
      std::vector<int> lengths(summaries.size());
      for (int rank = 0; rank < size_; ++rank) {
        if (first_alike[rank] == rank && !summaries[rank].is_whole())
          lengths[rank] = static_cast<int>(summaries[rank].length);
      }
      next = gather(mine.data(), static_cast<size_t>(lengths[rank_]), lengths.data(), timeout);
    }
    return std::make_shared<RankTable>(std::move(first_alike), [&](int rank) {
      const Summary& summary = summaries[rank];
      return std::string_view(summary.is_whole() ? summary.text.data() : std::exchange(next, next + summary.length),
                              summary.length);
    });
  }

 private:
  const char* gather(const void* block, size_t bytes, const int* lengths, Duration timeout) {
    check(mpi_.begin_gather(session_.get(), block, bytes, lengths));
    for (Stopwatch stopwatch;;) {
      const void* result = nullptr;
      check(mpi_.test_gather(session_.get(), &result));
      if (result != nullptr) return static_cast<const char*>(result);
      const Duration waited = stopwatch.lap();
      if (waited > timeout) call_the_roll(timeout);
      // Not at once: a healthy init should leave MPI_COMM_WORLD alone.
      if (waited > 100ms) answer_notes(nullptr);
      if (waited > 100ms) check_interrupt();
      if (waited < 2ms) std::this_thread::yield();
      if (waited >= 2ms) std::this_thread::sleep_for(std::min<Duration>(waited / 16, 2ms));
    }
  }

  void answer_notes(std::vector<bool>* heard) {
    int peer = 0;
    const char* note = nullptr;
    for (check(mpi_.poll_note(session_.get(), &peer, &note)); note != nullptr;
         check(mpi_.poll_note(session_.get(), &peer, &note))) {
      if (heard != nullptr) (*heard)[static_cast<size_t>(peer)] = true;
      if (std::string_view(note).starts_with(verdict_prefix)) throw Error(TUTTI_ERROR_TIMEOUT, note);
      if (std::string_view(note).starts_with(failure_prefix)) throw Error(TUTTI_ERROR_SYSTEM, note);
      if (note == roll_call) check(mpi_.send_note(session_.get(), peer, present.data()));
    }
  }

  // A collective cannot tell who is missing, so the rank that gives up asks everyone.
  [[noreturn]] void call_the_roll(Duration timeout) {
    std::vector<bool> heard(static_cast<size_t>(size_));
    for (int peer = 0; peer < size_; ++peer) check(mpi_.send_note(session_.get(), peer, roll_call.data()));
    for (Stopwatch waited; waited.lap() < roll_call_time; std::this_thread::sleep_for(1ms)) answer_notes(&heard);
    std::vector<int> missing;
    for (int peer = 0; peer < size_; ++peer) {
      if (!heard[static_cast<size_t>(peer)]) missing.push_back(peer);
    }
    const std::string verdict =
        fmt::format("{}{} did not arrive within {} s (TUTTI_TIMEOUT). Every rank must call init.", verdict_prefix,
                    missing.empty() ? "the other ranks' addresses" : format_ranks(missing), to_seconds(timeout));
    for (int peer = 0; peer < size_; ++peer) {
      if (heard[static_cast<size_t>(peer)] && peer != rank_) mpi_.send_note(session_.get(), peer, verdict.c_str());
    }
    throw Error(TUTTI_ERROR_TIMEOUT, verdict);
  }

  const MpiModule& mpi_;
  std::unique_ptr<MpiSession, void (*)(MpiSession*)> session_;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace

bool mpi_is_present() {
  if (was_started_by_mpi_launcher()) return true;
  const auto is_initialized = reinterpret_cast<int (*)(int*)>(dlsym(RTLD_DEFAULT, "MPI_Initialized"));
  int initialized = 0;
  return is_initialized != nullptr && is_initialized(&initialized) == 0 && initialized != 0;
}

std::unique_ptr<Bootstrap> start_mpi_bootstrap(const Settings& settings) {
  return std::make_unique<MpiBootstrap>(load_module(settings));
}

}  // namespace tutti
