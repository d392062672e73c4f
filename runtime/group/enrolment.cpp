#include "group/enrolment.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "support/text.h"

namespace tutti {
namespace {

// The first field of every gather, in every version.
void check_versions(std::span<const std::string> answers) {
  std::map<uint32_t, std::vector<int>> ranks_with;
  for (size_t rank = 0; rank < answers.size(); ++rank)
    ranks_with[Reader(answers[rank]).get<uint32_t>()].push_back(static_cast<int>(rank));
  if (ranks_with.size() == 1) return;
  std::vector<std::string> camps;
  camps.reserve(ranks_with.size());
  for (const auto& [version, ranks] : ranks_with)
    camps.push_back(fmt::format("{} on {}", version, format_ranks(ranks)));
  fail(TUTTI_ERROR_SETTING, "Tutti's protocol version is {}. Install the same Tutti on every host.",
       join(camps, ", but "));
}

Secret key_of(const Settings& settings) { return prove(Secret{}, "job " + settings.text("TUTTI_SECRET")); }

// Shows which TUTTI_SECRET a rank has to those that have the same.
struct SecretMark {
  Nonce nonce;
  Proof proof;
};

SecretMark mark_with(const Secret& key, const Nonce& nonce) {
  return {nonce, prove(key, Writer().put_text("mark").put(nonce).bytes())};
}

// Where any two ranks differ, every rank differs from one of them, so all fail.
void check_marks(std::span<const SecretMark> marks, const Settings& settings, int own_rank) {
  const Secret key = key_of(settings);
  std::vector<int> others;
  for (size_t rank = 0; rank < marks.size(); ++rank) {
    if (!same_proof(marks[rank].proof, mark_with(key, marks[rank].nonce).proof))
      others.push_back(static_cast<int>(rank));
  }
  if (others.empty()) return;
  fail(TUTTI_ERROR_SETTING,
       "TUTTI_SECRET differs between rank {}{} and {}. It is never sent, so give it to every rank, as with "
       "`mpirun -x TUTTI_SECRET`.",
       own_rank, settings.find("TUTTI_SECRET") == nullptr ? ", where it is unset," : "", format_ranks(others));
}

}  // namespace

std::vector<std::string> Enrolment::together(const std::function<void(Writer&)>& work) {
  Writer answer;
  answer.put(protocol_version);
  try {
    Writer result;
    work(result);
    answer.put_flag(true).put_text(result.bytes());
  } catch (...) {
    answer = Writer().put(protocol_version);
    put_error(answer.put_flag(false).put_text(host_name()), current_error());
  }
  std::vector<std::string> answers = bootstrap_.all_gather(answer.bytes(), settings_.duration("TUTTI_TIMEOUT"));
  check_versions(answers);

  std::optional<Error> first_failure;
  std::string first_host;
  std::vector<int> failed_alike;
  for (size_t rank = 0; rank < answers.size(); ++rank) {
    Reader reader(std::string_view(answers[rank]).substr(sizeof protocol_version));
    if (reader.get_flag()) {
      answers[rank] = reader.get_text();
      continue;
    }
    const std::string host = reader.get_text();
    const Error error = get_error(reader);
    if (!first_failure) {
      first_failure = error;
      first_host = host;
    }
    if (std::string_view(error.what()) == first_failure->what()) failed_alike.push_back(static_cast<int>(rank));
  }
  if (first_failure) {
    fail(first_failure->code(), "init failed on {} ({}{}): {}", format_ranks(failed_alike),
         failed_alike.size() > 1 ? "first on " : "", first_host, first_failure->what());
  }
  return answers;
}

void Enrolment::write_introduction(Writer& writer) {
  if (const std::optional<Error>& problem = settings_.problem()) throw Error(*problem);
  listeners_ = listen_locally();
  std::error_code ignored;
  const std::string boot = read_first_line("/proc/sys/kernel/random/boot_id");
  const std::string machine = boot.empty() ? host_name() : boot;
  const std::string network = std::filesystem::read_symlink("/proc/self/ns/net", ignored);
  const CpuAllowance cpus = read_cpu_allowance();
  writer.put_text(host_name()).put(digest(machine)).put(digest(machine + network + settings_.text("TUTTI_HOST_ID")));
  writer.put_list(cpus.mask).put(cpus.quota_millicores).put(listeners_.local_name);
  const SettingValues values = settings_.shared_values();
  writer.put(static_cast<uint32_t>(values.size()));
  for (const auto& [name, value] : values) writer.put_text(name).put_text(value);
  writer.put(mark_with(key_of(settings_), random_value<Nonce>()));
  if (bootstrap_.rank() == 0) writer.put(random_value<Secret>());
}

void Enrolment::introduce() {
  const std::vector<std::string> answers = together([&](Writer& writer) { write_introduction(writer); });
  roster_.own_rank = bootstrap_.rank();
  std::vector<SettingValues> values(answers.size());
  std::vector<SecretMark> marks;
  for (size_t rank = 0; rank < answers.size(); ++rank) {
    Reader reader(answers[rank]);
    introductions_.push_back({reader.get_text(),
                              reader.get<uint64_t>(),
                              reader.get<uint64_t>(),
                              {reader.get_list<uint64_t>(), reader.get<uint32_t>()}});
    roster_.ranks.push_back({.local_name = reader.get<Nonce>()});
    for (auto count = reader.get<uint32_t>(); count > 0; --count) {
      const std::string name = reader.get_text();
      values[rank][name] = reader.get_text();
    }
    marks.push_back(reader.get<SecretMark>());
    // Only the seed travels, which is of no use without TUTTI_SECRET.
    if (rank == 0) roster_.secret = prove(key_of(settings_), Writer().put(reader.get<Secret>()).bytes());
  }
  check_marks(marks, settings_, roster_.own_rank);
  settings_.agree(values);
  measure_crowding();
}

void Enrolment::measure_crowding() {
  std::map<uint64_t, std::vector<CpuAllowance>> machines;
  for (const Introduction& rank : introductions_) machines[rank.machine].push_back(rank.cpus);
  most_ranks_per_core_ = 0;
  for (const auto& [machine, ranks] : machines) {
    const double crowding = ranks_per_core(ranks);
    most_ranks_per_core_ = std::max(most_ranks_per_core_, crowding);
    if (machine == introductions_[static_cast<size_t>(roster_.own_rank)].machine) own_ranks_per_core_ = crowding;
  }
}

void Enrolment::find_hosts() {
  const std::vector<std::string> answers = together([&](Writer& writer) {
    const uint64_t host = introductions_[static_cast<size_t>(roster_.own_rank)].host;
    int first = 0;
    while (introductions_[static_cast<size_t>(first)].host != host) ++first;
    writer.put(first != roster_.own_rank && can_pass_memory_to(roster_.of(first).local_name) ? first
                                                                                             : roster_.own_rank);
  });
  for (size_t rank = 0; rank < answers.size(); ++rank) {
    const auto first = static_cast<size_t>(Reader(answers[rank]).get<int>());
    roster_.ranks[rank].host =
        first == rank ? static_cast<int>(roster_.host_names.size()) : roster_.ranks.at(first).host;
    if (first == rank) roster_.host_names.push_back(introductions_[rank].host_name);
  }
}

void Enrolment::publish_addresses() {
  const bool has_many_hosts = roster_.host_names.size() > 1;
  const std::vector<std::string> answers = together([&](Writer& writer) {
    // A bad choice is an error on one host too, where it would otherwise go unseen until the job grows.
    const std::string filter = settings_.text("TUTTI_SOCKET_IFNAME");
    const std::vector<Interface> chosen =
        has_many_hosts || !filter.empty() ? choose_interfaces(list_interfaces(), filter) : std::vector<Interface>();
    if (has_many_hosts) listen_on_interfaces(listeners_, chosen, settings_.text("TUTTI_PORT_RANGE"));
    std::vector<IpAddress> addresses;
    for (const Interface& interface : listeners_.interfaces) addresses.push_back(interface.address);
    writer.put_list(addresses);
  });
  for (size_t rank = 0; rank < answers.size(); ++rank)
    roster_.ranks[rank].addresses = Reader(answers[rank]).get_list<IpAddress>();
}

std::unique_ptr<net::Plugin> Enrolment::choose_plugin(const Log& log) {
  const bool is_named = settings_.find("TUTTI_NET_PLUGIN") != nullptr;
  const bool is_needed = roster_.host_names.size() > 1 || (roster_.size() > 1 && !settings_.flag("TUTTI_SHM"));
  if (!is_named && !is_needed) return nullptr;
  const std::vector<std::string> candidates = net::plugin_candidates(settings_);
  for (const std::string& name : candidates) {
    const bool is_last = name == candidates.back();
    std::unique_ptr<net::Plugin> plugin;
    try {
      together([&](Writer&) {
        std::optional<DemoteWarnings> probing;
        if (!is_last) probing.emplace();
        plugin = std::make_unique<net::Plugin>(name, settings_, log);
      });
      log.write(Level::info, Subsystem::net, "Using the {} plugin.", plugin->api().name);
      return plugin;
    } catch (const Error& error) {
      if (is_last || error.code() == TUTTI_ERROR_TIMEOUT) throw;
      log.write(Level::info, Subsystem::net, "Passing over the {} plugin, whose {}", name, error.what());
    }
  }
  return nullptr;
}

}  // namespace tutti
