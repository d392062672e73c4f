#include "runtime/job.h"

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <sstream>
#include <thread>

namespace tutti::test {
namespace {

// Unlike std::barrier's users, a rank whose assertion has ended it early does not leave the others waiting.
class Meeting {
 public:
  explicit Meeting(int size) : present_(size) {}

  void meet() {
    std::unique_lock lock(mutex_);
    const int round = round_;
    ++waiting_;
    release_if_complete();
    changed_.wait(lock, [&] { return round_ != round; });
  }
  void leave() {
    const std::lock_guard lock(mutex_);
    --present_;
    release_if_complete();
  }

 private:
  void release_if_complete() {
    if (waiting_ < present_) return;
    waiting_ = 0;
    ++round_;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  int present_;
  int waiting_ = 0;
  int round_ = 0;
};

tutti_result_t init_rank(const Job& job, const std::string& name, int rank) {
  const char* more_folders = getenv("TUTTI_PLUGIN_PATH");
  std::vector<std::string> settings{
      "TUTTI_PLUGIN_PATH=" + std::string(more_folders == nullptr ? "" : more_folders) + ":" MODULE_FOLDER,
      "TUTTI_SOCKET_IFNAME=lo"};
  const auto is_given = [&](const std::string& prefix) {
    for (const std::string& setting : job.settings) {
      if (setting.starts_with(prefix)) return true;
    }
    return false;
  };
  if (rank == 0 && !is_given("TUTTI_TIMEOUT")) settings.emplace_back("TUTTI_TIMEOUT=120");
  if (getenv("TUTTI_DEBUG") == nullptr) settings.emplace_back("TUTTI_DEBUG=none");
  if (!job.hosts.empty()) settings.push_back("TUTTI_HOST_ID=" + std::to_string(job.hosts[static_cast<size_t>(rank)]));
  settings.insert(settings.end(), job.settings.begin(), job.settings.end());
  if (const auto own = job.settings_of_rank.find(rank); own != job.settings_of_rank.end()) {
    settings.insert(settings.end(), own->second.begin(), own->second.end());
  }
  std::vector<const char*> pointers(settings.size() + 1);
  for (size_t i = 0; i < settings.size(); ++i) pointers[i] = settings[i].c_str();
  const tutti_config_t config{sizeof config, TUTTI_BOOTSTRAP_THREADS, name.c_str(), rank, job.size, pointers.data()};
  return tutti_init(&config);
}

void on_each_rank(const Job& job, const std::function<void(int rank, tutti_result_t init_result)>& body) {
  static std::atomic<int> job_count{0};
  const std::string name = std::to_string(++job_count);
  std::vector<std::jthread> threads;
  threads.reserve(static_cast<size_t>(job.size));
  for (int rank = 0; rank < job.size; ++rank) {
    threads.emplace_back([&, rank] {
      SCOPED_TRACE(testing::Message() << "rank " << rank << " of " << job.size);
      body(rank, init_rank(job, name, rank));
      if (tutti_world() != nullptr) {
        EXPECT_OK(tutti_finalize());
      }
    });
  }
}

}  // namespace

void run(const Job& job, const std::function<void(const Rank&)>& body) {
  Meeting meeting(job.size);
  on_each_rank(job, [&](int rank, tutti_result_t init_result) {
    EXPECT_OK(init_result);
    if (init_result == TUTTI_SUCCESS) body({rank, job.size, tutti_world(), [&] { meeting.meet(); }});
    meeting.leave();
  });
}

void expect_init_error(const Job& job, tutti_result_t code, const std::vector<std::string>& texts) {
  on_each_rank(job, [&](int, tutti_result_t result) { EXPECT_TRUE(failed_with(result, code, texts)); });
}

testing::AssertionResult failed_with(tutti_result_t result, tutti_result_t code,
                                     const std::vector<std::string>& texts) {
  const std::string sentence = result == TUTTI_SUCCESS ? "success" : tutti_last_error();
  if (result != code)
    return testing::AssertionFailure() << "wanted code " << code << ", got " << result << ": " << sentence;
  for (const std::string& text : texts) {
    if (sentence.find(text) == std::string::npos)
      return testing::AssertionFailure() << "no `" << text << "` in: " << sentence;
  }
  return testing::AssertionSuccess();
}

Job Transport::job(int size, const std::vector<std::string>& more_settings) const {
  Job made{.size = size, .settings = settings};
  made.settings.insert(made.settings.end(), more_settings.begin(), more_settings.end());
  for (int rank = 0; rank < size; ++rank) made.hosts.push_back(rank % host_count);
  return made;
}

std::vector<Transport> transports() {
  return {{"Shm", {}},
          {"ShmSlots", {"TUTTI_SHM_CMA=0"}},
          {"Socket", {"TUTTI_SHM=0", "TUTTI_NET_PLUGIN=socket"}},
          {"TwoHosts", {"TUTTI_NET_PLUGIN=socket"}, 2}};
}

TemporaryFile::TemporaryFile() : path_(testing::TempDir() + "tutti-XXXXXX") { close(mkstemp(path_.data())); }
TemporaryFile::~TemporaryFile() { unlink(path_.c_str()); }

std::string TemporaryFile::read() const {
  std::ostringstream text;
  text << std::ifstream(path_).rdbuf();
  return text.str();
}

}  // namespace tutti::test
