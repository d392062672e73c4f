#include "support/setting_table.h"

namespace tutti {
namespace {

using enum SettingKind;
using enum SettingScope;

constexpr SettingRow rows[] = {
    {.name = "TUTTI_NET_PLUGIN",
     .kind = word,
     .scope = job,
     .help = "Suffix or path of the network plugin, Tutti's or NCCL's, or several to try in turn with commas between "
             "them. It is an error if none of them works. Unset or `none`: the first of ib, ucx (with RDMA hardware) "
             "and socket that works on every rank.",
     .fallback = "NCCL_NET_PLUGIN"},
    {"TUTTI_PLUGIN_PATH", text, inherited, "",
     "Folders, with colons between them, to search for plugins and modules before the installed ones."},
    {"TUTTI_SHM", flag, job, "1", "Use shared memory within a host. 0 sends everything through the plugin."},
    {"TUTTI_SHM_CMA", flag, inherited, "1",
     "Read large messages straight from the sender's memory (cross-memory attach), where the kernel allows it."},
    {"TUTTI_HOST_ID", text, rank, "", "Ranks with different values count as being on different hosts."},
    {.name = "TUTTI_SOCKET_IFNAME",
     .kind = text,
     .scope = inherited,
     .help = "Interfaces to use, best first: prefixes with commas between them. A leading `=` asks for exact names, a "
             "leading `^` excludes.",
     .fallback = "NCCL_SOCKET_IFNAME"},
    {.name = "TUTTI_SOCKET_STREAMS",
     .kind = number,
     .scope = job,
     .help = "TCP streams to each peer, across which large messages are striped. Unset: by the interface's speed.",
     .minimum = 1,
     .maximum = 16},
    {"TUTTI_PORT_RANGE", port_range, inherited, "",
     "Keeps every TCP listener inside `first-last`. Allow two ports for each rank on a host."},
    {.name = "TUTTI_IB_HCA",
     .kind = text,
     .scope = inherited,
     .help = "Adapters to use: prefixes, each with an optional `:port`, with commas between them. A leading `=` asks "
             "for exact names, a leading `^` excludes.",
     .fallback = "NCCL_IB_HCA"},
    {.name = "TUTTI_IB_GID_INDEX",
     .kind = number,
     .scope = inherited,
     .help = "The GID to use. Unset: the best of each port.",
     .minimum = 0,
     .maximum = 255},
    {.name = "TUTTI_IB_MTU",
     .kind = number,
     .scope = inherited,
     .help = "The most bytes in a packet. Unset: the ports' active MTU.",
     .minimum = 256,
     .maximum = 4096},
    {.name = "TUTTI_IB_TC", .kind = number, .scope = inherited, .help = "Traffic class.", .minimum = 0, .maximum = 255},
    {.name = "TUTTI_IB_SL", .kind = number, .scope = inherited, .help = "Service level.", .minimum = 0, .maximum = 15},
    {.name = "TUTTI_IB_TIMEOUT",
     .kind = number,
     .scope = inherited,
     .help = "A packet is sent again after 4.096 microseconds times 2 to this power. Unset: 20.",
     .minimum = 1,
     .maximum = 31},
    {.name = "TUTTI_IB_RETRY_COUNT",
     .kind = number,
     .scope = inherited,
     .help = "How often a packet is sent again. Unset: 7.",
     .minimum = 0,
     .maximum = 7},
    {.name = "TUTTI_IB_QPS",
     .kind = number,
     .scope = job,
     .help = "Queue pairs to each peer on each adapter. Unset: 1.",
     .minimum = 1,
     .maximum = 16},
    {"TUTTI_TOPOLOGY_FILE", text, inherited, "",
     "An hwloc XML file that describes the host, in place of what Tutti detects."},
    {"TUTTI_ROCM_SMI", flag, inherited, "0",
     "Reads the links between AMD GPUs from the ROCm SMI library instead of sysfs."},
    {.name = "TUTTI_ALGO",
     .kind = choice,
     .scope = job,
     .help = "Forces an algorithm wherever it can serve the call.",
     .choices = "direct,two_shot,star,recursive_doubling,halving_doubling,ring,tree,pairwise,bruck,two_level,"
                "two_level_ring"},
    {"TUTTI_REPRODUCIBLE", flag, job, "0",
     "Combines every element along one fixed tree, so that results depend only on the inputs and the group's order."},
    {.name = "TUTTI_TIMEOUT",
     .kind = duration,
     .scope = job,
     .default_value = "600",
     .help = "Seconds without progress before a call fails.",
     .minimum = 0.001,
     .maximum = 1e9},
    {"TUTTI_DEBUG", choice, inherited, "warn", "How much to log. trace needs a build with -DTUTTI_TRACE=ON.",
     "none,error,warn,info,debug,trace"},
    {"TUTTI_DEBUG_SUBSYS", choice_list, inherited, "all",
     "Subsystems to log at info and beyond. A leading `^` excludes.", "all,init,group,plan,shm,net,health,device"},
    {"TUTTI_DEBUG_FILE", text, inherited, "",
     "Appends the log to this file instead of standard error. `%h` is the host, `%p` the pid and `%r` the rank."},
};

}  // namespace

std::span<const SettingRow> setting_table() { return rows; }

}  // namespace tutti
