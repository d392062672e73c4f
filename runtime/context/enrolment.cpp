#include "context/enrolment.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "support/system_files.h"
#include "support/text.h"
#include "support/user_key.h"
#include "topology/cpus.h"

namespace tutti {
namespace {

// The first field of every gather, in every version.
void check_versions(const RankTable& table) {
  const auto version_in = [](std::string_view text) { return Reader(text).get<uint32_t>(); };
  std::set<uint32_t> versions;
  for (uint32_t index = 0; index < table.variant_count(); ++index) versions.insert(version_in(table.variant(index)));
  if (versions.size() == 1) return;
  std::vector<std::string> camps;
  for (const uint32_t version : versions) {
    const auto has_it = [&](std::string_view text) { return version_in(text) == version; };
    camps.push_back(fmt::format("{} on {}", version, format_ranks(table.ranks_where(has_it))));
  }
  fail(TUTTI_ERROR_SETTING, "Tutti's protocol version is {}. Install the same Tutti on every host.",
       join(camps, ", but "));
}

struct StageFailure {
  std::string host;
  Error error;
};

std::optional<StageFailure> failure_in(std::string_view text) {
  Reader reader(text);
  reader.get<uint32_t>();
  if (reader.get_flag()) return {};
  return StageFailure{reader.get_text(), get_error(reader)};
}

void check_failures(const RankTable& table) {
  for (uint32_t index = 0; index < table.variant_count(); ++index) {
    const std::optional<StageFailure> first = failure_in(table.variant(index));
    if (!first) continue;
    const std::string_view sentence = first->error.what();
    const std::vector<int> alike = table.ranks_where([&](std::string_view text) {
      const std::optional<StageFailure> other = failure_in(text);
      return other && other->error.what() == sentence;
    });
    fail(first->error.code(), "init failed on {} ({}{}): {}", format_ranks(alike), alike.size() > 1 ? "first on " : "",
         first->host, sentence);
  }
}

// No rank may take the setting from the others, since it has by now talked to its tracker in its own way.
void check_that_all_encrypt_or_none(const Answers& answers) {
  const std::vector<int> with = answers.ranks_where([](std::string_view answer) { return Reader(answer).get_flag(); });
  if (with.empty() || std::ssize(with) == answers.size()) return;
  fail(TUTTI_ERROR_SETTING,
       "TUTTI_ENCRYPT is on for {}, but off or unset for {}. Give it to every rank, as with `mpirun -x TUTTI_ENCRYPT`.",
       format_ranks(with),
       format_ranks(answers.ranks_where([](std::string_view answer) { return !Reader(answer).get_flag(); })));
}

// What the ranks of one host have in common.
struct Whereabouts {
  uint64_t secret_mark;  // The same for ranks with the same TUTTI_SECRET.
  uint64_t machine;      // Ranks of one machine share its cores.
  uint64_t host;         // Ranks of one host can reach each other's Unix sockets, probably.
};

Whereabouts whereabouts_in(std::string_view answer) { return Reader(answer).get<Whereabouts>(); }

}  // namespace

Answers Enrolment::together(const std::function<void(Writer&)>& work) {
  std::string answer;
  try {
    Writer result;
    work(result.put(protocol_version).put_flag(true));
    answer = result.bytes();
  } catch (...) {
    Writer failure;
    put_error(failure.put(protocol_version).put_flag(false).put_text(host_name()), current_error());
    answer = failure.bytes();
  }
  std::shared_ptr<const RankTable> table = bootstrap_.all_gather(answer, settings_.duration("TUTTI_TIMEOUT"));
  check_versions(*table);
  check_failures(*table);
  return Answers(std::move(table));
}

void Enrolment::introduce() {
  roster_.own_rank = bootstrap_.rank();
  roster_.encrypts = settings_.flag("TUTTI_ENCRYPT");
  const Answers answers = together([&](Writer& writer) {
    if (const std::optional<Error>& problem = settings_.problem()) throw Error(*problem);
    writer.put(roster_.encrypts).put(settings_.shared_values());
    if (roster_.own_rank == 0) writer.put(random_value<Secret>());
  });
  check_that_all_encrypt_or_none(answers);
  std::vector<SettingValues> variants;
  Secret seed{};
  for (uint32_t index = 0; index < answers.variant_count(); ++index) {
    Reader reader(answers.variant(index));
    reader.get_flag();
    variants.push_back(reader.get<SettingValues>());
    if (index == 0) seed = reader.get<Secret>();
  }
  try {
    settings_.agree(variants);
  } catch (const Error&) {
    // The sentence must name ranks, not variants.
    std::vector<SettingValues> of_rank;
    for (int rank = 0; rank < answers.size(); ++rank) of_rank.push_back(variants[answers.variant_of(rank)]);
    settings_.agree(of_rank);
    throw;
  }
  derive_secret(seed);
}

// The seed travels openly, and only keeps jobs apart.
void Enrolment::derive_secret(const Secret& seed) {
  const std::string agreed = bootstrap_.agree_on_secret(settings_.duration("TUTTI_TIMEOUT"));
  const std::string given = settings_.text("TUTTI_SECRET");
  if (agreed.empty() && bootstrap_.size() > 1 && is_unfit_for_encryption(given, settings_)) {
    fail(
        TUTTI_ERROR_SETTING,
        "TUTTI_ENCRYPT=1 needs a secret that no eavesdropper has, but that of rank {} {}. Put the same TUTTI_SECRET on "
        "every host by a safe way.",
        roster_.own_rank, given.empty() ? "is unset" : "has travelled unencrypted");
  }
  // Whoever alters the gathers still cannot make a rank that encrypts talk to one that does not.
  roster_.secret = prove(prove(Secret{}, "job " + agreed + given), Writer().put(seed).put(roster_.encrypts).bytes());
}

Answers Enrolment::gather_whereabouts() {
  const uint64_t own_mark = digest(Writer().put(prove(roster_.secret, "mark")).bytes());
  Answers answers = together([&](Writer& writer) {
    if (!listeners_.sockets.emplace_back(listen_on_name(roster_.local_name_of(roster_.own_rank))))
      fail_system("listen on a Unix socket");
    std::error_code ignored;
    const std::string boot = read_first_line("/proc/sys/kernel/random/boot_id");
    const std::string machine = boot.empty() ? host_name() : boot;
    const std::string network = std::filesystem::read_symlink("/proc/self/ns/net", ignored);
    writer.put(Whereabouts{own_mark, digest(machine), digest(machine + network + settings_.text("TUTTI_HOST_ID"))});
    writer.put_text(host_name());
  });
  // Where any two ranks differ, every rank differs from one of them, so all fail.
  const std::vector<int> others =
      answers.ranks_where([&](std::string_view answer) { return whereabouts_in(answer).secret_mark != own_mark; });
  if (others.empty()) return answers;
  fail(TUTTI_ERROR_SETTING,
       "TUTTI_SECRET differs between rank {}{} and {}. It is never sent, so give it to every rank, as with "
       "`mpirun -x TUTTI_SECRET`.",
       roster_.own_rank, settings_.find("TUTTI_SECRET") == nullptr ? ", where it is unset," : "", format_ranks(others));
}

void Enrolment::find_hosts() {
  const Answers places = gather_whereabouts();
  const Whereabouts own = whereabouts_in(places[roster_.own_rank]);
  const Answers proofs = together([&](Writer& writer) {
    int first = 0;
    while (whereabouts_in(places[first]).host != own.host) ++first;
    const CpuAllowance cpus = read_cpu_allowance();
    writer.put_flag(first == roster_.own_rank || can_pass_memory_to(roster_.local_name_of(first)));
    writer.put_list(cpus.mask).put(cpus.quota_millicores);
  });

  std::map<uint64_t, int> hosts;
  std::vector<CpuAllowance> on_own_machine;
  roster_.ranks.resize(static_cast<size_t>(places.size()));
  for (int rank = 0; rank < roster_.size(); ++rank) {
    Reader place(places[rank]);
    Reader proof(proofs[rank]);
    const auto whereabouts = place.get<Whereabouts>();
    const auto new_host = static_cast<int>(roster_.host_names.size());
    const int host = proof.get_flag() ? hosts.try_emplace(whereabouts.host, new_host).first->second : new_host;
    roster_.ranks[rank].host = host;
    if (host == new_host) roster_.host_names.push_back(place.get_text());
    if (whereabouts.machine == own.machine)
      on_own_machine.push_back({proof.get_list<uint64_t>(), proof.get<uint32_t>()});
  }
  own_ranks_per_core_ = ranks_per_core(on_own_machine);
}

void Enrolment::publish_addresses() {
  const bool has_many_hosts = roster_.host_names.size() > 1;
  const Answers answers = together([&](Writer& writer) {
    // A bad choice is an error on one host too, where it would otherwise go unseen until the job grows.
    const std::string filter = settings_.text("TUTTI_SOCKET_IFNAME");
    const std::vector<Interface> chosen =
        has_many_hosts || !filter.empty() ? choose_interfaces(list_interfaces(), filter) : std::vector<Interface>();
    if (has_many_hosts) listen_on_interfaces(listeners_, chosen, settings_.text("TUTTI_PORT_RANGE"));
    std::vector<IpAddress> ips;
    for (const Interface& interface : listeners_.interfaces) ips.emplace_back(interface.address).port = 0;
    writer.put(std::bit_cast<uint64_t>(own_ranks_per_core_)).put_list(ips);
  });
  most_ranks_per_core_ = 0;
  for (uint32_t index = 0; index < answers.variant_count(); ++index) {
    Reader reader(answers.variant(index));
    most_ranks_per_core_ = std::max(most_ranks_per_core_, std::bit_cast<double>(reader.get<uint64_t>()));
    roster_.ip_lists.push_back(reader.get_list<IpAddress>());
    roster_.ports_per_rank = std::max(roster_.ports_per_rank, roster_.ip_lists.back().size());
  }
  for (int rank = 0; rank < roster_.size(); ++rank) roster_.ranks[rank].ip_list = answers.variant_of(rank);
  if (has_many_hosts) publish_ports();
}

// Apart from the addresses, which a host's ranks share.
void Enrolment::publish_ports() {
  const Answers answers = together([&](Writer& writer) {
    for (size_t i = 0; i < roster_.ports_per_rank; ++i)
      writer.put(i < listeners_.interfaces.size() ? listeners_.interfaces[i].address.port : uint16_t{0});
  });
  roster_.ports.reserve(roster_.ranks.size() * roster_.ports_per_rank);
  for (int rank = 0; rank < roster_.size(); ++rank) {
    Reader reader(answers[rank]);
    for (size_t i = 0; i < roster_.ports_per_rank; ++i) roster_.ports.push_back(reader.get<uint16_t>());
  }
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
        if (roster_.encrypts) plugin->encrypt_with(roster_.secret);
      });
      log.write(Level::info, Subsystem::net, "Using the {} plugin{}.", plugin->api().name,
                roster_.encrypts ? ", with encryption" : "");
      return plugin;
    } catch (const Error& error) {
      if (is_last || error.code() == TUTTI_ERROR_TIMEOUT) throw;
      log.write(Level::info, Subsystem::net, "Passing over the {} plugin, whose {}", name, error.what());
    }
  }
  return nullptr;
}

}  // namespace tutti
