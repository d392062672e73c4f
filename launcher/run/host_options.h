// Tells a launcher the host of each rank. The kernel takes no argument over 128 KiB, so long lists go in a file.
//
// Where ranks are scattered over the hosts, MPICH 4.0 starts a proxy for each run of neighbouring ranks. So do later
// versions for a long list that does not repeat.
#pragma once

#include <string>
#include <vector>

#include "job.h"

namespace tutti::launcher {

struct HostOptions {
  Arguments words;
  std::string file_text;  // Empty where the words name no file.
  // The launcher will take a host for several, and so count its ranks wrongly.
  bool splits_hosts = false;
  std::string slurm_layout;  // For Orders.
};

// `file_path` is where the launcher will find `file_text`.
HostOptions host_options(const Job& job, const std::string& file_path);

// The list is added to the last word of `with_list`.
HostOptions list_or_file(const std::vector<std::string>& entries, Arguments with_list, Arguments with_file);

// By rank.
void count_local_ranks(const std::vector<std::string>& host_of_rank, std::vector<int>& local_ranks,
                       std::vector<int>& local_sizes);

}  // namespace tutti::launcher
