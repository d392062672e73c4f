#include "world.h"

#include <sys/random.h>
#include <tutti/tutti_tracker.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "failure.h"

namespace tutti::nccl {
namespace {

constexpr std::array<char, 4> id_magic{'T', 'u', 't', '1'};
constexpr double seconds_for_last_worker = 10;

struct IdFields {
  std::array<char, 4> magic = id_magic;
  char is_started = 0;
  std::array<unsigned char, 16> secret{};
  std::array<char, 107> address{};
};
static_assert(sizeof(IdFields) == sizeof(UniqueId));

using Tracker = std::unique_ptr<tutti_tracker, decltype(&tutti_tracker_destroy)>;

Tracker start_tracker(tutti_tracker_config_t config) {
  config.until = TUTTI_TRACKER_UNTIL_INIT;
  tutti_tracker_t tracker = nullptr;
  check(tutti_tracker_create(&config, &tracker));
  return {tracker, tutti_tracker_destroy};
}

// The trackers of the ids that this process made and has not used. Never destroyed, since ranks elsewhere may need them
// to the last.
struct Trackers {
  std::mutex mutex;
  std::map<std::string, Tracker> by_secret;
};

Trackers& trackers() {
  static auto* const all = new Trackers;
  return *all;
}

void keep_tracker(const std::string& secret, Tracker tracker) {
  const std::lock_guard lock(trackers().mutex);
  std::erase_if(trackers().by_secret, [](const auto& entry) {
    int done = 0;
    return tutti_tracker_wait(entry.second.get(), 0, &done) != TUTTI_SUCCESS || done != 0;
  });
  trackers().by_secret.emplace(secret, std::move(tracker));
}

// From here on it frees itself when its ranks have met.
void detach_tracker(const std::string& secret) {
  const std::lock_guard lock(trackers().mutex);
  if (auto entry = trackers().by_secret.extract(secret)) tutti_tracker_detach(entry.mapped().release());
}

std::string secret_of(const IdFields& fields) {
  std::string text = "exposed-";  // Programs pass ids around unencrypted, which TUTTI_ENCRYPT must know.
  for (const unsigned char byte : fields.secret) text += fmt::format("{:02x}", byte);
  return text;
}

std::string chosen_address() {
  const char* address = std::getenv("NCCL_COMM_ID");
  return address == nullptr ? "" : address;
}

struct Endpoint {
  std::string host;
  int port = 0;
};

Endpoint parse_endpoint(const std::string& address) {
  const size_t colon = address.rfind(':');
  Endpoint endpoint{address.substr(0, colon)};
  const char* end = address.data() + address.size();
  const bool has_port =
      colon != std::string::npos && std::from_chars(address.data() + colon + 1, end, endpoint.port).ptr == end;
  if (endpoint.host.starts_with('[') && endpoint.host.ends_with(']'))
    endpoint.host = endpoint.host.substr(1, endpoint.host.size() - 2);
  if (!has_port || endpoint.port < 1 || endpoint.port > 65535 || endpoint.host.empty() ||
      address.size() >= IdFields().address.size()) {
    fail(Result::invalid_argument, "NCCL_COMM_ID={} is no address. Use host:port, or [IPv6]:port.", address);
  }
  return endpoint;
}

void start_tracker_for(IdFields& fields) {
  if (getentropy(fields.secret.data(), fields.secret.size()) != 0)
    fail(Result::system_error, "The system gives no random bytes for a secret: {}.", std::strerror(errno));
  const std::string secret = secret_of(fields);
  tutti_tracker_config_t config = TUTTI_TRACKER_CONFIG_INIT;
  config.secret = secret.c_str();
  Tracker tracker = start_tracker(config);
  const char* listed = nullptr;
  check(tutti_tracker_address(tracker.get(), &listed));
  std::string_view addresses = listed;
  if (addresses.size() >= fields.address.size())
    addresses = addresses.substr(0, addresses.rfind(',', fields.address.size() - 1));
  addresses.copy(fields.address.data(), fields.address.size() - 1);
  fields.is_started = 1;
  keep_tracker(secret, std::move(tracker));
}

}  // namespace

UniqueId make_unique_id() {
  IdFields fields;
  if (const std::string address = chosen_address(); address.empty()) {
    start_tracker_for(fields);
  } else {
    parse_endpoint(address);
    address.copy(fields.address.data(), address.size());
  }
  UniqueId id{};
  std::memcpy(&id, &fields, sizeof id);
  return id;
}

Venue venue_of(const UniqueId& id) {
  IdFields fields;
  if (std::equal(id_magic.begin(), id_magic.end(), id.bytes.begin())) {
    std::memcpy(static_cast<void*>(&fields), &id, sizeof id);
    fields.address.back() = '\0';
    return {fields.address.data(), fields.is_started != 0 ? secret_of(fields) : "", fields.is_started != 0};
  }
  // With NCCL_COMM_ID, a program need not pass an id around at all.
  const std::string address = chosen_address();
  if (address.empty()) {
    fail(Result::invalid_argument,
         "The unique id did not come from Tutti's ncclGetUniqueId. Copy all its 128 bytes, and run every rank on "
         "Tutti.");
  }
  parse_endpoint(address);
  return {.address = address};
}

Venue make_venue_for_threads() {
  static std::atomic<unsigned> count{0};
  return {.secret = fmt::format("nccl-{}-{}", backend, ++count)};
}

void discard_unique_id(const UniqueId& id) {
  const std::string secret = venue_of(id).secret;
  const std::lock_guard lock(trackers().mutex);
  trackers().by_secret.erase(secret);
}

World::World(const Venue& venue, int rank, int size) {
  tutti_config_t config = TUTTI_CONFIG_INIT;
  config.rank = rank;
  config.size = size;
  if (venue.address.empty()) {
    config.bootstrap = TUTTI_BOOTSTRAP_THREADS;
    config.job = venue.secret.c_str();
    check(tutti_context_create(&config, &context_));
    return;
  }

  detach_tracker(venue.secret);
  Tracker own_tracker(nullptr, tutti_tracker_destroy);
  if (!venue.is_started && rank == 0) {
    const Endpoint endpoint = parse_endpoint(venue.address);
    tutti_tracker_config_t place = TUTTI_TRACKER_CONFIG_INIT;
    place.host = endpoint.host.c_str();
    place.port = endpoint.port;
    own_tracker = start_tracker(place);
  }
  const std::string address = "TUTTI_TRACKER=" + venue.address;
  const std::string secret = "TUTTI_SECRET=" + venue.secret;
  // An id's tracker listened before the id existed, so a refusal means that the id is spent.
  const std::array<const char*, 4> settings{address.c_str(), venue.is_started ? secret.c_str() : nullptr,
                                            "TUTTI_TRACKER_RETRIES=2", nullptr};
  config.bootstrap = TUTTI_BOOTSTRAP_TRACKER;
  config.settings = settings.data();
  check(tutti_context_create(&config, &context_));
  // No rank leaves its init call before rank 0 goes on from here, so the next one finds the port free.
  if (int done = 0; own_tracker) tutti_tracker_wait(own_tracker.get(), seconds_for_last_worker, &done);
}

}  // namespace tutti::nccl
