// What passes between `tutti run` and the shims around its ranks. Orders go out as words of the shim's command line, in
// a form that no launcher or shell alters. Notices come back as marked lines, by default within standard error, which
// every launcher carries.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "../command.h"

namespace tutti::launcher {

// The first argument of `tutti run` that makes it a shim.
constexpr const char* shim_option = "--as-rank";
// The user's PATH, for the shim to put back. Open MPI puts its own folder first, which as /usr/bin would hide the
// python3 of a virtual environment.
constexpr const char* saved_path_variable = "TUTTI_RUN_PATH";

enum class LauncherKind { local, open_mpi4, open_mpi5, mpich, slurm };

struct Orders {
  LauncherKind launcher = LauncherKind::local;
  int size = 1;
  std::string master_address;  // Empty: the shim finds it, at worst in `origin`.
  int master_port = 0;
  std::string origin;  // The host of `tutti run`.
  bool binds = true;
  bool tags_output = false;
  std::string output_folder;
  bool replaces_nccl = false;
  bool reports_death = false;  // To the ranks of other hosts.
  std::string tracker;         // That of `tutti run`, for local ranks and for replacements.
  // By rank, and repeating where they are shorter than the job. The last two overrule the launcher. All may be empty.
  std::vector<int> devices;
  std::vector<int> local_ranks;
  std::vector<int> local_sizes;
  std::string slurm_layout;  // A digest of the nodes and their numbers of ranks, where srun might choose others.
  int list_parts = 0;        // How many variables hold those lists instead.
  Arguments program;

  // Only for local ranks, which have no launcher to tell them.
  int rank = 0;
  int report_fd = 2;
};

Arguments encode(const Orders& orders);
// Also takes the variables of move_long_lists out of the environment.
Orders decode_orders(const Arguments& words);

// Open MPI joins a rank's arguments into one variable, and the kernel takes none over 128 KiB. So long lists leave the
// orders, and travel in pieces as these NAME=VALUE entries.
Arguments move_long_lists(Orders& orders);

// With commas. A long list is cut to the shortest start whose repetition gives it.
std::string encode_cycle(const std::vector<int>& numbers);

struct Notice {
  // `stopped`: Slurm ended the program, with the signal in `wait_status`. That takes back an earlier failure.
  enum class Event { failed, stopped, paused, replaced };

  Event event = Event::failed;
  int rank = 0;
  int wait_status = 0;
  int64_t nanoseconds = 0;  // On the steady clock of the rank's host.
  std::string host;
};

std::string encode(const Notice& notice);

// Takes notices out of a stream that arrives in pieces.
class NoticeFilter {
 public:
  // Returns the other bytes. It holds back only what may be the start of a notice, and nothing once `bytes` is empty.
  std::string pass(std::string_view bytes, std::vector<Notice>& notices);

 private:
  std::string held_;
};

}  // namespace tutti::launcher
