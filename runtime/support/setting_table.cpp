#include "support/setting_table.h"

namespace tutti {
namespace {

using enum SettingKind;
using enum SettingScope;

constexpr SettingRow within(double minimum, double maximum, SettingRow row) {
  row.minimum = minimum;
  row.maximum = maximum;
  return row;
}

constexpr SettingRow rows[] = {
    {"TUTTI_NET_PLUGIN", word, job, "",
     "Suffix or path of the network plugin, Tutti's or NCCL's, or several to try in turn with commas between "
     "them. It is an error if none of them works. Unset or `none`: the first of ib, ucx (with RDMA hardware) "
     "and socket that works on every rank."},
    {"TUTTI_PLUGIN_PATH", text, inherited, "",
     "Folders, with colons between them, to search for plugins and modules before the installed ones."},
    {"TUTTI_SHM", flag, job, "1",
     "Use shared memory within a host. 0 sends everything through the plugin. So does `gpu`, except between GPUs that "
     "map each other.",
     "gpu"},
    {"TUTTI_SHM_CMA", flag, inherited, "1",
     "Where the kernel allows it, large messages may be read straight from the sender's memory (cross-memory attach)."},
    {"TUTTI_HOST_ID", text, rank, "", "Ranks with different values count as being on different hosts."},
    {"TUTTI_SOCKET_IFNAME", text, inherited, "",
     "Interfaces to use, best first: prefixes with commas between them. A leading `=` asks for exact names, a "
     "leading `^` excludes."},
    within(1, 16,
           {"TUTTI_SOCKET_STREAMS", number, job, "",
            "TCP streams to each peer on each interface. Unset: one for each 25 Gbit/s, up to 4."}),
    {"TUTTI_PORT_RANGE", port_range, inherited, "",
     "Keeps every TCP listener inside `first-last`. Allow two ports for each rank on a host."},
    {"TUTTI_TRACKER", text, rank, "",
     "`host:port` of the [tracker](run.md) at which ranks meet, with IPv6 in brackets. Several, with commas "
     "between them, are tried together."},
    within(0, 1e6,
           {"TUTTI_TRACKER_RETRIES", number, rank, "",
            "How often to try the tracker again, 1, 2, 4... seconds later. Unset: often, until the timeout."}),
    {"TUTTI_JOIN", text, rank, "",
     "The address of a job that runs already, for [`tutti_join`](faults.md). It marks the process as a newcomer, so "
     "`tutti_init` fails."},
    within(1, 1e9,
           {"TUTTI_RESPAWN", number, rank, "",
            "`tutti run --respawn N` sets it to N, so that a program can tell whether replacements will come."}),
    {"TUTTI_LAUNCHER_SOCKET", text, rank, "",
     "`tutti run` sets it under `--survive` and `--respawn`, to [report the rank's "
     "death](faults.md)."},
    {"TUTTI_TORCH", flag, rank, "0",
     "PyTorch's default backend, and \"gloo\", are Tutti's. `tutti run --torch` sets it."},
    {"TUTTI_TASK_ID", text, rank, "", "Names a worker at the tracker, and orders the ranks that the tracker assigns."},
    {"TUTTI_SECRET", text, rank, "", "Text that the tracker and every rank must share. It is never sent or logged."},
    {"TUTTI_SECRET_EXPOSED", flag, rank, "0",
     "Says that `TUTTI_SECRET` has crossed the network unencrypted, so that encryption must not rest on it. `tutti "
     "run` sets it under mpirun and srun."},
    {"TUTTI_ENCRYPT", flag, rank, "0",
     "[Encrypts and signs](security.md#encryption) all of Tutti's traffic on the network. Every rank needs the same "
     "value."},
    {"TUTTI_NET_ISOLATE", flag, inherited, "1",
     "Keeps the connections of an NCCL plugin apart, so that losing one spares the others. 0 saves its resources."},
    {"TUTTI_IB_HCA", text, inherited, "",
     "Adapters to use: prefixes, each with an optional `:port`, with commas between them. A leading `=` asks "
     "for exact names, a leading `^` excludes."},
    within(0, 255,
           {"TUTTI_IB_GID_INDEX", number, inherited, "",
            "The GID to use. Unset: each port's best, such as routable RoCE v2."}),
    within(256, 4096,
           {"TUTTI_IB_MTU", number, inherited, "", "The most bytes in a packet. Unset: the ports' active MTU."}),
    within(0, 255, {"TUTTI_IB_TC", number, inherited, "", "Traffic class."}),
    within(0, 15, {"TUTTI_IB_SL", number, inherited, "", "Service level."}),
    within(1, 31,
           {"TUTTI_IB_TIMEOUT", number, inherited, "",
            "A packet is sent again after 4.096 microseconds times 2 to this power. Unset: 20, or 4.3 s."}),
    within(0, 7, {"TUTTI_IB_RETRY_COUNT", number, inherited, "", "How often a packet is sent again. Unset: 7."}),
    within(1, 16, {"TUTTI_IB_QPS", number, job, "", "Queue pairs to each peer on each adapter. Unset: 1."}),
    within(
        0, 2,
        {"TUTTI_CROSS_NIC", number, job, "",
         "Whether the ib plugin joins adapters of different rails: 0 never, 1 freely, 2 only for GPU buffers or where "
         "two hosts share no rail. Unset: 2."}),
    {"TUTTI_GPU_PEERS", flag, job, "1",
     "Lets the GPUs of one host use each other's memory. 0 goes through host memory."},
    {"TUTTI_GPU_NET", flag, inherited, "1", "Lets a plugin send from and receive into GPU memory, where it can."},
    within(1, 32,
           {"TUTTI_GPU_BLOCKS", number, inherited, "32",
            "The most multiprocessors that a call's kernel takes from the program's own."}),
    {"TUTTI_TOPOLOGY_FILE", text, inherited, "",
     "An hwloc XML file that describes the host, in place of what Tutti detects."},
    {"TUTTI_ROCM_SMI", flag, inherited, "0",
     "Reads the links between AMD GPUs from the ROCm SMI library instead of sysfs."},
    {"TUTTI_ALGO", choice, job, "", "Forces an algorithm wherever it can serve the call.",
     "direct,two_shot,star,recursive_doubling,halving_doubling,ring,tree,double_tree,pairwise,bruck,"
     "two_level,two_level_ring,two_level_bruck,in_network,rails,compressed"},
    {"TUTTI_TUNING_FILE", text, job, "",
     "A table from [`tutti tune`](bench.md), which chooses algorithms in place of the cost model. Rank 0 reads it."},
    within(1, 1e8,
           {"TUTTI_NET_MBPS", number, job, "",
            "Megabits a second between a host and the others, for the cost model. Unset: what the adapters report."}),
    {"TUTTI_IN_NETWORK", flag, job, "1",
     "Lets [switches or reducers](networks.md) do reductions, where that is faster."},
    {"TUTTI_REDUCERS", text, job, "",
     "`host:port` of each [`tutti reducer`](networks.md), with commas between them and IPv6 in brackets."},
    {"TUTTI_REPRODUCIBLE", flag, job, "0",
     "Combines every element along one fixed tree, so that results depend only on the inputs and the group's order."},
    {"TUTTI_COMPRESS", choice, job, "none",
     "The [wire format](compression.md) of long float32 sums and averages between hosts, and with int8 of 16-bit "
     "floats too. It rounds them.",
     "none,bfloat16,int8"},
    within(0.001, 1e9, {"TUTTI_TIMEOUT", duration, job, "600", "Seconds without progress before a call fails."}),
    {"TUTTI_SINGLE_THREADED", flag, job, "0",
     "Promises one calling thread for each rank, so that a cycle of waits is an error at once."},
    {"TUTTI_HISTORY_DIR", text, inherited, "",
     "When a group fails, each member writes its recent calls to this folder, for `tutti status`."},
    {"TUTTI_TRACE_FILE", text, inherited, "",
     "Writes a timeline of calls that Perfetto opens. `%h`, `%p` and `%r` work as in `TUTTI_DEBUG_FILE`."},
    {"TUTTI_DEBUG", choice, inherited, "warn", "How much to log. trace needs a build with -DTUTTI_TRACE=ON.",
     "none,error,warn,info,debug,trace"},
    {"TUTTI_DEBUG_SUBSYS", choice_list, inherited, "all",
     "Subsystems to log at info and beyond. A leading `^` excludes.", "all,init,group,plan,shm,net,health,device"},
    {"TUTTI_DEBUG_FILE", text, inherited, "",
     "Appends the log to this file instead of standard error. `%h` is the host, `%p` the pid and `%r` the rank."},
};

constexpr FallbackRow fallbacks[] = {
    {"TUTTI_NET_PLUGIN", "NCCL_NET_PLUGIN", Conversion::none},
    {"TUTTI_SHM", "NCCL_SHM_DISABLE", Conversion::disables, "gpu"},
    {"TUTTI_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", Conversion::none},
    {"TUTTI_IB_HCA", "NCCL_IB_HCA", Conversion::none},
    {"TUTTI_IB_GID_INDEX", "NCCL_IB_GID_INDEX", Conversion::number},
    {"TUTTI_IB_TC", "NCCL_IB_TC", Conversion::number},
    {"TUTTI_IB_SL", "NCCL_IB_SL", Conversion::number},
    {"TUTTI_IB_TIMEOUT", "NCCL_IB_TIMEOUT", Conversion::limit},
    {"TUTTI_IB_RETRY_COUNT", "NCCL_IB_RETRY_CNT", Conversion::limit},
    {"TUTTI_CROSS_NIC", "NCCL_CROSS_NIC", Conversion::number},
    {"TUTTI_GPU_PEERS", "NCCL_P2P_DISABLE", Conversion::disables},
};

}  // namespace

std::span<const SettingRow> setting_table() { return rows; }

const FallbackRow* find_fallback(std::string_view setting) {
  for (const FallbackRow& row : fallbacks) {
    if (row.setting == setting) return &row;
  }
  return nullptr;
}

}  // namespace tutti
