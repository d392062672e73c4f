#include "group/calibration.h"

#include <algorithm>

#include "group/tuning_file.h"
#include "link/reducer_link.h"

namespace tutti {
namespace {

// What a host's adapters report together. 0 stands for unknown.
struct NominalLink {
  uint32_t megabits_per_second = 0;
  uint32_t latency_ns = 0;
  uint16_t adapters = 0;
  uint16_t reduces = 0;  // The plugin has a reduction table.
};

NominalLink own_nominal_link(const net::Plugin& plugin, const Routes& routes) {
  NominalLink link{.reduces = plugin.api().reduction != nullptr};
  for (const int index : routes.host_devices) {
    const tutti_net_properties_t& device = plugin.devices()[static_cast<size_t>(index)];
    link.megabits_per_second += static_cast<uint32_t>(device.megabits_per_second);
    link.latency_ns = std::max(link.latency_ns, device.latency_ns);
    ++link.adapters;
  }
  return link;
}

// The slowest host sets the pace of a collective.
NominalLink slowest_link(Enrolment& enrolment, const NominalLink& own) {
  NominalLink slowest{.adapters = own.adapters, .reduces = own.reduces};
  for (const auto& answer : enrolment.together([&](Writer& writer) { writer.put(own); })) {
    const auto link = Reader(answer).get<NominalLink>();
    if (link.megabits_per_second != 0 &&
        (slowest.megabits_per_second == 0 || link.megabits_per_second < slowest.megabits_per_second))
      slowest.megabits_per_second = link.megabits_per_second;
    slowest.latency_ns = std::max(slowest.latency_ns, link.latency_ns);
    slowest.adapters = std::min(slowest.adapters, link.adapters);
    slowest.reduces &= link.reduces;
  }
  return slowest;
}

plan::JobShape shape_of_job(const Roster& roster, const Settings& settings) {
  std::vector<int> islands(static_cast<size_t>(roster.size()));
  const bool shares_memory = settings.flag("TUTTI_SHM");
  for (int rank = 0; rank < roster.size(); ++rank)
    islands[static_cast<size_t>(rank)] = shares_memory ? roster.of(rank).host : rank;
  return plan::job_shape_of(plan::Shape(islands));
}

// Only rank 0 reads the file, so the other hosts need no copy and cannot have a different one.
plan::TuningTable share_tuning(Enrolment& enrolment, const Roster& roster, const Settings& settings, const Log& log) {
  const std::string path = settings.text("TUTTI_TUNING_FILE");
  const plan::JobShape job = shape_of_job(roster, settings);
  const auto answers = enrolment.together([&](Writer& writer) {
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
    for (const plan::TuningRule& rule : table.rules)
      writer.put(rule.collective).put(rule.min_bytes).put(rule.max_bytes).put(rule.algorithm);
  });
  plan::TuningTable table{job};
  Reader reader(answers[0]);
  for (auto count = reader.get<uint32_t>(); count > 0; --count) {
    table.rules.push_back(
        {reader.get<plan::Collective>(), reader.get<size_t>(), reader.get<size_t>(), reader.get<plan::Algorithm>()});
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

  NominalLink link = plugin != nullptr ? slowest_link(enrolment, own_nominal_link(*plugin, routes)) : NominalLink();
  // Within one host a plugin's messages pass no adapter.
  if (roster.host_names.size() == 1) link.megabits_per_second = 0;
  const double megabits = settings.find("TUTTI_NET_MBPS") != nullptr ? settings.number("TUTTI_NET_MBPS")
                                                                     : static_cast<double>(link.megabits_per_second);
  if (megabits > 0) machine.remote.ns_per_byte = 8e3 / megabits;
  if (link.latency_ns > 0) {
    machine.remote.overhead_ns *= link.latency_ns / machine.remote.latency_ns;
    machine.remote.latency_ns = link.latency_ns;
  }
  if (settings.flag("TUTTI_IN_NETWORK") && (servers > 0 || link.reduces != 0))
    machine.in_network = {.rails = link.adapters, .servers = servers};

  if (!settings.text("TUTTI_TUNING_FILE").empty()) result.tuning = share_tuning(enrolment, roster, settings, log);
  return result;
}

}  // namespace tutti
