// The settings that decide which algorithms a job can use, read as the library reads them.
#pragma once

#include <string>

namespace tutti::bench {

struct JobSettings {
  bool shares_memory;
  std::string host_id;
  bool reproducible;
  bool has_reducers;
  bool compresses;
};

JobSettings read_job_settings();

}  // namespace tutti::bench
