#include "context/calibration.h"

#include <algorithm>

#include "context/tuning_file.h"
#include "link/in_network/reducer_link.h"
#include "support/system_files.h"

namespace tutti {
namespace {

// What a host reports of itself. 0 stands for unknown.
struct HostFacts {
  uint32_t cache_bytes = 0;
  uint32_t megabits_per_second = 0;  // Of all its adapters together.
  uint32_t latency_ns = 0;
  uint16_t adapters = 0;
  uint16_t reduces = 0;  // The plugin has a reduction table.
};

HostFacts own_facts(const Roster& roster, const Settings& settings, const net::Plugin* plugin, const Routes& routes) {
  HostFacts facts{.cache_bytes = static_cast<uint32_t>(read_cache_bytes())};
  if (plugin == nullptr) return facts;
  facts.reduces = plugin->api().reduction != nullptr ? 1 : 0;
  for (const int index : routes.host_devices) {
    const tutti_net_properties_t& device = plugin->devices()[static_cast<size_t>(index)];
    facts.megabits_per_second += static_cast<uint32_t>(device.megabits_per_second);
    facts.latency_ns = std::max(facts.latency_ns, device.latency_ns);
    ++facts.adapters;
  }
  if (roster.host_names.size() == 1) {
    facts.megabits_per_second = 0;  // Its messages pass no adapter.
  } else if (facts.megabits_per_second == 0) {
    // The plugin follows the routes of the control plane, and so has no speed of its own.
    const Interface best = choose_interfaces(list_interfaces(), settings.text("TUTTI_SOCKET_IFNAME")).front();
    facts.megabits_per_second = static_cast<uint32_t>(interface_megabits(best.name));
  }
  return facts;
}

// The slowest host sets the pace of a collective.
HostFacts least_of(const Answers& answers) {
  auto least = Reader(answers[0]).get<HostFacts>();
  for (uint32_t index = 0; index < answers.variant_count(); ++index) {
    const auto host = Reader(answers.variant(index)).get<HostFacts>();
    if (least.megabits_per_second == 0 ||
        (host.megabits_per_second != 0 && host.megabits_per_second < least.megabits_per_second))
      least.megabits_per_second = host.megabits_per_second;
    least.cache_bytes = std::min(least.cache_bytes, host.cache_bytes);
    least.latency_ns = std::max(least.latency_ns, host.latency_ns);
    least.adapters = std::min(least.adapters, host.adapters);
    least.reduces &= host.reduces;
  }
  return least;
}

plan::JobShape shape_of_job(const Roster& roster, const Settings& settings) {
  std::vector<int> shm_domains(static_cast<size_t>(roster.size()));
  const bool shares_memory = settings.flag("TUTTI_SHM");
  for (int rank = 0; rank < roster.size(); ++rank)
    shm_domains[static_cast<size_t>(rank)] = shares_memory ? roster.of(rank).host : rank;
  return plan::job_shape_of(plan::Shape(shm_domains));
}

// Only rank 0 reads the file, so the other hosts need no copy and cannot have a different one.
plan::TuningTable share_tuning(Enrolment& enrolment, const Roster& roster, const Settings& settings, const Log& log) {
  const std::string path = settings.text("TUTTI_TUNING_FILE");
  const plan::JobShape job = shape_of_job(roster, settings);
  std::vector<plan::TuningRule> own_rules;
  const auto counts = enrolment.together([&](Writer& writer) {
    if (roster.own_rank != 0) return;
    plan::TuningTable table = read_tuning_file(path);
    if (table.job != job) {
      log.write(Level::warn, Subsystem::plan,
                "The tuning table {} is passed over: it was made for {}, and this job has {}. Run `tutti tune` as this "
                "job is run.",
                path, describe(table.job), describe(job));
      table.rules.clear();
    }
    writer.put(static_cast<uint32_t>(table.rules.size()));
    own_rules = std::move(table.rules);
  });
  const size_t count = Reader(counts[0]).get<uint32_t>();
  plan::TuningTable table{job};
  while (table.rules.size() < count) {
    // A tracker takes 64 KiB from a rank at a time.
    const size_t end = std::min<size_t>(table.rules.size() + 3000, count);
    const auto answers = enrolment.together([&](Writer& writer) {
      for (size_t i = table.rules.size(); roster.own_rank == 0 && i < end; ++i) {
        const plan::TuningRule& rule = own_rules[i];
        writer.put(rule.collective).put(rule.min_bytes).put(rule.max_bytes).put(rule.algorithm);
      }
    });
    for (Reader reader(answers[0]); table.rules.size() < end;) {
      table.rules.push_back(
          {reader.get<plan::Collective>(), reader.get<size_t>(), reader.get<size_t>(), reader.get<plan::Algorithm>()});
    }
  }
  return table;
}

}  // namespace

Calibration calibrate(Enrolment& enrolment, const Roster& roster, const Settings& settings, const net::Plugin* plugin,
                      const Routes& routes, const Log& log) {
  Calibration result{.machine = {.ranks_per_core = std::max(enrolment.most_ranks_per_core(), 1.0)}};
  plan::Machine& machine = result.machine;
  // The list is the same on all ranks, so all fail alike, and on one host too.
  const std::string reducers = settings.text("TUTTI_REDUCERS");
  const int servers = reducers.empty() ? 0 : count_reducers(reducers);

  const HostFacts least =
      least_of(enrolment.together([&](Writer& writer) { writer.put(own_facts(roster, settings, plugin, routes)); }));
  machine.cache_bytes = least.cache_bytes;
  const double megabits = settings.find("TUTTI_NET_MBPS") != nullptr ? settings.number("TUTTI_NET_MBPS")
                                                                     : static_cast<double>(least.megabits_per_second);
  if (megabits > 0) machine.remote.ns_per_byte = 8e3 / megabits;
  if (least.latency_ns > 0) {
    machine.remote.overhead_ns *= least.latency_ns / machine.remote.latency_ns;
    machine.remote.latency_ns = least.latency_ns;
  }
  if (settings.flag("TUTTI_IN_NETWORK") && (servers > 0 || least.reduces != 0))
    machine.in_network = {.rails = least.adapters, .servers = servers};

  if (!settings.text("TUTTI_TUNING_FILE").empty()) result.tuning = share_tuning(enrolment, roster, settings, log);
  return result;
}

}  // namespace tutti
