#include "launch.h"

#include <tutti/tutti_tracker.h>

#include <memory>
#include <thread>

#include "links.h"
#include "places.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/module.h"
#include "support/secret.h"
#include "support/text.h"

namespace tutti::report {
namespace {

constexpr size_t kInvitationBytes = 512;

bool is_set(const char* name) { return !trim(variable(name)).empty(); }

bool is_under_mpi() { return !is_set("TUTTI_TRACKER") && was_started_by_mpi_launcher(); }

// Null where it is missing or for another MPI than the launcher's.
const MpiStar* load_mpi_star() {
  const Module module = Module::find(library_folder() + "/tutti/libtutti-report-mpi.so", {});
  const auto* star = static_cast<const MpiStar*>(module ? module.symbol("tutti_report_mpi_star") : nullptr);
  return star == nullptr || is_set(star->is_open_mpi ? "MPI_LOCALNRANKS" : "OMPI_COMM_WORLD_SIZE") ? nullptr : star;
}

bool is_on_one_host(int size) {
  return variable("OMPI_COMM_WORLD_LOCAL_SIZE") == std::to_string(size) ||
         variable("MPI_LOCALNRANKS") == std::to_string(size);
}

// Only the token travels.
std::string secret_with(const std::string& token) { return token + std::string(trim(variable("TUTTI_SECRET"))); }

}  // namespace

bool is_launched() {
  return is_set("TUTTI_TRACKER") || is_under_mpi() ||
         (is_set("RANK") && is_set("WORLD_SIZE") && is_set("MASTER_ADDR") && is_set("MASTER_PORT"));
}

std::optional<int> launched_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "RANK"}) {
    if (is_set(name)) return static_cast<int>(std::strtol(variable(name).c_str(), nullptr, 10));
  }
  return {};
}

// With a size of 0, the environment chooses the bootstrap.
void Launch::init(std::vector<std::string> settings, int rank, int size) const {
  settings.push_back(fmt::format("TUTTI_TIMEOUT={}", to_seconds(3 * limit_)));
  settings.insert(settings.end(), {"TUTTI_SINGLE_THREADED=0", "TUTTI_TRACE_FILE=", "TUTTI_HISTORY_DIR="});
  // The report tells each failure once.
  if (!is_set("TUTTI_DEBUG")) settings.emplace_back("TUTTI_DEBUG=none");
  std::vector<const char*> pointers;
  for (const std::string& setting : settings) pointers.push_back(setting.c_str());
  pointers.push_back(nullptr);
  tutti_config_t config = TUTTI_CONFIG_INIT;
  config.settings = pointers.data();
  if (size != 0) {
    config.bootstrap = TUTTI_BOOTSTRAP_TRACKER;
    config.rank = rank;
    config.size = size;
  }
  check(tutti_init(&config));
}

// It needs only the paths to rank 0.
bool Launch::join_at_tracker(int rank, int size) const {
  std::unique_ptr<tutti_tracker, decltype(&tutti_tracker_destroy)> tracker(nullptr, tutti_tracker_destroy);
  std::string invitation;
  if (rank == 0) {
    const std::string token = fmt::format("{:016x}{:016x}", random_value<uint64_t>(), random_value<uint64_t>());
    const std::string secret = secret_with(token);
    tutti_tracker_config_t config = TUTTI_TRACKER_CONFIG_INIT;
    config.size = size;
    config.until = TUTTI_TRACKER_UNTIL_INIT;
    config.secret = secret.c_str();
    config.timeout_seconds = to_seconds(limit_);
    tutti_tracker_t handle = nullptr;
    const char* address = nullptr;
    if (tutti_tracker_create(&config, &handle) == TUTTI_SUCCESS) tracker.reset(handle);
    if (tracker && tutti_tracker_address(handle, &address) == TUTTI_SUCCESS) invitation = token + ' ' + address;
  }
  invitation.resize(kInvitationBytes, ' ');
  mpi_->tell_all(invitation.data(), invitation.size());
  const std::vector<std::string> words = split(invitation, ' ');
  if (words.size() != 2) return false;
  try {
    // After the tracker's own limit, whose sentence names the missing ranks.
    const Deadline end(limit_ + limit_ / 2);
    init({"TUTTI_SECRET=" + secret_with(words[0]), "TUTTI_TRACKER=" + words[1]}, rank, size);
  } catch (const Error& error) {
    // At once, since MPI may end the job in the next attempt.
    if (rank == 0) fmt::print(stderr, "tutti report: {} Trying to start through MPI alone.\n", error.what());
    return false;
  }
  int is_done = 0;
  if (tracker) tutti_tracker_wait(tracker.get(), to_seconds(limit_), &is_done);
  return true;
}

void Launch::join() {
  int rank = 0;
  int size = 0;
  if (is_under_mpi()) mpi_ = load_mpi_star();
  if (mpi_ != nullptr) mpi_->start(&rank, &size);
  if (size <= 1 || is_on_one_host(size) || !join_at_tracker(rank, size)) init({}, 0, 0);
  has_joined_ = true;
}

void Launch::leave() {
  if (has_joined_) tutti_finalize();
  if (mpi_ != nullptr) {
    mpi_->finish();
  } else if (!has_joined_) {
    linger();
  }
}

void Launch::linger() const {
  if (is_under_mpi() && launched_rank() != 0) std::this_thread::sleep_for(2 * limit_);
}

}  // namespace tutti::report
