#include "launch.h"

#include <tutti/tutti_tracker.h>

#include <memory>
#include <thread>

#include "bootstrap/launch.h"
#include "links.h"
#include "places.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/key_exchange.h"
#include "support/module.h"
#include "support/text.h"

namespace tutti::report {
namespace {

struct Invitation {
  SealedSecret token{};
  std::array<char, 512> address{};  // Ends with a null.
};

// Before MPI starts and adds to the environment. None where tutti_init will refuse the variables.
const std::optional<LaunchedWorld>& launched_world() {
  static const auto world = []() -> std::optional<LaunchedWorld> {
    try {
      return find_launched_world(nullptr, {.module_folders = module_folders()});
    } catch (const Error&) {
      return {};
    }
  }();
  return world;
}

bool is_set(const char* name) { return !trim(variable(name)).empty(); }

bool is_under_mpi() {
  const std::optional<LaunchedWorld>& world = launched_world();
  return world && world->way == LaunchedWorld::Way::mpi && !world->is_child_of_rank;
}

// Null where it is missing or for another MPI than the launcher's.
const MpiStar* load_mpi_star() {
  const Module module = Module::find(library_folder() + "/tutti/libtutti-report-mpi.so", {});
  const auto* star = static_cast<const MpiStar*>(module.symbol("tutti_report_mpi_star"));
  return star == nullptr || is_set(star->is_open_mpi ? "MPI_LOCALNRANKS" : "OMPI_COMM_WORLD_SIZE") ? nullptr : star;
}

bool is_on_one_host(int size) {
  return variable("OMPI_COMM_WORLD_LOCAL_SIZE") == std::to_string(size) ||
         variable("MPI_LOCALNRANKS") == std::to_string(size);
}

std::string secret_with(const Secret& token) { return to_hex(token) + std::string(trim(variable("TUTTI_SECRET"))); }

}  // namespace

bool is_launched() {
  const std::optional<LaunchedWorld>& world = launched_world();
  if (!world) return true;
  return !world->is_child_of_rank && (world->way != LaunchedWorld::Way::alone || world->size != 0);
}

std::optional<int> launched_rank() {
  const std::optional<LaunchedWorld>& world = launched_world();
  return world && world->rank != TUTTI_NO_RANK ? std::optional(world->rank) : std::nullopt;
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

void Launch::invite(int rank, int size, Secret& token, std::string& address) const {
  Invitation invitation;
  if (rank != 0) {
    const KeyPair own;
    mpi_->send(0, own.public_key().data(), sizeof(PublicKey));
    mpi_->receive(0, &invitation, sizeof invitation);
    token = own.unseal(invitation.token);
    address = invitation.address.data();
    return;
  }
  if (address.size() >= invitation.address.size()) address.resize(address.rfind(',', invitation.address.size() - 1));
  address.copy(invitation.address.data(), address.size());
  for (int peer = 1; peer < size; ++peer) {
    PublicKey theirs{};
    mpi_->receive(peer, theirs.data(), sizeof theirs);
    invitation.token = KeyPair::seal(token, theirs);
    mpi_->send(peer, &invitation, sizeof invitation);
  }
}

// It needs only the paths to rank 0.
bool Launch::join_at_tracker(int rank, int size) const {
  std::unique_ptr<tutti_tracker, decltype(&tutti_tracker_destroy)> tracker(nullptr, tutti_tracker_destroy);
  Secret token = random_value<Secret>();
  std::string address;
  if (rank == 0) {
    const std::string secret = secret_with(token);
    tutti_tracker_config_t config = TUTTI_TRACKER_CONFIG_INIT;
    config.size = size;
    config.until = TUTTI_TRACKER_UNTIL_INIT;
    config.secret = secret.c_str();
    config.timeout_seconds = to_seconds(limit_);
    tutti_tracker_t handle = nullptr;
    if (tutti_tracker_create(&config, &handle) == TUTTI_SUCCESS) tracker.reset(handle);
    if (const char* text = nullptr; tracker && tutti_tracker_address(handle, &text) == TUTTI_SUCCESS) address = text;
  }
  invite(rank, size, token, address);
  if (address.empty()) return false;
  try {
    // After the tracker's own limit, whose sentence names the missing ranks.
    const Deadline end(limit_ + limit_ / 2);
    init({"TUTTI_SECRET=" + secret_with(token), "TUTTI_TRACKER=" + address}, rank, size);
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
